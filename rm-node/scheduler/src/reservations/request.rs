//! Checks a client's definition, and turns it into what has to be placed.

use std::ops::Range;

use model::records::{Interpreter, ReservationDefinition, Resources, Stage, Timestamp};
use model::text::shown;

use super::{LATEST_TIME, PlanView, round_down, round_up};

const MAX_STAGES: usize = 1000;
const MAX_NAME_BYTES: usize = 1024;
const MAX_RECURRENCE_BYTES: usize = 32;

/// A valid definition, in whole steps and whole gangs.
pub(super) struct Request {
    pub window: Range<Timestamp>,
    pub period: Option<i64>,
    pub interpreter: Interpreter,
    pub needs: Vec<StageDemand>,
}

/// What one stage needs.
pub(super) struct StageDemand {
    /// What one gang takes.
    pub size: Resources,
    /// The part of `size` that the cluster's calculator looks at.
    pub counted: Resources,
    pub gangs: i64,
    pub duration_ms: i64,
}

impl Request {
    /// The least time that the stages can take.
    pub(super) fn shortest_ms(&self) -> i64 {
        shortest_ms(self.interpreter, self.needs.iter().map(|need| need.duration_ms))
    }
}

fn shortest_ms(interpreter: Interpreter, durations: impl Iterator<Item = i64>) -> i64 {
    match interpreter {
        Interpreter::Any => durations.min().unwrap_or(0),
        Interpreter::All => durations.max().unwrap_or(0),
        Interpreter::Order | Interpreter::OrderNoGap => durations.fold(0, i64::saturating_add),
    }
}

impl PlanView<'_> {
    /// The definition as it is stored: within the limits of size, and in the cluster's units.
    pub(super) fn admit(&self, definition: &ReservationDefinition) -> Result<ReservationDefinition, String> {
        for (what, count, most) in [
            ("stages", definition.stages.len(), MAX_STAGES),
            ("bytes in its name", definition.name.len(), MAX_NAME_BYTES),
            ("bytes in its recurrence expression", definition.recurrence.len(), MAX_RECURRENCE_BYTES),
        ] {
            if count > most {
                return Err(format!("The reservation has {count} {what}; the limit is {most}"));
            }
        }
        let mut admitted = definition.clone();
        for stage in &mut admitted.stages {
            stage.size =
                self.settings.resource_types.admit(&stage.size).map_err(|refusal| refusal.message)?;
        }
        Ok(admitted)
    }

    pub(super) fn request(&self, definition: &ReservationDefinition) -> Result<Request, String> {
        let ReservationDefinition { arrival, deadline, interpreter, ref stages, .. } = *definition;
        if deadline <= self.now {
            return Err(format!(
                "The deadline {deadline} ({}) is in the past; give one after {}, in milliseconds since 1970",
                model::date::format(deadline),
                self.now
            ));
        }
        if !(0..LATEST_TIME).contains(&arrival) {
            return Err(format!("The arrival {arrival} is out of range; give milliseconds since 1970"));
        }
        if stages.is_empty() {
            return Err("No resources have been specified to reserve; give at least one stage".to_owned());
        }
        let need = |(index, stage)| {
            self.need(stage, interpreter)
                .map_err(|why| format!("Stage {} of the reservation: {why}", index + 1))
        };
        let needs = stages.iter().enumerate().map(need).collect::<Result<_, _>>()?;
        let window = deadline - arrival;
        let shortest = shortest_ms(interpreter, stages.iter().map(|stage| stage.duration_ms));
        if window < shortest {
            return Err(format!(
                "The time difference of {window} ms between arrival and deadline is less than the {shortest} ms \
                 that the stages need"
            ));
        }
        let step = self.step_ms();
        Ok(Request {
            window: round_up(arrival, step)..round_down(deadline.min(LATEST_TIME), step),
            period: self.period(&definition.recurrence, window)?,
            interpreter,
            needs,
        })
    }

    fn need(&self, stage: &Stage, interpreter: Interpreter) -> Result<StageDemand, String> {
        let Stage { ref size, containers, gang, duration_ms } = *stage;
        let largest = &self.queue.maximum_allocation;
        if gang < 1 {
            return Err(format!("the gang size (concurrency) is {gang}; it must be 1 or more"));
        }
        if containers < 1 || containers % gang != 0 {
            return Err(format!(
                "the number of containers is {containers}; it must be a positive multiple of the gang size \
                 (concurrency), {gang}"
            ));
        }
        if duration_ms < 1 {
            return Err(format!("the duration is {duration_ms} ms; it must be 1 or more"));
        }
        if size.has_negative() || !size.fits_in(largest) {
            return Err(format!("the size {size} is not between zero and the maximum allocation, {largest}"));
        }
        let size = self.as_granted(size).times(gang.into());
        if interpreter != Interpreter::Any && !self.has_capacity_for(&size) {
            return Err(format!(
                "one gang takes {size}, which exceeds the capacity of {}, {}",
                self.queue.path, self.capacity
            ));
        }
        Ok(StageDemand {
            counted: self.counted(&size),
            size,
            gangs: (containers / gang).into(),
            duration_ms: round_up(duration_ms.min(LATEST_TIME), self.step_ms()),
        })
    }

    /// An ask is rounded up before it is granted, so a reservation of the bare size would be too small for it.
    fn as_granted(&self, size: &Resources) -> Resources {
        let in_whole_units = |amount: i64, unit: i64| round_up(amount.max(unit), unit.max(1));
        let granted = size.zip_with(&self.settings.minimum_allocation, in_whole_units);
        granted.zip_with(&self.queue.maximum_allocation, i64::min).zip_with(&Resources::new(1, 0), i64::max)
    }

    fn period(&self, recurrence: &str, window_ms: i64) -> Result<Option<i64>, String> {
        let longest = self.settings.reservations.longest_period_ms;
        let refuse = |why: &str| Err(format!("The recurrence period `{}` {why}", shown(recurrence)));
        match recurrence.trim().parse::<i64>() {
            Ok(0) => Ok(None),
            Err(_) if recurrence.trim().is_empty() => Ok(None),
            Err(_) => refuse("is not a number; give milliseconds, or 0 for none"),
            Ok(..0) => refuse("is negative; give milliseconds, or 0 for none"),
            Ok(period) if period < window_ms => {
                refuse(&format!("is shorter than the {window_ms} ms between arrival and deadline"))
            }
            Ok(period) if longest % period != 0 => refuse(&format!(
                "must divide yarn.resourcemanager.reservation-system.max-periodicity, which is {longest}"
            )),
            Ok(period) => Ok(Some(period)),
        }
    }
}
