//! The two programs' commands.

mod allow;
mod cache;
mod count;
mod doctor;
mod explain;
mod follow;
mod index;
mod init;
mod install;
mod manuals;
mod owner;
mod page;
mod search;
mod serve;
mod sql;
mod time;
mod udf;
mod views;
mod warm;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

pub use self::udf::main as udf_main;
use crate::config::Config;
use crate::{log, secret};

/// Full-text search for ClickHouse, with misspelt words, phrases and ranking in SQL.
///
/// A source is a [source.NAME] section of the configuration: one search index, and the table whose rows it finds.
/// Begin with `clickwit init`, which writes one, and `clickwit install`, which gives ClickHouse its SQL functions.
#[derive(Parser)]
#[command(name = "clickwit", version)]
struct Cli {
    /// The configuration file [default: $CLICKWIT_CONFIG, else /etc/clickwit/clickwit.toml]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Search(search::Args),
    Count(count::Args),
    /// Print the newest rows that match a query
    Newest(page::Args),
    /// Print the rows that match a query best, with their scores
    Best(page::Args),
    Warm(warm::Args),
    Cache(cache::Args),
    Serve(serve::Args),
    Explain(explain::Args),
    Follow(follow::Args),
    Index(index::Args),
    Init(init::Args),
    Install(install::Args),
    Allow(allow::Args),
    Doctor(doctor::Args),
    Sql(sql::Args),
    #[command(hide = true)]
    Manuals(manuals::Args),
}

pub fn cli_main() -> ExitCode {
    let cli = Cli::parse();
    let config = &cli.config.unwrap_or_else(Config::default_path);
    let result = match cli.command {
        Command::Search(args) => search::run(args, config),
        Command::Count(args) => count::run(args, config),
        Command::Newest(args) => page::run(args, true, config),
        Command::Best(args) => page::run(args, false, config),
        Command::Warm(args) => warm::run(args, config),
        Command::Cache(args) => cache::run(args, config),
        Command::Serve(args) => serve::run(args, config),
        Command::Explain(args) => explain::run(args, config),
        Command::Follow(args) => follow::run(args, config),
        Command::Index(args) => index::run(args, config),
        Command::Init(args) => init::run(args, config),
        Command::Install(args) => install::run(args, config),
        Command::Allow(args) => allow::run(args, config),
        Command::Doctor(args) => doctor::run(args, config),
        Command::Manuals(args) => manuals::run(args),
        Command::Sql(args) => sql::run(args, config),
    };
    let is_closed_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match result {
        // A closed stdout, as under `| head`, is no failure. Any other broken pipe has a context as its outermost
        // error.
        Err(error) if !error.chain().next().and_then(|top| top.downcast_ref()).is_some_and(is_closed_pipe) => {
            let _ = writeln!(io::stderr(), "clickwit: {}", secret::redact(&format!("{error:#}")));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Loads the configuration for a command that uses the cache, becomes the cache's owner, and opens the log.
fn enter(path: &Path) -> Result<Config> {
    let config = Config::load(path)?;
    owner::adopt(&config.cache.dir)?;
    log::open(&config.log_file);
    Ok(config)
}
