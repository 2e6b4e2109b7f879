//! The commands that read matches, each with its proof that none is missing.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use redis::{Cmd, cmd};

use super::Redisearch;
use super::connection::{Connection, is_refusal};
use super::page::{self, Page, Row};
use super::schema::{Column, KEY, Schema};
use crate::deadline::Deadline;

pub(super) const PAGE: usize = 10_000;
/// The servers' default for `MAXSEARCHRESULTS`, which 1.x cannot change.
const MAX_SORTED: usize = 1_000_000;
/// How long a cursor outlives a process that was killed.
const MAX_IDLE: Duration = Duration::from_secs(60);
/// The longest time that the server is given for one page. Redis 8 answers a longer `TIMEOUT`, and 0 too, with a warning.
const MAX_TIMEOUT: Duration = Duration::from_secs(60);
const RELEASE_TIME: Duration = Duration::from_secs(2);

/// One attempt at a search, on a connection of its own.
pub(super) struct Attempt<'a> {
    pub(super) engine: &'a Redisearch<'a>,
    pub(super) connection: Connection,
    pub(super) schema: Schema,
    pub(super) query: String,
    pub(super) columns: Vec<Column>,
}

impl Attempt<'_> {
    pub(super) fn request(&self, command: &str, query: &str) -> Cmd {
        let mut request = cmd(command);
        request.arg(&self.engine.own.endpoint.index).arg(query);
        request
    }

    /// Sends `request` with the options that every query takes.
    fn ask(&mut self, request: &mut Cmd) -> Result<redis::Value> {
        // A release that would not say that the time ran out is given no limit.
        let timeout = match self.connection.release.warns_of_timeouts() {
            true => self.engine.deadline.remaining()?.min(MAX_TIMEOUT).as_millis().max(1) as u64,
            false => 0,
        };
        request.arg("TIMEOUT").arg(timeout);
        if self.schema.is_json {
            request.arg("DIALECT").arg(3);
        }
        self.connection.call(request)
    }

    /// Whether `text` has a term that is no stop word. The server drops stop words, so together with a filter such a
    /// text would match all that the filter matches.
    pub(super) fn has_terms(&mut self, text: &str) -> Result<bool> {
        let tree = self.ask(&mut self.request("FT.EXPLAIN", text))?;
        match (page::text(&tree), page::items(&tree)) {
            (Some(tree), _) => Ok(!matches!(tree.trim(), "<empty>" | "NULL")),
            // For a query without terms, 1.x sends the reply of a search that found nothing.
            (_, Some([redis::Value::Int(0)])) => Ok(false),
            _ => bail!("the reply to `FT.EXPLAIN` is not what RediSearch would send"),
        }
    }

    /// 1.x refuses a cursor for some queries that cannot match. Only `FT.SEARCH` tells that from a real fault.
    fn accept_if_nothing_matches(&mut self, error: anyhow::Error) -> Result<()> {
        if !self.connection.release.is_first_generation() || !is_refusal(&error) {
            return Err(error);
        }
        let reply = self.ask(self.request("FT.SEARCH", &self.query).arg(&["WITHSCORES", "NOCONTENT"]))?;
        if Page::of_search(&reply, false)?.total == 0 { Ok(()) } else { Err(error) }
    }

    /// Gives `take` each page of `aggregate`, to the cursor's end.
    pub(super) fn cursor(
        &mut self,
        mut aggregate: Cmd,
        mut take: impl FnMut(&[Column], &[Row]) -> Result<()>,
    ) -> Result<()> {
        aggregate.arg("WITHCURSOR").arg("COUNT").arg(PAGE).arg("MAXIDLE").arg(MAX_IDLE.as_millis() as u64);
        let mut reply = match self.ask(&mut aggregate) {
            Ok(reply) => reply,
            Err(error) => return self.accept_if_nothing_matches(error),
        };
        let index = &self.engine.own.endpoint.index;
        loop {
            let (page, cursor) = Page::of_cursor(&reply)?;
            let taken = page.and_then(|page| take(&self.columns, &page.rows));
            if cursor == 0 {
                return taken.and_then(|()| self.check_index_remains());
            }
            let mut read = cmd("FT.CURSOR");
            read.arg("READ").arg(index).arg(cursor).arg("COUNT").arg(PAGE);
            reply = taken.and_then(|()| self.connection.call(&read)).inspect_err(|_| self.release(cursor))?;
        }
    }

    /// 1.x ends a cursor as usual when its index is dropped. An index made anew numbers its documents from 1.
    fn check_index_remains(&mut self) -> Result<()> {
        if self.connection.release.is_first_generation() {
            let now = Schema::fetch(&mut self.connection, &self.engine.own.endpoint.index)?;
            ensure!(
                now.last_document >= self.schema.last_document,
                "the index was dropped and created again during the search"
            );
        }
        Ok(())
    }

    /// The search's own connection may be broken, or past its deadline. If this fails too, the cursor expires.
    fn release(&self, cursor: i64) {
        if let Ok(mut connection) = Connection::open(&self.engine.own.endpoint, Deadline::after(RELEASE_TIME)) {
            let _ = connection.call(cmd("FT.CURSOR").arg("DEL").arg(&self.engine.own.endpoint.index).arg(cursor));
        }
    }

    fn count(&mut self) -> Result<usize> {
        let mut count = 0;
        self.cursor(self.request("FT.AGGREGATE", &self.query), |_, rows| {
            count += rows.len();
            Ok(())
        })?;
        Ok(count)
    }

    /// Gives `take` the best `wanted` matches, and then longer lists, for as long as it returns how many more it wants.
    ///
    /// Each list starts from the best, since pages by offset would skip a match when an earlier one is deleted.
    pub(super) fn sorted(
        &mut self,
        wanted: usize,
        mut take: impl FnMut(&[Column], &[Row]) -> Result<usize>,
    ) -> Result<()> {
        let (release, mut limit) = (self.connection.release, wanted.min(MAX_SORTED));
        let names: Vec<String> = self.columns.iter().map(|column| column.name.clone()).filter(|n| n != KEY).collect();
        // On a timeout 1.x cuts both the rows and the total without a sign, but it never cuts a cursor.
        let counted = if release.is_first_generation() { self.count()? } else { 0 };
        loop {
            let mut request = self.request("FT.SEARCH", &self.query);
            request.arg("WITHSCORES").arg("LIMIT").arg(0).arg(limit);
            match names.len() {
                0 => request.arg("NOCONTENT"),
                count => request.arg("RETURN").arg(count).arg(&names),
            };
            let reply = self.ask(&mut request)?;
            let Page { total, rows } = Page::of_search(&reply, !names.is_empty())?;
            if release.is_first_generation() {
                // Matches that were deleted since the first count are missing from a second too.
                let is_whole = rows.len() == total.min(limit) && (total >= counted || total >= self.count()?);
                ensure!(is_whole, "{release} stopped before the last of {counted} matches: raise the module's TIMEOUT");
            }
            let wanted = take(&self.columns, &rows)?;
            if wanted == 0 || total <= limit {
                return Ok(());
            }
            ensure!(
                limit < MAX_SORTED,
                "`FT.SEARCH` gives at most {MAX_SORTED} of the {total} matches: narrow the query"
            );
            limit = limit.saturating_add(wanted.max(limit)).min(MAX_SORTED);
        }
    }
}
