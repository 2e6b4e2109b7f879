//! Completing and correcting a text by the words of the index.
//!
//! Only the rows that the caller may see count, and each suggestion has all its words in one of them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use tantivy::postings::TermInfo;
use tantivy::schema::Field;
use tantivy::{BitSet, SegmentReader};

use super::OpenIndex;
use super::column::Column;
use super::expanded::each_document;
use super::expansion::{Expansion, Rest};
use crate::deadline::Deadline;
use crate::engine::Search;
use crate::parallel;
use crate::query::loss::GAP;
use crate::query::readings::tidy;
use crate::query::words::{self, Words};
use crate::query::{self, Loose, SearchBox, Tree};
use crate::schema::Kind;

const SUGGESTIONS: usize = 10;
const MAX_WORDS: usize = 50;

impl OpenIndex<'_> {
    /// The likeliest texts first, each with about its number of rows.
    pub(super) fn suggest(&self, search: &Search, deadline: Deadline) -> Result<Vec<(String, u64)>> {
        let Some(Tree::Loose(None, Loose::Box(_), typed)) = query::read(self.settings.syntax, &search.query)? else {
            bail!("suggestions are made for the text of a search box")
        };
        let (kept, typed) = typed.split_at(query::plain_words_start(&typed));
        let typed = words::normalize(&tidy(typed)).into_owned();
        let all = Vec::from_iter(Words::new(&typed));
        ensure!(all.len() <= MAX_WORDS, "suggestions are made for a text of at most {MAX_WORDS} words");
        let visible = Search { query: SearchBox::Plain.wrap(""), ..search.clone() };
        let (Some(matches), Some(last)) = (self.matches(&visible, false, deadline)?, all.last()) else {
            return Ok(Vec::new());
        };
        let columns =
            self.packed.contents.columns.iter().filter(|own| own.kind == Kind::Text && search.rule.shows(own.name));
        let columns = Vec::from_iter(columns);
        let guesses = Vec::from_iter(
            all.iter().map(|word| Guess::new(&columns, word.text, word.start + word.text.len() == typed.len())),
        );

        let each = matches.each(self.searcher.segment_readers(), |share| {
            let mut rows = Rows { segment: share.reader.clone(), documents: None };
            guesses.iter().try_for_each(|guess| rows.keep(guess, None))?;
            if !rows.is_empty() {
                let mut seen = BitSet::with_max_value(share.reader.max_doc());
                share.for_each_block(|block| {
                    block
                        .iter()
                        .filter(|&&document| rows.has(document))
                        .for_each(|&document| _ = seen.insert(document));
                    Ok(true)
                })?;
                rows.documents = Some(seen);
            }
            Ok(rows)
        });
        let mut segments = each?;
        let (mut start, mut copied) = (kept.to_owned(), 0);
        for (word, guess) in all.iter().zip(&guesses) {
            deadline.remaining()?;
            segments.retain(|rows| !rows.is_empty());
            start += &typed[std::mem::replace(&mut copied, word.start + word.text.len())..word.start];
            // A word that is right stays as it was typed.
            let spell = |term: &str, rank| start.clone() + if rank == 0 { word.text } else { term };
            let likeliest = likeliest(&segments, guess)?;
            if word == last {
                return Ok(likeliest
                    .into_iter()
                    .map(|(rank, Reverse(count), term)| (spell(&term, rank) + &typed[copied..], count))
                    .collect());
            }
            let Some((rank, _, term)) = likeliest.first() else { break };
            segments.iter_mut().try_for_each(|rows| rows.keep(guess, Some(term)))?;
            start = spell(term, *rank);
        }
        Ok(Vec::new())
    }
}

/// The words that `guess` finds in the rows, each after its rank and its number of rows.
fn likeliest(segments: &[Rows], guess: &Guess) -> Result<Vec<(u8, Reverse<u64>, String)>> {
    let all = std::sync::Mutex::new(BTreeMap::<String, (u8, u64)>::new());
    parallel::map(parallel::cores(), segments, |rows| {
        for ((term, field), (rank, info)) in guess.terms(&rows.segment)? {
            let mut count = 0;
            each_document(&*rows.segment.inverted_index(field)?, &info, |document| {
                count += u64::from(rows.has(document))
            })?;
            if count > 0 {
                all.lock().unwrap().entry(term).or_insert((rank, 0)).1 += count;
            }
        }
        Ok(())
    })?;
    let all = all.into_inner().unwrap().into_iter().map(|(term, (rank, count))| (rank, Reverse(count), term));
    let mut all = Vec::from_iter(all);
    all.sort_unstable();
    all.truncate(SUGGESTIONS);
    Ok(all)
}

/// The words that a typed word may stand for. Their *rank* is 0 for the word itself, 1 for a completion, and else one more
/// than their number of edits.
struct Guess {
    completions: Vec<Expansion>,
    corrections: Vec<Expansion>,
}

impl Guess {
    fn new(columns: &[Column], word: &str, is_unfinished: bool) -> Self {
        let folded = columns
            .iter()
            .flat_map(|column| column.analyzer.cut(word).into_iter().map(|piece| (column.field, piece.word)));
        let folded = Vec::from_iter(folded);
        let each = |rest: &dyn Fn(&str) -> Rest| {
            folded.iter().map(|(field, word)| Expansion::of_field(*field, rest(word))).collect()
        };
        let corrections = match query::typos(word) {
            0 => Vec::new(),
            edits => each(&|word| Rest::near(word, edits)),
        };
        Self { completions: each(&|word| Rest::letters(word, false, is_unfinished)), corrections }
    }

    fn terms(&self, segment: &SegmentReader) -> Result<BTreeMap<(String, Field), (u8, TermInfo)>> {
        let mut terms = BTreeMap::new();
        for (expansions, more) in [(&self.completions, 0), (&self.corrections, 1)] {
            for expansion in expansions {
                expansion.each_term(None, segment, |term, distance, info| {
                    let term = String::from_utf8_lossy(term).into_owned();
                    if !term.contains(GAP) {
                        terms.entry((term, expansion.field)).or_insert((distance + more, info.clone()));
                    }
                    Ok(())
                })?;
            }
        }
        Ok(terms)
    }
}

/// The rows of one segment that may still be meant.
struct Rows {
    segment: SegmentReader,
    /// `None` stands for all.
    documents: Option<BitSet>,
}

impl Rows {
    fn has(&self, document: u32) -> bool {
        self.documents.as_ref().is_none_or(|documents| documents.contains(document))
    }

    fn is_empty(&self) -> bool {
        self.documents.as_ref().is_some_and(|documents| documents.len() == 0)
    }

    /// Keeps those that have a word of `guess`, or the `chosen` one.
    fn keep(&mut self, guess: &Guess, chosen: Option<&str>) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let mut kept = BitSet::with_max_value(self.segment.max_doc());
        for ((term, field), (_, info)) in guess.terms(&self.segment)? {
            if chosen.is_none_or(|chosen| chosen == term) {
                each_document(&*self.segment.inverted_index(field)?, &info, |document| {
                    if self.has(document) {
                        kept.insert(document);
                    }
                })?;
            }
        }
        self.documents = Some(kept);
        Ok(())
    }
}
