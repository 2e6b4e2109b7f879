//! An answer as a function's result: one array in RowBinary. It begins with its length, so it cannot stream, and
//! ClickHouse notices by itself if it is cut off.

use std::time::Duration;

use anyhow::Result;

use super::pipe::Pipe;
use crate::answer::{Answer, Output};
use crate::id::write_varint;
use crate::rows::Rows;

pub(crate) struct Writer<'a>(pub(crate) &'a mut Pipe);

impl Output for Writer<'_> {
    fn streams(&self) -> bool {
        false
    }

    fn idle(&mut self) -> Result<()> {
        self.0.check_reader(Duration::ZERO)
    }

    fn whole(&mut self, answer: &Answer) -> Result<()> {
        let mut length = Vec::new();
        write_varint(answer.count(), &mut length);
        self.0.write(&length)
    }

    fn rows(&mut self, rows: &Rows) -> Result<()> {
        self.0.send(rows)
    }
}
