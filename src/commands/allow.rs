//! `clickwit allow`: changes who may search a source.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;

use super::install::{Files, Keys};
use super::owner::{Account, SERVICE_USER};
use crate::access::grants::Grants;
use crate::clickhouse::server::{DEFAULT_URL, Login, Server, URL_VARIABLE};
use crate::clickhouse::sql::literal;
use crate::clickhouse::table::Table;
use crate::config::{Config, Source};
use crate::deadline::Deadline;
use crate::query::{Rule, SearchBox};
use crate::request::{Collect, Search};

/// Let ClickHouse users search a source, or list those who may
#[derive(clap::Args)]
pub(super) struct Args {
    /// The name of a source in the configuration
    source: String,
    /// ClickHouse users, not roles; what they were allowed before is replaced
    #[arg(value_name = "USER")]
    users: Vec<String>,
    /// Let them find only the rows that also match this query, such as `tenant:acme`
    #[arg(long, value_name = "QUERY", requires = "users", allow_hyphen_values = true)]
    filter: Option<String>,
    /// Let them search only these columns
    #[arg(long, value_name = "A,B", requires = "users", value_delimiter = ',')]
    columns: Option<Vec<String>>,
    /// Take the users off the list
    #[arg(long, requires = "users", conflicts_with_all = ["filter", "columns", "print"])]
    undo: bool,
    /// Ask no node, and print the SQL for a list of only these users
    #[arg(long, requires = "users")]
    print: bool,
    /// The HTTP address of a node; repeat it for each node, since each has its own list
    #[arg(long, value_name = "URL", env = URL_VARIABLE, hide_env_values = true, default_value = DEFAULT_URL)]
    clickhouse: Vec<String>,
    #[command(flatten)]
    login: Login,
}

pub(super) fn run(args: Args, config: &Path) -> Result<()> {
    let config = Config::load(config)?;
    let source = config.source(&args.source)?;
    let columns = args.columns.map(|columns| columns.iter().map(|column| column.trim().to_owned()).collect());
    let rule = Rule { filter: args.filter, columns };
    check(&source, &rule)?;
    let servers = args.clickhouse.iter().filter(|_| !args.print).map(|url| Server::new(url, &args.login));
    let servers = servers.collect::<Result<Vec<_>>>()?;
    let mut keys = Keys::read(&config, &source, &servers)?;
    ensure!(keys.has_file() || !args.undo && !args.users.is_empty(), "`{}` is not installed", source.name);
    let is_listed = |user: &String| keys.lists.iter().any(|(_, allowed)| allowed.contains_key(user));
    for user in args.users.iter().filter(|_| args.undo) {
        ensure!(is_listed(user), "`{user}` is not among those who may search `{}`", source.name);
    }
    if let Some(server) = servers.first().filter(|_| !args.undo && !args.users.is_empty()) {
        compare_with_grants(server, &source, &args.users, &rule);
    }
    // Those who install by hand get their secret here.
    if !keys.has_file() {
        let service = Account::named(SERVICE_USER).ok().filter(|_| geteuid().is_root());
        keys.write_file(
            &Files { dry_run: false },
            &service.map_or_else(|| Account::named(&geteuid().to_string()), Ok)?,
        )?;
    }
    let (mut out, named) = (std::io::stdout().lock(), || args.users.iter().map(|user| (user.clone(), rule.clone())));
    if args.print {
        return Ok(writeln!(out, "{};", keys.view.printed(&keys.seal, &named().collect(), true)?)?);
    }
    for (_, allowed) in &mut keys.lists {
        allowed.retain(|user, _| !args.users.contains(user));
        allowed.extend(named().filter(|_| !args.undo));
    }
    if !args.users.is_empty() {
        keys.write_views()?;
        if let Some(nodes) = count_nodes(&servers[0], &source).filter(|&nodes| nodes > servers.len() as u64) {
            eprintln!(
                "Warning: the cluster has {nodes} nodes, and each has its own list: name the others with `--clickhouse` too"
            );
        }
    }
    for (server, allowed) in &keys.lists {
        writeln!(out, "On {}, these may search `{}`:", server.url, source.name)?;
        allowed.iter().try_for_each(|(user, rule)| writeln!(out, "  {user}: {rule}"))?;
    }
    Ok(())
}

/// Refuses a rule under which no search would work. An engine that does not answer cannot tell, and is passed over.
fn check(source: &Source, rule: &Rule) -> Result<()> {
    if let Some(follow) = &source.follow {
        let indexed = crate::follow::inserted::columns(source, follow);
        for column in rule.columns.iter().flatten() {
            let is_within = |name: &&str| column == name || column.starts_with(&format!("{name}."));
            ensure!(
                indexed.iter().any(is_within),
                "`--columns`: the index has no `{column}`, only {}",
                indexed.join(", ")
            );
        }
    }
    let search = Search { query: SearchBox::Plain.wrap(""), rule: rule.clone(), ..Search::default() };
    let request = source.checked(source.request(search, Collect::Ids, 0, None))?;
    if let Some(settings) =
        source.searchers().next().filter(|settings| rule.filter.is_some() && settings.is_reachable())
        && let Ok(engine) = settings.connect(Deadline::after(source.timeout))
        && engine.explain(&Search { rule: Rule::default(), ..request.search.clone() }).is_ok()
    {
        engine.explain(&request.search).context("`--filter`")?;
    }
    Ok(())
}

/// Warns of each user who is about to be shown more than ClickHouse shows them.
fn compare_with_grants(server: &Server, source: &Source, users: &[String], rule: &Rule) {
    let Ok(grants) = Grants::on_table(server, source) else { return };
    for (user, excess) in users.iter().filter_map(|user| Some((user, grants.excess(user, rule)?))) {
        eprintln!(
            "Warning: {user} {excess}, so this shows them more than their grants do. Narrow it with `--filter` and \
             `--columns`, or take it back with `--undo`"
        );
    }
}

fn count_nodes(server: &Server, source: &Source) -> Option<u64> {
    let cluster = literal(&Table::read(server, source.table.as_deref()?).ok()?.cluster?);
    server.one(&format!("SELECT count() FROM system.clusters WHERE cluster = {cluster}")).ok()
}
