//! Changes to the file system that can be repeated, and that a dry run only announces.

use std::fs::{Metadata, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};

use crate::commands::owner::{Account, children, make_folder};
use crate::config::Config;

/// How each XML file of ours begins.
pub(super) const XML_MARK: &str = "<!-- Written by clickwit";
/// How the names of the log and of an index's files begin.
const KEPT: [&str; 5] = ["clickwit.log", "clickwit.follower", "clickwit.index", "clickwit.segments", "clickwit.draft"];

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Whether `path` is the folder of one of the cache's formats, such as `v1`.
fn holds_answers(path: &Path) -> bool {
    let is_ours = |child: &PathBuf| ["entries", "fills", "ledger", "pins"].contains(&name_of(child));
    name_of(path).strip_prefix('v').is_some_and(|number| number.parse::<u32>().is_ok())
        && children(path).is_ok_and(|children| children.iter().all(is_ours))
}

pub(in crate::commands) struct Files {
    pub(in crate::commands) dry_run: bool,
}

impl Files {
    fn change(&self, what: &str, path: &Path, change: impl FnOnce() -> Result<()>) -> Result<()> {
        if !self.dry_run {
            change().with_context(|| format!("cannot {what} {}", path.display()))?;
        }
        eprintln!("{} {what} {}", if self.dry_run { "Would" } else { "Done:" }, path.display());
        Ok(())
    }

    /// Replaces the file in one step, so that a process that runs or reads the old one is not disturbed.
    pub(super) fn put(&self, path: &Path, content: &[u8], mode: u32) -> Result<()> {
        let has_mode = path.metadata().is_ok_and(|file| file.mode() & 0o7777 == mode);
        if has_mode && std::fs::read(path).is_ok_and(|old| old == content) {
            eprintln!("Up to date: {}", path.display());
            return Ok(());
        }
        self.change("write", path, || {
            let mut draft = tempfile::NamedTempFile::new_in(path.parent().context("the path names no folder")?)?;
            draft.write_all(content)?;
            draft.as_file().set_permissions(Permissions::from_mode(mode))?;
            // ClickHouse reads a function's XML again only if the file's time, in whole seconds, has risen.
            if let Ok(old) = path.metadata() {
                draft.as_file().set_modified(SystemTime::now().max(old.modified()? + Duration::from_secs(1)))?;
            }
            draft.as_file().sync_all()?;
            Ok(draft.into_temp_path().persist(path)?)
        })
    }

    /// Writes a file that only `account` can read.
    pub(super) fn put_secret(&self, path: &Path, text: &str, account: &Account) -> Result<()> {
        self.change("write", path, || {
            let folder = path.parent().context("the path names no folder")?;
            make_folder(folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            writeln!(draft, "{text}")?;
            account.take(draft.path())?;
            draft.as_file().sync_all()?;
            Ok(draft.into_temp_path().persist(path)?)
        })
    }

    /// Gives `account` a secret that was copied here. A mounted one cannot be changed, and need not be.
    pub(super) fn keep_secret(&self, path: &Path, account: &Account) {
        if path
            .symlink_metadata()
            .is_ok_and(|file| file.is_file() && (file.uid() != account.uid || file.mode() & 0o077 != 0))
        {
            self.attempt(&format!("give only {} the secret", account.name), path, || {
                fs_err::set_permissions(path, Permissions::from_mode(0o600))?;
                account.take(path)
            });
        }
    }

    /// Leaves what clickwit keeps in the `folder` of a cache or an index to its owner and to `account` alone.
    pub(super) fn close(&self, folder: &Path, account: &Account) {
        let Ok(folder) = &folder.canonicalize() else { return };
        let is_theirs = |found: &Metadata| {
            found.uid() == account.uid || Some(found.gid()) == account.gid && found.mode() & 0o040 != 0
        };
        let is_ours =
            |child: &PathBuf| holds_answers(child) || KEPT.iter().any(|start| name_of(child).starts_with(start));
        let (ours, others): (Vec<_>, Vec<_>) = children(folder).unwrap_or_default().into_iter().partition(is_ours);
        // A folder that has other uses stays as it is.
        for path in ours.iter().chain(others.is_empty().then_some(folder)) {
            if path.symlink_metadata().is_ok_and(|found| found.mode() & 0o007 != 0 || !is_theirs(&found)) {
                self.attempt(&format!("close to all but its owner and {}:", account.name), path, || {
                    account.share(path)
                });
            }
        }
    }

    fn attempt(&self, what: &str, path: &Path, change: impl FnOnce() -> Result<()>) {
        self.change(what, path, change).unwrap_or_else(|error| eprintln!("Warning: {error:#}"));
    }

    /// Creates a missing folder for `account`.
    pub(super) fn folder(&self, path: &Path, account: &Account) -> Result<()> {
        if path.exists() {
            return Ok(());
        }
        self.change("create", path, || {
            make_folder(path)?;
            fs_err::set_permissions(path, Permissions::from_mode(crate::cache::FOLDER_MODE))?;
            // If the owner cannot be set, the folder is removed, or the next run would take it for finished.
            account.take(path).inspect_err(|_| drop(std::fs::remove_dir(path)))
        })
    }

    /// Creates the cache's folder, or gives it to `account` if it holds nothing but the cache.
    pub(super) fn cache_folder(&self, path: &Path, account: &Account) -> Result<()> {
        let Ok(path) = &path.canonicalize() else { return self.folder(path, account) };
        let found = fs_err::metadata(path)?;
        if found.uid() == account.uid && found.mode() & 0o700 == 0o700 {
            return Ok(());
        }
        let is_ours = |child: &&PathBuf| {
            holds_answers(child) || name_of(child).starts_with("clickwit.log") || name_of(child) == "lost+found"
        };
        if let Some(other) = children(path)?.iter().find(|child| !is_ours(child)) {
            let (other, user) = (other.display(), &account.name);
            bail!("the cache's folder is not {user}'s and holds {other}: set `dir` in [cache] to a folder of its own");
        }
        self.change(&format!("give {} the folder", account.name), path, || {
            fs_err::set_permissions(path, Permissions::from_mode(found.mode() | 0o700))?;
            account.take(path)
        })
    }

    /// Creates the folder of a log that lies outside the cache's.
    pub(super) fn log(&self, config: &Config, account: &Account) -> Result<()> {
        let folder = config.log_file.parent().filter(|folder| *folder != config.cache.dir);
        folder.map_or(Ok(()), |folder| self.folder(folder, account))
    }

    pub(super) fn remove(&self, path: &Path) -> Result<()> {
        if !path.exists() {
            return Ok(());
        }
        self.change("remove", path, || Ok(fs_err::remove_file(path)?))
    }

    /// The folder stays if it holds anything but answers, such as the log.
    pub(super) fn remove_cache(&self, path: &Path) -> Result<()> {
        if !path.exists() {
            return Ok(());
        }
        self.change("remove the answers in", path, || {
            children(path)?.iter().filter(|child| holds_answers(child)).try_for_each(fs_err::remove_dir_all)?;
            let _ = std::fs::remove_dir(path);
            Ok(())
        })
    }
}
