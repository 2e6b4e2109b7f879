//! Filling claims from the engine.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};

use super::Call;
use super::deal::Dealer;
use super::obtain::Claim;
use super::sorter::Sorter;
use crate::bridge::Busy;
use crate::cache::{Part, Size, Stamp, Summary};
use crate::engine::{Engine, Ranking, Search, Settings};
use crate::parallel;
use crate::window::Window;

/// How many of one request's searchers, and of the gaps in its window, are searched at once.
const PARALLEL: usize = 4;

/// One of the fills that a bridge allows at once.
struct Admission<'a>(&'a Call);

impl Drop for Admission<'_> {
    fn drop(&mut self) {
        self.0.host.free_fills.fetch_add(1, Relaxed);
    }
}

fn window(claim: &Claim) -> Window {
    claim.want.key.question.window
}

impl Call {
    /// Fills `claims`, which are in the order of their searchers and then of time. `step` is their slices' length.
    pub(super) fn search(&self, claims: &mut [Claim], step: Option<u32>) -> Result<()> {
        let admitted = self.host.free_fills.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(1));
        let busy = |_| Busy("the bridge runs as many fills as its `--max-fills` allows".into());
        let _admission = admitted.map(|_| Admission(self)).map_err(busy)?;
        let searchers = claims.chunk_by_mut(|a, b| a.want.key.part == b.want.key.part);
        parallel::map(PARALLEL, searchers, |claims| {
            let settings = match claims[0].want.key.part {
                Part::Searcher(shard) => &self.source.engine.for_shard(shard),
                _ => &self.source.engine,
            };
            let engine = settings.connect(self.deadline);
            let filled = engine.and_then(|engine| self.ask(&*engine, settings, claims, step));
            filled.with_context(|| format!("source `{}`", self.source.name))
        })?;
        Ok(())
    }

    fn ask(&self, engine: &dyn Engine, settings: &Settings, claims: &mut [Claim], step: Option<u32>) -> Result<()> {
        // The stamp comes before the listing, which then holds for that moment or a later one.
        let stamp = Stamp::now();
        let versions = versions(engine, claims);
        for (claim, version) in claims.iter_mut().zip(&versions) {
            version.inspect(|&version| self.renew(claim, version, stamp));
        }
        // Slices that follow each other are one search. An open end has no slice to sort its documents into.
        let is_slice = |claim: &Claim| {
            let Window { since, until } = window(claim);
            claim.is_open()
                && step.is_some_and(|step| since != 0 && until > since && since / step == (until - 1) / step)
        };
        let mut versions = &versions[..];
        let runs = claims.chunk_by_mut(|a, b| is_slice(a) && is_slice(b) && window(a).until == window(b).since);
        let runs = runs.map(|run| (versions.split_off(..run.len()).expect("a version per claim"), run));
        parallel::map(PARALLEL, runs.filter(|(_, run)| run[0].is_open()), |(before, run)| {
            self.fill_run(engine, settings, run, before, step)
        })?;
        Ok(())
    }

    fn fill_run(
        &self,
        engine: &dyn Engine,
        settings: &Settings,
        run: &mut [Claim],
        before: &[Option<u64>],
        step: Option<u32>,
    ) -> Result<()> {
        let place = self.host.cache.search_place(self.host.limits.searches.get(), self.deadline)?;
        self.count(|counts| (counts.misses, counts.searches) = (counts.misses + 1, counts.searches + 1));
        let (question, began) = (&self.request.question, SystemTime::now());
        let search = Search {
            query: &question.query,
            fields: &question.fields,
            window: Window { since: window(&run[0]).since, until: window(&run[run.len() - 1]).until },
            step: step.filter(|_| run.len() > 1),
        };
        let sizes = match question.top {
            Some(top) => vec![self.rank(engine, &search, Ranking::new(settings, top), &run[0])?],
            None => self.collect(engine, &search, run)?,
        };
        drop(place);
        self.count(|counts| counts.bytes_fetched += sizes.iter().map(|size| size.bytes).sum::<u64>());

        // An index that changed during the search may have been seen in either state.
        let after = if before[0].is_some() { versions(engine, run) } else { before.to_vec() };
        let stamp = Stamp::now();
        for (place, claim) in run.iter_mut().enumerate() {
            let version = before[place].filter(|_| before[place] == after[place]);
            let end = window(claim).end().map(|until| UNIX_EPOCH + Duration::from_secs(until.into()));
            let age = end.and_then(|end| began.duration_since(end).ok());
            let settled = self.source.settled.zip(age).is_some_and(|(settled, age)| age >= settled.after);
            // Scores depend on documents outside the window too.
            let settled = settled && question.top.is_none();
            self.publish(claim, Summary { whole: sizes[place], version, settled }, stamp)?;
        }
        Ok(())
    }

    /// Writes every id into its slice's and its shard's section, and gives each slice's size.
    fn collect(&self, engine: &dyn Engine, search: &Search, run: &[Claim]) -> Result<Vec<Size>> {
        let shards = self.source.sections();
        let sorter = Sorter::new(&self.host.cache, &self.source, run.len() * shards);
        let dealer = Dealer::new(&self.source, search, self.request.shard, &self.early, run[0].want.key.part);
        let is_empty = search.window.until != 0 && search.window.since == search.window.until;
        if !is_empty {
            engine.search(search, &|batch| dealer.deal(batch, &sorter))?;
        }
        let sizes = Mutex::new(vec![Size::default(); run.len()]);
        sorter.finish(|section, ids, count| {
            let size = run[section / shards].draft().write(section % shards, ids, count)?;
            let total = &mut sizes.lock().unwrap()[section / shards];
            *total = *total + size;
            Ok(size)
        })?;
        Ok(sizes.into_inner().unwrap())
    }

    /// Writes a section of ranked rows for each shard, and a last one with all of them.
    fn rank(&self, engine: &dyn Engine, search: &Search, mut ranking: Ranking, claim: &Claim) -> Result<Size> {
        engine.rank(search, &mut ranking)?;
        let hits = ranking.finish();
        self.source.check_size(hits.len() as u64)?;
        let mut sections = vec![(Vec::new(), 0); self.source.sections() + 1];
        let all = sections.len() - 1;
        for (hit, rank) in hits.iter().zip(1u32..) {
            let row = [&hit.id[..], &rank.to_le_bytes(), &hit.score.to_le_bytes()].concat();
            for section in super::deal::sections_of(&self.source, &hit.id, hit.key.as_deref()).chain([all]) {
                sections[section].0.extend_from_slice(&row);
                sections[section].1 += 1;
            }
        }
        let written =
            sections.iter().enumerate().map(|(section, (rows, count))| claim.draft().write(section, rows, *count));
        Ok(written.collect::<Result<Vec<_>>>()?[all])
    }
}

/// The engine's version of each claim's window, where it tells.
fn versions(engine: &dyn Engine, claims: &[Claim]) -> Vec<Option<u64>> {
    let windows: Vec<Window> = claims.iter().map(window).collect();
    // A listing that fails only costs a search, and that will name any real trouble.
    match engine.versions(&windows) {
        Ok(Some(versions)) if versions.len() == claims.len() => versions.into_iter().map(Some).collect(),
        _ => vec![None; claims.len()],
    }
}
