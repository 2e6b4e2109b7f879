//! Proof that a part descends from known parts, so that its rows need not be read again.
//!
//! Names alone prove nothing: a table that is emptied and attached again gives its old block numbers to new rows. But
//! ClickHouse lists a part for some minutes after a merge or a mutation has replaced it, and while it does, the part's
//! numbers cannot have been given out again. Where the proof is missing, the new part is compared.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;

use super::expression::names_in;
use super::node::{files_hash, literals};
use super::parts::{self, Changes, Known, Part};
use super::survey::{MAX_NAMED, Survey};
use crate::id::spelling::arguments_of;

impl Survey<'_> {
    /// What has happened to the known parts.
    pub(super) fn changes(&self, known: &mut Known, listing: &[Part]) -> Result<Changes> {
        self.pass_over_harmless_mutations(known, listing)?;
        let mut changes = parts::changes(known, listing);
        if self.facts.may_reuse_blocks() {
            let listed = self.present_names(changes.new.iter().flat_map(|(_, sources)| sources))?;
            for (part, sources) in &mut changes.new {
                if !sources.iter().all(|source| listed.contains_key(&source.key())) {
                    sources.clear();
                    changes.disturbed.insert(part.partition.clone());
                }
            }
        }
        Ok(changes)
    }

    /// The names of those of `parts` that the server still lists, active or not, by [`Part::key`].
    fn present_names<'p>(&self, parts: impl Iterator<Item = &'p Part>) -> Result<HashMap<(String, u64), String>> {
        let mut names = HashMap::new();
        for parts in Vec::from_iter(parts).chunks(MAX_NAMED) {
            let listed = self.node.rows::<(String, String, u64, u64, String)>(&format!(
                "SELECT name, partition_id, toUInt64(min_block_number) AS first, toUInt64(max_block_number) AS last,
                     hash_of_all_files
                 FROM system.parts WHERE {} AND (first, last) IN ({})",
                self.table.condition(),
                Vec::from_iter(parts.iter().map(|part| format!("({}, {})", part.first, part.last))).join(", ")
            ))?;
            for (name, partition, first, last, files) in listed {
                let traits = (&partition, first, last, files_hash(&files));
                if parts.iter().any(|part| (&part.partition, part.first, part.last, part.files) == traits) {
                    names.insert((partition, first), name);
                }
            }
        }
        Ok(names)
    }

    /// Counts a part as known if mutations made it of a known part, and left the watched columns alone.
    fn pass_over_harmless_mutations(&self, known: &mut Known, listing: &[Part]) -> Result<()> {
        let with_source = |part: &Part| {
            let source = known.get(&part.key())?;
            let is_alike = (source.last, source.rows, source.overlay) == (part.last, part.rows, part.overlay);
            (is_alike && source.version < part.version && source.files != part.files)
                .then(|| (source.clone(), part.clone()))
        };
        let mut mutated = Vec::from_iter(listing.iter().filter_map(with_source));
        if mutated.is_empty() || self.facts.merges_change_values() {
            return Ok(());
        }
        let (node, watched) = (self.node, self.facts.watched(self.fields));
        let mutations = node.rows_if_granted::<(String, u64, String)>(&format!(
            "SELECT toString(clickwit_partition) AS partition, toUInt64(clickwit_number) AS version, command
             FROM system.mutations
             ARRAY JOIN block_numbers.partition_id AS clickwit_partition, block_numbers.number AS clickwit_number
             WHERE {} AND version > {}",
            self.table.condition(),
            mutated.iter().map(|(source, _)| source.version).min().unwrap_or(0)
        ))?;
        mutated.retain(|(source, part)| {
            // Only a Replicated table numbers a mutation in each partition.
            let own = mutations.iter().filter(|(partition, ..)| partition.is_empty() || *partition == part.partition);
            let mut applied = own.filter(|(_, version, _)| (source.version + 1..=part.version).contains(version));
            applied.clone().any(|(_, version, _)| *version == part.version)
                && applied.all(|(.., command)| is_harmless(command, &watched))
        });
        // A mutation that was killed is no longer listed, so the columns' files must have kept their sizes too. Only
        // a wide part has a file for each column, and any other is small.
        for mutated in mutated.chunks(MAX_NAMED) {
            let names = self.present_names(mutated.iter().map(|(source, _)| source))?;
            let sizes: HashMap<String, String> = HashMap::from_iter(node.rows_if_granted(&format!(
                "SELECT name, toString(arraySort(groupArray(
                     (column, type, column_data_compressed_bytes, column_data_uncompressed_bytes)))) AS sizes
                 FROM system.parts_columns WHERE {} AND part_type = 'Wide' AND name IN ({}) AND column IN ({})
                 GROUP BY name",
                self.table.condition(),
                literals(names.values().chain(mutated.iter().map(|(_, part)| &part.name))),
                literals(&watched)
            ))?);
            for (source, part) in mutated {
                let before = names.get(&source.key()).and_then(|name| sizes.get(name));
                if before.is_some() && before == sizes.get(&part.name) {
                    known.insert(part.key(), Part { reading: source.reading, ..part.clone() });
                }
            }
        }
        Ok(())
    }
}

/// Whether a command of `system.mutations` is known to write none of the `watched` columns.
fn is_harmless(command: &str, watched: &BTreeSet<String>) -> bool {
    let command = command.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).unwrap_or(command);
    let spares = |sql: &str| names_in(sql).is_disjoint(watched);
    match Vec::from_iter(command.splitn(3, ' '))[..] {
        ["UPDATE", ..] => arguments_of(&format!("f({})", &command["UPDATE".len()..]), "f").is_some_and(|assignments| {
            // A quoted name that has ` = ` in it is cut short, which leaves a backtick open.
            let is_spared = |(column, _): (&str, &str)| column.matches('`').count() % 2 == 0 && spares(column);
            assignments.iter().all(|assignment| assignment.split_once(" = ").is_some_and(is_spared))
        }),
        ["MATERIALIZE" | "DROP" | "CLEAR", "INDEX" | "PROJECTION" | "STATISTICS", _] => true,
        ["MATERIALIZE" | "DROP" | "CLEAR" | "MODIFY" | "RENAME", "COLUMN", rest] => spares(rest),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_command_that_is_known_to_spare_the_columns_is_harmless() {
        let watched = ["body", "a = b"].map(String::from).into();
        for (command, expected) in [
            ("(UPDATE seen = concat(body, ', body = 1'), n = 1 WHERE body = 'x')", true),
            ("UPDATE n = f(1, 2), body = '' WHERE 1", false),
            ("(UPDATE `a = b` = 1 WHERE 1)", false),
            ("(MATERIALIZE INDEX body)", true),
            ("(DROP COLUMN seen)", true),
            ("(CLEAR COLUMN `body` IN PARTITION 1)", false),
            ("(DELETE WHERE n = 1)", false),
            ("(MATERIALIZE TTL)", false),
        ] {
            assert_eq!(is_harmless(command, &watched), expected, "{command}");
        }
    }
}
