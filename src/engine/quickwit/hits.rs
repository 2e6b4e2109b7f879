//! Ids from matching documents: the best or the newest, or all by a scroll where nothing faster is exact.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};

use super::Quickwit;
use super::mapping::{Column, FieldType};
use super::reply::{Hit, Reply, parse};
use super::scope::{Scope, exists};
use crate::engine::document::{Document, Role, Scalar};
use crate::engine::{Batch, Merit, Ranking, Sink};
use crate::request::Order;

/// The most hits in a reply.
const PAGE: usize = 10_000;
/// How long Quickwit keeps a scroll between pages. It has no way to close one.
const KEEP: &str = "2m";
const LAST_NANOSECOND: jiff::SignedDuration = jiff::SignedDuration::from_nanos(999_999);

/// The values that a hit's document stores in `column`.
fn stored<'a>(hit: &Hit<'a>, column: Option<&Column>) -> Result<Vec<Scalar<'a>>> {
    let (Some(mut found), Some(column)) = (hit.source, column) else { return Ok(Vec::new()) };
    for key in &column.path {
        let object: HashMap<String, Option<&RawValue>> = parse(found.get().as_bytes())?;
        let Some(&Some(inner)) = object.get(key) else { return Ok(Vec::new()) };
        found = inner;
    }
    let found = found.get().as_bytes();
    if found.starts_with(b"[") { parse(found) } else { Ok(vec![parse(found)?]) }
}

/// A column that is read from each hit.
type Wanted<'a> = (Role, &'a Column);

fn document<'a>(hit: &Hit<'a>, columns: &[Wanted]) -> Result<Document<'a>> {
    let mut document = Document::default();
    for &(role, column) in columns {
        stored(hit, Some(column))?.into_iter().try_for_each(|value| document.add(role, value))?;
    }
    Ok(document)
}

fn source_includes(columns: &[Wanted], scope: &Scope) -> String {
    let time = scope.time.filter(|_| scope.step.is_some());
    let columns = columns.iter().map(|&(_, column)| column).chain(time).chain([scope.id]);
    Vec::from_iter(columns.map(|column| column.path.join(".")).collect::<BTreeSet<_>>()).join(",")
}

impl Quickwit<'_> {
    /// The columns to read from documents. An id whose sharding value cannot be read goes to every shard.
    fn stored_columns<'s>(&self, scope: &Scope<'s>, with_id: bool) -> Result<Vec<Wanted<'s>>> {
        let mut columns: Vec<Wanted> =
            self.columns(scope)?.into_iter().map(|(role, _, column)| (role, column)).collect();
        columns.retain(|(_, column)| column.field_type != FieldType::Time || column.is_stored_as_rfc3339);
        columns.retain(|(role, _)| with_id || role.is_key());
        for (_, Column { name, stored, .. }) in columns.iter().filter(|(role, _)| role.is_id()) {
            ensure!(stored, "Quickwit can give this answer only from documents: `{name}` needs `stored: true`");
        }
        Ok(columns)
    }

    /// A scroll keeps the splits that it began with, so it is whole once it has given as many hits as it first counted.
    pub(super) fn scroll(&self, scope: &Scope, sink: &Sink) -> Result<()> {
        let columns = self.stored_columns(scope, true)?;
        let time = scope.time.filter(|_| scope.step.is_some());
        if time.is_some_and(|time| !time.is_stored_as_rfc3339) {
            return scope.slices().iter().try_for_each(|slice| self.scroll(slice, sink));
        }
        let parameters = [("scroll", KEEP), ("_source_includes", &source_includes(&columns, scope))];
        let first = json!({ "query": scope.query(), "size": PAGE, "track_total_hits": true });
        let mut body = self.elastic(&scope.index.name, &parameters, &first)?;
        // If this scope is one time slice of a larger search, its ids must still come with a time.
        let timed = (scope.step.is_some() || scope.second.is_some()).then_some(scope.window);
        let (mut batch, mut seen, mut total) = (Batch::new(self.settings), 0, None);
        loop {
            let Reply::<()> { hits, scroll_id, .. } = Reply::read(&body)?;
            for hit in &hits.hits {
                let mut document = document(hit, &columns)?;
                let second = match &stored(hit, time)?[..] {
                    [Scalar::Text(time)] => Some(time.parse::<jiff::Timestamp>()?.as_second()),
                    _ => scope.second,
                };
                second.map_or(Ok(()), |second| document.add(Role::Time, Scalar::Int(second.into())))?;
                document.drain_into(&mut batch, timed)?;
            }
            batch.flush(sink)?;
            seen += hits.hits.len() as u64;
            let total = *total.get_or_insert(hits.total.value);
            if seen >= total || hits.hits.is_empty() {
                ensure!(seen == total, "Quickwit's scroll gave {seen} of {total} matches");
                return Ok(());
            }
            let next = json!({ "scroll": KEEP, "scroll_id": scroll_id.context("Quickwit began no scroll")? });
            // A scroll's id holds its position, so asking again gives the same page.
            let request = || self.request(Method::POST, &["_elastic", "_search", "scroll"]).json(&next);
            body = self.client.retry(|| self.client.bytes(request()))?;
        }
    }

    /// Gives `ranking` its hits, by score or else by `time`.
    pub(super) fn first_hits(&self, scope: &Scope, time: Option<&Column>, ranking: &mut Ranking) -> Result<()> {
        let Some((time, Order::Newest(latest))) = time.zip(Some(ranking.order)) else {
            return self.sorted_hits(scope, scope.query(), Sorting::Score, ranking);
        };
        if latest != i64::MIN {
            let earlier = match jiff::Timestamp::from_millisecond(latest).ok().filter(|_| latest != i64::MAX) {
                // A bound is cut to the field's precision, so this is the millisecond's last nanosecond.
                Some(start) => json!({ "range": { &time.name: { "lte": format!("{:.9}", start + LAST_NANOSECOND) } } }),
                None => exists(time),
            };
            let query = json!({ "bool": { "must": [scope.query()], "filter": [earlier] } });
            self.sorted_hits(scope, query, Sorting::Time(time), ranking)?;
        }
        // Every document has the index's own timestamp.
        if scope.index.timestamp_field.as_ref() == Some(&time.name) {
            return Ok(());
        }
        self.sorted_hits(scope, scope.lacking(time).query(), Sorting::Nothing, ranking)
    }

    fn sorted_hits(&self, scope: &Scope, mut query: Json, sorting: Sorting, ranking: &mut Ranking) -> Result<()> {
        // Quickwit cannot sort by text, and sorts by the first of several values only.
        let sorts_by_id = scope.id.is_integer() && !scope.id.is_array && self.settings.id.columns().count() == 1;
        let columns = self.stored_columns(scope, !sorts_by_id)?;
        let mut tie_break = json!({ "_shard_doc": { "order": "desc" } });
        if sorts_by_id {
            query = json!({ "bool": { "must": [query], "filter": [exists(scope.id)] } });
            tie_break = json!({ &scope.id.name: { "order": "asc" } });
        }
        let sort = match sorting {
            Sorting::Score => json!([{ "_score": { "order": "desc" } }, tie_break]),
            Sorting::Time(time) => json!([{ &time.name: { "order": "desc", "format": "epoch_nanos_int" } }, tie_break]),
            Sorting::Nothing => json!([tie_break]),
        };
        let (mut search_after, mut size) = (Vec::new(), ranking.wanted().min(PAGE));
        while ranking.wanted() > 0 {
            let request = Ranked { query: &query, sort: &sort, size, search_after: &search_after };
            let body = self.elastic(
                &self.endpoint.index,
                &[("_source_includes", &source_includes(&columns, scope))],
                &request,
            )?;
            let hits = Reply::<()>::read(&body)?.hits.hits;
            for hit in &hits {
                let (merit, tie) =
                    sorting.read(hit).context("Quickwit sent a hit without the values that it sorted by")?;
                let mut document = document(hit, &columns)?;
                if sorts_by_id {
                    document.add(Role::Id(0), parse(tie.get().as_bytes())?)?;
                }
                document.rank_in(ranking, merit)?;
            }
            if hits.len() < size || ranking.wanted() == 0 {
                break;
            }
            // The next page starts after the last hit whose values can be sent back exactly. Later hits come again.
            match hits.iter().rev().find_map(|hit| sorting.after(hit)) {
                Some(last) => search_after = last,
                None => ensure!(size < PAGE, "Quickwit cannot page past {PAGE} hits of the score {}", hits[0].sort[0]),
            }
            size = PAGE;
        }
        Ok(())
    }
}

/// What hits are sorted by, before their ties are broken.
#[derive(Clone, Copy)]
enum Sorting<'a> {
    Score,
    Time(&'a Column),
    Nothing,
}

impl Sorting<'_> {
    /// The hit's merit, and the value that breaks its ties.
    fn read<'h>(self, hit: &Hit<'h>) -> Option<(Merit, &'h RawValue)> {
        Some(match (self, &hit.sort[..]) {
            (Self::Score, &[score, tie]) => (Merit::of_score(score.get().parse().ok()?), tie),
            (Self::Time(_), &[time, tie]) => (Merit::of_nanos(time.get().parse().ok()?), tie),
            (Self::Nothing, &[tie]) => (Merit::TIMELESS, tie),
            _ => return None,
        })
    }

    /// The `search_after` for the hits that follow `hit`.
    fn after(self, hit: &Hit) -> Option<Vec<Box<RawValue>>> {
        let mut values = Vec::from_iter(hit.sort.iter().map(|&value| value.to_owned()));
        if let Self::Score = self {
            values[0] = spelling(self.read(hit)?.0.score())?;
        }
        Some(values)
    }
}

#[derive(serde::Serialize)]
struct Ranked<'a> {
    query: &'a Json,
    sort: &'a Json,
    size: usize,
    search_after: &'a [Box<RawValue>],
}

/// `score` as a number that Quickwit reads back exactly, if there is one. Its parser rounds the digits to a double and
/// then divides by a power of ten, and a result that is one step too low would skip every hit that ties.
fn spelling(score: f32) -> Option<Box<RawValue>> {
    let score = f64::from(score);
    let spell = |decimals: i32| {
        let scale: f64 = format!("1e{decimals}").parse().ok()?;
        let nearest = (score * scale).round();
        let digits =
            [nearest, nearest.next_up(), nearest.next_down()].into_iter().find(|digits| digits / scale == score)?;
        let text = format!("{digits:.0}e-{decimals}");
        (digits.fract() == 0.0 && digits.abs() < u64::MAX as f64 && text.parse() == Ok(score)).then_some(text)
    };
    RawValue::from_string((1..=40).find_map(spell)?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nearly_every_score_has_a_spelling_and_it_is_read_back_exactly() {
        let scores = (0..20_000).map(|step| (step as f32 / 800.0 - 20.0).exp2()).chain([0.0, 1.0]);
        let spelled: Vec<_> = scores.filter_map(|score| Some((score, spelling(score)?))).collect();
        assert!(spelled.len() > 19_900, "{}", spelled.len());
        for (score, text) in spelled {
            assert_eq!(serde_json::from_str::<f64>(text.get()).unwrap(), f64::from(score));
        }
    }
}
