//! The terms of a dictionary that a prefix, a pattern or a fuzzy term stands for. There is no limit on how many.

use std::fmt;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use levenshtein_automata::{DFA, Distance, LevenshteinAutomatonBuilder, SINK_STATE};
use tantivy::query::{AutomatonWeight, EnableScoring, Query, Weight};
use tantivy::schema::Field;
use tantivy_fst::{Automaton, Regex};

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
    Regex(Regex),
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
        Ok(Self::new(field, start, Rest::Regex(regex)))
    }

    /// Swapping two neighbouring characters counts as one edit.
    pub(super) fn near(field: Field, start: &str, word: &str, edits: u8) -> Self {
        static BUILDERS: [OnceLock<LevenshteinAutomatonBuilder>; 3] = [const { OnceLock::new() }; 3];
        let builder = BUILDERS[usize::from(edits)].get_or_init(|| LevenshteinAutomatonBuilder::new(edits, true));
        Self::new(field, start, Rest::Near(builder.build_dfa(word)))
    }

    pub(super) fn automaton_weight(&self) -> AutomatonWeight<Self> {
        AutomatonWeight::new(self.field, self.clone())
    }
}

impl Automaton for Expansion {
    /// How many bytes of `start` have been read, and the state of the rest. `None` if no term can match any more.
    type State = Option<(usize, usize)>;

    fn start(&self) -> Self::State {
        match &*self.rest {
            Rest::Anything => Some((0, 0)),
            Rest::Regex(regex) => Some((0, regex.start()?)),
            Rest::Near(dfa) => Some((0, dfa.initial_state() as usize)),
        }
    }

    fn is_match(&self, state: &Self::State) -> bool {
        state.filter(|&(read, _)| read == self.start.len()).is_some_and(|(_, state)| match &*self.rest {
            Rest::Anything => true,
            Rest::Regex(regex) => regex.is_match(&Some(state)),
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
            Rest::Regex(regex) => regex.accept(&Some(state), byte)?,
            // A joint or a stem is no word, however near it is.
            Rest::Near(_) if char::from(byte) == MARK => return None,
            Rest::Near(dfa) => Some(dfa.transition(state as u32, byte)).filter(|&next| next != SINK_STATE)? as usize,
        };
        Some((read, next))
    }
}

impl Query for Expansion {
    fn weight(&self, _: EnableScoring) -> tantivy::Result<Box<dyn Weight>> {
        Ok(Box::new(self.automaton_weight()))
    }
}

impl fmt::Debug for Expansion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &*self.rest {
            Rest::Anything => write!(f, "Prefix({:?})", self.start),
            Rest::Regex(regex) => write!(f, "Regex({:?}, {:?})", self.start, format!("{regex:?}").lines().next()),
            Rest::Near(_) => write!(f, "Fuzzy({:?})", self.start),
        }
    }
}
