//! The lock that keeps every other writer away from the index that searches use.

use std::fs::TryLockError;
use std::path::Path;

use anyhow::Result;

/// Creates the folder if need be, and locks it for as long as the result lives. `None` if another has the lock.
pub(crate) fn try_lock(folder: &Path) -> Result<Option<fs_err::File>> {
    fs_err::create_dir_all(folder)?;
    let lock = fs_err::File::open(folder)?;
    match lock.file().try_lock() {
        Err(TryLockError::WouldBlock) => Ok(None),
        locked => Ok(locked.map(|()| Some(lock))?),
    }
}
