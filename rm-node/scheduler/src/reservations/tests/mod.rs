//! The cluster has 102400 MB and 100 vcores, and `dedicated` is a plan of 80% of it. Times are written in
//! seconds from [`T`].

mod active;
mod calls;
mod following;
mod placing;

use model::calls::{ListReservations, SubmitReservation, UpdateReservation};
use model::records::{Interpreter, Refusal, Reservation, ReservationDefinition, ReservationId, Stage};

use super::*;
use crate::queues::{QueueSource, QueueTree, describe};

const T: Timestamp = 1_800_000_000_000;
const PLAN: &str = "root.dedicated";

struct World {
    tree: QueueTree,
    calendar: Calendar,
    cluster: Resources,
    now: Timestamp,
    user: &'static str,
}

fn source(more: &[(&str, &str)]) -> QueueSource {
    let fixture = [
        ("yarn.resourcemanager.reservation-system.enable", "true"),
        ("root.queues", "default,a,dedicated"),
        ("root.default.capacity", "10"),
        ("root.a.capacity", "10"),
        ("root.a.queues", "a1,a2"),
        ("root.a.a1.capacity", "30"),
        ("root.a.a2.capacity", "70"),
        ("root.dedicated.capacity", "80"),
        ("root.dedicated.reservable", "true"),
    ];
    QueueSource::from_pairs(fixture.iter().chain(more).copied())
}

impl World {
    fn new() -> Self {
        Self::with(&[])
    }

    fn with(keys: &[(&str, &str)]) -> Self {
        let tree =
            QueueTree::parse(&source(keys)).unwrap_or_else(|problems| panic!("{}", describe(&problems)));
        Self {
            tree,
            calendar: Calendar::default(),
            cluster: Resources::new(102_400, 100),
            now: T,
            user: "ann",
        }
    }

    fn guarantee(&self, queue: &Queue) -> Resources {
        self.tree.shares("", &self.cluster)[&queue.id].guaranteed.clone()
    }

    fn ask<R>(&self, call: impl FnOnce(&ReservationCalls) -> R) -> R {
        let Self { tree, calendar, now, user, .. } = self;
        let groups = &[format!("{user}s")];
        call(&ReservationCalls {
            tree,
            calendar,
            guarantee: Box::new(|queue| self.guarantee(queue)),
            now: *now,
            user,
            groups,
        })
    }

    fn view<R>(&self, look: impl FnOnce(PlanView) -> R) -> R {
        let (queue, rules) = self.tree.plans().next().unwrap();
        let settings = self.tree.settings();
        let capacity = &self.guarantee(queue);
        look(PlanView { queue, rules, settings, capacity, calendar: &self.calendar, now: self.now })
    }

    fn change(
        &mut self,
        call: impl FnOnce(&ReservationCalls) -> Result<Option<CalendarChange>, Refusal>,
    ) -> Result<(), Refusal> {
        if let Some(change) = self.ask(call)? {
            self.calendar.apply(&change);
        }
        Ok(())
    }

    fn submit(&mut self, id: ReservationId, definition: ReservationDefinition) -> Result<(), Refusal> {
        self.change(|calls| calls.submit(&SubmitReservation { id, queue: "dedicated".into(), definition }))
    }

    fn reserve(&mut self, definition: ReservationDefinition) -> Result<ReservationId, Refusal> {
        let (id, change) = self.ask(|calls| calls.issue(7))?;
        self.calendar.apply(&change);
        self.submit(id, definition).map(|()| id)
    }

    fn update(&mut self, id: ReservationId, definition: ReservationDefinition) -> Result<(), Refusal> {
        self.change(|calls| calls.update(&UpdateReservation { id, definition }))
    }

    fn delete(&mut self, id: ReservationId) -> Result<(), Refusal> {
        self.change(|calls| calls.delete(id).map(Some))
    }

    fn list(&self, id: Option<ReservationId>, start: i64, end: i64) -> Result<Vec<ReservationId>, Refusal> {
        let call = ListReservations { queue: Some(PLAN.into()), id, start, end, with_allotments: true };
        Ok(self.ask(|calls| calls.list(&call))?.iter().map(|one| one.id).collect())
    }

    fn get(&self, id: ReservationId) -> &Reservation {
        self.calendar.get(id).unwrap()
    }

    /// Reserves, and returns each allotment as its start, its end and its GiB.
    #[track_caller]
    fn placed(&mut self, definition: ReservationDefinition) -> Vec<(i64, i64, i64)> {
        let id = self.reserve(definition).unwrap();
        let allotments = self.get(id).allotments.iter();
        allotments
            .map(|one| ((one.start - T) / 1000, (one.end - T) / 1000, one.size.memory_mb / 1024))
            .collect()
    }
}

fn at(seconds: i64) -> Timestamp {
    T + seconds * 1000
}

/// Containers of 1 GiB.
fn stage(containers: i32, gang: i32, seconds: i64) -> Stage {
    Stage { size: Resources::new(1024, 1), containers, gang, duration_ms: seconds * 1000 }
}

fn staged(interpreter: Interpreter, arrival: i64, deadline: i64, stages: &[Stage]) -> ReservationDefinition {
    ReservationDefinition {
        name: "nightly".into(),
        arrival: at(arrival),
        deadline: at(deadline),
        interpreter,
        stages: stages.to_vec(),
        recurrence: "0".into(),
        priority: None,
    }
}

/// So many GiB, for exactly this time.
fn block(gib: i32, start: i64, end: i64) -> ReservationDefinition {
    staged(Interpreter::All, start, end, &[stage(gib, gib, end - start)])
}

fn every(seconds: i64, definition: ReservationDefinition) -> ReservationDefinition {
    ReservationDefinition { recurrence: (seconds * 1000).to_string(), ..definition }
}

#[track_caller]
fn assert_refused<V: std::fmt::Debug>(result: Result<V, Refusal>, phrase: &str) {
    let message = result.unwrap_err().message;
    assert!(message.contains(phrase), "`{phrase}` is not in: {message}");
}
