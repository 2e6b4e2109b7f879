//! The one permanent file: counters, the cache's size, and locks on single bytes.
//!
//! ```text
//! 0     the size's correction, and its checksum
//! 128   64 rows of counters, which add up to the totals
//! ```
//!
//! A writer locks whichever row is free, so nobody ever waits here for a process that is stopped.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use anyhow::{Context, Result};
use bytemuck::{Pod, Zeroable};
use nix::fcntl::{FcntlArg, fcntl};
use serde::Serialize;

use super::Cache;
use crate::deadline::Deadline;

const ROWS: u64 = 64;
const ROW_LEN: u64 = 128;
/// Locked bytes beyond the data: one for the scan, one for each running search, and one for each exclusive run.
const SCAN_LOCK: u64 = 1 << 20;
const SEARCH_LOCKS: u64 = SCAN_LOCK + 1;
const RUN_LOCKS: u64 = 1 << 21;
const POLL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable, Serialize)]
#[repr(C)]
pub(crate) struct Counts {
    /// Requests answered from an entry that was there.
    pub(crate) hits: u64,
    /// Requests answered by another caller's fill.
    pub(crate) waits: u64,
    /// Requests that asked an engine or a bridge.
    pub(crate) misses: u64,
    pub(crate) errors: u64,
    pub(crate) searches: u64,
    pub(crate) bytes_sent: u64,
    /// Bytes of ids taken from engines and bridges.
    pub(crate) bytes_fetched: u64,
    /// What would have been taken if each request had fetched every id.
    pub(crate) bytes_whole: u64,
    /// The size of all entries ever admitted.
    pub(crate) bytes_written: u64,
    /// Lookups of rows that lay on another shard than the one where their source places them.
    pub(crate) misplaced_lookups: u64,
}

impl Counts {
    fn add(&mut self, other: &Self) {
        let words = bytemuck::cast_slice_mut::<Self, u64>(std::slice::from_mut(self));
        for (word, more) in words.iter_mut().zip(bytemuck::cast_slice(std::slice::from_ref(other))) {
            *word = word.wrapping_add(*more);
        }
    }
}

/// An open ledger. Closing it frees its locks.
pub(crate) struct Ledger(File);

/// Held until it is dropped.
pub(crate) struct RunLock {
    _ledger: Option<Ledger>,
}

impl Cache {
    pub(super) fn ledger(&self) -> io::Result<Ledger> {
        self.open_or_create(&self.root.join("ledger")).map(Ledger)
    }

    pub(crate) fn count(&self, counts: &Counts) {
        // Counters are not worth a failure, or a line in the log at each request.
        let _ = self.ledger().and_then(|ledger| ledger.add(counts));
    }

    pub(crate) fn counts(&self) -> io::Result<Counts> {
        match fs_err::File::open(self.root.join("ledger")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Counts::default()),
            file => Ledger(file?.into_file()).totals(),
        }
    }

    pub(super) fn add_size(&self, bytes: u64) -> io::Result<()> {
        self.ledger()?.add(&Counts { bytes_written: bytes, ..Counts::default() })
    }

    /// Waits until fewer than `limit` searches run on this host. This one counts until the result is dropped.
    /// Without a ledger there is no bound.
    pub(crate) fn search_permit(&self, limit: u16, deadline: Deadline) -> Result<Option<Ledger>> {
        let Ok(ledger) = self.ledger() else { return Ok(None) };
        while !(0..limit).any(|slot| ledger.try_lock(SEARCH_LOCKS + u64::from(slot))) {
            let busy = || format!("this host already runs {limit} searches (`searches` in [limits])");
            std::thread::sleep(deadline.remaining().with_context(busy)?.min(POLL));
        }
        Ok(Some(ledger))
    }

    /// Takes the lock called `name`, which keeps two runs of one command apart. `None` if another process holds it.
    /// Without a ledger there is no lock, and every run may go ahead.
    pub(crate) fn lock_run(&self, name: &str) -> Option<RunLock> {
        let offset = RUN_LOCKS + (twox_hash::XxHash3_64::oneshot(name.as_bytes()) >> 8);
        let ledger = self.ledger().ok();
        ledger.as_ref().is_none_or(|ledger| ledger.try_lock(offset)).then_some(RunLock { _ledger: ledger })
    }
}

impl Ledger {
    /// Whether the byte at `offset` is now ours. Where the file system has no such locks, it is.
    fn try_lock(&self, offset: u64) -> bool {
        let (l_type, l_whence) = (libc::F_WRLCK as i16, libc::SEEK_SET as i16);
        let lock = libc::flock { l_type, l_whence, l_start: offset as i64, l_len: 1, l_pid: 0 };
        !matches!(fcntl(&self.0, FcntlArg::F_OFD_SETLK(&lock)), Err(nix::Error::EAGAIN | nix::Error::EACCES))
    }

    /// Bytes past the end of the file read as zeros.
    fn read<T: Pod>(&self, offset: u64) -> io::Result<T> {
        let mut value = T::zeroed();
        self.0.read_at(bytemuck::bytes_of_mut(&mut value), offset)?;
        Ok(value)
    }

    fn add(self, counts: &Counts) -> io::Result<()> {
        let offset = (1..=ROWS).map(|row| row * ROW_LEN).find(|&offset| self.try_lock(offset));
        let offset = offset.ok_or_else(|| io::Error::other("every row of the ledger is locked"))?;
        let mut row: Counts = self.read(offset)?;
        row.add(counts);
        self.0.write_all_at(bytemuck::bytes_of(&row), offset)
    }

    pub(super) fn totals(&self) -> io::Result<Counts> {
        let mut rows = [0; (ROWS * ROW_LEN) as usize];
        let len = self.0.read_at(&mut rows, ROW_LEN)?;
        let mut totals = Counts::default();
        for row in rows.chunks(ROW_LEN as usize).take(len.div_ceil(ROW_LEN as usize)) {
            totals.add(&bytemuck::pod_read_unaligned(&row[..size_of::<Counts>()]));
        }
        Ok(totals)
    }

    /// An upper bound of the entries' size. `None` before the first scan, and if the ledger is damaged.
    pub(super) fn size(&self) -> io::Result<Option<u64>> {
        let [correction, check]: [u64; 2] = self.read(0)?;
        Ok((check == !correction).then_some(self.totals()?.bytes_written.wrapping_add(correction)))
    }

    /// Records that the entries took `size` when `written` bytes had been admitted.
    pub(super) fn set_size(&self, size: u64, written: u64) -> io::Result<()> {
        let correction = size.wrapping_sub(written);
        self.0.write_all_at(bytemuck::bytes_of(&[correction, !correction]), 0)
    }

    /// Waits a while for any other scan to end. Two at once are harmless, so a stopped one holds nobody up.
    pub(super) fn await_other_scans(&self) {
        let patience = Deadline::after(Duration::from_secs(2));
        while !self.try_lock(SCAN_LOCK) && patience.remaining().is_ok() {
            std::thread::sleep(POLL);
        }
    }
}
