//! Elasticsearch and OpenSearch: the choice between one page, scripted packing and a scroll, and ranking.

mod context;
mod counts;
mod cover;
mod definition;
mod expansion;
mod followed;
mod gaps;
mod mapping;
mod packing;
mod portable;
mod query;
mod rank;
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
    Batch, Collect, Collected, Description, ElasticsearchSettings, Engine, Search, Settings, Sink, unsupported,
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

    /// The number of matches and the results of `aggs` over them. `None` if the server refuses that many buckets.
    fn buckets(&self, query: &Json, aggs: Json) -> Result<Option<(u64, Json)>> {
        let request = json!({"query": query, "size": 0, "track_total_hits": true, "aggs": aggs});
        // OpenSearch refuses too many buckets with a 503, which would otherwise be tried again.
        let ask = || match self.client.bytes(self.search_request(&request)) {
            Err(error) if reply::has_exception(&error, "too_many_buckets_exception") => Ok(None),
            body => body.map(Some),
        };
        let Some(body) = self.client.retry(ask).map_err(reply::explain)? else { return Ok(None) };
        let reply = Reply::<Json>::whole(&body)?;
        Ok(Some((reply.total()?, reply.aggregations.unwrap_or_default())))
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

    /// With `uses_time`, the time field is checked even if the window has no bound.
    fn prepare(&self, search: &Search, reads_time: bool, uses_time: bool) -> Result<Prepared<'a>> {
        let time = (uses_time || !search.window.is_unbounded()).then(|| self.settings.time_field()).transpose()?;
        let timeless = self.timeless(search)?;
        let query = query::within(timeless.clone(), self.settings, search.window)?;
        let mapping = self.checked_mapping(search, &timeless, time, reads_time, Depth::EveryMatch)?;
        let ids = mapping.ids().filter(|column| column.is_doc_value());
        let query = ids.fold(query, |query, column| query::narrow(&query, query::exists(column.name)));
        Ok(Prepared { timed: reads_time.then_some(search.window), mapping, query })
    }

    fn send_ids(&self, search: &Search, sink: &Sink) -> Result<()> {
        let prepared = self.prepare(search, sink.step.is_some(), false)?;
        let request = prepared.hits_request(FIRST_PAGE, json!(["_doc"]));
        let body = self.fetch(|| self.search_request(&request).query(&prepared.hits_filter(None)))?;
        let first = Reply::<()>::whole(&body)?;
        let counts = Counts { matches: first.total()?, shards: first.shards() };
        if first.hits().len() as u64 == counts.matches {
            return prepared.deliver(first.hits(), &mut Batch::new(self.settings), sink);
        }
        if self.pack(&prepared, counts, sink)? { Ok(()) } else { self.scroll_slices(&prepared, counts, sink) }
    }
}

impl Engine for Elasticsearch<'_> {
    fn run(&self, search: &Search, collect: &Collect, sink: &Sink) -> Result<Collected> {
        let collected = || match collect {
            Collect::Ids => self.send_ids(search, sink).map(|()| Collected::Ids(None)),
            Collect::Scores | Collect::Top(_) | Collect::Page(..) => self.rank(search, collect, sink.cover),
            Collect::Counts(grouping) => self.count_groups(search, grouping).map(Collected::Counts),
            Collect::Cover(request) => {
                let query = query::within(self.timeless(search)?, self.settings, search.window)?;
                Collected::table(&self.find_cover(&query, request)?)
            }
            Collect::Summary { .. } | Collect::Suggestions => Err(unsupported(collect)),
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
