//! Filling an entry with what a bridge sends.

use anyhow::{Result, anyhow};

use super::claims::Claim;
use super::sorter::Sorter;
use super::{Answer, Call, Outcome, Stop};
use crate::bridge::{Arrival, Extent, Reply};
use crate::cache::{Draft, Inflow, Summary};
use crate::id::set;
use crate::log;
use crate::request::Delivery;
use crate::rows::Rows;

pub(super) enum Relayed {
    Filled,
    /// No bridge answered, and the claim is still to be filled. The text says what each bridge did.
    NoBridge(String),
}

pub(super) fn fill(call: &Call, claim: &mut Claim) -> Result<Relayed> {
    call.count(|counts| counts.misses += 1);
    let bridges = call.host.bridges.as_ref().expect("only a host with bridges relays");
    let draft = claim.draft();
    let mut section = Section::new(call, draft)?;
    let mut take = |arrival: Arrival| match arrival {
        Arrival::Rows(rows) => section.extend(rows),
        Arrival::Restart => Section::new(call, draft).map(|empty| section = empty),
    };
    let end = match bridges.ask(&call.source, &call.request, Extent::All, call.deadline, &mut take)? {
        Reply::Whole(end) => end,
        Reply::NoBridge(why) => return Ok(Relayed::NoBridge(why)),
    };
    if call.request.delivery != Delivery::Ticket {
        call.count(|counts| counts.bytes_fetched += end.sent.bytes);
    }
    call.source.check_size(end.whole.ids)?;
    section.finish()?;
    claim.publish(call, Summary { whole: end.whole, ..Summary::default() }, end.stamp()).map(|()| Relayed::Filled)
}

/// Fills `claim` with an answer that this host found without a bridge.
pub(super) fn copy(call: &Call, answer: &Answer, claim: &mut Claim) -> Result<()> {
    let mut section = Section::new(call, claim.draft())?;
    answer
        .rows
        .iter()
        .flat_map(|rows| rows.chunks(call.shape(), 1 << 15))
        .try_for_each(|rows| section.extend(&rows))?;
    section.finish()?;
    claim.publish(call, answer.summary, answer.stamp)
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
pub(super) fn ask_briefly(call: &Call, extent: Extent) -> Outcome<Option<Vec<u8>>> {
    let Some(bridges) = &call.host.bridges else { return Ok(None) };
    let mut first = Vec::new();
    let mut take = |arrival: Arrival| {
        first = if let Arrival::Rows(rows) = arrival { rows.bytes.to_vec() } else { Vec::new() };
        Ok(())
    };
    match bridges.ask(&call.source, &call.request, extent, call.deadline, &mut take)? {
        Reply::Whole(_) => Ok(Some(first)),
        Reply::NoBridge(why) => without_bridges(call, &why, || Ok(None)),
    }
}

/// The only section of a relayed entry.
struct Section<'a> {
    call: &'a Call,
    draft: &'a Draft,
    /// A bridge's hit comes in order, and goes straight into the entry.
    inflow: Inflow<'a>,
    order: set::Order,
    /// A bridge that is still searching sends its first ids in no order. From then on all ids go here.
    sorter: Option<Sorter<'a>>,
}

impl<'a> Section<'a> {
    fn new(call: &'a Call, draft: &'a Draft) -> Result<Self> {
        Ok(Self { call, draft, inflow: Inflow::only(draft)?, order: set::Order::default(), sorter: None })
    }

    fn extend(&mut self, rows: &Rows) -> Result<()> {
        let (call, shape) = (self.call, self.call.shape());
        if !shape.ranked {
            self.order.observe(shape.id_type, &rows.bytes);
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
        call.source.check_size(self.inflow.ids())
    }

    fn finish(self) -> Result<()> {
        match self.sorter {
            Some(sorter) => sorter.finish(|_| (self.draft, 0)).map(drop),
            None => self.inflow.keep().map(drop),
        }
    }
}
