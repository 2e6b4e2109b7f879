//! An answer as a function's result: one array in RowBinary. It begins with its length, so it cannot stream, and
//! ClickHouse notices by itself if it is cut off.

use std::time::Duration;

use super::pipe::Pipe;
use crate::answer::{Answer, Outcome, Output};
use crate::id::write_varint;
use crate::rows::Rows;

pub(crate) struct Writer<'a>(pub(crate) &'a mut Pipe);

impl Writer<'_> {
    pub(crate) fn empty(self) -> Outcome {
        self.0.write(&[0])
    }
}

impl Output for Writer<'_> {
    fn streams(&self) -> bool {
        false
    }

    fn idle(&mut self) -> Outcome {
        self.0.check_reader(Duration::ZERO)
    }

    fn whole(&mut self, answer: &Answer) -> Outcome {
        let mut length = Vec::new();
        write_varint(answer.count(), &mut length);
        self.0.write(&length)
    }

    fn rows(&mut self, rows: &Rows) -> Outcome {
        self.0.send(rows)
    }
}
