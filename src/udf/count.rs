//! The body of `count_NAME`.

use super::forms::{guarded, inner};
use super::signature::Executable;
use super::{guards, views};
use crate::clickhouse::sql::table_name;
use crate::config::Source;
use crate::engine::EngineName;
use crate::filter::field;

/// The role, parameters and body of the function and of its part, as [`forms::all`](super::forms::all) gives them.
pub(super) fn all(source: &Source) -> [(&'static str, &'static str, String); 2] {
    let is_blank = format!("(NOT {} AND {} = '')", field("answer", "is_real"), field("answer", "error"));
    let unstored = guards::when_submitted(&is_blank, &guards::statement(&guards::no_view("a count")));
    let total = format!("if({unstored}\n    AND {}, {}[1].3, 0)", views::is_sound("answer"), field("answer", "groups"));
    let count = by_rows(source).unwrap_or_else(|| {
        let [since, until] = [1, 2].map(|place| format!("toString(toUInt32(tupleElement(span, {place})))"));
        let arguments = format!("query, {since}, {until}, toUInt8(tupleElement(span, 3)), '', toUInt32(0)");
        format!("{}({})", inner("total", &source.name), views::answer(source, Executable::Counts, &arguments))
    });
    [
        ("total", "answer", total),
        ("count", "query, span", format!("if({},\n    {count}, 0)", guarded(source, guards::on_insert("a count")))),
    ]
}

/// The slow way, for the engines that cannot count exactly: RediSearch, and Quickwit where documents are to stand for rows.
fn by_rows(source: &Source) -> Option<String> {
    let engine = source.engine.name();
    let is_needed = engine == EngineName::Redisearch || engine == EngineName::Quickwit && source.follow.is_some();
    let table = table_name(source.table.as_deref().filter(|_| is_needed)?) + source.cover.reading();
    Some(format!("assumeNotNull((SELECT count() FROM {table} WHERE {}(query, span)))", inner("match", &source.name)))
}
