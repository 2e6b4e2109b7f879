//! Finding in one text what a query has matched. The text is cut into words as the index cuts it, so the index need store
//! nothing for this.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use anyhow::{Result, ensure};
use tantivy::tokenizer::TextAnalyzer;
use unicode_normalization::char::is_combining_mark;

use super::column::Columns;
use super::file::Packed;
use super::phrase::{Choice, Phrase};
use super::positions::each_match;
use super::snippet::{self, Mark};
use super::{has_index, query, sought};
use crate::engine::{EngineName, Search, Settings};
use crate::query::{Analysis, Leaf, Rule, SearchBox, key_in, searched_by};
use crate::schema::Kind;

pub(crate) struct Highlighter {
    /// What is looked for in the terms of each analyzer, by its name.
    sought: BTreeMap<String, (TextAnalyzer, Vec<Phrase>)>,
}

impl Highlighter {
    /// Only the terms for `column` count, unless that is empty. `followed` has the text columns and the filters of a
    /// followed source.
    pub(crate) fn new(
        settings: &Settings,
        followed: Option<[&[String]; 2]>,
        search: &Search,
        column: &str,
    ) -> Result<Self> {
        let folder = settings.path().filter(|folder| has_index(folder));
        // A filter chooses rows, and marks nothing in them. Without an index there is nothing to hide.
        let rule = Rule { filter: None, columns: folder.and(search.rule.columns.clone()) };
        let search = Search { rule, ..search.clone() };
        ensure!(
            settings.name() == EngineName::Tantivy || settings.question(&search)?.is_some(),
            "clickwit cannot tell what a query in the syntax of {} has matched: use {}(text), or `syntax = \"portable\"`",
            settings.name(),
            SearchBox::Plain.function()
        );
        let question = query::question(settings, &search)?;
        let columns = match folder {
            Some(folder) => Packed::open(folder)?.contents.columns.clone(),
            None => configured(settings, followed, question.tree.fields().into_iter().flatten().chain([column])),
        };
        let is_text = |name| search.rule.shows(name) && columns.find(name).is_some_and(|own| own.kind == Kind::Text);
        ensure!(column.is_empty() || is_text(column), "the index has no column `{column:.80}` that is cut into words");

        let (tree, searched, mut sought) = (question.resolve(&columns)?, question.searched(&columns), BTreeMap::new());
        for (field, leaf) in tree.wanted_terms().into_iter().filter(|(_, leaf)| **leaf != Leaf::Exists) {
            let is_asked = |name: &&str| column.is_empty() || key_in(column, name).is_some();
            let names = searched_by(field, &searched).into_iter().filter(is_asked);
            for own in names.filter_map(|name| columns.find(name)).filter(|own| own.kind == Kind::Text) {
                let (_, phrases) =
                    sought.entry(own.analyzer.name()).or_insert_with(|| (own.analyzer.build(), Vec::new()));
                phrases.extend(sought::phrases(own, leaf)?);
            }
        }
        Ok(Self { sought })
    }

    /// `text` as HTML, with `<em>` around what has matched. Unless `words` is 0, only so many words are kept.
    pub(crate) fn html(&mut self, text: &str, words: usize) -> String {
        let mut marks = Vec::new();
        for (analyzer, phrases) in self.sought.values_mut() {
            let mut terms = Terms::default();
            analyzer.token_stream(text).process(&mut |token| {
                terms
                    .0
                    .entry(token.text.clone())
                    .or_default()
                    .push((token.position as u32, token.offset_from..token.offset_to));
            });
            for (term, phrase) in phrases.iter().enumerate() {
                marks.extend(terms.matches(phrase).into_iter().map(|Range { start, end }| {
                    // The analysis drops the vowel marks of a word's last letter.
                    let end = text.len() - text[end..].trim_start_matches(is_combining_mark).len();
                    Mark { place: start..end, term }
                }));
            }
        }
        snippet::html(text, marks, words)
    }
}

/// The columns of an index that is not on this host. Unless the source is followed, each that is `named` is taken for text.
fn configured<'a>(
    settings: &'a Settings,
    followed: Option<[&'a [String]; 2]>,
    named: impl Iterator<Item = &'a str>,
) -> Columns {
    let column =
        |name: &str, usual| (name.to_owned(), Kind::Text, Some(settings.analysis.get(name).copied().unwrap_or(usual)));
    let Some([texts, filters]) = followed else {
        return Columns::new(
            named.chain(settings.analysis.keys().map(String::as_str)).map(|name| column(name, Analysis::Words)),
        );
    };
    let filters = filters.iter().map(|name| column(name, Analysis::Keyword));
    Columns::new(filters.chain(texts.iter().map(|name| column(name, Analysis::Words))))
}

/// The terms of one text, each with its positions and their places in the text.
#[derive(Default)]
struct Terms(HashMap<String, Vec<(u32, Range<usize>)>>);

impl Terms {
    /// By position. Where a word and a part of it both fit, the place is the word's.
    fn places(&self, choice: &Choice) -> BTreeMap<u32, Range<usize>> {
        let found: Vec<_> = match choice {
            Choice::Terms(terms) => terms.iter().filter_map(|term| self.0.get(term.value().as_str()?)).collect(),
            Choice::Expansion(expansion) => self
                .0
                .iter()
                .filter(|(term, _)| expansion.distance(term.as_bytes()).is_some())
                .map(|(_, own)| own)
                .collect(),
        };
        let mut places = BTreeMap::new();
        for (position, place) in found.into_iter().flatten() {
            let known = places.entry(*position).or_insert(place.clone());
            *known = known.start.min(place.start)..known.end.max(place.end);
        }
        places
    }

    /// A phrase is one match from its first word to its last, unless other words may stand between them.
    fn matches(&self, phrase: &Phrase) -> Vec<Range<usize>> {
        let (mut slots, mut places, mut found) = (phrase.places(), Vec::new(), Vec::new());
        for (slot, own) in phrase.slots.iter().zip(&mut slots) {
            let (words, beside) =
                (self.places(&slot.choice), Vec::from_iter(slot.beside.iter().map(|choice| self.places(choice))));
            own.positions
                .extend(words.keys().filter(|position| beside.iter().all(|other| other.contains_key(position))));
            if own.positions.is_empty() {
                return found;
            }
            places.push(words);
        }
        each_match(&mut slots, phrase.slop, |slots| {
            let words = slots.iter().zip(&places).map(|(slot, places)| places[&(slot.chosen as u32)].clone());
            match phrase.slop {
                0 => found.extend(words.reduce(|first, last| first.start..last.end)),
                _ => found.extend(words),
            }
            true
        });
        found
    }
}
