//! The queries of the views that give the newest rows, or the best.
//!
//! The engine gives ids, and a query need not see a row for each. So a *filler* is sorted in after the rows, and stays
//! within the `LIMIT` only if the page is short. It then fails the query, unless the engine has no further match.

use super::forms;
use super::parameters::{self, QUERY, WINDOW};
use super::signature::Executable;
use crate::clickhouse::sql::{identifier, literal, table_name};
use crate::config::Source;
use crate::filter::{self, Operands, field};

/// The most rows of a page.
pub(crate) const MAX_ROWS: u32 = 10_000;
/// Where the first ids have too few rows, so many more are tried.
const FAR: u32 = 20_000;
/// The filler's rank is at least this, which no id's is.
const FILLER: u32 = 1_000_000;
/// As a UInt32, a larger parameter would wrap around.
const K: &str = "accurateCast({k:Int64}, 'UInt32')";
/// A `k` of 0 is an error, which a `LIMIT 0` would hide.
const LIMIT: &str = "LIMIT toUInt64(greatest({k:Int64}, 1))";
const ANSWER: &str = "clickwit_answer";

pub(super) struct Pages<'a> {
    source: &'a Source,
    table: &'a str,
    is_newest: bool,
    /// Whether the index has just the rows of the one server that is read.
    is_exact: bool,
}

impl<'a> Pages<'a> {
    pub(super) fn new(source: &'a Source, table: &'a str, is_newest: bool) -> Self {
        let is_exact = source.checks_table() && source.local_table.is_none() && source.weights.len() <= 1;
        Self { source, table, is_newest, is_exact }
    }

    /// The first page, which has only the table's columns and the score.
    pub(super) fn first(&self) -> String {
        let (answer, score) = (self.answer("toUInt8(0), ''"), self.score());
        // Inside a shard's subquery, ClickHouse fails to sort a Distributed table by an expression of the answer.
        let rows = if self.is_exact { self.rows("") } else { format!("SELECT * FROM ({})", self.rows("")) };
        let page = cut(&rows, "clickwit_rank");
        format!("WITH {answer}\nSELECT clickwit_page.* EXCEPT (clickwit_rank){score}\n{page}\n{LIMIT}")
    }

    /// Any page, whose last row says where the next one begins. See [`cursor`](super::cursor).
    pub(super) fn any(&self) -> String {
        let (answer, score) = (self.answer("toUInt8(1), ifNull({after:Nullable(String)}, '')"), self.score());
        let [endings, spans, begun, shown] = ["endings", "spans", "begun", "shown"].map(|name| field(ANSWER, name));
        let order = "clickwit_rank, clickwit_hash, clickwit_copy";
        let unseen = format!(
            "SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY clickwit_rank, clickwit_hash) AS clickwit_copy FROM (
{}))
WHERE (clickwit_hash, clickwit_copy) > {shown}[indexOf({begun}, clickwit_rank)]",
            self.rows(", cityHash64(formatRow('RowBinary', *)) AS clickwit_hash")
        );
        format!(
            "WITH {answer}
SELECT clickwit_page.* EXCEPT ({order}){score},
    if(row_number() OVER (ORDER BY {order}) = {K} AS clickwit_is_last,
        concat(substring({endings}, {spans}[clickwit_rank].1, {spans}[clickwit_rank].2 * clickwit_is_last),
            '-', toString(clickwit_hash), '-', toString(clickwit_copy), '.'), '') AS next
{}
ORDER BY {order}
{LIMIT}",
            cut(&unseen, order),
        )
    }

    /// The definition of the answer. It has a few spare ids. Unless the index is exact, their rows are counted first, and
    /// many more are asked for if those are too few.
    fn answer(&self, paging: &str) -> String {
        let ask = |spare: &str| {
            let others = format!("{WINDOW}, toUInt8({}), {K}, toUInt32({spare}), {paging}", u8::from(self.is_newest));
            parameters::constant(self.source, Executable::Page, QUERY, &others)
        };
        if self.is_exact {
            return format!("{} AS {ANSWER}", ask(&format!("intDiv({K}, 16) + 4")));
        }
        let (near, [has_more, begun]) =
            (format!("intDiv({K}, 4) + 16"), ["has_more", "begun"].map(|name| field("clickwit_near", name)));
        let found = format!("SELECT uniqExact({}) {} AND {has_more}", self.id(), self.matching("clickwit_near"));
        let is_short = format!("{has_more} AND assumeNotNull(({found})) < {K} + length({begun})");
        format!("{} AS clickwit_near,\n{} AS {ANSWER}", ask(&near), ask(&format!("if({is_short}, {FAR}, {near})")))
    }

    /// The query for the rows of the answer. Unlike `*`, it has the MATERIALIZED columns too, of which the id may be one.
    fn rows(&self, more_columns: &str) -> String {
        let id = format!("assumeNotNull(CAST({}, 'Nullable({})'))", self.id(), self.source.id_type().sql_type());
        format!(
            "SELECT clickwit_rows.COLUMNS(''), indexOf({}, {id}) AS clickwit_rank{more_columns}\n{}\n    AND {}",
            field(ANSWER, "ids"),
            self.matching(ANSWER),
            parameters::guards(self.source),
        )
    }

    /// The FROM and the WHERE for the rows of `answer`.
    ///
    /// ClickHouse fixes the rows of a table before it asks for the answer, whose newest ids it would then not see. Through
    /// `merge` it fixes them afterwards, but takes no hint for its index.
    fn matching(&self, answer: &str) -> String {
        let table = match self.table.split_once('.').filter(|_| self.is_exact) {
            Some((database, name)) => {
                format!("merge({}, {})", literal(database), literal(&format!("^{}$", regex_syntax::escape(name))))
            }
            None => table_name(self.table),
        };
        let cover = Vec::from_iter(self.source.cover.columns.iter().map(|listed| column(&listed.column)));
        let row = Operands { summary: answer, id: &self.id(), cover: &cover };
        let condition = filter::page::condition(self.source, &row, !self.is_exact);
        format!("FROM {table} AS clickwit_rows{}\nWHERE {condition}", self.source.cover.reading())
    }

    fn id(&self) -> String {
        let id_type = self.source.id_type();
        forms::value(id_type, &Vec::from_iter(id_type.names(&self.source.id_column).map(column)))
    }

    fn score(&self) -> String {
        if self.is_newest { String::new() } else { format!(", {}[clickwit_rank] AS score", field(ANSWER, "scores")) }
    }
}

/// The FROM and the WHERE for the first of `rows` in an `order` that begins with the rank. A `LIMIT` must follow, so that
/// no condition of the reader's can drop the filler first.
fn cut(rows: &str, order: &str) -> String {
    let fill = format!("clickwit_rank WITH FILL FROM {FILLER} TO {} STEP {FILLER}", 2 * FILLER);
    let (order, error) = (order.replacen("clickwit_rank", &fill, 1), field(ANSWER, "if_short"));
    format!(
        "FROM ({rows}\nORDER BY {order}\n{LIMIT}) AS clickwit_page
WHERE throwIf(clickwit_rank >= {FILLER} AND {error} != '', {error}) = (clickwit_rank >= {FILLER})"
    )
}

/// The table's own column, even if it is called `score`.
fn column(name: &str) -> String {
    format!("clickwit_rows.{}", identifier(name))
}
