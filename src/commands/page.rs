//! `clickwit newest` and `clickwit best`: a page of rows, which ClickHouse reads through the source's view.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;

use super::search::QueryArgs;
use crate::clickhouse::server::{Login, Server, URL_VARIABLE};
use crate::clickhouse::sql::{identifier, literal};
use crate::config::Config;
use crate::udf::views;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    asked: QueryArgs,
    /// How many rows are printed
    #[arg(short, long, value_name = "ROWS", default_value_t = 20)]
    k: u32,
    /// Go on after the page that printed this text
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    after: Option<String>,
    /// The columns to print, with commas between them [default: all]
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    columns: Vec<String>,
    /// The HTTP address of any node of the cluster [default: the source's key `clickhouse`]
    #[arg(long, value_name = "URL", env = URL_VARIABLE, hide_env_values = true)]
    clickhouse: Option<String>,
    #[command(flatten)]
    login: Login,
}

/// Prints the rows as ClickHouse's TabSeparatedWithNames does.
pub(super) fn run(args: Args, is_newest: bool, config: &Path) -> Result<()> {
    let source = Config::load(config)?.source(&args.asked.source)?;
    ensure!(source.table.is_some(), "rows are read from the source's `table`, and `{}` names none", source.name);
    let (window, named) = (args.asked.window.window()?, args.columns.iter().map(|name| identifier(name.trim())));
    let select = format!(
        "SELECT {} FROM {}(query = {}, k = {}, after = {}, since = '{}', until = '{}')",
        if args.columns.is_empty() { "*".into() } else { Vec::from_iter(named).join(", ") + ", next" },
        views::paged(&source, is_newest),
        literal(&args.asked.text()),
        args.k,
        literal(args.after.as_deref().unwrap_or_default()),
        Timestamp::from_second(window.since.into())?,
        Timestamp::from_second(window.until.into())?,
    );
    let connection = args.login.or(args.clickhouse.into_iter().collect(), &source.clickhouse);
    let mut table = Vec::new();
    Server::all(&connection, args.login.patience())?[0]
        .stream(&select, "TabSeparatedWithNames", |piece| {
            table.extend_from_slice(piece);
            Ok(())
        })
        .map_err(own_words)?;
    let (mut out, mut next) = (std::io::stdout().lock(), &[][..]);
    for line in table.split_inclusive(|&byte| byte == b'\n') {
        let tab = line.iter().rposition(|&byte| byte == b'\t').context("ClickHouse's answer is not the view's")?;
        out.write_all(&[&line[..tab], b"\n"].concat())?;
        next = line[tab..].trim_ascii();
    }
    // Without any row, the last line is that of the names.
    if ![&b""[..], b"next"].contains(&next) {
        eprintln!("For the next page, add: --after {}", String::from_utf8_lossy(next));
    }
    Ok(())
}

/// ClickHouse quotes an error of ours several times, between its own words.
fn own_words(error: anyhow::Error) -> anyhow::Error {
    let text = error.to_string();
    let own = text.split_once("clickwit: ").and_then(|(_, rest)| rest.split_once(": while executing"));
    own.map_or(error, |(words, _)| anyhow!(words.to_owned()))
}
