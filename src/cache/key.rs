//! What an entry is found by.

use serde::{Deserialize, Serialize};

use crate::request::{Collect, Search};

/// Everything that decides an entry's rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Key {
    pub(crate) source: String,
    /// A hash of the source's settings.
    pub(crate) definition: u64,
    pub(crate) search: Search,
    pub(crate) collect: Collect,
    pub(crate) holds: Holds,
    /// For a snapshot, the digest of its answer. Any other entry is replaced when its search gets a newer answer.
    pub(crate) snapshot: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Holds {
    /// What the engine found, with a section for each shard. `searcher` is 0 unless each shard has an index of its own.
    Search { searcher: u32 },
    /// What this shard is sent, in one section. It is made of searches, or it came from a bridge.
    Shard(u32),
    /// No answer, but an engine's [memo](crate::engine::Sink::memo) of counts.
    Memo,
}

impl Holds {
    /// The shard that an answer is for, or 0 if it is for all.
    pub(crate) fn shard(self) -> Option<u32> {
        match self {
            Self::Search { searcher: shard } | Self::Shard(shard) => Some(shard),
            Self::Memo => None,
        }
    }
}

impl Key {
    pub(super) fn file_name(&self) -> String {
        let text = serde_json::to_vec(self).expect("a key is plain data");
        format!("{:032x}", twox_hash::XxHash3_128::oneshot(&text))
    }

    /// Whether an entry that was written for `written` is one for this key. A snapshot may be a second name of an
    /// ordinary entry.
    pub(super) fn is_met_by(&self, written: &Self) -> bool {
        self == written || written.snapshot.is_none() && *self == Self { snapshot: self.snapshot, ..written.clone() }
    }
}
