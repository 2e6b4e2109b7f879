//! The blocks that an executable function exchanges with ClickHouse: arguments in, and a column of results out.

use std::io::{BufRead, Read};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use byteorder::{LE, ReadBytesExt};

use super::input::{KEY_TYPE, MAX_INPUT, varint};
use super::native::column;
use super::pipe::Pipe;
use crate::answer::{Outcome, Output};
use crate::id::{IdType, write_varint};
use crate::rows::Rows;

/// A block of arguments. Its memory is used again for the next one.
#[derive(Default)]
pub(crate) struct Block {
    pub(crate) rows: usize,
    /// Each column's type, and its values in RowBinary. Of a column of keys, it is the arrays' Strings.
    pub(crate) columns: Vec<(String, Vec<u8>)>,
}

impl Block {
    /// Reads the next block. `false` at the end of the input.
    pub(crate) fn read_native(&mut self, input: &mut impl BufRead) -> Result<bool> {
        if input.fill_buf()?.is_empty() {
            return Ok(false);
        }
        let (columns, rows) = (varint(input)?, varint(input)?);
        ensure!(columns <= 16, "the request is no block of arguments in Native");
        self.rows = rows as usize;
        self.columns.resize_with(columns as usize, Default::default);
        for (type_name, values) in &mut self.columns {
            let [_name, found] = [text(input)?, text(input)?];
            *type_name = String::from_utf8(found)?;
            match &type_name[..] {
                // The arrays' ends come first.
                KEY_TYPE => {
                    read_values("String", (0..rows).try_fold(0, |_, _| input.read_u64::<LE>())?, input, values)?
                }
                _ => read_values(type_name, rows, input, values)?,
            }
        }
        Ok(true)
    }

    /// Reads one row that has these types.
    pub(crate) fn read_row_binary<'a>(
        &mut self,
        types: impl Iterator<Item = &'a str>,
        input: &mut impl BufRead,
    ) -> Result<()> {
        (self.rows, self.columns) = (1, types.map(|type_name| (type_name.to_owned(), Vec::new())).collect());
        self.columns.iter_mut().try_for_each(|(type_name, values)| match &type_name[..] {
            KEY_TYPE => read_values("String", varint(input)?, input, values),
            _ => read_values(type_name, 1, input, values),
        })
    }
}

fn read_values(type_name: &str, mut rows: u64, input: &mut impl BufRead, values: &mut Vec<u8>) -> Result<()> {
    values.clear();
    if let Some(width) = width(type_name)? {
        return copy(input, rows.saturating_mul(width as u64), values);
    }
    while rows > 0 {
        // In a lookup's block, one column is empty in all rows but one.
        let empty = input.fill_buf()?.iter().take(rows as usize).take_while(|&&len| len == 0).count() as u64;
        let len = if empty > 0 { empty } else { varint(input)? };
        if empty == 0 {
            write_varint(len, values);
        }
        copy(input, len, values)?;
        rows -= empty.max(1);
    }
    Ok(())
}

/// The bytes of one value of a type, unless they vary.
fn width(type_name: &str) -> Result<Option<usize>> {
    Ok(match type_name.split('(').next() {
        Some("UInt8" | "Int8") => Some(1),
        Some("Float32" | "DateTime") => Some(4),
        _ => type_name.parse::<IdType>().ok().with_context(|| format!("an argument is a {type_name:.60}"))?.width(),
    })
}

fn text(input: &mut impl BufRead) -> Result<Vec<u8>> {
    let (len, mut bytes) = (varint(input)?, Vec::new());
    ensure!(len <= MAX_INPUT as u64, "the request is no block of arguments in Native");
    copy(input, len, &mut bytes).map(|()| bytes)
}

fn copy(input: &mut impl BufRead, len: u64, out: &mut Vec<u8>) -> Result<()> {
    // Most Strings are short, and lie whole in the buffer.
    if len > 0
        && let Some(bytes) = input.fill_buf()?.get(..len as usize)
    {
        out.extend_from_slice(bytes);
        input.consume(len as usize);
        return Ok(());
    }
    // A damaged length must not be believed, so only the usual size of a column is reserved ahead.
    out.reserve(len.min(4 << 20) as usize);
    ensure!(input.take(len).read_to_end(out)? as u64 == len, "the request is cut off");
    Ok(())
}

/// The reply to one block of arguments.
pub(crate) struct Reply<'a> {
    pipe: &'a mut Pipe,
    type_name: &'a str,
}

impl<'a> Reply<'a> {
    pub(crate) fn new(pipe: &'a mut Pipe, type_name: &'a str) -> Self {
        Self { pipe, type_name }
    }

    /// Writes a block of `rows` results.
    pub(crate) fn send(&mut self, rows: usize, values: &[u8]) -> Outcome {
        let mut block = vec![1];
        write_varint(rows as u64, &mut block);
        block.extend(column("result", self.type_name));
        block.extend_from_slice(values);
        self.pipe.write(&block)
    }

    /// Writes a block of one result, which is an array of the ids in `runs`.
    pub(crate) fn send_array(&mut self, runs: &[Rows]) -> Outcome {
        self.send(1, &runs.iter().map(|rows| rows.count).sum::<u64>().to_le_bytes())?;
        runs.iter().try_for_each(|rows| self.pipe.send(rows))
    }
}

impl Output for Reply<'_> {
    fn streams(&self) -> bool {
        false
    }

    fn ends_with_reader(&self) -> bool {
        true
    }

    fn idle(&mut self) -> Outcome {
        self.pipe.check_reader(Duration::ZERO)
    }

    /// The results are worked out from the whole answer, and are not its rows.
    fn rows(&mut self, _: &Rows) -> Outcome {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCK: &[u8] = b"\x02\x02\x01a\x06UInt32\x01\0\0\0\x02\0\0\0\x01b\x06String\0\x02hi";

    #[test]
    fn a_block_is_read_whole_or_not_at_all() {
        let mut block = Block::default();
        assert!(block.read_native(&mut &BLOCK[..]).unwrap());
        assert_eq!((block.rows, &block.columns[1]), (2, &("String".to_owned(), b"\0\x02hi".to_vec())));
        assert!((1..BLOCK.len()).all(|len| block.read_native(&mut &BLOCK[..len]).is_err()));
        for input in crate::fuzz::mutations(&[BLOCK]) {
            if block.read_native(&mut &input[..]).is_ok_and(|is_block| is_block) {
                assert!(
                    block.columns.iter().all(|(found, values)| found != "UInt32" || values.len() == 4 * block.rows)
                );
            }
        }
    }
}
