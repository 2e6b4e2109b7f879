//! The best or the newest matches, as the server sorts them.

use anyhow::{Context, Result};
use serde_json::{Value as Json, json};

use super::query::{self, lacks};
use super::reply::{Hit, Reply};
use super::{Elasticsearch, PAGE, Prepared};
use crate::engine::document::Document;
use crate::engine::{Collect, Collected, CoverRequest, Merit, Ranking, Search};
use crate::id::Value;
use crate::request::Order;
use crate::schema::NANOS;

/// How the server is to sort, before it comes to the ids.
struct Sorting {
    clauses: Vec<Json>,
    /// For an order by time, the nanoseconds in a unit of the first value that a hit was sorted by.
    unit: Option<i128>,
}

impl Sorting {
    fn merit(&self, hit: &Hit) -> Result<Merit> {
        let Some(unit) = self.unit else { return hit.score.map(Merit::of_score).context("a hit came without a score") };
        let value = |place: usize| hit.sort.get(place)?.get().parse::<i64>().ok();
        let (time, nanos) = value(0).zip(value(1)).context("a hit came without its time")?;
        // The server sorts a match without a time as the least number, or for `date_nanos` from Elasticsearch 7.13 as 0.
        let is_missing = time == i64::MIN || time == 0 && unit == 1;
        Ok(if is_missing { Merit::TIMELESS } else { Merit::of_nanos(i128::from(time) * unit + i128::from(nanos)) })
    }
}

impl Elasticsearch<'_> {
    /// The hits for `collect`, and their `cover` if one is asked for.
    pub(super) fn rank(&self, search: &Search, collect: &Collect, cover: Option<&CoverRequest>) -> Result<Collected> {
        let mut prepared = self.prepare(search, false, collect.needs_times())?;
        let mut ranking = Ranking::new(self.settings, collect);
        let sorting = match ranking.order {
            Order::Best => Sorting { clauses: vec![json!("_score")], unit: None },
            Order::Newest(latest) => by_time(&mut prepared, latest),
        };
        self.sort(&prepared, &sorting, &mut ranking)?;
        let hits = ranking.finish();
        // An id has one spelling in the index only if it is a number or a text. For other types, all matches are covered.
        let (id, id_type) = (prepared.mapping.id(), self.settings.id.id_type);
        let first_column = |id| id_type.split_columns(id).next().map(|own| id_type.columns()[0].decode(own));
        let spelled = |value: Option<Value>| match (value?, id_type.columns()[0]) {
            (value, own) if own.range().is_some() || own == crate::id::IdType::String => Some(value.to_string()),
            _ => None,
        };
        let ids: Option<Vec<String>> = hits.iter().map(|hit| spelled(first_column(&hit.id))).collect();
        let is_canonical = id.sort().is_some() && (id.is_integer() != id_type.columns()[0].is_text());
        let cover = cover.zip(ids.filter(|ids| is_canonical && !ids.is_empty())).map(|(request, ids)| {
            self.find_cover(&query::narrow(&prepared.query, json!({"terms": {id.name: ids}})), request)
        });
        Ok(Collected::Ranked(hits, cover.transpose()?))
    }

    fn sort(&self, prepared: &Prepared, sorting: &Sorting, ranking: &mut Ranking) -> Result<()> {
        let by_id: Option<Vec<Json>> = prepared.mapping.ids().map(|column| column.sort()).collect();
        // Where the server cannot sort by the id, `ranking` is given all hits that tie with the last, and chooses.
        let breaks_ties = by_id.is_some();
        let size = (ranking.wanted() + usize::from(!breaks_ties)).min(PAGE);
        let fits_a_page = ranking.wanted() <= size;
        let mut request =
            prepared.hits_request(size, sorting.clauses.iter().cloned().chain(by_id.into_iter().flatten()).collect());
        let search_type = if self.own.global_scores { "dfs_query_then_fetch" } else { "query_then_fetch" };
        // Replicas score differently while they hold different deleted documents, so the same ones are asked.
        let options = [("search_type", search_type), ("preference", "clickwit")];
        let filter = prepared.hits_filter(Some(if sorting.unit.is_some() { "sort" } else { "_score" }));

        let mut cut = None;
        let mut take = |hits: &[Hit]| -> Result<bool> {
            let mut document = Document::default();
            for hit in hits {
                let merit = sorting.merit(hit)?;
                if Some(merit) < cut {
                    return Ok(false);
                }
                hit.read(&prepared.mapping, &mut document)?;
                document.rank_in(ranking, merit)?;
                cut = cut.or((ranking.wanted() == 0).then_some(merit));
            }
            Ok(cut.is_none() || !breaks_ties)
        };
        if fits_a_page {
            // With no total to count, the server can skip what cannot reach the top.
            request["track_total_hits"] = json!(false);
            let body = self.fetch(|| self.search_request(&request).query(&options).query(&filter))?;
            let page = Reply::<()>::whole(&body)?;
            if !take(page.hits())? || page.hits().len() < size {
                return Ok(());
            }
            (request["track_total_hits"], request["size"]) = (json!(true), json!(PAGE));
        }
        self.scroll(&request, &options, &filter, take)
    }
}

/// Leaves the matches after the millisecond `latest` out of `prepared`, which must have been made with its time field.
fn by_time(prepared: &mut Prepared, latest: i64) -> Sorting {
    let time = prepared.mapping.window_field.as_ref().expect("the time field was checked");
    if latest != i64::MAX {
        let earlier = json!({"range": {time.name: {"lt": latest + 1, "format": "epoch_millis"}}});
        let allowed = Vec::from_iter((latest != i64::MIN).then_some(earlier).into_iter().chain([lacks(time.name)]));
        prepared.query = query::narrow(&prepared.query, json!({"bool": {"should": allowed}}));
    }
    let (mapped, unit) = if time.types == ["date_nanos"] { ("date_nanos", 1) } else { ("date", 1_000_000) };
    let clauses = vec![
        json!({time.name: {"order": "desc", "unmapped_type": mapped, "numeric_type": mapped}}),
        json!({NANOS: {"order": "desc", "unmapped_type": "long", "missing": 0}}),
    ];
    Sorting { clauses, unit: Some(unit) }
}
