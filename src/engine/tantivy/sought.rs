//! What a term looks for among the terms of a column. A search finds that in an index, and a highlighter in one text.

use anyhow::{Context, Result, bail, ensure};
use tantivy::Term;
use tantivy::tokenizer::MAX_TOKEN_LEN;

use super::analysis::{Analyzer, Piece};
use super::column::Column;
use super::expansion::{Expansion, Rest};
use super::phrase::{Choice, Phrase, Slot};
use super::tokenizer::{MAX_KEY, key_term};
use crate::query::Leaf;
use crate::query::pattern::{self, Terms};
use crate::query::values::Interval;
use crate::query::words::{self, ANY, ONE};

/// The whole values of `column` that fit `leaf`.
pub(super) fn values(column: Column, leaf: &Leaf, is_any_case: bool) -> Result<Expansion> {
    let terms = if is_any_case { Terms::AnyCase } else { Terms::Whole };
    let rest = match leaf {
        Leaf::Text(text) | Leaf::Slop(text, _) => Rest::letters(text, is_any_case, false),
        Leaf::Prefix(text) => Rest::letters(text, is_any_case, true),
        Leaf::Wildcard(text) => Rest::regex(&pattern::of_wildcard(text, terms)?)?,
        Leaf::Regex(source) => Rest::regex(&pattern::of_regex(source, terms)?)?,
        Leaf::Fuzzy(text, edits) => Rest::near(text, *edits),
        Leaf::Exists => Rest::regex("(?s).+")?,
        Leaf::Range(lower, upper) => Rest::Within(Interval::of(lower, upper).with_context(|| {
            format!("`{}` is a key of a map, and takes only a range of numbers or addresses", column.name)
        })?),
    };
    let expansion = Expansion::of_values(column, rest);
    Ok(if matches!(leaf, Leaf::Exists | Leaf::Range(..)) { expansion.unranked() } else { expansion })
}

/// A text of `column` matches `leaf` if it has any of these. There is none if `leaf` has no word.
pub(super) fn phrases(column: Column, leaf: &Leaf) -> Result<Vec<Phrase>> {
    let Column { name, field, .. } = column;
    let alone = |choice| Phrase { field, slots: vec![Slot { choice, beside: Vec::new() }], slop: 0 };
    let Some(key) = column.key else {
        return Ok(match leaf {
            Leaf::Exists => vec![alone(Choice::Expansion(Expansion::prefix(field, "").unranked()))],
            Leaf::Range(lower, upper)
                if column.analyzer.knows_keys()
                    && Interval::of(lower, upper).is_some_and(|own| own.is_of_addresses()) =>
            {
                vec![alone(Choice::Expansion(values(column, leaf, false)?))]
            }
            _ => Vec::from_iter(in_words(column, leaf)?),
        });
    };
    ensure!(key.len() <= MAX_KEY, "the key of `{name:.80}` is longer than the limit of {MAX_KEY} bytes");
    let marker = match column.prefix_of_keys() {
        Some(start) => Choice::Expansion(Expansion::prefix(field, &start).unranked()),
        None => Choice::Terms(vec![Term::from_field_text(field, &key_term(key))]),
    };
    let words = match leaf {
        Leaf::Exists => Some(alone(marker)),
        Leaf::Range(..) => None,
        _ => {
            let Some(mut phrase) = in_words(column, leaf)? else { return Ok(Vec::new()) };
            phrase.slots.iter_mut().for_each(|slot| slot.beside.push(marker.clone()));
            Some(phrase)
        }
    };
    let may_be_number = leaf.text().is_none_or(|text| {
        text.chars().all(|sign| sign.is_ascii_digit() || [ANY, ONE, '.', '-', '+', 'e', 'E'].contains(&sign))
    });
    let numbers = may_be_number.then(|| values(column, leaf, false)).transpose()?;
    Ok(words.into_iter().chain(numbers.map(Choice::Expansion).map(alone)).collect())
}

fn in_words(column: Column, leaf: &Leaf) -> Result<Option<Phrase>> {
    let Column { name, field, analyzer, .. } = column;
    let terms = if analyzer == Analyzer::Simple { Terms::Lowercased } else { Terms::Folded };
    let term = |text: &String| Term::from_field_text(field, text);
    let slot = |piece: &Piece, choice| Slot {
        choice,
        beside: piece.joint.iter().map(|joint| Choice::Terms(vec![term(joint)])).collect(),
    };
    let exactly = |piece: &Piece| slot(piece, Choice::Terms(vec![term(&piece.word)]));
    let or_stem =
        |piece: &Piece| slot(piece, Choice::Terms([&piece.word].into_iter().chain(&piece.stem).map(term).collect()));
    let regex = |pattern: &str| Rest::regex(pattern).map(|rest| Choice::Expansion(Expansion::of_field(field, rest)));
    let pieces = analyzer.cut(leaf.text().unwrap_or_default());
    ensure!(
        pieces.iter().all(|piece| piece.word.len() <= MAX_TOKEN_LEN),
        "no word above {MAX_TOKEN_LEN} bytes is indexed"
    );
    let slots: Vec<Slot> = match leaf {
        Leaf::Text(_) | Leaf::Slop(..) => pieces.iter().map(or_stem).collect(),
        Leaf::Prefix(text) => {
            let mut slots: Vec<Slot> = pieces.iter().map(exactly).collect();
            // In `10.0.*` the last word is complete.
            if let (Some(slot), Some(last)) = (slots.last_mut(), pieces.last())
                && text.ends_with(words::is_in_words)
            {
                slot.choice = Choice::Expansion(Expansion::prefix(field, &last.word));
            }
            slots
        }
        Leaf::Wildcard(_) => {
            let is_star = |piece: &Piece| piece.word.chars().all(|letter| letter == ANY);
            // A `*` at either end may stand for nothing, so it asks for nothing.
            let mut pieces: Vec<Piece> = pieces.into_iter().skip_while(is_star).collect();
            while pieces.pop_if(|piece| is_star(piece)).is_some() {}
            pieces.iter_mut().take(1).for_each(|first| first.joint = None);
            let slots = pieces.iter().map(|piece| match &piece.joint {
                Some(joint) if is_star(piece) => {
                    Ok(Slot { choice: Choice::Terms(vec![term(joint)]), beside: Vec::new() })
                }
                None if is_star(piece) => {
                    bail!("a `*` stands for part of a word: for words in between, write `\"a b\"~2`")
                }
                _ if !piece.word.contains([ANY, ONE]) => Ok(exactly(piece)),
                _ => Ok(slot(piece, regex(&pattern::of_wildcard(&piece.word, terms)?)?)),
            });
            slots.collect::<Result<_>>()?
        }
        Leaf::Regex(source) => vec![Slot { choice: regex(&pattern::of_regex(source, terms)?)?, beside: Vec::new() }],
        Leaf::Fuzzy(_, edits) => {
            let [piece] = &pieces[..] else { bail!("a fuzzy term must be one word") };
            let near = Expansion::of_field(field, Rest::near(&piece.word, *edits)).or_stem(piece.stem.as_deref());
            vec![slot(piece, Choice::Expansion(near))]
        }
        // Numbers or times that were indexed as text would be compared word by word, and in the wrong order.
        Leaf::Range(..) | Leaf::Exists => bail!("the field `{name}` is of the kind text, and takes no range"),
    };
    let slop = if let Leaf::Slop(_, slop) = *leaf { slop } else { 0 };
    Ok((!slots.is_empty()).then_some(Phrase { field, slots, slop }))
}
