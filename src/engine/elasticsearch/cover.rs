//! Where the matches lie: from the hits of a small answer, and from aggregations over a large one.

use anyhow::{Context, Result, ensure};
use serde_json::{Value as Json, json};

use super::gaps::may_exceed;
use super::mapping::{Column, Form};
use super::reply::{ENVELOPE, Hit, Reply};
use super::{Elasticsearch, FIRST_PAGE, query};
use crate::engine::cover::{Aggregation, Clock, Cover, CoverBuilder, CoverRequest};
use crate::engine::document::Role;
use crate::id::IdType;
use crate::parallel;

/// The fields of a cover, as the indexes map them.
struct Fields<'a> {
    /// The time comes last.
    columns: Vec<Column<'a>>,
    /// The fields that hold their values, which differ for an alias.
    targets: Vec<String>,
    clock: Option<Clock>,
}

impl Elasticsearch<'_> {
    /// The inner error is the cause why a field's doc values may differ from its column.
    fn cover_fields<'r>(&self, request: &'r CoverRequest) -> Result<Result<Fields<'r>>> {
        // A time is looked up as a Date, which a date field and an integer field both fit.
        let time = request.time.as_ref().map(|time| (&time.name[..], IdType::Date));
        let wanted: Vec<_> = request.fields.iter().map(|field| (&field.name[..], field.id_type)).chain(time).collect();
        let found = self.capabilities(wanted.iter().map(|&(name, _)| name), true)?;
        let columns = wanted.iter().map(|&(name, id_type)| {
            Column::new(&found, (Role::Key(0), name, Some(id_type)), true)
                .with_context(|| format!("the field `{name}`"))
        });
        let columns = match columns.collect::<Result<Vec<_>>>() {
            Ok(columns) => columns,
            Err(cause) => return Ok(Err(cause)),
        };
        let definitions = parallel::map(4, &columns, |column| self.definition(column.name, found.has_remote_index()))?;
        let mut targets = Vec::new();
        let checked = columns.iter().zip(definitions).try_for_each(|(column, definition)| {
            let check = || {
                let definition = definition.context("its mapping cannot be read")?;
                let (id_type, mapped) = (column.id_type.unwrap_or(IdType::String), column.types.join(" and "));
                let fits = match column.form {
                    Form::Date => true,
                    Form::Keyword => !id_type.is_time(),
                    // An integer field takes "007" for 7.
                    Form::Signed | Form::Unsigned => !matches!(id_type, IdType::String | IdType::FixedString(_)),
                    Form::DocumentId | Form::Mixed => false,
                };
                ensure!(fits, "it is mapped as {mapped}, which does not keep its column's values");
                ensure!(
                    !definition.has_normalizer || !id_type.is_text(),
                    "it has a `normalizer`, which changes its values"
                );
                ensure!(!definition.has_null_value, "it has a `null_value`, which hides missing values");
                let drops = definition.ignore_above.is_some_and(|limit| may_exceed(column.id_type, limit));
                ensure!(!drops || definition.reports_long_values, "it has an `ignore_above`, which drops long values");
                targets.extend(definition.targets);
                Ok(())
            };
            check().with_context(|| format!("the field `{}`", column.name))
        });
        let is_date = columns.last().is_some_and(|last| last.form == Form::Date);
        let clock = request
            .time
            .as_ref()
            .map(|time| Clock { is_date, ticks_per_second: if is_date { 1000 } else { time.ticks_per_second } });
        Ok(checked.map(|()| Fields { columns, targets, clock }))
    }

    pub(super) fn check_cover_fields(&self, request: &CoverRequest) -> Result<()> {
        self.cover_fields(request)?.map(drop)
    }

    pub(super) fn find_cover(&self, query: &Json, request: &CoverRequest) -> Result<Cover> {
        let fields = match self.cover_fields(request)? {
            Ok(fields) => fields,
            Err(cause) => return Ok(Cover::Unproved(format!("{cause:#}"))),
        };
        let mut cover = CoverBuilder::new(request);
        let flaws = fields.columns.iter().map(|column| query::lacks(column.name));
        let flaws: Vec<_> = flaws.chain([json!({"terms": {"_ignored": fields.targets}})]).collect();
        let flawed = query::narrow(query, json!({"bool": {"should": flaws}}));
        // A small answer takes about as long as its round trips, so the two requests run side by side.
        let (flawed, is_small) = std::thread::scope(|scope| {
            let flawed = scope.spawn(|| self.count(&flawed));
            let is_small = self.add_hits(query, &fields, &mut cover);
            (flawed.join().expect("a request does not panic"), is_small)
        });
        if flawed? > 0 {
            cover.fail_for_missing_values();
        }
        if !is_small? && !cover.has_failed() {
            let ask = |aggs| self.buckets(query, aggs);
            Aggregation { clock: fields.clock, has_arrays: true, ask: &ask }.add_to(&mut cover)?;
        }
        Ok(cover.finish())
    }

    /// Adds each match to `cover` and returns true, if they fit one page and none has several values in a field.
    fn add_hits(&self, query: &Json, fields: &Fields, cover: &mut CoverBuilder) -> Result<bool> {
        let values = fields.columns.iter().map(|column| match column.form {
            Form::Date => json!({"field": column.name, "format": "epoch_millis"}),
            _ => json!(column.name),
        });
        let request = json!({
            "query": query, "size": FIRST_PAGE + 1, "sort": ["_doc"], "track_total_hits": FIRST_PAGE + 1,
            "_source": false, "stored_fields": "_none_", "docvalue_fields": values.collect::<Json>(),
        });
        let filter = [("filter_path", format!("{ENVELOPE},hits.hits.fields"))];
        let body = self.fetch(|| self.search_request(&request).query(&filter))?;
        let reply = Reply::<()>::whole(&body)?;
        let is_plain = |hit: &Hit| fields.columns.iter().all(|column| hit.values(column.name).count() == 1);
        if reply.total().ok() != Some(reply.hits().len() as u64) || !reply.hits().iter().all(is_plain) {
            return Ok(false);
        }
        for hit in reply.hits() {
            let mut values: Vec<_> =
                fields.columns.iter().flat_map(|column| hit.values(column.name)).map(|value| value.value()).collect();
            let mut second = 0;
            if let Some(clock) = fields.clock {
                let ticks: f64 = values.pop().context("a hit has no time")?.to_string().parse()?;
                second = (ticks / clock.ticks_per_second as f64).floor() as i64;
            }
            cover.add(&values, (second, second));
        }
        Ok(true)
    }
}
