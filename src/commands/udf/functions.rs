//! The executable functions. A process answers the calls of one of them, for as long as ClickHouse keeps it.

use std::fs::File;
use std::io::BufReader;
use std::os::fd::AsFd;

use anyhow::anyhow;

use super::{Udf, admitted, is_trial, seal};
use crate::answer::{Host, Outcome};
use crate::deadline::Deadline;
use crate::engine::Highlighter;
use crate::filter::lookup::{Probe, SnapshotName, Snapshots};
use crate::follow::inserted;
use crate::id::write_text;
use crate::request::Collect;
use crate::udf::{Argument, Arguments, Executable};
use crate::wire::blocks::Reply;
use crate::wire::{self, array, input};

/// Unlike the standard library's own reader, this one tells whether it has read ahead.
fn open_input() -> std::io::Result<BufReader<File>> {
    Ok(BufReader::new(File::from(std::io::stdin().as_fd().try_clone_to_owned()?)))
}

impl Udf {
    pub(super) fn answer_arrays(&mut self, function: Executable) -> Outcome {
        let (mut stdin, mut arguments) = (open_input()?, Arguments::new(function));
        loop {
            if stdin.buffer().is_empty() {
                self.await_request(function, || {})?;
            }
            let Some(rows) = input::chunk_header(&mut stdin)? else { return Ok(()) };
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
    }

    pub(super) fn answer_blocks(&mut self, function: Executable) -> Outcome {
        if matches!(function, Executable::Has | Executable::Score | Executable::Inserted | Executable::Marks) {
            wire::widen_input();
        }
        let mut input = open_input()?;
        let empty = || (Arguments::new(function), Snapshots::new(), Vec::new());
        let (mut arguments, mut snapshots, mut results) = empty();
        loop {
            if input.buffer().is_empty() {
                self.await_request(function, || (arguments, snapshots, results) = empty())?;
            }
            if !arguments.read_block(&mut input)? {
                return Ok(());
            }
            match function {
                _ if arguments.rows() == 0 => {}
                _ if function.is_planned() => self.plan(function, &arguments)?,
                Executable::Set => self.send_set(&arguments)?,
                Executable::Inserted => self.search_inserted(&arguments)?,
                Executable::Marks => self.highlight(&arguments)?,
                _ => self.look_up(function, &arguments, &mut snapshots, &mut results)?,
            }
            self.subject = None;
        }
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

    fn highlight(&mut self, arguments: &Arguments) -> Outcome {
        let (config, source) = self.settings()?;
        arguments.check(&source)?;
        let search = admitted(&seal(&config, &source)?, arguments)?;
        self.subject = Some((search.query.clone(), 0));
        let search = source.checked(source.request(search, Collect::Ids, 0, None))?.search;
        let followed = source.follow.as_ref().map(|follow| [&follow.text[..], &follow.filters]);
        let mut highlighter = Highlighter::new(&source.engine, followed, &search, arguments.text(Argument::Column)?)?;
        let (words, mut results) = (arguments.number(Argument::Words) as usize, Vec::new());
        for text in arguments.strings(Argument::Text) {
            write_text(highlighter.html(&String::from_utf8_lossy(text), words).as_bytes(), &mut results);
        }
        self.pipe.limit(Deadline::after(source.timeout), source.timeout);
        Reply::new(&mut self.pipe, &Executable::Marks.return_type(&source)).send(arguments.rows(), &results)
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
