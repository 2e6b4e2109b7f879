//! Keeping the cache within its size while it is in use. Removing an entry never disturbs its readers.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, anyhow};

use super::entry::size_on_disk;
use super::fill::{SILENCE, is_named};
use super::{Cache, Entry};
use crate::log;

/// One of the cache's own files.
pub(crate) struct Stored {
    /// An entry that is also a snapshot has two names.
    paths: Vec<PathBuf>,
    pub(crate) size: u64,
    pub(crate) last_use: SystemTime,
}

impl Stored {
    pub(crate) fn read(&self) -> Result<Entry> {
        Ok(Entry::read(File::open(&self.paths[0])?.into())?)
    }

    pub(crate) fn remove(&self) -> io::Result<()> {
        let remove =
            |path| fs_err::remove_file(path).or_else(|error| if is_gone(&error) { Ok(()) } else { Err(error) });
        self.paths.iter().try_for_each(remove)
    }

    /// Whether only running queries can still find `entry`, which was read from this file.
    pub(crate) fn is_snapshot(&self, entry: &Entry) -> bool {
        let name = entry.key().file_name();
        entry.key().snapshot.is_some() || !self.paths.iter().any(|path| path.ends_with(&name))
    }
}

fn is_gone(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound
}

/// The plain files in `dir` that are named as clickwit names its own.
fn list(dir: &Path) -> io::Result<Vec<Stored>> {
    let files = match fs_err::read_dir(dir) {
        Err(error) if is_gone(&error) => return Ok(Vec::new()),
        files => files?,
    };
    let mut by_inode = HashMap::new();
    for file in files.flatten() {
        let name = file.file_name();
        let is_hash = name.len() == 32 && name.as_encoded_bytes().iter().all(u8::is_ascii_hexdigit);
        let Some(metadata) = file.metadata().ok().filter(|metadata| is_hash && metadata.is_file()) else { continue };
        let stored = Stored { paths: Vec::new(), size: size_on_disk(&metadata), last_use: metadata.modified()? };
        by_inode.entry(metadata.ino()).or_insert(stored).paths.push(file.path());
    }
    Ok(by_inode.into_values().collect())
}

impl Cache {
    /// Every entry, the most recently used first.
    pub(crate) fn stored(&self) -> io::Result<Vec<Stored>> {
        let mut stored = list(&self.entries_dir())?;
        // A use in the future, by a clock that has been set back since, must not pin an entry.
        let now = SystemTime::now();
        stored.sort_by_key(|file| (file.last_use > now, std::cmp::Reverse(file.last_use)));
        Ok(stored)
    }

    /// Removes every entry, or those of `source` and `query`, and gives their number.
    pub(crate) fn clear(&self, source: Option<&str>, query: Option<&str>) -> Result<usize> {
        let is_meant = |entry: Entry| {
            source == Some(&entry.key().source) && query.is_none_or(|query| query == entry.key().search.query)
        };
        let mut stored = self.stored()?;
        stored.retain(|file| source.is_none() || file.read().is_ok_and(is_meant));
        stored.iter().try_for_each(Stored::remove)?;
        self.sweep()?;
        Ok(stored.len())
    }

    /// Removes what dead fillers left, and evicts if the cache may be too large. Each filler calls it at its end.
    pub(crate) fn tidy(&self) {
        if let Err(error) = self.sweep().and_then(|()| self.evict()) {
            log::warn(&anyhow!(error).context("cannot tidy the cache"));
        }
    }

    fn sweep(&self) -> io::Result<()> {
        for fill in list(&self.fills_dir())? {
            // A filler creates its file and then locks it, so a new and empty one may be a live filler's.
            let is_new = fill.size == 0 && fill.last_use.elapsed().is_ok_and(|age| age < SILENCE);
            if !is_new
                && let Ok(file) = File::open(&fill.paths[0])
                && file.try_lock().is_ok()
                && is_named(&file, &fill.paths[0])
            {
                fill.remove()?;
            }
        }
        Ok(())
    }

    fn evict(&self) -> io::Result<()> {
        // Where there can be no ledger, no entry was admitted.
        let Ok(ledger) = self.ledger() else { return Ok(()) };
        let fits = || Ok::<_, io::Error>(ledger.size()?.is_some_and(|size| size <= self.max_size));
        if fits()? {
            return Ok(());
        }
        ledger.await_other_scans();
        if fits()? {
            return Ok(());
        }
        // An entry is counted, then renamed. In this order each is seen at least once: in a later count, among the
        // fills, or among the entries.
        let written = ledger.totals()?.bytes_written;
        let filling: u64 = list(&self.fills_dir())?.iter().map(|fill| fill.size).sum();
        let mut stored = self.stored()?;
        let mut size: u64 = stored.iter().map(|file| file.size).sum();
        // Going a tenth below the limit spreads the cost of a scan over many fills.
        while size > self.max_size / 10 * 9 && (stored.len() > 1 || size > self.max_size) {
            let Some(oldest) = stored.pop() else { break };
            oldest.remove()?;
            size -= oldest.size;
        }
        ledger.set_size(size + filling, written)
    }
}
