//! `clickwit search`: the answer that ClickHouse would get, for a person.

use std::io::{BufWriter, StdoutLock, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::time::WindowArgs;
use crate::answer::{Call, Host, Outcome, Output, Stop};
use crate::deadline::Deadline;
use crate::query::SearchBox;
use crate::request::{Collect, Search};
use crate::rows::{Rows, Shape};

/// Print the ids that match a query, one to a line, as ClickHouse's TabSeparated does
#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    asked: QueryArgs,
    /// Only the ids that this ClickHouse shard gets; the first shard is 1, and 0 means all
    #[arg(long, value_name = "N", default_value_t = 0)]
    shard: u32,
    /// Only the best K matches, with rank and score
    #[arg(long, value_name = "K")]
    top: Option<u32>,
    /// Search again if the cached answer is older than this
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    max_age: Option<Duration>,
}

#[derive(clap::Args)]
pub(super) struct QueryArgs {
    /// The name of a source in the configuration
    pub(super) source: String,
    /// What to search for, in the syntax that the source's key `syntax` names
    #[arg(allow_hyphen_values = true)]
    query: String,
    /// Take the query as the text of a search box: words, "phrases", -word, field:value, AND, OR and NOT
    #[arg(long)]
    plain: bool,
    /// The same, but tolerate typos, and take the last word as begun
    #[arg(long, conflicts_with = "plain")]
    fuzzy: bool,
    #[command(flatten)]
    pub(super) window: WindowArgs,
}

impl QueryArgs {
    pub(super) fn text(&self) -> String {
        let kind = self.plain.then_some(SearchBox::Plain).or(self.fuzzy.then_some(SearchBox::Fuzzy));
        kind.map_or_else(|| self.query.clone(), |kind| kind.wrap(&self.query))
    }
}

pub(super) fn run(args: Args, config: &Path) -> Result<()> {
    let config = super::enter(config)?;
    let source = config.source(&args.asked.source)?;
    let search = Search::new(args.asked.text(), args.asked.window.window()?);
    let request = source.request(search, Collect::top_or_ids(args.top), args.shard, args.max_age);
    let deadline = Deadline::after(source.timeout);
    let call = Call::new(Host::new(&config), source.into(), request, deadline)?;
    let mut lines = Lines { out: BufWriter::with_capacity(1 << 16, std::io::stdout().lock()), shape: call.shape() };
    call.respond(&mut lines).map(drop).map_err(Stop::into_error)
}

struct Lines {
    out: BufWriter<StdoutLock<'static>>,
    shape: Shape,
}

impl Output for Lines {
    /// In a shell's pipeline, the ids before a failure would look like an answer.
    fn streams(&self) -> bool {
        false
    }

    fn rows(&mut self, rows: &Rows) -> Outcome {
        for row in self.shape.split(&rows.bytes) {
            let (id, ranking) = self.shape.fields(row);
            let id = self.shape.id_type().decode(id).to_string();
            let id = id.replace('\\', r"\\").replace('\t', r"\t").replace('\n', r"\n").replace('\r', r"\r");
            match ranking {
                Some((rank, score)) => writeln!(self.out, "{id}\t{rank}\t{score}"),
                None => writeln!(self.out, "{id}"),
            }?;
        }
        Ok(())
    }

    fn end(&mut self) -> Outcome {
        Ok(self.out.flush()?)
    }
}
