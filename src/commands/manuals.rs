//! `clickwit manuals`: the man pages and shell completions that the packages carry.

use std::path::PathBuf;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

/// Write the man pages and shell completions
#[derive(clap::Args)]
pub(super) struct Args {
    /// The folder that stands for /usr/share
    share: PathBuf,
}

pub(super) fn run(args: Args) -> Result<()> {
    let pages = args.share.join("man/man1");
    fs_err::create_dir_all(&pages)?;
    clap_mangen::generate_to(super::Cli::command(), &pages)?;
    clap_mangen::generate_to(super::udf::Args::command(), &pages)?;
    for (shell, folder, name) in [
        (Shell::Bash, "bash-completion/completions", "clickwit"),
        (Shell::Zsh, "zsh/vendor-completions", "_clickwit"),
        (Shell::Fish, "fish/vendor_completions.d", "clickwit.fish"),
    ] {
        let (folder, mut script) = (args.share.join(folder), Vec::new());
        clap_complete::generate(shell, &mut super::Cli::command(), "clickwit", &mut script);
        fs_err::create_dir_all(&folder)?;
        fs_err::write(folder.join(name), script)?;
    }
    Ok(())
}
