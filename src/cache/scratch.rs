//! A file being written, which moves into memory when its disk takes no more.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, RwLock};

use anyhow::anyhow;
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::log;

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

    /// Empties the file, and gives the offset that will be reserved next.
    pub(super) fn rewind(&self) -> io::Result<u64> {
        let (file, _) = self.file();
        // Once a file has been cut to nothing, ext4 starts writing it to disk when it is closed.
        if file.metadata()?.len() > 0 {
            file.set_len(1)?;
        }
        self.end.store(0, Ordering::Relaxed);
        Ok(1)
    }

    pub(super) fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let written = self.file.read().unwrap().0.write_all_at(bytes, offset);
        if let Err(error) = written {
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
