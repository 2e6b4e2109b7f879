//! Keeping Quickwit from passing over splits that have matches.
//!
//! Before it searches, Quickwit chooses splits by their tags and times, and it misreads some clauses when it does:
//!
//! - It looks for a tag that is spelled as the term is, even if that is a prefix, or a number such as `007`.
//! - For an excluded term, 0.8 passes over each split that has the tag, whatever other values the split has.
//! - It takes "after this time" to mean "from the next second on".
//!
//! Such a clause is hidden: it is rewritten so that Quickwit chooses no splits by it, and searches them all.

use serde_json::json;

use super::fields::{Content, Field, Fields};
use super::portable::Clause;
use crate::query::Leaf;

impl Clause {
    /// The same matches, in a form from which Quickwit draws no conclusion about splits.
    fn hidden(self, is_negated: bool) -> Self {
        if is_negated {
            let dsl = json!({"bool": {"must": [self.dsl, {"match_all": {}}]}});
            return Self { dsl, text: self.text.map(|text| format!("(+{text} +*)")) };
        }
        let dsl = json!({"bool": {"should": [self.dsl, {"match_none": {}}]}});
        Self { dsl, text: self.text.map(|text| format!("(({text}) OR (+* -*))")) }
    }
}

impl Fields {
    /// `clause`, which is `leaf` in `field`, hidden if it would be misread.
    pub(super) fn guard_term(&self, clause: Clause, field: &Field, leaf: &Leaf, is_negated: bool) -> Clause {
        let is_read_well = match leaf {
            _ if is_negated => !self.is_old,
            Leaf::Text(text) => field.content != Content::Other || is_plain_integer(text),
            _ => false,
        };
        if !is_read_well && self.tags().any(|tag| tag == field.name) { clause.hidden(is_negated) } else { clause }
    }

    /// `clause`, which is `text` in Quickwit's own syntax, hidden if it might be misread. The text is not parsed, so this
    /// errs toward hiding, which costs only time. Bare terms search `fields`, or else the default ones.
    pub(super) fn guard_text(&self, clause: Clause, text: &str, fields: &[String]) -> Clause {
        let bare = if fields.is_empty() { &self.defaults } else { fields };
        let words = || text.split(|letter: char| letter.is_whitespace() || "():[]\"'".contains(letter));
        let excludes = self.is_old && words().any(|word| word == "NOT" || word.starts_with('-'));
        let misreads_tag =
            self.tags().filter(|&tag| text.contains(tag) || bare.iter().any(|name| name == tag)).any(|tag| {
                let is_number = self.get(tag).is_ok_and(|field| field.content == Content::Other);
                let is_odd = |word: &str| word.parse::<i128>().is_ok() && !is_plain_integer(word);
                excludes || text.contains(['*', '?']) || is_number && words().any(is_odd)
            });
        let misreads_time = self.timestamp().is_some_and(|time| {
            let is_after =
                |rest: &str| rest.starts_with(['>', '{']) && !rest.starts_with(">=") || rest.starts_with('(');
            let mut rests = text.split(&time.name).skip(1).filter_map(|rest| rest.trim_start().strip_prefix(':'));
            time.precision.0 != "seconds" && rests.any(|rest| is_after(rest.trim_start()))
        });
        if misreads_tag || misreads_time { clause.hidden(false) } else { clause }
    }
}

/// Whether `text` is an integer as a tag spells it.
fn is_plain_integer(text: &str) -> bool {
    text.parse::<i128>().is_ok_and(|number| number.to_string() == text)
}
