//! One fill for all who want the same key.
//!
//! The file `fills/HASH` is at once the lock, the answer being written, and the message to those who wait. Whoever
//! holds its exclusive lock *while it still has that name* is the filler. The others keep it open and wait for a
//! shared lock. The filler ends the file with an answer or a failure, takes its name away, and unlocks. So a waiter
//! reads the outcome from its own descriptor, even if the entry has been evicted or the folder deleted since.

use std::fs::{File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Once, Weak, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use super::entry::{self, Contents, Entry, Footer, NoEntry, Section};
use super::{Cache, Key, Meta, Scratch, Size, Stamp};
use crate::deadline::Deadline;
use crate::log;

/// A live filler touches its file this often...
const PULSE: Duration = Duration::from_millis(500);
/// ...so one that has not for this long is stopped, and is replaced.
pub(super) const SILENCE: Duration = Duration::from_secs(4);

pub(crate) enum Turn {
    Fill(Box<Draft>),
    Wait(Waiter),
}

/// The ways in which a wait ends.
pub(crate) enum WaitEnd {
    /// The filler finished the entry.
    Whole(Box<Entry>),
    /// Fail with the filler's message. The next request tries again.
    Failed(String),
    /// The filler died or stopped. Claim the key again: one waiter takes over.
    Vacant,
    /// The filler left nothing: it found a good entry after all, could not write, or failed for a reason of its own.
    /// Look again.
    Unshared,
}

impl Cache {
    /// Takes the key's lock if it is free. It never blocks.
    pub(crate) fn claim(&self, key: &Key) -> Result<Turn> {
        let path = self.fills_dir().join(key.file_name());
        self.lock(key, path).or_else(|error| {
            log::warn(&error.context("cannot write to the cache, so an answer goes uncached"));
            Ok(Turn::Fill(self.unshared_draft(key)?))
        })
    }

    fn lock(&self, key: &Key, path: PathBuf) -> Result<Turn> {
        let file = Arc::new(self.open_or_create(&path)?);
        let wait = |file, path| Turn::Wait(Waiter { file, path, entry: self.entries_dir().join(key.file_name()) });
        match file.try_lock() {
            Ok(()) if is_named(&file, &path) => {
                let scratch = Scratch::on_disk(file.clone());
                // A filler that died may have left rows in it.
                scratch.rewind()?;
                Ok(Turn::Fill(self.draft(key, scratch, Some(keep_alive(Lock { file, path })))))
            }
            // Its filler finished between our opening and our locking it.
            Ok(()) => Ok(file.unlock().map(|()| wait(file, path))?),
            Err(TryLockError::WouldBlock) => Ok(wait(file, path)),
            Err(TryLockError::Error(error)) => Err(error).context(format!("cannot lock {}", path.display())),
        }
    }

    pub(super) fn open_or_create(&self, path: &Path) -> std::io::Result<File> {
        let open = || fs_err::OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path);
        let file = open().or_else(|_| self.make_folder(&self.fills_dir()).and_then(|()| open()))?;
        Ok(file.into_file())
    }

    /// A draft in memory, which nobody waits for and which does not become an entry.
    pub(crate) fn unshared_draft(&self, key: &Key) -> Result<Box<Draft>> {
        Ok(self.draft(key, Scratch::in_memory().context("cannot make a file in memory")?, None))
    }

    fn draft(&self, key: &Key, scratch: Scratch, lock: Option<Arc<Lock>>) -> Box<Draft> {
        Box::new(Draft { cache: self.clone(), key: key.clone(), scratch, sections: Mutex::default(), lock })
    }
}

pub(super) fn is_named(file: &File, path: &Path) -> bool {
    file.metadata().is_ok_and(|own| path.metadata().is_ok_and(|named| named.ino() == own.ino()))
}

/// Touches the lock's file at each pulse, for as long as it is held and this process runs.
fn keep_alive(lock: Lock) -> Arc<Lock> {
    static LOCKS: Mutex<Vec<Weak<Lock>>> = Mutex::new(Vec::new());
    static STARTED: Once = Once::new();
    let lock = Arc::new(lock);
    LOCKS.lock().unwrap().push(Arc::downgrade(&lock));
    STARTED.call_once(|| {
        std::thread::spawn(|| {
            loop {
                std::thread::sleep(PULSE);
                LOCKS.lock().unwrap().retain(|lock| lock.upgrade().inspect(|lock| entry::touch(&lock.file)).is_some());
            }
        });
    });
    lock
}

struct Lock {
    file: Arc<File>,
    path: PathBuf,
}

impl Drop for Lock {
    fn drop(&mut self) {
        if is_named(&self.file, &self.path) {
            // If it stays, the next filler or sweep removes it.
            let _ = std::fs::remove_file(&self.path);
        }
        // A mapping of the file would keep the lock after it is closed.
        let _ = self.file.unlock();
    }
}

/// An entry being written. Dropped, it sends its waiters to look again.
pub(crate) struct Draft {
    cache: Cache,
    key: Key,
    pub(super) scratch: Scratch,
    sections: Mutex<Vec<Section>>,
    lock: Option<Arc<Lock>>,
}

impl Draft {
    /// Writes the section `index`, from any thread. Each must be written once, the empty ones too.
    pub(crate) fn write(&self, index: usize, rows: &[u8], count: u64) -> Result<Size> {
        let size = Size { ids: count, bytes: rows.len() as u64 };
        self.record(index, Section { offset: self.scratch.append(rows)?, size, checksum: entry::checksum(rows) });
        Ok(size)
    }

    pub(super) fn record(&self, index: usize, section: Section) {
        let mut sections = self.sections.lock().unwrap();
        let len = sections.len().max(index + 1);
        sections.resize(len, Section::default());
        sections[index] = section;
    }

    /// A hash of the sections that have been written.
    pub(crate) fn digest(&self) -> u64 {
        let sections = self.sections.lock().unwrap();
        let words: Vec<u64> = sections.iter().flat_map(|section| [section.size.bytes, section.checksum]).collect();
        entry::checksum(bytemuck::cast_slice(&words))
    }

    /// Ends the file and hands it to the waiters and to the cache. Unless `used`, it is as recently used as the
    /// entry that it replaces.
    pub(crate) fn publish(self, meta: Meta, stamp: Stamp, used: bool) -> Result<Entry> {
        let contents = Contents { key: self.key.clone(), meta, sections: self.sections.into_inner().unwrap() };
        self.scratch.append(&Footer::Whole(contents.into()).encode(stamp))?;
        let (file, on_disk) = self.scratch.file();
        let entry = Entry::read(file.clone()).map_err(|cause| anyhow!(cause).context("cannot read the new entry"))?;
        if let Some(lock) = self.lock.filter(|_| on_disk)
            && let Err(error) = self.cache.admit(&lock, &self.key, used)
        {
            log::warn(&error.context("an answer goes uncached"));
        }
        Ok(entry)
    }

    /// Hands `message` to the waiters.
    pub(crate) fn fail(self, message: &str) {
        // If it cannot be written they search for themselves, and meet the failure there.
        let footer = Footer::Failed(message.to_owned()).encode(Stamp::now());
        let _ = self.scratch.rewind().and_then(|()| self.scratch.append(&footer));
    }
}

impl Cache {
    fn admit(&self, lock: &Lock, key: &Key, used: bool) -> Result<()> {
        let size = entry::size_on_disk(&lock.file.metadata()?);
        anyhow::ensure!(size <= self.max_size, "its {size} bytes exceed the cache's `max_size`");
        anyhow::ensure!(is_named(&lock.file, &lock.path), "{} was removed", lock.path.display());
        let path = self.entries_dir().join(key.file_name());
        if !used && let Ok(last_use) = path.metadata().and_then(|old| old.modified()) {
            lock.file.set_modified(last_use)?;
        }
        // Counted first: a death in between then overstates the size, which only brings the next scan forward.
        self.add_size(size)?;
        let rename = || fs_err::rename(&lock.path, &path);
        Ok(rename().or_else(|_| self.make_folder(&self.entries_dir()).and_then(|()| rename()))?)
    }
}

pub(crate) struct Waiter {
    file: Arc<File>,
    path: PathBuf,
    /// The name that the file takes when it is whole.
    entry: PathBuf,
}

impl Waiter {
    pub(crate) fn wait(self, deadline: Deadline) -> Result<WaitEnd> {
        let last_pulse = || self.file.metadata().and_then(|file| file.modified()).ok();
        let (mut pulse, mut lock) = ((last_pulse(), Instant::now()), self.queue()?);
        // A filler may be stopped between its rename and its unlock, and each hit would then pass for its pulse.
        while !is_named(&self.file, &self.entry) {
            let left = deadline.remaining().context("another process is still running this search")?;
            if let Ok(locked) = lock.recv_timeout(left.min(PULSE)) {
                let is_vacant = locked.map(|()| is_named(&self.file, &self.path))?;
                self.file.unlock()?;
                if !is_vacant {
                    break;
                }
                // Other waiters' shared locks would turn a claim away, and a stopped one keeps its lock.
                std::thread::sleep(Duration::from_millis(1));
                if self.file.try_lock().is_ok() {
                    return Ok(self.file.unlock().map(|()| WaitEnd::Vacant)?);
                }
                lock = self.queue()?;
            }
            if last_pulse() != pulse.0 {
                pulse = (last_pulse(), Instant::now());
            } else if pulse.1.elapsed() > SILENCE {
                if is_named(&self.file, &self.path) {
                    log::warn(&anyhow!("the process that fills {} is stopped; taking over", self.path.display()));
                    let _ = std::fs::remove_file(&self.path);
                }
                return Ok(WaitEnd::Vacant);
            }
        }
        Ok(match Entry::read(self.file) {
            Ok(entry) => WaitEnd::Whole(entry.into()),
            Err(NoEntry::Failed(message)) => WaitEnd::Failed(message),
            Err(_) => WaitEnd::Unshared,
        })
    }

    /// Asks for the shared lock. A lock cannot be waited for with a timeout, so a thread waits for it.
    fn queue(&self) -> Result<mpsc::Receiver<std::io::Result<()>>> {
        let ((locked, lock), file) = (mpsc::channel(), self.file.clone());
        std::thread::Builder::new().spawn(move || locked.send(file.lock_shared()))?;
        Ok(lock)
    }
}
