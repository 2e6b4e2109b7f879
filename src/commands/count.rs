//! `clickwit count`: a count, counts by groups, or a histogram, for a person.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use comfy_table::{CellAlignment, Table, presets};
use jiff::Timestamp;

use super::search::QueryArgs;
use crate::answer::{Call, Host, Outcome, Output, Stop};
use crate::deadline::Deadline;
use crate::engine::{Counts, Group};
use crate::request::{Collect, Grouping, Search};
use crate::rows::Rows;

/// The longest bar has so many characters, each of which is made of eighths.
const WIDTH: u64 = 40;
const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
/// A longer run of empty buckets is shown as one line.
const MAX_EMPTY: i64 = 3;

/// Count the matches of a query, in all or by columns and time
#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    asked: QueryArgs,
    /// Count for each value of these columns or keys of maps, as in service,attrs.host
    #[arg(long, value_name = "COLUMNS")]
    by: Vec<String>,
    /// Draw a histogram with buckets of this length, as 60 or 5m
    #[arg(long, value_name = "LENGTH", value_parser = seconds, default_value_t = 0, hide_default_value = true)]
    seconds: u32,
    /// Separate the columns by tabs, and draw no bars
    #[arg(long)]
    tsv: bool,
}

fn seconds(text: &str) -> Result<u32> {
    let length = text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text))?;
    ensure!(length.subsec_nanos() == 0, "a bucket is of whole seconds");
    Ok(length.as_secs().try_into()?)
}

pub(super) fn run(args: Args, config: &Path) -> Result<()> {
    let config = super::enter(config)?;
    let (source, grouping) = (config.source(&args.asked.source)?, Grouping::new(&args.by.join(","), args.seconds)?);
    let search = Search::new(args.asked.text(), args.asked.window.window()?);
    let request = source.request(search, Collect::Counts(grouping.clone()), 0, None);
    let deadline = Deadline::after(source.timeout);
    let answer = Call::new(Host::new(&config), source.into(), request, deadline)?.respond(&mut Unsent);
    let groups = Counts::read(&answer.map_err(Stop::into_error)?)?.groups();
    let text = match () {
        _ if grouping == Grouping::default() => format!("{}\n", groups.first().map_or(0, |&(_, count)| count)),
        _ if args.tsv => {
            groups.iter().map(|(group, count)| cells(group, *count, &grouping).join("\t") + "\n").collect()
        }
        _ => chart(groups, &grouping),
    };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

/// The answer is read once it is whole.
struct Unsent;

impl Output for Unsent {
    fn streams(&self) -> bool {
        false
    }

    fn rows(&mut self, _: &Rows) -> Outcome {
        Ok(())
    }
}

/// A missing value is `\N`, as in ClickHouse's TabSeparated, and no value can move the terminal's cursor.
fn cells(Group(time, keys): &Group, count: u64, grouping: &Grouping) -> Vec<String> {
    let time =
        time.and_then(|second| Timestamp::from_second(second).ok()).map(|time| time.strftime("%F %T").to_string());
    let escape =
        |sign: char| if sign.is_control() || sign == '\\' { sign.escape_default().collect() } else { sign.to_string() };
    let values = (grouping.seconds > 0).then_some(&time).into_iter().chain(keys);
    let shown =
        values.map(|value| value.as_ref().map_or_else(|| r"\N".to_owned(), |text| text.chars().map(escape).collect()));
    shown.chain([count.to_string()]).collect()
}

fn chart(mut groups: Vec<(Group, u64)>, grouping: &Grouping) -> String {
    groups.sort_by_key(|&(Group(time, _), count)| (time, std::cmp::Reverse(count)));
    let (most, step) = (groups.iter().map(|&(_, count)| count).max().unwrap_or(1), i64::from(grouping.seconds));
    let time = (step > 0).then(|| "time (UTC)".to_owned());
    let header = Vec::from_iter(time.into_iter().chain(grouping.by.clone()).chain(["count".to_owned()]));
    let (mut table, mut last) = (Table::new(), None);
    table.load_style(presets::NOTHING).set_header(&header);
    for (group, count) in &groups {
        if let Some((before, start)) = std::mem::replace(&mut last, group.0).zip(group.0) {
            let empty = |number| Group(Some(before + number * step), vec![Some(String::new()); grouping.by.len()]);
            match (start - before) / step - 1 {
                gap @ ..=MAX_EMPTY => table.add_rows((1..=gap).map(|number| cells(&empty(number), 0, grouping))),
                gap => table.add_row([format!("({gap} empty)")]),
            };
        }
        let eighths = (count * WIDTH * 8).div_ceil(most) as usize;
        table.add_row([cells(group, *count, grouping), vec!["█".repeat(eighths / 8) + EIGHTHS[eighths % 8]]].concat());
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.column_mut(header.len() - 1).into_iter().for_each(|counts| counts.set_cell_alignment(CellAlignment::Right));
    table.trim_fmt() + "\n"
}
