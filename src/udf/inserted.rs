//! The SQL by which a materialized view on a followed table [searches the inserted rows](crate::follow::inserted).
//!
//! A search is then two conditions. In a materialized view, the one on the index gets a summary that lets every row pass.
//! Anywhere else, the one on the inserted rows is a constant.

use super::guards::{self, INSERTING, Refusal};
use super::signature::Executable;
use crate::config::{Follow, Source};
use crate::filter::lookup::once_per_block;
use crate::follow::inserted;

/// As a summary's argument `scored`, this asks for one that lets every row pass, and needs no index.
pub(crate) const NO_SEARCH: u32 = 2;
/// The parameters of the function that has the [`body`].
pub(super) const PARAMETERS: &str = "query, since, until, fault";

/// SQL for the argument `scored` of a search's summary.
pub(super) fn scored() -> String {
    format!("if({INSERTING}, {NO_SEARCH}, 0)")
}

/// SQL for the `key` of a search's summary. Whoever inserts needs none, and so no grant on its view: that error is dropped
/// with the dead branch.
pub(super) fn key_unless_inserting(key: &str) -> String {
    format!("if({INSERTING}, CAST([], 'Array(String)'), {key})")
}

/// SQL that is `condition` in a materialized view, and true anywhere else.
pub(super) fn only_on_insert(condition: &str) -> String {
    guards::only_if(INSERTING, &format!("{} AND {condition}", guards::refuse([too_old()])))
}

/// On 24.8, [`INSERTING`] holds while an INSERT checks the view, but not while the view runs. It would then ask the index,
/// and miss the new rows. The releases up to 25.8 are not tested, so they are refused too.
fn too_old() -> Refusal {
    // This setting came with 25.8. On a Distributed table `version()` would not be a constant.
    let lacks_setting = guards::fails("getSetting('enable_lightweight_update')");
    (lacks_setting, "a search cannot stand in a materialized view before ClickHouse 25.8".into())
}

/// SQL that fails unless an INSERT could run the search `query` in `window`. It searches one row without values.
pub(super) fn trial(source: &Source, follow: &Follow, elsewhere: Refusal, window: &str) -> String {
    let columns = inserted::columns(source, follow);
    let types = Vec::from_iter(columns.iter().map(|name| format!("toTypeName({})", guards::own_column(name))));
    let (function, header) = (Executable::Inserted.name(source), inserted::header(&columns, &types.join(", ")));
    let refusals = guards::refuse([too_old(), elsewhere]);
    format!("{refusals}\n    AND NOT ignore({function}(CAST(query, 'String'), {window}, {header}, ''))")
}

/// SQL that is true for the rows that match.
pub(super) fn body(source: &Source, follow: &Follow) -> String {
    let columns = inserted::columns(source, follow);
    let (header, row) = (inserted::header(&columns, "clickwit_row.* APPLY toTypeName"), inserted::row("clickwit_row"));
    let (query, header) = (once_per_block("CAST(query, 'String')"), once_per_block(&header));
    // `identity` fails unless exactly one of the query's tables has the column.
    let values =
        Vec::from_iter(columns.iter().map(|name| format!("identity({})", guards::own_column(name)))).join(", ");
    let function = Executable::Inserted.name(source);
    format!(
        "arrayMap((clickwit_one, clickwit_row) -> {function}(
        {query}, since, until, fault,\n        {header},\n        {row}),\n        [1], [tuple({values})])[1]"
    )
}

/// The row's own values are searched, so this SQL fails `elsewhere` than on the table, and where the `given` id is not
/// the row's `own`.
pub(super) fn is_own_row(elsewhere: Refusal, given: &str, own: &str) -> String {
    let words = "clickwit: in a materialized view, a search takes only the id of the inserted row";
    let differs = format!("ifNull({given} != {own}, isNull({given}) != isNull({own}))");
    format!("{}\n    AND NOT throwIf({differs}, '{words}')", guards::refuse([elsewhere]))
}
