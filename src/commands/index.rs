//! `clickwit index`: builds a source's embedded index.

use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use indicatif::ProgressBar;

use crate::config::Config;
use crate::engine::{Builder, EngineName};
use crate::query::words::MAX_WORD;

/// Build a source's embedded (tantivy) index from JSON Lines, and replace the old one
#[derive(clap::Args)]
pub(super) struct Args {
    /// A source with `engine = "tantivy"`
    source: String,
    /// JSON Lines, as FORMAT JSONEachRow writes them; `-` is standard input
    #[arg(value_name = "FILE", default_value = "-")]
    files: Vec<PathBuf>,
    /// A field that is not cut into words and matches only as a whole value; may be repeated
    #[arg(long = "keyword", value_name = "FIELD")]
    keywords: Vec<String>,
    /// Replace the index even if there is no document
    #[arg(long)]
    allow_empty: bool,
}

pub(super) fn run(args: Args, config: &Path) -> Result<()> {
    let source = Config::load(config)?.source(&args.source)?;
    ensure!(source.follow.is_none(), "`{}` has the key `follow`, so `clickwit follow` fills its index", args.source);
    let settings = source.engine;
    ensure!(
        settings.name() == EngineName::Tantivy,
        "`{}` searches {}, which keeps its own index: this command is only for `engine = \"tantivy\"`",
        args.source,
        settings.name()
    );
    // They are opened first, since root is about to become the index's owner, who may not be able to.
    let open = |path: &PathBuf| (path != "-").then(|| fs_err::File::open(path)).transpose();
    let files = args.files.iter().map(open).collect::<io::Result<Vec<_>>>()?;
    settings.path().map(super::owner::adopt).transpose()?;
    let mut builder = Builder::new(&settings, &args.keywords)?;
    for file in files {
        match file {
            None => builder.read("standard input", io::stdin().lock())?,
            Some(file) => builder.read(&file.path().display().to_string(), BufReader::new(file))?,
        }
    }
    // An export that fails leaves its pipe empty, and must not empty the index.
    let (counts, id) = (builder.counts, &settings.id.name);
    ensure!(
        counts.documents > 0 || args.allow_empty,
        "none of the {} rows has the id field `{id}`, so the index stays as it is; `--allow-empty` empties it",
        counts.without_id
    );
    let bar = ProgressBar::new(counts.documents);
    let fields = builder.finish(|| bar.inc(1))?;
    bar.finish_and_clear();

    println!("Indexed {} documents: {}", counts.documents, fields.join(", "));
    if counts.without_id > 0 {
        println!("Skipped {} rows without `{id}`", counts.without_id);
    }
    if counts.with_long_word > 0 {
        let values = counts.with_long_word;
        println!("{values} values have a word of more than {MAX_WORD} letters, which may be found only by its start");
    }
    if counts.without_zone > 0 {
        let setting = "`date_time_output_format = 'iso'`";
        println!("Took {} times without a zone as UTC; if they are not, export with {setting}", counts.without_zone);
    }
    Ok(())
}
