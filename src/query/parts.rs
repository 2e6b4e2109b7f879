//! The parts of a word that a person sees in it: `Timeout` in `SocketTimeoutException`, and the day in `31T12`.

use std::ops::Range;

use unicode_normalization::char::is_combining_mark;

/// Up to this many parts in a row are found as one word, as `CrashLoop` is in `CrashLoopBackOff`.
pub(super) const MAX_RUN: usize = 4;
/// In bytes. A longer word is no name that somebody chose.
const MAX_LEN: usize = 120;
/// A word of more than [`MAX_RUN`] parts needs this many bytes for each. Random text such as Base64 has fewer.
const LEAST_MEAN: usize = 3;

/// The places inside `word` at which a part begins.
pub(crate) fn cuts(word: &str) -> Vec<usize> {
    if word.len() > MAX_LEN || word.bytes().skip(1).all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit()) {
        return Vec::new();
    }
    let letters = Vec::from_iter(word.char_indices().filter(|&(_, letter)| !is_combining_mark(letter)));
    let at = |place: usize| letters.get(place).map_or(' ', |&(_, letter)| letter);
    let is_time = is_time(word);
    let begins_a_part = |&place: &usize| {
        let (before, own, after) = (at(place - 1), at(place), at(place + 1));
        // The last capital of `IOException` begins a word, but that of `URLs` ends one.
        let is_plural = |place| at(place) == 's' && at(place - 1).is_uppercase() && !at(place + 1).is_lowercase();
        match is_time {
            true => before.is_ascii_digit() != own.is_ascii_digit(),
            false if is_plural(place) => place > 1 && at(place - 2).is_uppercase(),
            false => own.is_uppercase() && (before.is_lowercase() || after.is_lowercase() && !is_plural(place + 1)),
        }
    };
    let cuts = Vec::from_iter((1..letters.len()).filter(begins_a_part).map(|place| letters[place].0));
    if cuts.len() < MAX_RUN || (cuts.len() + 1) * LEAST_MEAN <= word.len() { cuts } else { Vec::new() }
}

/// Whether `word` is digits with the `T` or the `Z` of a time in ISO 8601.
fn is_time(word: &str) -> bool {
    let is_number = |digits: &str| digits.len() >= 2 && digits.bytes().all(|byte| byte.is_ascii_digit());
    word.strip_suffix('Z').unwrap_or(word).splitn(2, 'T').all(is_number)
}

/// Each part of `word`, and each run of parts, except the whole word and a single letter.
pub(crate) fn runs(word: &str) -> Vec<Range<usize>> {
    let cuts = cuts(word);
    if cuts.is_empty() {
        return Vec::new();
    }
    let ends = [&[0], &cuts[..], &[word.len()]].concat();
    let from = |(place, &start): (usize, &usize)| ends[place + 1..].iter().take(MAX_RUN).map(move |&end| start..end);
    let is_proper = |run: &Range<usize>| run.len() < word.len() && word[run.clone()].chars().nth(1).is_some();
    ends.iter().enumerate().flat_map(from).filter(is_proper).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_has_the_parts_that_a_person_sees() {
        for (word, expected) in [
            ("CrashLoopOff", "Crash CrashLoop Loop LoopOff Off"),
            ("IOException", "IO Exception"),
            ("iPhone", "Phone"),
            ("Http2Client", "Http2 Client"),
            ("getURLs", "get getURL URL URLs"),
            ("Is", ""),
            ("ошибкаСети", "ошибка Сети"),
            ("31T12", "31 31T T12 12"),
            ("00Z", "00"),
            ("Timeout", ""),
            ("ERROR", ""),
            ("5C1D9A", ""),
            ("aGVsbG8gV29yBsZQ", ""),
        ] {
            assert_eq!(Vec::from_iter(runs(word).into_iter().map(|run| &word[run])).join(" "), expected, "{word}");
        }
    }
}
