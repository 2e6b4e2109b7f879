//! The columns of an index that clickwit fills, and the values of its rows, whichever engine keeps it.

mod kind;
mod row;
mod size;

pub(crate) use self::kind::Kind;
pub(crate) use self::row::{Row, Value, has_long_word};
use crate::query::Analysis;

/// The column that `init` adds to a table without an id. It holds a hash of each row.
pub(crate) const HASH_ID: &str = "clickwit_id";

/// The ClickHouse shard that a document's row was read from. This and the next three are fields that every document of
/// a followed index has beside its columns. They hold numbers of 63 bits, which every engine takes as an integer.
pub(crate) const SHARD: &str = "clickwit_shard";
/// A hash of the row's shard and partition.
pub(crate) const PARTITION: &str = "clickwit_partition";
/// The first block number of the row's part or, in a table that is read with FINAL, a hash of its sorting key.
pub(crate) const BLOCK: &str = "clickwit_block";
/// A hash of the row's values.
pub(crate) const HASH: &str = "clickwit_hash";

/// The nanoseconds that the engine cuts off the `time_field`. An index has this column only if there can be any.
pub(crate) const NANOS: &str = "clickwit_nanos";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Schema {
    /// The id comes first.
    pub(crate) columns: Vec<Column>,
    /// Whether the id is a hash of all other columns, so that a row gets a new id whenever it changes.
    pub(crate) has_hash_id: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Column {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    /// How the text is cut into words. It counts only for [`Kind::Text`].
    pub(crate) analysis: Analysis,
    /// Whether this is an id or a sharding field, whose value must come back from the engine exactly.
    pub(crate) identifies: bool,
    /// Whether every row has exactly one value, which is not so for an array, a map or a column that may be NULL.
    pub(crate) has_one_value: bool,
}

impl Column {
    /// Whether no row has more than one value.
    pub(crate) fn is_single(&self) -> bool {
        self.has_one_value || self.identifies
    }
}
