//! Text that only the index's fields can tell the meaning of: comparisons, and search boxes.

use anyhow::{Context, Result};

use super::{Manner, Resolver};
use crate::query::holding::ends;
use crate::query::parser::{self, FieldTest};
use crate::query::reach::START;
use crate::query::readings::{option, option_name, tidy};
use crate::query::search_box::{self, Group, Negation, Operand, Piece, typos};
use crate::query::synonyms::Company;
use crate::query::token::Sign;
use crate::query::words::{self, ANY, Words, is_in_words};
use crate::query::{Holding, Leaf, SearchBox, Translation, Translator, Tree, searched_by, time, values};

/// Further words of a query's search boxes must be typed right, since each may read much of a dictionary.
const MAX_EXPANDED: usize = 50;
/// A shorter text is not taken for a pasted id.
const LEAST_PASTED: usize = 3;

/// What holds for all of one search box.
#[derive(Clone, Copy)]
struct Boxed<'a> {
    kind: SearchBox,
    field: Option<&'a str>,
    manner: Manner,
}

impl<T: Translator> Resolver<'_, T> {
    /// A term of the portable syntax such as `status>=500`.
    pub(super) fn test_or_words(&self, typed: &str, manner: Manner) -> Result<Tree> {
        let test = FieldTest::read(&mut &*typed).context("the comparison cannot be read again")?;
        let words = parser::parse_as_words(typed);
        if !self.is_meant(&test) {
            let cause = self.note_unmeant(&test);
            return self.tree(&words.context(cause)?, manner, &Company::default());
        }
        // As terms of their own, the words of `level = "error"` could stand anywhere in a line.
        let words = words.ok().filter(|words| test.sign == Sign::Colon || words.operands().is_empty());
        let words = words.unwrap_or_else(|| Tree::Term(None, Leaf::Text(typed.to_owned())));
        Ok(Tree::any(vec![
            self.tree(&words, Manner { is_loose: true, ..manner }, &Company::default())?,
            self.test(&test, manner)?,
        ]))
    }

    /// Notes why `test` is not one, and gives that cause.
    fn note_unmeant(&self, test: &FieldTest) -> String {
        let cause = format!("the index has no field `{:.80}` that takes such a value", test.field);
        self.notes.borrow_mut().push(format!(
            "What looks like `{:.200}` is searched for only as text, since {cause}.",
            test.tree.to_string()
        ));
        cause
    }

    /// Whether the user can have meant `test`. In `from <ann@example.org>` and the like, the sign is only punctuation.
    fn is_meant(&self, test: &FieldTest) -> bool {
        let mut outer = test.field.match_indices('.').map(|(dot, _)| self.engine.holding(&test.field[..dot]));
        // Where the index does not know the keys of a JSON text, such a test must be refused.
        if self.engine.holding(&test.field).is_none() && self.below(&test.field).is_empty() {
            return self.rule.shows(&test.field)
                && test.tree.fields() == [Some(&test.field[..])]
                && outer.any(|own| own == Some(Holding::Words));
        }
        let is_ordered = |text: &str| values::is_number(text) || values::is_address(text) || time(text).is_ok();
        let suits = |(field, leaf): (Option<&str>, &Leaf)| match (field, leaf) {
            (Some(field), Leaf::Range(lower, upper))
                if test.sign != Sign::Colon && self.engine.holding(field) == Some(Holding::Keyword) =>
            {
                ends(lower, upper).all(is_ordered)
            }
            _ => field.is_some_and(|field| self.suits(field, leaf)),
        };
        test.tree.fields().into_iter().flatten().all(|field| self.rule.shows(field) && !field.contains('\0'))
            && test.tree.terms().into_iter().all(suits)
    }

    fn test(&self, test: &FieldTest, manner: Manner) -> Result<Tree> {
        let is_whole = manner.is_whole || test.sign != Sign::Colon;
        let tree = self.tree(&test.tree, Manner { is_whole, ..manner }, &Company::default())?;
        Ok(if test.sign == Sign::Unequal { tree.negated() } else { tree })
    }

    /// What `make` gives, or if the engine cannot pass over case, what it gives with the case kept.
    fn as_the_engine_can(&self, manner: Manner, make: impl Fn(Manner) -> Result<Tree>) -> Result<Tree> {
        let probed = |manner| make(manner).and_then(|tree| self.probe(&tree).map(|()| tree));
        probed(manner).or_else(|_| probed(Manner { keeps_case: true, ..manner }))
    }

    pub(super) fn search_box(&self, kind: SearchBox, field: Option<&str>, text: &str, manner: Manner) -> Result<Tree> {
        let vet = |test: FieldTest| {
            if field.is_some() {
                return Ok(None);
            }
            let is_text = self.engine.holding(&test.field) == Some(Holding::Words);
            let has_range = test.tree.terms().iter().any(|(_, leaf)| matches!(leaf, Leaf::Range(..)));
            match self.is_meant(&test).then(|| self.as_the_engine_can(manner, |manner| self.test(&test, manner))) {
                Some(Ok(tree)) => return Ok(Some(tree)),
                // The words alone would pass for the answer to a test that makes sense.
                Some(Err(refusal)) if !(T::HAS_EVERY_FORM || is_text && has_range) => return Err(refusal),
                _ => self.note_unmeant(&test),
            };
            Ok(None)
        };
        let manner = Manner { is_loose: true, ..manner };
        let group = search_box::read(text, kind == SearchBox::Plain, vet)?;
        if group.0.is_empty() { Ok(Tree::EVERYTHING) } else { self.group(&group, Boxed { kind, field, manner }) }
    }

    fn group(&self, Group(alternatives): &Group, boxed: Boxed) -> Result<Tree> {
        let all = |operands: &Vec<Operand>| {
            let company = self.synonyms.company(operands.iter().filter_map(|operand| match operand {
                Operand { piece: Piece::Bare(text, _), negation: None } => Some(*text),
                _ => None,
            }));
            operands.iter().map(|operand| self.operand(operand, boxed, &company)).collect::<Result<_>>().map(Tree::all)
        };
        alternatives.iter().map(all).collect::<Result<_>>().map(Tree::any)
    }

    fn operand(&self, Operand { piece, negation }: &Operand, boxed: Boxed, company: &Company) -> Result<Tree> {
        let Some(negation) = *negation else { return self.piece(piece, boxed, company) };
        let excluded = self.piece(piece, Boxed { kind: SearchBox::Plain, ..boxed }, &Company::default())?.negated();
        // A pasted `ls -la` or `404 NOT FOUND` must find its own line.
        let as_pasted = match negation {
            Negation::Dash(text) => option_name(text).filter(|_| self.engine.is_filled_by_us()).map(option),
            Negation::Not(text) => self.has_the_word_not(boxed.field)?.then(|| format!("NOT {text}")),
        };
        let as_pasted = as_pasted.map(|text| self.term(boxed.field, &Leaf::Text(text), boxed.manner, company));
        Ok(Tree::any([excluded].into_iter().chain(as_pasted).collect()))
    }

    /// An engine that drops it as a stop word would take the phrase `NOT debug` for `debug`.
    fn has_the_word_not(&self, field: Option<&str>) -> Result<bool> {
        let has =
            |field: &str| anyhow::Ok(self.engine.is_filled_by_us() || !self.engine.tokens(field, "NOT")?.is_empty());
        searched_by(field, &self.searched).into_iter().try_fold(true, |all, field| Ok(all && has(field)?))
    }

    fn piece(&self, piece: &Piece, boxed: Boxed, company: &Company) -> Result<Tree> {
        let quoted = Manner { keeps_case: true, ..boxed.manner };
        let words = |text: &str, manner| self.term(boxed.field, &Leaf::Text(text.to_owned()), manner, company);
        let (text, manner, tree) = match *piece {
            Piece::Group(ref group) => return self.group(group, boxed),
            Piece::Test(text, ref test) => return Ok(Tree::any(vec![words(text, quoted), test.clone()])),
            Piece::Phrase(text) => (text, quoted, words(text, quoted)),
            Piece::Bare(text, is_unfinished) if boxed.kind == SearchBox::Fuzzy => {
                (text, boxed.manner, self.with_typos(text, is_unfinished, boxed, company))
            }
            Piece::Bare(text, _) => (text, boxed.manner, words(text, boxed.manner)),
        };
        let mut others = if boxed.field.is_none() { self.pasted(text, manner) } else { Vec::new() };
        others.extend(matches!(piece, Piece::Bare(..)).then(|| self.with_stars(text, boxed)).flatten());
        // Text that the engine finds no word in asks for nothing, and must stay so.
        if others.is_empty() || matches!(self.engine.translate(&tree, &self.searched), Ok(Translation::Wordless)) {
            return Ok(tree);
        }
        Ok(Tree::any([others, vec![tree]].concat()))
    }

    /// For a word with a `*` before or after it, the wildcard term, if the engine takes that.
    fn with_stars(&self, text: &str, boxed: Boxed) -> Option<Tree> {
        let word = Some(text.trim_matches('*')).filter(|word| word.len() < text.len() && words::is_one_word(word))?;
        let star = |has_one: bool| if has_one { ANY.to_string() } else { String::new() };
        let leaf = Leaf::of_bare(star(text.starts_with('*')) + word + &star(text.ends_with('*')));
        let term = self.may_expand().then(|| self.term(boxed.field, &leaf, boxed.manner, &Company::default()));
        term.filter(|term| self.probe(term).is_ok())
    }

    fn may_expand(&self) -> bool {
        self.expanded.replace(self.expanded.get() + 1) < MAX_EXPANDED
    }

    /// If `text` may be an id or an address, a term for each column that can hold it.
    fn pasted(&self, text: &str, manner: Manner) -> Vec<Tree> {
        let trimmed = text.trim_matches(|letter| !is_in_words(letter));
        let is_prose = words::normalize(trimmed).chars().all(|letter| letter.is_alphabetic() || letter == ' ');
        if is_prose || trimmed.chars().count() < LEAST_PASTED || text.len() > START {
            return Vec::new();
        }
        let column = |name: String| match self.engine.holding(&name)? {
            _ if name.starts_with("clickwit_") || !self.rule.shows(&name) => None,
            Holding::Map => Some(name + ".*"),
            Holding::Keyword | Holding::Integer(_) | Holding::NumberOrTime | Holding::Address | Holding::Uuid => {
                Some(name)
            }
            _ => None,
        };
        let mut terms = Vec::new();
        for field in self.engine.declared_fields().into_iter().filter_map(column) {
            let leaves =
                [text].into_iter().chain((trimmed != text).then_some(trimmed)).map(|text| Leaf::Text(text.into()));
            // A date is no id.
            let is_day = self.engine.holding(&field) == Some(Holding::NumberOrTime) && !values::is_number(trimmed);
            for leaf in leaves.filter(|leaf| self.suits(&field, leaf) && !is_day) {
                let term = |manner| {
                    Ok(self.term(Some(&field), &leaf, Manner { is_whole: true, ..manner }, &Company::default()))
                };
                terms.extend(self.as_the_engine_can(manner, term).ok());
            }
        }
        terms
    }

    fn with_typos(&self, text: &str, is_unfinished: bool, boxed: Boxed, company: &Company) -> Tree {
        let tidied = tidy(text);
        let normal = words::normalize(&tidied);
        let is_unfinished = is_unfinished && normal.ends_with(is_in_words);
        // A code such as `A7-120` has its words in a row, and so has text that is written without spaces.
        let is_one = normal.contains(char::is_numeric) || words::has_single(&normal) || !words::has_word(&normal);
        let all = if is_one { vec![text] } else { Words::new(&normal).map(|word| word.text).collect() };
        let each = all.iter().enumerate().map(|(place, &word)| {
            let has_typos = !is_one && typos(word) > 0 && self.may_expand();
            let whole = if has_typos { Leaf::Fuzzy(word.into(), typos(word)) } else { Leaf::Text(word.into()) };
            let begun = (is_unfinished && place + 1 == all.len()).then(|| Leaf::Prefix(word.into()));
            let terms =
                [whole].into_iter().chain(begun).map(|leaf| self.term(boxed.field, &leaf, boxed.manner, company));
            Tree::any(terms.collect())
        });
        Tree::all(each.collect())
    }
}
