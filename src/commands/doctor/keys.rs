//! Checks of who may search: the secret, each node's list, and whether the list still fits ClickHouse's grants.

use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, ensure};

use super::nodes::Nodes;
use super::report::Report;
use crate::access::grants::Grants;
use crate::access::{Allowed, Key, KeyView, Seal, SecretFile};
use crate::config::{Config, Source};

pub(super) fn check(report: &Report, nodes: &Nodes, config: &Config, source: &Source) {
    let (file, view, name) = (SecretFile::of(config, &source.name), KeyView::of(source), &source.name);
    let mend =
        "give every host the same folder `keys` beside its configuration, and run `clickwit install` on each as root";
    let Some(seal) = report.need("keys", mend, read_secret(&file)) else { return };
    let Some(lists) = report.need("keys", mend, lists(nodes, &view, &seal)) else { return };
    report.ok("keys", &format!("every node makes them with the secret in {}", file.path.display()));
    if let Some((node, _)) = lists.iter().find(|(_, allowed)| *allowed != lists[0].1) {
        let advice =
            format!("compare them with `clickwit allow {name}`, which takes `--clickhouse` once for each node");
        report.warn("keys", &format!("{} and {node} let in different users or rows", lists[0].0), &advice);
    }
    if let Some(leak) = view.leak(nodes.server, &seal) {
        report.warn("keys", &leak, "upgrade to ClickHouse 26.11, and turn `display_secrets_in_show_and_select` off");
    }
    let grants = match Grants::on_table(nodes.server, source) {
        Ok(grants) => grants,
        Err(error) => return report.note("grants", &format!("they were not compared with the keys: {error:#}")),
    };
    // A key from any node opens the source on all of them.
    let listed = || lists.iter().flat_map(|(_, allowed)| allowed);
    let excess = listed().filter_map(|(user, rule)| Some(format!("{user} {}", grants.excess(user, rule)?)));
    match Vec::from_iter(std::collections::BTreeSet::from_iter(excess)).join("; ") {
        excess if excess.is_empty() => report
            .ok("grants", "no user's key shows more than their grants do, if each filter fits that user's row policy"),
        excess => report.fault(
            "grants",
            &format!("these users' keys show more than their grants do: {excess}"),
            &format!("run `clickwit allow {name} USER` with `--undo`, or with `--filter` and `--columns`"),
        ),
    }
    let left_out = grants.full_readers().map(String::as_str).filter(|reader| listed().all(|(user, _)| user != reader));
    let left_out = Vec::from_iter(left_out).join(" ");
    if !left_out.is_empty() {
        report.note(
            "grants",
            &format!(
                "more users may read all that the index holds: `clickwit allow {name} {left_out}` lets them search"
            ),
        );
    }
}

fn read_secret(file: &SecretFile) -> Result<Seal> {
    let seal = file.read()?;
    ensure!(
        fs_err::metadata(&file.path)?.mode() & 0o007 == 0,
        "{} is open to every user of this host",
        file.path.display()
    );
    Ok(seal)
}

/// Each node's name and list.
fn lists(nodes: &Nodes, view: &KeyView, seal: &Seal) -> Result<Vec<(String, Allowed)>> {
    let open = |(node, text): (String, String)| {
        let key = Key::open(seal, text.as_bytes()).with_context(|| format!("{} on {node}", view.sql_name()))?;
        Ok((node, key.allowed))
    };
    nodes.ask(&format!("{}[1]", KeyView::COLUMN), &view.sql_name())?.into_iter().map(open).collect()
}
