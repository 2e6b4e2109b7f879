//! A file being written, which moves into memory when its disk takes no more.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, RwLock};

use anyhow::anyhow;
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::log;

/// The most that one such file may hold in memory.
const MAX_IN_MEMORY: u64 = 4 << 30;

pub(crate) struct Scratch {
    /// The file, and whether it is still the one on disk.
    file: RwLock<(Arc<File>, bool)>,
    end: AtomicU64,
}

impl Scratch {
    pub(super) fn on_disk(file: Arc<File>) -> Self {
        Self { file: RwLock::new((file, true)), end: AtomicU64::new(0) }
    }

    pub(super) fn in_memory() -> io::Result<Self> {
        Ok(Self { file: RwLock::new((memory_file()?.into(), false)), end: AtomicU64::new(0) })
    }

    /// Appends `bytes`, from any thread, and gives their offset.
    pub(crate) fn append(&self, bytes: &[u8]) -> io::Result<u64> {
        let offset = self.reserve(bytes.len() as u64);
        self.write_at(bytes, offset).map(|()| offset)
    }

    /// The offset is odd. A pipe takes a file in whole pages, and so it is never left at the end of a row.
    pub(super) fn reserve(&self, len: u64) -> u64 {
        self.end.fetch_add((len + 1).next_multiple_of(2), Ordering::Relaxed) + 1
    }

    /// Makes sure that whatever is reserved later lies after `end`.
    pub(super) fn reserve_through(&self, end: u64) {
        self.end.fetch_max(end.next_multiple_of(2), Ordering::Relaxed);
    }

    /// Empties the file.
    pub(super) fn rewind(&self) -> io::Result<()> {
        let (file, _) = self.file();
        // Once a file has been cut to nothing, ext4 starts writing it to disk when it is closed.
        if file.metadata()?.len() > 0 {
            file.set_len(1)?;
        }
        self.end.store(0, Ordering::Relaxed);
        Ok(())
    }

    pub(super) fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let may_be_in_memory = offset + bytes.len() as u64 <= MAX_IN_MEMORY;
        let too_large =
            || io::Error::other("the cache cannot be written, and the answer is too large to hold in memory");
        let written = match &*self.file.read().unwrap() {
            (_, false) if !may_be_in_memory => Err(too_large()),
            (file, _) => file.write_all_at(bytes, offset),
        };
        if let Err(error) = written {
            if !may_be_in_memory {
                return Err(too_large());
            }
            let mut file = self.file.write().unwrap();
            if file.1 {
                log::warn(&anyhow!(error).context("cannot write to the cache, so an answer is held in memory"));
                *file = (copy_to_memory(&file.0)?.into(), false);
            }
            file.0.write_all_at(bytes, offset)?;
        }
        Ok(())
    }

    /// Adds the `len` bytes at `offset` to `out`.
    pub(crate) fn read(&self, offset: u64, len: usize, out: &mut Vec<u8>) -> io::Result<()> {
        let start = out.len();
        out.resize(start + len, 0);
        self.file.read().unwrap().0.read_exact_at(&mut out[start..], offset)
    }

    pub(super) fn file(&self) -> (Arc<File>, bool) {
        self.file.read().unwrap().clone()
    }
}

fn memory_file() -> io::Result<File> {
    Ok(memfd_create(c"clickwit", MFdFlags::MFD_CLOEXEC)?.into())
}

fn copy_to_memory(mut file: &File) -> io::Result<File> {
    let mut copy = memory_file()?;
    file.rewind()?;
    io::copy(&mut file.by_ref(), &mut copy)?;
    // Others need the room more.
    file.set_len(0)?;
    Ok(copy)
}
