//! How far the index has followed one shard, and which of its documents are yet to be removed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::facts::Facts;
use super::parts::{self, Known, Part};
use super::span::Span;
use crate::engine::writer::{ANY, Fatal, Location, Numbers, Saved, Selection, Writer};

/// A long round is saved this often, so that a new start need not repeat it.
const CHECKPOINT: Duration = Duration::from_secs(10);
/// The most hashes that one removal lists.
const MAX_REMOVED: usize = 50_000;
/// A table that is read with FINAL counts as one partition, which has this id.
pub(super) const WHOLE_TABLE: &str = "";

/// The version of the notes that this release writes. A new field with a default needs no new version, unless a
/// release that ignores the field would go wrong.
const VERSION: u32 = 1;

/// The one field that every version of a note has in common.
#[derive(Deserialize)]
#[serde(default)]
struct Version {
    version: u32,
}

impl Default for Version {
    /// A note that names no version has the first.
    fn default() -> Self {
        Self { version: 1 }
    }
}

/// What is saved with the documents.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Note {
    version: u32,
    /// Set until the follower ends in good order. After a crash, the index may have documents from rows outside `parts`.
    pub(super) is_open: bool,
    /// Whether identical rows have had a document each from the start. An earlier release let them share one.
    pub(super) keeps_copies: bool,
    /// The most shards that the table has had.
    pub(super) shards: u32,
    /// The replica that was read.
    pub(super) replica: String,
    /// That replica's [`Facts::identity`] and [`Facts::started`].
    identity: String,
    started: i64,
    /// Whether a table that is read with FINAL may have lost rows in a way that only a whole comparison shows.
    pub(super) is_unverified: bool,
    /// In such a table, the parts that came after the last listing, but whose rows may have been read.
    pub(super) glimpsed: Vec<Part>,
    /// The SQL for the times that the parts' spans are of. Without it they have none.
    pub(super) times: Option<String>,
    /// The times of the documents that a round is still adding or removing.
    pub(super) pending: Option<Span>,
    /// The parts whose rows are all in the index.
    pub(super) parts: Vec<Part>,
}

impl Note {
    pub(super) fn read(text: &str) -> Result<Self> {
        let unreadable = "cannot read the index's notes on what has been copied";
        let Version { version } = serde_json::from_str(text).context(unreadable)?;
        ensure!(
            version <= VERSION,
            Fatal(format!(
                "the index's notes on what has been copied have version {version}, but this release reads up to \
                 {VERSION}: upgrade clickwit, or remove the index so that the table is copied again"
            ))
        );
        serde_json::from_str(text).context(unreadable)
    }
}

pub(super) struct Progress {
    pub(super) shard: u32,
    pub(super) note: Note,
    pub(super) known: Known,
    /// The partitions that may have documents outside the known parts. `None` if any may, even one that is gone.
    untidy: Option<BTreeSet<String>>,
    /// The documents without a row that comparisons have found, by the key of their part: their blocks and hashes.
    stale: BTreeMap<(String, u64), (Numbers, Vec<u64>)>,
    pub(super) folds_rows: bool,
    /// The digest of the last listing, unless rows of later parts may have been read.
    pub(super) listed: Option<u64>,
    /// Until this time, `note.is_unverified` alone does not cause a comparison of the whole table, and no
    /// part is renewed.
    pub(super) next_verification: Instant,
    saved: Instant,
}

impl Progress {
    /// Takes the shard over, and records that before any document is written. See [`Note::times`].
    pub(super) fn claim(shard: u32, times: Option<String>, writer: &mut dyn Writer) -> Result<Self> {
        let mut note = match writer.claim(shard)? {
            Saved::Nothing => Note { keeps_copies: true, ..Note::default() },
            Saved::Note(text) => Note::read(&text)?,
            Saved::Unknown => Note { is_open: true, ..Note::default() },
        };
        if note.times != times {
            note.parts.iter_mut().for_each(|part| part.span = None);
            (note.times, note.pending) = (times, Some(Span::ALL));
        }
        let known = parts::known(note.parts.drain(..));
        let untidy = (!std::mem::replace(&mut note.is_open, true)).then(BTreeSet::new);
        let (stale, now) = (BTreeMap::new(), Instant::now());
        let mut progress = Self {
            shard,
            note,
            known,
            untidy,
            stale,
            folds_rows: false,
            listed: None,
            next_verification: now,
            saved: now,
        };
        progress.save(writer)?;
        Ok(progress)
    }

    /// The note leaves out each part that still has stale documents, so that a new start compares it again.
    pub(super) fn text(&self) -> (u32, String) {
        let parts = self.known.iter().filter(|(key, _)| !self.stale.contains_key(key)).map(|(_, part)| part.clone());
        let is_whole_stale = self.stale.contains_key(&(WHOLE_TABLE.to_owned(), 0));
        let note = Note { version: VERSION, parts: parts.filter(|_| !is_whole_stale).collect(), ..self.note.clone() };
        (self.shard, serde_json::to_string(&note).expect("a note is plain data"))
    }

    pub(super) fn save(&mut self, writer: &mut dyn Writer) -> Result<()> {
        writer.save(&[self.text()].into(), None)?;
        self.saved = Instant::now();
        Ok(())
    }

    pub(super) fn save_if_due(&mut self, writer: &mut dyn Writer) -> Result<()> {
        if self.saved.elapsed() < CHECKPOINT { Ok(()) } else { self.save(writer) }
    }

    /// Records which replica is read now. Another replica, a table made anew and a restarted server may each use a
    /// block number for other rows, so after such a change any partition may have documents without a row.
    pub(super) fn meet(&mut self, replica: &str, facts: &Facts) {
        let note = &mut self.note;
        let is_same =
            note.replica == replica && note.identity == facts.identity && note.started.abs_diff(facts.started) <= 2;
        if !is_same {
            if !note.replica.is_empty() {
                self.untidy = None;
            }
            (note.replica, note.identity, note.started) = (replica.to_owned(), facts.identity.clone(), facts.started);
        }
        (self.folds_rows, self.saved) = (facts.folds_rows(), Instant::now());
    }

    /// Marks all documents of the shard for removal, since it is no longer in the cluster.
    pub(super) fn vacate(&mut self) {
        if !std::mem::take(&mut self.known).is_empty() {
            (self.untidy, self.note.pending) = (None, Some(Span::ALL));
        }
    }

    /// Adds the times of each part that is only known or only in `listing` to the pending ones. Says if there is any.
    pub(super) fn widen_pending(&mut self, listing: &[Part]) -> bool {
        let listed = parts::known(listing.iter().cloned());
        let only_in = |own: &Known, other: &Known| {
            let differs = |part: &&Part| other.get(&part.key()).is_none_or(|other| !other.has_rows_of(part));
            own.values().filter(differs).map(Part::times).reduce(Span::join)
        };
        let changed = [only_in(&self.known, &listed), only_in(&listed, &self.known)].into_iter().flatten();
        self.note.pending = changed.clone().chain(self.note.pending).reduce(Span::join);
        changed.count() > 0
    }

    pub(super) fn is_tidy(&self, partition: &str) -> bool {
        self.untidy.as_ref().is_some_and(|untidy| !untidy.contains(partition))
    }

    /// Records that the partition may have documents outside the known parts.
    pub(super) fn disturb(&mut self, partition: &str) {
        if let Some(untidy) = &mut self.untidy {
            untidy.insert(partition.to_owned());
        }
    }

    /// Keeps only `parts` as known. The stale documents of any other will be found again.
    pub(super) fn keep(&mut self, parts: impl Iterator<Item = Part>) {
        self.known = parts::known(parts);
        self.stale.retain(|key, _| self.known.contains_key(key));
    }

    /// Forgets the known parts that lie within the blocks of `part`.
    pub(super) fn forget_within(&mut self, part: &Part) {
        let within = self.known.range(part.key()..=(part.partition.clone(), part.last));
        for key in Vec::from_iter(within.map(|(key, _)| key.clone())) {
            self.known.remove(&key);
            self.stale.remove(&key);
        }
    }

    /// Whether a known part has all the blocks of `part`.
    pub(super) fn covers(&self, part: &Part) -> bool {
        let before = self.known.range(..=part.key()).next_back();
        before.is_some_and(|(_, known)| known.partition == part.partition && known.last >= part.last)
    }

    pub(super) fn mark_stale(&mut self, key: (String, u64), blocks: Numbers, hashes: Vec<u64>) {
        if !hashes.is_empty() {
            self.stale.insert(key, (blocks, hashes));
        }
    }

    pub(super) fn has_removals(&self) -> bool {
        !self.stale.is_empty() || self.untidy.as_ref().is_none_or(|untidy| !untidy.is_empty())
    }

    /// Removes each document that has no row, and says how many went. Every part of the shard must be known by now.
    pub(super) fn tidy(&mut self, writer: &mut dyn Writer) -> Result<u64> {
        let mut removed = 0;
        let (shard, tag) = (self.shard, |id: &str| Location::new(self.shard, id).partition);
        for ((id, _), (blocks, hashes)) in &self.stale {
            for hashes in hashes.chunks(MAX_REMOVED).map(Numbers::listed) {
                removed +=
                    writer.remove(Selection::Partition { partition: tag(id), blocks: blocks.clone(), hashes })?;
            }
        }
        let mut used = BTreeMap::<&str, Vec<_>>::new();
        if self.folds_rows && !self.known.is_empty() {
            used.insert(WHOLE_TABLE, vec![ANY]);
        } else {
            for part in self.known.values() {
                used.entry(&part.partition).or_default().push(part.first..=part.last);
            }
        }
        let untidy: Vec<&str> = match &self.untidy {
            Some(untidy) => untidy.iter().map(String::as_str).collect(),
            None => {
                let kept = BTreeSet::from_iter(used.keys().map(|id| tag(id))).into_iter().collect();
                removed += writer.remove(Selection::Shard { shard, kept })?;
                used.keys().copied().collect()
            }
        };
        for id in untidy {
            let blocks = Numbers(used.remove(id).unwrap_or_default()).complement();
            if !blocks.0.is_empty() {
                removed += writer.remove(Selection::Partition {
                    partition: tag(id),
                    blocks,
                    hashes: Numbers::between(ANY),
                })?;
            }
        }
        (self.stale, self.untidy) = (BTreeMap::new(), Some(BTreeSet::new()));
        Ok(removed)
    }
}
