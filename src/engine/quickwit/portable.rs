//! A query's tree as the DSL of Quickwit's `_elastic` API, and as text for the stream of 0.8.

use std::ops::Bound;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value as Json, json};

use super::fields::{Content, Field, Fields};
use super::followed::MAX_TOKEN;
use super::words::{fold, spaced};
use crate::query::loss::{FLAGS, Loss, MAX_SECONDS};
use crate::query::pattern::{self, Terms};
use crate::query::values::Interval;
use crate::query::words::{self, ONE, Words};
use crate::query::{self, Holding, Leaf, MARK, Translation, Translator, combinations};

pub(super) const NO_PHRASE_PREFIX: &str =
    "Quickwit cannot find every match of a phrase's prefix: give the last word by itself, as in `\"no space\" le*`";

/// Without regular expressions, a value is sent in each way to spell its case, and this is the most ways.
const MAX_SPELLINGS: usize = 256;
/// The stream takes its query in the address, so it serves no value with more spellings than this.
const MAX_STREAMED: usize = 32;

#[derive(Clone, PartialEq)]
pub(super) struct Clause {
    pub(super) dsl: Json,
    /// The same in Quickwit's query language, if that can say it.
    pub(super) text: Option<String>,
}

impl Clause {
    /// AND is the default of Quickwit's own API and of the stream, but not of the `_elastic` API.
    pub(super) fn of_text(text: &str) -> Self {
        Self { dsl: json!({"query_string": {"query": text, "default_operator": "AND"}}), text: Some(text.to_owned()) }
    }

    fn everything() -> Self {
        Self { dsl: json!({"match_all": {}}), text: Some("*".to_owned()) }
    }
}

impl Fields {
    pub(super) fn clause(&self, translation: Translation<Clause>) -> Clause {
        match translation {
            Translation::Wordless | Translation::Everything => Clause::everything(),
            Translation::Nothing => Clause { text: None, ..self.all(Vec::new(), vec![Clause::everything()]) },
            Translation::Query(clause) => clause,
        }
    }

    fn regexp(&self, field: &Field, pattern: String) -> Result<(Json, Option<String>)> {
        ensure!(!self.is_old, "this form needs Quickwit 0.9");
        // `clickwit follow` ends some values of a map with a mark.
        let pattern = if field.is_map_key { format!("({pattern}){MARK}?") } else { pattern };
        tantivy_fst::Regex::new(&pattern).context("the pattern is too intricate")?;
        Ok((json!({"regexp": {&field.name: {"value": pattern}}}), None))
    }

    /// Quickwit drops a long keyword, but its flag shows that it is there and how it begins. This finds the flags of
    /// those that `leaf` matches, if they can tell.
    fn dropped(&self, asked: &str, field: &Field, leaf: &Leaf) -> Option<Leaf> {
        let start = match (leaf, field.content) {
            _ if field.is_map_key || field.name == FLAGS || !self.has_flags() => return None,
            (Leaf::Exists, Content::Keyword(_)) => "",
            (Leaf::Prefix(text), Content::Keyword(_)) => text,
            _ => return None,
        };
        let flag = Loss::Dropped.flag(asked, start);
        (flag.len() == Loss::Dropped.flag(asked, "").len() + start.len()).then_some(Leaf::Prefix(flag))
    }

    /// The documents whose only value of the keyword `name` is empty.
    fn empty(&self, name: &str, field: &Field, is_negated: bool) -> Result<Clause> {
        let has_several = field.is_array || field.is_map_key && !self.is_old;
        let others =
            has_several.then(|| self.term(name, &Leaf::Regex(".+".into()), !is_negated)).transpose()?.flatten();
        let empty = self.term(name, &Leaf::Text(String::new()), is_negated)?;
        Ok(self.all(Vec::from_iter(empty), Vec::from_iter(others)))
    }

    /// The DSL for the start of one term, and its text if it has one.
    ///
    /// For the prefix of a phrase, Quickwit drops the words past `max_expansions` without a sign, and first reserves
    /// 2 KB for each that is allowed, so a high limit ends its process. It is sent no text that could be several words.
    fn prefix(&self, field: &Field, text: &str) -> Result<(Json, Option<String>)> {
        let is_plain = text.chars().all(|letter| letter.is_ascii_alphanumeric());
        if matches!(field.content, Content::Keyword(_)) || field.has_plain_words && is_plain {
            let text = &if field.is_spaced { spaced(text) } else { text.to_owned() };
            let mut options = json!({"query": text});
            // 0.9 lifts the limit for one term by itself.
            if self.is_old {
                options["max_expansions"] = json!(u32::MAX);
            }
            return Ok((json!({"match_phrase_prefix": {&field.name: options}}), is_plain.then(|| format!("{text}*"))));
        }
        let word = match &tokens(field, text)[..] {
            [word] if field.has_plain_words => word.clone(),
            [_] if words::is_one_word(text) => text.to_owned(),
            _ => bail!("{NO_PHRASE_PREFIX}"),
        };
        ensure!(field.has_plain_name() && word.chars().all(words::is_in_words), "Quickwit cannot be sent this prefix");
        // The query language does not cut a word with a `*` into tokens.
        Ok((Clause::of_text(&format!("{}:{word}*", field.name)).dsl, Some(format!("{word}*"))))
    }
}

/// Each part's text behind `sign`, if all have one.
fn texts(sign: &str, parts: &[Clause]) -> Option<Vec<String>> {
    parts.iter().map(|part| Some(format!("{sign}{}", part.text.as_ref()?))).collect()
}

fn dsls(parts: Vec<Clause>) -> Vec<Json> {
    parts.into_iter().map(|part| part.dsl).collect()
}

impl Translator for Fields {
    type Query = Clause;

    fn default_fields(&self) -> Vec<String> {
        self.defaults.clone()
    }

    fn declared_fields(&self) -> Vec<String> {
        self.declared()
    }

    fn holding(&self, field: &str) -> Option<Holding> {
        self.get(field).ok().map(|field| field.holding)
    }

    fn is_filled_by_us(&self) -> bool {
        self.has_readings()
    }

    fn in_any_case(&self, asked: &str, leaf: &Leaf, is_negated: bool) -> Result<Clause> {
        let (field, term) =
            (self.get(asked)?, |leaf: &Leaf| Ok(self.term(asked, leaf, is_negated)?.expect("a keyword needs no word")));
        let exact = term(leaf)?;
        if field.content != Content::Keyword(Terms::Whole) {
            return Ok(exact);
        }
        // In a flag, the names of the loss and of the field keep their case.
        let text = leaf.text().unwrap_or_default();
        let names = text.match_indices(':').nth(1).map_or(text.len(), |(colon, _)| colon);
        let (kept, free) = text.split_at(if asked == FLAGS { names } else { 0 });
        if !self.is_old {
            let kept = if kept.is_empty() { String::new() } else { pattern::of_wildcard(kept, Terms::Whole)? };
            let (dsl, text) = self.regexp(&field, kept + &pattern::in_any_case(&leaf.with_text(|_| free.into()))?)?;
            // No pattern finds a value that Quickwit holds as a boolean or a time.
            let mut ways = vec![exact, self.guard_term(Clause { dsl, text }, &field, &Leaf::Exists, is_negated)];
            if let Some(flag) = self.dropped(asked, &field, leaf) {
                ways.push(self.in_any_case(FLAGS, &flag, is_negated)?);
            }
            return self.at_least(1, ways);
        }
        let mut spellings = vec![kept.to_owned()];
        for letter in free.chars() {
            let mut cases = pattern::cases(letter);
            cases.retain(|other| other.is_ascii() == letter.is_ascii());
            spellings =
                spellings.iter().flat_map(|start| cases.iter().map(move |last| format!("{start}{last}"))).collect();
            ensure!(
                spellings.len() <= MAX_SPELLINGS,
                "Quickwit 0.8 can ignore the case of at most 8 letters: put the value in quotes, spelled as it is stored"
            );
        }
        let each = spellings.iter().map(|spelling| term(&leaf.with_text(|_| spelling.clone())));
        let Clause { dsl, text } = self.at_least(1, each.collect::<Result<_>>()?)?;
        Ok(Clause { dsl, text: text.filter(|_| spellings.len() <= MAX_STREAMED) })
    }

    fn term(&self, asked: &str, leaf: &Leaf, is_negated: bool) -> Result<Option<Clause>> {
        let field = self.get(asked)?;
        ensure!(!field.name.ends_with(".*"), "Quickwit cannot search all keys of this map: name one");
        let (name, content) = (&field.name, field.content);
        if let Leaf::Text(text) | Leaf::Slop(text, _) | Leaf::Prefix(text) = leaf {
            let tokens = tokens(&field, text);
            if tokens.is_empty() {
                return Ok(None);
            }
            let is_indexed =
                content == Content::Words(Terms::Folded) || tokens.iter().all(|token| token.len() < MAX_TOKEN);
            ensure!(is_indexed, "Quickwit indexes no word or keyword of {MAX_TOKEN} bytes or more");
        }
        let regexp = |pattern: Result<String>| self.regexp(&field, pattern?);
        let phrase = |text: &str, slop: u32| {
            let text = &if field.is_spaced { spaced(text) } else { text.to_owned() };
            let spelled = if slop == 0 { format!("\"{text}\"") } else { format!("\"{text}\"~{slop}") };
            (
                json!({"match_phrase": {name: {"query": text, "slop": slop}}}),
                (!text.contains(['"', '\\'])).then_some(spelled),
            )
        };
        let (dsl, value) = match (leaf, content) {
            (Leaf::Text(text) | Leaf::Slop(text, _), Content::Time) => {
                let (lower, upper) = query::span(text);
                range(&field, lower.as_ref(), upper.as_ref())?
            }
            (Leaf::Slop(text, slop), Content::Words(_)) => {
                let is_exact = match &tokens(&field, text)[..] {
                    [first, second] => first != second,
                    words => words.len() == 1,
                };
                ensure!(is_exact, "Quickwit finds every match of a phrase with slop only if it is two different words");
                phrase(text, *slop)
            }
            (Leaf::Text(text) | Leaf::Slop(text, _), _) => phrase(text, 0),
            (Leaf::Exists, _) => {
                ensure!(
                    field.knows_presence,
                    "the field `{name}` needs `fast: true`, or the index `index_field_presence: true`"
                );
                (json!({"exists": {"field": name}}), Some("*".to_owned()))
            }
            (Leaf::Range(lower, upper), Content::Keyword(_))
                if !field.is_untyped && Interval::of(lower, upper).is_some() =>
            {
                bail!(Interval::refusal(asked))
            }
            (Leaf::Range(..), _) if field.is_map_key => {
                bail!("the values of a map are text, so `{name}` takes no range")
            }
            (Leaf::Range(..), Content::Words(_)) => bail!("the field `{name}` is of the kind text, and takes no range"),
            (Leaf::Range(lower, upper), _) => range(&field, lower.as_ref(), upper.as_ref())?,
            (_, Content::Time | Content::Other) => bail!("the field `{name}` holds no text, and takes no pattern"),
            (Leaf::Prefix(text), _) if field.has_plain_words && ends_with_whole_word(&field, text) => phrase(text, 0),
            (Leaf::Prefix(text), _) => self.prefix(&field, text)?,
            (Leaf::Wildcard(text), Content::Words(Terms::Folded))
                if let Some(text) = words::between_idle_stars(text) =>
            {
                phrase(text, 0)
            }
            (Leaf::Wildcard(text) | Leaf::Fuzzy(text, _), Content::Words(_)) if !words::is_one_word(text) => {
                bail!("on this engine, a fuzzy term or a wildcard before a term's end needs the term to be one word")
            }
            (Leaf::Wildcard(text), Content::Words(terms) | Content::Keyword(terms)) => {
                let (text, terms) = as_indexed(text, terms);
                regexp(pattern::of_wildcard(&text, terms))?
            }
            (Leaf::Regex(source), Content::Words(terms) | Content::Keyword(terms)) => {
                let (source, terms) = as_indexed(source, terms);
                regexp(pattern::of_regex(&source, terms))?
            }
            (Leaf::Fuzzy(text, edits), Content::Words(terms) | Content::Keyword(terms)) => {
                ensure!(*edits == 1, "Quickwit takes a fuzzy term only with one edit, as in `word~1`");
                let (word, terms) = as_indexed(text, terms);
                let choices = one_edit_away(&word).into_iter().map(|wildcard| pattern::of_wildcard(&wildcard, terms));
                regexp(choices.collect::<Result<Vec<_>>>().map(|choices| choices.join("|")))?
            }
        };
        let clause =
            Clause { dsl, text: value.filter(|_| field.has_plain_name()).map(|value| format!("{name}:{value}")) };
        let mut clause = self.guard_term(clause, &field, leaf, is_negated);
        if *leaf == Leaf::Exists && field.holding == Holding::Keyword && name != FLAGS {
            clause = self.all(vec![clause], vec![self.empty(asked, &field, !is_negated)?]);
        }
        let Some(flag) = self.dropped(asked, &field, leaf) else { return Ok(Some(clause)) };
        let flagged = self.term(FLAGS, &flag, is_negated)?;
        self.at_least(1, [clause].into_iter().chain(flagged).collect()).map(Some)
    }

    fn all(&self, mut required: Vec<Clause>, excluded: Vec<Clause>) -> Clause {
        // 0.8 finds nothing for several exclusions alone.
        if required.is_empty() {
            required.push(Clause::everything());
        }
        let text = texts("+", &required)
            .zip(texts("-", &excluded))
            .map(|(some, others)| format!("({})", [some, others].concat().join(" ")));
        Clause { dsl: json!({"bool": {"must": dsls(required), "must_not": dsls(excluded)}}), text }
    }

    fn at_least(&self, count: usize, mut parts: Vec<Clause>) -> Result<Clause> {
        // Neither 0.8 nor the query language has a least number of matches.
        if count > 1 {
            let ways = combinations(count, &parts, |part| part.dsl.to_string().len())?;
            parts = ways.into_iter().map(|way| self.all(way, Vec::new())).collect();
        }
        let text = texts("", &parts).map(|texts| format!("({})", texts.join(" OR ")));
        Ok(Clause { dsl: json!({"bool": {"should": dsls(parts)}}), text })
    }

    fn boost(&self, query: Clause, weight: f32) -> Result<Clause> {
        // The DSL has no boost for most terms. One that has no text gets the boost itself as its score.
        let dsl = match &query.text {
            Some(text) => Clause::of_text(&format!("({text})^{weight}")).dsl,
            None => json!({"bool": {"must": [{"match_all": {"boost": weight}}], "filter": [query.dsl]}}),
        };
        Ok(Clause { dsl, text: query.text })
    }

    fn tokens(&self, field: &str, text: &str) -> Result<Vec<String>> {
        Ok(tokens(&self.get(field)?, text))
    }
}

/// For a tokenizer that is neither Quickwit's default nor clickwit's, these are the tokens of the default.
fn tokens(field: &Field, text: &str) -> Vec<String> {
    match field.content {
        Content::Words(Terms::Folded) => spaced(text).split_terminator(' ').map(str::to_owned).collect(),
        Content::Words(_) => text
            .split(|letter: char| !letter.is_alphanumeric())
            .filter(|word| !word.is_empty())
            .map(str::to_lowercase)
            .collect(),
        _ => vec![text.to_owned()],
    }
}

/// Whether no word can be longer than the last of `text`, as in `10.0.` and in a script without spaces.
fn ends_with_whole_word(field: &Field, text: &str) -> bool {
    match field.content {
        Content::Words(Terms::Folded) => Words::new(&format!("{text}x")).last().is_some_and(|word| word.text == "x"),
        _ => !text.ends_with(char::is_alphanumeric),
    }
}

/// A pattern's text as `terms` spell it on Quickwit, and what those are to the code that writes patterns.
fn as_indexed(text: &str, terms: Terms) -> (String, Terms) {
    if terms == Terms::Folded { (fold(text), Terms::Lowercased) } else { (text.to_owned(), terms) }
}

fn range(field: &Field, lower: Bound<&String>, upper: Bound<&String>) -> Result<(Json, Option<String>)> {
    let (lower, upper) = match field.content {
        Content::Time => times(field, lower, upper)?,
        _ => (lower.cloned(), upper.cloned()),
    };
    let (mut bounds, mut spelled) = (json!({}), Vec::new());
    for (bound, [included, excluded]) in [(lower, [("gte", '['), ("gt", '{')]), (upper, [("lte", ']'), ("lt", '}')])] {
        let (side, bracket) = if matches!(bound, Bound::Excluded(_)) { excluded } else { included };
        let (Bound::Included(value) | Bound::Excluded(value)) = bound else {
            spelled.push((bracket, Some("*".to_owned())));
            continue;
        };
        bounds[side] = json!(value);
        let is_plain =
            value.parse::<f64>().is_ok() && !value.contains(['e', 'E', '+']) || field.content == Content::Time;
        spelled.push((bracket, is_plain.then_some(value)));
    }
    let text = match &spelled[..] {
        [(open, Some(lower)), (close, Some(upper))] => Some(format!("{open}{lower} TO {upper}{close}")),
        _ => None,
    };
    Ok((json!({"range": {&field.name: bounds}}), text))
}

/// The bounds of a range of times, in a form that Quickwit reads as it is meant.
fn times(field: &Field, lower: Bound<&String>, upper: Bound<&String>) -> Result<(Bound<String>, Bound<String>)> {
    let (unit, tick) = (field.precision.0, i128::from(field.precision.1));
    let spell = |text: &str, later: i128| {
        let nanos = query::time(text)?.as_nanosecond();
        // Quickwit would round the bound down, and so lose the times just before it.
        ensure!(nanos % tick == 0, "the field `{}` keeps only whole {unit} (`fast_precision`)", field.name);
        let limit = i128::from(MAX_SECONDS) * 1_000_000_000;
        Ok(jiff::Timestamp::from_nanosecond((nanos + later).clamp(-limit, limit))?.to_string())
    };
    let lower = match lower {
        Bound::Included(text) => Bound::Included(spell(text, 0)?),
        // After a bound that is excluded, Quickwit would pass over the rest of its second.
        Bound::Excluded(text) => Bound::Included(spell(text, tick)?),
        Bound::Unbounded => Bound::Unbounded,
    };
    let upper = match upper {
        Bound::Included(text) => Bound::Included(spell(text, 0)?),
        Bound::Excluded(text) => Bound::Excluded(spell(text, 0)?),
        Bound::Unbounded => Bound::Unbounded,
    };
    Ok((lower, upper))
}

/// Wildcard terms that together match what one insertion, deletion, change or swap makes of `word`.
fn one_edit_away(word: &str) -> Vec<String> {
    let letters: Vec<char> = word.chars().collect();
    let mut edited = Vec::new();
    for at in 0..=letters.len() {
        let mut edit = |removed: usize, put: &[char]| {
            edited.extend(
                letters.get(at + removed..).map(|rest| letters[..at].iter().chain(put).chain(rest).collect::<String>()),
            );
        };
        edit(0, &[ONE]);
        edit(1, &[ONE]);
        edit(1, &[]);
        if let [first, second, ..] = letters[at..] {
            edit(2, &[second, first]);
        }
    }
    edited
}
