//! Working in the cache as its owner, so that root leaves nothing there that ClickHouse's user cannot use.

use std::ffi::CString;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use anyhow::{Context, Result};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Gid, Uid, User, geteuid, initgroups, setgid, setgroups, setuid};

use crate::cache::FOLDER_MODE;

/// The user of ClickHouse's packages.
pub(crate) const SERVICE_USER: &str = "clickhouse";

/// Makes new files as open as the folder `dir` is. Root also becomes the folder's owner, for good: changing each
/// file's owner instead would let that user steer root's writes with a symbolic link.
pub(crate) fn adopt(dir: &Path) -> Result<()> {
    let is_root = geteuid().is_root();
    if is_root
        && !dir.exists()
        && dir.parent().is_none_or(|parent| super::install::make_folder(parent).is_ok())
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
    umask(Mode::from_bits_truncate(!folder.mode() & 0o077));
    let (uid, gid) = (Uid::from_raw(folder.uid()), Gid::from_raw(folder.gid()));
    if is_root && (folder.uid(), folder.gid()) != (0, 0) {
        become_user(uid, gid).with_context(|| format!("cannot become the owner of {}", dir.display()))?;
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
