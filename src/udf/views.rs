//! The views through which the engine answers by itself: `counts_NAME`, `newest_NAME` and `best_NAME`.
//!
//! They run with their reader's grants. A parameter that is Nullable may be left out, and is then NULL.

use super::pages::Pages;
use super::parameters::{self, QUERY, WINDOW};
use super::signature::Executable;
use crate::clickhouse::sql::{literal, on_cluster, plain_identifier};
use crate::config::Source;
use crate::filter::field;

/// The names of all views that a source can have.
pub(crate) fn names(source: &str) -> [String; 5] {
    ["counts_*", "newest_*", "best_*", "newest_*_page", "best_*_page"].map(|name| name.replace('*', source))
}

/// The names of those that `source` has. Pages need its `table`.
pub(crate) fn names_for(source: &Source) -> Vec<String> {
    let [counts, pages @ ..] = names(&source.name);
    [counts].into_iter().chain(pages.into_iter().filter(|_| source.table.is_some())).collect()
}

/// SQL for the name of the view that gives any page of the newest rows, or of the best.
pub(crate) fn paged(source: &Source, is_newest: bool) -> String {
    let [.., newest, best] = names(&source.name);
    format!("{}.{}", plain_identifier(&source.key_database), if is_newest { newest } else { best })
}

/// A statement that fails if one of those names is taken by a table or view of the user's, which must not be replaced.
pub(crate) fn check_names(source: &Source, cluster: Option<&str>) -> String {
    let names = names(&source.name);
    let tables =
        cluster.map_or("system.tables".into(), |name| format!("clusterAllReplicas({}, system.tables)", literal(name)));
    let check = |name: &String| {
        let words = format!(
            "clickwit: {}.{name} is a table or view of yours: rename it, or set the source's `key_database`",
            source.key_database
        );
        format!("throwIf(countIf(name = {}) > 0, {})", literal(name), literal(&words))
    };
    format!(
        "SELECT 1 FROM {tables}\nWHERE database = {} AND name IN ({}) AND create_table_query NOT LIKE '%clickwit_answer%'\nHAVING {}",
        literal(&source.key_database),
        names.each_ref().map(|name| literal(name)).join(", "),
        names.each_ref().map(check).join("\n    OR "),
    )
}

/// The `CREATE` statement of each view. `zone` is that of the time column, if it names one.
pub(super) fn all(source: &Source, zone: Option<&str>, cluster: Option<&str>) -> Vec<String> {
    let pages = source.table.iter().flat_map(|table| {
        let [newest, best] = [true, false].map(|is_newest| Pages::new(source, table, is_newest));
        [newest.first(), best.first(), newest.any(), best.any()]
    });
    let create = |(name, select): (String, String)| {
        let (database, on_cluster) = (plain_identifier(&source.key_database), on_cluster(cluster));
        format!("CREATE OR REPLACE VIEW {database}.{name}{on_cluster} AS\n{select}")
    };
    names_for(source).into_iter().zip([counts(source, zone)].into_iter().chain(pages)).map(create).collect()
}

/// The groups are no constant, since ClickHouse would spend microseconds on each while it plans. So neither is the error,
/// and of all ways to fail, only a cast to an Enum quotes a whole text from a column.
fn counts(source: &Source, zone: Option<&str>) -> String {
    let grouping = "ifNull({by:Nullable(String)}, ''), accurateCast(ifNull({seconds:Nullable(Int64)}, 0), 'UInt32')";
    let call = parameters::call(source, Executable::Counts, QUERY, &format!("{WINDOW}, toUInt8(0), {grouping}"));
    let zone = zone.map(|zone| format!(", {}", literal(zone))).unwrap_or_default();
    format!(
        "SELECT toDateTime64(clickwit_group.1, 0{zone}) AS time, clickwit_group.2 AS keys, clickwit_group.3 AS count
FROM (SELECT {call} AS clickwit_answer WHERE {}) AS clickwit_asked
ARRAY JOIN if(CAST({} AS Enum8('' = 1)) = 1, {}, []) AS clickwit_group",
        parameters::guards(source),
        field("clickwit_answer", "error"),
        field("clickwit_answer", "groups"),
    )
}
