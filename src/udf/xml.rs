//! The XML that declares a source's executable functions to ClickHouse.

use anyhow::{Context, Result};

use super::signature::Executable;
use super::sql::{PROGRAM, patience};
use crate::clickhouse::server::{Patience, Server};
use crate::config::Source;

/// Where ClickHouse's packages look for the file.
pub(crate) const STOCK_FOLDER: &str = "/etc/clickhouse-server";
/// The name of a source's file has these around it, to match ClickHouse's stock pattern `*_function.*ml`.
pub(crate) const NAME: (&str, &str) = ("clickwit_", "_function.xml");

pub(crate) fn file_name(source: &str) -> String {
    format!("{}{source}{}", NAME.0, NAME.1)
}

/// The file for ClickHouse's `user_defined_executable_functions_config`. With `pooled`, every function's processes are kept.
pub(crate) fn xml(source: &Source, pooled: bool) -> String {
    let functions = Executable::ALL.into_iter().filter(|function| function.exists_for(source));
    let functions: String = functions.map(|function| declare(function, source, pooled)).collect();
    // A source's name needs no escaping.
    format!("<!-- Written by clickwit for the source `{}`. -->\n<functions>\n{functions}</functions>\n", source.name)
}

/// Whether the functions that give arrays of ids are pooled in the installed `xml`.
pub(crate) fn is_pooled(xml: &str) -> bool {
    xml.split("</function>").next().is_some_and(|first| first.contains("executable_pool"))
}

/// How many processes ClickHouse may keep for `function`, where 0 is no bound. `None` if it starts one for each call.
///
/// A kept process ends only if ClickHouse [reloads](reload) its function, so there is no bound only if it can ask for that.
/// Neither a query nor an INSERT then fails for want of a free process.
fn pool_size(function: Executable, source: &Source, pooled: bool) -> Option<u32> {
    match function {
        // These are called for each block of rows, and wait for nothing but the processor.
        Executable::Has | Executable::Score | Executable::Marks => Some(16),
        _ => (pooled || source.reaches_clickhouse).then_some(0),
    }
}

/// Has ClickHouse end the kept processes of `function`. Those that are at work end when their queries do.
pub(crate) fn reload(function: Executable, source: &Source) -> Result<()> {
    let statement = format!("SYSTEM RELOAD FUNCTION {}", function.name(source));
    let servers = Server::all(&source.clickhouse, Patience::Each(source.timeout))?;
    // A node that is down must not keep the others from it.
    let outcomes = Vec::from_iter(servers.iter().map(|server| server.execute(&statement)));
    outcomes.into_iter().collect::<Result<()>>().with_context(|| format!("`{statement}` failed"))
}

fn declare(function: Executable, source: &Source, pooled: bool) -> String {
    let mut tags = vec![("name", function.name(source))];
    match pool_size(function, source, pooled) {
        Some(size) => tags.extend([
            ("type", "executable_pool".into()),
            ("pool_size", size.to_string()),
            // This limits the wait for a free process.
            ("max_command_execution_time", patience(source).to_string()),
        ]),
        None => tags.push(("type", "executable".into())),
    }
    for (argument, type_name) in function.typed_arguments(source) {
        tags.push(("argument", format!("<name>{}</name><type>{type_name}</type>", argument.name())));
    }
    let options = match function {
        Executable::Ids => "--function".to_owned(),
        Executable::Top => "--function --ranked".to_owned(),
        _ => format!("--step {}", function.role()),
    };
    let command = format!("{PROGRAM} {options} --returns {} {}", function.return_hash(source), source.name);
    tags.extend([("return_type", function.return_type(source)), ("command", command)]);
    match function.is_by_shard() {
        true => tags.extend([("format", "RowBinary".into()), ("send_chunk_header", "true".into())]),
        false => tags.push(("format", "Native".into())),
    }
    // This lets ClickHouse get the summary once, while it plans the query, and skip granules by it.
    // And a subquery over any other kind of function works only in WHERE.
    tags.extend((function.is_planned() || function == Executable::Set).then(|| ("deterministic", "true".into())));
    tags.extend([
        ("command_read_timeout", (patience(source) * 1000).to_string()),
        ("check_exit_code", "true".into()),
        ("stderr_reaction", "throw".into()),
    ]);
    let tags: String = tags.iter().map(|(tag, text)| format!("    <{tag}>{text}</{tag}>\n")).collect();
    format!("  <function>\n{tags}  </function>\n")
}
