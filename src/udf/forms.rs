//! The bodies of a search's three forms: `match`, `search` and `score`.
//!
//! A search gets its answer's summary, which ClickHouse asks for once, while it plans the query. The
//! [filters](crate::filter) make a condition of that, and the [guards](super::guards) refuse it where it could be wrong.

use super::guards::{self, Refusal, own_column};
use super::inserted;
use super::signature::Executable;
use crate::access::KeyView;
use crate::config::Source;
use crate::filter::{self, Operands};
use crate::id::IdType;

/// What can be wrong with a time window. `toDateTime` would hide both: it wraps around, and it could read a date or a text in
/// another zone than the scan beside it does.
pub(crate) const WINDOW_FAULTS: [&str; 2] = [
    "a date or a text has no time zone: give since and until as DateTime",
    "since and until must be times from 1970 to 2106, or Unix seconds; 0 is no bound",
];
/// A window is its bounds, and the number of its fault or 0. It is of whole seconds, and rounding its end up keeps every
/// match.
const WINDOW: &str = "(toDateTime(since), toDateTime(until) + (until > toDateTime(until)),
        multiIf(match(toTypeName((since, until)), 'Date(32)?[,)]|String'), 1,
            least(toDateTime64(since, 3), toDateTime64(until, 3)) < toDateTime64(0, 3)
            OR greatest(toDateTime64(since, 3), toDateTime64(until, 3)) > toDateTime64(4294967295, 3), 2, 0))";
pub(super) const NO_WINDOW: &str = "(toDateTime(0), toDateTime(0), 0)";
/// The parameter `span`, which is a window, as the three arguments that the program takes.
const SPAN: &str = "tupleElement(span, 1), tupleElement(span, 2), toUInt8(tupleElement(span, 3))";
/// The last two arguments of a search. The first tells one query from every other: clients may use a query's id again, so
/// its time is added. The second says when to give up, since ClickHouse never interrupts an executable function.
pub(super) const CALLER: &str =
    "concat(initialQueryID(), '@', toString(now64(9))), toUInt32(ceil(getSetting('max_execution_time')))";

/// The name of an SQL function that only our other functions call.
pub(super) fn inner(role: &str, source: &str) -> String {
    format!("clickwit_{role}_{source}")
}

/// The role, parameters and body of the forms and of their parts, each after those that it calls.
pub(super) fn all(source: &Source) -> impl Iterator<Item = (&'static str, &'static str, String)> {
    let name = &source.name;
    // `match` finds the id and the cover among the table's own columns.
    let id_columns: Vec<&str> = source.id_type().names(&source.id_column).collect();
    let cover_columns = source.cover.columns.iter().map(|listed| &listed.column[..]);
    let own_id = value(source.id_type(), &Vec::from_iter(id_columns.iter().copied().map(own_column)));
    let own_cover = Vec::from_iter(cover_columns.clone().map(own_column));
    let own_columns = Vec::from_iter(id_columns.iter().copied().chain(cover_columns));
    let elsewhere = |what: String| guards::not_on_own_table(source, &own_columns, &what);

    let given = Operands { summary: "summary", id: "id", cover: &[] };
    let own = Operands { id: &own_id, cover: &own_cover, ..given };
    let in_view = elsewhere(format!("in a materialized view, search_{name}"));
    let views = match &source.follow {
        Some(follow) => inserted::trial(source, follow, in_view.clone(), SPAN),
        None => guards::no_view(&unfollowed(source)),
    };
    // A function's body is read only when its call is analysed, so with these checks in one, a query does not pay for them.
    let submitted = |checks: &str| guards::when_submitted(&filter::is_blank("summary"), checks);
    let storable = submitted(&format!("{}(query, span)", inner("storable", name)));
    let filtering = |row| format!("{storable}\n    AND {}", filter::condition(source, row));
    let unstored_score = submitted(&guards::statement(&guards::no_view("a score")));
    let parts = [
        ("window", "since, until", WINDOW.to_owned()),
        ("storable", "query, span", guards::statement(&views)),
        ("finds", "id, query, span, summary", filtering(&given)),
        ("matches", "query, span, summary", filtering(&own)),
        ("scores", "id, summary", format!("if({unstored_score},\n    {}, 0)", filter::score(source, &given))),
    ];

    let not_here = elsewhere(format!("use search_{name}(id, query) here, since match_{name}"));
    let matching = condition(source, Some(not_here), &format!("{}(", inner("matches", name)), "");
    let own_row = inserted::is_own_row(in_view, "id", &own_id) + "\n    AND ";
    let searching = condition(source, guards::not_an_id(source), &format!("{}(id, ", inner("finds", name)), &own_row);
    let scoring = format!(
        "if({},\n    {}(id, {}), 0)",
        guarded(source, guards::on_insert("a score").into_iter().chain(guards::not_an_id(source))),
        inner("scores", name),
        summary(source, "query", SPAN, "1"),
    );
    let forms = [
        ("match", "query, span", matching),
        ("search", "id, query, span", searching),
        ("score", "id, query, span", scoring),
    ];
    let in_block =
        source.follow.as_ref().map(|follow| ("inserted", inserted::PARAMETERS, inserted::body(source, follow)));
    in_block.into_iter().chain(parts).chain(forms)
}

/// `filter` opens a call of a function that takes the query, the window and the summary last. `own_row` is what a materialized view must also pass.
fn condition(source: &Source, refusal: Option<Refusal>, filter: &str, own_row: &str) -> String {
    if source.follow.is_none() {
        let guards = guarded(source, guards::on_insert(&unfollowed(source)).into_iter().chain(refusal));
        return format!("{guards}\n    AND {filter}query, span, {})", summary(source, "query", SPAN, "0"));
    }
    let (guards, summary) = (guarded(source, refusal), summary(source, "query", SPAN, &inserted::scored()));
    let in_block = inserted::only_on_insert(&format!("{own_row}{}(query, {SPAN})", inner("inserted", &source.name)));
    format!("{guards}\n    AND {filter}query, span, {summary})\n    AND {in_block}")
}

pub(super) fn guarded(source: &Source, refusals: impl IntoIterator<Item = Refusal>) -> String {
    guards::all(source, &edition(source), refusals.into_iter().chain([guards::not_constant("query, span")]))
}

fn unfollowed(source: &Source) -> String {
    format!("a search of `{}`, which has no `follow`,", source.name)
}

/// A text that changes whenever a view that holds the functions' bodies would no longer work with the source.
pub(crate) fn edition(source: &Source) -> String {
    let signatures = Executable::ALL.map(|function| (function.typed_arguments(source), function.return_type(source)));
    let cover = Vec::from_iter(source.cover.columns.iter().map(|listed| listed.column.clone()));
    let condition = filter::condition(source, &Operands { summary: "summary", id: &source.id_column, cover: &cover });
    let needed = source.follow.as_ref().map(|follow| crate::follow::inserted::needed_columns(source, follow));
    let hash = twox_hash::XxHash32::oneshot(0, format!("{signatures:?} {condition} {needed:?}").as_bytes());
    format!("clickwit:{}:{hash:08x}", source.name)
}

/// SQL for the id that `columns` make. A lone id is not cast, so that the primary index serves it.
pub(crate) fn value(id_type: IdType, columns: &[String]) -> String {
    if let [only] = columns { only.clone() } else { id_type.sql_value(columns) }
}

/// The summary for the SQL `query`, in all time.
pub(crate) fn summary_call(source: &Source, query: &str) -> String {
    summary(source, query, &SPAN.replace("span", NO_WINDOW), "0")
}

fn summary(source: &Source, query: &str, window: &str, scored: &str) -> String {
    let (function, key) =
        (Executable::Summary.name(source), inserted::key_unless_inserting(&KeyView::of(source).subquery()));
    // As a subquery it is asked for once, however often a function's body uses it.
    format!("assumeNotNull((SELECT {function}({key}, {query}, {window}, {scored}, {CALLER})))")
}
