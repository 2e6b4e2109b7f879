//! `clickwit doctor`: checks the chain from the configuration to the rows, and says how to mend what is broken.

mod host;
mod nodes;
mod report;
mod rows;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use self::report::Report;
use super::install::Account;
use super::owner::SERVICE_USER;
use crate::bridge::Bridges;
use crate::clickhouse::server::{DEFAULT_URL, Login, Server, URL_VARIABLE};
use crate::clickhouse::table::Table;
use crate::config::{Config, Source};
use crate::deadline::Deadline;

const ENGINE_TIMEOUT: Duration = Duration::from_secs(60);

/// Check the configuration, the cache, the engine, the bridges, each node, and where the rows lie
#[derive(clap::Args)]
pub(super) struct Args {
    /// All sources if none is given
    #[arg(value_name = "SOURCE")]
    sources: Vec<String>,
    /// The HTTP address of any node of the cluster
    #[arg(long, value_name = "URL", env = URL_VARIABLE, hide_env_values = true, default_value = DEFAULT_URL)]
    clickhouse: String,
    /// Leave ClickHouse out, as on a bridge's host
    #[arg(long, conflicts_with = "query")]
    local: bool,
    /// A search that matches some rows, to prove that each shard gets the ids of its own
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    query: Option<String>,
    /// How many rows of each data part are tested for their placement
    #[arg(long, value_name = "ROWS", default_value = "100000")]
    sample: std::num::NonZeroU64,
    /// The system user that must be able to use the cache [default: clickhouse, unless --local]
    #[arg(long)]
    user: Option<String>,
    #[command(flatten)]
    login: Login,
}

pub(super) fn run(args: Args, config: &Path) -> Result<()> {
    // Both come first, while root is still root and can read a password.
    let server = (!args.local).then(|| Server::new(&args.clickhouse, &args.login)).transpose()?;
    let account = match &args.user {
        Some(user) => Some(Account::named(user)?),
        None => Account::named(SERVICE_USER).ok().filter(|_| !args.local),
    };
    let report = &Report::default();
    let mend = "correct the file, or write one with `clickwit init`";
    let Some(config) = &report.need("configuration", mend, Config::load(config)) else { return report.verdict() };
    host::check(report, config, account.as_ref());

    let server = server.filter(|server| {
        let version = server.one::<String>("SELECT version()").map(|version| format!("{version} at {}", server.url));
        report.check("ClickHouse", "give a node's HTTP address with `--clickhouse`, and `--clickhouse-user`", version)
    });
    let all: Vec<String> = config.source_names().map(str::to_owned).collect();
    if all.is_empty() {
        report.fault("sources", "there is none", "add one with `clickwit init`");
    }
    for name in if args.sources.is_empty() { &all } else { &args.sources } {
        report.heading(name);
        if let Some(source) = report.need("source", "correct it", config.source(name)) {
            check_engine(report, config, &source);
            server.as_ref().inspect(|server| check_cluster(report, server, config, &source, &args));
        }
    }
    host::show_failures(report, config);
    report.verdict()
}

fn check_engine(report: &Report, config: &Config, source: &Source) {
    match Bridges::of(config) {
        // With bridges, this host never asks the engine, and need not reach it.
        Some(bridges) => bridges.urls().iter().for_each(|url| {
            let found = bridges.check(url, source).map(|engine| format!("{url} reaches {engine}"));
            let mend = "start `clickwit serve` there, with the same source and token as here";
            report.check("bridge", mend, found.with_context(|| url.to_string()));
        }),
        None => {
            let mend = "start the engine, or correct the source's address, index, credentials or id";
            report.check("engine", mend, describe_engine(source));
        }
    }
}

/// What the engine is, if it can deliver the source's ids. With a searcher per shard, each must.
pub(super) fn describe_engine(source: &Source) -> Result<String> {
    let searchers = if source.engine.is_per_shard() { source.weights.len() as u32 } else { 1 };
    let mut found = Vec::new();
    for shard in 1..=searchers {
        let settings = source.engine.for_shard(shard);
        let engine = settings.connect(Deadline::after(source.timeout.min(ENGINE_TIMEOUT)))?.describe()?;
        let (id, mapping) = (&settings.id, &engine.id_mapping);
        let fitting: Vec<_> = engine.id_types.iter().map(ToString::to_string).collect();
        ensure!(
            engine.id_types.contains(&id.id_type),
            "the engine holds `{}` as {mapping}, which can be a {} in ClickHouse, but not a {}",
            id.name,
            fitting.join(" or "),
            id.id_type
        );
        found.push(format!("{}, with `{}` as {mapping}", engine.version, id.name));
    }
    found.dedup();
    Ok(found.join("; "))
}

fn check_cluster(report: &Report, server: &Server, config: &Config, source: &Source, args: &Args) {
    let table = match &source.table {
        Some(name) => report.need("table", "correct the source's `table`", Table::read(server, name)),
        None => {
            let advice = "set `table` to the Distributed table";
            report.warn("table", "it is not named, so only one node is checked, and no key, weight or row", advice);
            None
        }
    };
    let nodes = nodes::Nodes { server, cluster: table.as_ref().map(|table| &table.cluster[..]) };
    let answers = nodes.check(report, config, source, args.query.as_deref());
    let Some(table) = &table else { return };
    let rows = rows::Rows { nodes: &nodes, source, table };
    if rows.check(report, args.sample.get()) && answers {
        rows.check_search(report, args.query.as_deref());
    }
    rows.warn_of_other_tables(report);
}
