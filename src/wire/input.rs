//! The request on stdin: `query String, shard UInt32, since DateTime, until DateTime`, and then the key.

use std::io::{self, BufRead, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use byteorder::{LE, ReadBytesExt};
use clickhouse_types::DataTypeNode;

use crate::request::{MAX_QUERY, check_query_len};
use crate::window::Window;

/// The longest request. In Native the query can appear twice, since ClickHouse names a column by its escaped
/// expression.
pub(crate) const MAX_INPUT: usize = 8 * MAX_QUERY;
/// No type that a request may have has a longer name, even with a time zone.
const MAX_TYPE_NAME: usize = 200;
/// A key is an array of one String.
pub(crate) const KEY_TYPE: &str = "Array(String)";
const FORM: &str = "pass one row, as in (SELECT 'text', shard, key) or (SELECT 'text', shard, since, until, key)";

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Row {
    pub(crate) query: String,
    pub(crate) shard: u32,
    pub(crate) window: Window,
    /// Empty if the row has none.
    pub(crate) key: Vec<u8>,
}

pub(crate) fn row_binary(mut input: &[u8]) -> Result<Row> {
    ensure!(!input.is_empty(), "the request is empty: {FORM}");
    let query = query(&mut input)?;
    // Only its form tells where the key begins. It is longer than all that may come before it.
    let key_at = |at: usize| {
        let mut rest = input.get(at..).filter(|_| input.len() > 12)?.strip_prefix(&[1])?;
        string(&mut rest).ok().filter(|key| rest.is_empty() && key.is_ascii()).map(|key| (&input[..at], key.to_vec()))
    };
    let (mut input, key) = [12, 4, 1, 0].into_iter().find_map(key_at).unwrap_or((input, Vec::new()));
    let (shard, window) = match input.len() {
        0 => (0, Window::default()),
        1 => (input[0].into(), Window::default()),
        4 => (word(&mut input)?, Window::default()),
        12 => (word(&mut input)?, Window::new(word(&mut input)?, word(&mut input)?)?),
        stray => bail!(
            "the request has {stray} stray bytes after its query: {FORM}, with a UInt32 and two DateTimes in \
             RowBinary, and give `--format Native` for Native"
        ),
    };
    Ok(Row { query, shard, window, key })
}

/// The number of rows in a function's next chunk, or `None` at the end of the input.
pub(crate) fn chunk_header(input: &mut impl BufRead) -> Result<Option<u64>> {
    let mut line = Vec::new();
    if input.take(21).read_until(b'\n', &mut line)? == 0 {
        return Ok(None);
    }
    let rows = line.strip_suffix(b"\n").and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
    rows.context("the request has no chunk header: the function's XML needs `send_chunk_header`").map(Some)
}

pub(crate) fn native(mut input: &[u8]) -> Result<Row> {
    let mut row = None;
    while !input.is_empty() {
        let (columns, rows) = (varint(&mut input)?, varint(&mut input)?);
        let misshapen = || format!("the request is not one Native row of 1, 2 or 4 columns and a key: {FORM}");
        ensure!((1..=5).contains(&columns) && rows + u64::from(row.is_some()) <= 1, misshapen());
        let (mut cells, mut key) = (Vec::new(), Vec::new());
        for column in 1..=columns {
            let (_name, type_name) = (string(&mut input)?, String::from_utf8_lossy(string(&mut input)?));
            match rows {
                0 => {}
                _ if type_name == KEY_TYPE && column == columns && column > 1 => {
                    for _ in 0..integer(take(&mut input, 8)?, false) {
                        key = string(&mut input)?.to_vec();
                    }
                }
                _ => cells.push(Cell::read(&type_name, &mut input)?),
            }
        }
        ensure!(matches!(cells.len(), 0 | 1 | 2 | 4), misshapen());
        if let [query, rest @ ..] = &cells[..] {
            let query = match query {
                Cell::Text(query) => query,
                Cell::Null => bail!("the query is NULL"),
                Cell::Number { .. } => bail!("the query must be a String: {FORM}"),
            };
            let number =
                |index: usize, name, round_up| rest.get(index).map_or(Ok(0), |cell| cell.number(name, round_up));
            // A window is of whole seconds. Widening it keeps every match.
            let window = Window::new(number(1, "since", false)?, number(2, "until", true)?)?;
            row = Some(Row { query: text(query.to_vec())?, shard: number(0, "shard", false)?, window, key });
        }
    }
    row.with_context(|| format!("the request is empty: {FORM}"))
}

#[derive(Clone, Copy)]
enum Cell<'a> {
    Null,
    Text(&'a [u8]),
    /// `ticks` in units of 1 / `per_unit`.
    Number {
        ticks: i128,
        per_unit: i128,
    },
}

impl<'a> Cell<'a> {
    /// Reads a Native column of one row.
    fn read(type_name: &str, input: &mut &'a [u8]) -> Result<Self> {
        // This is the type of a bare NULL, which `clickhouse_types` does not know.
        if type_name == "Nullable(Nothing)" {
            return take(input, 2).map(|_| Self::Null);
        }
        let plain = |value_type: &DataTypeNode, input: &mut &'a [u8]| {
            Self::plain(value_type, input)?.with_context(|| unfit(type_name))
        };
        match data_type(type_name).with_context(|| unfit(type_name))? {
            DataTypeNode::Nullable(inner) => {
                let is_null = take(input, 1)? != [0];
                // A NULL is followed by a value all the same.
                plain(&inner, input).map(|value| if is_null { Self::Null } else { value })
            }
            DataTypeNode::LowCardinality(inner) => {
                let (key_type, is_nullable) = match *inner {
                    DataTypeNode::Nullable(key_type) => (*key_type, true),
                    key_type => (key_type, false),
                };
                // The column has a version, flags that hold the width of an index, the dictionary, the number of
                // rows, and each row's index into the dictionary. The first key of a nullable one stands for NULL.
                let (_version, flags, keys) = (take(input, 8)?, take(input, 8)?, integer(take(input, 8)?, false));
                let keys = (0..keys).map(|_| plain(&key_type, input)).collect::<Result<Vec<_>>>()?;
                let (_rows, index) = (take(input, 8)?, integer(take(input, 1 << (flags[0] & 3))?, false));
                let key = keys.get(index as usize).context("the request's dictionary is damaged")?;
                Ok(if index == 0 && is_nullable { Self::Null } else { *key })
            }
            value_type => plain(&value_type, input),
        }
    }

    /// Reads one value. `None` if no field of a request can have this type.
    fn plain(value_type: &DataTypeNode, input: &mut &'a [u8]) -> Result<Option<Self>> {
        use DataTypeNode::*;
        let (width, per_unit) = match value_type {
            String => return Ok(Some(Self::Text(string(input)?))),
            UInt8 | Int8 => (1, 1),
            UInt16 | Int16 => (2, 1),
            UInt32 | Int32 | DateTime(_) => (4, 1),
            UInt64 | Int64 => (8, 1),
            UInt128 | Int128 => (16, 1),
            UInt256 | Int256 => (32, 1),
            DateTime64(digits, _) => (8, 10_i128.pow(digits.to_string().parse()?)),
            Date | Date32 => bail!("a date has no time zone: give since and until as DateTime"),
            _ => return Ok(None),
        };
        let signed = matches!(value_type, Int8 | Int16 | Int32 | Int64 | Int128 | Int256 | DateTime64(..));
        Ok(Some(Self::Number { ticks: integer(take(input, width)?, signed), per_unit }))
    }

    fn number(self, name: &str, round_up: bool) -> Result<u32> {
        let Self::Number { ticks, per_unit } = self else { bail!("`{name}` must be a number or a time, and not NULL") };
        let whole = ticks.div_euclid(per_unit) + i128::from(round_up && ticks % per_unit != 0);
        whole.try_into().map_err(|_| anyhow!("`{name}` is {whole}, which is not between 0 and {}", u32::MAX))
    }
}

/// The type of a request's column. `clickhouse_types` trusts a name to come from a server: it recurses without a limit.
fn data_type(name: &str) -> Option<DataTypeNode> {
    (name.len() <= MAX_TYPE_NAME).then(|| crate::clickhouse::table::read_type(name))?
}

fn unfit(type_name: &str) -> String {
    format!("the request has a column of type {type_name:.60}: {FORM}")
}

/// A little-endian integer. One of more than 64 bits saturates.
fn integer(bytes: &[u8], signed: bool) -> i128 {
    let sign = -i128::from(signed && bytes.last().is_some_and(|byte| *byte >= 0x80));
    bytes.iter().rev().fold(sign, |high, &byte| high.saturating_mul(256).saturating_add(byte.into()))
}

fn cut_off(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => {
            anyhow!("the request is cut off, or is not in the format that `--format` names")
        }
        _ => error.into(),
    }
}

fn take<'a>(input: &mut &'a [u8], len: usize) -> Result<&'a [u8]> {
    input.split_off(..len).ok_or_else(|| cut_off(io::ErrorKind::UnexpectedEof.into()))
}

fn string<'a>(input: &mut &'a [u8]) -> Result<&'a [u8]> {
    let len = varint(input)?;
    take(input, len as usize)
}

fn word(input: &mut impl Read) -> Result<u32> {
    input.read_u32::<LE>().map_err(cut_off)
}

pub(super) fn varint(input: &mut impl Read) -> Result<u64> {
    let mut value = 0;
    for shift in (0..63).step_by(7) {
        let byte = input.read_u8().map_err(cut_off)?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    bail!("the request has a length that is too long")
}

fn query(input: &mut impl Read) -> Result<String> {
    let len = varint(input)? as usize;
    check_query_len(len)?;
    let mut bytes = vec![0; len];
    input.read_exact(&mut bytes).map_err(cut_off)?;
    text(bytes)
}

fn text(query: Vec<u8>) -> Result<String> {
    String::from_utf8(query).map_err(|_| anyhow!("the query is not valid UTF-8"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROW_BINARY: &[u8] = b"\x02hi\x03\0\0\0\x0a\0\0\0\x14\0\0\0";
    const NATIVE: &[u8] = b"\x04\x01\x01q\x10Nullable(String)\0\x02hi\x01s\x05Int16\x03\0\
        \x01a\x0fDateTime('UTC')\x0a\0\0\0\x01b\x0dDateTime64(1)\xbf\0\0\0\0\0\0\0";

    fn row(shard: u32, since: u32, until: u32) -> Row {
        Row { query: "hi".into(), shard, window: Window { since, until }, key: Vec::new() }
    }

    #[test]
    fn row_binary_may_stop_only_after_the_query_or_the_shard() {
        for len in 0..=ROW_BINARY.len() {
            let expected = match len {
                3 => Some(row(0, 0, 0)),
                4 | 7 => Some(row(3, 0, 0)),
                15 => Some(row(3, 10, 20)),
                _ => None,
            };
            assert_eq!(row_binary(&ROW_BINARY[..len]).ok(), expected, "{len} bytes");
        }
    }

    #[test]
    fn a_key_may_follow_a_row_of_any_length() {
        let key = b"\x0fthe key itself.";
        for len in [3, 4, 7, 15] {
            let expected = Row { key: key[1..].to_vec(), ..row_binary(&ROW_BINARY[..len]).unwrap() };
            assert_eq!(row_binary(&[&ROW_BINARY[..len], &[1], key].concat()).unwrap(), expected);
        }
        let block = [b"\x05", &NATIVE[1..], b"\x01k\x0dArray(String)\x01\0\0\0\0\0\0\0", key].concat();
        assert_eq!(native(&block).unwrap(), Row { key: key[1..].to_vec(), ..row(3, 10, 20) });
    }

    #[test]
    fn native_is_read_whole_or_not_at_all() {
        assert_eq!(native(NATIVE).unwrap(), row(3, 10, 20));
        assert!((0..NATIVE.len()).all(|len| native(&NATIVE[..len]).is_err()));
        assert!(native(&NATIVE.repeat(2)).unwrap_err().to_string().contains("not one Native row"));
    }

    #[test]
    fn a_null_query_is_named() {
        for query in [&b"\x10Nullable(String)\x01\0"[..], b"\x11Nullable(Nothing)\x010"] {
            let block = [b"\x02\x01\x01q", query, b"\x0ashardNum()\x06UInt32\x01\0\0\0"].concat();
            assert_eq!(native(&block).unwrap_err().to_string(), "the query is NULL");
        }
    }

    #[test]
    fn a_type_that_is_unfit_or_damaged_is_named() {
        let nested = format!("{}String{}", "Nullable(".repeat(10_000), ")".repeat(10_000));
        for name in
            ["Float64", "Array(String)", "Nullable(Nullable(String))", "DateTime64(3abc)", "Nullableéé", &nested]
        {
            let mut block = b"\x01\x01\x01q".to_vec();
            crate::id::write_varint(name.len() as u64, &mut block);
            block.extend(name.bytes().chain([0; 8]));
            assert_eq!(native(&block).unwrap_err().to_string(), unfit(name));
        }
    }

    #[test]
    fn damaged_requests_are_refused_or_valid() {
        let dictionary = b"\x01\x01\x01q\x16LowCardinality(String)\x01\0\0\0\0\0\0\0\0\x06\0\0\0\0\0\0\
            \x02\0\0\0\0\0\0\0\0\x02hi\x01\0\0\0\0\0\0\0\x01";
        assert_eq!(native(dictionary).unwrap(), row(0, 0, 0));
        for input in crate::fuzz::mutations(&[ROW_BINARY, NATIVE, dictionary]) {
            for Row { query, window, .. } in [row_binary(&input), native(&input)].into_iter().flatten() {
                assert!(query.len() < input.len() && (window.until == 0 || window.since <= window.until));
            }
        }
    }
}
