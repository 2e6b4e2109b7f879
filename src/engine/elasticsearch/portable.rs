//! A query's tree as Query DSL, resolved against the fields that the indexes map.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use anyhow::{Context, Result, bail, ensure};
use reqwest::Method;
use serde_json::{Value as Json, json};

use super::mapping::{Capabilities, Capability, parents};
use super::{Elasticsearch, reply};
use crate::query::loss::FLAGS;
use crate::query::pattern::{self, Terms};
use crate::query::values::Interval;
use crate::query::words::{self, ANY, Words};
use crate::query::{self, Holding, Leaf, MAP_WORDS, Question, TOKENIZER, Translator};

/// The types of a map in OpenSearch and in Elasticsearch.
const MAPS: [&str; 2] = ["flat_object", "flattened"];
/// Lucene fails on an automaton of more than 1,000 steps, to which a map's key counts.
const MAX_IN_ANY_CASE: usize = 990;

#[derive(Clone, Copy, PartialEq)]
enum FieldType {
    Text(Terms),
    Keyword,
    /// A key of a `flat_object` or `flattened` field.
    MapKey,
    Date,
    /// Numbers, booleans, addresses and the like, whose values the server reads.
    Other,
}

pub(super) struct Fields<'a> {
    engine: &'a Elasticsearch<'a>,
    found: Capabilities,
}

impl<'a> Fields<'a> {
    /// Asks for the fields that `questions` need.
    pub(super) fn fetch(engine: &'a Elasticsearch, questions: &[&Question]) -> Result<Self> {
        let mut names = BTreeSet::new();
        for field in questions.iter().flat_map(|question| question.tree.fields()) {
            // Elasticsearch lists a map among the fields, but not its keys.
            let name = field.unwrap_or("*");
            names.extend(parents(name).flat_map(|parent| [parent.to_owned(), format!("{parent}{MAP_WORDS}")]));
            names.insert(name.to_owned());
        }
        // The server takes an address of 4 KiB.
        if names.is_empty() || names.iter().map(|name| name.len() + 1).sum::<usize>() > 1000 {
            names = ["*".to_owned()].into();
        }
        Ok(Self { engine, found: engine.capabilities(names.iter().map(String::as_str).chain([FLAGS]), false)? })
    }

    /// Whether `clickwit follow` fills the index.
    pub(super) fn has_flags(&self) -> bool {
        self.found.fields.contains_key(FLAGS)
    }

    /// The name by which the server knows `field`. To it, a map's own name stands for all its keys.
    fn name<'n>(&self, field: &'n str) -> Result<&'n str> {
        let Some(map) = field.strip_suffix(".*") else { return Ok(field) };
        ensure!(self.holding(map) == Some(Holding::Map), "on this engine, `*` can stand only for all keys of a map");
        Ok(map)
    }

    fn field_type(&self, name: &str) -> Result<FieldType> {
        ensure!(
            !self.found.lies_in(name, &["nested"]),
            "the field `{name}` lies in a nested object, which the portable syntax cannot search"
        );
        if self.found.lies_in(name, &MAPS) {
            return Ok(FieldType::MapKey);
        }
        let mut types = Vec::new();
        for (mapped, capability) in self.found.fields.get(name).into_iter().flatten() {
            ensure!(capability.searchable, "the field `{name}` is mapped as {mapped}, and is not indexed");
            let is_ours = capability.meta.get("tokenizer").is_some_and(|names| names == &[TOKENIZER]);
            types.push(match mapped.as_str() {
                "text" | "match_only_text" => FieldType::Text(if is_ours { Terms::Folded } else { Terms::Unknown }),
                "keyword" | "constant_keyword" | "wildcard" => FieldType::Keyword,
                "flat_object" | "flattened" => bail!("the field `{name}` is a map: name a key, as in `{name}.key`"),
                "date" | "date_nanos" => FieldType::Date,
                _ => FieldType::Other,
            });
        }
        types.dedup();
        ensure!(types.len() <= 1, "the indexes map the field `{name}` in different ways");
        types.pop().with_context(|| {
            format!("the index has no field `{name:.80}`; to search for text with a colon, put it in quotes")
        })
    }
}

impl Translator for Fields<'_> {
    type Query = Json;

    fn default_fields(&self) -> Vec<String> {
        let is_text = |(mapped, capability): (&String, &Capability)| {
            capability.searchable && matches!(&**mapped, "text" | "match_only_text")
        };
        let texts = self
            .found
            .fields
            .iter()
            .filter(|(name, types)| types.iter().any(is_text) && !self.found.lies_in(name, &["nested"]));
        texts.map(|(name, _)| name.clone()).collect()
    }

    fn declared_fields(&self) -> Vec<String> {
        let is_own = |name: &&String| !name.starts_with('_') && !self.found.lies_in(name, &MAPS);
        self.found.fields.keys().filter(is_own).cloned().collect()
    }

    fn holding(&self, field: &str) -> Option<Holding> {
        let mapped =
            Vec::from_iter(self.found.fields.get(field).into_iter().flat_map(BTreeMap::keys).map(String::as_str));
        if mapped.iter().any(|own| MAPS.contains(own)) && !self.found.lies_in(field, &MAPS) {
            return Some(Holding::Map);
        }
        Some(match (self.field_type(field).ok()?, &mapped[..]) {
            (FieldType::Text(_), _) => Holding::Words,
            (FieldType::Keyword | FieldType::MapKey, _) => Holding::Keyword,
            (FieldType::Date, _) => Holding::Time,
            (_, ["unsigned_long"]) => Holding::integer(64, false),
            (_, ["long"]) => Holding::integer(64, true),
            (_, ["integer"]) => Holding::integer(32, true),
            (_, ["short"]) => Holding::integer(16, true),
            (_, ["byte"]) => Holding::integer(8, true),
            (_, ["ip"]) => Holding::Address,
            (_, ["boolean"]) => Holding::Boolean,
            _ if mapped
                .iter()
                .all(|own| ["long", "integer", "short", "byte", "double"].contains(own) || own.ends_with("float")) =>
            {
                Holding::Float
            }
            _ => Holding::Other,
        })
    }

    fn is_filled_by_us(&self) -> bool {
        self.has_flags()
    }

    fn term(&self, field: &str, leaf: &Leaf, is_negated: bool) -> Result<Option<Json>> {
        let is_flattened = self.found.lies_in(field, &["flattened"]);
        ensure!(!(matches!(leaf, Leaf::Wildcard(_) | Leaf::Regex(_)) && is_flattened), no_pattern(field));
        match self.field_type(field)? {
            FieldType::Text(terms) => in_text(field, leaf, terms, is_negated),
            // A range of its values needs both bounds.
            _ if is_flattened && *leaf == Leaf::Exists => {
                Ok(Some(json!({"range": {self.name(field)?: {"gt": "", "lt": char::MAX}}})))
            }
            field_type => in_values(self.name(field)?, leaf, field_type).map(Some),
        }
    }

    fn in_any_case(&self, field: &str, leaf: &Leaf, _: bool) -> Result<Json> {
        let name = self.name(field)?;
        ensure!(
            field.chars().chain(leaf.text().unwrap_or_default().chars()).count() <= MAX_IN_ANY_CASE,
            "this engine cannot ignore the case of so long a value: put it in quotes, spelled as it is stored"
        );
        // The server's own option knows only the letters of ASCII.
        let is_enough = |text: &str| text.chars().all(|letter| letter.is_ascii() || pattern::cases(letter).len() == 1);
        Ok(match leaf {
            Leaf::Text(text) if is_enough(text) => json!({"term": {name: {"value": text, "case_insensitive": true}}}),
            Leaf::Prefix(text) if is_enough(text) => {
                json!({"prefix": {name: {"value": text, "case_insensitive": true}}})
            }
            _ if self.found.lies_in(field, &["flattened"]) => {
                bail!("{}, and ignores case only in ASCII", no_pattern(field))
            }
            _ => regexp(name, pattern::in_any_case(leaf)?),
        })
    }

    fn all(&self, required: Vec<Json>, excluded: Vec<Json>) -> Json {
        json!({"bool": {"must": required, "must_not": excluded}})
    }

    fn at_least(&self, count: usize, parts: Vec<Json>) -> Result<Json> {
        // The values of one field become one clause, since the server takes only about a thousand.
        let (mut lists, mut others) = (BTreeMap::<String, Vec<Json>>::new(), Vec::new());
        for part in parts {
            match part["term"]
                .as_object()
                .and_then(|term| term.iter().next())
                .filter(|(_, value)| count == 1 && value.is_string())
            {
                Some((field, value)) => lists.entry(field.clone()).or_default().push(value.clone()),
                None => others.push(part),
            }
        }
        others.extend(lists.into_iter().map(|(field, values)| json!({"terms": {field: values}})));
        Ok(json!({"bool": {"should": others, "minimum_should_match": count}}))
    }

    fn boost(&self, query: Json, weight: f32) -> Result<Json> {
        Ok(json!({"bool": {"must": [query], "boost": weight}}))
    }

    fn tokens(&self, field: &str, text: &str) -> Result<Vec<String>> {
        if !matches!(self.field_type(field)?, FieldType::Text(_)) {
            return Ok(vec![text.to_owned()]);
        }
        // The server analyzes for one index at a time.
        let (client, index) = (&self.engine.client, self.found.indices.last().context("no index answered")?);
        let request = json!({"field": field, "text": text});
        let body = self.engine.fetch(|| client.request(Method::POST, &[index, "_analyze"]).json(&request))?;
        let reply: Json = reply::parse(&body)?;
        let tokens = reply["tokens"].as_array().into_iter().flatten().filter_map(|token| token["token"].as_str());
        Ok(tokens.map(|token| token.replace(query::MARK, "")).collect())
    }
}

fn no_pattern(key: &str) -> String {
    format!("Elasticsearch takes no pattern but a prefix for the key `{key}` of a map")
}

fn regexp(field: &str, pattern: String) -> Json {
    // A map's key is put before the pattern as text.
    json!({"regexp": {field: {"value": format!("({pattern})"), "flags": "NONE"}}})
}

pub(super) fn exists(name: &str) -> Json {
    json!({"exists": {"field": name}})
}

/// The options of a `match`. Any other rewrite has a limit on the number of words.
fn fuzzy(text: &str, edits: u8) -> Json {
    json!({"query": text, "fuzziness": edits, "fuzzy_rewrite": "constant_score", "operator": "and"})
}

fn in_values(field: &str, leaf: &Leaf, field_type: FieldType) -> Result<Json> {
    let range = |lower: Bound<&String>, upper: Bound<&String>| {
        let mut range = json!({});
        for (bound, [included, excluded]) in [(lower, ["gte", "gt"]), (upper, ["lte", "lt"])] {
            let (Bound::Included(text) | Bound::Excluded(text)) = bound else { continue };
            let side = if matches!(bound, Bound::Included(_)) { included } else { excluded };
            range[side] = json!(text);
            if field_type == FieldType::Date {
                // The server would round a date without a time of day up to that day's end.
                range[side] = json!(format!("{:.9}", query::time(text)?));
                range["format"] = json!("strict_date_optional_time_nanos");
            }
        }
        Ok(json!({"range": {field: range}}))
    };
    Ok(match (leaf, field_type) {
        (Leaf::Text(text) | Leaf::Slop(text, _), FieldType::Date) => {
            let (lower, upper) = query::span(text);
            return range(lower.as_ref(), upper.as_ref());
        }
        (Leaf::Text(text) | Leaf::Slop(text, _), _) => json!({"term": {field: text}}),
        // The server's `exists` takes an empty text for a value.
        (Leaf::Exists, FieldType::MapKey) => regexp(field, ".+".to_owned()),
        (Leaf::Exists, FieldType::Keyword) => json!({"range": {field: {"gt": ""}}}),
        (Leaf::Exists, _) => exists(field),
        (Leaf::Range(lower, upper), FieldType::Keyword | FieldType::MapKey) if Interval::of(lower, upper).is_some() => {
            bail!(Interval::refusal(field))
        }
        (Leaf::Range(..) | Leaf::Fuzzy(..), FieldType::MapKey) => {
            bail!("the key `{field}` of a map takes no range or fuzzy term")
        }
        (Leaf::Range(lower, upper), _) => return range(lower.as_ref(), upper.as_ref()),
        (_, FieldType::Date | FieldType::Other) => bail!("the field `{field}` holds no text, and takes no pattern"),
        (Leaf::Prefix(text), _) => json!({"prefix": {field: text}}),
        (Leaf::Wildcard(text), _) => regexp(field, pattern::of_wildcard(text, Terms::Whole)?),
        (Leaf::Regex(source), _) => regexp(field, pattern::of_regex(source, Terms::Whole)?),
        (Leaf::Fuzzy(text, edits), _) => json!({"match": {field: fuzzy(text, *edits)}}),
    })
}

fn in_text(field: &str, leaf: &Leaf, terms: Terms, is_negated: bool) -> Result<Option<Json>> {
    // The index cannot tell which documents have a stop word, so none is left out for one.
    let if_no_terms = if is_negated { "none" } else { "all" };
    let phrase = |text: &str, slop: u32| json!({"match_phrase": {field: {"query": text, "slop": slop, "zero_terms_query": if_no_terms}}});
    // A stem would be taken for a prefix or a fuzzy term too.
    let unstemmed = |kind: &str, mut options: Json| {
        if terms == Terms::Folded {
            options["analyzer"] = json!(TOKENIZER);
        }
        json!({kind: {field: options}})
    };
    Ok(Some(match leaf {
        Leaf::Text(text) | Leaf::Slop(text, _) | Leaf::Prefix(text)
            if Words::new(&words::normalize(text)).next().is_none() =>
        {
            return Ok(None);
        }
        Leaf::Text(text) => phrase(text, 0),
        Leaf::Slop(text, slop) => phrase(text, *slop),
        Leaf::Prefix(text) if words::is_one_word(text) => {
            regexp(field, pattern::of_wildcard(&format!("{text}{ANY}"), terms)?)
        }
        // In `10.0.*` the last word is complete, if words are known to end at punctuation.
        Leaf::Prefix(text) if terms == Terms::Folded && !text.ends_with(words::is_in_words) => {
            unstemmed("match_phrase", json!({"query": text}))
        }
        // The server would fail a phrase of one word, such as `.err*`, past its limit on clauses.
        Leaf::Prefix(text) if words::is_one_word(text.trim_start_matches(|letter| !words::is_in_words(letter))) => {
            unstemmed("match_bool_prefix", json!({"query": text, "operator": "and"}))
        }
        Leaf::Prefix(text) => unstemmed("match_phrase_prefix", json!({"query": text, "max_expansions": i32::MAX})),
        Leaf::Wildcard(text)
            if terms == Terms::Folded
                && let Some(text) = words::between_idle_stars(text) =>
        {
            unstemmed("match_phrase", json!({"query": text}))
        }
        Leaf::Wildcard(text) => {
            ensure!(
                words::is_one_word(text),
                "on this engine, a wildcard before a term's end needs the term to be one word"
            );
            regexp(field, pattern::of_wildcard(text, terms)?)
        }
        Leaf::Regex(source) => regexp(field, pattern::of_regex(source, terms)?),
        Leaf::Fuzzy(text, edits) => {
            ensure!(words::is_one_word(text), "a fuzzy term must be one word");
            // A word passes more of these the nearer it is, and so ranks higher.
            let near = (1..=*edits).map(|edits| unstemmed("match", fuzzy(text, edits)));
            json!({"bool": {"should": Vec::from_iter(near.chain([json!({"match": {field: text}})])), "minimum_should_match": 1}})
        }
        Leaf::Exists => regexp(field, ".+".to_owned()),
        Leaf::Range(..) => bail!("the field `{field}` holds text that is cut into words, and takes no range"),
    }))
}
