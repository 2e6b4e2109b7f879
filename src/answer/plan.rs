//! From a request to a plan: the cache entry that answers it, and the searches that this entry is made of.
//!
//! Planning reads no file and no clock.

use std::ops::Range;

use crate::cache::{Holds, Key};
use crate::config::{Layout, Source};
use crate::request::{Collect, Request};
use crate::rows::Shape;
use crate::window::Window;

/// An entry, and those of its sections that are needed.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Wanted {
    pub(super) key: Key,
    pub(super) sections: Range<usize>,
}

/// The entries of the searches that an answer is made of, by searcher and then by time.
pub(super) struct Searches {
    pub(super) entries: Vec<Wanted>,
    /// The length in seconds of the time slices among them.
    pub(super) slice_len: Option<u32>,
}

pub(super) struct Planner<'a> {
    pub(super) source: &'a Source,
    pub(super) definition: u64,
    pub(super) request: &'a Request,
    /// In Unix seconds.
    pub(super) now: u32,
    /// Whether this host asks bridges, and so stores only what a request needs.
    pub(super) is_relayed: bool,
}

impl Planner<'_> {
    /// The entry that answers the request. That is the entry of its search, where one can be sent as it is.
    pub(super) fn answer(&self) -> Wanted {
        let Request { collect, shard, snapshot, .. } = self.request;
        let is_shared = matches!(self.source.layout(), Layout::Everywhere) || self.shape() == Shape::Table;
        let mut key = self.key(collect.clone(), Holds::Shard(if is_shared { 0 } else { *shard }));
        if self.is_relayed {
            key.snapshot = *snapshot;
            return Wanted { key, sections: 0..1 };
        }
        // An id that is placed by another field may lie in several sections, and must still come only once.
        let may_repeat = matches!(self.source.layout(), Layout::ByField(_)) && *shard == 0 && *collect == Collect::Ids;
        match <[Wanted; 1]>::try_from(self.searches().entries) {
            Ok([only]) if only.key.collect == *collect && !may_repeat => only,
            _ => Wanted { key, sections: 0..1 },
        }
    }

    /// Where a summary that was made on this host has left the snapshot with `digest`.
    pub(super) fn snapshot(&self, digest: u64) -> Wanted {
        let key = self.key(self.request.collect.of_engine(), Holds::Search { searcher: 0 });
        let sections = sections_of(self.shard(), self.source.snapshot_sections());
        Wanted { key: Key { snapshot: Some(digest), ..key }, sections }
    }

    pub(super) fn searches(&self) -> Searches {
        let (window, collect, shard) = (self.request.search.window, self.request.collect.of_engine(), self.shard());
        let (windows, slice_len) = match self.source.time_slice {
            // Only ids can be joined. The scores of different slices, for one, do not compare.
            Some(slice_len) if collect == Collect::Ids => window.slices(slice_len, self.now),
            _ => (vec![window], None),
        };
        let searchers = match (self.source.layout(), shard) {
            (Layout::PerShard, 0) => 1..=self.source.weights.len() as u32,
            (Layout::PerShard, _) => shard..=shard,
            _ => 0..=0,
        };
        let count = if collect == Collect::Scores { self.source.snapshot_sections() } else { self.source.sections() };
        let sections = match collect.shape(self.source.id_type()) {
            Shape::Table => 0..1,
            // The entry of a top has one more section, with the rows of all shards in order.
            _ if matches!(collect, Collect::Top(_)) && shard == 0 => count..count + 1,
            _ => sections_of(shard, count),
        };
        let entry = |searcher, window: Window| {
            let mut key = self.key(collect.clone(), Holds::Search { searcher });
            key.search.window = window;
            Wanted { key, sections: sections.clone() }
        };
        let entries = searchers.flat_map(|searcher| windows.iter().map(move |&window| entry(searcher, window)));
        Searches { entries: entries.collect(), slice_len }
    }

    fn key(&self, collect: Collect, holds: Holds) -> Key {
        let (source, search) = (self.source.name.clone(), self.request.search.clone());
        Key { source, definition: self.definition, search, collect, holds, snapshot: None }
    }

    fn shape(&self) -> Shape {
        self.request.collect.shape(self.source.id_type())
    }

    /// A table is about the matches of all shards.
    fn shard(&self) -> u32 {
        if self.shape() == Shape::Table { 0 } else { self.request.shard }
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
    use crate::request::Search;

    const BY_ID: &str = "url = 'http://engine'\nsharding_key = 'id'";
    const BY_FIELD: &str = "url = 'http://engine'\nsharding_key = 'u'\nsharding_field = { name = 'u', type = 'Int32' }";
    const PER_SHARD: &str = "url = 'http://engine-{shard}'";

    /// The plan for a source of three shards, as `HOLDS[sections]`, with what it is made of after `<-`.
    fn plan(keys: &str, shard: u32, change: impl Fn(&mut Request), is_relayed: bool) -> String {
        let common =
            "engine = 'quickwit'\nindex = 'i'\nid_type = 'UInt64'\nshard_weights = [1, 1, 1]\ntime_slice = '100s'";
        let config = Config::parse(&format!("[source.s]\n{common}\n{keys}"), "/c.toml".as_ref()).unwrap();
        let source = &config.source("s").unwrap();
        let mut request = source.request(Search::default(), Collect::Ids, shard, None);
        change(&mut request);
        let planner = Planner { source, definition: 0, request: &request, now: 1000, is_relayed };
        let name = |Wanted { key, sections }: &Wanted| match key.holds {
            Holds::Search { searcher: 0 } => format!("Search[{sections:?}]"),
            Holds::Search { searcher } => format!("Searcher({searcher})[{sections:?}]"),
            other => format!("{other:?}[{sections:?}]"),
        };
        match planner.answer() {
            answer if matches!(answer.key.holds, Holds::Search { .. }) => name(&answer),
            answer => format!(
                "{} <- {}",
                name(&answer),
                Vec::from_iter(planner.searches().entries.iter().map(name)).join(" ")
            ),
        }
    }

    #[test]
    fn one_search_is_read_directly_unless_its_sections_overlap() {
        assert_eq!(plan(BY_ID, 2, |_| (), false), "Search[1..2]");
        assert_eq!(plan(BY_ID, 0, |_| (), false), "Search[0..3]");
        assert_eq!(plan("url = 'http://engine'", 2, |_| (), false), "Search[0..1]");
        assert_eq!(plan(BY_FIELD, 0, |_| (), false), "Shard(0)[0..1] <- Search[0..3]");
    }

    #[test]
    fn a_window_is_a_union_of_slices_but_a_top_is_not() {
        let window = |request: &mut Request| request.search.window = Window { since: 150, until: 300 };
        assert_eq!(plan(BY_ID, 3, window, false), "Shard(3)[0..1] <- Search[2..3] Search[2..3]");
        let top = |request: &mut Request| {
            window(request);
            request.collect = Collect::Top(5);
        };
        assert_eq!([1, 0].map(|shard| plan(BY_ID, shard, top, false)), ["Search[0..1]", "Search[3..4]"]);
    }

    #[test]
    fn a_shard_asks_its_own_searcher_and_shard_0_asks_all() {
        assert_eq!(plan(PER_SHARD, 2, |_| (), false), "Searcher(2)[0..1]");
        let all = "Shard(0)[0..1] <- Searcher(1)[0..1] Searcher(2)[0..1] Searcher(3)[0..1]";
        assert_eq!(plan(PER_SHARD, 0, |_| (), false), all);
    }

    #[test]
    fn a_host_with_bridges_stores_only_its_shards_rows() {
        assert_eq!(plan(BY_ID, 2, |_| (), true), "Shard(2)[0..1] <- Search[1..2]");
    }

    #[test]
    fn a_summary_is_made_of_the_ids_of_all_shards() {
        let summary = |request: &mut Request| request.collect = Collect::Summary { scored: false };
        assert_eq!(
            [false, true].map(|relayed| plan(BY_ID, 2, summary, relayed)),
            ["Shard(0)[0..1] <- Search[0..3]"; 2]
        );
    }
}
