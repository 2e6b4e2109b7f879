//! The query language that is the same for every engine.

use serde::{Deserialize, Serialize};

/// The language in which a source's queries are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Syntax {
    /// The engine's own.
    #[default]
    Native,
}

/// How the text of a field is cut into words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Analysis {}

/// The spelling of `text` that goes into the cache's key and to the engine.
pub(crate) fn canonical(syntax: Syntax, text: &str) -> anyhow::Result<String> {
    match syntax {
        Syntax::Native => Ok(text.to_owned()),
    }
}
