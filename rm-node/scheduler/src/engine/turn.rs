//! What an application does with its turn. Deciding changes nothing, so audits use it too.

use std::time::Duration;

use model::records::{ApplicationId, Resources};

use super::Scheduler;
use super::placement::Want;
use crate::index::{Account, Hold, HoldKind, Sleep, Slots};
use crate::queues::QueueId;
use crate::resources::least;
use crate::state::AskKey;

#[derive(Debug)]
pub(super) enum Turn {
    Grant(AskKey, Slots),
    /// Its user is at the limit. It stays in line, where such users are passed over.
    Yield,
    /// It needs more than is left under this queue's maximum. Nobody else there is served meanwhile, or
    /// smaller asks would take each piece of room as it comes free.
    Save(QueueId),
    Rest(Rest),
}

#[derive(Debug, Default)]
pub(super) struct Rest {
    pub sleep: Sleep,
    pub until: Option<Duration>,
    pub hold: Holding,
}

impl Rest {
    fn end_by(&mut self, time: Duration) {
        self.until = Some(self.until.map_or(time, |earlier| earlier.min(time)));
    }

    fn take(&mut self, hold: Hold) {
        self.end_by(hold.watch.until);
        self.hold = Holding::New(Box::new(hold));
    }
}

#[derive(Debug, Default)]
pub(super) enum Holding {
    #[default]
    Nothing,
    AsBefore,
    New(Box<Hold>),
}

/// A limit that stands in the way of a request for now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Obstacle {
    UserLimit,
    /// Only a gang meets this one first.
    UserCeiling,
    Maximum(QueueId),
}

impl Scheduler {
    /// Requests are tried in order. One that has to wait ends the turn, unless it can never fit, or waits
    /// for particular nodes.
    pub(super) fn consider(&self, id: ApplicationId, partition: &str) -> Turn {
        let mut rest = Rest::default();
        for (key, since) in self.apps[&id].demands[partition].first_requests() {
            let want = self.want(id, key, partition);
            let obstacle = self.obstacles(&want).next();
            let (reach, until) = self.reach(&want, *since);
            if obstacle.is_none()
                && let Some(slots) = self.find_room(&want, reach)
            {
                return Turn::Grant(key.clone(), slots);
            }
            if self.lasting_limit(&want).is_some() {
                continue;
            }
            let is_preempting = want.hold.is_some_and(|hold| hold.kind == HoldKind::Preemption);
            let queue = match obstacle {
                _ if is_preempting => Some(want.app.leaf),
                Some(Obstacle::UserLimit) => return Turn::Yield,
                Some(Obstacle::Maximum(queue)) if self.others_can_make_room(&want, queue) => {
                    return Turn::Save(queue);
                }
                Some(Obstacle::Maximum(queue)) => Some(queue),
                Some(Obstacle::UserCeiling) => Some(want.app.leaf),
                None => None,
            };
            rest.sleep.queue = queue;
            if obstacle.is_none() || is_preempting {
                self.wait_for_room(&want, *since, until, &mut rest);
            }
            if !want.is_strict() || queue.is_some() {
                break;
            }
        }
        Turn::Rest(rest)
    }

    pub(super) fn obstacles(&self, want: &Want) -> impl Iterator<Item = Obstacle> + use<> {
        let (allowance, user) = (self.allowance_of(want), &want.app.user);
        let own_hold = want.hold.map(Hold::amount).unwrap_or_default();
        let maximum =
            allowance.maximums_passed(&want.need(), |_, account| account.taken().minus(&own_hold)).next();
        let by_user = if allowance.is_over_limit(user) {
            Some(Obstacle::UserLimit)
        } else {
            self.passes_user_ceiling(want, &allowance.account.member(user).used)
                .then_some(Obstacle::UserCeiling)
        };
        by_user.into_iter().chain(maximum.map(|(queue, _)| Obstacle::Maximum(queue)))
    }

    /// Whether the request fits under a queue's maximum once other applications' tasks have ended. Waiting
    /// for masters could deadlock, and an application that waits for itself is not being starved.
    fn others_can_make_room(&self, want: &Want, queue: QueueId) -> bool {
        let account = &want.partition.accounts[&queue];
        want.measure().fits(&want.need().plus(&lasting_use(want, account)), &account.share.maximum)
    }

    fn wait_for_room(&self, want: &Want, since: Duration, until: Option<Duration>, rest: &mut Rest) {
        let mut room = want.size();
        match (want.hold, until.or_else(|| self.gang_ages_at(want, since))) {
            (Some(hold), _) if hold.kind == HoldKind::Preemption => rest.hold = Holding::AsBefore,
            (Some(hold), _) if self.now.elapsed >= hold.watch.until => {
                rest.take(self.review_hold(want, hold))
            }
            (Some(hold), _) => {
                rest.hold = Holding::AsBefore;
                rest.end_by(hold.watch.until);
            }
            (None, Some(until)) => rest.end_by(until),
            (None, None) if matches!(rest.hold, Holding::Nothing) => match self.plan_hold(want) {
                Some(hold) => rest.take(hold),
                // Any room at all may give it a node to hold.
                None => room = &want.measure().minimum,
            },
            (None, None) => {}
        }
        rest.sleep.room =
            Some(rest.sleep.room.as_ref().map_or_else(|| room.clone(), |other| least(other, room)));
    }
}

/// The part of an account's use that a request cannot wait out: masters, and its own application's.
pub(super) fn lasting_use(want: &Want, account: &Account) -> Resources {
    let label = &want.partition.label;
    account.masters.minus(&want.app.master_in(label)).plus(&want.app.used_in(label))
}
