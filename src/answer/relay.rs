//! Filling an entry with what a bridge sends.

use anyhow::{Result, anyhow};

use super::call::Call;
use super::claims::Claim;
use super::output::{Outcome, Stop};
use super::sorter::Sorter;
use crate::bridge::{Arrival, Reply};
use crate::cache::{Draft, Inflow, Stamp};
use crate::id::set;
use crate::log;
use crate::rows::{Rows, Shape};

pub(super) enum Relayed {
    Filled,
    /// This host asks the engine itself.
    HasNoBridges,
    /// The claim is still empty. The text says what each bridge did.
    NoneAnswers(String),
}

pub(super) fn fill(call: &Call, claim: &mut Claim) -> Result<Relayed> {
    let Some(bridges) = &call.host.bridges else { return Ok(Relayed::HasNoBridges) };
    call.count(|counts| counts.misses += 1);
    let draft = claim.draft();
    let mut section = Incoming::new(call, draft)?;
    let mut take = |arrival: Arrival| match arrival {
        Arrival::Rows(rows) => section.extend(rows),
        Arrival::Restart => Incoming::new(call, draft).map(|empty| section = empty),
    };
    let end = match bridges.ask(&call.source, &call.request, false, call.deadline, &mut take)? {
        Reply::Whole(end) => end,
        Reply::NoBridge(why) => return Ok(Relayed::NoneAnswers(why)),
    };
    if call.shape() != Shape::Table {
        call.count(|counts| counts.bytes_fetched += end.sent.bytes);
    }
    call.source.check_size(end.meta().whole.ids)?;
    section.finish()?;
    // A bridge's stamp seems younger by the time that it was on its way, which only a source without any lag minds.
    let stamp = if call.source.checks_table() { Stamp::at(call.started) } else { end.stamp() };
    claim.publish(call, end.meta(), stamp).map(|()| Relayed::Filled)
}

/// Runs `ask_engine`, if this host knows the way to the engine. `why` says what each bridge did.
pub(super) fn without_bridges<T>(call: &Call, why: &str, ask_engine: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    if !call.source.engine.is_reachable() {
        return Err(anyhow!("no bridge answers ({why})").into());
    }
    log::warn(&anyhow!("no bridge answers ({why}); asking the engine instead"));
    let failed = || format!("no bridge answers ({why}); and asking the engine instead failed");
    ask_engine().map_err(|stop| Stop::Failed(stop.into_error().context(failed())))
}

/// Has a bridge search, and takes at most one id from it. `None` if the engine must be asked instead.
pub(super) fn first_id(call: &Call) -> Outcome<Option<Vec<u8>>> {
    let Some(bridges) = &call.host.bridges else { return Ok(None) };
    let mut first = Vec::new();
    let mut take = |arrival: Arrival| {
        first = if let Arrival::Rows(rows) = arrival { rows.bytes.to_vec() } else { Vec::new() };
        Ok(())
    };
    match bridges.ask(&call.source, &call.request, true, call.deadline, &mut take)? {
        Reply::Whole(_) => Ok(Some(first)),
        Reply::NoBridge(why) => without_bridges(call, &why, || Ok(None)),
    }
}

/// The only section of a relayed entry.
struct Incoming<'a> {
    call: &'a Call,
    draft: &'a Draft,
    /// A bridge's hit comes in order, and goes straight into the entry.
    inflow: Inflow<'a>,
    order: set::Order,
    /// A bridge that is still searching sends its first ids in no order. From then on all ids go here.
    sorter: Option<Sorter<'a>>,
}

impl<'a> Incoming<'a> {
    fn new(call: &'a Call, draft: &'a Draft) -> Result<Self> {
        Ok(Self { call, draft, inflow: Inflow::only(draft)?, order: set::Order::default(), sorter: None })
    }

    fn extend(&mut self, rows: &Rows) -> Result<()> {
        let (call, shape) = (self.call, self.call.shape());
        if let Shape::Ids(id_type) = shape {
            self.order.observe(id_type, &rows.bytes);
            call.early.offer(&rows.bytes);
        }
        if self.order.is_broken() && self.sorter.is_none() {
            let sorter = self.sorter.insert(Sorter::new(&call.host.cache, &call.source, 1));
            sorter.extend(0, &self.inflow.take_back()?)?;
        }
        if let Some(sorter) = &self.sorter {
            return sorter.extend(0, &rows.bytes);
        }
        self.inflow.extend(&rows.bytes, rows.count)?;
        if shape == Shape::Table { Ok(()) } else { call.source.check_size(self.inflow.ids()) }
    }

    fn finish(self) -> Result<()> {
        match self.sorter {
            Some(sorter) => sorter.finish(|_| (self.draft, 0)).map(drop),
            None => self.inflow.keep().map(drop),
        }
    }
}
