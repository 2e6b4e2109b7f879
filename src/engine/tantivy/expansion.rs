//! The terms of a dictionary that a prefix, a pattern or a fuzzy term stands for. There is no limit on how many.

use std::fmt;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use levenshtein_automata::{DFA, Distance, LevenshteinAutomatonBuilder, SINK_STATE};
use tantivy::postings::TermInfo;
use tantivy::query::{AutomatonWeight, BitSetDocSet, ConstScorer, EnableScoring, Explanation, Query, Scorer, Weight};
use tantivy::schema::{Field, IndexRecordOption};
use tantivy::{BitSet, DocId, Index, Score, SegmentReader};
use tantivy_fst::{Automaton, Regex};

use super::vocabulary::Parts;
use crate::query::MARK;

/// As a query, it gives every match the same score.
#[derive(Clone)]
pub(super) struct Expansion {
    field: Field,
    /// What every such term begins with.
    start: Arc<str>,
    rest: Arc<Rest>,
}

enum Rest {
    Anything,
    /// With the parts to look for, if its first character can be nearly any.
    Regex(Regex, Option<Parts>),
    Near(DFA),
}

impl Expansion {
    fn new(field: Field, start: &str, rest: Rest) -> Self {
        Self { field, start: start.into(), rest: rest.into() }
    }

    pub(super) fn prefix(field: Field, start: &str) -> Self {
        Self::new(field, start, Rest::Anything)
    }

    pub(super) fn regex(field: Field, start: &str, pattern: &str) -> Result<Self> {
        let regex = Regex::new(pattern).context("the pattern is too intricate")?;
        let firsts = (b'a'..=b'z').filter(|&letter| regex.accept(&regex.start(), letter).is_some()).count();
        Ok(Self::new(field, start, Rest::Regex(regex, Parts::of(pattern).filter(|_| start.is_empty() && firsts > 12))))
    }

    /// Swapping two neighbouring characters counts as one edit.
    pub(super) fn near(field: Field, start: &str, word: &str, edits: u8) -> Self {
        static BUILDERS: [OnceLock<LevenshteinAutomatonBuilder>; 3] = [const { OnceLock::new() }; 3];
        let builder = BUILDERS[usize::from(edits)].get_or_init(|| LevenshteinAutomatonBuilder::new(edits, true));
        Self::new(field, start, Rest::Near(builder.build_dfa(word)))
    }

    /// The terms of `segment`, which is one of `index`.
    pub(super) fn terms(&self, index: Option<&Index>, segment: &SegmentReader) -> tantivy::Result<Vec<TermInfo>> {
        let fits =
            |word: &[u8]| self.is_match(&word.iter().fold(self.start(), |state, &byte| self.accept(&state, byte)));
        if let (Rest::Regex(_, Some(parts)), Some(index)) = (&*self.rest, index)
            && let Some(words) = parts.find(index.directory(), segment, self.field, fits)
        {
            let dictionary = segment.inverted_index(self.field)?;
            let found = words.iter().filter_map(|word| dictionary.terms().get(word).transpose());
            return Ok(found.collect::<std::io::Result<_>>()?);
        }
        AutomatonWeight::new(self.field, self.clone()).get_match_term_infos(segment)
    }
}

impl Automaton for Expansion {
    /// How many bytes of `start` have been read, and the state of the rest. `None` if no term can match any more.
    type State = Option<(usize, usize)>;

    fn start(&self) -> Self::State {
        match &*self.rest {
            Rest::Anything => Some((0, 0)),
            Rest::Regex(regex, _) => Some((0, regex.start()?)),
            Rest::Near(dfa) => Some((0, dfa.initial_state() as usize)),
        }
    }

    fn is_match(&self, state: &Self::State) -> bool {
        state.filter(|&(read, _)| read == self.start.len()).is_some_and(|(_, state)| match &*self.rest {
            Rest::Anything => true,
            Rest::Regex(regex, _) => regex.is_match(&Some(state)),
            Rest::Near(dfa) => matches!(dfa.distance(state as u32), Distance::Exact(_)),
        })
    }

    fn can_match(&self, state: &Self::State) -> bool {
        state.is_some()
    }

    fn accept(&self, state: &Self::State, byte: u8) -> Self::State {
        let (read, state) = (*state)?;
        if let Some(&expected) = self.start.as_bytes().get(read) {
            return (byte == expected).then_some((read + 1, state));
        }
        let next = match &*self.rest {
            Rest::Anything => state,
            Rest::Regex(regex, _) => regex.accept(&Some(state), byte)?,
            // A joint or a stem is no word, however near it is.
            Rest::Near(_) if char::from(byte) == MARK => return None,
            Rest::Near(dfa) => Some(dfa.transition(state as u32, byte)).filter(|&next| next != SINK_STATE)? as usize,
        };
        Some((read, next))
    }
}

impl Query for Expansion {
    fn weight(&self, scoring: EnableScoring) -> tantivy::Result<Box<dyn Weight>> {
        Ok(match &*self.rest {
            Rest::Regex(_, Some(_)) => {
                Box::new(ByParts(self.clone(), scoring.searcher().map(|own| own.index().clone())))
            }
            _ => Box::new(AutomatonWeight::new(self.field, self.clone())),
        })
    }
}

/// The weight of a pattern whose terms may be found in the index's [lists](super::vocabulary).
struct ByParts(Expansion, Option<Index>);

impl Weight for ByParts {
    fn scorer(&self, segment: &SegmentReader, boost: Score) -> tantivy::Result<Box<dyn Scorer>> {
        let (Self(expansion, index), mut documents) = (self, BitSet::with_max_value(segment.max_doc()));
        let dictionary = segment.inverted_index(expansion.field)?;
        for term in expansion.terms(index.as_ref(), segment)? {
            let mut blocks = dictionary.read_block_postings_from_terminfo(&term, IndexRecordOption::Basic)?;
            while !blocks.docs().is_empty() {
                blocks.docs().iter().for_each(|&document| _ = documents.insert(document));
                blocks.advance();
            }
        }
        Ok(Box::new(ConstScorer::new(BitSetDocSet::from(documents), boost)))
    }

    fn explain(&self, _: &SegmentReader, _: DocId) -> tantivy::Result<Explanation> {
        Ok(Explanation::new("a pattern", 1.0))
    }
}

impl fmt::Debug for Expansion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &*self.rest {
            Rest::Anything => write!(f, "Prefix({:?})", self.start),
            Rest::Regex(regex, _) => write!(f, "Regex({:?}, {:?})", self.start, format!("{regex:?}").lines().next()),
            Rest::Near(_) => write!(f, "Fuzzy({:?})", self.start),
        }
    }
}
