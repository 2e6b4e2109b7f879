//! The file through which the follower of an embedded index and the searches that wait for it hear of each other.
//!
//! The follower holds a lock on it, which keeps a second follower out. Whoever makes a round writes into it how far
//! that round is. A search reads it, and the kernel tells the follower so, which then begins a round without a pause.

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

use crate::engine::writer::Fatal;

const NAME: &str = "clickwit.follower";

/// How many rows a round has read, and how many it is known to need.
pub(super) type Rows = [u64; 2];

pub(crate) struct Board(PathBuf);

impl Board {
    pub(crate) fn of(folder: &Path) -> Self {
        Self(folder.join(NAME))
    }

    fn open(&self) -> std::io::Result<fs_err::File> {
        fs_err::OpenOptions::new().write(true).create(true).truncate(false).open(&self.0)
    }

    /// Makes this process the index's follower, for as long as the result lives.
    pub(crate) fn occupy(&self) -> Result<fs_err::File> {
        let folder = self.0.parent().expect("the file lies in the index's folder");
        fs_err::create_dir_all(folder)?;
        let file = self.open()?;
        let busy = format!("another `clickwit follow` is at work in {}", folder.display());
        ensure!(file.file().try_lock().is_ok(), Fatal(busy));
        Ok(file)
    }

    /// Calls `wake`, on a thread of its own, whenever a search has read the file.
    pub(crate) fn listen(&self, wake: impl Fn() + Send + 'static) -> Result<()> {
        let events = Inotify::init(InitFlags::IN_CLOEXEC)
            .and_then(|events| events.add_watch(&self.0, AddWatchFlags::IN_CLOSE_NOWRITE).map(|_| events))
            .with_context(|| format!("cannot watch {}; see the limits in /proc/sys/fs/inotify", self.0.display()))?;
        std::thread::spawn(move || {
            while events.read_events().is_ok() {
                wake();
            }
        });
        Ok(())
    }

    /// If this fails, a search that gives up only cannot say how far the round was.
    pub(super) fn write(&self, rows: Rows) {
        let _ = self.open().and_then(|file| file.file().write_all_at(bytemuck::bytes_of(&rows), 0));
    }

    /// Asks the follower for a round, and gives how far the present one is.
    pub(super) fn ask(&self) -> Rows {
        bytemuck::try_pod_read_unaligned(&std::fs::read(&self.0).unwrap_or_default()).unwrap_or_default()
    }
}
