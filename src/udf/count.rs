//! The bodies of `count_NAME` and `suggest_NAME`, which each take a value from a small table.

use super::forms::{guarded, inner};
use super::signature::Executable;
use super::{guards, parameters};
use crate::clickhouse::sql::table_name;
use crate::config::Source;
use crate::engine::EngineName;
use crate::filter::{self, field};

/// The role, parameters and body of the function and of its parts, as [`forms::all`](super::forms::all) gives them.
pub(super) fn all(source: &Source) -> [(&'static str, &'static str, String); 4] {
    // The answer is blank while ClickHouse only works out types. Only then is the function with the checks read.
    let [is_real, error, groups] = ["is_real", "error", "groups"].map(|name| field("answer", name));
    let unstored = format!("{}()", inner("unstored", &source.name));
    let unstored = guards::when_submitted(&format!("(NOT {is_real} AND {error} = '')"), &unstored);
    let blank = "throwIf(materialize(1), 'clickwit: ClickHouse has not asked for this answer')";
    let checked = format!(
        "if({unstored}\n    AND {}\n    AND if({is_real}, 1, {blank}), {groups}, [])",
        filter::has_no_error("answer")
    );
    let groups = |function, others: &str| {
        format!("{}({})", inner("groups", &source.name), parameters::constant(source, function, "query", others))
    };
    let count = by_rows(source).unwrap_or_else(|| {
        let [since, until] =
            [1, 2].map(|place| format!("formatDateTime(tupleElement(span, {place}), '%FT%TZ', 'UTC')"));
        let others = format!("{since}, {until}, toUInt8(tupleElement(span, 3)), '', toUInt32(0)");
        format!("{}[1].3", groups(Executable::Counts, &others))
    });
    let texts = format!(
        "arrayMap(clickwit_group -> assumeNotNull(clickwit_group.2[1]), {})",
        groups(Executable::Suggestions, "")
    );
    let guarded = |what| guarded(source, guards::on_insert(what).into_iter().chain(guards::filtered(source)));
    [
        ("unstored", "", guards::statement(&guards::no_view("a count or a suggestion"))),
        ("groups", "answer", checked),
        ("count", "query, span", format!("if({},\n    {count}, 0)", guarded("a count"))),
        ("suggest", "query, span", format!("if({},\n    {texts}, [])", guarded("a suggestion"))),
    ]
}

/// The slow way, for the engines that cannot count exactly: RediSearch, and Quickwit where documents are to stand for rows.
fn by_rows(source: &Source) -> Option<String> {
    let engine = source.engine.name();
    let is_needed = engine == EngineName::Redisearch || engine == EngineName::Quickwit && source.follow.is_some();
    let table = table_name(source.table.as_deref().filter(|_| is_needed)?) + source.cover.reading();
    Some(format!("assumeNotNull((SELECT count() FROM {table} WHERE {}(query, span)))", inner("match", &source.name)))
}
