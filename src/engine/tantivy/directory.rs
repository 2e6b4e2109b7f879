//! A folder of tantivy's files that one process changes while others, which may only read, search it.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, ensure};
use tantivy::directory::error::{DeleteError, LockError, OpenReadError, OpenWriteError};
use tantivy::directory::{
    Directory, DirectoryLock, FileHandle, Lock, MmapDirectory, WatchCallback, WatchHandle, WritePtr,
};
use tantivy::{Index, ReloadPolicy, Searcher};

/// How often a reader starts over because a merge removed files that it was about to open.
const ATTEMPTS: usize = 20;

/// It takes no locks, since a reader may not be allowed to. Whoever writes must hold a lock of its own.
#[derive(Clone, Debug)]
pub(super) struct Shared {
    path: PathBuf,
    files: MmapDirectory,
    lacked_a_file: Arc<AtomicBool>,
}

impl Shared {
    pub(super) fn open(path: &Path) -> Result<Self> {
        Ok(Self { path: path.to_owned(), files: MmapDirectory::open(path)?, lacked_a_file: Arc::default() })
    }

    /// The last commit. Its files stay mapped, so later changes do not touch it.
    pub(super) fn searcher(&self) -> Result<Searcher> {
        let folder = Self { lacked_a_file: Arc::default(), ..self.clone() };
        let searcher = searcher(folder.clone())?;
        // tantivy takes a missing file of positions for an empty one.
        ensure!(!folder.lacked_a_file.load(Relaxed), "a file is missing in {}", self.path.display());
        Ok(searcher)
    }
}

pub(super) fn searcher(directory: impl Directory) -> Result<Searcher> {
    Ok(Index::open(directory)?.reader_builder().reload_policy(ReloadPolicy::Manual).try_into()?.searcher())
}

/// Repeats `read`, which opens files of an index that may change meanwhile, until it succeeds.
pub(super) fn patiently<T>(read: impl Fn() -> Result<T>) -> Result<T> {
    (1..ATTEMPTS).fold(read(), |result, _| result.or_else(|_| read()))
}

/// Replaces the file at `path` in one step, and only with content that the disk has.
pub(super) fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    let mut file = fs_err::File::create(&draft)?;
    file.write_all(content)?;
    file.sync_data()?;
    fs_err::rename(draft, path)
}

impl Directory for Shared {
    fn get_file_handle(&self, path: &Path) -> Result<Arc<dyn FileHandle>, OpenReadError> {
        self.files.get_file_handle(path).inspect_err(|_| self.lacked_a_file.store(true, Relaxed))
    }

    fn atomic_read(&self, path: &Path) -> Result<Vec<u8>, OpenReadError> {
        self.files.atomic_read(path)
    }

    fn exists(&self, path: &Path) -> Result<bool, OpenReadError> {
        self.files.exists(path)
    }

    fn acquire_lock(&self, _: &Lock) -> Result<DirectoryLock, LockError> {
        Ok(Box::new(()).into())
    }

    fn watch(&self, _: WatchCallback) -> tantivy::Result<WatchHandle> {
        Ok(WatchHandle::empty())
    }

    fn open_write(&self, path: &Path) -> Result<WritePtr, OpenWriteError> {
        self.files.open_write(path)
    }

    fn atomic_write(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        replace(&self.path.join(path), content)
    }

    fn delete(&self, path: &Path) -> Result<(), DeleteError> {
        self.files.delete(path)
    }

    fn sync_directory(&self) -> io::Result<()> {
        self.files.sync_directory()
    }
}
