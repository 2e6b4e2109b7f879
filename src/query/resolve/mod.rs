//! From what was typed to terms that have one meaning each. Where a term has two readings, it matches by either.

mod typed;

use std::cell::{Cell, RefCell};
use std::ops::Bound;

use anyhow::Result;
use jiff::Timestamp;

use super::holding::{self, MAP_WORDS};
use super::loss::GAP;
use super::readings::tidy;
use super::synonyms::Company;
use super::words::{self, Words};
use super::{Holding, Leaf, Loose, Rule, Synonyms, Translator, Tree, time, values};

pub(super) struct Resolver<'a, T> {
    engine: &'a T,
    /// The fields that terms without one search.
    searched: Vec<String>,
    rule: &'a Rule,
    now: Timestamp,
    synonyms: &'a Synonyms,
    /// How many words of search boxes may have typos or wildcards so far.
    expanded: Cell<usize>,
    /// A sentence on each term that is likely not what its author meant.
    pub(super) notes: RefCell<Vec<String>>,
}

/// How narrowly the terms of a tree are taken.
#[derive(Clone, Copy, Default)]
struct Manner {
    /// A keyword's case counts, even without quotes.
    keeps_case: bool,
    /// A value of a map matches only as a whole.
    is_whole: bool,
    /// It has no synonyms, and may test the fields that a user may not.
    is_filter: bool,
    /// Words are only one of its readings, so an index need have no text field.
    is_loose: bool,
}

impl<'a, T: Translator> Resolver<'a, T> {
    pub(super) fn new(
        engine: &'a T,
        searched: Vec<String>,
        rule: &'a Rule,
        now: Timestamp,
        synonyms: &'a Synonyms,
    ) -> Self {
        Self { engine, searched, rule, now, synonyms, expanded: Cell::new(0), notes: RefCell::default() }
    }

    pub(super) fn resolve(&self, tree: &Tree) -> Result<Tree> {
        self.tree(tree, Manner::default(), &Company::default())
    }

    fn tree(&self, tree: &Tree, manner: Manner, company: &Company) -> Result<Tree> {
        // The words of a comparison may name fields too, which show only now.
        if !manner.is_filter && tree.operands().is_empty() {
            tree.fields().into_iter().flatten().try_for_each(|field| self.rule.check(field))?;
        }
        if let Some((field, leaf)) = tree.as_term() {
            let keeps_case = manner.keeps_case || !matches!(tree, Tree::AnyCase(_));
            return Ok(self.term(field, leaf, Manner { keeps_case, ..manner }, company));
        }
        match tree {
            Tree::Loose(_, Loose::Test, typed) => self.test_or_words(typed, manner),
            Tree::Loose(field, Loose::Box(kind), text) => self.search_box(*kind, field.as_deref(), text, manner),
            Tree::Exact(inner) => {
                self.tree(inner, Manner { keeps_case: true, is_whole: true, is_filter: true, ..manner }, company)
            }
            _ => {
                let required = tree.operands().iter().filter(|_| matches!(tree, Tree::All(_)));
                let company = self.synonyms.company(required.filter_map(|operand| operand.as_term()?.1.text()));
                tree.map(|operand| self.tree(operand, manner, &company))
            }
        }
    }

    fn term(&self, field: Option<&str>, leaf: &Leaf, manner: Manner, company: &Company) -> Tree {
        let Some(name) = field else {
            let is_nowhere = manner.is_loose && self.searched.is_empty();
            return if is_nowhere { Tree::any(Vec::new()) } else { self.in_words(None, leaf, manner, company) };
        };
        let just = |leaf: Leaf| Tree::term(field, leaf, manner.keeps_case);
        let holding = self.engine.holding(name);
        let own = match (&holding, leaf) {
            (Some(Holding::Words), _) => {
                let addresses = leaf.text().and_then(subnet).map(just).filter(|tree| self.probe(tree).is_ok());
                Tree::any(addresses.into_iter().chain([self.in_words(field, leaf, manner, company)]).collect())
            }
            (Some(Holding::Keyword), _) => self.in_keyword(name, leaf, manner, company),
            (Some(Holding::Address), Leaf::Text(text)) => just(subnet(text).unwrap_or_else(|| leaf.clone())),
            (Some(Holding::Time | Holding::NumberOrTime), Leaf::Range(lower, upper)) => {
                let fixed =
                    |text: &String| time::relative(text, self.now).map_or(text.clone(), |time| time.to_string());
                just(Leaf::Range(lower.as_ref().map(fixed), upper.as_ref().map(fixed)))
            }
            (Some(Holding::Integer(all)), Leaf::Range(lower, upper)) => {
                Tree::any(Vec::from_iter(holding::integers(all, lower, upper).map(just)))
            }
            _ => just(leaf.clone()),
        };
        let below = self.below(name);
        if below.is_empty() {
            return own;
        }
        let suited = below.iter().filter(|name| self.suits(name, leaf));
        let terms = suited.map(|name| self.term(Some(name), leaf, manner, company));
        Tree::any(terms.chain(holding.map(|_| own)).collect())
    }

    /// For a name such as `attrs.*`, the declared fields that it stands for.
    fn below(&self, name: &str) -> Vec<String> {
        let Some(start) = name.strip_suffix('*').filter(|start| start.ends_with('.')) else { return Vec::new() };
        let is_below = |field: &String| field != name && field.starts_with(start) && self.rule.shows(field);
        self.engine.declared_fields().into_iter().filter(is_below).collect()
    }

    fn suits(&self, field: &str, leaf: &Leaf) -> bool {
        self.engine.holding(field).is_some_and(|holding| holding.suits(leaf))
            || self.below(field).iter().any(|field| self.suits(field, leaf))
    }

    /// Fails with the cause if the engine cannot answer a resolved `tree`.
    fn probe(&self, tree: &Tree) -> Result<()> {
        self.engine.translate(tree, &self.searched).map(drop)
    }

    fn in_words(&self, field: Option<&str>, leaf: &Leaf, manner: Manner, company: &Company) -> Tree {
        let term = |leaf| Tree::term(field, leaf, manner.keeps_case);
        let tidied = leaf.with_text(|text| tidy(text).into_owned());
        // An index of an earlier release, or one that others fill, may hold the text as it is written.
        let written = (tidied != *leaf && tidied.text().is_some_and(words::has_word)).then(|| leaf.clone());
        let synonyms = match &tidied {
            Leaf::Text(text) | Leaf::Fuzzy(text, _) if !manner.is_filter => self.synonyms.of(text, company),
            _ => Vec::new(),
        };
        let synonyms = synonyms.into_iter().map(|text| Leaf::Text(tidy(text).into_owned()));
        Tree::any(synonyms.chain(written).chain([tidied.clone()]).map(term).collect())
    }

    fn in_keyword(&self, name: &str, leaf: &Leaf, manner: Manner, company: &Company) -> Tree {
        let mut readings = vec![Tree::term(Some(name), leaf.clone(), manner.keeps_case)];
        if let Leaf::Text(text) = leaf {
            let addresses = values::spellings(text).into_iter().map(Leaf::Text).chain(subnet(text));
            readings.extend(addresses.map(|leaf| Tree::term(Some(name), leaf, true)));
        }
        if !manner.is_whole && !matches!(leaf, Leaf::Exists | Leaf::Range(..)) && Holding::Words.suits(leaf) {
            readings.extend(self.in_words_of_map(name, leaf, manner, company).filter(|tree| self.probe(tree).is_ok()));
        }
        Tree::any(readings)
    }

    /// If `name` is a key of a map that is also cut into words, `leaf` in the words of its values.
    fn in_words_of_map(&self, name: &str, leaf: &Leaf, manner: Manner, company: &Company) -> Option<Tree> {
        let is_map = |&dot: &usize| self.engine.holding(&name[..dot]) == Some(Holding::Map);
        let (map, key) = name.split_at(name.rmatch_indices('.').map(|(dot, _)| dot).find(is_map)?);
        let [all, own] = ["", key].map(|key| format!("{map}{MAP_WORDS}{key}"));
        if !self.engine.is_filled_by_us() || self.engine.holding(&all)? != Holding::Words || !self.rule.shows(&own) {
            return None;
        }
        let field = if key != ".*" && self.engine.holding(&own).is_some() { own } else { all.clone() };
        let anywhere = self.in_words(Some(&field), leaf, manner, company);
        if field != all || key == ".*" {
            return Some(anywhere);
        }
        // A server does not know under which key a word stands. So the follower lists each value's words under a key of
        // their own, and only their order is left to the field of all words.
        if !self.rule.shows(&all) {
            return None;
        }
        let listed = |leaf| Tree::term(Some(&format!("{name}{GAP}")), leaf, true);
        let each = |(_, leaf): (Option<&str>, &Leaf)| {
            let normal = words::normalize(leaf.text().unwrap_or_default());
            let mut leaves = Vec::from_iter(Words::new(&normal).map(|word| Leaf::of_bare(words::fold(word.text))));
            if !matches!(leaf, Leaf::Text(_) | Leaf::Slop(..) | Leaf::Wildcard(_)) {
                let last = leaves.pop();
                leaves.push(leaf.with_text(|_| last.as_ref().and_then(Leaf::text).unwrap_or_default().to_owned()));
            }
            Tree::all(leaves.into_iter().map(listed).chain([Tree::term(Some(&all), leaf.clone(), true)]).collect())
        };
        Some(Tree::any(anywhere.terms().into_iter().map(each).collect()))
    }
}

fn subnet(text: &str) -> Option<Leaf> {
    values::subnet(text).map(|[first, last]| Leaf::Range(Bound::Included(first), Bound::Included(last)))
}
