//! What one user may see of an index. It is applied to a query's tree, so no text of a query can lift it.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{SearchBox, Tree, key_in, parser};

/// The default rule hides nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rule {
    /// A query that every match must also match. It is in the portable syntax, whatever the source's is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) filter: Option<String>,
    /// The only fields that a query may search, each with those below it, such as the keys of a map.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) columns: Option<BTreeSet<String>>,
}

impl Rule {
    pub(super) const NONE: &Self = &Self { filter: None, columns: None };

    pub(crate) fn hides_nothing(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn shows(&self, field: &str) -> bool {
        self.columns.as_ref().is_none_or(|columns| columns.iter().any(|column| key_in(column, field).is_some()))
    }

    pub(super) fn check(&self, field: &str) -> Result<()> {
        ensure!(self.shows(field), "this user may not search the field `{field:.80}`");
        Ok(())
    }

    /// The tree to search by, for the one that the user asked. `None` stands for a text in the engine's own syntax.
    pub(crate) fn restrict(&self, asked: Option<Tree>) -> Result<Option<Tree>> {
        if self.hides_nothing() {
            return Ok(asked);
        }
        let asked = asked.with_context(|| {
            format!(
                "a user with a filter or a list of columns cannot use the engine's own syntax: use {}(text)",
                SearchBox::Plain.function()
            )
        })?;
        asked.fields().into_iter().flatten().try_for_each(|field| self.check(field))?;
        Ok(Some(Tree::all([asked].into_iter().chain(self.filter_tree()?).collect())))
    }

    pub(crate) fn filter_tree(&self) -> Result<Option<Tree>> {
        let Some(text) = &self.filter else { return Ok(None) };
        let tree = parser::parse(text).context("the user's filter")?;
        // A term without a field would search other fields for each user, and is left out if it has no word.
        ensure!(
            !tree.fields().is_empty() && tree.fields().iter().all(Option::is_some),
            "each term of a user's filter must name its field with a colon, as in `tenant:acme` or `tenant:\"a b\"`"
        );
        Ok(Some(Tree::Exact(tree.into())))
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.filter {
            Some(filter) => write!(f, "the rows that match `{filter}`")?,
            None => f.write_str("all rows")?,
        }
        match &self.columns {
            Some(columns) => write!(f, ", by {}", Vec::from_iter(columns.iter().map(String::as_str)).join(", ")),
            None => f.write_str(", by all columns"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn restricted(filter: &str, query: &str) -> Result<String> {
        let rule = Rule { filter: Some(filter.into()), columns: Some(["body".into(), "tags".into()].into()) };
        Ok(rule.restrict(Some(parser::parse(query)?))?.expect("a tree stays one").to_string())
    }

    #[test]
    fn the_filter_stands_beside_the_whole_query() {
        assert_eq!(restricted("team:a", "x OR NOT tags.k:y").unwrap(), "(NOT tags.k:y OR x) AND team:a");
        assert_eq!(restricted("team:a OR team:b", "*").unwrap(), "team:a OR team:b");
    }

    #[test]
    fn other_fields_and_vague_filters_are_refused() {
        for query in ["pay:1", "x OR NOT (y AND pay:[1 TO 2])^2", "body2:x", "team:a"] {
            assert!(restricted("team:a", query).unwrap_err().to_string().contains("may not search"), "{query}");
        }
        for filter in ["a", "team:a OR b", "*", "", "team=a"] {
            assert!(restricted(filter, "x").is_err(), "{filter}");
        }
    }
}
