//! A search as one query. RediSearch has no way to combine queries but their text.

use anyhow::{Context, Result, ensure};

use super::connection::Release;
use super::schema::{Attribute, Schema};
use crate::engine::{RedisearchSettings, Search, Settings};

/// The user's text, the source's filter and the window, which must all match.
///
/// Unless the result is the text itself, the server must have parsed that text alone before the result is used:
/// `a) | (b` would leave its parentheses, and only the server knows which of them a dialect takes as quoted.
pub(super) fn build(
    settings: &Settings,
    search: &Search,
    schema: &Schema,
    time: Option<&Attribute>,
    release: Release,
) -> Result<String> {
    let mut terms = Vec::new();
    terms.extend(settings.filter.iter().filter(|filter| !is_everything(filter)).map(|filter| format!("({filter})")));
    if let Some(time) = time {
        let since = search.window.start().map_or("-inf".to_owned(), |since| since.to_string());
        // 1.x may index the last hundredth of a second as the next second, so its rows are tested once more.
        let exclusive = if release.is_first_generation() { "" } else { "(" };
        let until = search.window.end().map_or("+inf".to_owned(), |until| format!("{exclusive}{until}"));
        terms.push(format!("@{}:[{since} {until}]", escape(&time.name)));
    }
    if is_everything(search.query) {
        // `*` parses only on its own.
    } else if !search.fields.is_empty() {
        ensure!(!has_unescaped(search.query, &['@']), "a query that names fields itself takes no list of fields");
        let names = search.fields.iter().map(|name| {
            let attribute = schema.attribute(name, &["TEXT"]).with_context(|| format!("the field `{name:.80}`"))?;
            Ok(escape(&attribute.name))
        });
        terms.push(format!("(@{}:({}))", names.collect::<Result<Vec<_>>>()?.join("|"), search.query));
    } else if !terms.is_empty() {
        terms.push(format!("({})", search.query));
    }
    Ok(if terms.is_empty() { search.query.to_owned() } else { terms.join(" ") })
}

/// Refuses prefixes and fuzzy terms where the server would stop expanding them without a sign.
pub(super) fn check_expansions(
    settings: &Settings,
    own: &RedisearchSettings,
    search: &Search,
    release: Release,
) -> Result<()> {
    let expands = |text: &str| !is_everything(text) && has_unescaped(text, &['*', '%']);
    let is_at_risk = expands(search.query) || settings.filter.as_deref().is_some_and(expands);
    ensure!(
        !is_at_risk || own.allow_prefix_queries || release.warns_of_expansions(),
        "{release} cuts prefix and fuzzy queries short without a sign: \
         set `allow_prefix_queries = true` in the source to run them anyway"
    );
    Ok(())
}

fn is_everything(text: &str) -> bool {
    text.trim() == "*"
}

fn has_unescaped(text: &str, signs: &[char]) -> bool {
    let mut is_escaped = false;
    text.chars().any(|next| {
        let is_found = !is_escaped && signs.contains(&next);
        is_escaped = !is_escaped && next == '\\';
        is_found
    })
}

fn escape(name: &str) -> String {
    let is_special = |next: char| next == ' ' || next.is_ascii_punctuation() && next != '_';
    name.chars().flat_map(|next| is_special(next).then_some('\\').into_iter().chain([next])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backslash_hides_only_the_next_character() {
        assert!(!has_unescaped(r"5\* hotel", &['*']));
        assert!(has_unescaped(r"dir\\*", &['*']));
    }

    #[test]
    fn punctuation_in_a_name_is_escaped() {
        assert_eq!(escape("$.created_at"), r"\$\.created_at");
    }
}
