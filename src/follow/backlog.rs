//! What a replica of a Replicated table has yet to do of what the others may have done.

use anyhow::{Context, Result, ensure};

use super::node::Node;
use crate::clickhouse::table::Local;

#[derive(Clone, Copy)]
pub(super) struct Backlog {
    /// For how many seconds an insert, or a change of partitions or columns, has been waiting.
    pub(super) delay: u64,
    /// The same for a mutation. That has not ended, and so is no delay, while every replica is still at work on it.
    pub(super) mutating: u64,
}

impl Backlog {
    /// `absolute_delay` counts only inserts, so the rest of the queue is looked at too. Merges change no row.
    pub(super) fn of(node: &Node, table: &Local) -> Result<Self> {
        let age = |time: &str| format!("toUInt64(greatest(1, 1 + dateDiff('second', {time}, now())))");
        // The queue lacks what the replica has not yet taken from the shared log, so that is asked about first.
        let unread = "SELECT toBool(log_max_index > 0 AND log_pointer <= log_max_index) AS unread FROM system.replicas";
        let has_unread = node.rows::<bool>(&format!("{unread} WHERE {}", table.condition()))?.contains(&true);
        let found = node.rows::<(u64, u64, bool, bool)>(&format!(
            "SELECT toUInt64(absolute_delay + (inserts_in_queue > 0)) AS delay,
                 toUInt64(if(part_mutations_in_queue > 0, {}, 0)) AS mutating,
                 toBool(queue_size > inserts_in_queue + merges_in_queue + part_mutations_in_queue) AS has_more,
                 toBool(is_readonly) AS is_cut_off
             FROM system.replicas WHERE {}",
            age("part_mutations_oldest_time"),
            table.condition()
        ))?;
        let &(mut delay, mutating, has_more, is_cut_off) =
            found.first().context("its table is not in system.replicas")?;
        ensure!(!is_cut_off, "its table is read-only, so it cannot tell what the other replicas have");
        if has_more {
            let ages = node.rows::<u64>(&format!(
                "SELECT {} AS age FROM system.replication_queue
                 WHERE {} AND type NOT IN ('GET_PART', 'MERGE_PARTS', 'MUTATE_PART')",
                age("create_time"),
                table.condition()
            ))?;
            delay = ages.into_iter().fold(delay, u64::max);
        }
        Ok(Self { delay: delay.max(has_unread.into()), mutating })
    }

    /// The delay, given the least `mutating` of the other replicas, if any of them has answered.
    pub(super) fn delay_beside(self, others: Option<u64>, node: &Node, table: &Local) -> Result<u64> {
        let is_overtaken = match others {
            _ if self.mutating == 0 => false,
            // The replicas are not asked at the same moment.
            Some(least) => least == 0 || least + 2 < self.mutating,
            None => {
                let count = "SELECT toUInt64(total_replicas) AS replicas FROM system.replicas";
                node.rows::<u64>(&format!("{count} WHERE {}", table.condition()))? != [1]
            }
        };
        Ok(if is_overtaken { self.delay.max(self.mutating) } else { self.delay })
    }
}
