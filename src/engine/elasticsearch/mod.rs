//! Elasticsearch and OpenSearch: the choice between one page, scripted packing and a scroll, and ranking.

mod context;
mod gaps;
mod mapping;
mod packing;
mod query;
mod reply;
mod scroll;

use anyhow::{Context, Result};
use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use self::mapping::Mapping;
use self::reply::Reply;
use super::{Batch, Description, ElasticsearchSettings, Engine, Ranking, Search, Settings, Sink};
use crate::deadline::Deadline;
use crate::http::Client;

/// The servers' default for `index.max_result_window`.
const PAGE: usize = 10_000;
/// The request that counts the matches brings this many along, which is all of a small answer.
const FIRST_PAGE: usize = 1000;
/// Without these, a pattern passes over closed indexes, and may match none at all.
const EVERY_INDEX: [(&str, &str); 2] = [("allow_no_indices", "false"), ("expand_wildcards", "open,closed")];

pub(super) struct Elasticsearch<'a> {
    settings: &'a Settings,
    own: &'a ElasticsearchSettings,
    client: Client,
}

/// A search in the server's terms.
struct Plan<'a> {
    search: &'a Search<'a>,
    mapping: Mapping<'a>,
    /// Matches only documents that have an id, so each of them shows in a reply and can be counted.
    query: Json,
}

/// What the first request found.
#[derive(Clone, Copy)]
struct Extent {
    matches: u64,
    shards: u64,
}

#[derive(Deserialize)]
struct Release {
    number: String,
    distribution: Option<String>,
}

impl Release {
    fn is_opensearch(&self) -> bool {
        self.distribution.as_deref() == Some("opensearch")
    }

    fn is_at_least(&self, least: [u32; 2]) -> bool {
        self.number.split('.').map_while(|part| part.parse::<u32>().ok()).ge(least)
    }
}

impl<'a> Elasticsearch<'a> {
    pub(super) fn new(settings: &'a Settings, own: &'a ElasticsearchSettings, deadline: Deadline) -> Result<Self> {
        Ok(Self { settings, own, client: Client::new(&own.endpoint.url()?, &own.endpoint.access, deadline)? })
    }

    /// The reply to a request that is safe to repeat.
    fn fetch(&self, request: impl Fn() -> RequestBuilder) -> Result<Vec<u8>> {
        self.client.retry(|| self.client.bytes(request())).map_err(reply::explain)
    }

    fn search_request(&self, body: &Json) -> RequestBuilder {
        let request = match body.get("pit") {
            Some(_) => self.client.request(Method::POST, &["_search"]),
            None => self.client.request(Method::POST, &[&self.own.endpoint.index, "_search"]).query(&EVERY_INDEX),
        };
        request.query(&[("allow_partial_search_results", "false")]).json(body)
    }

    fn release(&self) -> Result<Release> {
        #[derive(Deserialize)]
        struct Greeting {
            version: Release,
        }
        let body = self.fetch(|| self.client.request(Method::GET, &[]))?;
        Ok(reply::parse::<Greeting>(&body)?.version)
    }

    fn mapping(&self, search: Option<&Search>) -> Result<Mapping<'a>> {
        let fields = mapping::fields(self.settings, search)?;
        let names = fields.iter().map(|(_, name)| *name).collect::<Vec<_>>().join(",");
        let body = self.fetch(|| {
            let request = self.client.request(Method::GET, &[&self.own.endpoint.index, "_field_caps"]);
            request.query(&EVERY_INDEX).query(&[("fields", names.as_str()), ("include_unmapped", "true")])
        })?;
        let mapping = Mapping::new(&reply::parse(&body)?, &fields, search.is_some_and(|search| search.step.is_some()));
        mapping.with_context(|| format!("the index `{}`", self.own.endpoint.index))
    }

    fn plan(&self, search: &'a Search<'a>) -> Result<Plan<'a>> {
        let query = query::build(self.settings, self.own, search)?;
        let mapping = self.mapping(Some(search))?;
        self.check_gaps(search, &mapping)?;
        let query = match mapping.id().is_doc_value() {
            true => query::narrow(&query, json!({"exists": {"field": mapping.id().name}})),
            false => query,
        };
        Ok(Plan { search, mapping, query })
    }
}

impl Engine for Elasticsearch<'_> {
    fn search(&self, search: &Search, sink: &Sink) -> Result<()> {
        let plan = self.plan(search)?;
        let request = plan.hits_request(FIRST_PAGE, json!(["_doc"]));
        let body = self.fetch(|| self.search_request(&request).query(&plan.hits_filter(false)))?;
        let first = Reply::<()>::whole(&body)?;
        let extent = Extent { matches: first.total()?, shards: first.shards() };
        if first.hits().len() as u64 == extent.matches {
            return plan.deliver(first.hits(), &mut Batch::new(self.settings), sink);
        }
        if self.pack(&plan, extent, sink)? { Ok(()) } else { self.scroll_slices(&plan, extent, sink) }
    }

    fn rank(&self, search: &Search, ranking: &mut Ranking) -> Result<()> {
        let plan = self.plan(search)?;
        let by_id = plan.mapping.id().sort();
        // Where the server cannot sort by the id, `ranking` is given the whole tie at the cut, and chooses.
        let breaks_ties = by_id.is_some();
        let size = (ranking.wanted() + usize::from(!breaks_ties)).min(PAGE);
        let fits_a_page = ranking.wanted() <= size;
        let mut request = plan.hits_request(size, [json!("_score")].into_iter().chain(by_id).collect());
        let search_type = if self.own.global_scores { "dfs_query_then_fetch" } else { "query_then_fetch" };
        // Replicas score differently while they hold different deleted documents, so the same ones are asked.
        let options = [("search_type", search_type), ("preference", "clickwit")];

        let mut cut = None;
        let mut take = |hits: &[reply::Hit]| -> Result<bool> {
            let mut document = super::document::Document::default();
            for hit in hits {
                let score = hit.score.context("a hit came without a score")?;
                if cut.is_some_and(|cut| score < cut) {
                    return Ok(false);
                }
                hit.read(&plan.mapping, &mut document)?;
                document.rank_in(ranking, score)?;
                cut = cut.or((ranking.wanted() == 0).then_some(score));
            }
            Ok(cut.is_none() || !breaks_ties)
        };
        if fits_a_page {
            // With no total to count, the server can skip what cannot reach the top.
            request["track_total_hits"] = json!(false);
            let body = self.fetch(|| self.search_request(&request).query(&options).query(&plan.hits_filter(true)))?;
            let page = Reply::<()>::whole(&body)?;
            if !take(page.hits())? || page.hits().len() < size {
                return Ok(());
            }
            (request["track_total_hits"], request["size"]) = (json!(true), json!(PAGE));
        }
        self.scroll(&request, &options, &plan.hits_filter(true), take)
    }

    fn describe(&self) -> Result<Description> {
        let mapping = self.mapping(None)?;
        self.check_keywords(&mapping)?;
        let release = self.release()?;
        let product = if release.is_opensearch() { "OpenSearch" } else { "Elasticsearch" };
        Ok(Description {
            version: format!("{product} {}", release.number),
            id_mapping: mapping.id().types.join(", "),
            id_types: mapping.id().id_types(),
        })
    }
}
