//! The doctor's findings, printed as they are made.

use std::cell::Cell;
use std::io::Write;

use anyhow::{Result, bail};

use crate::{log, secret};

#[derive(Default)]
pub(super) struct Report {
    faults: Cell<usize>,
}

impl Report {
    fn print(&self, text: &str) {
        // The checks go on even if stdout is closed, since the exit code must still say whether there is a fault.
        let _ = writeln!(std::io::stdout(), "{}", secret::redact(text));
    }

    pub(super) fn heading(&self, name: &str) {
        self.print(&format!("\n[{name}]"));
    }

    pub(super) fn ok(&self, topic: &str, finding: &str) {
        self.print(&format!("ok    {topic}: {finding}"));
    }

    pub(super) fn note(&self, topic: &str, finding: &str) {
        self.print(&format!("note  {topic}: {finding}"));
    }

    /// Reports something that is not a fault, but may hide or cause one.
    pub(super) fn warn(&self, topic: &str, finding: &str, advice: &str) {
        self.print(&format!("WARN  {topic}: {finding}\n      -> {advice}"));
    }

    pub(super) fn fault(&self, topic: &str, finding: &str, mend: &str) {
        self.faults.update(|faults| faults + 1);
        self.print(&format!("FAULT {topic}: {finding}\n      -> {mend}"));
    }

    /// Gives the value that later checks need, or reports the error as a fault.
    pub(super) fn need<T>(&self, topic: &str, mend: &str, result: Result<T>) -> Option<T> {
        result.inspect_err(|error| self.fault(topic, &log::describe(error), mend)).ok()
    }

    /// Reports the outcome of a check, and says whether it passed.
    pub(super) fn check(&self, topic: &str, mend: &str, outcome: Result<String>) -> bool {
        self.need(topic, mend, outcome).inspect(|finding| self.ok(topic, finding)).is_some()
    }

    pub(super) fn verdict(&self) -> Result<()> {
        match self.faults.get() {
            0 => self.print("\nNo fault found."),
            1 => bail!("1 fault found"),
            faults => bail!("{faults} faults found"),
        }
        Ok(())
    }
}
