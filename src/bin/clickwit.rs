//! The program for people and cron.

fn main() -> std::process::ExitCode {
    clickwit::cli_main()
}
