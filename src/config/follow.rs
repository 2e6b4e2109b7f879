//! A source's key `follow`: what `clickwit follow` copies into the engine.

use serde::{Deserialize, Serialize};

/// The id, the sharding field and the time field are always copied, and need not be listed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Follow {
    /// The columns whose words are searched.
    pub(crate) text: Vec<String>,
    /// The columns that a query may test by name, for a whole value or a range.
    #[serde(default)]
    pub(crate) filters: Vec<String>,
}
