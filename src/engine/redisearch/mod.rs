//! RediSearch: a cursor for every match, and `FT.SEARCH` for the best.

mod attempt;
mod connection;
mod page;
mod portable;
mod query;
mod schema;

use anyhow::{Context, Result};

use self::attempt::{Attempt, PAGE};
use self::connection::Connection;
use self::page::Row;
use self::schema::{Column, KEY, Schema};
use super::document::{Document, Role};
use super::{
    Batch, Collect, Collected, Description, Engine, Ranking, RedisearchSettings, Search, Settings, Sink, unsupported,
};
use crate::deadline::Deadline;
use crate::engine::Merit;
use crate::http;
use crate::id::IdType;
use crate::query::Explanation;
use crate::request::Order;
use crate::window::Window;

const SECOND: &str = "clickwit_second";

pub(super) struct Redisearch<'a> {
    settings: &'a Settings,
    own: &'a RedisearchSettings,
    deadline: Deadline,
}

impl<'a> Redisearch<'a> {
    pub(super) fn new(settings: &'a Settings, own: &'a RedisearchSettings, deadline: Deadline) -> Self {
        Self { settings, own, deadline }
    }

    fn open(&self) -> Result<(Connection, Schema)> {
        let mut connection = Connection::open(&self.own.endpoint, self.deadline)?;
        let schema = Schema::fetch(&mut connection, &self.own.endpoint.index)?;
        Ok((connection, schema))
    }

    /// Runs `work` on a new connection, and again if that breaks.
    fn attempt(&self, search: &Search, timed: bool, mut work: impl FnMut(Attempt) -> Result<()>) -> Result<()> {
        http::retry(self.deadline, connection::recovery, || self.begin(search, timed)?.map_or(Ok(()), &mut work))
    }

    /// `None` if nothing can match. If `timed`, each id comes with its time.
    fn begin(&self, search: &Search, timed: bool) -> Result<Option<Attempt<'_>>> {
        let (connection, schema) = self.open()?;
        let time = self.settings.time_field_for(search.window)?;
        let time = time.map(|name| schema.time(name)).transpose()?;
        let mut columns = schema.columns(self.settings, self.own, connection.release)?;
        let reads_time = timed || connection.release.is_first_generation();
        columns.extend(time.filter(|_| reads_time).map(|time| schema.column(Role::Time, time)));
        let time = time.map(|time| time.name.clone());
        let mut attempt = Attempt { engine: self, connection, schema, query: String::new(), columns };
        Ok(attempt.compose(search, time.as_deref())?.map(|query| Attempt { query, ..attempt }))
    }

    fn send_ids(&self, search: &Search, sink: &Sink) -> Result<()> {
        let timed = sink.step.map(|_| search.window);
        self.attempt(search, timed.is_some(), |mut attempt| {
            let mut batch = Batch::new(self.settings);
            let mut deliver = |columns: &[Column], rows: &[Row]| {
                each(columns, rows, search.window, |document, _| document.drain_into(&mut batch, timed))?;
                batch.flush(sink)
            };
            if attempt.connection.release.is_first_generation()
                && attempt.columns.iter().any(|column| column.name == KEY)
            {
                return attempt.sorted(PAGE, |columns, rows| deliver(columns, rows).map(|()| usize::MAX));
            }
            let mut request = attempt.request("FT.AGGREGATE", &attempt.query);
            request.arg("LOAD").arg(attempt.columns.len());
            for Column { name, .. } in &attempt.columns {
                request.arg(if attempt.schema.is_json && name != KEY { name.clone() } else { format!("@{name}") });
            }
            // The server prints 12 digits of a number, which would round the end of a second into the next.
            if let Some(time) =
                attempt.columns.last_mut().filter(|last| last.role == Role::Time && !attempt.schema.is_json)
            {
                request.arg(&["APPLY", &format!("floor(@{})", time.name), "AS", SECOND]);
                *time = Column::plain(Role::Time, SECOND);
            }
            attempt.cursor(request, deliver)
        })
    }

    fn rank(&self, search: &Search, ranking: &mut Ranking) -> Result<()> {
        // The server breaks ties by the order in which it took the documents, which is the same each time.
        self.attempt(search, false, |mut attempt| {
            attempt.sorted(ranking.wanted(), |columns, rows| {
                each(columns, rows, search.window, |document, row| {
                    document
                        .rank_in(ranking, Merit::of_score(row.score.context("a match came without a score")? as f32))
                })?;
                Ok(ranking.wanted())
            })
        })
    }
}

impl Engine for Redisearch<'_> {
    fn run(&self, search: &Search, collect: &Collect, sink: &Sink) -> Result<Collected> {
        match collect {
            Collect::Ids => self.send_ids(search, sink).map(|()| Collected::Ids(None)),
            Collect::Scores | Collect::Top(_) | Collect::Page(Order::Best, _) => {
                let hits = Ranking::collect(self.settings, collect, |ranking| self.rank(search, ranking))?;
                Ok(Collected::Ranked(hits, None))
            }
            _ => Err(unsupported(collect)),
        }
    }

    fn explain(&self, search: &Search) -> Result<Explanation> {
        self.begin(search, false)?.map_or_else(|| Ok(query::nothing()), |mut attempt| attempt.explanation(search))
    }

    fn describe(&self) -> Result<Description> {
        use IdType::{Int32, Int64, String, UInt32, UInt64, Uuid};
        let (connection, schema) = self.open()?;
        self.settings.time_field.as_ref().map(|name| schema.time(name)).transpose()?;
        let id_mapping = schema.columns(self.settings, self.own, connection.release)?.swap_remove(0).field_type;
        let mut id_types = vec![UInt64, Int64, UInt32, Int32];
        if id_mapping != "NUMERIC" {
            id_types.splice(..0, [String, Uuid]);
        }
        Ok(Description { version: connection.release.to_string(), id_mapping, id_types })
    }
}

fn each(
    columns: &[Column],
    rows: &[Row],
    window: Window,
    mut take: impl FnMut(&mut Document, &Row) -> Result<()>,
) -> Result<()> {
    let mut document = Document::default();
    rows.iter().try_for_each(|row| {
        columns.iter().try_for_each(|column| column.read(row, &mut document))?;
        document.confine(window);
        take(&mut document, row)
    })
}
