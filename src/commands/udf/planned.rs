//! The functions that answer a search with one tuple: summaries, counts, pages and suggestions.
//!
//! A failure is a field of that tuple, so that its cause comes first in ClickHouse's message.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

use super::{Udf, admitted, is_trial, seal};
use crate::access::Seal;
use crate::answer::{Answer, Call, Outcome, Page, Stop, Summary};
use crate::cache::PinNames;
use crate::config::{Config, Source};
use crate::deadline::Deadline;
use crate::engine::{Counts, Group};
use crate::filter;
use crate::filter::lookup::SnapshotName;
use crate::request::{Collect, Grouping};
use crate::udf::tables::{self, Leaf};
use crate::udf::{Argument, Arguments, Cursor, Executable, IN_MUTATION, MAX_ROWS, NO_SEARCH};
use crate::wire::blocks::Reply;

/// One call of such a function.
struct Asked<'a> {
    arguments: &'a Arguments,
    config: &'a Config,
    seal: Seal,
    source: &'a Arc<Source>,
}

impl Udf {
    pub(super) fn plan(&mut self, function: Executable, arguments: &Arguments) -> Outcome {
        let (config, source) = &self.settings()?;
        self.args.check_returns(source, function)?;
        arguments.check(source)?;
        if arguments.rows() > 1 {
            return Err(anyhow!("the search and its time window must be constants, not columns").into());
        }
        // A tuple that tells nothing fails any query that runs with it.
        let blank = |error: &str| match function {
            Executable::Counts | Executable::Suggestions => tables::encode_counts(None, error),
            Executable::Page => tables::encode_page(source, None, error),
            _ => filter::encode_summary(source, &Summary::default(), "", error),
        };
        let encoded = match self.tuple(function, arguments, config, source) {
            Ok(Some(encoded)) => encoded,
            Ok(None) => blank("")?,
            Err(Stop::ReaderLeft) => return Err(Stop::ReaderLeft),
            Err(stop) => blank(&self.report(&stop.into_error()))?,
        };
        self.pipe.limit(Deadline::after(source.timeout), source.timeout);
        Reply::new(&mut self.pipe, &function.return_type(source)).send(1, &encoded)
    }

    /// `None` if ClickHouse only works out types.
    fn tuple(
        &mut self,
        function: Executable,
        arguments: &Arguments,
        config: &Config,
        source: &Arc<Source>,
    ) -> Outcome<Option<Vec<u8>>> {
        arguments.check_window()?;
        if function == Executable::Summary && arguments.number(Argument::Scored) == NO_SEARCH {
            return Ok(Some(filter::encode_summary(source, &Summary::admitting_all(), "", "")?));
        }
        if arguments.text(Argument::QueryId)?.starts_with('@') {
            return Err(anyhow!(IN_MUTATION).into());
        }
        if function == Executable::Summary && is_trial(arguments) {
            return Ok(None);
        }
        let asked = &Asked { arguments, config, seal: seal(config, source)?, source };
        match function {
            Executable::Counts => self.counts(asked),
            Executable::Page => self.page(asked),
            Executable::Suggestions => self.suggestions(asked),
            _ => self.summary(asked),
        }
        .map(Some)
    }

    fn summary(&mut self, asked: &Asked) -> Outcome<Vec<u8>> {
        let (call, answer, is_pinned) =
            self.ask(asked, Collect::Summary { scored: asked.arguments.number(Argument::Scored) != 0 })?;
        // Without a cache to hold it in, the summary must be the same whatever the answer is.
        let summary = if is_pinned { Summary::read(&answer)? } else { Summary::default() };
        let snapshot = SnapshotName {
            search: call.request().search.clone(),
            answer: is_pinned.then_some((answer.meta.digest, answer.stamp.checked)),
            query_id: (!is_pinned).then(|| asked.arguments.text(Argument::QueryId)).transpose()?.map(str::to_owned),
        };
        Ok(filter::encode_summary(asked.source, &summary, &snapshot.sealed(&asked.seal)?, "")?)
    }

    fn counts(&mut self, asked: &Asked) -> Outcome<Vec<u8>> {
        let grouping = Grouping::new(asked.arguments.text(Argument::By)?, asked.arguments.number(Argument::Seconds))?;
        let (_, answer, _) = self.ask(asked, Collect::Counts(grouping))?;
        Ok(tables::encode_counts(Some(Counts::read(&answer)?.groups()), "")?)
    }

    fn suggestions(&mut self, asked: &Asked) -> Outcome<Vec<u8>> {
        let texts: Vec<(String, u64)> = serde_json::from_slice(self.ask(asked, Collect::Suggestions)?.1.table())?;
        let groups = texts.into_iter().map(|(text, count)| (Group(None, vec![Some(text)]), count));
        Ok(tables::encode_counts(Some(groups.collect()), "")?)
    }

    fn page(&mut self, asked: &Asked) -> Outcome<Vec<u8>> {
        let number = |argument| asked.arguments.number(argument);
        let cursor = Cursor::read(asked.arguments.text(Argument::After)?, number(Argument::Newest) != 0)?;
        let count =
            checked_rows(number(Argument::Top))?.saturating_add(number(Argument::Spare)).saturating_add(cursor.len());
        let mut page = Page::read(&self.ask(asked, Collect::Page(cursor.order, count))?.1)?;
        let has_more = page.hits.len() == count as usize;
        page.hits.retain(|hit| cursor.is_left(hit));
        let leaf = Leaf { page, cursor, has_more, is_paged: number(Argument::Paged) != 0 };
        let if_short = format!(
            "clickwit: the page cannot be filled, since this query sees no row for too many of the first {count} matches. \
             Remove documents without a row from the index, or narrow the search. If rows were changing, try again, and if \
             the query reads the table elsewhere too, set enable_shared_storage_snapshot_in_query = 0"
        );
        Ok(tables::encode_page(asked.source, Some(leaf), if has_more { &if_short } else { "" })?)
    }

    /// A query may ask several times, as when it reads a view. It is held to the first answer that it was given, if the cache
    /// can do that, which the last value says.
    fn ask(
        &mut self,
        &Asked { arguments, config, ref seal, source }: &Asked,
        collect: Collect,
    ) -> Outcome<(Arc<Call>, Answer, bool)> {
        let request = source.request(admitted(seal, arguments)?, collect, 0, self.args.max_age);
        let deadline = match Duration::from_secs(arguments.number(Argument::TimeLimit).into()) {
            limit if !limit.is_zero() && limit < source.timeout => {
                Deadline::set_by("the query's `max_execution_time`", limit)
            }
            _ => Deadline::after(source.timeout),
        };
        let call = self.begin(config, source, request, deadline)?;
        let unique = arguments.text(Argument::QueryId)?;
        // An id that a client chose is often used again, but one that ClickHouse made is a UUID.
        let shared = unique.split('@').next().filter(|id| id.parse::<uuid::Uuid>().is_ok());
        let (answer, is_pinned) =
            call.respond_pinned(&PinNames { unique, shared }, &mut Reply::new(&mut self.pipe, ""))?;
        Ok((call, answer, is_pinned))
    }
}

fn checked_rows(k: u32) -> Result<u32> {
    ensure!((1..=MAX_ROWS).contains(&k), "`k` must be from 1 to {MAX_ROWS}, not {k}");
    Ok(k)
}
