//! Counts and pages take documents for rows. So on a followed source they are made only while the index has
//! [parity](Parity), which it lacks while a round replaces documents.

use std::time::Duration;

use anyhow::{Context, Result};

use super::call::Call;
use super::lag;
use crate::engine::watermark::Parity;
use crate::engine::{Engine, EngineName};
use crate::window::Window;

/// How often a source that allows a lag is looked at meanwhile.
const PAUSE: Duration = Duration::from_millis(20);

/// Runs `job` until the index has had parity throughout. It is given that parity, if the index is one that can have any.
pub(super) fn during<T>(call: &Call, engine: &dyn Engine, job: impl Fn(Option<&Parity>) -> Result<T>) -> Result<T> {
    let (source, name) = (&call.source, &call.source.name);
    if source.follow.is_none() || source.engine.name() == EngineName::Quickwit {
        return job(None);
    }
    let read = || {
        let watermarks = engine.followed()?.context("the index has been removed")?.watermarks;
        watermarks.into_iter().map(|watermark| watermark.parity).collect::<Option<Vec<_>>>().with_context(|| {
            format!("the index is of an earlier release, and cannot count or page until `clickwit follow {name}` has rebuilt it")
        })
    };
    let periods = |all: &[Parity]| all.iter().map(|parity| parity.since).collect::<Option<Vec<_>>>();
    loop {
        let before = read()?;
        if let Some(period) = periods(&before) {
            let is_unbroken = || read().map(|now| periods(&now).as_ref() == Some(&period));
            // An index that is held need keep its parity only until then, so a busy follower cannot outrun the job.
            if !engine.hold()? {
                let outcome = job(before.first());
                if is_unbroken()? {
                    return outcome;
                }
            } else if is_unbroken()? {
                return job(before.first());
            }
        } else if source.checks_table() {
            lag::await_round(call, engine, Window::default())?;
        } else {
            lag::current_until(call, engine)?;
            std::thread::sleep(PAUSE);
        }
        call.deadline.remaining().context("the follower was replacing documents all the while")?;
    }
}
