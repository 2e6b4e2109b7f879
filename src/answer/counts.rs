//! Having an engine count, with the memo that it left in the cache the last time.

use std::sync::Mutex;

use anyhow::{Result, bail};

use super::call::Call;
use super::output::Answer;
use super::parity;
use crate::cache::{Holds, Key, Meta, Stamp, Turn};
use crate::engine::{Collected, Counts, Engine, Sink};
use crate::follow;
use crate::request::Grouping;

/// The counts that the entry with `key` is to hold.
pub(super) fn find(call: &Call, engine: &dyn Engine, key: &Key, grouping: &Grouping) -> Result<Counts> {
    let (cache, mut memo_key) = (&call.host.cache, Key { holds: Holds::Memo, ..key.clone() });
    memo_key.search.window = Default::default();
    let earlier = cache.find(&memo_key).inspect(|entry| entry.touch()).and_then(|entry| entry.rows(0..1).ok());
    let earlier = earlier.map(|rows| rows[0].bytes.clone()).unwrap_or_default();
    let memo = Mutex::new(earlier.to_vec());
    let counts = parity::during(call, engine, |parity| {
        let sink = Sink { memo: Some(&memo), ..Sink::new(&|_| Ok(())) };
        let Collected::Counts(counts) = engine.run(&key.search, &key.collect, &sink)? else {
            bail!("the engine did not answer with counts")
        };
        match parity {
            Some(parity) => follow::as_in_table(counts, &grouping.by, parity),
            None => Ok(counts),
        }
    })?;
    let memo = memo.into_inner().unwrap();
    // Whoever holds the claim is leaving a memo that will do as well.
    if memo != earlier
        && let Turn::Fill(draft) = cache.claim(&memo_key)?
    {
        draft.write(0, &memo, memo.len() as u64)?;
        draft.publish(Meta::default(), Stamp::now(), true)?;
    }
    Ok(counts)
}

impl Counts {
    pub(crate) fn read(answer: &Answer) -> Result<Self> {
        Ok(serde_json::from_slice(answer.table())?)
    }
}

/// The sum of the counts of several indexes.
pub(super) fn join(answers: &[Answer]) -> Result<Counts> {
    let mut all = Counts::default();
    answers.iter().try_for_each(|answer| all.add_all(Counts::read(answer)?.groups())).map(|()| all)
}
