//! Counting the matches of the whole index.
//!
//! A segment never changes but by removals. So the groups of each one that lies wholly in the window are left in a *memo*,
//! and a dashboard that is refreshed counts only the new segments, and those at the edges of its window.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tantivy::SegmentReader;

use super::{OpenIndex, QUERY_REVISION, groups, query};
use crate::deadline::Deadline;
use crate::engine::{Counts, Group, Search, Sink};
use crate::request::Grouping;

/// A memo is written only if it saves this much, and this much more for each group that it has to hold.
const WORTH: (Duration, Duration) = (Duration::from_millis(2), Duration::from_nanos(500));

/// By the [name] of a segment.
#[derive(Default, Serialize, Deserialize)]
struct Memo(BTreeMap<String, Vec<(Group, u64)>>);

fn name(segment: &SegmentReader) -> String {
    format!("{} {} {QUERY_REVISION}", segment.segment_id().uuid_string(), segment.num_deleted_docs())
}

impl OpenIndex<'_> {
    pub(super) fn count(
        &self,
        search: &Search,
        grouping: &Grouping,
        sink: &Sink,
        deadline: Deadline,
    ) -> Result<Counts> {
        let (mut counts, columns) = (Counts::default(), &self.packed.contents.columns);
        let Some(matches) = self.matches(search, false, deadline)? else { return Ok(counts) };
        let by = grouping.by.iter().map(|name| query::named(columns, name, &search.rule).and_then(groups::check));
        let by = by.collect::<Result<Vec<_>>>()?;
        let time = (grouping.seconds > 0).then(|| query::time_field(self.settings, columns)).transpose()?;

        let mut stored = sink.memo.map(|memo| memo.lock().unwrap());
        let Memo(mut memo) = stored.as_ref().and_then(|text| serde_json::from_slice(text).ok()).unwrap_or_default();
        let counted = matches.each(self.searcher.segment_readers(), |share| {
            let (name, began) = (share.is_whole().then(|| name(share.reader)), Instant::now());
            if let Some(known) = name.as_ref().and_then(|name| memo.get(name)) {
                return Ok((known.clone(), None));
            }
            let groups = groups::count(share, &by, time.map(|time| (time, grouping.seconds)))?;
            Ok((groups, name.map(|name| (name, began.elapsed()))))
        })?;
        let saved: Duration = counted.iter().filter_map(|(_, new)| Some(new.as_ref()?.1)).sum();
        let size = counted.iter().map(|(groups, _)| groups.len() as u32).sum();
        if let Some(stored) = stored.as_mut().filter(|_| saved > WORTH.0 + WORTH.1 * size) {
            let live = Vec::from_iter(self.searcher.segment_readers().iter().map(name));
            memo.retain(|name, _| live.contains(name));
            memo.extend(counted.iter().filter_map(|(groups, new)| Some((new.as_ref()?.0.clone(), groups.clone()))));
            **stored = serde_json::to_vec(&Memo(memo))?;
        }
        counts.add_all(counted.into_iter().flat_map(|(groups, _)| groups)).map(|()| counts)
    }
}
