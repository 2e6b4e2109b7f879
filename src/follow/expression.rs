//! The columns that an SQL expression reads, as far as its text tells.

use std::collections::BTreeSet;

use crate::id::spelling::split_quoted;

/// Every name in `sql` that may be a column's. For `a.b`, which may be a column or a member of one, it gives `a` too.
pub(super) fn names_in(mut sql: &str) -> BTreeSet<String> {
    let is_in_name = |letter: char| letter.is_alphanumeric() || "_.".contains(letter);
    let mut names = BTreeSet::new();
    while let Some(first) = sql.chars().next() {
        let bare = sql.split_at(sql.find(|letter| !is_in_name(letter)).unwrap_or(sql.len()).max(first.len_utf8()));
        let (name, rest) = split_quoted(sql).unwrap_or_else(|| (bare.0.to_owned(), bare.1));
        if (first == '`' || is_in_name(first)) && !rest.starts_with('(') {
            names.extend(name.match_indices('.').map(|(dot, _)| name[..dot].to_owned()));
            names.insert(name);
        }
        sql = rest;
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_and_strings_are_not_names() {
        let names = names_in("concat(lower(a), 'b `c`', `d, e`[f]) || g.h");
        assert_eq!(Vec::from_iter(names), ["a", "d, e", "f", "g", "g.h"]);
    }
}
