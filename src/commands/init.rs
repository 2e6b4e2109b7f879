//! `clickwit init`: writes a source from what ClickHouse and the engine say, so that nobody copies a key by hand.

use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use toml_edit::{DocumentMut, InlineTable, Item, Value, value};

use super::doctor;
use crate::clickhouse::server::{DEFAULT_URL, Login, Server, URL_VARIABLE};
use crate::clickhouse::table::Table;
use crate::config::Config;
use crate::engine::{self, EngineName};
use crate::sharding::Placement;

/// Add a source to the configuration, with the key, weights and id type of a Distributed table
#[derive(clap::Args)]
pub(super) struct Args {
    /// The source's name, which its SQL functions take; the table's name if not given
    source: Option<String>,
    /// The HTTP address of any node of the cluster
    #[arg(long, value_name = "URL", env = URL_VARIABLE, hide_env_values = true, default_value = DEFAULT_URL)]
    clickhouse: String,
    /// The Distributed table
    #[arg(long, value_name = "DATABASE.TABLE")]
    table: String,
    #[arg(long)]
    engine: EngineName,
    /// The engine's address
    #[arg(long, required_unless_present = "path", requires = "index")]
    url: Option<String>,
    /// The engine's index
    #[arg(long, value_name = "NAME")]
    index: Option<String>,
    /// The folder of an embedded index, which need not be built yet
    #[arg(long, value_name = "DIR")]
    path: Option<PathBuf>,
    /// The id's name in the engine
    #[arg(long, value_name = "FIELD", default_value = "id")]
    id_field: String,
    /// The id's name in ClickHouse, if it is another
    #[arg(long, value_name = "COLUMN")]
    id_column: Option<String>,
    /// Where the table is sharded by another column than the id: its name in the engine, if it is another
    #[arg(long, value_name = "FIELD")]
    sharding_field: Option<String>,
    /// Leave the sharding key out, so that every shard gets every id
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

pub(super) fn run(args: Args, config: &Path) -> Result<()> {
    let old = match fs_err::read_to_string(config) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        text => text?,
    };
    let table = Table::read(&Server::new(&args.clickhouse, &args.login)?, &args.table)?;
    let name = args.source.as_ref().unwrap_or(&table.definition.name);
    let section = section(name, keys(&args, &table)?);

    // The file grows at its end and is not written anew, which keeps its comments, spacing, owner and mode.
    let gap = match &old {
        old if old.is_empty() => "",
        old if old.ends_with('\n') => "\n",
        _ => "\n\n",
    };
    let mut added = format!("{gap}{section}").replace('\n', if old.contains("\r\n") { "\r\n" } else { "\n" });
    if Config::parse(&old, config)?.source_names().any(|known| known == name) {
        let of = |text: &str| anyhow::Ok(toml::from_str::<toml::Table>(text)?["source"][name].clone());
        let (has, wants) = (of(&old)?, of(&section)?);
        let differs = wants.as_table().into_iter().flatten().find(|&(key, wanted)| has.get(key) != Some(wanted));
        if let Some((key, _)) = differs {
            let file = config.display();
            bail!("{file} has a source `{name}` with another `{key}`: remove it first, or give this one another name");
        }
        added.clear();
    }
    let source = Config::parse(&(old + &added), config)?.source(name)?;
    let is_built = source.engine.path().is_none_or(engine::has_index);
    let engine = is_built.then(|| doctor::describe_engine(&source)).transpose()?;

    print!("{section}");
    if let Some(engine) = engine {
        eprintln!("The engine is {engine}.");
    }
    if added.is_empty() {
        eprintln!("{} has this source already.", config.display());
    } else if !args.dry_run {
        append(config, &added)?;
        let index = if is_built { String::new() } else { format!("`clickwit index {name}`, ") };
        eprintln!("Added to {}. Next: {index}`clickwit install`, `clickwit doctor`.", config.display());
    }
    Ok(())
}

fn keys(args: &Args, table: &Table) -> Result<toml_edit::Table> {
    let mut keys = toml_edit::Table::new();
    let path = args.path.as_ref().map(std::path::absolute).transpose()?.map(|path| path.display().to_string());
    // These name a document's own key in an engine, and so no column.
    let named = args.id_column.clone().or(matches!(&*args.id_field, "_id" | "__key").then(|| "id".into()));
    let id_column = named.as_ref().unwrap_or(&args.id_field);
    let id_type = table.column_type(id_column).context("the id column (`--id-column`)")?;
    for (key, text) in [
        ("engine", Some(args.engine.to_string())),
        ("url", args.url.clone()),
        ("index", args.index.clone()),
        ("path", path),
        ("table", Some(table.definition.full_name())),
        ("id_field", Some(args.id_field.clone())),
        ("id_column", named.clone()),
        ("id_type", Some(id_type.to_string())),
    ] {
        keys.extend(text.map(|text| (key, text)));
    }
    if let Some(key) = table.definition.key().filter(|_| !args.every_id) {
        let way_out = "cannot follow the table's sharding key (`--every-id` does without it)";
        keys["sharding_key"] = value(key);
        if let Some(column) = Placement::column_of(key).context(way_out)?.filter(|column| column != id_column) {
            let id_type = table.column_type(&column).context(way_out)?.to_string();
            let name = args.sharding_field.clone().unwrap_or(column);
            keys["sharding_field"] = value(InlineTable::from_iter([("name", name), ("type", id_type)]));
        }
    }
    keys["shard_weights"] = value(Value::from_iter(table.weights.iter().map(|&weight| i64::from(weight))));
    for pair in &args.keys {
        let (key, text) = pair.split_once('=').context("`--set` takes KEY=VALUE")?;
        let (key, text) = (key.trim(), text.trim());
        ensure!(!keys.contains_key(key), "`--set {key}`: that key is already set");
        // What is no TOML value, such as a path or a duration, is text.
        keys[key] = value(text.parse::<Value>().unwrap_or_else(|_| text.into()));
    }
    Ok(keys)
}

fn section(name: &str, keys: toml_edit::Table) -> String {
    let mut sources = toml_edit::Table::from_iter([(name, Item::Table(keys))]);
    sources.set_implicit(true);
    let mut document = DocumentMut::new();
    document["source"] = Item::Table(sources);
    document.to_string()
}

/// What is new can be read by all, whatever the umask: ClickHouse's user needs it, and it holds no secret.
fn append(config: &Path, text: &str) -> Result<()> {
    let is_new = !config.exists();
    if is_new {
        super::install::make_folder(std::path::absolute(config)?.parent().context("`--config` names no file")?)?;
    }
    let mut file = fs_err::OpenOptions::new().create(true).append(true).open(config)?;
    if is_new {
        file.set_permissions(PermissionsExt::from_mode(0o644))?;
    }
    Ok(file.write_all(text.as_bytes())?)
}
