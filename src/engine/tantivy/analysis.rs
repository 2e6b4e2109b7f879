//! How the text of a column becomes terms. An index records this for each column, and is searched as it was built.

use std::fmt;

use serde::{Deserialize, Serialize};
use tantivy::tokenizer::{Language, LowerCaser, RawTokenizer, SimpleTokenizer, Stemmer, TextAnalyzer};
use unicode_normalization::UnicodeNormalization;

use super::tokenizer::{WordTokenizer, write_joint, write_stem};
use crate::query::words::{self, ANY, ONE, Word, Words};
use crate::query::{Analysis, MARK};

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
    Stemmed(Language),
    /// The same for each of a text's [readings](crate::query::readings), with stems if there is a language. The
    /// [parts](crate::query::parts) of a word stand at its position too, and so does the key of the value that it is in.
    Readings(Option<Language>),
}

impl Analyzer {
    /// The analyzer for a new column, or `None` if its values are keywords.
    pub(super) fn of(analysis: Analysis) -> Option<Self> {
        match analysis {
            Analysis::Words => Some(Self::Readings(None)),
            Analysis::Stemmed(language) => Some(Self::Readings(Some(language))),
            Analysis::Keyword => None,
        }
    }

    /// The analysis that this serves. Format 1's has none, and is closest to `Words`.
    pub(super) fn analysis(self) -> Analysis {
        if let Self::Stemmed(language) | Self::Readings(Some(language)) = self {
            Analysis::Stemmed(language)
        } else {
            Analysis::Words
        }
    }

    /// Whether it records under which key of a map or of a JSON object each word stands.
    pub(super) fn knows_keys(self) -> bool {
        matches!(self, Self::Readings(_))
    }

    /// The name under which [`Self::build`] is registered with tantivy.
    pub(super) fn name(self) -> String {
        match self {
            Self::Simple => "words".to_owned(),
            Self::Words => "folded".to_owned(),
            Self::Stemmed(_) => self.analysis().to_string(),
            Self::Readings(_) => format!("readings of {}", self.analysis()),
        }
    }

    pub(super) fn build(self) -> TextAnalyzer {
        match self {
            // tantivy's default would drop words of 40 bytes or more, such as hashes.
            Self::Simple => TextAnalyzer::builder(SimpleTokenizer::default()).filter(LowerCaser).build(),
            _ => WordTokenizer::new(self.stemmer(), self.knows_keys()).into(),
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
        let piece = |Word { text, joint, .. }| {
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
        let Analysis::Stemmed(language) = self.analysis() else { return None };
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
        let (text, english) = ("Café a.Shoes 连接", Analyzer::Stemmed(Language::English));
        assert_eq!(terms(Analyzer::Simple, text), "0=café 1=a 2=shoes 3=连接");
        assert_eq!(terms(Analyzer::Words, text), "0=cafe 1=a 2=shoes 2=#. 3=连 4=接 4=#连接");
        assert_eq!(terms(english, "a.Shoes"), "0=a 0=##a 1=shoes 1=#. 1=##shoe");
        let readings = |text| terms(Analyzer::Readings(None), text).replace('\0', "|");
        assert_eq!(
            readings(r"a.KeyError\nb"),
            "0=a 1=keyerror 1=#. 1=key 1=error 2=nb 2=#\\ 103=a 104=keyerror 104=#. 104=key 104=error 105=b"
        );
        assert_eq!(readings("ls -la"), "0=ls 1=la 102=\u{a66e} 103=la 103=#-");
        assert_eq!(readings(r#"{"k": "v", "n": 7}"#), "0=k 1=v 1=#|k 2=n 3=7 3=#|n|7");
    }
}
