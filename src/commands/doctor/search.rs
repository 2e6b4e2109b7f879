//! Checks of one real search from end to end: that no step loses a row which has a matching id.

use anyhow::Result;

use super::nodes::STRICT;
use super::report::Report;
use crate::clickhouse::server::Server;
use crate::clickhouse::sql::{identifier, literal};
use crate::clickhouse::table::Table;
use crate::config::{Layout, Source};
use crate::udf::{forms, sql};

pub(super) fn check(report: &Report, server: &Server, source: &Source, table: &Table, query: Option<&str>) {
    super::cover::check(report, server, source, table);
    let advice = "give `--query` a search that matches some rows";
    let Some(query) = query else {
        return report.note("search", &format!("to test the engine's ids against the rows too, {advice}"));
    };
    let trial = Trial { server, source, table: table.definition.sql_name(), query: literal(query) };
    let mend = "see that the engine's values of `sharding_field`, or each shard's own index, agree with the rows";
    match report.need("search", mend, trial.count("1").and_then(|found| Ok((found, trial.lost_by_placement()?)))) {
        Some((0, _)) => return report.warn("search", "it matches no row, and so proves nothing", advice),
        Some((found, 0)) => report.ok("search", &format!("each shard gets the ids of its rows among {found}")),
        Some((found, lost)) => {
            return report.fault("search", &format!("{lost} of {found} matching rows are lost"), mend);
        }
        None => return,
    }
    if !source.cover.columns.is_empty() {
        let mend = "the engine's values differ from the table's: correct them, or take that column out of `cover`";
        report.check("cover", mend, trial.check_cover());
    }
    let mend = "run `clickwit install` on every node, and see that its user can read the cache";
    report.check("function", mend, trial.share_read());
}

/// One search, tried on the table's rows.
struct Trial<'a> {
    server: &'a Server,
    source: &'a Source,
    /// The table's name, as SQL.
    table: String,
    /// The search, as a string in SQL.
    query: String,
}

impl Trial<'_> {
    /// SQL that is true for a row whose id is among those that `shard` gets.
    fn is_among(&self, shard: &str) -> String {
        let Self { source, query, .. } = self;
        let columns: Vec<_> = source.id_type().names(&source.id_column).map(identifier).collect();
        let ids = format!("clickwit_ids_{}({query}, {shard}, {})", source.name, sql::ALL_TIME);
        format!("{} IN (SELECT arrayJoin({ids}))", forms::value(source.id_type(), &columns))
    }

    /// How many rows have a matching id and meet `condition`.
    fn count(&self, condition: &str) -> Result<u64> {
        let (table, matches) = (&self.table, self.is_among(sql::ALL_SHARDS));
        self.server.one(&format!("SELECT count() FROM {table} WHERE {matches} AND {condition} {STRICT}"))
    }

    /// Counts the matching rows whose own shard does not get their id, as when the engine's sharding field disagrees
    /// with the rows. Rows that lie on the wrong shard are left out, since the check `placement` reports those.
    fn lost_by_placement(&self) -> Result<u64> {
        if matches!(self.source.layout(), Layout::Everywhere) {
            return Ok(0);
        }
        let own_shard = self.source.placement.as_ref().map(|placement| placement.sql(|_, column| identifier(column)));
        let is_in_place = own_shard.map_or("1".to_owned(), |shard| format!("{shard} = shardNum()"));
        self.count(&format!("{is_in_place} AND NOT ({})", self.is_among("shardNum()")))
    }

    fn check_cover(&self) -> Result<String> {
        let columns: Vec<_> = self.source.cover.columns.iter().map(|listed| identifier(&listed.column)).collect();
        let summary = forms::summary_call(self.source, &self.query);
        let covered = crate::filter::cover_condition(self.source, &columns, &summary);
        let lost = self.count(&format!("NOT ifNull({covered}, 0)"))?;
        anyhow::ensure!(
            lost == 0,
            "{lost} rows have a matching id but other values in the `cover` columns, so searches can miss them"
        );
        Ok("the engine and the table agree on its columns in every matching row".to_owned())
    }

    fn share_read(&self) -> Result<String> {
        let (server, table) = (self.server, &self.table);
        let total: u64 = server.one(&format!("SELECT count() FROM {table} {STRICT}"))?;
        let condition = sql::call(self.source, &self.query);
        let (found, read) =
            server.one_and_rows_read::<u64>(&format!("SELECT count() FROM {table} WHERE {condition} {STRICT}"))?;
        let share = 100.0 * read.min(total) as f64 / total.max(1) as f64;
        Ok(format!("match_{} finds {found} rows, and reads {share:.1}% of the table's {total}", self.source.name))
    }
}
