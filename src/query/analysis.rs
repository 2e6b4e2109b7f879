//! How a field's text becomes terms, and how OpenSearch, Elasticsearch and Quickwit are told to do it as
//! [`super::words`] does.

use std::fmt;
use std::ops::RangeInclusive;

use anyhow::{Context, Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use tantivy::tokenizer::Language;

use super::parts::MAX_RUN;
use super::readings::{ALEF, ALEFS, VOWEL_MARKS};
use super::words::{EMOJI, IGNORED, MAX_JOINT, MAX_WORD, UNSPACED};

/// The first character of each term that is a stem or a [joint](super::words), and not a word. No word contains it.
pub(crate) const MARK: char = '\u{1}';
/// In the text that OpenSearch or Elasticsearch is sent, this letter stands between the [parts](super::parts) of a word.
pub(crate) const CUT: char = '\u{a67f}';
/// What a server calls clickwit's way to cut text into words, without stems. A field that names it is known to have it.
pub(crate) const TOKENIZER: &str = "clickwit_words";

const LANGUAGES: [Language; 18] = {
    use Language::*;
    [
        Arabic, Danish, Dutch, English, Finnish, French, German, Greek, Hungarian, Italian, Norwegian, Portuguese,
        Romanian, Russian, Spanish, Swedish, Tamil, Turkish,
    ]
};

/// A value of a source's `analysis` table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) enum Analysis {
    #[default]
    Words,
    /// Words, and beside each its stem.
    Stemmed(Language),
    /// The whole value is one term, and its case counts.
    Keyword,
}

impl fmt::Display for Analysis {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Words => f.write_str("words"),
            Self::Keyword => f.write_str("keyword"),
            Self::Stemmed(language) => f.write_str(&format!("{language:?}").to_lowercase()),
        }
    }
}

impl From<Analysis> for String {
    fn from(analysis: Analysis) -> Self {
        analysis.to_string()
    }
}

impl TryFrom<String> for Analysis {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        let all = || [Self::Words, Self::Keyword].into_iter().chain(LANGUAGES.map(Self::Stemmed));
        all().find(|analysis| analysis.to_string().eq_ignore_ascii_case(name.trim())).with_context(|| {
            format!(
                "`{name:.80}` is not a known analysis: choose from {}",
                Vec::from_iter(all().map(String::from)).join(", ")
            )
        })
    }
}

/// The ranges as part of a class of a regular expression.
fn ranges(ranges: &[RangeInclusive<char>]) -> String {
    ranges
        .iter()
        .map(|range| format!(r"\x{{{:x}}}-\x{{{:x}}}", u32::from(*range.start()), u32::from(*range.end())))
        .collect()
}

/// The classes of the letters that words are runs of, and of the characters that are words by themselves.
/// Java and Rust read them alike.
fn word_classes() -> (String, String) {
    let (any, unspaced, emoji) = (r"\p{L}\p{N}\p{M}", ranges(&UNSPACED), ranges(&EMOJI));
    (format!("[[{any}]&&[^{unspaced}{emoji}]]"), format!("[[[{any}]&&[{unspaced}]][{emoji}]]"))
}

impl Analysis {
    /// A field's mapping in OpenSearch or Elasticsearch. Its index needs [`Self::elasticsearch_settings`].
    pub(crate) fn elasticsearch_field(self) -> Json {
        match self {
            Self::Keyword => json!({"type": "keyword"}),
            _ => json!({
                "type": "text",
                "analyzer": format!("clickwit_{self}_index"),
                "search_analyzer": format!("clickwit_{self}"),
                "meta": {"tokenizer": TOKENIZER},
            }),
        }
    }

    /// The value of `settings.analysis` for an index whose fields have these analyses. It always defines `Words` too.
    ///
    /// A word with a joint is cut as one token: the mark, the joint and the word. The index holds the bare word too,
    /// in the same place, while a search keeps only the token, and so asks for the joint. A word's parts stand there too.
    pub(crate) fn elasticsearch_settings(analyses: impl IntoIterator<Item = Self>) -> Json {
        let (letter, single) = word_classes();
        let word = format!(r"[\p{{L}}\p{{N}}\p{{M}}{}]", ranges(&EMOJI));
        let sign = format!(r"[^\p{{L}}\p{{N}}\p{{M}}{}\p{{Z}}\p{{Cc}}]", ranges(&EMOJI));
        let replace = |old: &str, new: &str| json!({"type": "pattern_replace", "pattern": old, "replacement": new});
        let joints = format!("({word})(?={sign}{{1,{MAX_JOINT}}}{word})|({single})(?={single})");
        let part = format!("[^{CUT}]");
        let runs: String = (1..MAX_RUN).map(|more| format!("(?=({part}++(?:{CUT}{part}++){{{more}}})|)")).collect();
        let parts = format!(r"(?:^(?={part}*+{CUT})|{CUT})(?=((?:\x01{sign}*+)?+{part}{{2,}}+)|){runs}");
        let letters =
            ["ё=>е".to_owned(), "Ё=>Е".to_owned()].into_iter().chain(ALEFS.map(|own| format!("{own}=>{ALEF}")));
        let mut settings = json!({
            "char_filter": {
                "clickwit_ignored": replace(&format!(r"[{}{}\x01]", ranges(&IGNORED), ranges(&VOWEL_MARKS)), ""),
                "clickwit_joints": replace(&joints, &format!("$1$2{MARK}")),
                "clickwit_letters": {"type": "mapping", "mappings": Vec::from_iter(letters)},
            },
            "tokenizer": {
                TOKENIZER: {"type": "pattern", "group": 0, "pattern": format!(r"(?:\x01{sign}*)?(?:{letter}++|{single})")},
            },
            "filter": {
                "clickwit_parts": {"type": "pattern_capture", "preserve_original": true, "patterns": [parts]},
                "clickwit_uncut": replace(&CUT.to_string(), ""),
                "clickwit_bare": {"type": "pattern_capture", "preserve_original": true, "patterns": [format!(r"^\x01{sign}*(.+)")]},
                "clickwit_short": {"type": "truncate", "length": MAX_WORD},
                // This one also takes the accents off Greek.
                "clickwit_lower": {"type": "lowercase", "language": "greek"},
                // A fuzzy term allows at most two edits, so three marks keep it from matching a stem.
                "clickwit_mark": replace("^", &MARK.to_string().repeat(3)),
            },
        });
        for analysis in analyses.into_iter().filter(|&analysis| analysis != Self::Keyword).chain([Self::Words]) {
            let mut last = "asciifolding".to_owned();
            if let Self::Stemmed(language) = analysis {
                let stemmer = format!("clickwit_{analysis}_stem");
                last = format!("clickwit_{analysis}_both");
                let branches = ["asciifolding".to_owned(), format!("{stemmer}, asciifolding, clickwit_mark")];
                settings["filter"][stemmer] = json!({"type": "snowball", "language": language});
                settings["filter"][&last] =
                    json!({"type": "multiplexer", "preserve_original": false, "filters": branches});
            }
            let filters =
                ["clickwit_parts", "clickwit_uncut", "clickwit_bare", "clickwit_short", "clickwit_lower", &last];
            for (suffix, filters) in [("_index", &filters[..]), ("", &filters[3..])] {
                settings["analyzer"][format!("clickwit_{analysis}{suffix}")] = json!({
                    "char_filter": ["clickwit_ignored", "clickwit_letters", "clickwit_joints"],
                    "tokenizer": TOKENIZER,
                    "filter": filters,
                });
            }
        }
        settings
    }

    /// The options of a `text` or `json` field in Quickwit. Its index needs [`Self::quickwit_tokenizers`].
    pub(crate) fn quickwit_field(self) -> Result<Json> {
        match self {
            Self::Keyword => Ok(json!({"tokenizer": "raw", "record": "basic"})),
            Self::Words => Ok(json!({"tokenizer": TOKENIZER, "record": "position"})),
            Self::Stemmed(_) => anyhow::bail!("Quickwit has no stemmer for the analysis `{self}`: choose `words`"),
        }
    }

    /// The value of `doc_mapping.tokenizers`. Quickwit cannot put two terms in one place, so it holds no joints.
    pub(crate) fn quickwit_tokenizers() -> Json {
        let (letter, single) = word_classes();
        let pattern = format!("{letter}+|{single}");
        json!([{"name": TOKENIZER, "type": "regex", "pattern": pattern, "filters": ["lower_caser", "ascii_folding"]}])
    }
}
