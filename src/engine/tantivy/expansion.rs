//! The terms of a dictionary that a prefix, a pattern, a fuzzy term or a range stands for. There is no limit on how many.

use std::fmt;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use levenshtein_automata::{DFA, Distance, LevenshteinAutomatonBuilder, SINK_STATE};
use tantivy::postings::TermInfo;
use tantivy::schema::Field;
use tantivy::{Index, SegmentReader};
use tantivy_fst::{Automaton, Regex};

use super::column::Column;
use super::vocabulary::Parts;
use crate::query::values::Interval;
use crate::query::{MARK, pattern};

/// Each term has a *distance* from what was typed: its number of edits, or 1 if it only begins so.
#[derive(Clone)]
pub(super) struct Expansion {
    pub(super) field: Field,
    /// What every such term begins with.
    start: Arc<str>,
    /// Whether the rest of any key, and a zero byte, come next.
    has_any_key: bool,
    rest: Arc<Rest>,
    /// One more term, at a distance of 1.
    stem: Option<Arc<str>>,
    /// Otherwise every match gets the same score.
    pub(super) is_ranked: bool,
}

/// What follows the start of a term.
pub(super) enum Rest {
    /// Each letter with the ways to spell it, and whether more may follow.
    Letters(Vec<Vec<char>>, bool),
    /// With the parts to look for, if its first character can be nearly any.
    Regex(Regex, Option<Parts>),
    Near(DFA),
    Within(Interval),
}

impl Rest {
    pub(super) fn letters(text: &str, is_any_case: bool, is_prefix: bool) -> Self {
        let spellings = |letter| if is_any_case { pattern::cases(letter) } else { vec![letter] };
        Self::Letters(text.chars().map(spellings).collect(), is_prefix)
    }

    pub(super) fn regex(pattern: &str) -> Result<Self> {
        let regex = Regex::new(pattern).context("the pattern is too intricate")?;
        let firsts = (b'a'..=b'z').filter(|&letter| regex.accept(&regex.start(), letter).is_some()).count();
        Ok(Self::Regex(regex, Parts::of(pattern).filter(|_| firsts > 12)))
    }

    /// Swapping two neighbouring characters counts as one edit.
    pub(super) fn near(word: &str, edits: u8) -> Self {
        static BUILDERS: [OnceLock<LevenshteinAutomatonBuilder>; 3] = [const { OnceLock::new() }; 3];
        let builder = BUILDERS[usize::from(edits)].get_or_init(|| LevenshteinAutomatonBuilder::new(edits, true));
        Self::Near(builder.build_dfa(word))
    }
}

impl Expansion {
    /// Among all terms of a field, such as the words of a text.
    pub(super) fn of_field(field: Field, rest: Rest) -> Self {
        Self { field, start: "".into(), has_any_key: false, rest: rest.into(), stem: None, is_ranked: true }
    }

    pub(super) fn prefix(field: Field, start: &str) -> Self {
        Self::of_field(field, Rest::letters(start, false, true))
    }

    /// Among the whole values of `column`.
    pub(super) fn of_values(column: Column, rest: Rest) -> Self {
        let keys = column.prefix_of_keys();
        let (has_any_key, start) = (keys.is_some(), keys.unwrap_or_else(|| column.prefix()).into());
        Self { start, has_any_key, ..Self::of_field(column.field, rest) }
    }

    pub(super) fn or_stem(self, stem: Option<&str>) -> Self {
        Self { stem: stem.map(Into::into), ..self }
    }

    pub(super) fn unranked(self) -> Self {
        Self { is_ranked: false, ..self }
    }

    /// `None` unless `term` is one of these.
    pub(super) fn distance(&self, term: &[u8]) -> Option<u8> {
        let state = term.iter().try_fold(self.start()?, |state, &byte| self.accept(&Some(state), byte));
        let Some((_, state)) = state.filter(|_| self.is_match(&state)) else {
            return self.stem.as_ref().filter(|stem| stem.as_bytes() == term).map(|_| 1);
        };
        match &*self.rest {
            Rest::Letters(letters, _) => Some(u8::from(Spelled::from(state).letters > letters.len())),
            Rest::Regex(..) => Some(0),
            Rest::Near(dfa) => Some(dfa.distance(state as u32).to_u8()),
            Rest::Within(interval) => {
                let value = &term[self.start.len()..];
                let value = if self.has_any_key { value.splitn(2, |&byte| byte == 0).last()? } else { value };
                interval.contains(str::from_utf8(value).ok()?).then_some(0)
            }
        }
    }

    /// Gives `take` each term of `segment`, which is one of `index`, with its distance.
    pub(super) fn each_term(
        &self,
        index: Option<&Index>,
        segment: &SegmentReader,
        mut take: impl FnMut(&[u8], u8, &TermInfo) -> tantivy::Result<()>,
    ) -> tantivy::Result<()> {
        let inverted = segment.inverted_index(self.field)?;
        let (dictionary, mut known) =
            (inverted.terms(), Vec::from_iter(self.stem.iter().map(|stem| stem.as_bytes().to_vec())));
        let mut offer = |term: &[u8], info: &TermInfo| self.distance(term).map_or(Ok(()), |own| take(term, own, info));
        if let (Rest::Regex(_, Some(parts)), Some(index), "") = (&*self.rest, index, &*self.start)
            && let Some(words) =
                parts.find(index.directory(), segment, self.field, |word| self.distance(word).is_some())
        {
            known.extend(words);
        } else {
            let mut stream = dictionary.search(self).into_stream()?;
            while stream.advance() {
                offer(stream.key(), stream.value())?;
            }
        }
        known.iter().try_for_each(|term| dictionary.get(term)?.map_or(Ok(()), |info| offer(term, &info)))
    }

    fn is_past_start(&self, read: usize) -> bool {
        read == self.start.len() + usize::from(self.has_any_key)
    }
}

/// How much of [`Rest::Letters`] has been read.
#[derive(Clone, Copy)]
struct Spelled {
    /// It is one more than their number once anything has followed them.
    letters: usize,
    /// How many bytes of the next letter, and a bit for each of its spellings that they rule out.
    bytes: usize,
    ruled_out: usize,
}

impl From<usize> for Spelled {
    fn from(state: usize) -> Self {
        Self { letters: state >> 12, bytes: state >> 8 & 0xf, ruled_out: state & 0xff }
    }
}

impl Spelled {
    fn next(self, all: &[Vec<char>], is_prefix: bool, byte: u8) -> Option<usize> {
        let Self { letters, bytes, mut ruled_out } = self;
        let Some(spellings) = all.get(letters) else { return is_prefix.then_some((all.len() + 1) << 12) };
        for (place, letter) in spellings.iter().enumerate() {
            if ruled_out & 1 << place != 0 || letter.encode_utf8(&mut [0; 4]).as_bytes()[bytes] != byte {
                ruled_out |= 1 << place;
            } else if letter.len_utf8() == bytes + 1 {
                return Some((letters + 1) << 12);
            }
        }
        (ruled_out.count_ones() < spellings.len() as u32).then_some(letters << 12 | (bytes + 1) << 8 | ruled_out)
    }
}

impl Automaton for Expansion {
    /// How many bytes of `start` have been read, and the state of the rest. `None` if no term can match any more.
    type State = Option<(usize, usize)>;

    fn start(&self) -> Self::State {
        match &*self.rest {
            Rest::Letters(..) | Rest::Within(_) => Some((0, 0)),
            Rest::Regex(regex, _) => Some((0, regex.start()?)),
            Rest::Near(dfa) => Some((0, dfa.initial_state() as usize)),
        }
    }

    fn is_match(&self, state: &Self::State) -> bool {
        state.filter(|&(read, _)| self.is_past_start(read)).is_some_and(|(_, state)| match &*self.rest {
            Rest::Letters(letters, _) => Spelled::from(state).letters >= letters.len(),
            Rest::Regex(regex, _) => regex.is_match(&Some(state)),
            Rest::Near(dfa) => matches!(dfa.distance(state as u32), Distance::Exact(_)),
            Rest::Within(_) => true,
        })
    }

    fn can_match(&self, state: &Self::State) -> bool {
        state.is_some()
    }

    fn accept(&self, state: &Self::State, byte: u8) -> Self::State {
        let (read, state) = (*state)?;
        if !self.is_past_start(read) {
            return match self.start.as_bytes().get(read) {
                Some(&expected) => (byte == expected).then_some((read + 1, state)),
                None => Some((read + usize::from(byte == 0), state)),
            };
        }
        let next = match &*self.rest {
            Rest::Letters(letters, is_prefix) => Spelled::from(state).next(letters, *is_prefix, byte)?,
            Rest::Regex(regex, _) => regex.accept(&Some(state), byte)?,
            // A joint or a stem is no word, however near it is.
            Rest::Near(_) if char::from(byte) == MARK => return None,
            Rest::Near(dfa) => Some(dfa.transition(state as u32, byte)).filter(|&next| next != SINK_STATE)? as usize,
            Rest::Within(_) => (byte.is_ascii_hexdigit() || b"+-.:".contains(&byte)).then_some(state)?,
        };
        Some((read, next))
    }
}

impl fmt::Debug for Expansion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Expansion({:?})", self.field)
    }
}
