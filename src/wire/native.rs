//! An answer in Native. A block's first byte, its number of columns, goes out with the end of the block before, so
//! that until the answer is whole another block has always begun.

use std::time::{Duration, Instant};

use super::pipe::Pipe;
use crate::answer::{Outcome, Output};
use crate::id::{write_text, write_varint};
use crate::rows::{Rows, Shape};

const BLOCK_ROWS: usize = 1 << 16;
/// Empty blocks keep `command_read_timeout` away, and let ClickHouse notice that a query was cancelled.
const HEARTBEAT: Duration = Duration::from_millis(250);

pub(crate) struct Writer<'a> {
    pipe: &'a mut Pipe,
    shape: Shape,
    last_block: Instant,
}

fn column_count(ranked: bool) -> u8 {
    if ranked { 3 } else { 1 }
}

/// Begins the first block. From here on any death fails the query.
pub(crate) fn begin(pipe: &mut Pipe, ranked: bool) -> Outcome {
    pipe.write(&[column_count(ranked)])
}

/// Fails the query with `message`. ClickHouse quotes the name of an aggregate function that it does not know, in
/// full and whatever type it expected.
pub(crate) fn fail(pipe: &mut Pipe, message: &str) -> Outcome {
    let type_name = format!("AggregateFunction({}, UInt8)", crate::clickhouse::sql::identifier(message));
    pipe.write(&[&[1], &column("id", &type_name)[..]].concat())
}

pub(super) fn column(name: &str, type_name: &str) -> Vec<u8> {
    let mut header = Vec::new();
    [name, type_name].iter().for_each(|text| write_text(text.as_bytes(), &mut header));
    header
}

impl<'a> Writer<'a> {
    /// The first block must have [begun](begin).
    pub(crate) fn new(pipe: &'a mut Pipe, shape: Shape) -> Self {
        Self { pipe, shape, last_block: Instant::now() }
    }

    /// Writes a block, all but its first byte, and then `next`.
    fn block(&mut self, rows: &Rows, next: &[u8]) -> Outcome {
        self.last_block = Instant::now();
        let mut bytes = Vec::new();
        write_varint(rows.count, &mut bytes);
        bytes.extend(column("id", &self.shape.id_type().sql_type()));
        if self.shape.is_ranked() {
            let (mut ranks, mut scores) = (column("rank", "UInt32"), column("score", "Float32"));
            for row in self.shape.split(&rows.bytes) {
                let (id, rest) = row.split_at(row.len() - 8);
                bytes.extend_from_slice(id);
                ranks.extend_from_slice(&rest[..4]);
                scores.extend_from_slice(&rest[4..]);
            }
            bytes.extend([ranks, scores].concat());
        } else if let Some(&last) = rows.bytes.last() {
            self.pipe.write(&bytes)?;
            self.pipe.send(&rows.cut(0..rows.bytes.len() - 1))?;
            bytes = vec![last];
        }
        let (body, last) = bytes.split_at(bytes.len() - 1);
        self.pipe.write(body)?;
        self.pipe.write(&[last, next].concat())
    }

    fn go_on(&mut self, rows: &Rows) -> Outcome {
        self.block(rows, &[column_count(self.shape.is_ranked())])
    }
}

impl Output for Writer<'_> {
    fn streams(&self) -> bool {
        true
    }

    fn ends_with_reader(&self) -> bool {
        true
    }

    fn await_reader(&mut self) -> Outcome {
        self.pipe.await_reader()
    }

    fn idle(&mut self) -> Outcome {
        self.pipe.check_reader(Duration::ZERO)?;
        if self.last_block.elapsed() < HEARTBEAT { Ok(()) } else { self.go_on(&Rows::default()) }
    }

    fn rows(&mut self, rows: &Rows) -> Outcome {
        rows.chunks(self.shape, BLOCK_ROWS).try_for_each(|rows| self.go_on(&rows))
    }

    fn end(&mut self) -> Outcome {
        self.block(&Rows::default(), &[])
    }
}
