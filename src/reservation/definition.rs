//! Builds a reservation's definition from the flags of `create` and `update`.

use anyhow::{Result, bail};
use client::when::{When, milliseconds};
use model::records::{Interpreter, ReservationDefinition, Resources, Stage, Timestamp};

use crate::units;

const NEW_STAGE: Stage = Stage { size: Resources::new(1024, 1), containers: 1, gang: 1, duration_ms: 0 };

#[derive(clap::Args)]
pub(crate) struct DefinitionFlags {
    /// How many containers [default: 1]
    #[arg(short = 'n', long, value_parser = positive)]
    containers: Option<i32>,
    /// Memory for each container [default: 1g]
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size_mb)]
    memory: Option<i64>,
    /// Virtual cores for each container [default: 1]
    #[arg(long, value_name = "N", value_parser = positive)]
    vcores: Option<i32>,
    /// How many containers must run together [default: 1; without a value: all]
    #[arg(long, value_name = "N", value_parser = positive)]
    gang: Option<Option<i32>>,
    /// How long each container is needed
    #[arg(long, value_name = "TIME", value_parser = milliseconds)]
    duration: Option<i64>,
    /// One of several stages, as n=8,memory=2g,vcores=1,gang=4,duration=1h
    #[arg(long, value_name = "SPEC", value_parser = parse_stage)]
    #[arg(conflicts_with_all = ["containers", "memory", "vcores", "gang", "duration"])]
    stage: Vec<Stage>,
    /// Which stages are needed: all, any (the first that fits), order or order-no-gap [default: all]
    #[arg(long, value_name = "HOW", value_parser = parse_interpreter)]
    stages: Option<Interpreter>,
    /// The earliest start: now, +90m, 02:00 or '2030-01-31 02:00' [default: now]
    #[arg(long, visible_alias = "arrival", value_name = "WHEN", value_parser = When::parse)]
    start: Option<When>,
    /// The latest end [default: no later than the stages need]
    #[arg(long, value_name = "WHEN", value_parser = When::parse)]
    deadline: Option<When>,
    /// Repeat the reservation with this period until it is deleted; 0 means no repeat
    #[arg(long, value_name = "TIME", value_parser = milliseconds)]
    every: Option<i64>,
    /// A name to show in lists
    #[arg(long)]
    name: Option<String>,
}

impl DefinitionFlags {
    /// Returns a new definition, or `old` with these changes. Unless a deadline is given, the window keeps the spare
    /// time that it had beyond what the stages need.
    pub(super) fn definition(
        self,
        old: Option<ReservationDefinition>,
        now: Timestamp,
        step_ms: i64,
    ) -> Result<ReservationDefinition> {
        let mut new = old.unwrap_or_else(|| ReservationDefinition {
            name: String::new(),
            arrival: whole_steps(now, step_ms),
            deadline: whole_steps(now, step_ms),
            interpreter: Interpreter::All,
            stages: vec![NEW_STAGE],
            recurrence: "0".to_owned(),
            priority: None,
        });
        let slack = new.deadline.saturating_sub(new.arrival).saturating_sub(needed_ms(&new, step_ms));
        new.stages = self.stages_after(&new.stages)?;
        new.interpreter = self.stages.unwrap_or(new.interpreter);
        new.name = self.name.unwrap_or(new.name);
        new.recurrence = self.every.map_or(new.recurrence, |period| period.to_string());
        new.arrival = self.start.map_or(new.arrival, |start| whole_steps(start.moment(now, now), step_ms));
        new.deadline = match self.deadline {
            Some(deadline) => deadline.moment(now, new.arrival.max(now) + 1),
            None => new.arrival.saturating_add(needed_ms(&new, step_ms)).saturating_add(slack),
        };
        if let Some(period) = new.period_ms().filter(|_| new.deadline <= now) {
            // The cluster refuses a deadline in the past, so a repeating reservation moves on to its next occurrence.
            let shift = ((now - new.deadline) / period + 1) * period;
            new.arrival += shift;
            new.deadline += shift;
        }
        Ok(new)
    }

    fn stages_after(&self, old: &[Stage]) -> Result<Vec<Stage>> {
        let Self { containers, memory, vcores, gang, duration, .. } = *self;
        match old {
            _ if !self.stage.is_empty() => Ok(self.stage.clone()),
            _ if (containers, memory, vcores, gang, duration) == (None, None, None, None, None) => {
                Ok(old.to_vec())
            }
            [only] => {
                let mut stage = only.clone();
                stage.containers = containers.unwrap_or(only.containers);
                stage.size.memory_mb = memory.unwrap_or(only.size.memory_mb);
                stage.size.vcores = vcores.map_or(only.size.vcores, i64::from);
                stage.gang = gang.map_or(only.gang, |size| size.unwrap_or(stage.containers));
                stage.duration_ms = duration.unwrap_or(only.duration_ms);
                Ok(vec![stage])
            }
            several => {
                bail!("the reservation has {} stages; give them all again with --stage", several.len())
            }
        }
    }
}

fn needed_ms(definition: &ReservationDefinition, step_ms: i64) -> i64 {
    let durations = definition.stages.iter().map(|stage| whole_steps(stage.duration_ms, step_ms));
    match definition.interpreter {
        Interpreter::Any | Interpreter::All => durations.max().unwrap_or(0),
        Interpreter::Order | Interpreter::OrderNoGap => durations.fold(0, i64::saturating_add),
    }
}

/// Rounds up, as the planner does.
fn whole_steps(ms: i64, step_ms: i64) -> i64 {
    ms.saturating_add(step_ms - 1) / step_ms * step_ms
}

fn positive(text: &str) -> Result<i32, String> {
    let count = text.trim().parse().ok().filter(|&count| count > 0);
    count.ok_or_else(|| "expected a whole number, 1 or more".to_owned())
}

fn parse_interpreter(text: &str) -> Result<Interpreter, &'static str> {
    let parsed = text.parse().or_else(|_| format!("R_{}", text.replace('-', "_")).parse());
    parsed.map_err(|_| "expected all, any, order or order-no-gap")
}

fn parse_stage(text: &str) -> Result<Stage, String> {
    let mut stage = NEW_STAGE;
    for item in text.split(',') {
        let (key, value) = item.split_once('=').unwrap_or((item, ""));
        set_in_stage(&mut stage, key.trim(), value).map_err(|why| format!("in `{item}`: {why}"))?;
    }
    if stage.duration_ms == 0 {
        Err("a stage needs a duration, such as duration=1h".to_owned())
    } else {
        Ok(stage)
    }
}

fn set_in_stage(stage: &mut Stage, key: &str, value: &str) -> Result<(), String> {
    match key {
        "n" | "containers" => stage.containers = positive(value)?,
        "memory" => stage.size.memory_mb = units::parse_size_mb(value)?,
        "vcores" => stage.size.vcores = positive(value)?.into(),
        "gang" => stage.gang = positive(value)?,
        "duration" => stage.duration_ms = milliseconds(value)?,
        _ => return Err("expected n, memory, vcores, gang or duration".to_owned()),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    fn definition_from(
        old: Option<&ReservationDefinition>,
        now: Timestamp,
        flags: &str,
    ) -> Result<ReservationDefinition> {
        let command = DefinitionFlags::augment_args(Command::new("shape").no_binary_name(true));
        DefinitionFlags::from_arg_matches(&command.try_get_matches_from(flags.split(' '))?)?.definition(
            old.cloned(),
            now,
            1000,
        )
    }

    #[test]
    fn the_default_window_just_holds_the_stages() {
        let new = definition_from(
            None,
            10_001,
            "--stages order-no-gap --stage n=4,gang=2,duration=1500ms --stage duration=3s",
        )
        .unwrap();
        assert_eq!((new.arrival, new.deadline, new.interpreter), (11_000, 16_000, Interpreter::OrderNoGap));
        assert!(definition_from(Some(&new), 10_001, "-n 3").unwrap_err().to_string().contains("2 stages"));
        for flags in
            ["--stage n=2", "--stage duration=1s,size=2", "--stage duration=1s -n 2", "-n 0", "--stages some"]
        {
            assert!(definition_from(None, 0, flags).is_err(), "{flags}");
        }
    }

    #[test]
    fn an_update_keeps_what_it_does_not_name() {
        let old = definition_from(
            None,
            0,
            "-n 4 --gang --memory 2g --duration 10s --deadline +15s --every 1m --name etl",
        )
        .unwrap();
        let new = definition_from(Some(&old), 100_000, "--duration 20s").unwrap();
        let stages =
            vec![Stage { size: Resources::new(2048, 1), containers: 4, gang: 4, duration_ms: 20_000 }];
        assert_eq!(new, ReservationDefinition { arrival: 120_000, deadline: 145_000, stages, ..old });
    }
}
