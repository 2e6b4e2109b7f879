//! Where a page ended, so that the next one neither repeats nor skips a row, however the table changes in between.
//!
//! Scores shift with every insert, so a place in the order would not do. A cursor instead lists the ids that have been
//! shown: all of them for the best rows, and those of the last millisecond for the newest. Its text is that millisecond,
//! or `best`, and then `_` and a hash for each id. An id may have several rows, so the view adds `-ROW-COPY` to the last:
//! its rows have been shown up to that copy of the row with that hash.

use std::collections::HashMap;
use std::fmt::Write;

use anyhow::{Context, Result, ensure};

use crate::engine::Hit;
use crate::request::Order;

/// A cursor of this many ids fits ClickHouse's usual `max_query_size`.
const MAX_SHOWN: usize = 10_000;
const BEST: &str = "best";

/// The hash of a row, and the number of one of its copies.
pub(super) type Copy = (u64, u64);

pub(crate) struct Cursor<'a> {
    text: &'a str,
    pub(crate) order: Order,
    /// By the hash of an id: its last row that has been shown, or `None` if all have.
    shown: HashMap<u64, Option<Copy>>,
}

/// What a view needs to say where its page ends, whichever hit that is.
#[derive(Default)]
pub(super) struct Endings {
    pub(super) text: String,
    /// For each hit, where its cursor begins in `text`, from 1, and how long that is.
    pub(super) spans: Vec<(u32, u32)>,
}

fn hash(hit: &Hit) -> u64 {
    twox_hash::XxHash3_64::oneshot(&hit.id)
}

impl<'a> Cursor<'a> {
    /// An empty `text` is the start.
    pub(crate) fn read(text: &'a str, is_newest: bool) -> Result<Self> {
        let mut cursor =
            Self { text, order: if is_newest { Order::Newest(i64::MAX) } else { Order::Best }, shown: [].into() };
        if !text.is_empty() {
            cursor.parse().context("`after` must be empty, or the whole `next` that this view has given")?;
        }
        ensure!(
            cursor.shown.len() <= MAX_SHOWN,
            "pages end after the best {MAX_SHOWN} rows, or after that many rows of one millisecond: take the rest in SQL, \
             over a search"
        );
        Ok(cursor)
    }

    fn parse(&mut self) -> Option<()> {
        let (head, entries) = self.text.split_once('_')?;
        match &mut self.order {
            Order::Newest(latest) => *latest = head.parse().ok()?,
            Order::Best => (head == BEST).then_some(())?,
        }
        let mut last = None;
        for entry in entries.split('_') {
            let (id, row) = entry.split_at_checked(16)?;
            last = match row.strip_prefix('-').and_then(|row| row.strip_suffix('.')?.split_once('-')) {
                Some((row, copy)) => Some((row.parse().ok()?, copy.parse().ok()?)),
                None => row.is_empty().then_some(None)?,
            };
            self.shown.insert(u64::from_str_radix(id, 16).ok()?, last);
        }
        // Only a text that was cut short ends otherwise.
        last.map(drop)
    }

    /// How many of the engine's hits may be those of earlier pages.
    pub(crate) fn len(&self) -> u32 {
        self.shown.len() as u32
    }

    /// Whether some rows of `hit` may be left to show.
    pub(crate) fn is_left(&self, hit: &Hit) -> bool {
        self.shown.get(&hash(hit)) != Some(&None)
    }

    pub(super) fn last_shown(&self, hit: &Hit) -> Option<Copy> {
        self.shown.get(&hash(hit)).copied().flatten()
    }

    /// `hits` are those that are left, in order.
    pub(super) fn endings(&self, hits: &[Hit]) -> Endings {
        let head = |hit: &Hit| if self.order == Order::Best { BEST.to_owned() } else { hit.merit.millis().to_string() };
        let mut endings = Endings::default();
        for tied in hits.chunk_by(|a, b| head(a) == head(b)) {
            let (start, head) = (endings.text.len(), head(&tied[0]));
            endings.text += if self.text.split('_').next() == Some(&head) { self.text } else { &head };
            for hit in tied {
                write!(endings.text, "_{:016x}", hash(hit)).expect("a String takes any text");
                endings.spans.push((start as u32 + 1, (endings.text.len() - start) as u32));
            }
        }
        endings
    }
}
