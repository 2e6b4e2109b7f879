//! `clickwit init`: writes a source from what ClickHouse and the engine say, so that nobody copies a key by hand.

mod cover;
mod file;
mod follow;
mod id;
mod sharding;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use toml_edit::{Value, value};

use self::file::Addition;
use self::id::Id;
use super::doctor;
use crate::clickhouse::server::{DEFAULT_URL, Login, Server, URL_VARIABLE};
use crate::clickhouse::table::{Table, folds_rows};
use crate::engine::{self, EngineName};
use crate::follow::can_index;
use crate::schema::HASH_ID;
use crate::udf::sql;

/// The keys for which `init` has a guess that `--set` may overrule.
const GUESSED: [&str; 2] = ["syntax", "time_field"];

/// Add a source to the configuration, with the id type, sharding key and weights of a table
#[derive(clap::Args)]
pub(super) struct Args {
    /// The source's name, which becomes part of its SQL functions' names, as in search_SOURCE [default: the table's]
    source: Option<String>,
    /// The HTTP address of any node of the cluster
    #[arg(long, value_name = "URL", env = URL_VARIABLE, hide_env_values = true, default_value = DEFAULT_URL)]
    clickhouse: String,
    /// The Distributed table, or a MergeTree table on a single server
    #[arg(long, value_name = "DATABASE.TABLE")]
    table: String,
    /// The search engine; tantivy is embedded in clickwit and needs no server
    #[arg(long)]
    engine: EngineName,
    /// A column whose words are searched, in an index that `clickwit follow` creates; may be repeated
    #[arg(long, value_name = "COLUMN")]
    text: Vec<String>,
    /// With --text, a column that queries may test by value, as in level:error; may be repeated [default: up to 8
    /// other columns]
    #[arg(long = "filter", value_name = "COLUMN", requires = "text")]
    filters: Vec<String>,
    /// The engine's address
    #[arg(long)]
    url: Option<String>,
    /// The engine's index [default with --text: clickwit-SOURCE]
    #[arg(long, value_name = "NAME")]
    index: Option<String>,
    /// The folder of an embedded index [default: /var/lib/clickwit/SOURCE, or beside a configuration outside /etc]
    #[arg(long, value_name = "DIR")]
    path: Option<PathBuf>,
    /// The engine's field that says which row a document stands for [default: id]
    #[arg(long, value_name = "FIELD")]
    id_field: Option<String>,
    /// The table's column with that id, if its name differs; separate several columns by commas, as in project,id
    #[arg(long, value_name = "COLUMN")]
    id_column: Option<String>,
    /// The engine's name for the column that the table is sharded by, if that is not the id and the names differ
    #[arg(long, value_name = "FIELD")]
    sharding_field: Option<String>,
    /// Ignore the table's sharding key and send every matching id to every shard, which is right but slower
    #[arg(long, conflicts_with = "sharding_field")]
    every_id: bool,
    /// Any further key of the source, as in `--set time_field=ts` or `--set token_file=/etc/clickwit/token`
    #[arg(long = "set", value_name = "KEY=VALUE")]
    keys: Vec<String>,
    /// Print the source, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    login: Login,
}

impl Args {
    /// The stored columns that can be indexed, except those of `--text`.
    fn other_columns(&self, table: &Table) -> Vec<String> {
        let stored = table.columns.iter().filter(|column| !["ALIAS", "EPHEMERAL"].contains(&&column.default_kind[..]));
        let names = stored.filter(|column| can_index(&column.declared)).map(|column| column.name.clone());
        names.filter(|name| !self.text.contains(name) && name != HASH_ID).collect()
    }
}

pub(super) fn run(args: Args, config: &Path) -> Result<()> {
    let server = Server::new(&args.clickhouse, &args.login)?;
    let table = Table::read(&server, &args.table)?;
    let name = args.source.as_ref().unwrap_or(&table.definition.name);
    let id = Id::choose(&args, &table)?;
    let mut keys = location(&args, name, config)?;
    keys.push(("syntax", "portable".into()));
    keys.push(("table", table.definition.full_name().into()));
    keys.push(("id_field", (&id.field).into()));
    keys.extend((args.id_column.is_some() || id.column != id.field).then(|| ("id_column", (&id.column).into())));
    keys.push(("id_type", id.id_type.to_string().into()));
    keys.extend(sharding::keys(&args, &table, &id));
    if !args.text.is_empty() {
        keys.extend(follow::keys(&args, &server, &table, &id)?);
    }
    let mut keys = with_settings(keys, &args.keys)?;
    let mut addition = Addition::new(config, name, keys.clone())?;

    let source = &addition.source;
    // The command that is still to fill the index, if any.
    let filler = match source.follow {
        Some(_) => crate::follow::check(source, &table).map(|()| Some("follow"))?,
        None => source.engine.path().filter(|path| !engine::has_index(path)).map(|_| "index"),
    };
    id.check(&server, source, &table)?;
    let engine = filler.is_none().then(|| doctor::describe_engine(source)).transpose()?;
    let local = table.local_engine(&server)?;
    let is_final = folds_rows(&local);
    // A source that is configured already is never changed, even if it lacks these keys.
    if !addition.added.is_empty() {
        if !keys.contains_key("cover") {
            keys.extend(cover::choose(&server, &table, source, is_final)?.map(|cover| ("cover", cover)));
        }
        if table.cluster.is_some() && !keys.contains_key("local_table") {
            keys.extend([("local_table", Value::from(table.local().full_name()))]);
        }
        if is_final && !keys.contains_key("read_with_final") {
            keys.extend([("read_with_final", Value::from(true))]);
        }
        addition = Addition::new(config, name, keys)?;
    }
    let source = &addition.source;
    print!("{}", addition.section);
    if let Some(engine) = engine {
        eprintln!("The engine is {engine}.");
    }
    if let Some(whole) = table.distributed_over(&server)? {
        eprintln!("Warning: this table is one shard of `{whole}`. To search all shards, give that name to `--table`.");
    }
    if filler == Some("index") {
        eprintln!("Without `--text COLUMN`, the index is built from a file and does not follow the table.");
    }
    if source.follow.is_some() {
        follow::advise(&table, &local);
        if args.engine == EngineName::Quickwit && id.column != HASH_ID {
            eprintln!(
                "Warning: Quickwit cannot replace or remove a document, so `clickwit follow` stops once a row is \
                 changed, removed or expires. With `--id-column {HASH_ID}` it goes on."
            );
        }
    }
    if addition.added.is_empty() {
        eprintln!("{} has this source already.", config.display());
    } else if !args.dry_run {
        addition.write(config)?;
        let fill = filler.map(|command| format!("`clickwit {command} {name}`, ")).unwrap_or_default();
        eprintln!("Added to {}. Next: `clickwit install`, {fill}`clickwit doctor`.", config.display());
    }
    eprintln!("Search with: {}", sql::example(source));
    Ok(())
}

/// The keys that say where the index is.
fn location(args: &Args, name: &str, config: &Path) -> Result<Vec<(&'static str, Value)>> {
    let is_embedded = args.engine == EngineName::Tantivy;
    ensure!(is_embedded || args.url.is_some(), "`--engine {}` needs `--url`", args.engine);
    let index = args
        .index
        .clone()
        .or((!is_embedded && !args.text.is_empty()).then(|| format!("clickwit-{}", name.to_lowercase())));
    ensure!(is_embedded || index.is_some(), "`--url` needs `--index`");
    let config = std::path::absolute(config)?;
    let indexes =
        if config.starts_with("/etc") { "/var/lib/clickwit".into() } else { config.with_file_name("indexes") };
    let path = args.path.clone().or(is_embedded.then(|| indexes.join(name))).map(std::path::absolute).transpose()?;
    let keys = [
        ("engine", Some(args.engine.to_string())),
        ("url", args.url.clone()),
        ("index", index),
        ("path", path.map(|path| path.display().to_string())),
    ];
    Ok(keys.into_iter().filter_map(|(key, text)| Some((key, text?.into()))).collect())
}

/// `keys`, and each `KEY=VALUE` of `--set`.
fn with_settings(keys: Vec<(&str, Value)>, settings: &[String]) -> Result<toml_edit::Table> {
    let mut keys = toml_edit::Table::from_iter(keys);
    for pair in settings {
        let (key, text) = pair.split_once('=').context("`--set` takes KEY=VALUE")?;
        let (key, text) = (key.trim(), text.trim());
        ensure!(
            !keys.contains_key(key) || GUESSED.contains(&key),
            "`--set {key}`: that key is already set, by `init` itself or by another option"
        );
        // Text that is not a TOML value, such as a path or a duration, is taken as a string.
        keys[key] = value(text.parse::<Value>().unwrap_or_else(|_| text.into()));
    }
    Ok(keys)
}
