//! The query language that is the same for every engine, and the text of a search box.
//!
//! Text becomes a [`Tree`] that knows no index. A [`Question`] resolves it against an index's fields into terms that have
//! one meaning each, and an engine's [`Translator`] writes those in its own way.

mod analysis;
pub(crate) mod doubt;
mod explanation;
mod holding;
pub(crate) mod json;
pub(crate) mod loss;
mod parser;
pub(crate) mod parts;
pub(crate) mod pattern;
mod question;
mod reach;
pub(crate) mod readings;
mod resolve;
mod rule;
mod search_box;
mod synonyms;
#[cfg(test)]
mod tests;
mod time;
mod token;
mod translate;
mod tree;
pub(crate) mod values;
pub(crate) mod words;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub(crate) use self::analysis::{Analysis, CUT, MARK, TOKENIZER};
pub(crate) use self::explanation::{Explanation, dropped_backslash};
pub(crate) use self::holding::{Holding, MAP_WORDS};
pub(crate) use self::question::Question;
pub(crate) use self::rule::Rule;
pub(crate) use self::search_box::{plain_words_start, typos};
pub(crate) use self::synonyms::Synonyms;
pub(crate) use self::time::{mentions_now, span, time};
pub(crate) use self::translate::{Translation, Translator, combinations};
pub(crate) use self::tree::{Leaf, Loose, SearchBox, Tree, key_in, searched_by};

/// The language in which a source's queries and its `filter` are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Syntax {
    /// The engine's own.
    #[default]
    Native,
    Portable,
}

/// The tree of `text`, or `None` if the text is for the engine to read. A search box is taken under either syntax.
pub(crate) fn read(syntax: Syntax, text: &str) -> Result<Option<Tree>> {
    (syntax == Syntax::Portable || SearchBox::begins(text)).then(|| parser::parse(text)).transpose()
}

/// The spelling of `text` that goes into the cache's key and to the engine. Equal trees have the same one.
pub(crate) fn canonical(syntax: Syntax, text: &str) -> Result<String> {
    let Some(tree) = read(syntax, text)?.filter(|_| syntax == Syntax::Portable) else { return Ok(text.to_owned()) };
    let spelled = tree.to_string();
    // A comparison keeps its own spelling. In another order, a stray quote in it could pair with one of a later term.
    let is_faithful = parser::parse(&spelled).is_ok_and(|again| again == tree);
    Ok(if is_faithful { spelled } else { text.to_owned() })
}
