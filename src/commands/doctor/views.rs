//! The check of the views that hold a source's functions.

use super::nodes::Nodes;
use super::report::Report;
use crate::commands::views::{Views, listed};
use crate::config::Source;

pub(super) fn check(report: &Report, nodes: &Nodes, source: &Source) {
    let mend = "start the node, and grant this user REMOTE and SELECT on the system tables";
    let Some(views) = report.need("views", mend, Views::read(nodes.server, nodes.cluster)) else { return };
    let outdated = views.outdated(source);
    for (names, victim) in [(&outdated.inserts, "an INSERT"), (&outdated.queries, "a query")] {
        if !names.is_empty() {
            let finding = format!("{victim} may fail in {}, made for another release or source", listed(names));
            report.fault(
                "views",
                &finding,
                "drop each, run `clickwit install`, and create it again from its original statement",
            );
        }
    }
    let asking = views.asking_the_index(source);
    if !asking.is_empty() {
        let finding =
            format!("an INSERT cannot be searched by {}, since the index does not have its rows", listed(&asking));
        let mend = "use match_SOURCE or search_SOURCE of a source with `follow`, or a view with REFRESH";
        report.fault("views", &finding, &mend.replace("SOURCE", &source.name));
    }
}
