//! Testing a cover on real rows: the engine is asked where each of a few rows lies, and the table must agree.
//!
//! A mapping shows that the engine keeps a value whole, but not that it was given the table's value. A time that was
//! sent in one zone and read in another, for example, shows only here.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};

use super::report::Report;
use crate::clickhouse::server::Server;
use crate::clickhouse::sql::{identifier, literal};
use crate::clickhouse::table::{Table, folds_rows};
use crate::config::{CoverSettings, Source};
use crate::deadline::Deadline;
use crate::engine::{Cell, Cover};
use crate::id::{IdType, Value};
use crate::query::Syntax;
use crate::request::{Collect, Search};
use crate::window::Window;

const SAMPLE: usize = 12;
const TIMEOUT: Duration = Duration::from_secs(60);
/// How long `install` waits for an engine that may not be running yet.
const FIRST_REPLY: Duration = Duration::from_secs(10);
const MEND: &str =
    "correct the engine's mapping or values, or take that column out of `cover` and run `clickwit install`";
const NONE_FOUND: &str = "the engine finds none of the sampled rows by its id";

pub(super) fn check(report: &Report, server: &Server, source: &Source, table: &Table) {
    let lacks_final = !source.cover.columns.is_empty() && !source.cover.is_final;
    if lacks_final && table.local_engine(server).is_ok_and(|engine| folds_rows(&engine)) {
        let finding = "the table keeps old versions of its rows, so a search with FINAL could give one of those";
        report.warn("cover", finding, "add `read_with_final = true` to the source, and run `clickwit install`");
    }
    if is_to_be_tested(source) {
        match test_on_rows(server, source, table, &source.cover) {
            Ok(0) => report.warn("cover", NONE_FOUND, "give `--query` a search that matches some rows"),
            tested => drop(report.check(
                "cover",
                MEND,
                tested.map(|rows| format!("the engine agrees on {rows} sampled rows")),
            )),
        }
    }
}

/// A followed index needs no test, since its values are copied from these columns. Behind a bridge the engine cannot be
/// asked for a cover, so only `doctor --query` tests it there.
fn is_to_be_tested(source: &Source) -> bool {
    !source.cover.columns.is_empty() && source.follow.is_none() && source.engine.is_reachable()
}

/// For `install`: fails if a source's cover would skip a sampled row. It only warns where it cannot test, since the table
/// or the index may be made later.
pub(crate) fn refuse_wrong_covers(server: Option<&Server>, sources: &[Source]) -> Result<()> {
    let Some(server) = server else { return Ok(()) };
    for source in sources.iter().filter(|source| is_to_be_tested(source)) {
        let (name, Some(table)) = (&source.name, &source.table) else { continue };
        let rows = super::describe_engine_within(source, FIRST_REPLY)
            .and_then(|_| sample(server, source, &Table::read(server, table)?, &source.cover));
        let untested = match rows.map(|rows| compare(source, &source.cover, &rows)) {
            Ok(Ok(0)) => anyhow!(NONE_FOUND),
            Ok(Ok(_)) => continue,
            Ok(Err(fault)) => bail!("`match_{name}` could lose rows, so nothing is installed: {fault:#}; {MEND}"),
            Err(cause) => cause,
        };
        let cause = crate::secret::redact(&format!("{untested:#}"));
        eprintln!("The cover of `{name}` is not tested, so run `clickwit doctor` later: {cause}");
    }
    Ok(())
}

/// Fails unless `cover` holds each sampled row that the engine has. Gives the number of those rows.
pub(crate) fn test_on_rows(server: &Server, source: &Source, table: &Table, cover: &CoverSettings) -> Result<usize> {
    compare(source, cover, &sample(server, source, table, cover)?)
}

fn compare(source: &Source, cover: &CoverSettings, rows: &[Row]) -> Result<usize> {
    let request = cover.request(cover.values.len(), 64);
    let (deadline, mut tested) = (Deadline::after(TIMEOUT), 0);
    for mut settings in source.searchers() {
        (settings.syntax, settings.filter) = (Syntax::Native, None);
        let engine = settings.connect(deadline)?;
        engine.can_collect(&Collect::Cover(request.clone()))?;
        for row in rows {
            let search = Search::new(&row.query, Window::default());
            // A failure means that the id cannot be searched for, which says nothing about the cover.
            let cells = match engine.cover(&search, &request) {
                Ok(Cover::Cells(cells)) if !cells.is_empty() => cells,
                Ok(Cover::Unproved(cause)) => bail!(cause),
                _ => continue,
            };
            let holds = |cell: &Cell| {
                let keys = cover.time.as_ref().zip(cell.seconds.as_ref()).map(|(time, seconds)| time.keys(seconds));
                // A time that is only minutes off would pass a test against a key as wide as a day.
                let is_near = cell.seconds.as_ref().is_none_or(|seconds| row.is_near(seconds));
                cell.values == row.values
                    && is_near
                    && keys.is_none_or(|keys| keys.is_some_and(|keys| keys.contains(&row.key)))
            };
            ensure!(
                cells.iter().any(holds),
                "the engine and the table disagree on the values of the row `{:.200}`",
                row.query
            );
            tested += 1;
        }
    }
    Ok(tested)
}

struct Row {
    /// A search for this row alone, in the syntax that every engine with a cover shares.
    query: String,
    /// The encoded value of each of the cover's value columns.
    values: Vec<Vec<u8>>,
    /// The time as the sorting key has it, and in Unix seconds unless the column holds only a date.
    key: i64,
    second: Option<i64>,
}

impl Row {
    fn is_near(&self, seconds: &std::ops::RangeInclusive<i64>) -> bool {
        self.second.is_none_or(|second| (seconds.start() - 1..=seconds.end() + 1).contains(&second))
    }
}

fn sample(server: &Server, source: &Source, table: &Table, cover: &CoverSettings) -> Result<Vec<Row>> {
    let ids: Vec<_> = source.id_type().names(&source.id_column).zip(source.engine.id.columns()).collect();
    let values = cover.values.iter().map(|(column, field)| (&column[..], field.id_type));
    let columns: Vec<(&str, IdType)> =
        ids.iter().map(|(column, (_, id_type))| (*column, *id_type)).chain(values).collect();
    let spelled = columns.iter().map(|&(column, id_type)| match id_type {
        IdType::FixedString(_) => format!("lower(hex(assumeNotNull({})))", identifier(column)),
        _ => format!("toValidUTF8(toString(assumeNotNull({})))", identifier(column)),
    });
    let (key, second) = match &cover.time {
        Some(time) => {
            let column = format!("assumeNotNull({})", identifier(&time.column));
            let second = match time.rounding {
                None => format!("intDiv({column}, {})", time.in_engine().ticks_per_second),
                Some(_) => format!(
                    "if(toTypeName({column}) LIKE {}, toUInt32(toDateTime({column})), -1)",
                    literal("DateTime%")
                ),
            };
            (time.key_sql(&column), second)
        }
        None => ("0".to_owned(), "-1".to_owned()),
    };
    let named = columns.iter().map(|(column, _)| *column).chain(cover.time.iter().map(|time| &time.column[..]));
    let present: Vec<_> = named.map(|column| format!("isNotNull({})", identifier(column))).collect();
    // The start of a sorted table has rows that are much alike, so they are drawn from a longer stretch.
    let rows = server.rows::<(Vec<String>, i64, i64)>(&format!(
        "SELECT * FROM (
             SELECT CAST([{}], 'Array(String)') AS clickwit_texts, toInt64({key}) AS clickwit_key, toInt64({second})
             FROM {}{} WHERE {} LIMIT 1000000)
         ORDER BY cityHash64(clickwit_texts) LIMIT {SAMPLE}",
        spelled.collect::<Vec<_>>().join(", "),
        table.definition.sql_name(),
        if source.cover.is_final { " FINAL" } else { "" },
        present.join(" AND ")
    ))?;
    let row = |(texts, key, second): (Vec<String>, i64, i64)| {
        let term = |((_, (field, _)), text): (&(&str, (&str, IdType)), &String)| {
            format!("{field}:\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
        };
        let encode = |((_, id_type), text): (&(&str, IdType), &String)| {
            let mut value = Vec::new();
            id_type.encode(Value::Text(text), &mut value).map(|()| value)
        };
        Ok(Row {
            query: ids.iter().zip(&texts).map(term).collect::<Vec<_>>().join(" AND "),
            values: columns.iter().zip(&texts).skip(ids.len()).map(encode).collect::<Result<_>>()?,
            key,
            second: (second >= 0).then_some(second),
        })
    };
    rows.into_iter().map(row).collect()
}
