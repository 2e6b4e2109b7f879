//! The query language that is the same for every engine.

#[allow(dead_code)]
mod analysis;
#[allow(dead_code)]
pub(crate) mod words;

use serde::{Deserialize, Serialize};

#[allow(unused_imports)]
pub(crate) use self::analysis::{Analysis, MARK};

/// The language in which a source's queries are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Syntax {
    /// The engine's own.
    #[default]
    Native,
}

/// The spelling of `text` that goes into the cache's key and to the engine.
pub(crate) fn canonical(syntax: Syntax, text: &str) -> anyhow::Result<String> {
    match syntax {
        Syntax::Native => Ok(text.to_owned()),
    }
}
