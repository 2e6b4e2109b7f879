//! The pooled functions behind `search_NAME` and `score_NAME`: one gives a ticket, and the others look rows up.

use std::fs::File;
use std::io::BufReader;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use byteorder::{ByteOrder, LE};

use super::Udf;
use crate::answer::ticket::{self, Origin, Ticket};
use crate::answer::{Host, Outcome};
use crate::clickhouse::blocks::{Arguments, Reply};
use crate::clickhouse::{self, sql};
use crate::config::Source;
use crate::deadline::Deadline;
use crate::id::{IdType, text_of};
use crate::lookup::{Probe, Snapshots};
use crate::request::{Delivery, Question, RequestKind};
use crate::window::Window;

/// A process that has had no request for this long closes its snapshots, which may have been evicted since.
const IDLE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Step {
    /// Describe the answer to a search
    Ticket,
    /// Tell whether each row is a match
    Has,
    /// Give each row's score
    Score,
    /// Do either for rows whose part of the answer this host does not have yet
    Fetch,
}

impl Udf {
    pub(super) fn answer_blocks(&mut self, step: Step) -> Outcome {
        if step != Step::Ticket {
            clickhouse::widen_input();
        }
        let mut input = BufReader::new(File::from(std::io::stdin().as_fd().try_clone_to_owned()?));
        let (mut arguments, mut snapshots, mut results) = (Arguments::default(), Snapshots::new(), Vec::new());
        loop {
            if input.buffer().is_empty() && !clickhouse::await_input(IDLE)? {
                (arguments, snapshots, results) = (Arguments::default(), Snapshots::new(), Vec::new());
            }
            if !arguments.read(&mut input)? {
                return Ok(());
            }
            match step {
                _ if arguments.rows == 0 => {}
                Step::Ticket => self.ticket(&arguments)?,
                _ => self.look_up(step, &arguments, &mut snapshots, &mut results)?,
            }
            self.request = None;
        }
    }

    /// The arguments are `query, since, until, fault, scored, query_id, time_limit`.
    fn ticket(&mut self, arguments: &Arguments) -> Outcome {
        if arguments.rows > 1 {
            return Err(anyhow!("the search and its time window must be constants, not columns").into());
        }
        if let Some(fault) =
            usize::from(arguments.column(3, "UInt8")?[0]).checked_sub(1).and_then(|at| sql::WINDOW_FAULTS.get(at))
        {
            return Err(anyhow!(*fault).into());
        }
        let text = |index| anyhow::Ok(String::from_utf8(text_of(arguments.column(index, "String")?).to_vec())?);
        let time = |index| arguments.column(index, "DateTime").map(LE::read_u32);
        let kind = if arguments.column(4, "UInt8")? == [0] { RequestKind::Ids } else { RequestKind::Scores };
        let query = text(0).context("the query is not valid UTF-8")?;
        let question = Question { query, fields: Vec::new(), window: Window::new(time(1)?, time(2)?)?, kind };

        let (config, source) = self.settings()?;
        let type_name = Ticket::type_name(&source);
        self.args.check_returns(&source, &type_name)?;
        let mut request = source.request(question, 0, self.args.max_age);
        request.delivery = Delivery::Ticket;
        let deadline = match Duration::from_secs(LE::read_u32(arguments.column(6, "UInt32")?).into()) {
            limit if !limit.is_zero() && limit < source.timeout => {
                Deadline::set_by("the query's `max_execution_time`", limit)
            }
            _ => Deadline::after(source.timeout),
        };
        let call = self.begin(&config, source, request, deadline)?;
        let mut reply = Reply::new(&mut self.pipe, &type_name);
        let ticket = ticket::for_query(&call, &text(5)?, &mut reply)?;
        reply.send(1, &ticket)
    }

    /// The arguments are `token, shard, id`, the sharding value if it is not the id, and to fetch, `earlier, origin`.
    fn look_up(
        &mut self,
        step: Step,
        arguments: &Arguments,
        snapshots: &mut Snapshots,
        results: &mut Vec<f32>,
    ) -> Outcome {
        let tokens = arguments.column(0, "UInt64")?;
        if tokens[8..] != tokens[..tokens.len() - 8] {
            return Err(anyhow!("the search and its time window must be constants, not columns").into());
        }
        let token = LE::read_u64(tokens);
        let snapshot =
            snapshots.open(token, || self.settings().map(|(config, source)| (Host::new(&config), source)))?;
        let (source, more) = (snapshot.source.clone(), if step == Step::Fetch { 2 } else { 0 });
        let probe = probe(arguments, &source, more)?;
        self.pipe.limit(Deadline::after(source.timeout), source.timeout);
        let mut reply = Reply::new(&mut self.pipe, if step == Step::Has { "Int8" } else { "Float32" });
        match step {
            Step::Has => {
                snapshot.find(RequestKind::Ids, &probe, results)?;
                let bytes: Vec<u8> = results.iter().map(|&result| result as i8 as u8).collect();
                return reply.send(probe.count, &bytes);
            }
            Step::Fetch => {
                let last = arguments.column_count() - 1;
                let origin = IdType::String.split(arguments.column(last, "String")?).find(|text| text.len() > 1);
                let earlier = arguments.column(last - 1, "Float32")?;
                // With `short_circuit_function_evaluation` off, blocks in which no row is missing come here too.
                if origin.is_none() && earlier.chunks(4).all(|result| LE::read_f32(result) >= 0.0) {
                    return reply.send(probe.count, earlier);
                }
                let origin = Origin::parse(text_of(origin.unwrap_or_default()), token)?;
                self.request = Some(source.request(origin.question.clone(), probe.shard.into(), None));
                snapshot.fetch(origin, &probe, results, &mut reply)?;
            }
            _ => snapshot.find(RequestKind::Scores, &probe, results)?,
        }
        reply.send(probe.count, bytemuck::cast_slice(results))
    }
}

/// The rows of a lookup, after which come so many `more` arguments.
fn probe<'a>(arguments: &'a Arguments, source: &Source, more: usize) -> Result<Probe<'a>> {
    let key_type = sql::key_type(source);
    ensure!(
        arguments.column_count() == 3 + usize::from(key_type.is_some()) + more,
        "the functions were made for another sharding key than this host's source `{}` has: `clickwit install` makes \
         them anew",
        source.name
    );
    let ids = arguments.column(2, &source.id_type().sql_type())?;
    let keys = key_type.map_or(Ok(ids), |key_type| arguments.column(3, &key_type.sql_type()))?;
    Ok(Probe { count: arguments.rows, ids, keys, shard: arguments.column(1, "UInt8")?[0] })
}
