//! The terms that a text gives an index, each with its position and with the part of the text that it comes from.

use std::ops::Range;

use tantivy::tokenizer::{TextAnalyzer, Token, TokenStream, Tokenizer};

use crate::query::readings::{Reading, readings};
use crate::query::words::{self, Word, Words};
use crate::query::{MARK, json, parts, values};

/// The positions between two values of an array, or two readings. No slop is as large, so no phrase runs from one into
/// the next.
const VALUE_GAP: usize = 100;
/// The words under a longer key are found only as words of the whole column.
pub(super) const MAX_KEY: usize = 255;
/// It begins a text that is the value of a map, and is followed by the key and a zero byte. Unicode keeps it free for a
/// program's own use.
const KEYED: char = '\u{fdd2}';

/// What the tokenizer is given for a value of a map.
pub(super) fn keyed(key: &str, text: &str) -> String {
    format!("{KEYED}{key}\0{text}")
}

/// The term that stands beside each word under `key`. A number does not get it, so that `5` does not find `1.5`.
pub(super) fn key_term(key: &str) -> String {
    format!("{MARK}\0{key}")
}

/// The term for a whole number or address, by which a range finds it. `key` is empty for a text that is just an address.
pub(super) fn value_term(key: &str, value: &str) -> String {
    format!("{}\0{value}", key_term(key))
}

/// Appends the term of a joint.
pub(super) fn write_joint(joint: &str, term: &mut String) {
    term.push(MARK);
    words::fold_into(joint, term);
}

/// Appends the term of a word's stem. The accents come off last, since the stemmers need them.
pub(super) fn write_stem(stemmer: &mut TextAnalyzer, word: &str, term: &mut String) {
    term.extend([MARK, MARK]);
    stemmer.token_stream(word).process(&mut |stem| words::fold_into(&stem.text, term));
}

#[derive(Clone)]
pub(super) struct WordTokenizer {
    stemmer: Option<TextAnalyzer>,
    /// Without this, a text has only its words as they are written.
    has_readings: bool,
    token: Token,
}

impl WordTokenizer {
    pub(super) fn new(stemmer: Option<TextAnalyzer>, has_readings: bool) -> Self {
        Self { stemmer, has_readings, token: Token { position_length: VALUE_GAP, ..Token::default() } }
    }

    fn scan(&mut self, text: &str, sink: &mut dyn FnMut(&Token)) {
        self.token.position = 0;
        if !self.has_readings {
            return self.reading(&Reading::written(text).normalized(), &[], sink);
        }
        let (key, text) = text.strip_prefix(KEYED).and_then(|rest| rest.split_once('\0')).unwrap_or(("", text));
        let mut keys = Vec::new();
        if key.is_empty() && json::is_object(text) {
            json::flatten(text, |key, value, place| {
                let (is_number, is_held) = (values::is_number(value), key.len() <= MAX_KEY);
                keys.extend((is_held && !is_number).then(|| (place.clone(), key_term(key))));
                keys.extend(
                    (is_held && (is_number || values::is_address(value))).then(|| (place, value_term(key, value))),
                );
            });
        } else if key.is_empty() && values::is_address(text) {
            keys.push((0..text.len(), value_term("", text)));
        } else if (1..=MAX_KEY).contains(&key.len()) && !values::is_number(text) {
            // The map itself has the numbers.
            keys.push((0..text.len(), key_term(key)));
        }
        for reading in readings(text).into_iter().map(Reading::normalized) {
            self.reading(&reading, &keys, sink);
            for (option, place) in reading.options() {
                for word in Words::new(&option) {
                    self.word(word, |_| reading.origin(place.clone()), sink);
                    self.token.position += 1;
                }
                self.token.position += VALUE_GAP;
            }
        }
    }

    /// `keys` has the place of each value in the written text, in order, and the term of its key.
    fn reading(&mut self, reading: &Reading, mut keys: &[(Range<usize>, String)], sink: &mut dyn FnMut(&Token)) {
        for word in Words::new(&reading.text) {
            let origin = |part: Range<usize>| reading.origin(word.start + part.start..word.start + part.end);
            self.word(word, origin, sink);
            if !keys.is_empty() {
                let own = origin(0..word.text.len());
                keys = &keys[keys.partition_point(|(place, _)| place.end <= own.start)..];
                for (_, term) in keys.iter().take_while(|(place, _)| place.start <= own.start) {
                    self.emit(own.clone(), sink, |text, _| text.push_str(term));
                }
            }
            self.token.position += 1;
        }
        self.token.position += VALUE_GAP;
    }

    /// `origin` tells where a part of the word stands in the written text.
    #[inline]
    fn word(&mut self, word: Word, origin: impl Fn(Range<usize>) -> Range<usize>, sink: &mut dyn FnMut(&Token)) {
        let runs = if self.has_readings { parts::runs(word.text) } else { Vec::new() };
        for (place, run) in std::iter::once(0..word.text.len()).chain(runs).enumerate() {
            let (text, origin) = (&word.text[run.clone()], origin(run));
            self.emit(origin.clone(), sink, |term, _| words::fold_into(text, term));
            if let Some(joint) = word.joint.filter(|_| place == 0) {
                self.emit(origin.clone(), sink, |term, _| write_joint(joint, term));
            }
            if self.stemmer.is_some() {
                self.emit(origin, sink, |term, stemmer| {
                    stemmer.into_iter().for_each(|own| write_stem(own, text, term))
                });
            }
        }
    }

    #[inline]
    fn emit(
        &mut self,
        origin: Range<usize>,
        sink: &mut dyn FnMut(&Token),
        write: impl FnOnce(&mut String, Option<&mut TextAnalyzer>),
    ) {
        self.token.text.clear();
        write(&mut self.token.text, self.stemmer.as_mut());
        (self.token.offset_from, self.token.offset_to) = (origin.start, origin.end);
        sink(&self.token);
    }
}

impl Tokenizer for WordTokenizer {
    type TokenStream<'a> = WordStream<'a>;

    fn token_stream<'a>(&'a mut self, text: &'a str) -> WordStream<'a> {
        WordStream { tokenizer: self, text, later: None }
    }
}

/// tantivy takes a text's tokens through [`TokenStream::process`], which needs no room for them.
pub(super) struct WordStream<'a> {
    tokenizer: &'a mut WordTokenizer,
    text: &'a str,
    later: Option<std::vec::IntoIter<Token>>,
}

impl TokenStream for WordStream<'_> {
    fn process(&mut self, sink: &mut dyn FnMut(&Token)) {
        self.tokenizer.scan(self.text, sink);
    }

    fn advance(&mut self) -> bool {
        let later = self.later.get_or_insert_with(|| {
            let mut all = Vec::new();
            self.tokenizer.scan(self.text, &mut |token| all.push(token.clone()));
            all.into_iter()
        });
        later.next().map(|token| self.tokenizer.token = token).is_some()
    }

    fn token(&self) -> &Token {
        &self.tokenizer.token
    }

    fn token_mut(&mut self) -> &mut Token {
        &mut self.tokenizer.token
    }
}
