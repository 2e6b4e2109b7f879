//! 0.8's `search/stream`: integer ids as raw 64-bit words, whole only if the body ends in good order.

use std::fmt;
use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use reqwest::blocking::Response;
use reqwest::header::{CONTENT_TYPE, TRANSFER_ENCODING};

use super::cuts::rfc3339;
use super::mapping::FieldType;
use super::scope::Scope;
use super::{PARALLEL, Quickwit};
use crate::engine::{Batch, Sink};
use crate::http::Refusal;
use crate::id::IdType;
use crate::parallel;

/// Escaped, a query of this length still fits the 64 KiB that Quickwit takes in an address.
const MAX_QUERY: usize = 16 << 10;

/// The stream's body ended early, which is how Quickwit reports every error that comes after the reply has begun.
#[derive(Debug)]
pub(super) struct CutOff;

impl fmt::Display for CutOff {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Quickwit's stream was cut off")
    }
}

/// Whether the stream can give exactly what `scope` asks for.
pub(super) fn serves(scope: &Scope) -> bool {
    let Some(query) = &scope.asked.text else { return false };
    let filter = match &scope.filter {
        Some(filter) if filter.text.is_none() => return false,
        _ => filter_text(scope),
    };
    // `partition_by_field` must have the id's type, and Quickwit reads only a document's first value of it.
    let can_partition = scope.key.is_none_or(|key| key.field_type == scope.id.field_type && !key.is_array);
    // The stream takes the filter and the query as one text. There the filter would search the query's `fields`, and
    // a `'` in each of the two would quote all that lies between them.
    let stays_apart = |filter: &str| scope.search.fields.is_empty() && !(filter.contains('\'') && query.contains('\''));
    scope.index.is_old
        && scope.id.is_integer()
        && can_partition
        && filter.is_none_or(stays_apart)
        && scope.lacking.iter().chain(&scope.time).all(|column| column.has_plain_name())
        && query.len() + filter.map_or(0, str::len) <= MAX_QUERY
}

fn filter_text<'a>(scope: &'a Scope) -> Option<&'a str> {
    scope.filter.as_ref()?.text.as_deref()
}

/// What must hold besides the query, and cannot be said in a parameter.
fn conditions(scope: &Scope) -> Vec<String> {
    let window = scope.window;
    let [since, until] = [window.start(), window.end()].map(|bound| bound.map_or("*".into(), |at| rfc3339(at.into())));
    let conditions = [
        filter_text(scope).map(str::to_owned),
        scope.lacking.map(|column| format!("NOT {}:*", column.name)),
        scope.time.filter(|_| !scope.tests_timestamp()).map(|time| format!("{}:[{since} TO {until}}}", time.name)),
    ];
    conditions.into_iter().flatten().chain(scope.range.condition(scope.id)).collect()
}

/// The one text that is sent for a scope that the stream [`serves`].
pub(super) fn query(scope: &Scope) -> String {
    let asked = scope.asked.text.clone().expect("the stream serves only a query that has a text");
    // The query comes last, so that nothing it leaves open can take in a condition.
    match conditions(scope).join(") AND (") {
        conditions if conditions.is_empty() => asked,
        conditions => format!("({conditions}) AND ({asked})"),
    }
}

fn parameters(scope: &Scope) -> Vec<(&'static str, String)> {
    let search = scope.search;
    let bound = |bound: Option<u32>| bound.filter(|_| scope.tests_timestamp()).map(|second| second.to_string());
    let parameters = [
        ("query", Some(query(scope))),
        ("fast_field", Some(scope.id.name.clone())),
        ("output_format", Some("click_house_row_binary".to_owned())),
        ("partition_by_field", scope.key.map(|key| key.name.clone())),
        ("search_field", (!search.fields.is_empty()).then(|| search.fields.join(","))),
        ("start_timestamp", bound(scope.window.start())),
        ("end_timestamp", bound(scope.window.end())),
    ];
    parameters.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

impl Quickwit<'_> {
    pub(super) fn stream(&self, scope: &Scope, sink: &Sink) -> Result<()> {
        if scope.is_native && !conditions(scope).is_empty() && scope.search.query.contains(['(', ')']) {
            // A query that Quickwit can parse by itself closes no parenthesis of ours, as `a) OR (b` would.
            self.count(scope)?;
        }
        let streamed = parallel::map(PARALLEL, scope.slices(), |slice| {
            self.client.retry(|| {
                let request = self.request(Method::GET, &[&slice.index.name, "search", "stream"]);
                self.client.send(request.query(&parameters(&slice)), |response| self.read(&slice, response, sink))
            })
        });
        streamed.map(drop).map_err(|error| {
            // A dropped stream gives no cause, so the query is sent again as a search, whose refusal does.
            let cause = error.is::<CutOff>().then(|| self.survey(scope).err()).flatten();
            cause.filter(|cause| cause.is::<Refusal>()).map_or(error, |cause| cause.context(CutOff))
        })
    }

    fn read(&self, scope: &Scope, response: Response, sink: &Sink) -> Result<()> {
        let has = |name, value: &str| response.headers().get(name).is_some_and(|found| found == value);
        ensure!(has(CONTENT_TYPE, "application/octet-stream"), "the reply is not a stream of Quickwit's");
        ensure!(
            has(TRANSFER_ENCODING, "chunked") || response.content_length().is_some(),
            "nothing marks the end of Quickwit's stream: a proxy on the way must speak HTTP/1.1"
        );
        let mut batch = Batch::new(self.settings);
        read_words(BufReader::with_capacity(256 << 10, response), scope, &mut batch, sink)?;
        batch.flush(sink)
    }
}

/// Reads ids or, with a sharding field, frames of a key, a length in bytes, and ids.
fn read_words(mut body: BufReader<impl Read>, scope: &Scope, batch: &mut Batch, sink: &Sink) -> Result<()> {
    let signed = scope.id.field_type == FieldType::Signed;
    let word = |body: &mut BufReader<_>| {
        let mut word = [0; 8];
        body.read_exact(&mut word).context(CutOff).map(|()| word)
    };
    // The frame's key, and how many of its ids are still to come.
    let (mut key_word, mut left) = ([0; 8], if scope.key.is_some() { 0 } else { usize::MAX });
    while !body.fill_buf().context(CutOff)?.is_empty() {
        if left == 0 {
            (key_word, left) = (word(&mut body)?, usize::from_le_bytes(word(&mut body)?) / 8);
            continue;
        }
        let key = scope.key.map(|_| if signed { IdType::Int64 } else { IdType::UInt64 }.decode(&key_word));
        let words = body.buffer().as_chunks().0;
        let taken = words.len().min(left);
        if taken == 0 {
            batch.extend_words(&[word(&mut body)?], signed, key, scope.second)?;
        } else {
            batch.extend_words(&words[..taken], signed, key, scope.second)?;
            body.consume(8 * taken);
        }
        left -= taken.max(1);
        // The next read may block, so these ids go on now to the caller who is waiting for them.
        if body.buffer().len() < 8 || batch.is_full() {
            batch.flush(sink)?;
        }
    }
    ensure!(scope.key.is_none() || left == 0, CutOff);
    Ok(())
}
