//! Checks of every replica of every shard, made through one of them: functions, program and settings.

use anyhow::{Result, ensure};

use super::lag;
use super::report::Report;
use crate::clickhouse::server::Server;
use crate::clickhouse::sql::literal;
use crate::config::{Config, Source};
use crate::udf::{Executable, sql, views, xml};

/// A node that is down must fail a check, whatever the user's profile says.
pub(super) const STRICT: &str = "SETTINGS skip_unavailable_shards = 0";

/// Settings, the value at which each hides an error, and what is then lost.
const HIDING: [(&str, &str, &str); 7] = [
    ("skip_unavailable_shards", "1", "a shard that fails may be left out"),
    ("set_overflow_mode", "break", "ids above `max_rows_in_set` or `max_bytes_in_set` are dropped"),
    ("transfer_overflow_mode", "break", "GLOBAL IN drops ids above its limits"),
    ("read_overflow_mode", "break", "a query that reads too much gives only some of its rows"),
    ("result_overflow_mode", "break", "a subquery's ids are cut off at `max_result_rows`"),
    ("timeout_overflow_mode", "break", "a slow search gives only some of its rows"),
    ("query_cache_nondeterministic_function_handling", "save", "the query cache may keep answers past their `ttl`"),
];

pub(super) struct Nodes<'a> {
    pub(super) server: &'a Server,
    /// Without a cluster, `server` is the only node.
    pub(super) cluster: Option<&'a str>,
}

impl Nodes<'_> {
    /// Each row of `SELECT value FROM rows` on each node, as the node's name and the value's text.
    pub(super) fn ask(&self, value: &str, rows: &str) -> Result<Vec<(String, String)>> {
        let node = "concat(hostName(), ':', toString(tcpPort()))";
        let select = format!("SELECT {node} AS node, toString({value}) AS told FROM {rows}");
        self.server.rows(&match self.cluster.map(literal) {
            Some(cluster) => format!("SELECT node, told FROM clusterAllReplicas({cluster}, view({select})) {STRICT}"),
            None => select,
        })
    }

    /// Says whether every node answers a search.
    pub(super) fn check(&self, report: &Report, config: &Config, source: &Source, query: Option<&str>) -> bool {
        let mend = "start the node, and grant this user REMOTE and SELECT on the system tables";
        let Some(nodes) = report.need("nodes", mend, self.ask("1", "system.one")) else { return false };
        let names: Vec<String> = nodes.into_iter().map(|(name, _)| name).collect();
        self.warn_of_settings(report);
        let mend = "run `clickwit install` on that node, with its ClickHouse's own `--functions-dir`";
        let has_program = report.check("XML", mend, self.xml(source, &names));
        let mend = "fix any fault that is listed below, then run `clickwit install --clickhouse URL` for that node";
        report.check("SQL functions", mend, self.functions(config, source, &names));
        if !has_program {
            return false;
        }
        warn_of_idle_processes(report, source, &names);
        let answer = self.program(source, query);
        let mend = match &answer {
            Err(error) if lag::is_to_blame(source, error) => &lag::advice(source),
            _ => {
                "give that node this source, run `clickwit install` there with its ClickHouse's own `--scripts-dir`, \
                 and see what `clickwit doctor --local` says there"
            }
        };
        report.check("program", mend, answer)
    }

    /// The name, node and statement of each of these functions on each of `nodes`, all of which must have them.
    fn created(&self, names: &[&str], nodes: &[String]) -> Result<Vec<(String, String, String)>> {
        let listed = Vec::from_iter(names.iter().map(|name| literal(name))).join(", ");
        let found =
            self.ask("concat(name, ' ', create_query)", &format!("system.functions WHERE name IN ({listed})"))?;
        let found = Vec::from_iter(found.iter().filter_map(|(node, told)| {
            told.split_once(' ').map(|(name, create)| (name.to_owned(), node.clone(), create.to_owned()))
        }));
        for name in names {
            let lacks = |node: &&String| !found.iter().any(|has| has.0 == *name && has.1 == **node);
            let lacking = Vec::from_iter(nodes.iter().filter(lacks).cloned());
            ensure!(lacking.is_empty(), "{name} is missing on {}", lacking.join(", "));
        }
        Ok(found)
    }

    fn xml(&self, source: &Source, nodes: &[String]) -> Result<String> {
        let name = Executable::Ids.name(source);
        // An XML file that an older release wrote may lack the second.
        self.created(&[&name, &Executable::Summary.name(source)], nodes)?;
        Ok(format!("{name} is loaded on {}", nodes.join(", ")))
    }

    /// Functions that were made for an older source, or by an older release, are a fault.
    fn functions(&self, config: &Config, source: &Source, nodes: &[String]) -> Result<String> {
        let functions = sql::functions(config, source, None)?;
        let names = Vec::from_iter(functions.iter().map(|function| &function.name[..]));
        let found = self.created(&names, nodes)?;
        // The server gives each statement one spelling.
        let normal = |create: &str| {
            format!("formatQuerySingleLine({})", literal(&create.replacen("CREATE OR REPLACE", "CREATE", 1)))
        };
        for sql::Function { name, create: wanted } in &functions {
            for (_, node, create) in found.iter().filter(|has| has.0 == *name) {
                let is_same = self.server.one::<u8>(&format!("SELECT {} = {}", normal(create), normal(wanted)))? == 1;
                ensure!(is_same, "{name} on {node} is not what this source needs");
            }
        }
        let views = views::names_for(source);
        let found = self.ask("name", &format!("system.tables WHERE database = {}", literal(&source.key_database)))?;
        for (view, node) in views.iter().flat_map(|view| nodes.iter().map(move |node| (view, node))) {
            ensure!(found.iter().any(|has| has.0 == *node && has.1 == *view), "the view {view} is missing on {node}");
        }
        Ok([&sql::public_names(&source.name)[..], &views].concat().join(", "))
    }

    /// Runs the program on each node. It asks for the last shard, which fails on a node whose source has fewer.
    fn program(&self, source: &Source, query: Option<&str>) -> Result<String> {
        // An empty window is answered without a search.
        let window = if query.is_some() { sql::ALL_TIME } else { "toDateTime(1), toDateTime(1)" };
        let text = format!("materialize({})", literal(query.unwrap_or_default()));
        let (function, shard) = (format!("clickwit_ids_{}", source.name), source.weights.len());
        let ids = format!("{function}({text}, toUInt32({shard}), {window})");
        let wanted = format!("Array({})", source.id_type().sql_type());
        // ClickHouse knows the type without running the program, so the result's length is asked for too.
        for (node, gives) in self.ask(&format!("if(length({ids}) < 1e18, toTypeName({ids}), '')"), "system.one")? {
            ensure!(
                gives == wanted,
                "the functions' XML file on {node} declares {gives}, but the source needs {wanted}"
            );
        }
        Ok("every node answers, with ids of the right type".to_owned())
    }

    fn warn_of_settings(&self, report: &Report) {
        // `ask` is not used, because it overrides one of these settings. One node is enough, since a query takes its
        // settings along to the others.
        let changed = self.server.rows::<(String, String)>("SELECT name, value FROM system.settings WHERE changed");
        let changed = report.need("settings", "grant this user SELECT on system.settings", changed).unwrap_or_default();
        for (name, value, loss) in HIDING {
            if changed.iter().any(|setting| setting.0 == name && setting.1 == value) {
                let advice = "leave that setting at its default in the profile of users who search";
                report.warn("settings", &format!("with `{name} = {value}`, {loss}"), advice);
            }
        }
    }
}

/// Tries what an idle process does to be ended.
fn warn_of_idle_processes(report: &Report, source: &Source, nodes: &[String]) {
    if !source.reaches_clickhouse {
        return;
    }
    let is_own = |url: &String| ["://localhost", "://127.", "://[::1]"].iter().any(|start| url.contains(start));
    if let Err(error) = xml::reload(Executable::Summary, source) {
        let advice = "grant SYSTEM RELOAD FUNCTION ON *.* to the user in the source's key `clickhouse`";
        report.warn("processes", &format!("idle ones cannot be ended: {error:#}"), advice);
    } else if source.clickhouse.urls.len() < nodes.len() && !source.clickhouse.urls.iter().any(is_own) {
        let finding = "idle ones are ended only on the nodes that the source's key `clickhouse` leads to";
        report.warn("processes", finding, "give it localhost, each host's own address, or a list of all nodes");
    }
}
