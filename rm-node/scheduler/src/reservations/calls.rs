//! The calls about reservations: who may make them, and what each one changes.

use std::sync::Arc;

use model::calls::{ListReservations, SubmitReservation, UpdateReservation};
use model::records::{
    Refusal, RefusalKind, Reservation, ReservationDefinition, ReservationId, Resources, Timestamp,
};
use model::text::shown;

use super::calendar::{MAX_ENTRIES, entries};
use super::{Calendar, CalendarChange, PlanView};
use crate::queues::{PlanRules, Queue, QueueTree};

/// Answers one caller. It returns the change that a call makes, and applies none itself.
pub(crate) struct ReservationCalls<'a> {
    pub tree: &'a QueueTree,
    pub calendar: &'a Calendar,
    /// Every queue's guarantee in the default partition.
    pub guarantee: Box<dyn Fn(&Queue) -> Resources + 'a>,
    pub now: Timestamp,
    pub user: &'a str,
    pub groups: &'a [String],
}

#[derive(Clone, Copy)]
enum Right {
    Submit,
    List,
    /// This right includes the other two.
    Administer,
}

type Plan<'a> = (&'a Queue, &'a PlanRules);

impl<'a> ReservationCalls<'a> {
    pub(crate) fn issue(&self, cluster_timestamp: i64) -> Result<(ReservationId, CalendarChange), Refusal> {
        self.check_enabled()?;
        Ok(self.calendar.next_id(cluster_timestamp))
    }

    /// Returns `None` for a repeated call.
    pub(crate) fn submit(&self, call: &SubmitReservation) -> Result<Option<CalendarChange>, Refusal> {
        let plan = self.plan(&call.queue)?;
        let known = self.calendar.get(call.id).filter(|known| known.queue == plan.0.path);
        self.check(plan, Right::Submit, known)?;
        let is_taken = |definition: &ReservationDefinition| {
            self.calendar.get(call.id).is_some() && known.is_none_or(|known| known.definition != *definition)
        };
        self.book(plan, call.id, &call.definition, &is_taken)
    }

    /// Returns `None` for a repeated call. The reservation still belongs to its creator, whoever updates it.
    pub(crate) fn update(&self, call: &UpdateReservation) -> Result<Option<CalendarChange>, Refusal> {
        self.book(self.administered(call.id)?, call.id, &call.definition, &|_| false)
    }

    pub(crate) fn delete(&self, id: ReservationId) -> Result<CalendarChange, Refusal> {
        self.administered(id).map(|_| CalendarChange::Removed(id))
    }

    pub(crate) fn list(&self, call: &ListReservations) -> Result<Vec<Arc<Reservation>>, Refusal> {
        self.check_enabled()?;
        let start = call.start.max(0);
        let end = if call.end < 0 { Timestamp::MAX } else { call.end };
        if end < start {
            return Err(Refusal::general(format!("The end time {end} is before the start time {start}")));
        }
        let plan = call.queue.as_deref().map(|name| self.plan(name)).transpose()?;
        if let Some(plan) = plan {
            let named = call.id.and_then(|id| self.calendar.get(id));
            self.check(plan, Right::List, named.filter(|named| named.queue == plan.0.path))?;
        }
        let is_listed = |one: &&Arc<Reservation>| {
            call.id.map_or_else(|| overlaps(&one.definition, start, end), |id| id == one.id)
                && match plan {
                    Some((queue, _)) => one.queue == queue.path,
                    None => {
                        self.plan(&one.queue).is_ok_and(|(_, rules)| self.may(rules, Right::List, Some(one)))
                    }
                }
        };
        Ok(self.calendar.iter().filter(is_listed).cloned().collect())
    }

    /// Whether the caller may submit an application in this reservation. An unknown reservation passes this check, and
    /// the application then fails.
    pub(crate) fn check_use(&self, id: ReservationId) -> Result<(), Refusal> {
        let Some(reservation) = self.calendar.get(id) else { return Ok(()) };
        self.plan(&reservation.queue)
            .map_or(Ok(()), |plan| self.check(plan, Right::Submit, Some(reservation)))
    }

    fn book(
        &self,
        (queue, rules): Plan,
        id: ReservationId,
        definition: &ReservationDefinition,
        is_taken: &dyn Fn(&ReservationDefinition) -> bool,
    ) -> Result<Option<CalendarChange>, Refusal> {
        let Self { calendar, now, .. } = *self;
        let capacity = &(self.guarantee)(queue);
        let plan = PlanView { queue, rules, settings: self.tree.settings(), capacity, calendar, now };
        let definition = plan.admit(definition).map_err(Refusal::general)?;
        let request = plan.request(&definition).map_err(Refusal::general)?;
        if is_taken(&definition) {
            return Err(Refusal::general(format!(
                "A reservation with the id {id} already exists, with another definition or queue; update it, or \
                 get a new id"
            )));
        }
        let old = calendar.get(id);
        if old.is_some_and(|old| old.definition == definition) {
            return Ok(None);
        }
        if queue.is_stopped {
            let text = format!("Queue {} is STOPPED, so it takes no reservations", queue.path);
            return Err(Refusal::general(text));
        }
        let user = old.map_or_else(|| self.user.into(), |old| old.user.clone());
        let queue = queue.path.clone();
        let draft = Reservation { id, queue, user, accepted: now, definition, allotments: Vec::new() };
        let booked = plan.book(draft, &request).map_err(Refusal::general)?;
        self.check_calendar_size(&booked)?;
        Ok(Some(CalendarChange::Booked(Arc::new(booked))))
    }

    fn check_calendar_size(&self, new: &Reservation) -> Result<(), Refusal> {
        let others =
            self.calendar.iter().filter(|one| one.id != new.id && one.occurrence(self.now).is_some());
        if others.map(|one| entries(one)).sum::<usize>() + entries(new) <= MAX_ENTRIES {
            return Ok(());
        }
        Err(Refusal::general(format!(
            "The cluster's reservations would have more than {MAX_ENTRIES} stages and allotments in all; delete \
             some, or wait for them to end"
        )))
    }

    fn check_enabled(&self) -> Result<(), Refusal> {
        if self.tree.settings().reservations.enabled {
            return Ok(());
        }
        Err(Refusal::general(
            "Reservation is not enabled; set yarn.resourcemanager.reservation-system.enable to true",
        ))
    }

    fn plan(&self, name: &str) -> Result<Plan<'a>, Refusal> {
        const MAX_NAMED: usize = 5;
        self.check_enabled()?;
        let found = self.tree.find(name.trim());
        if let Ok(queue) = found
            && let Some(rules) = queue.plan_rules()
        {
            return Ok((queue, rules));
        }
        let plans: Vec<&str> =
            self.tree.plans().take(MAX_NAMED).map(|(plan, _)| plan.path.as_str()).collect();
        let advice = match found {
            _ if !plans.is_empty() => format!("name a reservable queue, such as {}", plans.join(" or ")),
            Ok(queue) if queue.is_leaf => {
                format!("to reserve in it, set {} to true", queue.key("reservable"))
            }
            _ => "no queue is reservable yet".to_owned(),
        };
        Err(Refusal::general(match name.trim() {
            "" => format!("The queue is not specified; {advice}"),
            name => format!("The queue {} is not managed by the reservation system; {advice}", shown(name)),
        }))
    }

    /// The plan of a reservation that the caller may change.
    fn administered(&self, id: ReservationId) -> Result<Plan<'a>, Refusal> {
        self.check_enabled()?;
        let reservation = self.calendar.get(id).ok_or_else(|| {
            Refusal::general(format!(
                "The reservation {id} is unknown; `heddle reservation list` shows the known ones"
            ))
        })?;
        let plan = self.plan(&reservation.queue)?;
        self.check(plan, Right::Administer, Some(reservation)).map(|()| plan)
    }

    fn may(&self, rules: &PlanRules, right: Right, about: Option<&Arc<Reservation>>) -> bool {
        let own_list = match right {
            Right::Submit => &rules.submitters,
            Right::List => &rules.listers,
            Right::Administer => &rules.administrators,
        };
        !self.tree.settings().reservations.acls_enabled
            || about.is_some_and(|reservation| &*reservation.user == self.user)
            || [own_list, &rules.administrators].iter().any(|acl| acl.allows(self.user, self.groups))
    }

    fn check(
        &self,
        (queue, rules): Plan,
        right: Right,
        about: Option<&Arc<Reservation>>,
    ) -> Result<(), Refusal> {
        if self.may(rules, right, about) {
            return Ok(());
        }
        let operation = match right {
            Right::Submit => "SUBMIT_RESERVATIONS",
            Right::List => "LIST_RESERVATIONS",
            Right::Administer => "ADMINISTER_RESERVATIONS",
        };
        let key = queue.key(&format!("acl_{}", operation.to_lowercase()));
        let text = format!(
            "User {} cannot perform operation {operation} on queue {}; {key} says who can",
            shown(self.user),
            queue.path
        );
        Err(Refusal::new(RefusalKind::AccessControl, text))
    }
}

/// Whether the window of any occurrence has its arrival by `end` and its deadline after `start`.
fn overlaps(definition: &ReservationDefinition, start: Timestamp, end: Timestamp) -> bool {
    let [arrival, deadline, start, end] =
        [definition.arrival, definition.deadline, start, end].map(i128::from);
    match definition.period_ms().map(i128::from) {
        _ if deadline > start => arrival <= end,
        Some(period) => arrival + ((start - deadline) / period + 1) * period <= end,
        None => false,
    }
}
