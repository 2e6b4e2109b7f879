//! `clickwit explain`: how a query is read, and what the engine is sent for it.

use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};

use super::search::QueryArgs;
use crate::config::Config;
use crate::deadline::Deadline;
use crate::engine::Search;
use crate::query::{self, Tree};

/// Show how a query is understood, which words it looks for and what the engine is sent, without searching
#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    asked: QueryArgs,
}

pub(super) fn run(Args { asked }: Args, config: &Path) -> Result<()> {
    let source = Config::load(config)?.source(&asked.source)?;
    let (settings, mut out) = (source.engine.for_shard(1), std::io::stdout().lock());
    let text = query::canonical(settings.syntax, &asked.text())?;
    match query::read(settings.syntax, &text)? {
        Some(tree) => {
            writeln!(out, "Query:\n  {tree}\nTree:")?;
            write_tree(&mut out, &tree, 1)?;
            query::hints(&asked.text(), &tree).iter().try_for_each(|hint| writeln!(out, "Note:\n  {hint}"))?;
        }
        None => writeln!(out, "Query, in the engine's own syntax:\n  {text}")?,
    }
    ensure!(
        settings.is_reachable(),
        "the source has no `url` or `path` on this host: to see the tokens and what is sent, run this on a bridge"
    );
    let search = Search { query: &text, fields: &[], window: asked.window.window()?, step: None };
    let explanation = settings.connect(Deadline::after(source.timeout))?.explain(&search)?;
    if !explanation.tokens.is_empty() {
        writeln!(out, "Tokens:")?;
    }
    for (term, tokens) in explanation.tokens {
        writeln!(out, "  {term} -> {}", if tokens.is_empty() { "no word".to_owned() } else { tokens.join(" ") })?;
    }
    writeln!(out, "Sent to {}:", settings.name())?;
    Ok(explanation.sent.lines().try_for_each(|line| writeln!(out, "  {line}"))?)
}

fn write_tree(out: &mut impl Write, tree: &Tree, depth: usize) -> Result<()> {
    let name = match tree {
        Tree::All(operands) if operands.is_empty() => "every document".to_owned(),
        Tree::All(_) => "AND".to_owned(),
        Tree::AtLeast(1, _) => "OR".to_owned(),
        Tree::AtLeast(count, _) => format!("at least {count} of"),
        Tree::Not(_) => "NOT".to_owned(),
        Tree::Boost(_, weight) => format!("score times {weight}"),
        Tree::Term(..) => tree.to_string(),
    };
    writeln!(out, "{}{name}", "  ".repeat(depth))?;
    tree.operands().iter().try_for_each(|operand| write_tree(out, operand, depth + 1))
}
