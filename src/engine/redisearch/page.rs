//! The shapes of RediSearch's replies: flat arrays until 2.6, and maps with warnings from 2.8.

use anyhow::{Context, Result, bail};
use redis::Value;

const STRANGE: &str = "the reply is not what RediSearch would send";

pub(super) struct Page<'a> {
    /// The number of all matches. It means nothing on a cursor's page.
    pub(super) total: usize,
    pub(super) rows: Vec<Row<'a>>,
}

pub(super) struct Row<'a> {
    /// `FT.SEARCH` gives a key and a score, and a cursor neither.
    pub(super) key: Option<&'a Value>,
    pub(super) score: Option<f64>,
    /// Nil for a document that has expired.
    pub(super) fields: &'a Value,
}

impl<'a> Page<'a> {
    /// The reply to `FT.SEARCH ... WITHSCORES`, with fields or without.
    pub(super) fn of_search(reply: &'a Value, has_fields: bool) -> Result<Self> {
        Self::read(reply, 2 + usize::from(has_fields))
    }

    /// A cursor's page, and the cursor's id, which is 0 at the end. An empty page is not the end.
    pub(super) fn of_cursor(reply: &'a Value) -> Result<(Result<Self>, i64)> {
        let Some([page, Value::Int(cursor)]) = items(reply) else { bail!(STRANGE) };
        Ok((Self::read(page, 1), *cursor))
    }

    /// In a flat array each row is `width` items.
    fn read(reply: &'a Value, width: usize) -> Result<Self> {
        if let Some([Value::Int(total), rest @ ..]) = items(reply) {
            let rows = rest.chunks(width).map(|row| match (width, row) {
                (1, [fields]) => Ok(Row { key: None, score: None, fields }),
                (2, [key, score]) => Ok(Row { key: Some(key), score: number(score), fields: &Value::Nil }),
                (3, [key, score, fields]) => Ok(Row { key: Some(key), score: number(score), fields }),
                _ => bail!(STRANGE),
            });
            return Ok(Self { total: *total as usize, rows: rows.collect::<Result<_>>()? });
        }
        // The first releases of 2.8 call their warnings `error`.
        let warnings = ["warning", "error"].into_iter().filter_map(|key| items(get(reply, key)?));
        if let Some(warning) = warnings.flatten().next() {
            bail!("RediSearch warns that the answer may be incomplete: {}", text(warning).context(STRANGE)?);
        }
        let rows = get(reply, "results").and_then(items).context(STRANGE)?.iter().map(|row| Row {
            key: get(row, "id"),
            score: get(row, "score").and_then(number),
            fields: get(row, "extra_attributes").unwrap_or(&Value::Nil),
        });
        let total = get(reply, "total_results").and_then(number).context(STRANGE)?;
        Ok(Self { total: total as usize, rows: rows.collect() })
    }
}

/// The value under `key`, in a map or in an array of keys and values.
pub(super) fn get<'a>(map: &'a Value, key: &str) -> Option<&'a Value> {
    match map {
        Value::Map(pairs) => pairs.iter().find(|(name, _)| text(name) == Some(key)).map(|(_, value)| value),
        _ => find(items(map)?, key),
    }
}

pub(super) fn find<'a>(flat: &'a [Value], key: &str) -> Option<&'a Value> {
    flat.chunks_exact(2).find(|pair| text(&pair[0]) == Some(key)).map(|pair| &pair[1])
}

pub(super) fn items(value: &Value) -> Option<&[Value]> {
    match value {
        Value::Array(items) | Value::Set(items) => Some(items),
        _ => None,
    }
}

pub(super) fn text(value: &Value) -> Option<&str> {
    match value {
        Value::BulkString(bytes) => str::from_utf8(bytes).ok(),
        Value::SimpleString(text) | Value::VerbatimString { text, .. } => Some(text),
        _ => None,
    }
}

/// A count or a score, never an id.
pub(super) fn number(value: &Value) -> Option<f64> {
    match value {
        Value::Int(int) => Some(*int as f64),
        Value::Double(double) => Some(*double),
        _ => text(value)?.parse().ok(),
    }
}
