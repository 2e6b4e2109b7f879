//! `clickwit explain`.

use std::path::Path;

use anyhow::{Result, bail};

#[derive(clap::Args)]
pub(super) struct Args {}

pub(super) fn run(_args: Args, _config: &Path) -> Result<()> {
    bail!("`clickwit explain` is not built yet")
}
