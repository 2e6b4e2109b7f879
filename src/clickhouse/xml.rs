//! The XML of a source's executable functions, which its SQL functions call.

use super::sql::{self, PROGRAM, patience};
use crate::answer::ticket::Ticket;
use crate::config::Source;

struct Function<'a> {
    name: &'a str,
    arguments: Vec<(&'a str, String)>,
    returns: String,
    options: &'a str,
}

/// A hash of a function's result type. The program refuses to answer in another type than the XML declares, since
/// ClickHouse would misread the answer, or wait for the rest of it.
pub(crate) fn type_hash(type_name: &str) -> u32 {
    twox_hash::XxHash32::oneshot(0, type_name.as_bytes())
}

/// The result type of the functions that give a shard's ids.
pub(crate) fn array_type(source: &Source, ranked: bool) -> String {
    let id_type = source.id_type().sql_type();
    if ranked { format!("Array(Tuple(id {id_type}, rank UInt32, score Float32))") } else { format!("Array({id_type})") }
}

/// The file for ClickHouse's `user_defined_executable_functions_config`. `pooled` is for the functions that give
/// arrays; the others always are.
pub(crate) fn xml(source: &Source, pooled: bool) -> String {
    let typed = |arguments: &[(&'static str, &str)]| -> Vec<_> {
        arguments.iter().map(|&(name, type_name)| (name, type_name.to_owned())).collect()
    };
    let array = |name, more: &[(&'static str, &str)], ranked, options| {
        let request = [("query", "String"), ("shard", "UInt32"), ("since", "DateTime"), ("until", "DateTime")];
        let arguments = typed(&[&request, more].concat());
        Function { name, arguments, returns: array_type(source, ranked), options }.xml(source, pooled)
    };
    let lookup = |name, more: &[(&'static str, &str)], returns: &str, options| {
        let mut arguments = typed(&[("token", "UInt64"), ("shard", "UInt8"), ("id", &source.id_type().sql_type())]);
        arguments.extend(sql::key_type(source).map(|key_type| ("key", key_type.sql_type())));
        arguments.extend(typed(more));
        Function { name, arguments, returns: returns.to_owned(), options }.xml(source, true)
    };
    let ticket = [
        ("query", "String"),
        ("since", "DateTime"),
        ("until", "DateTime"),
        ("fault", "UInt8"),
        ("scored", "UInt8"),
        ("query_id", "String"),
        ("time_limit", "UInt32"),
    ];
    let ticket = Function {
        name: "ticket",
        arguments: typed(&ticket),
        returns: Ticket::type_name(source),
        options: "--step ticket",
    };
    let can_rank = !source.engine.is_per_shard();
    let functions = [
        Some(array("ids", &[], false, "--function")),
        // Views that were stored under the first release call this one.
        Some(array("own", &[("fingerprint", "UInt32")], false, "--function --guarded")),
        can_rank.then(|| array("top", &[("top", "UInt32")], true, "--function --ranked")),
        Some(ticket.xml(source, true)),
        Some(lookup("has", &[], "Int8", "--step has")),
        Some(lookup("score", &[], "Float32", "--step score")),
        Some(lookup("fetch", &[("earlier", "Float32"), ("origin", "String")], "Float32", "--step fetch")),
    ];
    let functions: String = functions.into_iter().flatten().collect();
    // A source's name needs no escaping.
    format!("<!-- Written by clickwit for the source `{}`. -->\n<functions>\n{functions}</functions>\n", source.name)
}

/// Whether the functions that give arrays are pooled in `xml`, which this or an earlier release wrote.
pub(crate) fn is_pooled(xml: &str) -> bool {
    xml.split("</function>").next().is_some_and(|first| first.contains("executable_pool"))
}

impl Function<'_> {
    fn xml(&self, source: &Source, pooled: bool) -> String {
        let (patience, gives_array) = (patience(source), self.options.starts_with("--function"));
        let mut tags = vec![("name", sql::executable_function(self.name, source))];
        if pooled {
            // A pool of size 0 has no bound, so queries that wait for a slow search cannot use it up.
            tags.extend([("type", "executable_pool".into()), ("pool_size", "0".into())]);
        } else {
            tags.push(("type", "executable".into()));
        }
        for (name, type_name) in &self.arguments {
            tags.push(("argument", format!("<name>{name}</name><type>{type_name}</type>")));
        }
        let command = format!("{PROGRAM} {} --returns {} {}", self.options, type_hash(&self.returns), source.name);
        tags.extend([("return_type", self.returns.clone()), ("command", command)]);
        match gives_array {
            true => tags.extend([("format", "RowBinary".into()), ("send_chunk_header", "true".into())]),
            false => tags.push(("format", "Native".into())),
        }
        // This lets ClickHouse work a ticket out once, while it plans the query, and prune by it.
        tags.extend((self.name == "ticket").then(|| ("deterministic", "true".into())));
        tags.extend([
            ("command_read_timeout", (patience * 1000).to_string()),
            ("check_exit_code", "true".into()),
            ("stderr_reaction", "throw".into()),
        ]);
        let tags: String = tags.iter().map(|(tag, text)| format!("    <{tag}>{text}</{tag}>\n")).collect();
        format!("  <function>\n{tags}  </function>\n")
    }
}
