//! What a caller asks for, however it arrived.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::window::Window;

/// The longest query, in bytes.
pub(crate) const MAX_QUERY: usize = 256 << 10;
pub(crate) const MAX_TOP: u32 = 2_000_000;
/// The most matches that a search may have if each is to get a score.
pub(crate) const MAX_SCORED: u32 = 1_000_000;

/// Which matches are wanted, and what of each. The first release spelled the last two as `null` and a number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum RequestKind {
    /// Every match with its rank and score, in the order of the ids.
    Scores,
    /// The id of every match.
    #[default]
    #[serde(untagged)]
    Ids,
    /// The best so many matches with rank and score, best first.
    #[serde(untagged)]
    Top(u32),
}

impl RequestKind {
    pub(crate) fn from_top(top: Option<u32>) -> Self {
        top.map_or(Self::Ids, Self::Top)
    }

    pub(crate) fn is_ranked(self) -> bool {
        self != Self::Ids
    }
}

/// The part of a request that decides which ids match.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Question {
    pub(crate) query: String,
    /// The fields that bare terms search, if not the index's own.
    pub(crate) fields: Vec<String>,
    pub(crate) window: Window,
    #[serde(rename = "top", default)]
    pub(crate) kind: RequestKind,
}

/// The form in which the caller wants the answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Delivery {
    /// The shard's rows, from the current answer.
    #[default]
    Rows,
    /// A short description of the current answer of all shards, which the SQL functions work from.
    Ticket,
    /// The shard's rows, from the unchanging copy of an answer that a ticket with this token was made from.
    Snapshot(u64),
}

/// How old an answer may be.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Freshness {
    pub(crate) ttl: Duration,
    pub(crate) stale: Duration,
    /// The caller's own bound, which holds for settled slices and stale answers too.
    pub(crate) max_age: Option<Duration>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Request {
    pub(crate) question: Question,
    /// From 1; 0 asks for every id.
    pub(crate) shard: u32,
    pub(crate) freshness: Freshness,
    /// Nobody reads the ids, so the request does not count as a use of its entries.
    pub(crate) warming: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) delivery: Delivery,
    /// The caller is another shard than `shard`, and has met a row that belongs there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) for_misplaced_row: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Request {
    pub(crate) fn new(question: Question, shard: u32, freshness: Freshness) -> Self {
        Self { question, shard, freshness, warming: false, delivery: Delivery::Rows, for_misplaced_row: false }
    }

    /// The query and the shard, for the log.
    pub(crate) fn subject(&self) -> (&str, u32) {
        (&self.question.query, self.shard)
    }

    /// Whether a bridge of the first release understands it.
    pub(crate) fn is_first_release(&self) -> bool {
        self.delivery == Delivery::Rows && self.question.kind != RequestKind::Scores
    }
}

pub(crate) fn check_query_len(len: usize) -> Result<()> {
    ensure!(len <= MAX_QUERY, "the query is longer than the limit of {} KiB", MAX_QUERY >> 10);
    Ok(())
}
