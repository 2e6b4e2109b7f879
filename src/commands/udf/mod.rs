//! `clickwit-udf`: requests from ClickHouse on stdin, answers on stdout.
//!
//! Whoever writes the SQL picks the arguments, so none of them names a path or an address, or lifts the need for a key.

mod functions;
mod idle;
mod planned;

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::Parser;

use crate::access::{Key, Seal, SecretFile};
use crate::answer::{Call, Host, Outcome, Output, Stop};
use crate::config::{Config, Source};
use crate::deadline::Deadline;
use crate::log::{self, Level, Record};
use crate::request::{Collect, MAX_QUERY, Request, Search};
use crate::udf::{Argument, Arguments, Executable, xml};
use crate::wire::input::{self, MAX_INPUT, Row};
use crate::wire::{Pipe, native, row_binary, signals};

/// Gives ClickHouse the ids that match a search.
///
/// ClickHouse runs this program as an executable table function or function. `clickwit sql` writes the SQL for it.
#[derive(Default, Parser)]
#[command(name = "clickwit-udf", version)]
pub(super) struct Args {
    /// A source of the configuration
    source: String,
    /// The format of both the request and the answer
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    /// Answer many requests with an array each, as an executable function
    #[arg(long)]
    function: bool,
    /// Take no cached answer that is older than this
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    max_age: Option<Duration>,
    /// Give the best K matches, as `id, rank, score`
    #[arg(long, value_name = "K")]
    top: Option<u32>,
    /// With --function: take K from a fifth field of each request
    #[arg(long, requires = "function", conflicts_with = "top")]
    ranked: bool,
    /// Answer blocks in Native, as one of the functions that `search_NAME` and `score_NAME` call
    #[arg(long, value_enum, conflicts_with_all = ["function", "top", "format"])]
    step: Option<Executable>,
    /// Refuse to answer unless this is the hash of the function's result type
    #[arg(long, value_name = "HASH")]
    returns: Option<u32>,
}

impl Args {
    fn is_table_function(&self) -> bool {
        !self.function && self.step.is_none()
    }

    fn check_returns(&self, source: &Source, function: Executable) -> Result<()> {
        ensure!(
            self.returns.is_none_or(|declared| declared == function.return_hash(source)),
            "the functions were made for another `id_type` or `cover` than this host's source `{}` has: `clickwit install` makes \
             them anew",
            source.name
        );
        Ok(())
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
enum Format {
    #[default]
    RowBinary,
    Native,
}

pub fn main() -> ExitCode {
    let mut udf = Udf { args: Args::default(), pipe: Pipe::open(), subject: None };
    match catch_unwind(AssertUnwindSafe(|| udf.run())).unwrap_or_else(|_| Err(anyhow!("a panic").into())) {
        // Older servers close the pipe under a LIMIT, and then want an exit code of 0.
        Ok(()) | Err(Stop::ReaderLeft) => ExitCode::SUCCESS,
        Err(stop) => udf.fail(&stop.into_error()),
    }
}

/// The secret, without which no function answers.
fn seal(config: &Config, source: &Source) -> Result<Seal> {
    config.bridges.check_closed(&source.name)?;
    SecretFile::of(config, &source.name).read()
}

/// The search that the arguments ask for, under the rule of the user whose key they have.
fn admitted(seal: &Seal, arguments: &Arguments) -> Result<Search> {
    let rule = Key::open(seal, arguments.bytes(Argument::Key))?.admit()?;
    Ok(Search { rule, ..arguments.search()? })
}

/// ClickHouse passes an empty key while it only works out the types of a view or a new table. The real call follows.
fn is_trial(arguments: &Arguments) -> bool {
    arguments.bytes(Argument::Key).is_empty()
}

/// A host that was given a source's XML but not its secret must refuse too, so the XML's usual places count.
fn is_installed(config: &Config, source: &Source) -> bool {
    let name = xml::file_name(&source.name);
    SecretFile::of(config, &source.name).exists()
        || Path::new(xml::STOCK_FOLDER).join(&name).exists()
        || std::env::current_exe().is_ok_and(|program| program.with_file_name(name).exists())
}

struct Udf {
    args: Args,
    pipe: Pipe,
    /// The query and the shard of the request that is being answered, for the log.
    subject: Option<(String, u32)>,
}

impl Udf {
    fn run(&mut self) -> Outcome {
        self.args = match Args::try_parse() {
            // ClickHouse would take the help for ids, so it goes to stderr as any other refusal does.
            Err(help) if !help.use_stderr() => {
                write!(std::io::stderr(), "{help}")?;
                return Err(anyhow!("no request was answered").into());
            }
            args => args.map_err(|error| anyhow!("{}", error.render().to_string().trim_start_matches("error: ")))?,
        };
        signals::announce_death(self.args.format == Format::RowBinary && self.args.is_table_function());
        if let Some(step) = self.args.step {
            return self.answer_blocks(step);
        }
        if self.args.function {
            if self.args.format != Format::RowBinary {
                return Err(anyhow!("`--function` speaks only RowBinary").into());
            }
            return self.answer_arrays(if self.args.ranked { Executable::Top } else { Executable::Ids });
        }
        let parse = match self.args.format {
            Format::RowBinary => input::row_binary,
            Format::Native => native::begin(&mut self.pipe, self.args.top.is_some()).map(|()| input::native)?,
        };
        let input = self.pipe.read_input(MAX_INPUT)?;
        if input.len() >= MAX_INPUT {
            return Err(anyhow!("the request is too long: the limit of a query is {} KiB", MAX_QUERY >> 10).into());
        }
        self.answer_table_function(parse(&input)?)
    }

    /// The configuration is read for each request, so that a pooled process follows its changes.
    fn settings(&self) -> Result<(Config, Arc<Source>)> {
        let config = super::enter(&Config::default_path())?;
        let source = config.source(&self.args.source)?.into();
        Ok((config, source))
    }

    fn begin(
        &mut self,
        config: &Config,
        source: &Arc<Source>,
        request: Request,
        deadline: Deadline,
    ) -> Result<Arc<Call>> {
        self.pipe.limit(deadline, config.limits.reader_timeout);
        self.subject = Some((request.search.query.clone(), request.shard));
        Call::new(Host::new(config), source.clone(), request, deadline)
    }

    fn answer_table_function(&mut self, Row { query, shard, window, key }: Row) -> Outcome {
        let (config, source) = self.settings()?;
        let mut search = Search::new(query, window);
        if !key.is_empty() || is_installed(&config, &source) {
            search.rule = Key::open(&seal(&config, &source)?, &key)?.admit()?;
        }
        let request = source.request(search, Collect::top_or_ids(self.args.top), shard, self.args.max_age);
        let call = self.begin(&config, &source, request, Deadline::after(source.timeout))?;
        let pipe = &mut self.pipe;
        match self.args.format {
            Format::RowBinary => call.respond(&mut row_binary::Writer::new(pipe, call.shape())),
            Format::Native => {
                let mut writer = native::Writer::new(pipe, call.shape());
                // The initiator of a distributed query starts one more process, for shard 0, and never reads it.
                if shard == 0 {
                    writer.await_reader()?;
                }
                call.respond(&mut writer)
            }
        }
        .map(drop)
    }

    /// Logs `error` for the DBA, and gives the message for ClickHouse's user.
    fn report(&self, error: &anyhow::Error) -> String {
        let message = log::describe(error);
        if !log::is_open() && super::enter(&Config::default_path()).is_err() {
            log::open(&Config::log_file_of_faulty(&Config::default_path()));
        }
        Record::new(Level::Error, message.clone())
            .about(&self.args.source, self.subject.as_ref().map(|(query, shard)| (&query[..], *shard)))
            .write();
        format!("clickwit: {message}")
    }

    /// Fails the query in whichever way the output's format allows.
    fn fail(&mut self, error: &anyhow::Error) -> ExitCode {
        let message = self.report(error);
        // If either fails, nobody is left to tell.
        let _ = std::io::stderr().write_all(format!("{message}\n").as_bytes());
        let _ = match self.args.format {
            _ if !self.args.is_table_function() => Ok(()),
            Format::RowBinary => row_binary::fail(&mut self.pipe),
            Format::Native => native::fail(&mut self.pipe, &message),
        };
        ExitCode::FAILURE
    }
}
