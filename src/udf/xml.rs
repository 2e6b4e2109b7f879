//! The XML that declares a source's executable functions to ClickHouse.

use super::signature::Executable;
use super::sql::{PROGRAM, patience};
use crate::config::Source;

/// The file for ClickHouse's `user_defined_executable_functions_config`. `pooled` is for the functions that give
/// arrays; the others always are.
pub(crate) fn xml(source: &Source, pooled: bool) -> String {
    // Scores from different indexes cannot be compared.
    let exists = |function: &Executable| *function != Executable::Top || !source.engine.is_per_shard();
    let functions = Executable::ALL.into_iter().filter(exists);
    let functions: String =
        functions.map(|function| declare(function, source, pooled || !function.gives_array())).collect();
    // A source's name needs no escaping.
    format!("<!-- Written by clickwit for the source `{}`. -->\n<functions>\n{functions}</functions>\n", source.name)
}

/// Whether the functions that give arrays are pooled in the installed `xml`.
pub(crate) fn is_pooled(xml: &str) -> bool {
    xml.split("</function>").next().is_some_and(|first| first.contains("executable_pool"))
}

fn declare(function: Executable, source: &Source, pooled: bool) -> String {
    let mut tags = vec![("name", function.name(source))];
    if pooled {
        // A pool of size 0 has no bound, so queries that wait for a slow search cannot use it up.
        tags.extend([("type", "executable_pool".into()), ("pool_size", "0".into())]);
    } else {
        tags.push(("type", "executable".into()));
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
    match function.gives_array() {
        true => tags.extend([("format", "RowBinary".into()), ("send_chunk_header", "true".into())]),
        false => tags.push(("format", "Native".into())),
    }
    // This lets ClickHouse get the summary once, while it plans the query, and skip granules by it.
    tags.extend((function == Executable::Summary).then(|| ("deterministic", "true".into())));
    tags.extend([
        ("command_read_timeout", (patience(source) * 1000).to_string()),
        ("check_exit_code", "true".into()),
        ("stderr_reaction", "throw".into()),
    ]);
    let tags: String = tags.iter().map(|(tag, text)| format!("    <{tag}>{text}</{tag}>\n")).collect();
    format!("  <function>\n{tags}  </function>\n")
}
