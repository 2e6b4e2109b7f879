//! Where a Distributed table puts a row.

use anyhow::{Result, bail};

use crate::id::IdType;

/// A sharding key over one column, and the shards' weights.
#[derive(Clone, Debug)]
pub(crate) struct Placement {}

impl Placement {
    /// Reads `key`, an expression as `SHOW CREATE TABLE` prints it. `type_of` gives the type of the column that
    /// the key names, or the error for a name that it does not know. `None` for a key that places rows at random.
    pub(crate) fn parse(key: &str, weights: &[u32], type_of: impl Fn(&str) -> Result<IdType>) -> Result<Option<Self>> {
        let _ = (weights, type_of);
        bail!("`{key}` is not supported")
    }

    /// The column that the key reads.
    pub(crate) fn column(&self) -> &str {
        ""
    }

    /// The key in one spelling, whatever spaces and quotes it was written with.
    pub(crate) fn key(&self) -> String {
        String::new()
    }

    /// Appends the shard, counted from 0, of each encoded value in `values`.
    pub(crate) fn place(&self, values: &[u8], shards: &mut Vec<u32>) {
        let _ = (values, shards);
    }

    /// SQL for the number of the shard, counted from 1, on which a row belongs whose column has the SQL `value`.
    pub(crate) fn sql(&self, value: &str) -> String {
        value.to_owned()
    }
}
