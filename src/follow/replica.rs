//! The choice of the replica from which a shard is read.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use super::backlog::Backlog;
use super::facts::Facts;
use super::fields::Fields;
use super::node::Node;
use crate::clickhouse::table::Local;

/// A replica that did not answer is left alone for this many times as long as it took to fail.
const REST: u32 = 10;
/// A change of replica costs a comparison, so the present one is kept while it is at most this many seconds behind.
const TOLERATED_DELAY: u64 = 2;
/// How often, and after what pause, the present replica is asked again when another has more rows.
const CATCH_UP: (u32, Duration) = (5, Duration::from_millis(200));

pub(super) struct Choice<'a> {
    /// It answers only while `facts` hold.
    pub(super) node: Node<'a>,
    pub(super) facts: Facts,
    /// How many seconds the replica is behind the others, if its table is Replicated.
    pub(super) delay: Option<u64>,
    backlog: Option<Backlog>,
}

#[derive(Default)]
pub(super) struct Replicas {
    resting_until: HashMap<String, Instant>,
}

impl Replicas {
    /// The replica that is least behind, and `present` if that will do. Replicas of a table that is not Replicated do
    /// not know of each other, so the one with the most rows counts as the best.
    pub(super) fn choose<'a>(
        &mut self,
        nodes: impl Iterator<Item = &'a Node<'a>>,
        present: &str,
        table: &Local,
        fields: &Fields,
    ) -> Result<Choice<'a>> {
        let ask = |node: &Node<'a>| {
            let facts = node.facts(table, fields)?;
            let node = node.pinned(table, &facts);
            let backlog = facts.engine.starts_with("Replicated").then(|| Backlog::of(&node, table)).transpose()?;
            anyhow::Ok(Choice { node, facts, delay: None, backlog })
        };
        let is_resting = |node: &Node| self.resting_until.get(&node.name).is_some_and(|&until| Instant::now() < until);
        let mut nodes: Vec<_> = nodes.map(|node| (is_resting(node), node)).collect();
        // The present one is asked after the others, so that an insert in between does not make it seem behind.
        nodes.sort_by_key(|&(is_resting, node)| (is_resting, node.name == present));
        let (mut choices, mut failure) = (
            Vec::new(),
            anyhow!("no address of `--clickhouse` reaches a replica of this shard: add one, or start that node"),
        );
        for (is_resting, node) in nodes {
            if is_resting && !choices.is_empty() {
                break;
            }
            let began = Instant::now();
            match ask(node).with_context(|| format!("the replica {}", node.name)) {
                Ok(choice) => choices.push(choice),
                Err(error) => {
                    self.resting_until.insert(node.name.clone(), Instant::now() + began.elapsed() * REST);
                    failure = error;
                }
            }
        }
        let backlogs = Vec::from_iter(choices.iter().map(|choice| choice.backlog));
        for (place, Choice { node, delay, backlog, .. }) in choices.iter_mut().enumerate() {
            let others = backlogs.iter().enumerate().filter(|&(other, _)| other != place);
            let least = others.filter_map(|(_, backlog)| Some(backlog.as_ref()?.mutating)).min();
            *delay = backlog.map(|backlog| backlog.delay_beside(least, node, table)).transpose()?;
        }
        let own = choices.iter().position(|choice| choice.node.name == present).map(|place| choices.remove(place));
        let best = choices.into_iter().min_by_key(|choice| (choice.delay, Reverse(choice.facts.total_rows)));
        let (mut own, best) = match (own, best) {
            (Some(own), Some(best)) => (own, best),
            (own, best) => return own.or(best).ok_or(failure),
        };
        if let Some((own_delay, best_delay)) = own.delay.zip(best.delay) {
            return Ok(if own_delay <= best_delay + TOLERATED_DELAY { own } else { best });
        }
        for _ in 0..CATCH_UP.0 {
            if own.facts.total_rows < best.facts.total_rows {
                std::thread::sleep(CATCH_UP.1);
                own.facts.total_rows = own.node.facts(table, fields)?.total_rows;
            }
        }
        Ok(if own.facts.total_rows < best.facts.total_rows { best } else { own })
    }
}
