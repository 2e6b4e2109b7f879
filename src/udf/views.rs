//! The views through which the engine answers by itself: `counts_NAME`, `newest_NAME` and `best_NAME`.
//!
//! Each gets its answer as one constant while the query is planned. They run with their reader's grants. A parameter that
//! is Nullable may be left out, and is then NULL.

use super::forms::{self, CALLER};
use super::guards;
use super::signature::Executable;
use crate::access::KeyView;
use crate::clickhouse::sql::{identifier, literal, on_cluster, plain_identifier, table_name};
use crate::config::Source;
use crate::filter::{self, Operands, field};

/// The most rows of a page.
pub(crate) const MAX_ROWS: u32 = 10_000;
/// Where the first ids have too few rows, so many more are tried.
const FAR: u32 = 20_000;
const WINDOW: &str = "ifNull({since:Nullable(String)}, '0'), ifNull({until:Nullable(String)}, '0')";
const QUERY: &str = "{query:String}";
const K: &str = "{k:UInt32}";

/// The names of all views that a source can have.
pub(crate) fn names(source: &str) -> [String; 5] {
    ["counts_*", "newest_*", "best_*", "newest_*_page", "best_*_page"].map(|name| name.replace('*', source))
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
    let words = format!(
        "clickwit: the database {} has a table or view of yours that is called like one of {}: rename it, or set the \
         source's `key_database`",
        source.key_database,
        names.join(", ")
    );
    format!(
        "SELECT 1 FROM {tables}\nWHERE database = {} AND name IN ({}) AND create_table_query NOT LIKE '%clickwit_answer%'\n\
         HAVING throwIf(count() > 0, {})",
        literal(&source.key_database),
        names.each_ref().map(|name| literal(name)).join(", "),
        literal(&words),
    )
}

/// The name and the `CREATE` statement of each view. `zone` is that of the time column, if it names one.
pub(crate) fn all(source: &Source, zone: Option<&str>, cluster: Option<&str>) -> Vec<(String, String)> {
    let pages = source.table.iter().flat_map(|table| {
        let [newest, best] = [true, false].map(|is_newest| Pages { source, table, is_newest });
        [newest.first(), best.first(), newest.any(), best.any()]
    });
    let create = |(name, select): (String, String)| {
        let (database, on_cluster) = (plain_identifier(&source.key_database), on_cluster(cluster));
        let statement = format!("CREATE OR REPLACE VIEW {database}.{name}{on_cluster} AS\n{select}");
        (name, statement)
    };
    names(&source.name).into_iter().zip([counts(source, zone)].into_iter().chain(pages)).map(create).collect()
}

/// SQL for what `function` answers. As a subquery it is asked for once, however often it is used.
pub(super) fn answer(source: &Source, function: Executable, arguments: &str) -> String {
    let (function, key) = (function.name(source), KeyView::of(source).subquery());
    format!("assumeNotNull((SELECT {function}({key}, {arguments}, {CALLER})))")
}

/// SQL that is true, unless it fails because `answer` is an error or no real answer.
pub(super) fn is_sound(answer: &str) -> String {
    let keyless = "throwIf(materialize(1), 'clickwit: this user is given no key by the view for it')";
    format!("{}\n    AND if({}, 1, {keyless})", filter::has_no_error(answer), field(answer, "is_real"))
}

fn guards(source: &Source) -> String {
    guards::refuse([guards::in_a_view("a count or a page")].into_iter().chain(guards::unmerged(source)))
}

fn counts(source: &Source, zone: Option<&str>) -> String {
    let grouping = "ifNull({by:Nullable(String)}, ''), ifNull({seconds:Nullable(UInt32)}, toUInt32(0))";
    let answer = answer(source, Executable::Counts, &format!("{QUERY}, {WINDOW}, toUInt8(0), {grouping}"));
    let zone = zone.map(|zone| format!(", {}", literal(zone))).unwrap_or_default();
    format!(
        "WITH {answer} AS clickwit_answer
SELECT toDateTime64(clickwit_group.1, 0{zone}) AS time, clickwit_group.2 AS keys, clickwit_group.3 AS count
FROM (SELECT arrayJoin(if({}\n    AND {}, {}, [])) AS clickwit_group)",
        guards(source),
        is_sound("clickwit_answer"),
        field("clickwit_answer", "groups"),
    )
}

/// The views of the newest rows, or of the best.
struct Pages<'a> {
    source: &'a Source,
    table: &'a str,
    is_newest: bool,
}

impl Pages<'_> {
    /// The first page, which has only the table's columns and the score.
    fn first(&self) -> String {
        let ask = |spare: &str| self.ask(spare, "toUInt8(0), ''");
        // Only where each search checks the table is every document known to have a row.
        let (answer, is_full) = match self.source.checks_table() {
            true => (format!("{} AS clickwit_answer", ask("0")), String::new()),
            false => self.filled(ask),
        };
        let (score, rank) = (self.score(&self.rank()), self.rank());
        format!("WITH {answer}\nSELECT clickwit_rows.*{score}\n{}{is_full}\nORDER BY {rank}\nLIMIT {K}", self.rows())
    }

    /// Any page, whose last row says where the next one begins. See [`cursor`](super::cursor).
    fn any(&self) -> String {
        let (answer, is_full) =
            self.filled(|spare| self.ask(spare, "toUInt8(1), ifNull({after:Nullable(String)}, '')"));
        let [endings, spans, begun, shown] =
            ["endings", "spans", "begun", "shown"].map(|name| field("clickwit_answer", name));
        let order = "clickwit_rank, clickwit_hash, clickwit_copy";
        format!(
            "WITH {answer}
SELECT clickwit_rows.* EXCEPT ({order}){},
    if(row_number() OVER (ORDER BY {order}) = {K} AS clickwit_is_last,
        concat(substring({endings}, {spans}[clickwit_rank].1, {spans}[clickwit_rank].2 * clickwit_is_last),
            '-', toString(clickwit_hash), '-', toString(clickwit_copy), '.'), '') AS next
FROM (SELECT *, row_number() OVER (PARTITION BY clickwit_rank, clickwit_hash) AS clickwit_copy FROM (
SELECT *, {} AS clickwit_rank, cityHash64(formatRow('RowBinary', *)) AS clickwit_hash
{}{is_full})) AS clickwit_rows
WHERE (clickwit_hash, clickwit_copy) > {shown}[indexOf({begun}, clickwit_rank)]
ORDER BY {order}
LIMIT {K}",
            self.score("clickwit_rank"),
            self.rank(),
            self.rows(),
        )
    }

    fn ask(&self, spare: &str, paging: &str) -> String {
        let newest = u8::from(self.is_newest);
        answer(
            self.source,
            Executable::Page,
            &format!("{QUERY}, {WINDOW}, toUInt8({newest}), {K}, toUInt32({spare}), {paging}"),
        )
    }

    /// The definition of `clickwit_answer` where some ids may have no row, and a condition that fails if the page would
    /// be short. A few spare ids are asked for, and many more if those have too few rows.
    fn filled(&self, ask: impl Fn(&str) -> String) -> (String, String) {
        let near = format!("intDiv({K}, 4) + 16");
        let is_short = |answer: &str, when: &str| {
            let (has_more, condition) = (field(answer, "has_more"), self.condition(answer));
            let found =
                format!("SELECT uniqExact({}) {} WHERE {when} AND {has_more} AND {condition}", self.id(), self.from());
            format!("({when} AND {has_more} AND assumeNotNull(({found})) < {K} + length({}))", field(answer, "begun"))
        };
        let answer = format!(
            "{} AS clickwit_near,\n{} AS clickwit_is_short,\n{} AS clickwit_answer",
            ask(&near),
            is_short("clickwit_near", "1"),
            ask(&format!("if(clickwit_is_short, {FAR}, {near})")),
        );
        let words = format!(
            "clickwit: the page cannot be filled, since nearly all of the first {FAR} documents have no row that this user \
             may read: remove them from the index, or narrow the search"
        );
        let throw = format!(
            "arrayMap(clickwit_failed -> throwIf(clickwit_failed, '{words}'), [{}])[1]",
            is_short("clickwit_answer", "clickwit_is_short")
        );
        (answer, format!("\n    AND NOT {throw}"))
    }

    fn from(&self) -> String {
        format!("FROM {} AS clickwit_rows{}", table_name(self.table), self.source.cover.reading())
    }

    /// The clauses that select the rows of `clickwit_answer`.
    fn rows(&self) -> String {
        let (guards, is_sound, is_real) =
            (guards(self.source), is_sound("clickwit_answer"), field("clickwit_answer", "is_real"));
        format!(
            "{}\nWHERE {guards}\n    AND {is_sound}\n    AND (NOT {is_real} OR {})",
            self.from(),
            self.condition("clickwit_answer")
        )
    }

    fn condition(&self, answer: &str) -> String {
        let cover = Vec::from_iter(self.source.cover.columns.iter().map(|listed| column(&listed.column)));
        filter::page::condition(self.source, &Operands { summary: answer, id: &self.id(), cover: &cover })
    }

    fn id(&self) -> String {
        let id_type = self.source.id_type();
        forms::value(id_type, &Vec::from_iter(id_type.names(&self.source.id_column).map(column)))
    }

    /// SQL for the place of the row's id among those of the answer, from 1.
    fn rank(&self) -> String {
        let id = format!("assumeNotNull(CAST({}, 'Nullable({})'))", self.id(), self.source.id_type().sql_type());
        format!("indexOf({}, {id})", field("clickwit_answer", "ids"))
    }

    fn score(&self, rank: &str) -> String {
        if self.is_newest {
            String::new()
        } else {
            format!(", {}[{rank}] AS score", field("clickwit_answer", "scores"))
        }
    }
}

/// The table's own column, even if it is called `score`.
fn column(name: &str) -> String {
    format!("clickwit_rows.{}", identifier(name))
}
