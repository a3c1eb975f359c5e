//! Books a request within the plan's capacity and within its user's quota.

use model::records::{Allotment, Reservation, Resources, Timestamp};
use model::text::shown;

use super::load::Load;
use super::placing::{Failure, MAX_BATCHES, Search};
use super::request::Request;
use super::timeline::Timeline;
use super::{PlanView, round_down, round_up};
use crate::resources::scale_down;

/// If a placement exceeds the user's average quota, it is tried a quarter of a window later, up to this many tries in
/// all.
const STARTS_TRIED: usize = 5;

impl PlanView<'_> {
    /// Fills in the allotments of `draft`. An earlier form of the same reservation counts as free.
    pub(super) fn book(&self, mut draft: Reservation, request: &Request) -> Result<Reservation, String> {
        let id = draft.id;
        let user = draft.user.clone();
        let others =
            || self.calendar.in_queue(&self.queue.path).filter(|other| other.id != id).map(|other| &**other);
        let theirs = || others().filter(|other| other.user == user);
        let mut from = self.earliest_start(request);
        let free = self.room(self.capacity, &Load::of(others()), request, from);
        let peak = self.rules.user_peak;
        let allowed = self.room(&scale_down(self.capacity, peak), &Load::of(theirs()), request, from);
        let room = free.zip_with(&allowed, i64::min);
        let mut search = Search::new();
        for tried in 0..STARTS_TRIED {
            draft.allotments = match search.place(request, &room, from) {
                Ok(allotments) => allotments,
                Err(_) if tried > 0 => break,
                Err(Failure::NoRoom) if room != free && search.place(request, &free, from).is_ok() => {
                    return Err(self.over_quota(&user, peak, "at once", "instantaneous-max-capacity"));
                }
                Err(failure) => return Err(self.why_not_placed(failure, request)),
            };
            if self.is_within_average(&Load::of(theirs()).with(&draft), &draft) {
                return Ok(draft);
            }
            let start = draft.first_occurrence().map_or(from, |first| first.start);
            from = start + round_up(self.rules.window_ms / 4 + 1, self.step_ms());
        }
        let over_window = format!("on average over {} ms", self.rules.window_ms);
        Err(self.over_quota(&user, self.rules.user_average, &over_window, "average-capacity"))
    }

    /// Time that has passed is booked only if the rest of the window is too short for the request, and only as much as
    /// needed. A recurring reservation keeps its whole window, for the sake of its later occurrences.
    fn earliest_start(&self, request: &Request) -> Timestamp {
        let useful = round_down(self.now, self.step_ms()).min(request.window.end - request.shortest_ms());
        if request.period.is_some() { request.window.start } else { request.window.start.max(useful) }
    }

    /// What `load` leaves of `limit` in the request's window; for a recurring one, in every occurrence of it.
    fn room(&self, limit: &Resources, load: &Load, request: &Request, from: Timestamp) -> Timeline {
        let future = from.max(self.now);
        let end = request.window.end;
        let taken = match request.period {
            Some(period) => load.folded(from, period, future),
            None => load.over(future..end.max(future)),
        };
        Timeline::flat(from, end, limit.clone()).minus(&taken)
    }

    /// Whether a user's load `theirs` stays within the average quota in every window that overlaps `new`.
    fn is_within_average(&self, theirs: &Load, new: &Reservation) -> bool {
        let window = self.rules.window_ms;
        let Some(first) = new.first_occurrence().filter(|_| self.rules.user_average < self.rules.user_peak)
        else {
            return true;
        };
        let end =
            new.definition.period_ms().map_or(first.end, |period| theirs.repeats_after(first.end, period));
        let held: Vec<Allotment> = theirs.over(first.start - window..end + window).allotments().collect();
        let is_within = |amount_in: &dyn Fn(&Resources) -> i64| {
            let allowed = amount_in(self.capacity) as f64 * self.rules.user_average * window as f64;
            fullest_window(&held, window, amount_in) as f64 <= allowed * (1.0 + 1e-12)
        };
        let counted = self.counted(&new.peak());
        is_within(&|size| size.memory_mb)
            && (counted.vcores == 0 || is_within(&|size| size.vcores))
            && counted.custom().iter().all(|resource| is_within(&|size| size.amount_of(&resource.name)))
    }

    fn over_quota(&self, user: &str, fraction: f64, when: &str, setting: &str) -> String {
        format!(
            "The reservation would give user {} more than the quota of {} {when}; ask for less, or raise {}",
            shown(user),
            scale_down(self.capacity, fraction),
            self.queue.key(setting)
        )
    }

    fn why_not_placed(&self, failure: Failure, request: &Request) -> String {
        let step = self.step_ms();
        let why = match failure {
            _ if request.window.end - request.window.start < request.shortest_ms() => format!(
                "its stages do not fit between arrival and deadline once times are rounded to steps of {step} ms; \
                 give it a later deadline"
            ),
            Failure::NoRoom => format!(
                "the plan of {} has too little room between arrival and deadline{}; ask for less or widen the window",
                self.capacity,
                if request.period.is_some() { " in at least one period" } else { "" }
            ),
            Failure::TooManyBatches => format!(
                "it would have to be split into more than {MAX_BATCHES} batches; ask for fewer containers"
            ),
            Failure::TooHard => {
                "the search for room took too long; use fewer stages or a narrower window".to_owned()
            }
        };
        format!("The reservation cannot be placed in {}: {why}", self.queue.path)
    }
}

/// The largest sum of amount × time that any stretch of length `window` has.
fn fullest_window(held: &[Allotment], window: i64, amount_in: &dyn Fn(&Resources) -> i64) -> i128 {
    let until = |one: &Allotment, time: Timestamp| {
        i128::from(amount_in(&one.size)) * i128::from(time.clamp(one.start, one.end) - one.start)
    };
    let mut sums = vec![0];
    for one in held {
        sums.push(sums[sums.len() - 1] + until(one, one.end));
    }
    let before = |time: Timestamp| {
        let over = held.partition_point(|one| one.end <= time);
        sums[over] + held.get(over).map_or(0, |one| until(one, time))
    };
    // The fullest window starts where an allotment starts, or ends where one ends.
    let starts = held.iter().flat_map(|one| [one.start, one.end - window]);
    starts.map(|start| before(start + window) - before(start)).max().unwrap_or(0)
}
