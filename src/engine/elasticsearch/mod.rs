//! Elasticsearch and OpenSearch: the choice between one page, scripted packing and a scroll, and ranking.

mod context;
mod cover;
mod definition;
mod expansion;
mod followed;
mod gaps;
mod mapping;
mod packing;
mod portable;
mod query;
mod reply;
mod scroll;
mod writer;

use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result};
use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use self::gaps::{Depth, Gaps};
use self::mapping::{Capabilities, Mapping};
use self::reply::Reply;
pub(super) use self::writer::{ElasticsearchWriter, served};
use super::{
    Batch, Collect, Collected, Description, ElasticsearchSettings, Engine, Ranking, Search, Settings, Sink, unsupported,
};
use crate::deadline::Deadline;
use crate::http::{Client, Refusal};
use crate::query::Explanation;
use crate::window::Window;

/// The servers' default for `index.max_result_window`.
const PAGE: usize = 10_000;
/// The request that counts the matches brings this many along, which is all of a small answer.
const FIRST_PAGE: usize = 1000;
/// Without these, a pattern may match no index at all, and a search passes over closed and frozen indexes.
const EVERY_INDEX: [(&str, &str); 3] =
    [("allow_no_indices", "false"), ("expand_wildcards", "open,closed"), ("ignore_throttled", "false")];

pub(super) struct Elasticsearch<'a> {
    settings: &'a Settings,
    own: &'a ElasticsearchSettings,
    client: Client,
    /// Whether a search has found that the index has the field of [flags](crate::query::loss).
    has_flags: AtomicBool,
}

/// A search as Query DSL, with the fields that it reads.
struct Prepared<'a> {
    /// The search's window, if each id must come with its time.
    timed: Option<Window>,
    mapping: Mapping<'a>,
    /// Matches only documents that have an id, so the server's count of matches can be compared with those read.
    query: Json,
}

/// What the first request found.
#[derive(Clone, Copy)]
struct Counts {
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
        let client = Client::new(&own.endpoint.url()?, &own.endpoint.access, deadline)?;
        Ok(Self { settings, own, client, has_flags: false.into() })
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

    fn count(&self, query: &Json) -> Result<u64> {
        let request = json!({"query": query, "size": 0, "track_total_hits": true});
        Reply::<()>::whole(&self.fetch(|| self.search_request(&request))?)?.total()
    }

    /// `with_unmapped` also asks which indexes lack each field.
    fn capabilities<'n>(&self, names: impl Iterator<Item = &'n str>, with_unmapped: bool) -> Result<Capabilities> {
        let names = names.collect::<Vec<_>>().join(",");
        let body = self.fetch(|| {
            let request = self.client.request(Method::GET, &[&self.own.endpoint.index, "_field_caps"]);
            request.query(&EVERY_INDEX).query(&[("fields", &names)]).query(&[("include_unmapped", with_unmapped)])
        })?;
        reply::parse(&body)
    }

    fn mapping(&self, fields: &[mapping::Wanted<'a>], with_time: bool) -> Result<Mapping<'a>> {
        let found = self.capabilities(fields.iter().map(|&(_, name, _)| name), true)?;
        Mapping::new(&found, fields, with_time).with_context(|| format!("the index `{}`", self.own.endpoint.index))
    }

    /// The mapping of the id, the sharding field and `time`, if no match of `search` has lost a value of them.
    fn checked_mapping(
        &self,
        search: &Search,
        timeless: &Json,
        time: Option<&'a str>,
        reads_time: bool,
        depth: Depth,
    ) -> Result<Mapping<'a>> {
        // Both begin with a request, and a small search takes about as long as its round trips.
        let (mapping, gaps) = std::thread::scope(|scope| {
            let gaps = scope.spawn(|| Gaps::new(self, timeless, search.window));
            let mapping = self.mapping(&mapping::fields(self.settings, time), reads_time);
            (mapping, gaps.join().expect("a request does not panic"))
        });
        let mapping = mapping?;
        gaps?.check(&mapping, depth).map(|()| mapping)
    }

    fn prepare(&self, search: &Search, reads_time: bool) -> Result<Prepared<'a>> {
        let (timeless, time) = (self.timeless(search)?, self.settings.time_field_for(search.window)?);
        let query = query::within(timeless.clone(), self.settings, search.window)?;
        let mapping = self.checked_mapping(search, &timeless, time, reads_time, Depth::EveryMatch)?;
        let ids = mapping.ids().filter(|column| column.is_doc_value());
        let query = ids.fold(query, |query, column| query::narrow(&query, query::exists(column.name)));
        Ok(Prepared { timed: reads_time.then_some(search.window), mapping, query })
    }

    fn send_ids(&self, search: &Search, sink: &Sink) -> Result<()> {
        let prepared = self.prepare(search, sink.step.is_some())?;
        let request = prepared.hits_request(FIRST_PAGE, json!(["_doc"]));
        let body = self.fetch(|| self.search_request(&request).query(&prepared.hits_filter(false)))?;
        let first = Reply::<()>::whole(&body)?;
        let counts = Counts { matches: first.total()?, shards: first.shards() };
        if first.hits().len() as u64 == counts.matches {
            return prepared.deliver(first.hits(), &mut Batch::new(self.settings), sink);
        }
        if self.pack(&prepared, counts, sink)? { Ok(()) } else { self.scroll_slices(&prepared, counts, sink) }
    }

    fn rank(&self, search: &Search, ranking: &mut Ranking) -> Result<()> {
        let prepared = self.prepare(search, false)?;
        let by_id: Option<Vec<Json>> = prepared.mapping.ids().map(|column| column.sort()).collect();
        // Where the server cannot sort by the id, `ranking` is given all hits that tie with the last, and chooses.
        let breaks_ties = by_id.is_some();
        let size = (ranking.wanted() + usize::from(!breaks_ties)).min(PAGE);
        let fits_a_page = ranking.wanted() <= size;
        let mut request =
            prepared.hits_request(size, [json!("_score")].into_iter().chain(by_id.into_iter().flatten()).collect());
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
                hit.read(&prepared.mapping, &mut document)?;
                document.rank_in(ranking, score)?;
                cut = cut.or((ranking.wanted() == 0).then_some(score));
            }
            Ok(cut.is_none() || !breaks_ties)
        };
        if fits_a_page {
            // With no total to count, the server can skip what cannot reach the top.
            request["track_total_hits"] = json!(false);
            let body =
                self.fetch(|| self.search_request(&request).query(&options).query(&prepared.hits_filter(true)))?;
            let page = Reply::<()>::whole(&body)?;
            if !take(page.hits())? || page.hits().len() < size {
                return Ok(());
            }
            (request["track_total_hits"], request["size"]) = (json!(true), json!(PAGE));
        }
        self.scroll(&request, &options, &prepared.hits_filter(true), take)
    }
}

impl Engine for Elasticsearch<'_> {
    fn run(&self, search: &Search, collect: &Collect, sink: &Sink) -> Result<Collected> {
        let collected = || match collect {
            Collect::Ids => self.send_ids(search, sink).map(|()| Collected::Ids(None)),
            Collect::Scores | Collect::Top(_) => {
                Ranking::collect(self.settings, collect, |ranking| self.rank(search, ranking))
            }
            Collect::Cover(request) => Collected::table(&self.find_cover(search, request)?),
            _ => Err(unsupported(collect)),
        };
        self.across_a_switch(|| collected().and_then(|collected| self.check_doubts(search).map(|()| collected)))
    }

    fn can_collect(&self, collect: &Collect) -> Result<()> {
        let Collect::Cover(request) = collect else { return Ok(()) };
        self.check_cover_fields(request)
    }

    fn followed(&self) -> Result<Option<super::Followed>> {
        self.watermarks()
    }

    fn notes(&self) -> Result<super::Notes> {
        self.saved_notes()
    }

    fn explain(&self, search: &Search) -> Result<Explanation> {
        self.explanation(search)
    }

    fn describe(&self) -> Result<Description> {
        let everything = Search::new("*", Window::default());
        let mapping = self.checked_mapping(
            &everything,
            &self.timeless(&everything)?,
            self.settings.time_field.as_deref(),
            false,
            Depth::Sample,
        )?;
        let version = match self.release() {
            Ok(release) if release.is_opensearch() => format!("OpenSearch {}", release.number),
            Ok(release) => format!("Elasticsearch {}", release.number),
            Err(error) if Refusal::status_of(&error) == Some(403) => {
                "Elasticsearch or OpenSearch (large answers would be faster with the `monitor` privilege)".to_owned()
            }
            Err(error) => return Err(error),
        };
        Ok(Description { version, id_mapping: mapping.id().types.join(", "), id_types: mapping.id().id_types() })
    }
}
