//! The query language that is the same for every engine, and the plain text of a search box.
//!
//! Text becomes a [`Tree`] that knows no index. An engine's [`Translator`] then resolves each term against its fields.

mod analysis;
pub(crate) mod doubt;
mod hint;
pub(crate) mod loss;
mod parser;
pub(crate) mod pattern;
pub(crate) mod plain;
mod reach;
mod rule;
#[cfg(test)]
mod tests;
mod token;
mod translate;
mod tree;
pub(crate) mod words;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub(crate) use self::analysis::{Analysis, MARK, TOKENIZER};
pub(crate) use self::hint::hints;
pub(crate) use self::rule::Rule;
pub(crate) use self::translate::{Explanation, Translation, Translator, combinations, span, time};
pub(crate) use self::tree::{Leaf, Tree};

/// The language in which a source's queries and its `filter` are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Syntax {
    /// The engine's own.
    #[default]
    Native,
    Portable,
}

/// The tree of `text`, or `None` if the text is for the engine to read. Plain text is taken under either syntax.
pub(crate) fn read(syntax: Syntax, text: &str) -> Result<Option<Tree>> {
    (syntax == Syntax::Portable || text.starts_with(plain::OPENING)).then(|| parser::parse(text)).transpose()
}

/// The spelling of `text` that goes into the cache's key and to the engine. Equal trees have the same one.
pub(crate) fn canonical(syntax: Syntax, text: &str) -> Result<String> {
    Ok(read(syntax, text)?
        .filter(|_| syntax == Syntax::Portable)
        .map_or_else(|| text.to_owned(), |tree| tree.to_string()))
}
