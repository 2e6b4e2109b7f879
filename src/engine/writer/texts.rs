//! The texts of a row as a search server must be sent them, so that it finds what the embedded index does.

use std::borrow::Cow;
use std::collections::BTreeSet;

use crate::query::loss::GAP;
use crate::query::readings::{Reading, readings};
use crate::query::words::{self, Words};
use crate::query::{CUT, MAP_WORDS, parts, values};
use crate::schema::{Kind, Row, Schema, Value};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Texts {
    /// For an index that an earlier release created.
    AsWritten,
    /// Each reading is a value, and its words have a [`CUT`] between their parts.
    WithCuts,
    /// The same for a server that cannot put two terms in one place. The parts are further values. It cannot search all keys
    /// of a map either, so each value also stands under the key [`GAP`].
    WithParts,
}

impl Texts {
    pub(crate) fn spell<'a>(self, schema: &Schema, row: &'a Row) -> Row<'a> {
        let mut values = Vec::with_capacity(row.values.len());
        for (place, value) in &row.values {
            let column = &schema.columns[*place];
            let (key, text) = match value {
                Value::Text(text) if column.kind == Kind::Text => (None, text),
                Value::Pair(key, text) if column.kind == Kind::Text => (Some(key), text),
                _ => {
                    if let (Value::Pair(_, text), Self::WithParts) = (value, self) {
                        values.push((*place, Value::Pair(GAP.to_string().into(), Cow::Borrowed(text))));
                    }
                    values.push((*place, value.borrowed()));
                    continue;
                }
            };
            let all = if self == Self::AsWritten { vec![Reading::written(text)] } else { readings(text) };
            if let Some(key) = key.filter(|_| self != Self::AsWritten && !values::is_number(text))
                && let Some(map) =
                    schema.columns.iter().position(|map| column.name.strip_suffix(MAP_WORDS) == Some(&map.name))
            {
                let listed = |word: String| (map, Value::Pair(format!("{key}{GAP}").into(), word.into()));
                values.extend(terms(&all).into_iter().map(listed));
            }
            values.extend(
                all.into_iter().flat_map(|reading| self.values(reading)).map(|text| (*place, Value::Text(text))),
            );
        }
        values.sort_by_key(|&(place, _)| place);
        Row { values, flags: row.flags.clone(), ..*row }
    }

    fn values(self, reading: Reading<'_>) -> Vec<Cow<'_, str>> {
        let options = Vec::from_iter(reading.options().map(|(text, _)| Cow::Owned(text)));
        let own = match self {
            Self::AsWritten => return vec![reading.text],
            Self::WithCuts => vec![cut(&reading.text, CUT).map_or(reading.text, Cow::Owned)],
            Self::WithParts => {
                let runs = Words::new(&reading.text).flat_map(|word| runs(word.text)).map(str::to_owned);
                let more = Vec::from_iter(cut(&reading.text, ' ').into_iter().chain(runs).map(Cow::Owned));
                [vec![reading.text], more].concat()
            }
        };
        [own, options].concat()
    }
}

fn runs(word: &str) -> impl Iterator<Item = &str> {
    parts::runs(word).into_iter().map(|run| &word[run])
}

/// `text` with `sign` between the parts of each word, if any has parts.
fn cut(text: &str, sign: char) -> Option<String> {
    let (mut marked, mut copied) = (String::new(), 0);
    for at in Words::new(text).flat_map(|word| parts::cuts(word.text).into_iter().map(move |at| word.start + at)) {
        marked.push_str(&text[std::mem::replace(&mut copied, at)..at]);
        marked.push(sign);
    }
    (copied > 0).then(|| marked + &text[copied..])
}

/// Each word and each part in `readings`, folded.
fn terms(readings: &[Reading]) -> BTreeSet<String> {
    let mut terms = BTreeSet::new();
    for normal in readings.iter().map(|reading| words::normalize(&reading.text)) {
        terms.extend(Words::new(&normal).flat_map(|word| runs(word.text).chain([word.text])).map(words::fold));
    }
    terms
}
