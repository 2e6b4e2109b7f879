//! Telling that a followed index is too far behind its table, which fails every search and so several checks.

use anyhow::{Context, Result, ensure};

use crate::config::Source;
use crate::deadline::Deadline;
use crate::follow;
use crate::window::Window;

/// How errors speak of the address and login through which a search checks the table.
const KEY: &str = "the source's key `clickhouse`";

/// The remedy for an index that is behind its table.
pub(super) fn advice(source: &Source) -> String {
    let start = format!("start `clickwit follow {}`; if it is running, see what it prints", source.name);
    if source.checks_table() { format!("if the finding names {KEY}, correct that; otherwise {start}") } else { start }
}

/// Whether a search failed because the index is behind its table, or cannot be compared with it. The errors of a bridge and
/// of ClickHouse arrive as text, and only these causes make them name the command or the key.
pub(super) fn is_to_blame(source: &Source, error: &anyhow::Error) -> bool {
    let text = format!("{error:#}");
    text.contains(&format!("`clickwit follow {}`", source.name)) || text.contains(KEY)
}

/// Says how far the index is behind the table. It is an error if that makes searches fail.
pub(super) fn measure(source: &Source) -> Result<String> {
    let deadline = Deadline::after(source.timeout);
    let engine = source.engine.connect(deadline)?;
    let followed = engine.followed()?.context("the first copy of the table is not finished")?;
    let lag = followed.until().elapsed().unwrap_or_default();
    let Some(max_lag) = source.max_lag else {
        follow::await_current(source, &*engine, Window::default(), deadline)?;
        return Ok(format!("searches see every change; the last round began {:.1} seconds ago", lag.as_secs_f64()));
    };
    let finding = format!("the index is {:.1} seconds behind the table", lag.as_secs_f64());
    ensure!(lag <= max_lag, "{finding}, which is more than `max_lag`, so searches fail");
    Ok(finding)
}
