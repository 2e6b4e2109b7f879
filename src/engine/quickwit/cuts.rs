//! Cutting a range of a field into pieces of about equal width.
//!
//! The pieces always tile the range, whatever is known of its values: a poor guess costs requests, never ids.

use std::collections::BTreeSet;

use super::mapping::{Column, FieldType};

/// A value of an integer or text field, or a time in Unix seconds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mark {
    Number(i128),
    Text(String),
}

/// A range that includes its first mark and excludes its second. `None` is no bound.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Range([Option<Mark>; 2]);

impl Range {
    /// Up to `pieces` pieces, for values that lie from about `least` to `greatest`.
    pub(super) fn cut(&self, (least, greatest): &(Mark, Mark), pieces: u64) -> Vec<Self> {
        let [start, end] = &self.0;
        // A document with several values shows some that lie outside the range.
        let least = start.as_ref().map_or(least, |start| start.max(least));
        let greatest = end.as_ref().map_or(greatest, |end| end.min(greatest));
        let mut marks = match (least, greatest) {
            (Mark::Number(least), Mark::Number(greatest)) => {
                steps(*least, *greatest, pieces).map(Mark::Number).collect()
            }
            (Mark::Text(least), Mark::Text(greatest)) => text_steps(least, greatest, pieces),
            _ => BTreeSet::new(),
        };
        marks.retain(|mark| least < mark && mark <= greatest && Some(mark) != end.as_ref());
        let bounds: Vec<_> =
            [start.clone()].into_iter().chain(marks.into_iter().map(Some)).chain([end.clone()]).collect();
        bounds.windows(2).map(|pair| Self([pair[0].clone(), pair[1].clone()])).collect()
    }

    /// The bounds as a query over a field of `field_type` takes them.
    pub(super) fn spelled(&self, field_type: FieldType) -> [Option<String>; 2] {
        let spell = |mark| match mark {
            Mark::Number(second) if field_type == FieldType::Time => rfc3339(second as i64),
            Mark::Number(number) => number.to_string(),
            Mark::Text(text) => text,
        };
        self.0.clone().map(|bound| bound.map(spell))
    }

    /// The range as a query's text over the integer field `column`, unless it has no bound.
    pub(super) fn condition(&self, column: &Column) -> Option<String> {
        let [start, end] = self.spelled(column.field_type).map(|bound| bound.unwrap_or_else(|| "*".into()));
        (*self != Self::default()).then(|| format!("{}:[{start} TO {end}}}", column.name))
    }
}

/// A time for a query. It is sent as text, since Quickwit guesses a number's unit from its size and refuses small ones.
pub(super) fn rfc3339(second: i64) -> String {
    jiff::Timestamp::from_second(second).expect("times in nanoseconds of 64 bits are within range").to_string()
}

fn steps(least: i128, greatest: i128, pieces: u64) -> impl Iterator<Item = i128> {
    let pieces = i128::from(pieces);
    (1..pieces).map(move |piece| least + ((greatest - least) * piece + pieces - 1) / pieces)
}

/// Texts at even steps from `least` to `greatest`. After their common prefix, both are read as numbers in a system
/// whose digits are 0 to 9 and the characters that they contain.
fn text_steps(least: &str, greatest: &str, pieces: u64) -> BTreeSet<Mark> {
    const DIGITS: u32 = 5;
    let shared: String = least.chars().zip(greatest.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a).collect();
    let (least, greatest) = (&least[shared.len()..], &greatest[shared.len()..]);
    let digits: BTreeSet<char> = least.chars().chain(greatest.chars()).chain('0'..='9').collect();
    let digits = Vec::from_iter(digits);
    let units = || (0..DIGITS).rev().map(|power| (digits.len() as i128).pow(power));
    let read = |text: &str| -> i128 {
        text.chars().zip(units()).map(|(digit, unit)| digits.partition_point(|&d| d < digit) as i128 * unit).sum()
    };
    let write = |number: i128| {
        let written = units().map(|unit| digits[(number / unit).rem_euclid(digits.len() as i128) as usize]);
        Mark::Text(shared.chars().chain(written).collect())
    };
    steps(read(least), read(greatest), pieces).map(write).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(mut values: Vec<Mark>, pieces: u64) -> Vec<usize> {
        values.sort();
        let ranges = Range::default().cut(&(values[0].clone(), values[values.len() - 1].clone()), pieces);
        let holds = |Range([start, end]): &Range, value: &Mark| {
            start.as_ref().is_none_or(|start| start <= value) && end.as_ref().is_none_or(|end| value < end)
        };
        let counts: Vec<_> = ranges.iter().map(|range| values.iter().filter(|v| holds(range, v)).count()).collect();
        assert_eq!(counts.iter().sum::<usize>(), values.len());
        counts
    }

    #[test]
    fn even_values_fall_into_even_parts() {
        let mut rng = fastrand::Rng::with_seed(1);
        let integers = (0..8000).map(|_| Mark::Number(rng.u64(..).into())).collect();
        let uuids = (0..8000).map(|_| Mark::Text(uuid::Uuid::from_u128(rng.u128(..)).to_string())).collect();
        let names = (0..8000).map(|number| Mark::Text(format!("usér-{number:04}"))).collect();
        for values in [integers, uuids, names] {
            let counts = counts(values, 8);
            assert!(counts.len() == 8 && counts.iter().all(|&count| count < 1500), "{counts:?}");
        }
    }

    #[test]
    fn neighbours_are_parted_and_one_value_is_not() {
        assert_eq!(counts(vec![Mark::Number(-1), Mark::Number(0)], 4), [1, 1]);
        assert_eq!(counts(vec![Mark::Number(7), Mark::Number(7)], 4), [2]);
        assert_eq!(counts(vec![Mark::Text("é".into()), Mark::Text("é".into())], 4), [2]);
    }

    #[test]
    fn parts_stay_within_their_range() {
        let range = |start, end| Range([Some(Mark::Number(start)), Some(Mark::Number(end))]);
        let seen = (Mark::Number(0), Mark::Number(100));
        assert_eq!(range(10, 12).cut(&seen, 4), [range(10, 11), range(11, 12)]);
        assert_eq!(range(10, 11).cut(&seen, 4), [range(10, 11)]);
    }
}
