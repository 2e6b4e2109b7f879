//! How far a round is.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use indicatif::ProgressBar;

use super::board::Board;

/// How often a long round says how far it is.
pub(super) const REPORT: Duration = Duration::from_millis(200);

/// Counts the rows of a round.
pub(crate) struct Meter {
    bar: ProgressBar,
    board: Option<Board>,
    /// When the round last said how far it is.
    reported: Mutex<Option<Instant>>,
    is_stopped: AtomicBool,
}

impl Meter {
    pub(crate) fn new(bar: ProgressBar, board: Option<Board>) -> Self {
        Self { bar, board, reported: Mutex::new(None), is_stopped: false.into() }
    }

    /// Starts again at zero.
    pub(super) fn reset(&self) {
        self.bar.set_length(0);
        self.bar.reset();
        if let (Some(board), Some(_)) = (&self.board, self.reported.lock().unwrap().take()) {
            board.write([0, 0]);
        }
    }

    /// Records how many rows are to come.
    pub(super) fn expect(&self, rows: u64) {
        self.bar.set_length(self.bar.position() + rows);
    }

    /// Fails if the round is to end here.
    pub(super) fn advance(&self, rows: u64) -> Result<()> {
        ensure!(!self.is_stopped.load(Relaxed), "the copy was stopped");
        self.bar.inc(rows);
        let (rows, mut reported) =
            ([self.bar.position(), self.bar.length().unwrap_or(0)], self.reported.lock().unwrap());
        if reported.is_none_or(|reported| reported.elapsed() >= REPORT) {
            *reported = Some(Instant::now());
            self.board.iter().for_each(|board| board.write(rows));
        }
        Ok(())
    }
}

/// Work that counts on a meter and runs on a thread of its own. Dropping this stops it at its next row.
pub(super) struct Task<T> {
    meter: Arc<Meter>,
    thread: Option<JoinHandle<Result<T>>>,
}

impl<T: Send + 'static> Task<T> {
    pub(super) fn start(board: Option<Board>, work: impl FnOnce(&Meter) -> Result<T> + Send + 'static) -> Self {
        let meter = Arc::new(Meter::new(ProgressBar::hidden(), board));
        let shared = meter.clone();
        Self { meter, thread: Some(std::thread::spawn(move || work(&shared))) }
    }

    /// How it went, once it has ended.
    pub(super) fn outcome(&mut self) -> Option<Result<T>> {
        let thread = self.thread.take_if(|thread| thread.is_finished())?;
        Some(thread.join().unwrap_or_else(|_| Err(anyhow!("the thread that copies has failed"))))
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.meter.is_stopped.store(true, Relaxed);
    }
}
