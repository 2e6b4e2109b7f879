//! Who owns the files. Root gives folders to ClickHouse's user, and works in the cache as its owner, so that it leaves
//! nothing behind that this user cannot use.

use std::ffi::CString;
use std::fs::Permissions;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Gid, Uid, User, geteuid, initgroups, setgid, setgroups, setuid};

use crate::cache::FOLDER_MODE;

/// The user of ClickHouse's packages.
pub(crate) const SERVICE_USER: &str = "clickhouse";

/// The system user that ClickHouse runs as.
pub(super) struct Account {
    pub(super) name: String,
    pub(super) uid: u32,
    pub(super) gid: Option<u32>,
}

impl Account {
    /// A number needs no entry in the list of users, as in a container that only shares a volume with ClickHouse.
    pub(super) fn named(name: &str) -> Result<Self> {
        let number = name.parse().ok();
        let user = number.map_or_else(|| User::from_name(name), |uid| User::from_uid(Uid::from_raw(uid)))?;
        let uid = number.or(user.as_ref().map(|user| user.uid.as_raw()));
        let uid = uid.with_context(|| format!("there is no user `{name}`: give ClickHouse's with `--user`"))?;
        Ok(Self { name: name.to_owned(), uid, gid: user.map(|user| user.gid.as_raw()) })
    }

    /// Takes `path` and what lies below it. A folder changes hands last, and one that has is not entered, so the
    /// user can never lead this walk elsewhere with a symbolic link.
    pub(super) fn take(&self, path: &Path) -> Result<()> {
        let found = fs_err::symlink_metadata(path)?;
        if found.uid() == self.uid {
            return Ok(());
        }
        if found.is_dir() {
            children(path)?.iter().try_for_each(|child| self.take(child))?;
        }
        let taken = fs_err::os::unix::fs::lchown(path, Some(self.uid), self.gid);
        taken.with_context(|| format!("only root can give files to the user {}", self.name))
    }

    /// Makes `path` readable for this user, by its group if it is another's, and closes it to all others.
    pub(super) fn share(&self, path: &Path) -> Result<()> {
        // Its owner could otherwise lead root elsewhere with a symbolic link.
        let file = std::fs::File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
        let found = file.metadata()?;
        let mut mode = found.mode() & 0o7770;
        if found.uid() != self.uid {
            let gid = self.gid.with_context(|| format!("the user {} neither owns it nor has a group", self.name))?;
            std::os::unix::fs::fchown(&file, None, Some(gid))?;
            // What is created in a folder then gets this group too.
            mode |= if found.is_dir() { 0o2050 } else { 0o040 };
        }
        Ok(file.set_permissions(Permissions::from_mode(mode))?)
    }
}

/// Creates `path` and its missing parents so that all may enter, whatever the umask.
pub(super) fn make_folder(path: &Path) -> Result<()> {
    let missing: Vec<_> = path.ancestors().take_while(|step| !step.exists() && *step != Path::new("")).collect();
    for step in missing.into_iter().rev() {
        fs_err::create_dir(step)?;
        fs_err::set_permissions(step, Permissions::from_mode(0o755))?;
    }
    Ok(())
}

pub(super) fn children(folder: &Path) -> Result<Vec<PathBuf>> {
    fs_err::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

/// Makes new files as open to their group as the folder `dir` is, and closes them to all others. Root also becomes the
/// folder's owner, for good: changing each file's owner instead would let that user steer root's writes with a symbolic link.
pub(crate) fn adopt(dir: &Path) -> Result<()> {
    let is_root = geteuid().is_root();
    if is_root
        && !dir.exists()
        && dir.parent().is_none_or(|parent| make_folder(parent).is_ok())
        && std::fs::DirBuilder::new().mode(FOLDER_MODE).create(dir).is_ok()
        && let Ok(Some(user)) = User::from_name(SERVICE_USER)
    {
        fs_err::os::unix::fs::chown(dir, Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
    }
    let Ok(folder) = dir.metadata() else {
        // The first fill makes the folder if it can. Otherwise answers go uncached.
        umask(Mode::from_bits_truncate(!FOLDER_MODE & 0o077));
        return Ok(());
    };
    umask(Mode::from_bits_truncate(!folder.mode() & 0o070 | 0o007));
    let (uid, gid) = (Uid::from_raw(folder.uid()), Gid::from_raw(folder.gid()));
    if is_root && (folder.uid(), folder.gid()) != (0, 0) {
        become_user(uid, gid).with_context(|| format!("cannot become the owner of {}", dir.display()))?;
    } else if is_root && let Ok(Some(user)) = User::from_name(SERVICE_USER) {
        // ClickHouse reads root's files through their group.
        setgid(user.gid)?;
    }
    Ok(())
}

fn become_user(uid: Uid, gid: Gid) -> Result<()> {
    // The user's other groups may be what lets it read a secret.
    match User::from_uid(uid) {
        Ok(Some(user)) => initgroups(&CString::new(user.name)?, user.gid)?,
        _ => setgroups(&[])?,
    }
    setgid(gid)?;
    Ok(setuid(uid)?)
}
