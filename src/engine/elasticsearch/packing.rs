//! The fast way out: a `scripted_metric` appends each shard's doc values to one string, and no hit is built.
//!
//! In that string a comma ends each value and a semicolon each column; a document is one of each column.
//! A keyword's own commas, semicolons and percent signs are percent-encoded.

use std::borrow::Cow;
use std::ops::Range;

use anyhow::{Context as _, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::context::{Context, KEEP_ALIVE};
use super::mapping::{Column, Form};
use super::reply::{ENVELOPE, Reply};
use super::{Counts, Elasticsearch, Prepared, query};
use crate::engine::document::{Document, Scalar};
use crate::engine::{Batch, Sink};
use crate::http::Refusal;
use crate::id::IdType;
use crate::parallel;

const THREADS: usize = 4;
/// The width of a histogram's bucket. The largest possible shard stays within the default `search.max_buckets`.
const BUCKET: u64 = 1 << 15;

#[derive(Deserialize)]
struct Packed<'a> {
    #[serde(borrow)]
    packed: PerShard<'a>,
}

#[derive(Deserialize)]
struct PerShard<'a> {
    /// A shard that was skipped has none.
    #[serde(borrow)]
    value: Vec<Option<Text<'a>>>,
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
struct Counted {
    by_seq_no: Histogram,
}

#[derive(Deserialize)]
struct Histogram {
    buckets: Vec<Bucket>,
}

#[derive(Deserialize)]
struct Bucket {
    /// A multiple of `BUCKET`, which a float holds exactly.
    key: f64,
    doc_count: u64,
}

impl Elasticsearch<'_> {
    /// Delivers every match and returns true, or returns false if this server or index cannot do it this way.
    pub(super) fn pack(&self, prepared: &Prepared, counts: Counts, sink: &Sink) -> Result<bool> {
        let Some(aggregation) = aggregation(&prepared.mapping.columns) else { return Ok(false) };
        // With these many matches, a reply has a few megabytes.
        let has_text = prepared.mapping.columns.iter().any(|column| column.form == Form::Keyword);
        let per_reply = if has_text { 1 << 15 } else { 1 << 17 };
        let packed = match counts.matches <= per_reply {
            true => self.pack_matches(prepared, &aggregation, &prepared.query, None, sink).map(|_| true),
            false => self.pack_ranges(prepared, &aggregation, counts, per_reply, sink),
        };
        // Scripts and points in time can be off, forbidden or unknown. Any other fault will fail the scroll too.
        packed.or_else(|error| match Refusal::status_of(&error) {
            Some(400 | 403..=405 | 410 | 500 | 501) => Ok(false),
            _ => Err(error),
        })
    }

    /// Cuts a point in time into ranges of `_seq_no`, which are independent, so each can be retried.
    fn pack_ranges(
        &self,
        prepared: &Prepared,
        aggregation: &Json,
        counts: Counts,
        per_reply: u64,
        sink: &Sink,
    ) -> Result<bool> {
        // A server that runs no scripts says so here, before it has opened or counted anything.
        let nothing = json!({"ids": {"values": ["clickwit"]}});
        self.pack_matches(prepared, aggregation, &nothing, None, &Sink::new(&|_| Ok(())))?;
        let Some(point) = Context::point_in_time(self)? else { return Ok(false) };
        let histogram = json!({"histogram": {"field": "_seq_no", "interval": BUCKET, "min_doc_count": 1}});
        let body = self.aggregate(&prepared.query, json!({"by_seq_no": histogram}), Some(&point))?;
        let counted: Reply<Counted> = point.accept(&body)?;
        let (total, shards) = (counted.total()?, counted.shards());
        let buckets = counted.aggregations.map_or(Vec::new(), |found| found.by_seq_no.buckets);
        // Some index modes keep no `_seq_no`.
        if shards != counts.shards || buckets.iter().map(|bucket| bucket.doc_count).sum::<u64>() != total {
            return Ok(false);
        }
        let counts = parallel::map(THREADS, ranges(&buckets, per_reply), |range| {
            let query =
                query::narrow(&prepared.query, json!({"range": {"_seq_no": {"gte": range.start, "lt": range.end}}}));
            self.pack_matches(prepared, aggregation, &query, Some(&point), sink)
        })?;
        // The counts differ where `_seq_no` cannot be searched, or where the query is relative to `now`.
        Ok(counts.iter().sum::<u64>() == total)
    }

    /// Delivers the matches of `query`, and returns their number.
    fn pack_matches(
        &self,
        prepared: &Prepared,
        aggregation: &Json,
        query: &Json,
        point: Option<&Context>,
        sink: &Sink,
    ) -> Result<u64> {
        let body = self.aggregate(query, json!({"packed": aggregation}), point)?;
        let reply: Reply<Packed> = point.map_or_else(|| Reply::whole(&body), |point| point.accept(&body))?;
        let (mut batch, mut read) = (Batch::new(self.settings), 0);
        for Text(text) in reply.aggregations.iter().flat_map(|found| &found.packed.value).flatten() {
            read += match prepared.mapping.columns[..] {
                [Column { form: form @ (Form::Signed | Form::Unsigned), .. }] if !text.contains('-') => {
                    let (words, count) = unpack_naturals(text)?;
                    // A `long` that is not negative reads the same either way, and the id's own type is the fastest.
                    let signed = form == Form::Signed && self.settings.id.id_type == IdType::Int64;
                    batch.extend_words(&words, signed, None, None).map(|()| count)?
                }
                _ => {
                    unpack(text, &prepared.mapping.columns, |document| document.drain_into(&mut batch, prepared.timed))?
                }
            };
        }
        let total = reply.total()?;
        ensure!(read == total, "the aggregation gave {read} of {total} matches");
        batch.flush(sink).map(|()| read)
    }

    fn aggregate(&self, query: &Json, aggregations: Json, point: Option<&Context>) -> Result<Vec<u8>> {
        let mut request = json!({"query": query, "size": 0, "track_total_hits": true, "aggs": aggregations});
        if let Some(point) = point {
            request["pit"] = json!({"id": point.id(), "keep_alive": KEEP_ALIVE});
        }
        // Replies of this size would push everything else out of the server's request cache.
        let options = [("request_cache", "false"), ("filter_path", &format!("{ENVELOPE},aggregations"))];
        self.fetch(|| self.search_request(&request).query(&options))
    }
}

/// Ranges that cover `buckets`, each with about `per_reply` matches or fewer.
fn ranges(buckets: &[Bucket], per_reply: u64) -> Vec<Range<u64>> {
    let mut ranges: Vec<Range<u64>> = Vec::new();
    let mut room = 0;
    for &Bucket { key, doc_count } in buckets {
        let start = key as u64;
        match ranges.last_mut() {
            Some(last) if doc_count <= room => (last.end, room) = (start + BUCKET, room - doc_count),
            _ => {
                // Each shard counts `_seq_no` from 0, so with many shards even one bucket can exceed a reply.
                let pieces = doc_count.div_ceil(per_reply).clamp(1, BUCKET);
                let edge = |piece: u64| start + BUCKET * piece / pieces;
                ranges.extend((0..pieces).map(|piece| edge(piece)..edge(piece + 1)));
                room = per_reply.saturating_sub(doc_count);
            }
        }
    }
    ranges
}

/// The fields' names are parameters, so the server compiles only a few scripts, however many sources there are.
fn aggregation(columns: &[Column]) -> Option<Json> {
    let mut map = "StringBuilder out = state.out;".to_owned();
    let mut names = serde_json::Map::new();
    for (position, column) in columns.iter().enumerate() {
        let value = match column.form {
            Form::Signed => "(long) values.get(i)",
            // Elasticsearch gives a signed long with the same bits, and OpenSearch a BigInteger.
            Form::Unsigned => "Long.toUnsignedString(((Number) values.get(i)).longValue())",
            Form::Keyword => "((String) values.get(i)).replace('%', '%25').replace(',', '%2C').replace(';', '%3B')",
            Form::Date => "(long) values.get(i).toEpochSecond()",
            Form::DocumentId | Form::Mixed => return None,
        };
        let each = format!("for (int i = 0; i < values.size(); ++i) {{ out.append({value}).append(','); }}");
        let column_code = format!("List values = doc[params.f{position}]; {each}");
        // Only the id is sure to be mapped wherever there is a match. Painless refuses `if (true)`.
        let condition =
            if position == 0 { "out != null".to_owned() } else { format!("doc.containsKey(params.f{position})") };
        map += &format!(" if ({condition}) {{ {column_code} }} out.append(';');");
        names.insert(format!("f{position}"), json!(column.name));
    }
    Some(json!({"scripted_metric": {
        "params": names,
        "init_script": "state.out = new StringBuilder()",
        "map_script": map,
        "combine_script": "state.out.toString()",
        "reduce_script": "states",
    }}))
}

/// Gives `take` each document in `text`, and returns their number.
fn unpack<'a>(
    mut text: &'a str,
    columns: &[Column],
    mut take: impl FnMut(&mut Document<'a>) -> Result<()>,
) -> Result<u64> {
    let (mut document, mut count) = (Document::default(), 0);
    while !text.is_empty() {
        for column in columns {
            while !text.starts_with(';') {
                let end = text.bytes().position(|byte| byte == b',').context("the aggregation's text is cut off")?;
                document.add(column.role, scalar(&text[..end], column.form))?;
                text = &text[end + 1..];
            }
            text = &text[1..];
        }
        take(&mut document)?;
        count += 1;
    }
    Ok(count)
}

/// The usual answer, one column of integers from 0 up, as little-endian words, and the number of its documents.
fn unpack_naturals(text: &str) -> Result<(Vec<[u8; 8]>, u64)> {
    let (mut words, mut value, mut count) = (Vec::with_capacity(text.len() / 8), 0u64, 0);
    for byte in text.bytes() {
        match byte {
            // The script printed 64 bits, so nothing wraps.
            b'0'..=b'9' => value = value.wrapping_mul(10).wrapping_add(u64::from(byte - b'0')),
            b',' => words.push(std::mem::take(&mut value).to_le_bytes()),
            b';' => count += 1,
            _ => bail!("the aggregation's text holds something other than integers"),
        }
    }
    Ok((words, count))
}

#[inline]
fn scalar(text: &str, form: Form) -> Scalar<'_> {
    match form {
        Form::Keyword if text.contains('%') => {
            Scalar::Text(text.replace("%2C", ",").replace("%3B", ";").replace("%25", "%").into())
        }
        Form::Keyword => Scalar::Text(text.into()),
        // Most ids are not negative, and 64 bits are parsed much faster than 128.
        _ => text.parse::<u64>().map_or(Scalar::Text(text.into()), |int| Scalar::Int(int.into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sparse_buckets_share_a_range_and_a_full_one_is_split() {
        let buckets = [(0, 30), (5, 70), (6, 1), (7, 200), (9, 10)];
        let buckets = buckets.map(|(position, doc_count)| Bucket { key: (position * BUCKET) as f64, doc_count });
        let halves = [0..12, 12..14, 14..15, 15..16, 18..20];
        assert_eq!(ranges(&buckets, 100), halves.map(|range| range.start * BUCKET / 2..range.end * BUCKET / 2));
    }

    #[test]
    fn a_keyword_that_looks_encoded_comes_back_as_it_was() {
        assert_eq!(scalar("%252C%2C%3B007", Form::Keyword), Scalar::Text("%2C,;007".into()));
        assert_eq!(scalar("007", Form::Keyword), Scalar::Text("007".into()));
    }
}
