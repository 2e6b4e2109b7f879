//! The cache that a host's processes share through files.
//!
//! ```text
//! DIR/v1/entries/HASH   whole answers, written once; the time of last use is the mtime
//! DIR/v1/fills/HASH     answers being written, each locked by its writer
//! DIR/v1/pins/N/HASH    links to the entries that running queries hold to
//! DIR/v1/silent-HASH    an empty file for each bridge that has gone silent
//! DIR/v1/ledger         counters, the cache's size, and the locks that bound searches
//! ```
//!
//! It is only a cache: whatever goes wrong here is logged and costs time, and the request goes on.

mod entry;
mod eviction;
mod fill;
mod inflow;
mod key;
mod ledger;
mod open;
mod pins;
mod scratch;
mod silence;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::anyhow;

use self::entry::NoEntry;
pub(crate) use self::entry::{Entry, Meta, Size, Stamp};
pub(crate) use self::eviction::Stored;
pub(crate) use self::fill::{Draft, Turn, WaitEnd};
pub(crate) use self::inflow::Inflow;
pub(crate) use self::key::{Holds, Key};
pub(crate) use self::ledger::Counts;
use self::open::OpenEntries;
pub(crate) use self::pins::PinNames;
pub(crate) use self::scratch::Scratch;
use crate::log;

/// It changes only if the ledger or the locks do. Entries that another release wrote have other names, so they are never
/// read, and are evicted like any that go unused.
const FORMAT: &str = "v1";
/// Entries show what was searched for, so other users may not enter the cache's folder.
pub(crate) const FOLDER_MODE: u32 = 0o750;

#[derive(Clone)]
pub(crate) struct Cache {
    root: PathBuf,
    max_size: u64,
    open: Option<Arc<OpenEntries>>,
}

impl Cache {
    pub(crate) fn new(dir: &Path, max_size: u64) -> Self {
        Self { root: dir.join(FORMAT), max_size, open: None }
    }

    /// For a process that serves many requests: it keeps the entries that it used last open and mapped.
    pub(crate) fn keeping_entries_open(self) -> Self {
        Self { open: Some(OpenEntries::new(self.max_size / 10).into()), ..self }
    }

    /// Creates a folder of the cache. If the cache's own folder is gone too, it is made for its owner and group alone.
    fn make_folder(&self, path: &Path) -> std::io::Result<()> {
        let dir = self.root.parent().expect("the root lies in the cache's folder");
        if let Err(error) = std::fs::DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(dir) {
            let message =
                format!("cannot create {}, which `clickwit install` as root makes anew: {error}", dir.display());
            return Err(std::io::Error::new(error.kind(), message));
        }
        fs_err::create_dir_all(path)
    }

    fn entries_dir(&self) -> PathBuf {
        self.root.join("entries")
    }

    fn fills_dir(&self) -> PathBuf {
        self.root.join("fills")
    }

    /// The entry for `key`, of any age.
    pub(crate) fn find(&self, key: &Key) -> Option<Entry> {
        let path = self.entries_dir().join(key.file_name());
        let read = match &self.open {
            Some(open) => open.get(&path)?,
            None => Entry::read(File::open(&path).ok()?.into()),
        };
        match read {
            Ok(entry) => return key.is_met_by(entry.key()).then_some(entry),
            Err(NoEntry::Unreadable(error)) => log::warn(&anyhow!("cannot map {}: {error}", path.display())),
            Err(damage) => self.discard(key, &damage.into()),
        }
        None
    }

    /// Gives the entry for `key` a second name, as the snapshot with `digest`, so that it outlasts its replacement.
    /// Says whether it did, which it does not if the entry has been replaced already.
    pub(crate) fn keep_as_snapshot(&self, key: &Key, digest: u64) -> bool {
        let snapshot = Key { snapshot: Some(digest), ..key.clone() };
        let [entry, link] = [key, &snapshot].map(|key| self.entries_dir().join(key.file_name()));
        let has_digest = |key| self.find(key).is_some_and(|entry| entry.meta().digest == digest);
        if has_digest(key) {
            // An older copy of the same answer would take room of its own. Whatever fails here shows below.
            let _ = std::fs::remove_file(&link);
            let _ = std::fs::hard_link(entry, link);
        }
        has_digest(&snapshot)
    }

    /// Removes the damaged entry for `key`.
    pub(crate) fn discard(&self, key: &Key, damage: &anyhow::Error) {
        let path = self.entries_dir().join(key.file_name());
        log::warn(&anyhow!("{} is damaged and will be fetched again: {damage:#}", path.display()));
        // If it cannot be removed, each reader finds the damage again.
        let _ = std::fs::remove_file(path);
    }

    /// Records that the entry for `key` is still right.
    pub(crate) fn renew(&self, entry: &mut Entry, stamp: Stamp) {
        if let Err(error) = entry.restamp(&self.entries_dir().join(entry.key().file_name()), stamp) {
            log::warn(&error.context("cannot renew an entry"));
        }
    }

    /// A nameless file for ids that do not fit in memory.
    pub(crate) fn scratch(&self) -> std::io::Result<Scratch> {
        tempfile::tempfile_in(self.fills_dir())
            .map(|file| Scratch::on_disk(file.into()))
            .or_else(|_| Scratch::in_memory())
    }
}
