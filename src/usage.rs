//! `heddle usage`: who has used how much of the cluster.

use std::time::Duration;

use anyhow::Result;
use client::{Cluster, past};
use model::history::{Grouping, Usage, UsageByGroup};
use model::records::Timestamp;
use serde_json::{Value, json};

use crate::output::{self, Format, Table};
use crate::units;

/// The columns of `--csv` after the group's name. They have the names of the JSON keys.
const CSV_COLUMNS: [&str; 16] = [
    "applications",
    "succeeded",
    "failed",
    "killed",
    "vcore_seconds",
    "memory_mb_seconds",
    "gpu_seconds",
    "opportunistic_vcore_seconds",
    "opportunistic_memory_mb_seconds",
    "peak_memory_mb_seconds",
    "measured_memory_mb_seconds",
    "launched",
    "wait_seconds",
    "longest_wait_seconds",
    "containers",
    "failed_containers",
];

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  heddle usage --since 1w\n  \
                        heddle usage --since 2030-01 --until 2030-02 --by queue --csv > january.csv")]
pub(crate) struct Arguments {
    /// The start of the period: a time ago such as 2h or 1w, a date, a week such as 2030-W05, or a month [default: all
    /// that is kept]
    #[arg(long, value_name = "TIME", value_parser = past::parse)]
    since: Option<Timestamp>,
    /// The end of the period. A date stands for the start of its day [default: now]
    #[arg(long, value_name = "TIME", value_parser = past::parse)]
    until: Option<Timestamp>,
    /// What each row is for
    #[arg(long, value_enum, default_value = "user")]
    by: By,
    #[command(flatten)]
    format: Format,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    User,
    Queue,
    Tag,
    Day,
}

pub(crate) async fn run(arguments: Arguments, cluster: &Cluster) -> Result<()> {
    let Arguments { since, until, by, format, csv } = arguments;
    past::check_order(since, until)?;
    let start = since.unwrap_or(0);
    let (key, usage) = match by {
        By::User => ("user", cluster.usage(start, until, Grouping::User).await?),
        By::Queue => ("queue", cluster.usage(start, until, Grouping::Queue).await?),
        By::Tag => ("tag", cluster.usage(start, until, Grouping::Tag).await?),
        By::Day => ("day", cluster.usage_by_day(start, until).await?),
    };
    if format.json {
        output::print_json(&Value::from_iter(
            usage.groups.iter().map(|(name, usage)| to_json(key, name, usage)),
        ))?;
    } else if csv {
        output::stream(&to_csv(key, &usage)?)?;
    } else {
        output::print(table(key, &usage))?;
    }
    if usage.kept_since > start {
        output::note(format_args!("Usage before {} may be missing.", units::date(usage.kept_since)));
    }
    if usage.since < start || until.is_some_and(|until| usage.until > until) {
        output::note(format_args!(
            "Only whole hours are kept for that long, so this is the usage from {} until {}.",
            units::date(usage.since.max(1)),
            units::date(usage.until)
        ));
    }
    if !usage.is_complete {
        output::warn(client::history::INCOMPLETE);
    }
    Ok(())
}

fn to_json(key: &str, name: &str, usage: &Usage) -> Value {
    let mut row = json!(usage);
    row[key] = name.into();
    row
}

fn to_csv(key: &str, usage: &UsageByGroup) -> Result<Vec<u8>> {
    let mut writer =
        csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
    writer.write_record([key].into_iter().chain(CSV_COLUMNS))?;
    for (name, usage) in &usage.groups {
        let row = json!(usage);
        writer.write_record(
            [as_text(name)].into_iter().chain(CSV_COLUMNS.map(|column| row[column].to_string())),
        )?;
    }
    Ok(writer.into_inner()?)
}

/// A spreadsheet would run a cell that starts like a formula, even if it is quoted. An apostrophe makes it text. Some
/// spreadsheets end a cell at a semicolon, whatever the file's separator is, so a formula may start there too.
fn as_text(name: &str) -> String {
    let name = output::escape_line(name);
    let guard = |part: &str| {
        let is_formula = part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
        format!("{}{part}", if is_formula { "'" } else { "" })
    };
    name.split_inclusive(';').map(guard).collect()
}

fn table(key: &str, usage: &UsageByGroup) -> Table<10> {
    let mut table = Table::new([
        &key.to_uppercase(),
        "APPS",
        "FAILED",
        "KILLED",
        "VCORE-HOURS",
        "GIB-HOURS",
        "GPU-HOURS",
        "PEAK/GRANTED",
        "MEAN WAIT",
        "LONGEST WAIT",
    ]);
    let hours = |seconds: f64| format!("{:.2}", seconds / 3600.0);
    let mut groups = Vec::from_iter(&usage.groups);
    if key != "day" {
        groups.sort_by_key(|(_, usage)| -usage.vcore_seconds);
    }
    for (name, usage) in groups {
        let wait = |seconds: f64| match usage.launched {
            0 => String::new(),
            _ => units::time(Duration::from_secs_f64(seconds)),
        };
        let used = match usage.measured_memory_mb_seconds {
            0 => String::new(),
            granted => format!("{:.0}%", 100.0 * usage.peak_memory_mb_seconds as f64 / granted as f64),
        };
        table.row([
            name,
            &usage.applications,
            &usage.failed,
            &usage.killed,
            &hours(usage.vcore_seconds as f64),
            &hours(usage.memory_mb_seconds as f64 / 1024.0),
            &hours(usage.gpu_seconds as f64),
            &used,
            &wait(usage.wait_seconds / usage.launched as f64),
            &wait(usage.longest_wait_seconds),
        ]);
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_becomes_a_formula_or_leaves_its_cell() {
        let names = ["=1+1", " @sum(a1)", "a;-2", "a,\"b\"\n=c", "plain-name"];
        let groups =
            names.map(|name| (name.to_owned(), Usage { applications: 3, ..Usage::default() })).into();
        let usage =
            UsageByGroup { since: 0, until: 0, earliest: None, kept_since: 0, is_complete: true, groups };
        let text = to_csv("tag", &usage).unwrap();
        let rows: Vec<_> = csv::Reader::from_reader(&text[..]).records().map(Result::unwrap).collect();
        let first_cells: Vec<_> = rows.iter().map(|row| &row[0]).collect();
        assert_eq!(first_cells, ["' @sum(a1)", "'=1+1", "a,\"b\"\\n=c", "a;'-2", "plain-name"]);
        assert!(rows.iter().all(|row| &row[1] == "3" && row.iter().all(|cell| cell != "null")));
    }
}
