//! Keeps a query in the server's own syntax from losing matches to a limit on expansions.
//!
//! By default the server takes only 50 words for a fuzzy term or for the prefix of a phrase, and gives no sign of it.

use serde_json::{Value as Json, json};

/// This rewrite scores much as the default does, but fails where a term has more words than the server takes clauses.
const REWRITE: &str = "scoring_boolean";

/// Lifts each limit that `query` does not set itself. Adds to `probes` a query for each fuzzy term whose limit cannot be
/// lifted altogether, which the server fails if that term has too many words.
pub(super) fn lift_limits(query: &mut Json, probes: &mut Vec<Json>) {
    match query {
        Json::Array(items) => items.iter_mut().for_each(|item| lift_limits(item, probes)),
        Json::Object(members) => {
            for (kind, body) in members {
                if !lift_limit(kind, body, probes) {
                    lift_limits(body, probes);
                }
            }
        }
        _ => {}
    }
}

/// Tells whether `kind` is a query without parts.
fn lift_limit(kind: &str, body: &mut Json, probes: &mut Vec<Json>) -> bool {
    let options = match kind {
        "query_string" | "simple_query_string" | "multi_match" => Some(body),
        "fuzzy" | "match" | "match_bool_prefix" | "match_phrase_prefix" => {
            // The `match` of a `span_multi` holds another query.
            let Some((name, options)) = body.as_object_mut().and_then(|fields| fields.iter_mut().next()) else {
                return true;
            };
            if kind == "match" && options.get("query").is_none() {
                return name != "fuzzy" || !options.is_object();
            }
            if !options.is_object() {
                *options = json!({if kind == "fuzzy" { "value" } else { "query" }: options.take()});
            }
            Some(options)
        }
        "term" | "terms" | "range" | "prefix" | "wildcard" | "regexp" | "match_phrase" | "script" => None,
        _ => return false,
    };
    let Some(options) = options.filter(|options| options.is_object()) else { return true };
    if ["max_expansions", "fuzzy_max_expansions"].iter().any(|limit| options.get(limit).is_some()) {
        return true;
    }
    let (key, value) = match kind {
        "fuzzy" => ("rewrite", json!(REWRITE)),
        // These pass over a rewrite, and cut the words off at the server's limit on clauses.
        "query_string" | "simple_query_string" => {
            let terms = fuzzy_terms(options["query"].as_str().unwrap_or_default(), kind == "simple_query_string");
            probes.extend(terms.iter().map(|term| term.probe(options)));
            ("fuzzy_max_expansions", json!(i32::MAX))
        }
        _ if kind == "match_phrase_prefix" || options["type"] == "phrase_prefix" => ("max_expansions", json!(i32::MAX)),
        _ if options.get("fuzziness").is_some() => ("fuzzy_rewrite", json!(REWRITE)),
        _ => return true,
    };
    if options.get(key).is_none() {
        options[key] = value;
    }
    true
}

#[derive(Debug, PartialEq)]
struct FuzzyTerm {
    field: Option<String>,
    word: String,
    edits: Option<char>,
}

impl FuzzyTerm {
    fn probe(&self, options: &Json) -> Json {
        let edits =
            self.edits.map_or_else(|| options.get("fuzziness").cloned().unwrap_or(json!("AUTO")), |edits| json!(edits));
        let mut probe =
            json!({"query": self.word, "fuzziness": edits, "fuzzy_rewrite": "constant_score_boolean", "lenient": true});
        let named = self.field.as_deref().or(options["default_field"].as_str());
        if let Some(fields) = named.map(|name| json!([name])).or_else(|| options.get("fields").cloned()) {
            probe["fields"] = fields;
        }
        json!({"multi_match": probe})
    }
}

/// The fuzzy terms of a query string, each with the field that it or its group names. A string that `is_simple` has
/// neither fields nor regular expressions.
fn fuzzy_terms(text: &str, is_simple: bool) -> Vec<FuzzyTerm> {
    let (mut terms, mut groups) = (Vec::new(), Vec::new());
    let (mut field, mut word, mut closer) = (None, String::new(), None);
    let mut letters = text.chars().peekable();
    while let Some(letter) = letters.next() {
        let outer = || groups.last().cloned().flatten();
        match letter {
            '\\' => word.extend(letters.next().filter(|_| closer.is_none())),
            _ if closer.is_some() => closer = closer.filter(|&closer| closer != letter),
            '/' | ':' if is_simple => word.push(letter),
            '|' | '+' if is_simple => word.clear(),
            '"' | '/' => (closer, field, word) = (Some(letter), None, String::new()),
            ':' => field = Some(std::mem::take(&mut word)),
            '(' => groups.push(field.take().or_else(outer)),
            '~' if !word.is_empty() => {
                let edits = letters.next_if(char::is_ascii_digit).map(|edits| edits.min('2'));
                terms.push(FuzzyTerm { field: field.take().or_else(outer), word: std::mem::take(&mut word), edits });
            }
            _ if letter == ')' || letter.is_whitespace() => {
                field = field.filter(|_| word.is_empty());
                word.clear();
                groups.pop_if(|_| letter == ')');
            }
            '+' | '-' | '!' if word.is_empty() => {}
            _ => word.push(letter),
        }
    }
    terms
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fuzzy_term_is_found_with_its_field() {
        let found = fuzzy_terms(r#"a~ t:(b~1 (-c~2) u: d~9) v:x e~1 "f~1 g"~2 /h~/ i\~1"#, false);
        let spell = |term: &FuzzyTerm| {
            format!("{}:{}~{}", term.field.as_deref().unwrap_or(""), term.word, term.edits.unwrap_or('A'))
        };
        assert_eq!(Vec::from_iter(found.iter().map(spell)), [":a~A", "t:b~1", "t:c~2", "u:d~2", ":e~1"]);
        assert_eq!(Vec::from_iter(fuzzy_terms("a/b c~1 x|d:e~2", true).iter().map(spell)), [":c~1", ":d:e~2"]);
    }
}
