//! The kinds of value that a column of an index can hold.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::id::IdType;

/// Indexes on disk record these names, so they must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Unsigned,
    Signed,
    Float,
    /// Microseconds since 1970.
    Time,
    /// Text that matches only as a whole.
    Keyword,
    Uuid,
    Text,
    /// Keywords under keys. Each term is the key, a zero byte and the value.
    Map,
}

impl Kind {
    pub(crate) fn of(id_type: IdType) -> Self {
        match id_type {
            IdType::UInt64 | IdType::UInt32 => Self::Unsigned,
            IdType::Int64 | IdType::Int32 => Self::Signed,
            IdType::Uuid => Self::Uuid,
            _ => Self::Keyword,
        }
    }

    pub(crate) fn id_types(self) -> Vec<IdType> {
        match self {
            Self::Unsigned => vec![IdType::UInt64, IdType::UInt32],
            Self::Signed => vec![IdType::Int64, IdType::Int32],
            Self::Uuid => vec![IdType::Uuid],
            Self::Keyword => vec![IdType::String],
            Self::Float | Self::Time | Self::Text | Self::Map => Vec::new(),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
