//! Rows as ClickHouse sends them in RowBinary, decoded into the values of an index's fields.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};

use super::fields::{Field, Fields, MAX_KEYWORD, Shape};
use super::json;
use crate::id::{MAX_TEXT, read_varint};
use crate::query::MARK;
use crate::schema::{Kind, Row, Value, has_long_word};

/// Takes a reply in pieces that may end inside a row.
pub(super) struct Decoder<'a> {
    fields: &'a Fields,
    unread: Vec<u8>,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(fields: &'a Fields) -> Self {
        Self { fields, unread: Vec::new() }
    }

    pub(super) fn feed(&mut self, piece: &[u8], mut take: impl FnMut(&Row) -> Result<()>) -> Result<()> {
        self.unread.extend_from_slice(piece);
        let (mut rest, mut row) = (&self.unread[..], Row::default());
        while let Some(len) = row_len(self.fields, rest) {
            let mut bytes = Bytes(rest.split_off(..len).expect("the row is whole"));
            row.values.clear();
            row.is_shortened = false;
            for (place, field) in self.fields.all.iter().enumerate() {
                read(&mut row, place, field, &mut bytes).with_context(|| format!("the column `{}`", field.column))?;
            }
            (row.block, row.hash) = (bytes.word().context(CUT)?, bytes.word().context(CUT)?);
            take(&row)?;
        }
        let used = self.unread.len() - rest.len();
        self.unread.drain(..used);
        Ok(())
    }

    pub(super) fn finish(self) -> Result<()> {
        ensure!(self.unread.is_empty(), CUT);
        Ok(())
    }
}

pub(super) const CUT: &str = "ClickHouse's reply ends inside a row";

pub(super) struct Bytes<'a>(pub(super) &'a [u8]);

impl<'a> Bytes<'a> {
    pub(super) fn word(&mut self) -> Option<u64> {
        self.0.split_off(..8)?.try_into().ok().map(u64::from_le_bytes)
    }

    pub(super) fn count(&mut self) -> Option<usize> {
        let (count, len) = read_varint(self.0)?;
        self.0 = &self.0[len..];
        count.try_into().ok()
    }

    pub(super) fn string(&mut self) -> Option<&'a [u8]> {
        let len = self.count()?;
        self.0.split_off(..len)
    }

    /// How many values, or pairs, of `field` follow.
    fn values(&mut self, field: &Field) -> Option<usize> {
        if matches!(field.shape, Shape::Many | Shape::Pairs) { self.count() } else { Some(1) }
    }
}

/// The length of the row that `bytes` begin with, if they hold all of it.
fn row_len(fields: &Fields, all: &[u8]) -> Option<usize> {
    let mut bytes = Bytes(all);
    for field in &fields.all {
        for _ in 0..bytes.values(field)? {
            match field.kind {
                Kind::Unsigned | Kind::Signed | Kind::Time | Kind::Float => drop(bytes.word()?),
                _ if field.shape == Shape::Pairs => drop((bytes.string()?, bytes.string()?)),
                _ => drop(bytes.string()?),
            }
        }
    }
    bytes.word().and(bytes.word()).map(|_| all.len() - bytes.0.len())
}

/// Adds the values of `field`, which `bytes` begin with, to `row`.
fn read<'a>(row: &mut Row<'a>, place: usize, field: &Field, bytes: &mut Bytes<'a>) -> Result<()> {
    let text = |bytes: &mut Bytes<'a>| bytes.string().map(String::from_utf8_lossy).context(CUT);
    for _ in 0..bytes.values(field).context(CUT)? {
        match (field.kind, field.shape) {
            (Kind::Unsigned, _) => row.values.push((place, Value::Unsigned(bytes.word().context(CUT)?))),
            (Kind::Signed | Kind::Time, _) => {
                row.values.push((place, Value::Signed(bytes.word().context(CUT)? as i64)))
            }
            (Kind::Float, _) => push_float(row, place, f64::from_bits(bytes.word().context(CUT)?)),
            (_, Shape::Pairs) => push(row, place, field, Some(text(bytes)?), text(bytes)?),
            (_, Shape::Json) => flatten(row, place, field, &text(bytes)?),
            _ if field.identifies => {
                let id = str::from_utf8(bytes.string().context(CUT)?).context("a value is not UTF-8")?;
                ensure!(id.len() <= MAX_TEXT, "`{id:.40}...` is longer than the limit of {MAX_TEXT} bytes");
                row.values.push((place, Value::Text(id.into())));
            }
            _ => push(row, place, field, None, text(bytes)?),
        }
    }
    Ok(())
}

pub(super) fn push_float(row: &mut Row, place: usize, value: f64) {
    // Not every engine takes an infinity, and NaN equals nothing. Adding zero turns -0 into 0.
    row.values.extend((!value.is_nan()).then(|| (place, Value::Float(value.clamp(f64::MIN, f64::MAX) + 0.0))));
}

/// Adds each plain value in `json` under its dotted path.
pub(super) fn flatten(row: &mut Row, place: usize, field: &Field, json: &str) {
    json::flatten(json, |path, value| push(row, place, field, Some(path.to_owned().into()), value.to_owned().into()));
}

pub(super) fn push<'a>(row: &mut Row<'a>, place: usize, field: &Field, key: Option<Cow<'a, str>>, text: Cow<'a, str>) {
    if field.kind == Kind::Text {
        row.is_shortened |= has_long_word(&text);
        return row.values.push((place, Value::Text(text)));
    }
    // A zero byte ends the key in a term of the embedded index, and Elasticsearch refuses it.
    let key = key.map(|key| if key.contains('\0') { key.replace('\0', "\u{fffd}").into() } else { key });
    let key = key.map(|key| shorten(row, key, MAX_KEYWORD / 2));
    let limit = MAX_KEYWORD - key.as_ref().map_or(0, |key| key.len());
    let value = |key, text| match key {
        Some(key) => (place, Value::Pair(key, text)),
        None => (place, Value::Text(text)),
    };
    if text.len() <= limit {
        return row.values.push(value(key, text));
    }
    row.is_shortened = true;
    row.values.extend(pieces(&text, limit).take(field.max_pieces).map(|piece| value(key.clone(), piece.into())));
}

/// Overlapping pieces of a value that is longer than `limit`, in which a pattern finds its middle and its end too.
/// Each has the value's own start, and a mark wherever something is left out, so none seems to begin or end otherwise.
fn pieces(text: &str, limit: usize) -> impl Iterator<Item = String> {
    let cut = move |from: usize, to: usize| &text[text.floor_char_boundary(from)..text.floor_char_boundary(to)];
    // The rest of the limit is for the marks, and for a character that a cut would split.
    let quarter = (limit - 8) / 4;
    let later = (2 * quarter..text.len() - quarter).step_by(2 * quarter).map(move |from| {
        let is_last = from + 3 * quarter >= text.len();
        let piece = format!("{}{MARK}{}", cut(0, quarter), cut(from, from + 3 * quarter));
        if is_last { piece } else { format!("{piece}{MARK}") }
    });
    [format!("{}{MARK}", cut(0, limit - MARK.len_utf8()))].into_iter().chain(later)
}

fn shorten<'a>(row: &mut Row<'a>, text: Cow<'a, str>, limit: usize) -> Cow<'a, str> {
    if text.len() <= limit {
        return text;
    }
    row.is_shortened = true;
    text[..text.floor_char_boundary(limit)].to_owned().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn the_pieces_of_a_long_value_have_its_start_its_end_and_each_short_stretch(text in "[a-zé数😀]{101,400}") {
            let pieces = Vec::from_iter(pieces(&text, 100));
            let letters = Vec::from_iter(text.chars());
            let start = String::from_iter(&letters[..4]);
            assert!(pieces.iter().all(|piece| piece.len() <= 100 && piece.starts_with(&start)));
            assert_eq!(pieces.iter().filter(|piece| !piece.ends_with(MARK)).count(), 1);
            assert!(pieces.last().unwrap().ends_with(&String::from_iter(&letters[letters.len() - 4..])));
            for stretch in letters.windows(4).map(String::from_iter) {
                assert!(pieces.iter().any(|piece| piece.contains(&stretch)));
            }
        }
    }

    #[test]
    fn a_reply_gives_the_same_rows_wherever_it_is_split() {
        let columns = [("id", "Nullable(Int8)"), ("tags", "Map(String, String)"), ("j", "JSON"), ("s", "String")];
        let all = columns.map(|(name, declared)| Field::of(name, declared, None).unwrap()).into();
        let fields = Fields { all, can_renew: true, stand_in: None };
        let (id, tags) = (b"\x01\xfe\xff\xff\xff\xff\xff\xff\xff", b"\x01\x01k\x01v");
        let (json, text) = (b"\x0f{\"a\":{\"b\":[1]}}", b"\x02a\xff");
        let row = [&id[..], tags, json, text, &7u64.to_le_bytes(), &9u64.to_le_bytes()].concat();
        let reply = row.repeat(2);
        let pair = |key: &'static str, value: &'static str| Value::Pair(key.into(), value.into());
        let values =
            [(0, Value::Signed(-2)), (1, pair("k", "v")), (2, pair("a.b", "1")), (3, Value::Text("a\u{fffd}".into()))];
        for split in 0..reply.len() {
            let (mut decoder, mut rows) = (Decoder::new(&fields), 0);
            for piece in [&reply[..split], &reply[split..]] {
                let check = |row: &Row| {
                    assert_eq!((&row.values[..], row.block, row.hash), (&values[..], 7, 9));
                    rows += 1;
                    Ok(())
                };
                decoder.feed(piece, check).unwrap();
            }
            assert_eq!((rows, decoder.finish().is_ok()), (2, true));

            let mut cut = Decoder::new(&fields);
            cut.feed(&reply[..split], |_| Ok(())).unwrap();
            assert_eq!(cut.finish().is_ok(), split % row.len() == 0);
        }
    }
}
