//! Which entry answers a request, and what it is made of: a bridge's reply, one search, or a union of searches.

use std::ops::Range;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::obtain::Claim;
use super::sorter::Sorter;
use super::{Answer, Call};
use crate::bridge::{Extent, Unreachable};
use crate::cache::{Key, Part, Size, Stamp, Summary};
use crate::config::Layout;
use crate::log;
use crate::request::Question;
use crate::window::Window;

/// A window that would have more slices than this is cut into slices of twice, four times... the length.
const MAX_SLICES: u32 = 1024;
/// So many more files fit the table that a process starts with.
const FEW_FILES: usize = 48;

/// Some sections of an entry.
#[derive(Clone)]
pub(super) struct Want {
    pub(super) key: Key,
    pub(super) sections: Range<usize>,
}

pub(super) struct Plan {
    pub(super) want: Want,
    /// For a union: the searches to join, by searcher and then by time.
    pieces: Vec<(Part, Window)>,
    /// The length of the slices among them.
    step: Option<u32>,
}

impl Call {
    pub(super) fn plan(&self) -> Plan {
        match self.host.bridges {
            Some(_) => Plan { want: self.derived(Part::Relayed), pieces: Vec::new(), step: None },
            None => self.local_plan(),
        }
    }

    fn local_plan(&self) -> Plan {
        let (Question { window, top, .. }, shard) = (&self.request.question, self.request.shard);
        let now = self.started.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as u32;
        let (windows, step) = match self.source.time_slice {
            Some(step) if top.is_none() => slices(*window, step, now),
            _ => (vec![*window], None),
        };
        let layout = self.source.layout();
        let searchers = match (layout, shard) {
            (Layout::PerShard, 0) => (1..=self.source.weights.len() as u32).map(Part::Searcher).collect(),
            (Layout::PerShard, _) => vec![Part::Searcher(shard)],
            _ => vec![Part::Search],
        };
        let pieces: Vec<_> =
            searchers.iter().flat_map(|&part| windows.iter().map(move |&window| (part, window))).collect();
        if pieces.len() > FEW_FILES {
            make_room_for_files(pieces.len());
        }
        let sections_overlap = matches!(layout, Layout::ByField(_)) && shard == 0 && top.is_none();
        let want = match pieces[..] {
            [only] if !sections_overlap => self.piece(only),
            _ => self.derived(Part::Union),
        };
        Plan { want, pieces, step }
    }

    fn key(&self, part: Part, window: Window) -> Key {
        let question = Question { window, ..self.request.question.clone() };
        Key { source: self.source.name.clone(), definition: self.definition, question, part }
    }

    fn piece(&self, (part, window): (Part, Window)) -> Want {
        let shards = self.source.sections();
        let sections = match self.request.shard as usize {
            // A ranking has one more section, with every row in order.
            0 if self.shape().ranked => shards..shards + 1,
            shard if shard == 0 || shards == 1 => 0..shards,
            shard => shard - 1..shard,
        };
        Want { key: self.key(part, window), sections }
    }

    /// An entry that holds just this shard's rows.
    fn derived(&self, part: fn(u32) -> Part) -> Want {
        let shard = if matches!(self.source.layout(), Layout::Everywhere) { 0 } else { self.request.shard };
        Want { key: self.key(part(shard), self.request.question.window), sections: 0..1 }
    }

    pub(super) fn resolve(&self) -> Result<Answer> {
        self.follow(&self.plan())
    }

    fn follow(&self, plan: &Plan) -> Result<Answer> {
        let mut answers = self.obtain(std::slice::from_ref(&plan.want), |claims| match plan.want.key.part {
            Part::Relayed(_) => self.relay(&mut claims[0]),
            Part::Union(_) => self.join(plan, &mut claims[0]),
            Part::Search | Part::Searcher(_) => self.search(claims, None),
        })?;
        Ok(answers.remove(0))
    }

    fn pieces(&self, plan: &Plan) -> Result<Vec<Answer>> {
        let wants: Vec<Want> = plan.pieces.iter().map(|&piece| self.piece(piece)).collect();
        self.obtain(&wants, |claims| self.search(claims, plan.step))
    }

    fn join(&self, plan: &Plan, claim: &mut Claim) -> Result<()> {
        let pieces = self.pieces(plan)?;
        let whole = pieces.iter().fold(Size::default(), |sum, piece| sum + piece.summary.whole);
        self.source.check_size(whole.ids)?;
        let mut stamp = Stamp::now();
        let sorter = Sorter::new(&self.host.cache, &self.source, 1);
        for piece in &pieces {
            stamp.oldest = stamp.oldest.min(piece.stamp.oldest);
            if !self.is_settled(piece.summary) {
                stamp.checked = stamp.checked.min(piece.stamp.checked);
            }
            piece.rows.iter().try_for_each(|rows| sorter.extend(0, &rows.bytes))?;
        }
        sorter.finish(|section, ids, count| claim.write(section, ids, count))?;
        self.publish(claim, Summary { whole, ..Summary::default() }, stamp)
    }

    /// Fills `claim` from a bridge or, with none left, from the engine.
    fn relay(&self, claim: &mut Claim) -> Result<()> {
        self.count(|counts| counts.misses += 1);
        let bridges = self.host.bridges.as_ref().expect("only a host with bridges relays");
        let (shape, mut rows) = (self.shape(), Vec::new());
        let sorter = Sorter::new(&self.host.cache, &self.source, 1);
        let mut take = |bytes: Option<&[u8]>| {
            match bytes {
                Some(bytes) if shape.ranked => rows.extend_from_slice(bytes),
                Some(bytes) => sorter.extend(0, bytes).map(|()| self.early.offer(bytes))?,
                // Another bridge starts over. Ids sort themselves out, but ranks would come twice.
                None => rows.clear(),
            }
            Ok(())
        };
        let (summary, stamp) = match bridges.ask(&self.source, &self.request, Extent::All, self.deadline, &mut take) {
            Err(error) if error.is::<Unreachable>() => {
                let answer = self.without_bridges(&error, || self.follow(&self.local_plan()))?;
                take(None)?;
                answer.rows.iter().try_for_each(|rows| take(Some(&rows.bytes)))?;
                (answer.summary, answer.stamp)
            }
            reply => reply.map(|reply| {
                self.count(|counts| counts.bytes_fetched += reply.sent.bytes);
                (Summary { whole: reply.whole, ..Summary::default() }, reply.stamp())
            })?,
        };
        self.source.check_size(summary.whole.ids)?;
        if shape.ranked {
            claim.write(0, &rows, shape.count(&rows).context("a bridge sent part of a row")?)?;
        } else {
            sorter.finish(|section, ids, count| claim.write(section, ids, count))?;
        }
        self.publish(claim, summary, stamp)
    }

    fn without_bridges<T>(&self, unreachable: &anyhow::Error, ask_engine: impl FnOnce() -> Result<T>) -> Result<T> {
        let engine = &self.source.engine;
        anyhow::ensure!(engine.url.is_some() || engine.path.is_some(), "{unreachable:#}");
        log::warn(&anyhow::anyhow!("{unreachable:#}; asking the engine instead"));
        ask_engine().with_context(|| format!("{unreachable:#}; and asking the engine instead failed"))
    }

    /// Has a bridge search, and takes at most one id from it. `None` if the engine must be asked instead.
    pub(super) fn peek(&self, extent: Extent) -> Result<Option<Vec<u8>>> {
        let Some(bridges) = &self.host.bridges else { return Ok(None) };
        let mut first = Vec::new();
        let mut take = |bytes: Option<&[u8]>| {
            first = bytes.unwrap_or_default().to_vec();
            Ok(())
        };
        match bridges.ask(&self.source, &self.request, extent, self.deadline, &mut take) {
            Err(error) if error.is::<Unreachable>() => self.without_bridges(&error, || Ok(None)),
            reply => reply.map(|_| Some(first)),
        }
    }

    /// Brings the request's searches up to date and, if `own`, the entry that its shard reads.
    pub(crate) fn warm(&self, own: bool) -> Result<()> {
        self.request.check(&self.source)?;
        let plan = if own { self.plan() } else { self.local_plan() };
        let is_cached = |key: &Key| self.host.cache.find(key).is_some();
        let cached = match own {
            true => self.follow(&plan).map(|_| is_cached(&plan.want.key)),
            false => match self.peek(Extent::Nothing) {
                Ok(None) => {
                    self.pieces(&plan).map(|_| plan.pieces.iter().all(|&piece| is_cached(&self.piece(piece).key)))
                }
                bridged => bridged.map(|_| true),
            },
        };
        self.count(|counts| (counts.misses, counts.waits) = (0, 0));
        self.host.cache.count(&self.counts());
        anyhow::ensure!(cached?, "the answer could not be kept: the cache is too small, full or not writable");
        Ok(())
    }
}

/// Each piece is an open file while a union is made. Whatever fails here shows when one cannot be opened.
fn make_room_for_files(count: usize) {
    // The usual soft limit is 1,024.
    let _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    // Once there are threads, Linux waits some milliseconds each time it doubles the table, so it is grown now.
    let far = nix::fcntl::FcntlArg::F_DUPFD_CLOEXEC((count + FEW_FILES) as i32);
    let _ = nix::fcntl::fcntl(std::io::stderr(), far).and_then(nix::unistd::close);
}

/// `window` cut at the multiples of `step` that lie in it and before `now`, and the step that was used.
/// Without a `since`, all that lies before the last of them is one piece.
fn slices(window: Window, mut step: u32, now: u32) -> (Vec<Window>, Option<u32>) {
    let end = window.end().map_or(now, |until| until.min(now));
    while window.since != 0 && end.saturating_sub(window.since) / step >= MAX_SLICES {
        step *= 2;
    }
    let last = end - end % step;
    if window.is_unbounded() || last <= window.since {
        return (vec![window], None);
    }
    let past = Window { until: last, ..window };
    let mut windows = if window.since == 0 { vec![past] } else { past.cut(step).collect() };
    windows.extend((last != window.until).then_some(Window { since: last, ..window }));
    (windows, Some(step))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_tile_their_window() {
        let mut rng = fastrand::Rng::with_seed(6);
        for _ in 0..5_000 {
            let mut time = || if rng.u8(..5) == 0 { 0 } else { rng.u32(..) >> rng.u32(..28) };
            let (Ok(window), now) = (Window::new(time(), time()), time()) else { continue };
            let step = (rng.u32(..) >> rng.u32(..32)).max(1);
            let (windows, used) = slices(window, step, now);
            assert_eq!((windows[0].since, windows[windows.len() - 1].until), (window.since, window.until));
            assert!(windows.len() <= MAX_SLICES as usize + 2);
            for pair in windows.windows(2) {
                assert_eq!(pair[0].until, pair[1].since);
                assert!(pair[0].since < pair[0].until && pair[0].until % used.unwrap() == 0);
            }
        }
    }

    #[test]
    fn a_window_is_whole_slices_and_two_ends() {
        let cut = |since, until, now| -> Vec<_> {
            slices(Window { since, until }, 100, now).0.iter().map(|slice| (slice.since, slice.until)).collect()
        };
        assert_eq!(cut(150, 420, 999), [(150, 200), (200, 300), (300, 400), (400, 420)]);
        assert_eq!(cut(200, 400, 999), [(200, 300), (300, 400)]);
        assert_eq!(cut(150, 0, 320), [(150, 200), (200, 300), (300, 0)]);
        assert_eq!(cut(0, 420, 999), [(0, 400), (400, 420)]);
        assert_eq!(cut(0, 0, 999), [(0, 0)]);
    }
}
