//! `clickwit sql`: what ClickHouse needs to call a source.

use std::io::Write;
use std::path::Path;

use anyhow::Result;

use crate::config::Config;
use crate::udf::{sql, xml};

/// Print a source's SQL functions, or the XML of the executable functions that they call
#[derive(clap::Args)]
pub(super) struct Args {
    /// The name of a source in the configuration
    source: String,
    /// Print the XML, for a file named *_function.xml beside ClickHouse's configuration
    #[arg(long)]
    xml: bool,
    /// With --xml: keep clickwit's processes between queries even if the source lacks the key `clickhouse`
    #[arg(long, requires = "xml")]
    pool: bool,
    /// Print only a call of search_SOURCE for a WHERE clause, with the table's own column names
    #[arg(long, conflicts_with_all = ["xml", "cluster"])]
    call: bool,
    /// Create the functions ON CLUSTER
    #[arg(long, value_name = "NAME", conflicts_with = "xml")]
    cluster: Option<String>,
}

pub(super) fn run(args: Args, config: &Path) -> Result<()> {
    let config = Config::load(config)?;
    let source = config.source(&args.source)?;
    let mut out = std::io::stdout().lock();
    if args.call {
        return Ok(writeln!(out, "{}", sql::call(&source, "{query:String}"))?);
    }
    if args.xml {
        return Ok(out.write_all(xml::xml(&source, args.pool).as_bytes())?);
    }
    let (name, id_type, settings) = (&source.name, source.id_type().sql_type(), sql::table_function_settings(&source));
    let functions = sql::statements(&config, &source, None, args.cluster.as_deref())?;
    writeln!(out, "-- These functions call those that `clickwit sql {name} --xml` defines.")?;
    writeln!(out, "-- They read a view that `clickwit allow {name} USER` creates, and so does the table function:")?;
    writeln!(out, "--   executable('{} {name} --format Native', Native, 'id {id_type}',", sql::PROGRAM)?;
    writeln!(out, "--       (SELECT 'text', 0, clickwit_key_{name}()), {settings})")?;
    Ok(functions.iter().try_for_each(|statement| writeln!(out, "\n{statement};"))?)
}
