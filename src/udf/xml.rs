//! The XML that declares a source's executable functions to ClickHouse.

use super::signature::Executable;
use super::sql::{PROGRAM, patience};
use crate::config::Source;

/// Where ClickHouse's packages look for the file.
pub(crate) const STOCK_FOLDER: &str = "/etc/clickhouse-server";
/// The name of a source's file has these around it, to match ClickHouse's stock pattern `*_function.*ml`.
pub(crate) const NAME: (&str, &str) = ("clickwit_", "_function.xml");

pub(crate) fn file_name(source: &str) -> String {
    format!("{}{source}{}", NAME.0, NAME.1)
}

/// The file for ClickHouse's `user_defined_executable_functions_config`. `pooled` is for the functions that give
/// arrays of ids.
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
/// A kept process cannot end by itself, since ClickHouse would fail the next query that it gives to it. So only those
/// functions are kept that gain much by it.
fn pool_size(function: Executable, pooled: bool) -> Option<u32> {
    match function {
        // It keeps the embedded index mapped. Queries that wait for a slow search must not use the pool up.
        Executable::Summary => Some(0),
        // An INSERT must not fail for want of a free process.
        Executable::Inserted => Some(0),
        // These are called for each block of rows, and wait for nothing but the processor.
        Executable::Has | Executable::Score => Some(16),
        Executable::Ids | Executable::Top | Executable::Set => pooled.then_some(0),
    }
}

fn declare(function: Executable, source: &Source, pooled: bool) -> String {
    let mut tags = vec![("name", function.name(source))];
    match pool_size(function, pooled) {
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
    tags.extend(matches!(function, Executable::Summary | Executable::Set).then(|| ("deterministic", "true".into())));
    tags.extend([
        ("command_read_timeout", (patience(source) * 1000).to_string()),
        ("check_exit_code", "true".into()),
        ("stderr_reaction", "throw".into()),
    ]);
    let tags: String = tags.iter().map(|(tag, text)| format!("    <{tag}>{text}</{tag}>\n")).collect();
    format!("  <function>\n{tags}  </function>\n")
}
