//! `--time-limit` and `--grace`.

use std::time::Duration;

use job::TimeLimit;

use crate::units::parse_time;

#[derive(clap::Args)]
pub(super) struct TimeLimitOptions {
    /// Stop a task that has run for this long, such as 90s or 2h. It has then failed
    #[arg(long, value_name = "TIME", value_parser = parse_limit)]
    time_limit: Option<Duration>,
    /// The time between SIGTERM and SIGKILL when the job stops a task [default with --time-limit: 10s]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    grace: Option<Duration>,
}

impl TimeLimitOptions {
    pub(super) fn get(&self) -> TimeLimit {
        let milliseconds = |time: Duration| time.as_millis() as u64;
        TimeLimit::new(self.time_limit.map(milliseconds), self.grace.map(milliseconds))
    }
}

fn parse_limit(text: &str) -> Result<Duration, String> {
    match parse_time(text)? {
        limit if limit.as_millis() == 0 => {
            Err("expected a time above 0; for no limit, leave the option out".to_owned())
        }
        limit => Ok(limit),
    }
}
