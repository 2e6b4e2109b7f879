//! `clickwit doctor`: checks the chain from the configuration to the rows, and says how to mend what is broken.

mod cover;
mod engine;
mod follow;
mod host;
mod keys;
mod lag;
mod nodes;
mod placement;
mod report;
mod rows;
mod search;
mod views;

use std::path::Path;

use anyhow::Result;

pub(super) use self::cover::{refuse_wrong_covers, test_on_rows};
pub(super) use self::engine::{describe as describe_engine, describe_within as describe_engine_within};
use self::report::Report;
use super::owner::{Account, SERVICE_USER};
use crate::clickhouse::server::{DEFAULT_URL, Login, Server, URL_VARIABLE};
use crate::clickhouse::table::Table;
use crate::config::{Config, Source};

/// Check the whole set-up, from the configuration to each node's rows, and say how to fix each fault
#[derive(clap::Args)]
pub(super) struct Args {
    /// The sources to check [default: all]
    #[arg(value_name = "SOURCE")]
    sources: Vec<String>,
    /// The HTTP address of any node of the cluster
    #[arg(long, value_name = "URL", env = URL_VARIABLE, hide_env_values = true, default_value = DEFAULT_URL)]
    clickhouse: String,
    /// Skip the checks that need ClickHouse, as on a host that only runs `clickwit serve`
    #[arg(long)]
    local: bool,
    /// A search that matches some rows, to test that the engine finds them and that no shard loses any
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    query: Option<String>,
    /// How many rows of each data part are tested for being on the right shard
    #[arg(long, value_name = "ROWS", default_value = "100000")]
    sample: std::num::NonZeroU64,
    /// The system user that must be able to use the cache [default: clickhouse, unless --local]
    #[arg(long)]
    user: Option<String>,
    #[command(flatten)]
    login: Login,
}

pub(super) fn run(args: Args, config: &Path) -> Result<()> {
    // The password is read first, because `host::check` gives up root's rights.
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
        report.fault("sources", "the configuration has no source", "add one with `clickwit init`");
    }
    for name in if args.sources.is_empty() { &all } else { &args.sources } {
        report.heading(name);
        if let Some(source) = report.need(
            "source",
            "correct its section of the configuration, or add it with `clickwit init`",
            config.source(name),
        ) {
            let query = engine::check(report, config, &source, args.query.as_deref());
            server.as_ref().inspect(|server| check_cluster(report, server, config, &source, query, &args));
        }
    }
    host::show_failures(report, config);
    report.verdict()
}

/// `query` is a search that works on this host, if one does.
fn check_cluster(report: &Report, server: &Server, config: &Config, source: &Source, query: Option<&str>, args: &Args) {
    let table = match &source.table {
        Some(name) => report.need("table", "correct the source's `table`", Table::read(server, name)),
        None => {
            let advice = "set `table` to the Distributed table";
            report.warn(
                "table",
                "it is not named in the source, so only one node is checked, and the sharding is not",
                advice,
            );
            None
        }
    };
    let nodes = nodes::Nodes { server, cluster: table.as_ref().and_then(|table| table.cluster.as_deref()) };
    let answers = nodes.check(report, config, source, query);
    views::check(report, &nodes, source);
    keys::check(report, &nodes, config, source);
    if answers && query.is_some() {
        placement::check(report, &nodes, config, source);
    }
    let Some(table) = &table else { return };
    follow::check(report, server, source, table);
    let rows = rows::Rows { nodes: &nodes, source, table };
    if rows.check(report, args.sample.get()) && answers && query.is_some() {
        search::check(report, server, source, table, args.query.as_deref());
    }
}
