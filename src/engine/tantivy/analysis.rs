//! How the text of a column becomes terms. An index records this for each column, and is searched as it was built.

use std::fmt;

use serde::{Deserialize, Serialize};
use tantivy::tokenizer::{
    LowerCaser, RawTokenizer, SimpleTokenizer, Stemmer, TextAnalyzer, Token, TokenStream, Tokenizer,
};
use unicode_normalization::UnicodeNormalization;

use crate::query::words::{self, ANY, ONE, Word, Words};
use crate::query::{Analysis, MARK};

/// The positions between two values of an array. No slop is as large, so no phrase runs from one into the next.
const VALUE_GAP: usize = 100;

/// What a variant does to a text must never change, since indexes on disk depend on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Analyzer {
    /// The only analysis of index format 1: runs of letters and digits, in lower case. It expects text in Unicode's composed form.
    #[default]
    Simple,
    /// Words without case or accents. The punctuation that joins a word to the one before, its joint, is one more term
    /// at the word's position.
    Words,
    /// The same, and each word's stem at its position too.
    Stemmed(tantivy::tokenizer::Language),
}

impl Analyzer {
    /// The analyzer for a new column, or `None` if its values are keywords.
    pub(super) fn of(analysis: Analysis) -> Option<Self> {
        match analysis {
            Analysis::Words => Some(Self::Words),
            Analysis::Stemmed(language) => Some(Self::Stemmed(language)),
            Analysis::Keyword => None,
        }
    }

    /// The analysis that [`Self::of`] takes for this. Format 1's has none, and is closest to `Words`.
    pub(super) fn analysis(self) -> Analysis {
        if let Self::Stemmed(language) = self { Analysis::Stemmed(language) } else { Analysis::Words }
    }

    /// The name under which [`Self::build`] is registered with tantivy.
    pub(super) fn name(self) -> String {
        match self {
            Self::Simple => "words".to_owned(),
            Self::Words => "folded".to_owned(),
            Self::Stemmed(language) => Analysis::Stemmed(language).to_string(),
        }
    }

    pub(super) fn build(self) -> TextAnalyzer {
        match self {
            // tantivy's default would drop words of 40 bytes or more, such as hashes.
            Self::Simple => TextAnalyzer::builder(SimpleTokenizer::default()).filter(LowerCaser).build(),
            _ => WordTokenizer { stemmer: self.stemmer(), normal: String::new(), token: Token::default() }.into(),
        }
    }

    /// The terms to look for, for each word of a query's `text`. Wildcards count as letters.
    pub(super) fn cut(self, text: &str) -> Vec<Piece> {
        if self == Self::Simple {
            let text: String = text.nfc().collect();
            let runs = text.split(|letter: char| !letter.is_alphanumeric() && letter != ANY && letter != ONE);
            let piece =
                |run: &str| Piece { word: run.chars().flat_map(char::to_lowercase).collect(), joint: None, stem: None };
            return runs.filter(|run| !run.is_empty()).map(piece).collect();
        }
        let mut stemmer = self.stemmer();
        let piece = |Word { text, joint }| {
            let (mut joint_term, mut stem_term) = (String::new(), String::new());
            Piece {
                word: words::fold(text),
                joint: joint.inspect(|joint| write_joint(joint, &mut joint_term)).and(Some(joint_term)),
                stem: stemmer.as_mut().map(|stemmer| write_stem(stemmer, text, &mut stem_term)).and(Some(stem_term)),
            }
        };
        Words::new(&words::normalize(text)).map(piece).collect()
    }

    fn stemmer(self) -> Option<TextAnalyzer> {
        let Self::Stemmed(language) = self else { return None };
        Some(TextAnalyzer::builder(RawTokenizer::default()).filter(LowerCaser).filter(Stemmer::new(language)).build())
    }
}

/// The terms that stand at one position.
pub(super) struct Piece {
    pub(super) word: String,
    pub(super) joint: Option<String>,
    pub(super) stem: Option<String>,
}

impl fmt::Display for Piece {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let joint = self.joint.iter().map(|joint| format!("<{joint}>"));
        let stem = self.stem.iter().map(|stem| format!("|{stem}"));
        f.write_str(&joint.chain([self.word.clone()]).chain(stem).collect::<String>().replace(MARK, ""))
    }
}

/// Appends the term of a joint.
fn write_joint(joint: &str, term: &mut String) {
    term.push(MARK);
    words::fold_into(joint, term);
}

/// Appends the term of a word's stem. The accents come off last, since the stemmers need them.
fn write_stem(stemmer: &mut TextAnalyzer, word: &str, term: &mut String) {
    term.extend([MARK, MARK]);
    stemmer.token_stream(word).process(&mut |stem| words::fold_into(&stem.text, term));
}

#[derive(Clone)]
struct WordTokenizer {
    stemmer: Option<TextAnalyzer>,
    /// The text at hand, if normalizing changed it.
    normal: String,
    token: Token,
}

impl Tokenizer for WordTokenizer {
    type TokenStream<'a> = WordStream<'a>;

    fn token_stream<'a>(&'a mut self, mut text: &'a str) -> WordStream<'a> {
        if let std::borrow::Cow::Owned(normal) = words::normalize(text) {
            self.normal = normal;
            text = &self.normal;
        }
        self.token.reset();
        self.token.position_length = VALUE_GAP;
        WordStream {
            words: Words::new(text),
            stemmer: self.stemmer.as_mut(),
            token: &mut self.token,
            joint: None,
            unstemmed: None,
        }
    }
}

struct WordStream<'a> {
    words: Words<'a>,
    stemmer: Option<&'a mut TextAnalyzer>,
    token: &'a mut Token,
    /// The terms that are still to come at this position.
    joint: Option<&'a str>,
    unstemmed: Option<&'a str>,
}

impl TokenStream for WordStream<'_> {
    #[inline]
    fn advance(&mut self) -> bool {
        let term = &mut self.token.text;
        term.clear();
        if let Some(joint) = self.joint.take() {
            write_joint(joint, term);
        } else if let Some(stemmer) = &mut self.stemmer
            && let Some(word) = self.unstemmed.take()
        {
            write_stem(stemmer, word, term);
        } else {
            let Some(Word { text, joint }) = self.words.next() else { return false };
            words::fold_into(text, term);
            (self.joint, self.unstemmed) = (joint, Some(text));
            self.token.position = self.token.position.wrapping_add(1);
        }
        true
    }

    fn token(&self) -> &Token {
        self.token
    }

    fn token_mut(&mut self) -> &mut Token {
        self.token
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn terms(analyzer: Analyzer, text: &str) -> String {
        let mut terms = Vec::new();
        analyzer.build().token_stream(text).process(&mut |term| terms.push(format!("{}={}", term.position, term.text)));
        terms.join(" ").replace(MARK, "#")
    }

    #[test]
    fn each_analyzer_keeps_its_terms() {
        let (text, english) = ("Café a.Shoes 连接", Analyzer::Stemmed(tantivy::tokenizer::Language::English));
        assert_eq!(terms(Analyzer::Simple, text), "0=café 1=a 2=shoes 3=连接");
        assert_eq!(terms(Analyzer::Words, text), "0=cafe 1=a 2=shoes 2=#. 3=连 4=接 4=#连接");
        assert_eq!(terms(english, "a.Shoes"), "0=a 0=##a 1=shoes 1=#. 1=##shoe");
    }
}
