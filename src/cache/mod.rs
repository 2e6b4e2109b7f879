//! The cache that a host's processes share through files.
//!
//! ```text
//! DIR/v1/entries/HASH   whole answers, written once; the time of last use is the mtime
//! DIR/v1/fills/HASH     answers being written, each locked by its writer
//! DIR/v1/ledger         counters, the cache's size, and the locks that bound searches
//! ```
//!
//! It is only a cache: whatever goes wrong here is logged and costs time, and the request goes on.

mod entry;
mod eviction;
mod fill;
mod inflow;
mod ledger;
mod scratch;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use serde::{Deserialize, Serialize};

pub(crate) use self::entry::{Entry, Size, Stamp, Summary};
pub(crate) use self::fill::{Draft, Outcome, Turn};
pub(crate) use self::inflow::Inflow;
pub(crate) use self::ledger::Counts;
pub(crate) use self::scratch::Scratch;
use crate::log;
use crate::request::Question;

/// A release that changes the files' format takes another folder.
const FORMAT: &str = "v1";

/// Everything that decides an entry's rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Key {
    pub(crate) source: String,
    /// A hash of the source's settings.
    pub(crate) definition: u64,
    pub(crate) question: Question,
    pub(crate) part: Part,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Part {
    /// One search, with a section for each shard.
    Search,
    /// One search of this shard's own searcher.
    Searcher(u32),
    /// This shard's ids, joined from several sections.
    Union(u32),
    /// This shard's ids, as a bridge sent them.
    Relayed(u32),
}

impl Key {
    fn file_name(&self) -> String {
        let text = serde_json::to_vec(self).expect("a key is plain data");
        format!("{:032x}", twox_hash::XxHash3_128::oneshot(&text))
    }
}

#[derive(Clone)]
pub(crate) struct Cache {
    root: PathBuf,
    max_size: u64,
}

impl Cache {
    pub(crate) fn new(dir: &Path, max_size: u64) -> Self {
        Self { root: dir.join(FORMAT), max_size }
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
        match Entry::read(File::open(&path).ok()?.into()) {
            Ok(entry) => (entry.key() == key).then_some(entry),
            Err(error) => {
                self.discard(key, &error);
                None
            }
        }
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
