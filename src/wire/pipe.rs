//! Stdin and stdout, with no wait that could last for ever.

use std::io::{self, Stdout};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::answer::{Outcome, Stop};
use crate::deadline::Deadline;
use crate::log;
use crate::rows::Rows;

/// A write of up to this many bytes reaches a pipe whole or not at all.
pub(super) const ATOMIC: usize = libc::PIPE_BUF;
const DEFAULT_SIZE: usize = 64 << 10;
/// The most that a user may ask for by default. It counts against a quota, so small answers do not ask.
const LARGE_SIZE: i32 = 1 << 20;
/// Without an input query ClickHouse never closes stdin. This is just short of its own patience.
const INPUT_TIMEOUT: Duration = Duration::from_secs(8);

nix::ioctl_read_bad!(unread_bytes, libc::FIONREAD, libc::c_int);

pub(crate) struct Pipe {
    out: Stdout,
    /// As they were, for whoever shares the descriptor.
    flags: OFlag,
    deadline: Deadline,
    reader_timeout: Duration,
    written: u64,
    is_large: bool,
    /// A write was left unfinished, so nothing more may follow it.
    is_torn: bool,
}

impl Pipe {
    pub(crate) fn open() -> Self {
        let out = io::stdout();
        // A descriptor that refuses this will refuse the first write too.
        let flags = OFlag::from_bits_retain(fcntl(&out, FcntlArg::F_GETFL).unwrap_or_default());
        let _ = fcntl(&out, FcntlArg::F_SETFL(flags | OFlag::O_NONBLOCK));
        let deadline = Deadline::after(INPUT_TIMEOUT);
        Self { out, flags, deadline, reader_timeout: INPUT_TIMEOUT, written: 0, is_large: false, is_torn: false }
    }

    pub(crate) fn limit(&mut self, deadline: Deadline, reader_timeout: Duration) {
        (self.deadline, self.reader_timeout) = (deadline, reader_timeout);
    }

    pub(super) fn is_untouched(&self) -> bool {
        self.written == 0
    }

    /// Stdin to its end, but for what comes after `limit` bytes. ClickHouse would report a pipe that we closed
    /// early in place of our own message.
    pub(crate) fn read_input(&self, limit: usize) -> Result<Vec<u8>> {
        let (stdin, mut input, mut piece) = (io::stdin(), Vec::new(), [0; 4096]);
        loop {
            let left = self.deadline.remaining().map_err(|_| {
                anyhow!("no whole request on stdin: `executable()` needs an input query, as in (SELECT 'text', 0)")
            })?;
            if is_ready(stdin.as_fd(), PollFlags::POLLIN, left)? {
                match nix::unistd::read(&stdin, &mut piece).context("cannot read the request")? {
                    0 => return Ok(input),
                    len => input.extend_from_slice(&piece[..len.min(limit - input.len())]),
                }
            }
        }
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> Outcome {
        self.transfer(bytes.len(), |out, done| nix::unistd::write(out, &bytes[done..]))
    }

    /// Writes `rows`, without a copy if they lie in a file.
    pub(super) fn send(&mut self, rows: &Rows) -> Outcome {
        let len = rows.bytes.len();
        let Some((file, start)) = rows.file.as_ref().filter(|_| len > ATOMIC) else { return self.write(&rows.bytes) };
        self.transfer(len, |out, done| {
            match nix::sys::sendfile::sendfile(out, file, Some(&mut (*start as i64 + done as i64)), len - done) {
                // Terminals and files opened for appending take no `sendfile`.
                Err(Errno::EINVAL) => nix::unistd::write(out, &rows.bytes[done..]),
                // The file was cut at an odd length, which may be the end of a row. One more byte never is.
                Ok(0) if done % 2 == 1 && done + 1 < len => nix::unistd::write(out, &[0]),
                sent => sent,
            }
        })
    }

    fn transfer(&mut self, len: usize, step: impl Fn(&Stdout, usize) -> nix::Result<usize>) -> Outcome {
        if std::mem::replace(&mut self.is_torn, true) {
            return Err(Stop::ReaderLeft);
        }
        if !self.is_large && self.written as usize + len > DEFAULT_SIZE && self.unread() as usize + len > DEFAULT_SIZE {
            self.is_large = true;
            // Past the quota the pipe stays as it is, which is only slower.
            let _ = fcntl(&self.out, FcntlArg::F_SETPIPE_SZ(LARGE_SIZE));
        }
        let mut done = 0;
        while done < len {
            match step(&self.out, done) {
                Ok(0) | Err(Errno::EFAULT) => {
                    return Err(anyhow!("a cache entry was cut short while it was being sent").into());
                }
                Ok(count) => (done, self.written) = (done + count, self.written + count as u64),
                Err(Errno::EAGAIN) => self.await_room()?,
                Err(Errno::EINTR) => {}
                Err(Errno::EPIPE) => return Err(Stop::ReaderLeft),
                Err(error) => return Err(anyhow!(error).context("cannot write the answer").into()),
            }
        }
        self.is_torn = false;
        Ok(())
    }

    /// Under a LIMIT ClickHouse stops reading and waits for our exit, with no sign but the stall itself.
    fn await_room(&self) -> Outcome {
        loop {
            let (left, unread) = (self.time_left()?, self.unread());
            if is_ready(self.out.as_fd(), PollFlags::POLLOUT, left.min(self.reader_timeout))? {
                return Ok(());
            }
            // A reader that has not begun may be busy with another part of its query.
            if left > self.reader_timeout && unread < self.written && unread == self.unread() {
                let stall = humantime::format_duration(self.reader_timeout);
                log::warn(&anyhow!(
                    "the reader took nothing for {stall} (`reader_timeout`), so its answer was cut off"
                ));
                return Err(Stop::ReaderLeft);
            }
        }
    }

    /// Returns once the reader has taken all that was written.
    pub(super) fn await_reader(&self) -> Outcome {
        let mut pause = Duration::from_millis(1);
        while self.unread() > 0 {
            self.check_reader(pause.min(self.time_left()?))?;
            pause = (pause + pause / 8).min(Duration::from_millis(20));
        }
        Ok(())
    }

    /// Fails if the reader has left, or leaves `within` that time.
    pub(super) fn check_reader(&self, within: Duration) -> Outcome {
        if is_ready(self.out.as_fd(), PollFlags::empty(), within)? { Err(Stop::ReaderLeft) } else { Ok(()) }
    }

    fn time_left(&self) -> Result<Duration> {
        self.deadline.remaining().context("the answer is not being read")
    }

    /// The bytes that wait in stdout, if it is a pipe.
    fn unread(&self) -> u64 {
        let mut count = 0;
        if nix::sys::stat::fstat(&self.out).is_ok_and(|out| out.st_mode & libc::S_IFMT == libc::S_IFIFO) {
            // SAFETY: the descriptor is open, and FIONREAD writes one `c_int`, for which `count` has room.
            let _ = unsafe { unread_bytes(self.out.as_raw_fd(), &mut count) };
        }
        count as u64
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        let _ = fcntl(&self.out, FcntlArg::F_SETFL(self.flags));
    }
}

/// Makes stdin's pipe longer, so that ClickHouse and this process take turns less often. It stays well below the
/// greatest size, since a user's pipes share a quota and there may be many such processes.
pub(crate) fn widen_input() {
    // Past the quota the pipe stays as it is, which is only slower.
    let _ = fcntl(io::stdin(), FcntlArg::F_SETPIPE_SZ(LARGE_SIZE / 4));
}

/// Whether stdin has more, or was closed, `within` that time.
pub(crate) fn await_input(within: Duration) -> Result<bool> {
    is_ready(io::stdin().as_fd(), PollFlags::POLLIN, within)
}

/// Whether one of `events` came, or the other end closed, `within` that time.
fn is_ready(fd: BorrowedFd, events: PollFlags, within: Duration) -> Result<bool> {
    match poll(&mut [PollFd::new(fd, events)], PollTimeout::try_from(within).unwrap_or(PollTimeout::MAX)) {
        Err(Errno::EINTR) => Ok(false),
        ready => Ok(ready? > 0),
    }
}
