//! The body of `count_NAME`.

use super::forms::{guarded, inner};
use super::signature::Executable;
use super::{guards, parameters};
use crate::clickhouse::sql::table_name;
use crate::config::Source;
use crate::engine::EngineName;
use crate::filter::{self, field};

/// The role, parameters and body of the function and of its parts, as [`forms::all`](super::forms::all) gives them.
pub(super) fn all(source: &Source) -> [(&'static str, &'static str, String); 3] {
    // The answer is blank while ClickHouse only works out types. Only then is the function with the checks read.
    let [is_real, error, groups] = ["is_real", "error", "groups"].map(|name| field("answer", name));
    let unstored = format!("{}()", inner("unstored", &source.name));
    let unstored = guards::when_submitted(&format!("(NOT {is_real} AND {error} = '')"), &unstored);
    let blank = "throwIf(materialize(1), 'clickwit: ClickHouse has not asked for this count')";
    let total = format!(
        "if({unstored}\n    AND {}\n    AND if({is_real}, 1, {blank}), {groups}[1].3, 0)",
        filter::has_no_error("answer")
    );
    let count = by_rows(source).unwrap_or_else(|| {
        let [since, until] =
            [1, 2].map(|place| format!("formatDateTime(tupleElement(span, {place}), '%FT%TZ', 'UTC')"));
        let others = format!("{since}, {until}, toUInt8(tupleElement(span, 3)), '', toUInt32(0)");
        format!(
            "{}({})",
            inner("total", &source.name),
            parameters::constant(source, Executable::Counts, "query", &others)
        )
    });
    [
        ("unstored", "", guards::statement(&guards::no_view("a count"))),
        ("total", "answer", total),
        (
            "count",
            "query, span",
            format!(
                "if({},\n    {count}, 0)",
                guarded(source, guards::on_insert("a count").into_iter().chain(guards::filtered(source)))
            ),
        ),
    ]
}

/// The slow way, for the engines that cannot count exactly: RediSearch, and Quickwit where documents are to stand for rows.
fn by_rows(source: &Source) -> Option<String> {
    let engine = source.engine.name();
    let is_needed = engine == EngineName::Redisearch || engine == EngineName::Quickwit && source.follow.is_some();
    let table = table_name(source.table.as_deref().filter(|_| is_needed)?) + source.cover.reading();
    Some(format!("assumeNotNull((SELECT count() FROM {table} WHERE {}(query, span)))", inner("match", &source.name)))
}
