//! The options that say which tasks a job has.

use anyhow::{Result, ensure};
use clap::value_parser;
use job::{MAX_TASKS, Spec};
use model::records::TaskSet;

#[derive(clap::Args)]
pub(super) struct SweepOptions {
    /// How many tasks to run [default: 1]
    #[arg(short = 'n', long, value_parser = value_parser!(u32).range(1..=i64::from(MAX_TASKS)))]
    tasks: Option<u32>,
    /// Run only the tasks with these indexes, such as 3,20,40-50
    #[arg(long, value_name = "LIST", value_parser = parse_indexes, conflicts_with = "gang")]
    indexes: Option<TaskSet>,
}

impl SweepOptions {
    pub(super) fn apply(&self, spec: &mut Spec) -> Result<()> {
        let least = self.indexes.as_ref().and_then(|set| set.ranges().last()).map_or(1, |range| range.end);
        spec.tasks = self.tasks.unwrap_or(least);
        ensure!(
            least <= spec.tasks,
            "--indexes names task {}, but the job's tasks are numbered from 0 to {}",
            least - 1,
            spec.tasks - 1
        );
        spec.indexes.clone_from(&self.indexes);
        Ok(())
    }
}

fn parse_indexes(text: &str) -> Result<TaskSet, String> {
    let index = |text: &str| match text.trim().parse() {
        Ok(index) if index < MAX_TASKS => Ok(index),
        _ => {
            Err(format!("expected indexes from 0 to {} and ranges of them, as in 3,20,40-50", MAX_TASKS - 1))
        }
    };
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        match (index(first)?, index(last)?) {
            (first, last) if first <= last => Ok(first..last + 1),
            (first, last) => Err(format!("expected the smaller index first, as in {last}-{first}")),
        }
    };
    text.split(',').map(range).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indexes_are_numbers_and_ranges_in_any_order() {
        assert_eq!(parse_indexes("40-50, 3,20,45 - 51,3"), Ok([3..4, 20..21, 40..52].into_iter().collect()));
        assert_eq!(parse_indexes("0-999999").map(|set| set.len()), Ok(MAX_TASKS));
        for text in ["", ",", "1,,2", "-1", "1-", "5-3", "1-2-3", "1000000", "0-9%2", "1.5", "99999999999"] {
            assert!(parse_indexes(text).is_err(), "{text}");
        }
    }
}
