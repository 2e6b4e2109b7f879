//! Rows as ClickHouse sends them in RowBinary, decoded into the values of an index's fields.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};

use super::fields::{Field, Fields, MAX_KEYWORD, Shape};
use crate::id::{MAX_TEXT, NOT_UTF8, read_varint};
use crate::query::loss::{GAP, Loss, MAX_KEY, Unit};
use crate::query::words::{self, MAX_WORD, Word, Words};
use crate::query::{MARK, json};
use crate::schema::{Kind, Row, Value};

/// The longest word that is indexed whole, in UTF-16 units. OpenSearch counts a word's joint towards [`MAX_WORD`].
const WHOLE_WORD: usize = MAX_WORD - 8;

/// Takes a reply in pieces that may end inside a row.
pub(super) struct Decoder<'a> {
    fields: &'a Fields,
    unread: Vec<u8>,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(fields: &'a Fields) -> Self {
        Self { fields, unread: Vec::new() }
    }

    pub(super) fn feed(&mut self, piece: &[u8], mut take: impl FnMut(&mut Row) -> Result<()>) -> Result<()> {
        self.unread.extend_from_slice(piece);
        let (mut rest, mut row) = (&self.unread[..], Row::default());
        while let Some(len) = row_len(self.fields, rest) {
            let mut bytes = Bytes(rest.split_off(..len).expect("the row is whole"));
            row.values.clear();
            row.flags.clear();
            for (place, field) in self.fields.all.iter().enumerate() {
                read(&mut row, place, field, &mut bytes).with_context(|| format!("the column `{}`", field.column))?;
            }
            (row.block, row.hash) = (bytes.word().context(CUT)?, bytes.word().context(CUT)?);
            take(&mut row)?;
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
            _ if field.identifies => push_id(row, place, field, bytes.string().context(CUT)?),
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
    json::flatten(json, |path, value, _| {
        push(row, place, field, Some(path.to_owned().into()), value.to_owned().into())
    });
}

/// An id that no search can return is indexed as one that is too long. So only the searches that match its row fail.
fn push_id<'a>(row: &mut Row<'a>, place: usize, field: &Field, id: &'a [u8]) {
    let text = String::from_utf8_lossy(id);
    let end = match text {
        Cow::Borrowed(_) if text.len() <= MAX_KEYWORD => return row.values.push((place, Value::Text(text))),
        Cow::Borrowed(_) => MARK,
        Cow::Owned(_) => NOT_UTF8,
    };
    row.flags.insert((place, Loss::Start(Unit::Keyword).flag(&field.name, &text)));
    let start = text.chars().chain(std::iter::repeat(MARK)).take(MAX_TEXT);
    row.values.push((place, Value::Text(start.chain([end]).collect())));
}

pub(super) fn push<'a>(row: &mut Row<'a>, place: usize, field: &Field, key: Option<Cow<'a, str>>, text: Cow<'a, str>) {
    // A zero byte ends the key in a term of the embedded index, and Elasticsearch refuses it.
    let key = key.map(|key| if key.contains('\0') { key.replace('\0', "\u{fffd}").into() } else { key });
    let key = key
        .map(|key| if key.len() > MAX_KEY { key[..key.floor_char_boundary(MAX_KEY)].to_owned().into() } else { key });
    let limit = MAX_KEYWORD - key.as_ref().map_or(0, |key| key.len());
    let value = |key, text| match key {
        Some(key) => (place, Value::Pair(key, text)),
        None => (place, Value::Text(text)),
    };
    if field.kind == Kind::Text {
        return push_text(row, place, field, text, |text| value(key.clone(), text));
    }
    if text.len() <= limit {
        return row.values.push(value(key, text));
    }
    let mut pieces = pieces(&text, limit, MARK);
    row.values.extend(pieces.by_ref().take(field.max_pieces).map(|piece| value(key.clone(), piece.into())));
    let loss = if pieces.next().is_some() { Loss::Start(Unit::Keyword) } else { Loss::Pieces(Unit::Keyword) };
    let name = key.map_or(field.name.clone(), |key| format!("{}.{key}", field.name));
    row.flags.insert((place, loss.flag(&name, &text)));
}

/// The first piece of a word that is too long takes the word's place, and each other piece is a value of its own.
fn push_text<'a>(
    row: &mut Row<'a>,
    place: usize,
    field: &Field,
    text: Cow<'a, str>,
    value: impl Fn(Cow<'a, str>) -> (usize, Value<'a>),
) {
    // The engine that takes only one piece takes far longer words.
    let limit = if field.max_pieces == 1 { MAX_KEYWORD / 2 } else { WHOLE_WORD };
    // Normalizing makes no word twice as long.
    let may_be_long = |run: &str| run.len() > limit / 2;
    let runs = || text.split_inclusive(|letter: char| letter.is_ascii() && !letter.is_ascii_alphanumeric());
    if !may_be_long(&text) || !runs().any(may_be_long) {
        return row.values.push(value(text));
    }
    let mut shortened = String::new();
    for run in runs() {
        let (normal, mut copied) = (if may_be_long(run) { words::normalize(run) } else { "".into() }, 0);
        for Word { text: word, start, .. } in
            Words::uncut(&normal).filter(|word| word.text.encode_utf16().count() > limit)
        {
            let mut pieces = pieces(word, limit, GAP);
            shortened.extend([&normal[copied..start], &pieces.next().expect("there is a first piece")]);
            copied = start + word.len();
            // These pieces are an eighth of the size of a keyword's.
            let others = pieces.by_ref().take((field.max_pieces - 1) * 8);
            row.values.extend(others.map(|piece| value(piece.into())));
            let loss = if pieces.next().is_some() { Loss::Start(Unit::Word) } else { Loss::Pieces(Unit::Word) };
            row.flags.insert((place, loss.flag(&field.name, word)));
        }
        shortened += if copied == 0 { run } else { &normal[copied..] };
    }
    row.values.push(value(shortened.into()));
}

/// Overlapping pieces of a value that is longer than `limit`, in which a pattern finds its middle and its end too.
/// Each has the value's own start, and `gap` wherever something is left out, so none seems to begin or end otherwise.
fn pieces(text: &str, limit: usize, gap: char) -> impl Iterator<Item = String> {
    let cut = move |from: usize, to: usize| &text[text.floor_char_boundary(from)..text.floor_char_boundary(to)];
    // The rest of the limit is for the gaps, and for a character that a cut would split.
    let quarter = (limit - 12) / 4;
    let later = (2 * quarter..text.len() - quarter).step_by(2 * quarter).map(move |from| {
        let is_last = from + 3 * quarter >= text.len();
        let piece = format!("{}{gap}{}", cut(0, quarter), cut(from, from + 3 * quarter));
        if is_last { piece } else { format!("{piece}{gap}") }
    });
    [format!("{}{gap}", cut(0, limit - gap.len_utf8()))].into_iter().chain(later)
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn the_pieces_of_a_long_value_have_its_start_its_end_and_each_short_stretch(text in "[a-zé数😀]{101,400}") {
            let pieces = Vec::from_iter(pieces(&text, 100, MARK));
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
                let check = |row: &mut Row| {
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
