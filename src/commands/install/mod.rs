//! `clickwit install`: puts in place what one ClickHouse host needs, or takes it away.

mod files;
mod keys;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clickhouse_types::DataTypeNode;

pub(super) use self::files::Files;
use self::files::XML_MARK;
pub(super) use self::keys::Keys;
use super::owner::{Account, SERVICE_USER};
use super::views::{self, Change};
use crate::access::{Allowed, KeyView};
use crate::clickhouse::server::{ErrorCode, Login, Server};
use crate::clickhouse::sql::{identifier, literal, on_cluster};
use crate::clickhouse::table::Table;
use crate::config::{self, Config, Source};
use crate::query::Rule;
use crate::udf::sql::{self, PROGRAM};
use crate::udf::{self, Executable, xml};

/// Set up this ClickHouse host: copy clickwit-udf, define its functions and create the cache's folder
#[derive(clap::Args)]
pub(super) struct Args {
    /// The sources to install [default: all]
    #[arg(value_name = "SOURCE")]
    sources: Vec<String>,
    /// ClickHouse's `user_scripts_path`
    #[arg(long, value_name = "DIR", default_value = "/var/lib/clickhouse/user_scripts")]
    scripts_dir: PathBuf,
    /// The folder in which ClickHouse looks for *_function.xml
    #[arg(long, value_name = "DIR", default_value = xml::STOCK_FOLDER)]
    functions_dir: PathBuf,
    /// The system user that ClickHouse runs as, by name or number
    #[arg(long, default_value = SERVICE_USER)]
    user: String,
    /// Keep clickwit's processes between queries even for a source without the key `clickhouse`, where they cannot end
    /// [default: as installed, or else false]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pool: Option<bool>,
    /// Run the CREATE FUNCTION statements on the node with this HTTP address instead of printing them; may be repeated
    #[arg(long, value_name = "URL")]
    clickhouse: Vec<String>,
    /// Write the SQL with ON CLUSTER
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Let this ClickHouse user search too, beside those who may read all that the index holds; may be repeated
    #[arg(long, value_name = "USER", conflicts_with = "undo")]
    allow: Vec<String>,
    /// Replace the sources' secrets, so that every key that was made so far stops working
    #[arg(long, requires = "clickhouse", conflicts_with = "undo")]
    new_key: bool,
    /// Say what would be done, and do nothing
    #[arg(long)]
    dry_run: bool,
    /// Remove the sources' functions; when no source is left, also remove clickwit-udf and the cached answers
    #[arg(long, conflicts_with = "pool")]
    undo: bool,
    #[command(flatten)]
    login: Login,
}

pub(super) fn run(args: Args, config: &Path) -> Result<()> {
    let config = Config::load(config)?;
    let servers = args.clickhouse.iter().map(|url| Server::new(url, &args.login)).collect::<Result<Vec<_>>>()?;
    let files = Files { dry_run: args.dry_run };
    let apply = |statements: &[String]| -> Result<()> {
        if servers.is_empty() || args.dry_run {
            return Ok(statements.iter().try_for_each(|statement| writeln!(std::io::stdout(), "{statement};\n"))?);
        }
        for server in &servers {
            let ran = statements.iter().try_for_each(|statement| execute(server, statement, args.cluster.as_deref()));
            ran.with_context(|| {
                format!(
                    "the files are {}, but the SQL failed on {}",
                    if args.undo { "removed" } else { "in place" },
                    server.url
                )
            })?;
            eprintln!("Ran the SQL on {}", server.url);
        }
        Ok(())
    };
    if args.undo {
        return apply(&undo(&args, &config, &files, &servers)?);
    }
    let all: Vec<String> = config.source_names().map(str::to_owned).collect();
    let names = if args.sources.is_empty() { &all } else { &args.sources };
    ensure!(!names.is_empty(), "{} has no source: `clickwit init` adds one", config.path.display());
    let sources = names.iter().map(|name| config.source(name)).collect::<Result<Vec<_>>>()?;
    super::doctor::refuse_wrong_covers(servers.first(), &sources)?;
    views::check(Change::Install(&sources), &servers, args.cluster.as_deref())?;
    let keys = sources.iter().map(|source| keys(&args, &config, source, &servers)).collect::<Result<Vec<_>>>()?;
    let mut statements = install(&args, &config, &sources, &keys, &files)?;
    for keys in &keys {
        if args.dry_run {
            eprintln!("Would create the view {}, whose SQL holds the secret", keys.view.sql_name());
        } else if servers.is_empty() {
            let users = args.allow.iter().map(String::as_str).chain([args.login.user()]);
            let allowed: Allowed = users.map(|user| (user.to_owned(), Rule::default())).collect();
            statements.push(keys.view.printed(&keys.seal, &allowed, false)?);
        } else {
            keys.write_views().context("the files are in place, but the SQL failed")?;
        }
        for (server, allowed) in &keys.lists {
            let users = Vec::from_iter(allowed.keys().map(String::as_str)).join(", ");
            eprintln!("{} on {} lets in: {users}", keys.view.sql_name(), server.url);
        }
    }
    apply(&statements)?;
    servers.iter().filter(|_| !args.dry_run).try_for_each(|server| warn_if_unseen(server, &sources[0]))?;
    sources.iter().for_each(|source| eprintln!("Search with: {}", sql::example(source)));
    Ok(())
}

fn keys<'a>(args: &Args, config: &Config, source: &'a Source, servers: &'a [Server]) -> Result<Keys<'a>> {
    let mut keys = Keys::read(config, source, servers)?;
    if args.new_key {
        keys.change_secret()?;
    }
    for (_, allowed) in &mut keys.lists {
        // A user who has a filter keeps it.
        args.allow.iter().for_each(|user| _ = allowed.entry(user.clone()).or_default());
    }
    Ok(keys)
}

/// A server with `user_defined_zookeeper_path` copies its functions to the other nodes by itself, and refuses ON
/// CLUSTER.
fn execute(server: &Server, statement: &str, cluster: Option<&str>) -> Result<()> {
    match server.execute(statement) {
        Err(error) if cluster.is_some() && ErrorCode::of(&error) == Some(ErrorCode::INCORRECT_QUERY) => {
            server.execute(&statement.replacen(&on_cluster(cluster), "", 1))
        }
        ran => ran,
    }
}

/// Warns if `server` lacks the XML file. That is not an error, since `install` may not have run on its host yet.
fn warn_if_unseen(server: &Server, source: &Source) -> Result<()> {
    let name = literal(&Executable::Summary.name(source));
    if server.one::<u64>(&format!("SELECT count() FROM system.functions WHERE name = {name}"))? == 0 {
        eprintln!(
            "{} has not loaded the XML file that defines the functions: run `clickwit install` on its host, with its \
             own `--functions-dir`",
            server.url
        );
    }
    Ok(())
}

/// ClickHouse would notice the files by itself, but only some seconds later.
const RELOAD: &str = "SYSTEM RELOAD FUNCTIONS";

fn xml_path(args: &Args, source: &str) -> PathBuf {
    args.functions_dir.join(xml::file_name(source))
}

/// Puts the files in place, and gives the SQL that is left to run.
fn install(args: &Args, config: &Config, sources: &[Source], keys: &[Keys], files: &Files) -> Result<Vec<String>> {
    // Whatever can be refused is refused before the first change.
    let mut statements = vec![RELOAD.to_owned()];
    for source in sources {
        let zone = keys.iter().flat_map(|keys| &keys.lists).next().and_then(|(server, _)| time_zone(server, source));
        statements.extend(sql::statements(config, source, zone.as_deref(), args.cluster.as_deref())?);
    }
    let account = Account::named(&args.user)?;
    let folder = &args.functions_dir;
    ensure!(
        folder.is_dir(),
        "{} is not a folder: give the one with ClickHouse's configuration as `--functions-dir`",
        folder.display()
    );
    let program = fs_err::read(std::env::current_exe()?.with_file_name(PROGRAM))
        .with_context(|| format!("`{PROGRAM}` must be in the same folder as `clickwit`"))?;

    files.cache_folder(&config.cache.dir, &account)?;
    files.log(config, &account)?;
    files.close(&config.cache.dir, &account);
    sources.iter().filter_map(|source| source.engine.path()).for_each(|index| files.close(index, &account));
    // The secrets come before the program, which would search without a key for as long as they are missing.
    keys.iter().try_for_each(|keys| keys.write_file(files, &account))?;
    files.folder(&args.scripts_dir, &account)?;
    files.put(&args.scripts_dir.join(PROGRAM), &program, 0o755)?;
    for source in sources {
        let path = xml_path(args, &source.name);
        let was_pooled = || std::fs::read_to_string(&path).is_ok_and(|text| xml::is_pooled(&text));
        files.put(&path, xml::xml(source, args.pool.unwrap_or_else(was_pooled)).as_bytes(), 0o644)?;
    }
    if config.path != Path::new(config::DEFAULT_PATH) {
        eprintln!("ClickHouse must run with {}={}", config::PATH_VARIABLE, config.path.display());
    }
    Ok(statements)
}

/// The zone that the source's time column names, in which a histogram's times are then shown too.
fn time_zone(server: &Server, source: &Source) -> Option<String> {
    let table = Table::read(server, source.table.as_deref()?).ok()?;
    match table.column(source.engine.time_field.as_deref()?).ok()?.value_type()? {
        DataTypeNode::DateTime(zone) | DataTypeNode::DateTime64(_, zone) => zone,
        _ => None,
    }
}

/// Removes the files, and gives the SQL that is left to run. It lists the installed XML files, so it also finds sources
/// that the configuration no longer has.
fn undo(args: &Args, config: &Config, files: &Files, servers: &[Server]) -> Result<Vec<String>> {
    let mut installed = Vec::new();
    for entry in fs_err::read_dir(&args.functions_dir)? {
        let (name, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
        if let Some(source) = name.to_str().and_then(|name| name.strip_prefix(xml::NAME.0)?.strip_suffix(xml::NAME.1))
            && fs_err::read(path)?.starts_with(XML_MARK.as_bytes())
        {
            installed.push(source.to_owned());
        }
    }
    let mut known: Vec<&str> = config.source_names().chain(installed.iter().map(String::as_str)).collect();
    known.sort_unstable();
    known.dedup();
    for name in &args.sources {
        ensure!(known.contains(&name.as_str()), "no source `{name}` is configured or installed");
    }
    known.retain(|name| args.sources.is_empty() || args.sources.iter().any(|given| given == name));
    views::check(Change::Undo(&known), servers, args.cluster.as_deref())?;

    let on_cluster = on_cluster(args.cluster.as_deref());
    let (mut statements, mut last) = (Vec::new(), Vec::new());
    for name in &known {
        let names = sql::public_names(name).into_iter().chain(sql::inner_names(name)).map(|name| identifier(&name));
        statements.extend(names.map(|name| format!("DROP FUNCTION IF EXISTS {name}{on_cluster}")));
        if let Ok(source) = config.source(name) {
            statements.push(format!("DROP VIEW IF EXISTS {}{on_cluster}", KeyView::of(&source).sql_name()));
            let (database, views) = (identifier(&source.key_database), udf::views::names(name));
            last.push(udf::views::check_names(&source, args.cluster.as_deref()));
            last.extend(views.map(|view| format!("DROP VIEW IF EXISTS {database}.{view}{on_cluster}")));
        }
        if installed.iter().any(|source| source == name) {
            files.remove(&xml_path(args, name))?;
        }
    }
    if installed.iter().all(|source| known.contains(&source.as_str())) {
        let shared = crate::query::SearchBox::ALL.map(|kind| kind.function());
        statements.extend(shared.map(|name| format!("DROP FUNCTION IF EXISTS {name}{on_cluster}")));
        files.remove(&args.scripts_dir.join(PROGRAM))?;
        files.remove_cache(&config.cache.dir)?;
    }
    statements.push(RELOAD.to_owned());
    Ok([statements, last].concat())
}
