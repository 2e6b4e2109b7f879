//! Ids from matching documents: the best by score, or all by a scroll where nothing faster is exact.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use serde_json::json;
use serde_json::value::RawValue;

use super::Quickwit;
use super::mapping::{Column, FieldType};
use super::reply::{Hit, Reply, parse};
use super::scope::{Scope, exists};
use crate::engine::document::{Document, Role, Scalar};
use crate::engine::{Batch, Ranking, Sink};

/// The most hits in a reply.
const PAGE: usize = 10_000;
/// How long Quickwit keeps a scroll between pages. It has no way to close one.
const KEEP: &str = "2m";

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

    pub(super) fn best_hits(&self, scope: &Scope, ranking: &mut Ranking) -> Result<()> {
        // Quickwit cannot sort by text, and sorts by the first of several values only.
        let sorts_by_id = scope.id.is_integer() && !scope.id.is_array && self.settings.id.columns().count() == 1;
        let columns = self.stored_columns(scope, !sorts_by_id)?;
        let (query, tie_break) = if sorts_by_id {
            let query = json!({ "bool": { "must": [scope.query()], "filter": [exists(scope.id)] } });
            (query, json!({ &scope.id.name: { "order": "asc" } }))
        } else {
            (scope.query(), json!({ "_shard_doc": { "order": "desc" } }))
        };
        let sort = json!([{ "_score": { "order": "desc" } }, tie_break]);
        let (mut search_after, mut size) = (Vec::new(), ranking.wanted().min(PAGE));
        while ranking.wanted() > 0 {
            let request = Ranked { query: &query, sort: &sort, size, search_after: &search_after };
            let body = self.elastic(
                &self.endpoint.index,
                &[("_source_includes", &source_includes(&columns, scope))],
                &request,
            )?;
            let hits = Reply::<()>::read(&body)?.hits.hits;
            let mut sort_values = Vec::with_capacity(hits.len());
            for hit in &hits {
                let [score, tie] = hit.sort[..] else { anyhow::bail!("Quickwit sent a hit without its score") };
                let score: f32 = score.get().parse().context("Quickwit sent a score that is no number")?;
                let mut document = document(hit, &columns)?;
                if sorts_by_id {
                    document.add(Role::Id(0), parse(tie.get().as_bytes())?)?;
                }
                document.rank_in(ranking, score)?;
                sort_values.push((score, tie));
            }
            if hits.len() < size || ranking.wanted() == 0 {
                break;
            }
            // The next page starts after the last hit whose score can be sent back exactly. Later hits come again.
            match sort_values.iter().rev().find_map(|&(score, tie)| Some([spelling(score)?, tie.to_owned()])) {
                Some(last) => search_after = last.into(),
                None => ensure!(size < PAGE, "Quickwit cannot page past {PAGE} hits of the score {}", sort_values[0].0),
            }
            size = PAGE;
        }
        Ok(())
    }
}

#[derive(serde::Serialize)]
struct Ranked<'a> {
    query: &'a serde_json::Value,
    sort: &'a serde_json::Value,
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
