//! The program that ClickHouse runs.

fn main() -> std::process::ExitCode {
    clickwit::udf_main()
}
