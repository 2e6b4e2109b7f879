//! A last word from a process that a signal ends. Without it, an empty stdout would pass for an empty answer.

use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};

/// These leave RowBinary inside a row, both before its first byte and wherever its writer rests: an id of fixed
/// width stays incomplete, and a String's length stays open.
const STRAY: [u8; 2] = [0xff; 2];

static SPOILS_STDOUT: AtomicBool = AtomicBool::new(false);

const MESSAGES: [(Signal, &str); 6] = [
    (Signal::SIGBUS, "clickwit: a cache entry was cut short while it was being read (SIGBUS)\n"),
    (Signal::SIGABRT, "clickwit: aborted, as when memory runs out (SIGABRT)\n"),
    (Signal::SIGSEGV, "clickwit: crashed (SIGSEGV)\n"),
    (Signal::SIGTERM, "clickwit: ended by SIGTERM\n"),
    (Signal::SIGINT, "clickwit: ended by SIGINT\n"),
    (Signal::SIGQUIT, "clickwit: ended by SIGQUIT\n"),
];

/// `is_row_binary` is for the table function's RowBinary. In the other forms stray bytes could complete an answer.
pub(crate) fn announce_death(is_row_binary: bool) {
    SPOILS_STDOUT.store(is_row_binary, Ordering::Relaxed);
    let flags = SaFlags::SA_RESETHAND | SaFlags::SA_ONSTACK;
    let action = SigAction::new(SigHandler::Handler(last_word), flags, SigSet::all());
    for (signal, _) in MESSAGES {
        // SAFETY: the handler calls only `write` and `raise`, which are safe in one.
        unsafe { sigaction(signal, &action) }.expect("these signals can be caught");
    }
}

extern "C" fn last_word(number: libc::c_int) {
    let write = |fd, bytes: &[u8]| {
        // SAFETY: the pointer and the length are those of a live slice.
        unsafe { libc::write(fd, bytes.as_ptr().cast(), bytes.len()) };
    };
    if let Some(&(signal, message)) = MESSAGES.iter().find(|(signal, _)| *signal as libc::c_int == number) {
        write(libc::STDERR_FILENO, message.as_bytes());
        if SPOILS_STDOUT.load(Ordering::Relaxed) {
            write(libc::STDOUT_FILENO, &STRAY);
        }
        // The handler is gone by now, so this ends the process.
        let _ = raise(signal);
    }
}
