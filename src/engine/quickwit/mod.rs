//! Quickwit 0.8 and 0.9: the choice of how to get a search's ids, and the requests that all ways of doing so share.
//!
//! From fastest to slowest, the ways are 0.8's [`stream`], [`terms`] aggregations, and a scroll over [`hits`].

mod counts;
mod cover;
mod cuts;
mod explanation;
mod fields;
mod followed;
mod hits;
mod mapping;
mod portable;
mod pruning;
mod reply;
mod scope;
mod splits;
mod stream;
mod terms;
mod words;
mod writer;

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use serde::{Deserialize, Serialize};

use self::fields::Fields;
use self::mapping::{Column, FieldType, Index};
use self::scope::Scope;
pub(super) use self::writer::QuickwitWriter;
use super::document::Role;
use super::{Collect, Collected, Description, Endpoint, Engine, Ranking, Search, Settings, Sink, unsupported};
use crate::deadline::Deadline;
use crate::http::{Client, Refusal};
use crate::id::IdType;
use crate::parallel;
use crate::query::{Explanation, doubt};
use crate::request::Order;
use crate::window::Window;

/// How many indexes are searched at once, and how many requests each has in flight.
const PARALLEL: usize = 4;
/// What a request costs the server, counted in ids that it could have aggregated, or scrolled, instead.
const REQUEST_IN_TERMS: u64 = 1400;
const REQUEST_IN_HITS: u64 = 40;
/// This many ids, each with a sharding value of its own, fit the least `grpc.max_message_size` that Quickwit takes.
const FITS_ANY_MESSAGE: u64 = 40_000;

pub(super) struct Quickwit<'a> {
    settings: &'a Settings,
    endpoint: &'a Endpoint,
    client: Client,
}

impl<'a> Quickwit<'a> {
    pub(super) fn new(settings: &'a Settings, endpoint: &'a Endpoint, deadline: Deadline) -> Result<Self> {
        Ok(Self { settings, endpoint, client: Client::new(&endpoint.url()?, &endpoint.access, deadline)? })
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        self.client.request(method, &[&["api", "v1"], path].concat())
    }

    /// The indexes that the source names. A search would take a pattern that matches none for an empty answer.
    fn indexes(&self) -> Result<Vec<Index>> {
        let patterns = &self.endpoint.index;
        let request = self.request(Method::GET, &["indexes"]).query(&[("index_id_patterns", patterns)]);
        let indexes = Index::read_all(&self.client.bytes(request)?)?;
        for name in patterns.split(',').filter(|name| !name.contains('*') && !name.starts_with('-')) {
            ensure!(indexes.iter().any(|index| index.name == name), "Quickwit has no index `{name}`");
        }
        ensure!(!indexes.is_empty(), "no index of Quickwit matches `{patterns}`");
        Ok(indexes)
    }

    /// A search through the `_elastic` API, the only one that joins a query and its filters as a tree.
    fn elastic(&self, index: &str, parameters: &[(&str, &str)], body: &impl Serialize) -> Result<Vec<u8>> {
        // Quickwit names a lost split only if partial results are forbidden, but 0.9 refuses that for a scroll.
        // There the reply's count of failed splits shows the loss.
        let may_be_partial = parameters.iter().any(|(name, _)| *name == "scroll");
        self.client.retry(|| {
            let request = self.request(Method::POST, &["_elastic", index, "_search"]).json(body);
            self.client.bytes(request.query(&[("allow_partial_search_results", may_be_partial)]).query(parameters))
        })
    }

    /// The columns that are read from each match: the id's, and then the sharding field's if `scope` wants it.
    fn columns<'s>(&self, scope: &Scope<'s>) -> Result<Vec<(Role, IdType, &'s Column)>> {
        let wanted = self.settings.columns().filter(|(role, ..)| role.is_id() || scope.key.is_some());
        let find = |(role, name, id_type): (Role, _, _)| {
            let setting = if role.is_id() { "id_field" } else { "sharding_field" };
            Ok((role, id_type, scope.index.column_of_type(name, id_type, setting)?))
        };
        wanted.map(find).collect()
    }

    fn search_index(&self, scope: &Scope, sink: &Sink) -> Result<()> {
        let columns = self.columns(scope)?;
        let reason = "looking for values of 255 bytes or more, which a fast field omits";
        for &(role, id_type, column) in &columns {
            if column.may_omit(id_type) && column.is_array {
                return self.scroll(scope, sink).context(reason);
            }
            // Addresses are not cut into ranges, and a histogram would move a day's last nanoseconds into the next.
            if role.is_id() && column.field_type == FieldType::Ip || column.has_nanoseconds {
                return self.scroll(scope, sink);
            }
            if role.is_id() && column.may_omit(id_type) && self.count(&scope.lacking(column))? > 0 {
                self.scroll(&scope.lacking(column), sink).context(reason)?;
            }
        }
        self.fast_values(scope, sink)?;
        // Grouping by the sharding field passes over the documents that lack a column of it.
        let mut keys = columns.iter().filter(|(role, ..)| role.is_key());
        keys.try_for_each(|(.., key)| self.fast_values(&Scope { key: None, ..scope.lacking(key) }, sink))
    }

    fn fast_values(&self, scope: &Scope, sink: &Sink) -> Result<()> {
        let has_tuple = self.columns(scope)?.iter().any(|(role, ..)| matches!(role, Role::Id(1) | Role::Key(1)));
        if has_tuple || !stream::serves(scope) {
            return self.terms(scope, &self.survey(scope)?, sink);
        }
        if scope.step.is_none() {
            return self.stream_in_pieces(scope, sink);
        }
        // A stream gives no times, so each slice needs a request of its own. That pays only if slices have many ids.
        let survey = self.survey(scope)?;
        match (survey.count / scope.slices().len().max(1) as u64, survey.has_exact_terms()) {
            (..REQUEST_IN_TERMS, true) => self.terms(scope, &survey, sink),
            (..REQUEST_IN_HITS, false) if scope.id.stored => self.scroll(scope, sink),
            _ => self.stream_in_pieces(scope, sink),
        }
    }

    /// The nodes of a cluster pass a split's ids on in one gRPC message, and drop the stream if that is too long. So a
    /// large stream that keeps breaking is asked for again in ranges of the id.
    fn stream_in_pieces(&self, scope: &Scope, sink: &Sink) -> Result<()> {
        let Err(error) = self.stream(scope, sink) else { return Ok(()) };
        let may_be_too_long = error.is::<stream::CutOff>() && !error.is::<Refusal>();
        let survey = (may_be_too_long && scope.id.has_plain_name()).then(|| self.survey(scope).ok()).flatten();
        let pieces = survey.filter(|survey| survey.count > FITS_ANY_MESSAGE).map(|survey| survey.divide(scope, 8));
        match pieces.filter(|pieces| pieces.len() > 1) {
            Some(pieces) => parallel::map(PARALLEL, pieces, |piece| self.stream_in_pieces(&piece, sink)).map(drop),
            None => Err(error),
        }
    }

    fn send_ids(&self, search: &Search, sink: &Sink) -> Result<()> {
        let indexes = self.client.retry(|| self.indexes())?;
        let mut scopes = Vec::new();
        for index in &indexes {
            let scope = Scope { step: sink.step, ..Scope::new(self.settings, index, search)? };
            match scope.time {
                // Histograms compute with doubles, which would move a slice's last nanoseconds into the next.
                Some(time) if time.has_nanoseconds => scopes.extend(scope.slices()),
                _ => scopes.push(scope),
            }
        }
        parallel::map(PARALLEL, scopes, |scope| self.search_index(&scope, sink))?;
        indexes.iter().try_for_each(|index| self.check_doubts(index, search))
    }

    /// Fails if the answer depends on a part of a row that the index does not hold. It follows the search, so that it
    /// sees each document that the search saw.
    fn check_doubts(&self, index: &Index, search: &Search) -> Result<()> {
        let fields = Fields::of(index)?;
        let Some(asked) = self.settings.question(search)?.filter(|_| fields.has_flags()) else { return Ok(()) };
        let filter = self.settings.filter_question(search, |_| Ok(None))?;
        let scope = Scope { filter: None, ..Scope::new(self.settings, index, search)? };
        doubt::check(&fields, &asked, filter.as_ref(), |clause| {
            Ok(self.count(&Scope { asked: clause.into(), ..scope.clone() })? > 0)
        })
    }

    fn rank(&self, search: &Search, ranking: &mut Ranking) -> Result<()> {
        let indexes = self.client.retry(|| self.indexes())?;
        let scopes = indexes.iter().map(|index| Scope::new(self.settings, index, search));
        let scopes = scopes.collect::<Result<Vec<_>>>()?;
        let is_alike =
            |scope: &Scope| (scope.id, scope.time, scope.query()) == (scopes[0].id, scopes[0].time, scopes[0].query());
        ensure!(
            scopes.iter().all(is_alike),
            "to be ranked together, indexes must map the id and the time alike, and the fields of the query too"
        );
        let time = matches!(ranking.order, Order::Newest(_)).then_some(self.settings.time_field.as_deref());
        let times = indexes.iter().map(|index| time.map(|time| index.times(time)).transpose());
        let times = times.collect::<Result<Vec<_>>>()?;
        ensure!(times.iter().all(|time| *time == times[0]), "to be sorted together, indexes must map the time alike");
        self.first_hits(&scopes[0], times[0], ranking)?;
        indexes.iter().try_for_each(|index| self.check_doubts(index, search))
    }
}

impl Engine for Quickwit<'_> {
    fn run(&self, search: &Search, collect: &Collect, sink: &Sink) -> Result<Collected> {
        match collect {
            Collect::Ids => self.send_ids(search, sink).map(|()| Collected::Ids(None)),
            Collect::Scores | Collect::Top(_) | Collect::Page(..) => {
                let hits = Ranking::collect(self.settings, collect, |ranking| self.rank(search, ranking))?;
                Ok(Collected::Ranked(hits, None))
            }
            Collect::Counts(grouping) => self.count_groups(search, grouping).map(Collected::Counts),
            Collect::Cover(request) => Collected::table(&self.find_cover(search, request)?),
            Collect::Summary { .. } | Collect::Suggestions => Err(unsupported(collect)),
        }
    }

    fn versions(&self, windows: &[Window]) -> Result<Option<Vec<u64>>> {
        let each = parallel::map(PARALLEL, self.indexes()?, |index| self.split_sums(&index, windows))?;
        let total = |window| each.iter().fold(0u64, |total, sums: &Vec<u64>| total.wrapping_add(sums[window]));
        Ok(Some((0..windows.len()).map(total).collect()))
    }

    fn can_collect(&self, collect: &Collect) -> Result<()> {
        let Collect::Cover(request) = collect else { return Ok(()) };
        self.client.retry(|| self.indexes())?.iter().try_for_each(|index| index.check_cover(request).map(drop))
    }

    fn followed(&self) -> Result<Option<super::Followed>> {
        followed::watermarks(&self.client, &self.endpoint.index)
    }

    fn explain(&self, search: &Search) -> Result<Explanation> {
        let indexes = self.client.retry(|| self.indexes())?;
        Scope::new(self.settings, &indexes[0], search)?.explanation(self.settings)
    }

    fn describe(&self) -> Result<Description> {
        #[derive(Deserialize)]
        struct Version {
            build: Build,
        }
        #[derive(Deserialize)]
        struct Build {
            cargo_pkg_version: String,
        }
        let body = self.client.retry(|| self.client.bytes(self.request(Method::GET, &["version"])))?;
        let version: Version = reply::parse(&body)?;
        let indexes = self.client.retry(|| self.indexes())?;
        let ids =
            indexes.iter().flat_map(|index| self.settings.id.columns().map(|(name, _)| index.ids(name, "id_field")));
        let id = ids.collect::<Result<Vec<_>>>()?[0];
        Ok(Description {
            version: format!("Quickwit {}", version.build.cargo_pkg_version),
            id_mapping: id.mapping.clone(),
            id_types: id.id_types(),
        })
    }
}
