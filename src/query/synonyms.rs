//! Words and phrases that a source takes for the same. A query is widened by them, so the index need not change.

use std::collections::BTreeSet;

use anyhow::{Error, Result, ensure};
use serde::{Deserialize, Serialize};

use super::words::{self, Words};

/// A source's key `synonyms`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "Vec<Vec<String>>")]
pub(crate) struct Synonyms(Vec<Vec<Entry>>);

#[derive(Clone, Debug, Serialize)]
struct Entry {
    written: String,
    words: Vec<String>,
}

impl TryFrom<Vec<Vec<String>>> for Synonyms {
    type Error = Error;

    fn try_from(groups: Vec<Vec<String>>) -> Result<Self> {
        let entry = |written: String| {
            ensure!(
                written.trim().starts_with(words::is_in_words) && written.trim().ends_with(words::is_in_words),
                "the synonym `{written:.80}` must begin and end with a letter or a digit, since an index holds no other sign there"
            );
            Ok(Entry { words: folded(&written), written })
        };
        let group = |group: Vec<String>| {
            ensure!(group.len() > 1, "each list of synonyms needs two or more, as in [[\"tv\", \"television\"]]");
            group.into_iter().map(entry).collect()
        };
        groups.into_iter().map(group).collect::<Result<_>>().map(Self)
    }
}

fn folded(text: &str) -> Vec<String> {
    Words::new(&words::normalize(text)).map(|word| words::fold(word.text)).collect()
}

/// The terms of one word that must all match, and so may spell a synonym of several words.
#[derive(Default)]
pub(super) struct Company(BTreeSet<String>);

impl Synonyms {
    pub(super) const NONE: &Self = &Self(Vec::new());

    pub(super) fn company<'a>(&self, texts: impl Iterator<Item = &'a str>) -> Company {
        let words = texts.take_while(|_| !self.0.is_empty()).filter_map(|text| <[_; 1]>::try_from(folded(text)).ok());
        Company(words.flatten().collect())
    }

    /// What may stand in the place of `text`.
    pub(super) fn of(&self, text: &str, Company(others): &Company) -> Vec<&str> {
        let words = if self.0.is_empty() { Vec::new() } else { folded(text) };
        let is_meant = |entry: &Entry| match &words[..] {
            _ if entry.words == words => true,
            [word] => entry.words.contains(word) && entry.words.iter().all(|own| others.contains(own)),
            _ => false,
        };
        let groups = self.0.iter().filter(|group| group.iter().any(is_meant));
        groups.flatten().filter(|entry| !is_meant(entry)).map(|entry| &entry.written[..]).collect()
    }
}
