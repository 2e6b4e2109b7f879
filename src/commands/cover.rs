//! `clickwit cover`: what the engine says of where a search's matches lie, without the cache or ClickHouse.

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::time::WindowArgs;
use crate::config::Config;
use crate::deadline::Deadline;
use crate::engine::{Cell, Cover, CoverRequest, CoverTime, Field, Search};

/// Print the combinations of field values that a query's matches have, each with its range of times, as JSON arrays
#[derive(clap::Args)]
pub(super) struct Args {
    /// The name of a source in the configuration
    source: String,
    /// Without a query, only check that the engine keeps the fields' values exactly
    #[arg(allow_hyphen_values = true)]
    query: Option<String>,
    /// A field of the engine, and its column's type in ClickHouse
    #[arg(long = "field", value_name = "NAME:TYPE", value_parser = field)]
    fields: Vec<Field>,
    /// The engine's field with the time
    #[arg(long, value_name = "NAME")]
    time: Option<String>,
    /// For a time that the engine holds as an integer, how many of its units make a second
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(i64).range(1..))]
    ticks_per_second: i64,
    /// The most combinations to print
    #[arg(long, value_name = "N", default_value = "1000")]
    limit: NonZeroUsize,
    #[command(flatten)]
    window: WindowArgs,
}

fn field(text: &str) -> Result<Field> {
    let (name, id_type) = text.split_once(':').context("it needs a colon between the name and the type")?;
    Ok(Field { name: name.to_owned(), id_type: id_type.parse()? })
}

pub(super) fn run(args: Args, config: &Path) -> Result<()> {
    let source = Config::load(config)?.source(&args.source)?;
    let time = args.time.map(|name| CoverTime { name, ticks_per_second: args.ticks_per_second });
    let request = CoverRequest { fields: &args.fields, time: time.as_ref(), limit: args.limit.get() };
    let engine = source.engine.connect(Deadline::after(source.timeout))?;
    let Some(query) = &args.query else { return engine.check_cover(&request) };
    let cells = match engine
        .cover(&Search { query, fields: &[], window: args.window.window()?, step: None }, &request)?
    {
        Cover::Cells(cells) => cells,
        Cover::TooMany => bail!("the matches have more than {} combinations of values: raise `--limit`", args.limit),
        Cover::Unproved(cause) => bail!("the engine cannot tell where all matches lie: {cause}"),
    };
    let mut out = std::io::stdout().lock();
    for Cell { values, seconds } in cells {
        let values = args.fields.iter().zip(&values).map(|(field, value)| field.id_type.decode(value).to_string());
        let seconds = seconds.map(|seconds| seconds.into_inner());
        writeln!(out, "{}", serde_json::json!([values.collect::<Vec<_>>(), seconds]))?;
    }
    Ok(())
}
