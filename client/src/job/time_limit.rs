//! `--time-limit` and `--grace`.

use std::time::Duration;

use job::TimeLimit;

use super::Warn;
use crate::units::parse_time;

#[derive(clap::Args)]
pub(super) struct TimeLimitOptions {
    /// Stop a task that has run for this long, such as 90s or 2h. It has then failed
    #[arg(long, value_name = "TIME", value_parser = parse_limit)]
    time_limit: Option<Limit>,
    /// The time between SIGTERM and SIGKILL when the job stops a task [default with --time-limit: 10s]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    grace: Option<Duration>,
}

#[derive(Clone, Copy)]
struct Limit {
    time: Duration,
    has_unit: bool,
}

impl TimeLimitOptions {
    pub(super) fn get(&self, warn: Warn) -> TimeLimit {
        if let Some(Limit { time, has_unit: false }) = self.time_limit {
            let number = time.as_secs_f64();
            warn(format!(
                "--time-limit {number} is in seconds, not in minutes as in Slurm; write {number}s or {number}m"
            ));
        }
        let milliseconds = |time: Duration| time.as_millis() as u64;
        TimeLimit::new(self.time_limit.map(|limit| milliseconds(limit.time)), self.grace.map(milliseconds))
    }
}

fn parse_limit(text: &str) -> Result<Limit, String> {
    match parse_time(text)? {
        limit if limit.as_millis() == 0 => {
            Err("expected a time above 0; for no limit, leave the option out".to_owned())
        }
        time => Ok(Limit { time, has_unit: text.contains(char::is_alphabetic) }),
    }
}
