//! An answer in RowBinary. Until it is whole, what has been written always ends inside a row.

use std::time::Duration;

use super::pipe::{ATOMIC, Pipe};
use crate::answer::{Outcome, Output};
use crate::rows::{Rows, Shape};

pub(crate) struct Writer<'a> {
    pipe: &'a mut Pipe,
    shape: Shape,
    /// The end of the last row, which goes out with the start of the next.
    held: Vec<u8>,
}

impl<'a> Writer<'a> {
    pub(crate) fn new(pipe: &'a mut Pipe, shape: Shape) -> Self {
        Self { pipe, shape, held: Vec::new() }
    }

    fn release(&mut self, len: usize) -> Outcome {
        self.pipe.write(&self.held[..len])?;
        self.held.drain(..len);
        Ok(())
    }

    /// A pipe takes a long write in pieces of even length. Rows are of even length, and this starts one byte in.
    fn send_even(&mut self, rows: &Rows) -> Outcome {
        let last = rows.bytes.len() - 1;
        self.held.push(rows.bytes[0]);
        self.release(self.held.len())?;
        self.held.push(rows.bytes[last]);
        self.pipe.send(&rows.cut(1..last))
    }

    /// Rows of any length go in writes that a pipe takes whole, each cut inside a row.
    fn send_others(&mut self, rows: &Rows) -> Outcome {
        let mut cut = 0;
        for row in self.shape.split(&rows.bytes) {
            if self.held.len() + row.len() > ATOMIC {
                self.release(std::mem::take(&mut cut))?;
            }
            self.held.extend_from_slice(row);
            if row.len() > 1 {
                cut = self.held.len() - 1;
            }
        }
        self.release(cut)
    }
}

impl Output for Writer<'_> {
    fn streams(&self) -> bool {
        true
    }

    fn may_go_unread(&self) -> bool {
        true
    }

    fn await_reader(&mut self) -> Outcome {
        self.pipe.await_reader()
    }

    fn idle(&mut self) -> Outcome {
        self.pipe.check_reader(Duration::ZERO)
    }

    fn rows(&mut self, rows: &Rows) -> Outcome {
        if rows.count > 0 && self.shape.width().is_some_and(|width| width % 2 == 0) {
            self.send_even(rows)
        } else {
            self.send_others(rows)
        }
    }

    fn end(&mut self) -> Outcome {
        self.release(self.held.len())
    }
}

/// Makes sure that the query fails: one byte is the start of a row of any type, and the whole of none.
pub(crate) fn fail(pipe: &mut Pipe) -> Outcome {
    if pipe.is_untouched() { pipe.write(&[1]) } else { Ok(()) }
}
