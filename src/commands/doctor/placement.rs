//! Checks that each node's own configuration gives ids to the same shards as this source does.
//!
//! SQL cannot read a node's configuration. So a sample of ids is taken from the engine and placed here, and each node
//! is asked which of them it gives to each shard.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};

use super::nodes::Nodes;
use super::report::Report;
use crate::bridge::Bridges;
use crate::clickhouse::sql::literal;
use crate::config::{Config, Layout, Source};
use crate::deadline::Deadline;
use crate::engine::{Collected, Sink};
use crate::id::Value;
use crate::request::{Collect, Search};
use crate::udf::sql;
use crate::window::Window;

/// The sample is the best matches of this search, since a ranking is the only answer whose size a caller can limit.
const EVERYTHING: &str = "*";
const SAMPLE: u64 = 1000;

/// The ids that each node gives, by the node's name. An id is its encoding in hexadecimal.
type Answers = BTreeMap<String, BTreeSet<String>>;

pub(super) fn check(report: &Report, nodes: &Nodes, config: &Config, source: &Source) {
    // A bridge itself refuses a host with another key or other weights. With an index for each shard, no key decides
    // which ids a shard gets.
    if Bridges::of(config).is_some() || source.engine.is_per_shard() {
        return;
    }
    let size = SAMPLE.min(source.max_ids) as u32;
    let unchecked = "the nodes' `sharding_key` and `shard_weights` are not compared with this source's";
    match sample(source, size) {
        Ok(sample) if sample.is_empty() => report.note("shards", &format!("{unchecked}, since the index is empty")),
        Ok(sample) => {
            let mend = "give that node's configuration this source, and run `clickwit install` there";
            match report.need("shards", mend, compare(nodes, source, &sample, size)) {
                Some(0) => {
                    let finding = format!("{unchecked}, since a node finds none of the ids that this host finds");
                    report.warn("shards", &finding, "see that every node's source names the same index and `filter`");
                }
                Some(ids) => report.ok("shards", &format!("every node places {ids} sampled ids as this source does")),
                None => {}
            }
        }
        Err(error) => report.note("shards", &format!("{unchecked}, since no ids can be sampled: {error:#}")),
    }
}

/// Some ids in hexadecimal, each with its shard, counted from 1. An id without a shard goes to all of them.
fn sample(source: &Source, size: u32) -> Result<Vec<(String, Option<u32>)>> {
    let search = Search::new(EVERYTHING, Window::default());
    let engine = source.engine.connect(Deadline::after(source.timeout))?;
    let Collected::Ranked(hits, _) = engine.run(&search, &Collect::Top(size), &Sink::new(&|_| Ok(())))? else {
        bail!("the engine did not answer with a ranking")
    };
    let placed = hits.into_iter().map(|hit| {
        let mut shards = Vec::new();
        match source.layout() {
            Layout::ById(placement) => placement.place(&hit.id, &mut shards),
            Layout::ByField(placement) => placement.place(&hit.key.unwrap_or_default(), &mut shards),
            Layout::Everywhere | Layout::PerShard => {}
        }
        (Value::Bytes(&hit.id).to_string(), shards.first().map(|shard| shard + 1))
    });
    Ok(placed.collect())
}

/// Fails if a node places an id of `sample` in another way. Gives the fewest ids that were compared on any node.
fn compare(nodes: &Nodes, source: &Source, sample: &[(String, Option<u32>)], size: u32) -> Result<usize> {
    let ask = |shard: u32| -> Result<Answers> {
        let (function, query) = (format!("clickwit_top_{}", source.name), literal(EVERYTHING));
        let hits = format!("{function}(materialize({query}), toUInt32({shard}), {}, toUInt32({size}))", sql::ALL_TIME);
        let ids = format!("arrayStringConcat(arrayMap(hit -> lower(hex(formatRow('RowBinary', hit.1))), {hits}), ' ')");
        let answers = nodes.ask(&ids, "system.one")?.into_iter();
        Ok(answers.map(|(node, ids)| (node, ids.split_whitespace().map(str::to_owned).collect())).collect())
    };
    // The index may change meanwhile, so only those ids count that are in a node's whole answer both before and after.
    let before = ask(0)?;
    let by_shard = (1..=source.weights.len().max(1) as u32).map(ask).collect::<Result<Vec<_>>>()?;
    let after = ask(0)?;

    let mut fewest = sample.len();
    for node in before.keys() {
        let has = |answers: &Answers, id: &String| answers.get(node).is_some_and(|ids| ids.contains(id));
        let known: Vec<_> = sample.iter().filter(|(id, _)| has(&before, id) && has(&after, id)).collect();
        let differs = |(id, own): &(String, Option<u32>)| {
            (1..).zip(&by_shard).any(|(shard, answers)| has(answers, id) != own.is_none_or(|own| own == shard))
        };
        let differing = known.iter().filter(|placed| differs(placed)).count();
        ensure!(
            differing == 0,
            "{node} gives {differing} of {} sampled ids to other shards than this source does, so its configuration \
             has another `sharding_key`, `sharding_field`, `shard_weights` or `id_type`",
            known.len()
        );
        fewest = fewest.min(known.len());
    }
    Ok(fewest)
}
