//! A last word from a process that a signal ends. Without it, an empty stdout would pass for an empty answer.

use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};

/// These leave RowBinary inside a row, both before its first byte and wherever its writer rests: an id of fixed
/// width stays incomplete, and a String's length stays open.
const STRAY: [u8; 2] = [0xff; 2];

static SPOILS_STDOUT: AtomicBool = AtomicBool::new(false);

/// Those that a person, a limit or a fault ends a process with, and that can be caught.
const FATAL: [Signal; 14] = {
    use Signal::*;
    [
        SIGABRT, SIGALRM, SIGBUS, SIGFPE, SIGHUP, SIGILL, SIGINT, SIGQUIT, SIGSEGV, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU,
        SIGXFSZ,
    ]
};

/// `is_row_binary` is for the table function's RowBinary. In the other forms stray bytes could complete an answer.
pub(crate) fn announce_death(is_row_binary: bool) {
    SPOILS_STDOUT.store(is_row_binary, Ordering::Relaxed);
    let flags = SaFlags::SA_RESETHAND | SaFlags::SA_ONSTACK;
    let action = SigAction::new(SigHandler::Handler(last_word), flags, SigSet::all());
    // SAFETY: the handler calls only `write` and `raise`, which are safe in one, and the other action runs no code.
    let set = |signal, action: &SigAction| unsafe { sigaction(signal, action) }.expect("these signals can be caught");
    for signal in FATAL {
        let before = set(signal, &action);
        // As under `nohup`.
        if matches!(before.handler(), SigHandler::SigIgn) {
            set(signal, &before);
        }
    }
}

extern "C" fn last_word(number: libc::c_int) {
    let write = |fd, bytes: &[u8]| {
        // SAFETY: the pointer and the length are those of a live slice.
        unsafe { libc::write(fd, bytes.as_ptr().cast(), bytes.len()) };
    };
    if let Ok(signal) = Signal::try_from(number) {
        let cause = match signal {
            Signal::SIGBUS => ": a cache entry was cut short while it was being read\n",
            Signal::SIGABRT => ", as when memory runs out\n",
            _ => "\n",
        };
        let parts = ["clickwit: ended by ", signal.as_str(), cause];
        // ClickHouse may give up at the first bytes on stderr, so the line goes out in one piece.
        let (mut line, mut len) = ([0; 96], 0);
        for part in parts {
            line[len..][..part.len()].copy_from_slice(part.as_bytes());
            len += part.len();
        }
        write(libc::STDERR_FILENO, &line[..len]);
        if SPOILS_STDOUT.load(Ordering::Relaxed) {
            write(libc::STDOUT_FILENO, &STRAY);
        }
        // The handler is gone by now, so this ends the process.
        let _ = raise(signal);
    }
}
