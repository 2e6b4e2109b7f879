//! A search as one query. RediSearch can combine queries only by joining their texts.

use std::cell::RefCell;

use anyhow::{Context, Result, ensure};

use super::attempt::Attempt;
use super::portable::{Printer, check_expansion, escape};
use crate::engine::Search;
use crate::query::{Explanation, Translation};

impl<'a> Attempt<'a> {
    /// The user's query, the source's filter and the window on the field `time`. `None` if nothing can match them all.
    pub(super) fn compose(&mut self, search: &Search, time: Option<&str>) -> Result<Option<String>> {
        let settings = self.engine.settings;
        let filter_question = settings.filter_question(search, |_| Ok(None))?;
        let filter = settings.filter.as_deref().map(|text| match filter_question {
            Some(question) => self.printer().print(&question),
            None => self.native(text, &[]),
        });
        let mut parts = Vec::from_iter(filter.transpose().context("the source's `filter`")?);
        if let Some(time) = time {
            let since = search.window.start().map_or("-inf".to_owned(), |since| since.to_string());
            // 1.x may index the last hundredth of a second as the next second, so its rows are tested once more.
            let exclusive = if self.connection.release.is_first_generation() { "" } else { "(" };
            let until = search.window.end().map_or("+inf".to_owned(), |until| format!("{exclusive}{until}"));
            parts.push(Translation::Query(format!("@{}:[{since} {until}]", escape(time))));
        }
        let is_alone = search.fields.is_empty() && parts.iter().all(|part| matches!(part, Translation::Everything));
        parts.push(match settings.question(search)? {
            Some(question) => self.printer().print(&question).context("bad query")?,
            None => match self.native(&search.query, &search.fields)? {
                _ if is_alone => return Ok(Some(search.query.to_owned())),
                // The server must parse the text by itself first. `a) | (b` would leave its parentheses, and only the
                // server knows which of them a dialect takes as quoted.
                translation if self.has_terms(&search.query)? => translation,
                _ => Translation::Nothing,
            },
        });
        let mut terms = Vec::new();
        for part in parts {
            match part {
                Translation::Query(text) => terms.push(text),
                Translation::Nothing => return Ok(None),
                // `*` parses only on its own.
                Translation::Everything | Translation::Wordless => {}
            }
        }
        Ok(Some(if terms.is_empty() { "*".to_owned() } else { terms.join(" ") }))
    }

    fn native(&self, text: &str, fields: &[String]) -> Result<Translation<String>> {
        if is_everything(text) {
            return Ok(Translation::Everything);
        }
        if has_unescaped(text, &['*', '%']) {
            check_expansion(self.engine.own, self.connection.release)?;
        }
        ensure!(
            !(self.connection.release.is_first_generation() && has_exclusion(text)),
            "RediSearch 1.x misses matches when its own syntax excludes something with `-`: set `syntax = \"portable\"` \
             in the source, or write `\\-` for a hyphen"
        );
        let is_named = |name: &String| fields.contains(name) || text.contains(&format!("@{}", escape(name)));
        self.schema.check_named(|attribute| is_named(&attribute.name))?;
        if fields.is_empty() {
            return Ok(Translation::Query(format!("({text})")));
        }
        ensure!(!has_unescaped(text, &['@']), "a query that names fields itself takes no list of fields");
        let names = fields.iter().map(|name| {
            let attribute =
                self.schema.attribute(name, &["TEXT"]).with_context(|| format!("the field `{name:.80}`"))?;
            Ok(escape(&attribute.name))
        });
        Ok(Translation::Query(format!("(@{}:({text}))", names.collect::<Result<Vec<_>>>()?.join("|"))))
    }

    pub(super) fn explanation(&mut self, search: &Search) -> Result<Explanation> {
        let explained = self.engine.settings.question(search)?.map(|asked| asked.explain(&self.printer()));
        Ok(Explanation { sent: Some(self.query.clone()), ..explained.transpose()?.unwrap_or_default() })
    }

    fn printer(&mut self) -> Printer<'_, 'a> {
        Printer(RefCell::new(self))
    }
}

/// The explanation of a search that is not sent.
pub(super) fn nothing() -> Explanation {
    Explanation { sent: Some("nothing, since no document can match".to_owned()), ..Explanation::default() }
}

fn is_everything(text: &str) -> bool {
    text.trim() == "*"
}

/// The characters that no backslash escapes.
fn unescaped(text: &str) -> impl Iterator<Item = char> {
    let mut is_escaped = false;
    text.chars().filter(move |&next| {
        let was_escaped = is_escaped;
        is_escaped = !was_escaped && next == '\\';
        !was_escaped
    })
}

fn has_unescaped(text: &str, signs: &[char]) -> bool {
    unescaped(text).any(|next| signs.contains(&next))
}

/// A `-` excludes what follows it, even within a word. Only in the brackets of a range is it a number's sign.
fn has_exclusion(text: &str) -> bool {
    let mut is_in_range = false;
    unescaped(text).any(|next| {
        is_in_range = next == '[' || is_in_range && next != ']';
        next == '-' && !is_in_range
    })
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
