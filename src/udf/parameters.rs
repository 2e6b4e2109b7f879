//! How counts and pages pass their parameters to the program.

use super::forms::CALLER;
use super::guards;
use super::signature::Executable;
use crate::access::KeyView;
use crate::config::Source;

pub(super) const QUERY: &str = "assumeNotNull({query:Nullable(String)})";
pub(super) const WINDOW: &str = "ifNull({since:Nullable(String)}, '0'), ifNull({until:Nullable(String)}, '0')";

/// SQL that calls `function`. With a constant `query`, ClickHouse would call it at each step of its analysis.
pub(super) fn call(source: &Source, function: Executable, query: &str, others: &str) -> String {
    let key = KeyView::of(source).subquery();
    let others = if others.is_empty() { String::new() } else { format!("{others}, ") };
    format!("{}({key}, materialize({query}), {others}{CALLER})", function.name(source))
}

/// The same as a constant, which is asked for once, however often it is used.
pub(super) fn constant(source: &Source, function: Executable, query: &str, others: &str) -> String {
    format!("assumeNotNull((SELECT {}))", call(source, function, query, others))
}

/// The condition that each of the views must pass.
pub(super) fn guards(source: &Source) -> String {
    // As a String, a NULL would become the empty query, which every row matches.
    let is_null = ("isNull({query:Nullable(String)})".into(), "the parameter `query` is missing or NULL".into());
    let always = [guards::in_a_view("a count or a page"), is_null];
    guards::refuse(always.into_iter().chain(guards::unmerged(source)).chain(guards::filtered(source)))
}
