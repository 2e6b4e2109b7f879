//! Filling a claim from a bridge or, with none left, from the engine.

use anyhow::{Context, Result, anyhow, ensure};

use super::Call;
use super::obtain::Claim;
use crate::bridge::{Arrival, Extent, Unreachable};
use crate::cache::{Inflow, Summary};
use crate::id::set;
use crate::log;

impl Call {
    pub(super) fn relay(&self, claim: &mut Claim) -> Result<()> {
        self.count(|counts| counts.misses += 1);
        let bridges = self.host.bridges.as_ref().expect("only a host with bridges relays");
        let (shape, draft) = (self.shape(), claim.draft());
        // A bridge's hit comes in order, and goes straight into the entry.
        let (mut inflow, mut order) = (Inflow::new(draft)?, set::Order::default());
        let mut take = |arrival: Arrival| match arrival {
            Arrival::Rows(rows) => {
                if !shape.ranked {
                    order.observe(shape.id_type, &rows.bytes);
                    self.early.offer(&rows.bytes);
                }
                inflow.extend(&rows.bytes, rows.count)?;
                self.source.check_size(inflow.ids())
            }
            Arrival::Restart => Inflow::new(draft).map(|empty| (inflow, order) = (empty, set::Order::default())),
        };
        let (summary, stamp) = match bridges.ask(&self.source, &self.request, Extent::All, self.deadline, &mut take) {
            Err(error) if error.is::<Unreachable>() => {
                let answer = self.without_bridges(&error, || self.follow(&self.local_plan()))?;
                let mut pieces = answer.rows.iter().flat_map(|rows| rows.chunks(shape, 1 << 15));
                pieces.try_for_each(|rows| take(Arrival::Rows(&rows)))?;
                (answer.summary, answer.stamp)
            }
            reply => reply.map(|reply| {
                self.count(|counts| counts.bytes_fetched += reply.sent.bytes);
                (Summary { whole: reply.whole, ..Summary::default() }, reply.stamp())
            })?,
        };
        self.source.check_size(summary.whole.ids)?;
        if order.is_broken() {
            let mut ids = inflow.take_back()?;
            set::sort(shape.id_type, &mut ids);
            draft.write(0, &ids, shape.count(&ids).expect("whole ids"))?;
        } else {
            inflow.keep()?;
        }
        self.publish(claim, summary, stamp)
    }

    fn without_bridges<T>(&self, unreachable: &anyhow::Error, ask_engine: impl FnOnce() -> Result<T>) -> Result<T> {
        ensure!(self.source.engine.is_reachable(), "{unreachable:#}");
        log::warn(&anyhow!("{unreachable:#}; asking the engine instead"));
        ask_engine().with_context(|| format!("{unreachable:#}; and asking the engine instead failed"))
    }

    /// Has a bridge search, and takes at most one id from it. `None` if the engine must be asked instead.
    pub(super) fn peek(&self, extent: Extent) -> Result<Option<Vec<u8>>> {
        let Some(bridges) = &self.host.bridges else { return Ok(None) };
        let mut first = Vec::new();
        let mut take = |arrival: Arrival| {
            first = if let Arrival::Rows(rows) = arrival { rows.bytes.to_vec() } else { Vec::new() };
            Ok(())
        };
        match bridges.ask(&self.source, &self.request, extent, self.deadline, &mut take) {
            Err(error) if error.is::<Unreachable>() => self.without_bridges(&error, || Ok(None)),
            reply => reply.map(|_| Some(first)),
        }
    }
}
