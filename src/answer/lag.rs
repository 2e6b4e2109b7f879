//! How far a followed index may be behind its table, and what that means for the answers that are made of it.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};

use super::call::Call;
use crate::engine::Engine;
use crate::window::Window;
use crate::{follow, log};

/// If the source allows no lag, returns once its index has all that the table had when the call began.
pub(super) fn rule_out(call: &Call) -> Result<()> {
    let source = &call.source;
    if !source.checks_table() || call.current_version.get().is_some() {
        return Ok(());
    }
    let engine = (call.host.connect)(&source.engine, call.deadline);
    let version = engine.and_then(|engine| await_round(call, &*engine, call.request.search.window));
    let _ = call.current_version.set(version.with_context(|| format!("source `{}`", source.name))?);
    Ok(())
}

/// Returns once the index has all that the table has in `window`, and gives its version.
pub(super) fn await_round(call: &Call, engine: &dyn Engine, window: Window) -> Result<u64> {
    follow::await_current(&call.source, engine, window, call.deadline).map_err(|error| {
        if call.request.search.rule.hides_nothing() {
            return error;
        }
        // The cause may tell of rows that this user must not see.
        log::warn(&error.context(format!("source `{}`", call.source.name)));
        anyhow!("the index of `{}` could not be brought up to date; clickwit's log says why", call.source.name)
    })
}

/// If the source allows a lag: the time until which the index, as it is now, lags by no more than `max_lag`.
pub(super) fn current_until(call: &Call, engine: &dyn Engine) -> Result<Option<SystemTime>> {
    let Some(max_lag) = call.source.max_lag else { return Ok(None) };
    let follow = format!("`clickwit follow {}`", call.source.name);
    let complete = engine.followed()?.map(|followed| followed.until());
    let complete =
        complete.with_context(|| format!("the index is not whole yet: {follow} has not ended its first copy"))?;
    let lag = complete.elapsed().unwrap_or_default();
    let [behind, allowed] =
        [Duration::from_secs(lag.as_secs_f64().ceil() as u64), max_lag].map(humantime::format_duration);
    ensure!(
        lag <= max_lag,
        "the index is {behind} behind its table, and `max_lag` is {allowed}: start {follow}, or if it runs, wait \
         until it has caught up"
    );
    Ok(complete.checked_add(max_lag))
}
