//! The values of a row that Quickwit would change or leave out without a sign.

use std::borrow::Cow;

use anyhow::{Result, ensure};

use crate::engine::quickwit::followed::{MAX_SECONDS, MAX_TOKEN};
use crate::engine::writer::Fatal;
use crate::query::MARK;
use crate::schema::{Kind, Row, Schema, Value};

/// `row` as it is to be sent.
pub(super) fn fitted<'a>(schema: &Schema, row: &'a Row) -> Result<Row<'a>> {
    let mut values = Vec::with_capacity(row.values.len());
    for &(place, ref value) in &row.values {
        let field = &schema.columns[place];
        let borrowed = match value {
            Value::Signed(micros) if field.kind == Kind::Time => Value::Signed(held_time(&field.name, *micros)?),
            Value::Signed(number) => Value::Signed(*number),
            Value::Unsigned(number) => Value::Unsigned(*number),
            Value::Float(number) => Value::Float(*number),
            Value::Text(text) => Value::Text(Cow::Borrowed(text)),
            Value::Pair(key, text) => {
                values.extend(marked(text).map(|copy| (place, Value::Pair(Cow::Borrowed(key), copy.into()))));
                Value::Pair(Cow::Borrowed(key), Cow::Borrowed(text))
            }
        };
        values.push((place, borrowed));
    }
    Ok(Row { values, ..*row })
}

fn held_time(name: &str, micros: i64) -> Result<i64> {
    ensure!(
        (micros / 1_000_000).abs() < MAX_SECONDS,
        Fatal(format!(
            "`{name}` has the time {}, and Quickwit holds only the years 1678 to 2261: take the column out of \
             `filters`, and give the source a new `index`",
            jiff::Timestamp::from_microsecond(micros)?
        ))
    );
    Ok(micros)
}

/// In a map, Quickwit indexes text that looks like a time as a time, and drops long text. No prefix or pattern finds
/// either. So such a value gets a copy, of its start if it is long, with a mark at the end that keeps it text.
fn marked(text: &str) -> Option<String> {
    let is_like_a_time = matches!(text.as_bytes(), [_, _, _, _, b'-', _, _, b'-', _, _, _, _, _, b':', ..]);
    let start = &text[..text.floor_char_boundary(MAX_TOKEN - 1 - MARK.len_utf8())];
    (is_like_a_time && start == text || text.len() >= MAX_TOKEN).then(|| format!("{start}{MARK}"))
}
