//! Summaries: short descriptions of answers, from which ClickHouse can plan a query without fetching every id.
//!
//! A summary of a few matches lists their ids. For more, the answer is kept as a snapshot, which later requests can name
//! by its digest, and the summary says only roughly where the matches lie.

mod cover;
mod range;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};

pub(crate) use self::cover::Cells;
pub(super) use self::cover::{cover_of, finest_cover};
pub(crate) use self::range::widest_id_range;
use super::call::Call;
use super::claims::Claim;
use super::join;
use super::output::Answer;
use super::plan::Searches;
use crate::cache::{Holds, Meta, Stamp, Turn};
use crate::engine::Cover;
use crate::id::set;
use crate::log;
use crate::request::{Collect, CoverRequest};

/// The most ids, and bytes of them, that a summary lists. Each costs ClickHouse some microseconds of planning.
const MAX_LISTED: u64 = 2048;
const MAX_LISTED_BYTES: u64 = 128 << 10;

/// The answer's digest and its age are those of the entry that holds the summary. The default rules no row out.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    /// No fewer than the matches.
    pub(crate) count: Option<u64>,
    /// Every id, in Base64, if they are few.
    listed: Option<String>,
    /// The least and the greatest id, if they are integers and are not listed.
    pub(crate) id_range: Option<(i128, i128)>,
    pub(crate) cover: Option<Cells>,
    /// Whether no search was made, and no filter is to test any row.
    #[serde(skip)]
    pub(crate) admits_all: bool,
}

impl Summary {
    pub(crate) fn read(answer: &Answer) -> Result<Self> {
        serde_json::from_slice(answer.table()).context("cannot read an answer's summary")
    }

    pub(crate) fn admitting_all() -> Self {
        Self { listed: Some(String::new()), admits_all: true, ..Self::default() }
    }

    pub(crate) fn is_listed(&self) -> bool {
        self.listed.is_some()
    }

    /// The ids that it lists, encoded and end to end.
    pub(crate) fn listed_ids(&self) -> Result<Vec<u8>> {
        Ok(BASE64_STANDARD.decode(self.listed.as_deref().unwrap_or_default())?)
    }
}

/// The first cover that the request's summary will ask for, if it needs one.
pub(super) fn wanted_cover(call: &Call) -> Option<CoverRequest> {
    finest_cover(&call.source).filter(|_| call.request.collect == Collect::Summary { scored: false })
}

/// Fills `claim` with the summary of the `answers` to `searches`. `found` is the finest cover, if it is known already.
pub(super) fn fill(
    call: &Call,
    searches: &Searches,
    answers: &[Answer],
    found: Option<Cover>,
    claim: &mut Claim,
) -> Result<()> {
    let (meta, stamp) = join::sum_up(call, answers)?;
    let (id_type, has_only_ids) = (call.source.id_type(), call.request.collect.of_engine() == Collect::Ids);
    let runs: Vec<&[u8]> = answers.iter().flat_map(|answer| &answer.rows).map(|rows| &rows.bytes[..]).collect();
    let mut summary = Summary { count: Some(meta.whole.ids), ..Summary::default() };
    if has_only_ids && meta.whole.ids <= MAX_LISTED && meta.whole.bytes <= MAX_LISTED_BYTES {
        let mut ids = runs.concat();
        set::sort(id_type, &mut ids);
        summary.listed = Some(BASE64_STANDARD.encode(ids));
    } else {
        keep_snapshot(call, searches, answers, meta, stamp)?;
        summary.id_range = has_only_ids.then(|| range::id_range(id_type, &runs)).flatten();
    }
    if meta.whole.ids > 0 && wanted_cover(call).is_some() {
        let warn = |error: anyhow::Error| {
            log::warn(&error.context("a search goes without its cover, and reads the whole table"))
        };
        summary.cover = cover(call, found).map_err(warn).unwrap_or_default();
    }
    join::table(call, answers, &summary, claim)
}

/// The engine's index is no older than it was for the ids, so each of those that still matches is covered.
fn cover(call: &Call, mut found: Option<Cover>) -> Result<Option<Cells>> {
    let _permit = call.host.cache.search_permit(call.host.limits.searches.get(), call.deadline)?;
    cover_of(&call.source, |request| {
        let ask = |settings| (call.host.connect)(&settings, call.deadline)?.cover(&call.request.search, request);
        found.take().map_or_else(|| call.source.searchers().map(ask).collect(), |cover| Ok(vec![cover]))
    })
}

/// The answer to a single search only gets a second name. Several are joined, unless that has been done before.
fn keep_snapshot(call: &Call, searches: &Searches, answers: &[Answer], meta: Meta, stamp: Stamp) -> Result<()> {
    let (cache, key) = (&call.host.cache, call.planner().snapshot(meta.digest).key);
    let is_kept = match &searches.entries[..] {
        [only]
            if only.key.holds == (Holds::Search { searcher: 0 })
                && only.sections.len() == call.source.snapshot_sections() =>
        {
            cache.keep_as_snapshot(&only.key, meta.digest)
        }
        _ => cache.find(&key).inspect(|entry| entry.touch()).is_some(),
    };
    // Whoever holds the claim is writing this very answer.
    if !is_kept && let Turn::Fill(draft) = cache.claim(&key)? {
        join::write_by_shard(call, answers, &draft)?;
        draft.publish(meta, stamp, true)?;
    }
    Ok(())
}
