//! The best or the newest matches of the whole index, which are among the first of their segments.
//!
//! Once a segment has given as many as are wanted, the last of them is a *floor* for all others. It lets tantivy skip
//! blocks of postings whose scores are lower, and it skips whole segments whose times are.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Mutex;

use anyhow::Result;
use tantivy::columnar::MonotonicallyMappableToU64;
use tantivy::{DocId, Score, SegmentReader};

use super::best::Best;
use super::column::Column;
use super::cover::Covering;
use super::matches::Share;
use super::segment::{Segment, Words};
use super::{OpenIndex, query};
use crate::deadline::Deadline;
use crate::engine::{Collect, Collected, CoverRequest, Merit, Ranking, Search};
use crate::request::Order;
use crate::schema::{Kind, NANOS};

/// Sums of the same scores differ by less than this share, in whatever order they are added.
const ROUNDING: Score = 1e-5;

impl OpenIndex<'_> {
    /// The hits for `collect`, and their `cover` if one is asked for.
    pub(super) fn rank(
        &self,
        search: &Search,
        collect: &Collect,
        cover: Option<&CoverRequest>,
        deadline: Deadline,
    ) -> Result<Collected> {
        let mut ranking = Ranking::new(self.settings, collect);
        let (id, key) = (self.identifying(&self.settings.id)?, self.sharding_field()?);
        // A page is not dealt to the shards.
        let key = key.filter(|_| !matches!(collect, Collect::Page(..)));
        let Some(matches) = self.matches(search, ranking.order == Order::Best, deadline)? else {
            return Ok(Collected::Ranked(Vec::new(), None));
        };
        let (order, wanted, columns) = (ranking.order, ranking.wanted(), &self.packed.contents.columns);
        let mut segments = Vec::from_iter(self.searcher.segment_readers());
        let mut clocks = HashMap::new();
        if let Order::Newest(latest) = order {
            let (time, nanos) = (query::time_field(self.settings, columns)?, columns.get(NANOS).ok());
            for &reader in &segments {
                clocks.insert(reader.segment_id(), Clock { times: Words::open(reader, time)?, nanos, latest });
            }
            segments.sort_by_key(|reader| Reverse(clocks[&reader.segment_id()].ceiling()));
        }
        let shared_floor = Mutex::new(None);
        let found = matches.each(segments, |share| {
            let (floor, clock) = (*shared_floor.lock().unwrap(), clocks.get(&share.reader.segment_id()));
            let mut best = None;
            let mut offer = |document: DocId, merit: Merit| -> Result<Option<Merit>> {
                if best.is_none() {
                    best = Some(Best::new(Segment::open(share.reader, &id, key.as_deref())?, wanted));
                }
                let best = best.as_mut().expect("it was just opened");
                best.offer(document, merit);
                Ok(best.floor().max(floor))
            };
            match clock {
                Some(clock) if Some(clock.ceiling()) < floor => {}
                Some(clock) => clock.offer_newest(share, floor, &mut offer)?,
                None => self.offer_best(share, floor, &mut offer)?,
            }
            Ok(best.map(|mut best| {
                best.trim();
                let mut shared = shared_floor.lock().unwrap();
                *shared = best.floor().max(*shared);
                (share.reader.clone(), best.finish())
            }))
        })?;

        let (floor, mut origins) = (shared_floor.into_inner().unwrap(), HashMap::<_, Vec<_>>::new());
        let mut readers = Vec::new();
        for (reader, (segment, mut first)) in found.into_iter().flatten() {
            first.retain(|found| Some(found.extra.0) >= floor);
            segment.drain(&mut first, |id, key, (merit, document)| {
                if cover.is_some() {
                    let mut encoded = Vec::new();
                    self.settings.encode_id(id, &mut encoded)?;
                    origins.entry(encoded).or_default().push((readers.len(), document));
                }
                ranking.push(id, key, merit)
            })?;
            readers.push(reader);
        }
        let hits = ranking.finish();
        let mut chosen = Vec::from_iter(hits.iter().filter_map(|hit| origins.get(&hit.id)).flatten().copied());
        chosen.sort_unstable();
        let cover = cover.map(|request| {
            let (covering, mut all) = (Covering::new(self, request), Vec::new());
            for own in chosen.chunk_by(|a, b| a.0 == b.0) {
                let mut buckets = covering.buckets(&readers[own[0].0])?;
                buckets.iter_mut().for_each(|buckets| _ = buckets.extend(&Vec::from_iter(own.iter().map(|at| at.1))));
                all.extend(buckets);
            }
            covering.finish(all.iter())
        });
        Ok(Collected::Ranked(hits, cover.transpose()?))
    }

    /// `offer` takes a match, and gives the new floor.
    fn offer_best(
        &self,
        share: &Share,
        floor: Option<Merit>,
        offer: &mut impl FnMut(DocId, Merit) -> Result<Option<Merit>>,
    ) -> Result<()> {
        let margin = (1.0 - ROUNDING) / self.skew(share.reader)?;
        let threshold = |floor: Option<Merit>| floor.map_or(Score::MIN, |floor| (floor.score() * margin).next_down());
        let mut floor = Ok(floor);
        let first = threshold(floor.as_ref().ok().copied().flatten());
        share.matches.weight.for_each_pruning(first, share.reader, &mut |document, score| {
            let merit = Merit::of_score(score);
            if floor.as_ref().is_ok_and(|&floor| Some(merit) >= floor) && share.admits(document) {
                floor = offer(document, merit);
            }
            floor.as_ref().map_or(Score::MAX, |&floor| threshold(floor))
        })?;
        floor.map(drop)
    }

    /// By what factor a score can exceed the greatest that tantivy has noted for its block. It chose that document by the
    /// segment's average length of a text, and scores go by that of the whole index.
    fn skew(&self, segment: &SegmentReader) -> Result<Score> {
        let mut skew: f64 = 1.0;
        for column in self.packed.contents.columns.iter().filter(|column| column.kind == Kind::Text) {
            let average = |readers: &[SegmentReader]| -> Result<f64> {
                let words = readers.iter().map(|reader| Ok(reader.inverted_index(column.field)?.total_num_tokens()));
                let documents: u64 = readers.iter().map(|reader| u64::from(reader.max_doc())).sum();
                Ok(words.sum::<Result<u64>>()? as f64 / documents as f64)
            };
            let ratio = average(std::slice::from_ref(segment))? / average(self.searcher.segment_readers())?;
            if ratio > 0.0 {
                skew = skew.max(ratio).max(ratio.recip());
            }
        }
        Ok(skew as Score)
    }
}

/// The times of one segment.
struct Clock<'a> {
    times: Words,
    nanos: Option<Column<'a>>,
    /// The last millisecond that is asked for.
    latest: i64,
}

impl Clock<'_> {
    /// No match of the segment has a greater merit.
    fn ceiling(&self) -> Merit {
        merit(*self.times.extent().end(), 999)
    }

    fn offer_newest(
        &self,
        share: &Share,
        mut floor: Option<Merit>,
        offer: &mut impl FnMut(DocId, Merit) -> Result<Option<Merit>>,
    ) -> Result<()> {
        let (mut nanos, mut words, mut found) = (None, Vec::new(), Vec::new());
        share.for_each_block(|documents| {
            let may_count = |&(_, word): &(DocId, Option<u64>)| {
                Some(word.map_or(Merit::TIMELESS, |word| merit(word, 999))) >= floor
            };
            found.clear();
            if self.times.is_full() {
                self.times.read(documents, &mut words);
                found.extend(documents.iter().zip(&words).map(|(&at, &word)| (at, Some(word))).filter(may_count));
            } else {
                found.extend(documents.iter().map(|&at| (at, self.times.of(at).max())).filter(may_count));
            }
            if nanos.is_none() && !found.is_empty() {
                nanos = self.nanos.map(|column| Words::open(share.reader, column)).transpose()?;
            }
            // Later documents tend to be newer, and raise the floor sooner.
            for &(document, word) in found.iter().rev() {
                let nanos = nanos.as_ref().and_then(|nanos| nanos.of(document).next()).map_or(0, i64::from_u64);
                let merit = word.map_or(Merit::TIMELESS, |word| merit(word, nanos));
                if Some(merit) >= floor && merit.millis() <= self.latest {
                    floor = offer(document, merit)?;
                }
            }
            Ok(true)
        })
    }
}

fn merit(word: u64, nanos: i64) -> Merit {
    Merit::of_nanos(i128::from(i64::from_u64(word)) * 1000 + i128::from(nanos))
}
