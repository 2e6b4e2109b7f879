//! The entries that a long-lived process keeps open, so that a hit need not map its pages again.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use lru::LruCache;

use super::entry::{Entry, Mapped, NoEntry};

const MAX_OPEN: usize = 64;

pub(super) struct OpenEntries {
    /// Each file with its inode number.
    files: Mutex<LruCache<PathBuf, (u64, Mapped)>>,
    /// An open file keeps its room on the disk after it is evicted, so their sum is bounded.
    max_bytes: u64,
}

impl OpenEntries {
    pub(super) fn new(max_bytes: u64) -> Self {
        Self { files: Mutex::new(LruCache::unbounded()), max_bytes }
    }

    /// The entry that `path` names now, if it names a file. Its footer is read anew, as its sections will be.
    pub(super) fn get(&self, path: &Path) -> Option<Result<Entry, NoEntry>> {
        let kept = self.files.lock().unwrap().pop(path);
        let named = path.metadata().ok()?;
        let is_current =
            |(inode, mapped): &(u64, Mapped)| (*inode, mapped.map.len() as u64) == (named.ino(), named.len());
        let (inode, mapped) = match kept.filter(is_current) {
            Some(kept) => kept,
            None => {
                let file = File::open(path).ok()?;
                let inode = file.metadata().ok()?.ino();
                match Mapped::new(file.into()) {
                    Ok(mapped) => (inode, mapped),
                    Err(cause) => return Some(Err(cause)),
                }
            }
        };
        let mut files = self.files.lock().unwrap();
        files.put(path.to_owned(), (inode, mapped.clone()));
        let bytes =
            |files: &LruCache<_, (u64, Mapped)>| files.iter().map(|(_, (_, file))| file.map.len() as u64).sum::<u64>();
        while files.len() > MAX_OPEN || bytes(&files) > self.max_bytes {
            files.pop_lru();
        }
        drop(files);
        Some(mapped.entry())
    }
}
