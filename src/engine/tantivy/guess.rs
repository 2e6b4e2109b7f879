//! The kind of a column that the source does not name, from the values that its rows have.

use anyhow::{Result, bail};
use serde_json::Value as Json;

use super::column::Cell;
use crate::query::values;
use crate::schema::Kind;

/// A column has the first of these kinds that fits all its values, or else is text.
const GUESSES: [Kind; 5] = [Kind::Signed, Kind::Unsigned, Kind::Float, Kind::Time, Kind::Keyword];
const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

#[derive(Default)]
pub(super) struct Guess {
    /// A bit for each of the [`GUESSES`] that some value does not fit.
    ruled_out: u8,
    values: u64,
    numbers: Majority,
    times: Majority,
}

/// How many values look like a kind, and the first one that an index cannot hold as that kind, after its place.
#[derive(Default)]
struct Majority {
    count: u64,
    first_misfit: Option<String>,
}

impl Guess {
    /// An empty text counts for nothing, since that is how ClickHouse spells a missing value.
    pub(super) fn learn(&mut self, value: &Json, text: &str, place: impl Fn() -> String) {
        if text.is_empty() {
            return;
        }
        self.values += 1;
        for (bit, kind) in GUESSES.into_iter().enumerate() {
            self.ruled_out |= u8::from(self.ruled_out & 1 << bit == 0 && !suggests(value, text, kind)) << bit;
        }
        let is_short = text.len() <= 40;
        let (is_number, is_time) = (is_short && values::is_number(text), is_short && suggests(value, text, Kind::Time));
        for (own, fits, looks_so) in [
            (&mut self.numbers, is_number, suggests(value, text, Kind::Float)),
            (&mut self.times, is_time, is_time || is_short && looks_like_a_date(text)),
        ] {
            own.count += u64::from(looks_so);
            if !fits && own.first_misfit.is_none() {
                own.first_misfit = Some(format!("{} has `{text:.80}`", place()));
            }
        }
    }

    /// Fails if the column is plainly meant to hold numbers or times, but would become text. A test of it would then find
    /// the wrong rows.
    pub(super) fn kind(&self, name: &str) -> Result<Kind> {
        let fitting = GUESSES.into_iter().enumerate().find(|(bit, _)| self.ruled_out & 1 << bit == 0);
        if let Some((_, kind)) = fitting.filter(|_| self.values > 0) {
            return Ok(kind);
        }
        for (own, what, form) in
            [(&self.numbers, "numbers", "a number"), (&self.times, "times", "a time such as `2026-01-31 23:59:59`")]
        {
            if let Some(misfit) = own.first_misfit.as_ref().filter(|_| own.count * 2 > self.values) {
                bail!(
                    "most values of `{name}` look like {what}, but {misfit}. Write {form} or null there. Or pass `--keyword \
                     {name}` to match whole values, or give it the analysis `words` to search it as text"
                );
            }
        }
        Ok(Kind::Text)
    }
}

/// Whether a column with this value may be of `kind`. ClickHouse may quote integers, but never writes them as `007`.
fn suggests(value: &Json, text: &str, kind: Kind) -> bool {
    let is_integer = || text.parse::<i128>().is_ok_and(|integer| integer.to_string() == text);
    match kind {
        Kind::Signed | Kind::Unsigned => is_integer() && Cell::parse(kind, text).is_some(),
        Kind::Float => value.is_number() || text.len() < 16 && is_integer(),
        Kind::Time => text.get(4..5) == Some("-") && Cell::parse(kind, text).is_some(),
        _ => value.is_boolean(),
    }
}

/// Whether `text` begins as `31/01/2026`, `2026.01.31`, `Jan 31, 2026` or `Sat, 31 Jan 2026` does, and has hardly a word more.
fn looks_like_a_date(text: &str) -> bool {
    let words = Vec::from_iter(text.split(|sign: char| !sign.is_alphanumeric()).filter(|word| !word.is_empty()));
    let is_year = |word: &&str| word.len() == 4 && word.parse().is_ok_and(|year: u16| (1900..2200).contains(&year));
    let is_day = |word: &&str| word.len() <= 2 && word.parse().is_ok_and(|day: u8| (1..=31).contains(&day));
    let is_month = |word: &&str| word.get(..3).is_some_and(|start| MONTHS.contains(&&*start.to_ascii_lowercase()));
    let is_date = |three: &[&str]| {
        three.iter().any(is_year)
            && three.iter().any(is_day)
            && three.iter().filter(|word| is_day(word) || is_month(word)).count() == 2
    };
    words.windows(3).take(2).any(is_date)
        && words
            .iter()
            .filter(|word| word.starts_with(char::is_alphabetic) && !is_month(word))
            .all(|word| word.len() <= 4)
}
