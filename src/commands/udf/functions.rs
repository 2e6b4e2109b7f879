//! The executable functions. A process answers the calls of one of them, for as long as ClickHouse keeps it.

use std::fs::File;
use std::io::BufReader;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::{Udf, seal};
use crate::access::{Key, Seal};
use crate::answer::{Host, Outcome, Stop, Summary};
use crate::cache::PinNames;
use crate::config::{Config, Source};
use crate::deadline::Deadline;
use crate::filter;
use crate::filter::lookup::{Probe, SnapshotName, Snapshots};
use crate::follow::inserted;
use crate::request::{Collect, Search};
use crate::udf::{Argument, Arguments, Executable, IN_MUTATION, NO_SEARCH};
use crate::wire::blocks::Reply;
use crate::wire::{self, array, input};

/// A process that has had no request for this long closes its snapshots, which may have been evicted since.
const IDLE: Duration = Duration::from_secs(10);

/// The search that the arguments ask for, under the rule of the user whose key they have.
fn admitted(seal: &Seal, arguments: &Arguments) -> Result<Search> {
    let rule = Key::open(seal, arguments.bytes(Argument::Key))?.admit()?;
    Ok(Search { rule, ..arguments.search()? })
}

/// ClickHouse passes an empty key while it only works out the types of a view or a new table. The real call follows.
fn is_trial(arguments: &Arguments) -> bool {
    arguments.bytes(Argument::Key).is_empty()
}

impl Udf {
    pub(super) fn answer_arrays(&mut self, function: Executable) -> Outcome {
        let (mut stdin, mut arguments) = (std::io::stdin().lock(), Arguments::new(function));
        while let Some(rows) = input::chunk_header(&mut stdin)? {
            for _ in 0..rows {
                arguments.read_row(&mut stdin)?;
                let top = if self.args.ranked { Some(arguments.number(Argument::Top)) } else { self.args.top };
                let (config, source) = self.settings()?;
                self.args.check_returns(&source, if top.is_some() { Executable::Top } else { Executable::Ids })?;
                if is_trial(&arguments) {
                    self.pipe.limit(Deadline::after(source.timeout), source.timeout);
                    array::Writer(&mut self.pipe).empty()?;
                    continue;
                }
                let (search, shard) =
                    (admitted(&seal(&config, &source)?, &arguments)?, arguments.number(Argument::Shard));
                let request = source.request(search, Collect::top_or_ids(top), shard, self.args.max_age);
                let call = self.begin(&config, &source, request, Deadline::after(source.timeout))?;
                call.respond(&mut array::Writer(&mut self.pipe))?;
                self.subject = None;
            }
        }
        Ok(())
    }

    pub(super) fn answer_blocks(&mut self, function: Executable) -> Outcome {
        if matches!(function, Executable::Has | Executable::Score | Executable::Inserted) {
            wire::widen_input();
        }
        let mut input = BufReader::new(File::from(std::io::stdin().as_fd().try_clone_to_owned()?));
        let empty = || (Arguments::new(function), Snapshots::new(), Vec::new());
        let (mut arguments, mut snapshots, mut results) = empty();
        loop {
            if input.buffer().is_empty() && !wire::await_input(IDLE)? {
                (arguments, snapshots, results) = empty();
            }
            if !arguments.read_block(&mut input)? {
                return Ok(());
            }
            match function {
                _ if arguments.rows() == 0 => {}
                Executable::Summary => self.summarize(&arguments)?,
                Executable::Set => self.send_set(&arguments)?,
                Executable::Inserted => self.search_inserted(&arguments)?,
                _ => self.look_up(function, &arguments, &mut snapshots, &mut results)?,
            }
            self.subject = None;
        }
    }

    fn summarize(&mut self, arguments: &Arguments) -> Outcome {
        let (config, source) = self.settings()?;
        self.args.check_returns(&source, Executable::Summary)?;
        arguments.check(&source)?;
        if arguments.rows() > 1 {
            return Err(anyhow!("the search and its time window must be constants, not columns").into());
        }
        let encoded = match self.summary(arguments, &config, &source) {
            Ok((summary, snapshot)) => filter::encode_summary(&source, &summary, &snapshot, "")?,
            Err(Stop::ReaderLeft) => return Err(Stop::ReaderLeft),
            Err(stop) => filter::encode_summary(&source, &Summary::default(), "", &self.report(&stop.into_error()))?,
        };
        self.pipe.limit(Deadline::after(source.timeout), source.timeout);
        Reply::new(&mut self.pipe, &Executable::Summary.return_type(&source)).send(1, &encoded)
    }

    fn summary(&mut self, arguments: &Arguments, config: &Config, source: &Arc<Source>) -> Outcome<(Summary, String)> {
        arguments.check_window()?;
        if arguments.number(Argument::Scored) == NO_SEARCH {
            return Ok((Summary::admitting_all(), String::new()));
        }
        if arguments.text(Argument::QueryId)?.starts_with('@') {
            return Err(anyhow!(IN_MUTATION).into());
        }
        // This summary tells nothing, and fails any query that runs with it.
        if is_trial(arguments) {
            return Ok(Default::default());
        }
        let collect = Collect::Summary { scored: arguments.number(Argument::Scored) != 0 };
        let seal = seal(config, source)?;
        let request = source.request(admitted(&seal, arguments)?, collect, 0, self.args.max_age);
        let deadline = match Duration::from_secs(arguments.number(Argument::TimeLimit).into()) {
            limit if !limit.is_zero() && limit < source.timeout => {
                Deadline::set_by("the query's `max_execution_time`", limit)
            }
            _ => Deadline::after(source.timeout),
        };
        let call = self.begin(config, source, request, deadline)?;
        let mut reply = Reply::new(&mut self.pipe, "");

        // A query may ask several times, as when it reads a view. It is held to the first summary that it was given.
        let (query_id, search) = (arguments.text(Argument::QueryId)?, call.request().search.clone());
        // An id that a client chose is often used again, but one that ClickHouse made is a UUID.
        let shared = query_id.split('@').next().filter(|id| id.parse::<uuid::Uuid>().is_ok());
        let (summary, answer) = match call.respond_pinned(&PinNames { unique: query_id, shared }, &mut reply)? {
            Some(answer) => (Summary::read(&answer)?, Some((answer.meta.digest, answer.stamp.checked))),
            // Without a cache to hold it in, the summary must be the same whatever the answer is.
            None => (Summary::default(), None),
        };
        let snapshot = SnapshotName { search, answer, query_id: answer.is_none().then(|| query_id.to_owned()) };
        Ok((summary, snapshot.sealed(&seal)?))
    }

    fn send_set(&mut self, arguments: &Arguments) -> Outcome {
        let (config, source) = self.settings()?;
        self.args.check_returns(&source, Executable::Set)?;
        arguments.check(&source)?;
        let return_type = Executable::Set.return_type(&source);
        let name = match (arguments.rows(), arguments.bytes(Argument::Snapshot)) {
            // Old servers build the set even where the summary lists the ids, and the condition does not use it.
            (1, []) => return Reply::new(&mut self.pipe, &return_type).send_array(&[]),
            (1, text) => SnapshotName::read(&seal(&config, &source)?, text)?,
            _ => return Err(anyhow!("the search and its time window must be constants, not columns").into()),
        };
        let call =
            self.begin(&config, &source, name.request(&source, Collect::Ids, 0), Deadline::after(source.timeout))?;
        let mut reply = Reply::new(&mut self.pipe, &return_type);
        let answer = call.cached().map_or_else(|| call.respond(&mut reply), Ok)?;
        reply.send_array(&answer.rows)
    }

    fn search_inserted(&mut self, arguments: &Arguments) -> Outcome {
        let (_, source) = self.settings()?;
        arguments.check(&source)?;
        arguments.check_window()?;
        let (search, rows) = (arguments.search()?, Vec::from_iter(arguments.strings(Argument::Row)));
        self.subject = Some((search.query.clone(), 0));
        let results = inserted::matches(&source, &search, arguments.text(Argument::Header)?, &rows)?;
        self.pipe.limit(Deadline::after(source.timeout), source.timeout);
        Reply::new(&mut self.pipe, &Executable::Inserted.return_type(&source)).send(rows.len(), &results)
    }

    fn look_up(
        &mut self,
        function: Executable,
        arguments: &Arguments,
        snapshots: &mut Snapshots,
        results: &mut Vec<f32>,
    ) -> Outcome {
        let settings =
            || self.settings().and_then(|(config, source)| Ok((seal(&config, &source)?, Host::new(&config), source)));
        let snapshot = snapshots.open(arguments.bytes(Argument::Snapshot), settings)?;
        let source = snapshot.source.clone();
        arguments.check(&source)?;
        let (count, shard) = (arguments.rows(), arguments.number(Argument::RowShard) as u8);
        let probe = Probe { count, ids: arguments.values(Argument::Id), shard };
        self.subject = Some((snapshot.name.search.query.clone(), shard.into()));
        self.pipe.limit(Deadline::after(source.timeout), source.timeout);
        let return_type = function.return_type(&source);
        let mut reply = Reply::new(&mut self.pipe, &return_type);
        snapshot.look_up(&Collect::scores_or_ids(function == Executable::Score), &probe, results, &mut reply)?;
        match function {
            Executable::Score => reply.send(count, bytemuck::cast_slice(results)),
            _ => reply.send(count, &Vec::from_iter(results.iter().map(|&result| result as u8))),
        }
    }
}
