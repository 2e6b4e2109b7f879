//! What `clickwit follow` writes an index through. Each engine that can be filled has a writer in its own folder.
//!
//! Beside its columns, each document says where its row was read and holds a hash of the row. So the documents of
//! any part of the table can be compared with its rows, and those that no longer have a row can be removed.
//!
//! With the documents, a writer saves a note for each ClickHouse shard, in which the follower says what it has copied.
//! The writer does not read the note.

pub(super) mod lease;
pub(super) mod remote;
mod selection;
pub(super) mod texts;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use anyhow::Result;

pub(crate) use self::selection::{ANY, Numbers, Selection};
use super::watermark::Watermark;
use crate::query::Analysis;
use crate::schema::{Kind, Row};

pub(crate) trait Writer {
    /// Makes this process the one that writes the shard's documents, and tells what the index holds for the shard.
    fn claim(&mut self, shard: u32) -> Result<Saved>;

    fn add(&mut self, location: Location, row: &Row) -> Result<()>;

    /// The hashes of the selected documents, as of the last save. They come in any order, one for each document.
    fn hashes(&mut self, selection: &Selection) -> Result<Vec<u64>>;

    /// Removes the selected documents, and says how many are known to be gone.
    fn remove(&mut self, selection: Selection) -> Result<u64>;

    /// Makes every change so far lasting and visible to searches, and only then, or in the same step, the notes.
    /// The end of a round also gives the `watermark` of the shards in `notes`.
    fn save(&mut self, notes: &BTreeMap<u32, String>, watermark: Option<Watermark>) -> Result<()>;

    /// Saves the notes before a round changes any document. A writer that saves both in one step need not.
    fn announce(&mut self, _notes: &BTreeMap<u32, String>) -> Result<()> {
        Ok(())
    }

    /// Tells searches, before the first document is added that may stand beside an outdated one, that the index has no
    /// [parity](super::watermark::Parity) until the round ends.
    fn break_parity(&mut self) -> Result<()> {
        Ok(())
    }

    /// Goes on erasing the values of documents that were removed more than `age` ago, or with `to_the_end` finishes that.
    /// A search server does so by its own rules.
    fn purge(&mut self, _age: Duration, _to_the_end: bool) -> Result<()> {
        Ok(())
    }

    /// Gives up the claims.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Which index a writer opens. While one is built for other columns or in a new format, there are two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Generation {
    /// The one that searches use, whose columns the schema must have. If there is none yet, it is created.
    Served,
    /// The one for the schema, which searches do not see.
    Next,
    /// The same, but its first watermark makes searches use it, and removes the old one.
    Successor,
}

/// The index that searches use.
pub(crate) struct Served {
    /// The name and kind of each column, and for text its analysis.
    pub(crate) columns: Vec<(String, Kind, Analysis)>,
    /// Whether it was made for another schema than the one that is wanted, or in an earlier format.
    pub(crate) is_outdated: bool,
}

/// What an index holds for a shard at the moment when it is claimed.
pub(crate) enum Saved {
    /// The shard has never been followed.
    Nothing,
    /// The note that was saved last.
    Note(String),
    /// There is no note, but there may be documents.
    Unknown,
}

/// Where a row was read.
#[derive(Clone, Copy)]
pub(crate) struct Location {
    pub(crate) shard: u32,
    /// A hash of the shard and of the partition's id.
    pub(crate) partition: u64,
}

impl Location {
    pub(crate) fn new(shard: u32, partition_id: &str) -> Self {
        Self { shard, partition: twox_hash::XxHash3_64::oneshot_with_seed(shard.into(), partition_id.as_bytes()) >> 1 }
    }
}

/// An error that trying again cannot mend, so that the follower ends.
#[derive(Debug)]
pub(crate) struct Fatal(pub(crate) String);

impl fmt::Display for Fatal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Fatal {}
