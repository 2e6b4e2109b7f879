//! From a request to a plan: the cache entry that answers it, and how to make that entry if it is missing.
//!
//! Planning reads no file and no clock.

use std::ops::Range;

use crate::cache::{Key, Part};
use crate::config::{Layout, Source};
use crate::request::{Delivery, Question, Request, RequestKind};
use crate::window::Window;

/// An entry, and those of its sections that are needed.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Target {
    pub(super) key: Key,
    pub(super) sections: Range<usize>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Plan {
    pub(super) target: Target,
    pub(super) recipe: Recipe,
}

/// How an entry is made.
#[derive(Debug, PartialEq)]
pub(super) enum Recipe {
    /// Ask the engine.
    Search,
    /// Join these searches into one section.
    Union(Searches),
    /// Join these searches into a section for each shard.
    Snapshot(Searches),
    /// Make a snapshot of these searches, and describe it.
    Ticket(Searches),
    /// Ask a bridge. If none answers, follow the other plan.
    Relay(Box<Plan>),
}

/// The entries of the searches that an answer is made of, by searcher and then by time.
#[derive(Debug, PartialEq)]
pub(super) struct Searches {
    pub(super) targets: Vec<Target>,
    /// The length in seconds of the time slices among them.
    pub(super) slice_len: Option<u32>,
}

pub(super) struct Planner<'a> {
    pub(super) source: &'a Source,
    pub(super) definition: u64,
    pub(super) request: &'a Request,
    /// In Unix seconds.
    pub(super) now: u32,
}

impl Planner<'_> {
    /// The plan of a host that asks bridges. Its entry holds only what this request needs.
    pub(super) fn relayed(&self) -> Plan {
        let key = match self.request.delivery {
            Delivery::Rows => self.key(Part::Relayed(self.shard())),
            Delivery::Ticket => self.key(Part::RelayedTicket),
            Delivery::Snapshot(token) => self.snapshot_key(Part::RelayedSnapshot(token, self.request.shard)),
        };
        Plan { target: Target { key, sections: 0..1 }, recipe: Recipe::Relay(self.local().into()) }
    }

    /// The plan of a host that asks the engine.
    pub(super) fn local(&self) -> Plan {
        let mut searches = self.searches();
        let only_section = |part| Target { key: self.key(part), sections: 0..1 };
        // An id that is placed by another field may lie in several sections, and must still come only once.
        let sections_overlap = matches!(self.source.layout(), Layout::ByField(_))
            && self.request.shard == 0
            && self.request.question.kind == RequestKind::Ids;
        match self.request.delivery {
            Delivery::Rows if searches.targets.len() == 1 && !sections_overlap => {
                Plan { target: searches.targets.remove(0), recipe: Recipe::Search }
            }
            Delivery::Rows => Plan { target: only_section(Part::Union(self.shard())), recipe: Recipe::Union(searches) },
            Delivery::Ticket => Plan { target: only_section(Part::Ticket), recipe: Recipe::Ticket(searches) },
            Delivery::Snapshot(token) => {
                let sections = sections_of(self.request.shard, self.source.snapshot_sections());
                let target = Target { key: self.snapshot_key(Part::Snapshot(token)), sections };
                Plan { target, recipe: Recipe::Snapshot(searches) }
            }
        }
    }

    pub(super) fn searches(&self) -> Searches {
        let Question { window, kind, .. } = self.request.question;
        // A snapshot is made for all shards at once.
        let shard = if self.request.delivery == Delivery::Rows { self.request.shard } else { 0 };
        let (windows, slice_len) = match self.source.time_slice {
            // Scores of different slices do not compare.
            Some(slice_len) if kind == RequestKind::Ids => window.slices(slice_len, self.now),
            _ => (vec![window], None),
        };
        let searchers = match (self.source.layout(), shard) {
            (Layout::PerShard, 0) => (1..=self.source.weights.len() as u32).map(Part::Searcher).collect(),
            (Layout::PerShard, _) => vec![Part::Searcher(shard)],
            _ => vec![Part::Search],
        };
        let count = self.source.sections();
        let sections = match kind {
            // The entry of a top has one more section, with the rows of all shards in order.
            RequestKind::Top(_) if shard == 0 => count..count + 1,
            _ => sections_of(shard, count),
        };
        let target = |part, window: Window| {
            let mut key = self.key(part);
            key.question.window = window;
            Target { key, sections: sections.clone() }
        };
        let targets = searchers.into_iter().flat_map(|part| windows.iter().map(move |&window| target(part, window)));
        Searches { targets: targets.collect(), slice_len }
    }

    /// A snapshot is found by its token alone, since most lookups are not told the query.
    pub(super) fn snapshot_key(&self, part: Part) -> Key {
        Key { question: Question { kind: self.request.question.kind, ..Question::default() }, ..self.key(part) }
    }

    fn key(&self, part: Part) -> Key {
        let (source, question) = (self.source.name.clone(), self.request.question.clone());
        Key { source, definition: self.definition, question, part }
    }

    /// Where every shard gets every id, they all share the entry of shard 0.
    fn shard(&self) -> u32 {
        if matches!(self.source.layout(), Layout::Everywhere) { 0 } else { self.request.shard }
    }
}

/// Which of an entry's `count` sections hold the rows of `shard`.
fn sections_of(shard: u32, count: usize) -> Range<usize> {
    if shard == 0 || count == 1 { 0..count } else { shard as usize - 1..shard as usize }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    const BY_ID: &str = "url = 'http://engine'\nsharding_key = 'id'";
    const BY_FIELD: &str = "url = 'http://engine'\nsharding_key = 'u'\nsharding_field = { name = 'u', type = 'Int32' }";
    const PER_SHARD: &str = "url = 'http://engine-{shard}'";

    /// The plan for a source of three shards, as `PART[sections]`, with what it is made of after `<-`.
    fn plan(keys: &str, shard: u32, change: impl Fn(&mut Request), through_bridge: bool) -> String {
        let common =
            "engine = 'quickwit'\nindex = 'i'\nid_type = 'UInt64'\nshard_weights = [1, 1, 1]\ntime_slice = '100s'";
        let config = Config::parse(&format!("[source.s]\n{common}\n{keys}"), "/c.toml".as_ref()).unwrap();
        let source = &config.source("s").unwrap();
        let mut request = source.request(Question::default(), shard, None);
        change(&mut request);
        let planner = Planner { source, definition: 0, request: &request, now: 1000 };
        outline(&if through_bridge { planner.relayed() } else { planner.local() })
    }

    fn outline(plan: &Plan) -> String {
        let name = |Target { key, sections }: &Target| format!("{:?}[{sections:?}]", key.part);
        let parts = match &plan.recipe {
            Recipe::Search => return name(&plan.target),
            Recipe::Relay(fallback) => outline(fallback),
            Recipe::Union(searches) | Recipe::Snapshot(searches) | Recipe::Ticket(searches) => {
                searches.targets.iter().map(name).collect::<Vec<_>>().join(" ")
            }
        };
        format!("{} <- {parts}", name(&plan.target))
    }

    #[test]
    fn one_search_is_read_directly_unless_its_sections_overlap() {
        assert_eq!(plan(BY_ID, 2, |_| (), false), "Search[1..2]");
        assert_eq!(plan(BY_ID, 0, |_| (), false), "Search[0..3]");
        assert_eq!(plan("url = 'http://engine'", 2, |_| (), false), "Search[0..1]");
        assert_eq!(plan(BY_FIELD, 0, |_| (), false), "Union(0)[0..1] <- Search[0..3]");
    }

    #[test]
    fn a_window_is_a_union_of_slices_but_a_top_is_not() {
        let window = |request: &mut Request| request.question.window = Window { since: 150, until: 300 };
        assert_eq!(plan(BY_ID, 3, window, false), "Union(3)[0..1] <- Search[2..3] Search[2..3]");
        let top = |request: &mut Request| {
            window(request);
            request.question.kind = RequestKind::Top(5);
        };
        assert_eq!([1, 0].map(|shard| plan(BY_ID, shard, top, false)), ["Search[0..1]", "Search[3..4]"]);
    }

    #[test]
    fn a_shard_asks_its_own_searcher_and_shard_0_asks_all() {
        assert_eq!(plan(PER_SHARD, 2, |_| (), false), "Searcher(2)[0..1]");
        let all = "Union(0)[0..1] <- Searcher(1)[0..1] Searcher(2)[0..1] Searcher(3)[0..1]";
        assert_eq!(plan(PER_SHARD, 0, |_| (), false), all);
    }

    #[test]
    fn a_relay_falls_back_on_the_local_plan() {
        assert_eq!(plan(BY_ID, 2, |_| (), true), "Relayed(2)[0..1] <- Search[1..2]");
        let snapshot = |request: &mut Request| request.delivery = Delivery::Snapshot(7);
        assert_eq!(plan(BY_ID, 2, snapshot, true), "RelayedSnapshot(7, 2)[0..1] <- Snapshot(7)[1..2] <- Search[0..3]");
    }
}
