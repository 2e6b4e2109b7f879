//! Which entry answers a request, and what it is made of: a bridge's reply, one search, or a union of searches.

use std::ops::Range;
use std::time::UNIX_EPOCH;

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::obtain::Claim;
use super::sorter::Sorter;
use super::{Answer, Call};
use crate::bridge::Extent;
use crate::cache::{Key, Part, Size, Stamp, Summary};
use crate::config::Layout;
use crate::request::Question;
use crate::window::Window;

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

    pub(super) fn local_plan(&self) -> Plan {
        let (Question { window, top, .. }, shard) = (&self.request.question, self.request.shard);
        let now = self.started.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as u32;
        let (windows, step) = match self.source.time_slice {
            Some(step) if top.is_none() => window.slices(step, now),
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

    pub(super) fn follow(&self, plan: &Plan) -> Result<Answer> {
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
        sorter.finish(|section, ids, count| claim.draft().write(section, ids, count))?;
        self.publish(claim, Summary { whole, ..Summary::default() }, stamp)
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
