//! What `clickwit explain` shows of a search: the tokens of its terms, and the request that Quickwit would get.

use anyhow::Result;

use super::fields::Fields;
use super::scope::Scope;
use super::stream;
use crate::query::{self, Explanation, Syntax, Translator};

impl Scope<'_> {
    pub(super) fn explanation(&self, syntax: Syntax) -> Result<Explanation> {
        let tree = query::read(syntax, &self.search.query)?;
        let tokens =
            tree.map(|tree| Fields::of(self.index)?.tokens_of_terms(&tree, &self.search.fields)).transpose()?;
        let sent = if stream::serves(self) { stream::query(self) } else { format!("{:#}", self.query()) };
        Ok(Explanation { tokens: tokens.unwrap_or_default(), sent })
    }
}
