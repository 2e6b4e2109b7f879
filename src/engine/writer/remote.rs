//! What the writers for search servers share: rows as JSON, requests side by side, and reading hashes back.

use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};
use std::io::Write;
use std::sync::Mutex;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use serde_json::json;
use twox_hash::XxHash3_64;

use crate::deadline::Deadline;
use crate::engine::{Backend, Field, Settings};
use crate::id::IdType;
use crate::query::Syntax;
use crate::query::loss::FLAGS;
use crate::request::Search;
use crate::schema::{HASH, Kind, Row, Schema, Value};
use crate::window::Window;

/// The size of a request that adds documents. Quickwit takes at most 10 MiB.
pub(crate) const BATCH: usize = 4 << 20;
/// OpenSearch and Elasticsearch take 100 MB in a request, and a tenth of their heap in all requests together.
const MAX_DOCUMENT: usize = 32 << 20;
const IN_FLIGHT: usize = 3;

/// A hash of the columns. It is stored in a new index, so that a follower with other columns refuses to write to it.
pub(crate) fn definition(schema: &Schema) -> String {
    let each =
        Vec::from_iter(schema.columns.iter().map(|field| (&field.name, field.kind, field.analysis, field.is_single())));
    format!("{:016x}", XxHash3_64::oneshot(json!(each).to_string().as_bytes()))
}

/// Appends the row as a line of JSON, together with `own`, the fields that the follower adds.
pub(crate) fn write_document(schema: &Schema, row: &Row, own: &[(&str, u64)], out: &mut Vec<u8>) -> Result<()> {
    write_within(MAX_DOCUMENT, schema, row, own, out)
}

/// The same in at most `limit` bytes. Of a larger row, the document has a part, and flags that say so.
pub(crate) fn write_within(
    limit: usize,
    schema: &Schema,
    row: &Row,
    own: &[(&str, u64)],
    out: &mut Vec<u8>,
) -> Result<()> {
    let (start, mut row) = (out.len(), Cow::Borrowed(row));
    loop {
        write_whole(schema, &row, own, out)?;
        if out.len() - start <= limit || !row.to_mut().shrink(schema) {
            return Ok(());
        }
        out.truncate(start);
    }
}

fn write_whole(schema: &Schema, row: &Row, own: &[(&str, u64)], out: &mut Vec<u8>) -> Result<()> {
    out.push(b'{');
    for values in row.values.chunk_by(|a, b| a.0 == b.0) {
        let field = &schema.columns[values[0].0];
        serde_json::to_writer(&mut *out, &field.name)?;
        out.push(b':');
        if field.kind == Kind::Map {
            let mut map = BTreeMap::<&str, Vec<&str>>::new();
            for (_, value) in values {
                // No query can name an empty key, and OpenSearch would refuse the whole document for it.
                if let Value::Pair(key, text) = value
                    && !key.is_empty()
                {
                    map.entry(key).or_default().push(text);
                }
            }
            serde_json::to_writer(&mut *out, &map)?;
        } else {
            let is_list = !field.is_single() || values.len() > 1;
            out.extend(is_list.then_some(b'['));
            for (place, (_, value)) in values.iter().enumerate() {
                out.extend((place > 0).then_some(b','));
                match value {
                    Value::Signed(micros) if field.kind == Kind::Time => {
                        // The last day of the year 9999 is a common stand-in for "never", and lies beyond the greatest.
                        let nearest = if *micros < 0 { Timestamp::MIN } else { Timestamp::MAX };
                        write!(out, "\"{}\"", Timestamp::from_microsecond(*micros).unwrap_or(nearest))?
                    }
                    Value::Signed(number) => write!(out, "{number}")?,
                    Value::Unsigned(number) => write!(out, "{number}")?,
                    Value::Float(number) => serde_json::to_writer(&mut *out, number)?,
                    Value::Text(text) | Value::Pair(_, text) => serde_json::to_writer(&mut *out, text)?,
                }
            }
            out.extend(is_list.then_some(b']'));
        }
        out.push(b',');
    }
    if !row.flags.is_empty() {
        write!(out, "\"{FLAGS}\":{},", json!(Vec::from_iter(row.flags.iter().map(|(_, flag)| flag))))?;
    }
    for (name, number) in own {
        write!(out, "\"{name}\":{number},")?;
    }
    out.pop();
    out.extend(b"}\n");
    Ok(())
}

/// Requests that are under way, each on a thread of its own.
#[derive(Default)]
pub(crate) struct Requests(VecDeque<JoinHandle<Result<()>>>);

impl Requests {
    pub(crate) fn start(&mut self, request: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        self.finish_all_but(IN_FLIGHT - 1)?;
        self.0.push_back(std::thread::spawn(request));
        Ok(())
    }

    pub(crate) fn finish_all_but(&mut self, left: usize) -> Result<()> {
        while self.0.len() > left
            && let Some(request) = self.0.pop_front()
        {
            request.join().map_err(|_| anyhow!("a request's thread failed"))??;
        }
        Ok(())
    }
}

impl Drop for Requests {
    /// No document may arrive after the next round has looked at what the index holds.
    fn drop(&mut self) {
        self.0.drain(..).for_each(|request| drop(request.join()));
    }
}

/// The hash of each document that matches one of `queries`, which are in the engine's own language. This is a search
/// like any other, with the hash as the id, so it is complete or it fails.
pub(crate) fn hashes(
    settings: &Settings,
    timeout: Duration,
    queries: impl IntoIterator<Item = String>,
) -> Result<Vec<u64>> {
    let mut settings = Settings {
        id: Field { name: HASH.to_owned(), id_type: IdType::Int64 },
        sharding_field: None,
        time_field: None,
        filter: None,
        syntax: Syntax::Native,
        ..settings.clone()
    };
    if let Backend::Elasticsearch(own) = &mut settings.backend {
        own.allow_dsl = true;
    }
    let hashes = Mutex::new(Vec::new());
    for query in queries {
        let search = Search::new(query, Window::default());
        settings.connect(Deadline::after(timeout))?.ids(&search, &|batch| {
            hashes.lock().unwrap().extend(batch.ids.as_chunks().0.iter().copied().map(u64::from_le_bytes));
            Ok(())
        })?;
    }
    Ok(hashes.into_inner().unwrap())
}
