//! The values of a row that Quickwit would change or leave out without a sign.

use std::borrow::Cow;

use anyhow::{Result, ensure};

use super::index::Prepared;
use crate::engine::quickwit::followed::MAX_TOKEN;
use crate::engine::quickwit::words::spaced;
use crate::engine::writer::Fatal;
use crate::query::MARK;
use crate::query::loss::{Loss, MAX_SECONDS, Unit};
use crate::schema::{Kind, Row, Schema, Value};

/// `row` as it is to be sent to `index`.
pub(super) fn fitted<'a>(schema: &Schema, row: &'a Row, index: &Prepared) -> Result<Row<'a>> {
    let (mut values, mut flags) = (Vec::with_capacity(row.values.len()), row.flags.clone());
    for &(place, ref value) in &row.values {
        let field = &schema.columns[place];
        let mut flag = |loss: Loss, name: &str, text: &str| flags.insert((place, loss.flag(name, text)));
        let borrowed = match value {
            Value::Signed(micros) if field.kind == Kind::Time && (micros / 1_000_000).abs() >= MAX_SECONDS => {
                ensure!(
                    index.has_flags,
                    Fatal(format!(
                        "`{}` has a time outside the years 1678 to 2261, which this index cannot hold: give the source \
                         a new `index`",
                        field.name
                    ))
                );
                flag(Loss::Time, &field.name, "");
                if field.identifies {
                    flag(Loss::Identity, "", "");
                }
                Value::Signed(micros.signum() * MAX_SECONDS * 1_000_000)
            }
            Value::Text(text) if field.kind == Kind::Text && index.is_spaced => Value::Text(spaced(text).into()),
            Value::Text(text) => {
                if field.kind != Kind::Text && text.len() >= MAX_TOKEN {
                    flag(Loss::Dropped, &field.name, text);
                }
                Value::Text(Cow::Borrowed(text))
            }
            Value::Pair(key, text) => {
                if text.len() >= MAX_TOKEN {
                    flag(Loss::Start(Unit::Keyword), &format!("{}.{key}", field.name), text);
                }
                values.extend(marked(text).map(|copy| (place, Value::Pair(Cow::Borrowed(key), copy.into()))));
                Value::Pair(Cow::Borrowed(key), Cow::Borrowed(text))
            }
            number => number.clone(),
        };
        values.push((place, borrowed));
    }
    flags.retain(|_| index.has_flags);
    Ok(Row { values, flags, ..*row })
}

/// In a map, Quickwit indexes text that looks like a time as a time, and drops long text. No prefix or pattern finds
/// either. So such a value gets a copy, of its start if it is long, with a mark at the end that keeps it text.
fn marked(text: &str) -> Option<String> {
    let is_like_a_time = matches!(text.as_bytes(), [_, _, _, _, b'-', _, _, b'-', _, _, _, _, _, b':', ..]);
    let start = &text[..text.floor_char_boundary(MAX_TOKEN - 1 - MARK.len_utf8())];
    (is_like_a_time && start == text || text.len() >= MAX_TOKEN).then(|| format!("{start}{MARK}"))
}
