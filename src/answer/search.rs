//! Filling entries from the engine.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};

use super::call::Call;
use super::claims::Claim;
use super::router::{self, Router};
use super::sorter::Sorter;
use super::{counts, lag, page};
use crate::cache::{Holds, Meta, Size, Stamp};
use crate::engine::{Batch, Collected, Cover, Engine, Hit, Sink};
use crate::id::set;
use crate::parallel;
use crate::request::{Collect, CoverRequest, MAX_SCORED, Search};
use crate::rows::Shape;
use crate::window::Window;

/// How many of one request's searchers, and of the gaps in its window, are searched at once.
const PARALLEL: usize = 4;

/// Fills `claims`, which are in the order of their searchers and then of time. `cover` may be given with a single claim,
/// and is returned if the engine has found it on the way.
pub(super) fn fill(
    call: &Call,
    claims: &mut [Claim],
    slice_len: Option<u32>,
    cover: Option<&CoverRequest>,
) -> Result<Option<Cover>> {
    let by_searcher = claims.chunk_by_mut(|a, b| a.wanted.key.holds == b.wanted.key.holds);
    let filled = parallel::map(PARALLEL, by_searcher, |claims| {
        let Holds::Search { searcher: number } = claims[0].wanted.key.holds else { unreachable!("these are searches") };
        let settings = call.source.engine.for_shard(number);
        let engine = (call.host.connect)(&settings, call.deadline)?;
        let current_until = lag::current_until(call, &*engine)?;
        Searcher { call, engine: &*engine, number, slice_len, cover, current_until }.fill(claims)
    });
    filled.map(first).with_context(|| format!("source `{}`", call.source.name))
}

fn first(covers: Vec<Option<Cover>>) -> Option<Cover> {
    covers.into_iter().next().flatten()
}

/// One engine at work for one call.
struct Searcher<'a> {
    call: &'a Call,
    engine: &'a dyn Engine,
    /// The shard whose own index this is, or 0.
    number: u32,
    slice_len: Option<u32>,
    cover: Option<&'a CoverRequest>,
    current_until: Option<SystemTime>,
}

impl Searcher<'_> {
    fn fill(&self, claims: &mut [Claim]) -> Result<Option<Cover>> {
        // The stamp is taken before the versions are, so that they hold for its moment or a later one.
        let stamp = self.stamp();
        let versions = self.versions(claims);
        for (claim, version) in claims.iter_mut().zip(&versions) {
            version.inspect(|&version| claim.renew(self.call, version, stamp));
        }
        // Slices that follow each other are one search. An open end has no slice to sort its documents into.
        let is_slice = |claim: &Claim| {
            let Window { since, until } = window(claim);
            claim.is_unanswered()
                && self.slice_len.is_some_and(|len| since != 0 && until > since && since / len == (until - 1) / len)
        };
        let mut versions = &versions[..];
        let runs = claims.chunk_by_mut(|a, b| is_slice(a) && is_slice(b) && window(a).until == window(b).since);
        let runs = runs.map(|run| (versions.split_off(..run.len()).expect("a version per claim"), run));
        let runs = runs.filter(|(_, run)| run[0].is_unanswered());
        parallel::map(PARALLEL, runs, |(versions, run)| self.search(run, versions)).map(first)
    }

    /// An answer is used for `ttl` after its stamp. So on a followed source it never lags by more than `ttl` and
    /// `max_lag` together, wherever it travels. Without a lag, it is known to have the changes from before the call.
    fn stamp(&self) -> Stamp {
        let now = if self.call.source.checks_table() { self.call.started } else { SystemTime::now() };
        Stamp::at(self.current_until.map_or(now, |limit| limit.min(now)))
    }

    /// The engine's version of each claim's window, where it tells.
    fn versions(&self, claims: &[Claim]) -> Vec<Option<u64>> {
        // An answer that is made of a later version than this one is just as right for whoever asks for this one.
        if let Some(&version) = self.call.current_version.get() {
            return vec![Some(version); claims.len()];
        }
        let windows: Vec<Window> = claims.iter().map(window).collect();
        // A listing that fails only costs a search, and that will name any real trouble.
        match self.engine.versions(&windows) {
            Ok(Some(versions)) if versions.len() == claims.len() => versions.into_iter().map(Some).collect(),
            _ => vec![None; claims.len()],
        }
    }

    /// Fills `run`, claims whose windows follow each other, by one search. `before` are their versions.
    fn search(&self, run: &mut [Claim], before: &[Option<u64>]) -> Result<Option<Cover>> {
        let Self { call, .. } = self;
        let permit = call.host.cache.search_permit(call.host.limits.searches.get(), call.deadline)?;
        call.count(|counts| (counts.misses, counts.searches) = (counts.misses + 1, counts.searches + 1));
        let began = SystemTime::now();
        let (sizes, cover) = self.collect(run)?;
        drop(permit);
        call.count(|counts| counts.bytes_fetched += sizes.iter().map(|size| size.bytes).sum::<u64>());

        // An index that changed during the search may have been seen in either state.
        let after = if before[0].is_some() { self.versions(run) } else { before.to_vec() };
        let stamp = self.stamp();
        for (index, claim) in run.iter_mut().enumerate() {
            let version = before[index].filter(|_| before[index] == after[index]);
            let end = window(claim).end().map(|until| UNIX_EPOCH + Duration::from_secs(until.into()));
            let age = end.and_then(|end| began.duration_since(end).ok());
            let settled = call.source.settled.zip(age).is_some_and(|(settled, age)| age >= settled.after);
            // Scores depend on documents outside the window too.
            let settled = settled && claim.wanted.key.collect == Collect::Ids;
            claim.publish(
                call,
                Meta { digest: claim.draft().digest(), whole: sizes[index], version, settled },
                stamp,
            )?;
        }
        Ok(cover)
    }

    /// Writes what the engine collects into the entries of `run`, and gives the size of each. An id goes into its
    /// shard's section of its slice's entry.
    fn collect(&self, run: &[Claim]) -> Result<(Vec<Size>, Option<Cover>)> {
        let (call, key, shards) = (self.call, &run[0].wanted.key, self.call.source.sections());
        let window = Window { since: window(&run[0]).since, until: window(&run[run.len() - 1]).until };
        let step = self.slice_len.filter(|_| run.len() > 1);
        let sorter = Sorter::new(&call.host.cache, &call.source, run.len() * shards);
        let router = Router { call, window, step, searcher: self.number };
        let sink = Sink { take: &|batch: &Batch| router.route(batch, &sorter), step, cover: self.cover, memo: None };
        let collected = match (&key.collect, key.collect.shape(call.source.id_type())) {
            (Collect::Counts(grouping), _) => Collected::table(&counts::find(call, self.engine, key, grouping)?)?,
            (&Collect::Page(order, _), _) => Collected::table(&page::find(call, self.engine, key, order)?)?,
            (_, Shape::Ids(_)) if window.is_empty() => Collected::Ids(None),
            (_, Shape::Ranked(_)) if window.is_empty() => Collected::Ranked(Vec::new(), None),
            _ => self.engine.run(&Search { window, ..key.search.clone() }, &key.collect, &sink)?,
        };
        Ok(match collected {
            Collected::Ids(cover) => {
                let sizes = sorter.finish(|section| (run[section / shards].draft(), section % shards))?;
                let sum = |slice: &[Size]| slice.iter().fold(Size::default(), |sum, &size| sum + size);
                (sizes.chunks(shards).map(sum).collect(), cover)
            }
            Collected::Counts(_) => bail!("the engine answered with counts"),
            Collected::Ranked(hits, _) => (vec![self.write_ranked(hits, &run[0])?], None),
            // A table has no ids that would count towards `max_ids`.
            Collected::Table(table) => {
                (vec![Size { ids: 0, ..run[0].draft().write(0, &table, table.len() as u64)? }], None)
            }
        })
    }

    /// Writes a section of rows with rank and score for each shard. A top is kept best first, with a last section for
    /// all shards. The scores of all matches are kept in the order of the ids, which is what a lookup needs.
    fn write_ranked(&self, hits: Vec<Hit>, claim: &Claim) -> Result<Size> {
        let (source, is_top) = (&self.call.source, matches!(claim.wanted.key.collect, Collect::Top(_)));
        let mut hits: Vec<_> = hits.into_iter().zip(1u32..).collect();
        source.check_size(hits.len() as u64)?;
        if !is_top {
            ensure!(
                hits.len() <= MAX_SCORED as usize,
                "the search has more than {MAX_SCORED} matches, which is the limit for a score: narrow the query or \
                 its time window, or take only the best matches with `clickwit_top_{}`",
                source.name
            );
            hits.sort_unstable_by(|a, b| set::compare(source.id_type(), &a.0.id, &b.0.id));
        }
        let count = if is_top { source.sections() } else { source.snapshot_sections() };
        let mut sections = vec![(Vec::new(), 0); count + usize::from(is_top)];
        let (for_all, mut whole) = (is_top.then_some(count), Size::default());
        for (hit, rank) in &hits {
            let row = [&hit.id[..], &rank.to_le_bytes(), &hit.merit.score().to_le_bytes()].concat();
            whole = whole + Size { ids: 1, bytes: row.len() as u64 };
            let own = if count == 1 { 0..1 } else { router::sections_of(source, &hit.id, hit.key.as_deref()) };
            for section in own.chain(for_all) {
                sections[section].0.extend_from_slice(&row);
                sections[section].1 += 1;
            }
        }
        for (section, (rows, count)) in sections.iter().enumerate() {
            claim.draft().write(section, rows, *count)?;
        }
        Ok(whole)
    }
}

fn window(claim: &Claim) -> Window {
    claim.wanted.key.search.window
}
