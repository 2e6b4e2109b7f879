//! A text as HTML, with its matches marked, and cut down to the words around them.

use std::collections::HashMap;
use std::ops::Range;

use htmlescape::encode_minimal;

use crate::query::words::Words;

/// Where one of a query's terms has matched.
pub(super) struct Mark {
    pub(super) place: Range<usize>,
    pub(super) term: usize,
}

/// Unless `words` is 0, only so many are kept, and an ellipsis stands for the others.
pub(super) fn html(text: &str, mut marks: Vec<Mark>, words: usize) -> String {
    marks.sort_by_key(|mark| mark.place.start);
    let kept = if words == 0 { 0..text.len() } else { stretch(text, &marks, words) };
    let mut places = Vec::<Range<usize>>::new();
    for Mark { place, .. } in marks {
        let place = place.start.max(kept.start)..place.end.min(kept.end);
        match places.last_mut() {
            _ if place.is_empty() => {}
            Some(last) if place.start <= last.end => last.end = last.end.max(place.end),
            _ => places.push(place),
        }
    }
    let (mut html, mut copied) = (String::from(if kept.start > 0 { "…" } else { "" }), kept.start);
    for place in places {
        html +=
            &format!("{}<em>{}</em>", encode_minimal(&text[copied..place.start]), encode_minimal(&text[place.clone()]));
        copied = place.end;
    }
    html + &encode_minimal(&text[copied..kept.end]) + if kept.end < text.len() { "…" } else { "" }
}

/// The first stretch of `count` words that has the most different terms, with its marks in the middle.
fn stretch(text: &str, marks: &[Mark], count: usize) -> Range<usize> {
    let words = Vec::from_iter(Words::uncut(text).map(|word| word.start..word.start + word.text.len()));
    if words.len() <= count {
        return 0..text.len();
    }
    let first_word = |mark: &Mark| words.partition_point(|word| word.end <= mark.place.start);
    let last_word = |mark: &Mark| words.partition_point(|word| word.start < mark.place.end).saturating_sub(1);
    let (mut best, mut terms, mut from) = ((0, 0..1), HashMap::<usize, usize>::new(), 0);
    for (to, mark) in marks.iter().enumerate() {
        *terms.entry(mark.term).or_default() += 1;
        while from < to && last_word(mark) >= first_word(&marks[from]) + count {
            if terms.insert(marks[from].term, terms[&marks[from].term] - 1) == Some(1) {
                terms.remove(&marks[from].term);
            }
            from += 1;
        }
        if terms.len() > best.0 {
            best = (terms.len(), first_word(&marks[from])..last_word(mark) + 1);
        }
    }
    let first = best.1.start.saturating_sub(count.saturating_sub(best.1.len()) / 2).min(words.len() - count);
    let start = if first == 0 { 0 } else { words[first].start };
    start..if first + count == words.len() { text.len() } else { words[first + count - 1].end }
}
