//! Decides what happens to an application when a pass reaches it.

use std::time::Duration;

use model::records::ApplicationId;

use super::ask::PendingAsk;
use super::limits::{self, Reached};
use super::{holds, ordering, placement};
use crate::index::{Hold, HoldChange, HoldKind, Sleep, Slots, View};
use crate::queues::QueueId;
use crate::resources::min_each;
use crate::state::AskKey;

/// The nodes on which to grant containers for a request.
#[derive(Debug)]
pub(crate) struct Grant {
    pub key: AskKey,
    pub slots: Slots,
}

#[derive(Debug)]
pub(crate) enum Outcome {
    Grant(Grant),
    /// Its user is at the limit. The application stays awake, and the ordering skips such users.
    UserAtLimit,
    /// It needs more than is left under this queue's maximum. Nobody else in the queue is served meanwhile, because
    /// smaller asks would take each piece of room as it came free.
    SaveRoomIn(QueueId),
    Sleep(Sleep),
}

/// Tries an application's requests in order. A request that has to wait also holds up the later ones, unless it can
/// never fit or waits for particular nodes.
pub(crate) fn consider(view: View, id: ApplicationId, partition: &str) -> Outcome {
    let mut sleep = Sleep::default();
    for (key, since) in view.app(id).demands[partition].first_requests() {
        let ask = PendingAsk::new(view, id, key, partition);
        let reached = limits::reached(&ask).next();
        let (locality, locality_ends) = placement::allowed_locality(&ask, *since);
        if reached.is_none()
            && let Some(slots) = placement::find_room(&ask, locality)
        {
            return Outcome::Grant(Grant { key: key.clone(), slots });
        }
        if placement::lasting_limit(&ask).is_some() {
            continue;
        }
        let is_preempting = ask.hold.is_some_and(|hold| hold.kind == HoldKind::Preemption);
        sleep.queue = match reached {
            _ if is_preempting => Some(ask.app.leaf),
            Some(Reached::UserLimit) => return Outcome::UserAtLimit,
            Some(Reached::QueueMaximum(queue)) if others_can_make_room(&ask, queue) => {
                return Outcome::SaveRoomIn(queue);
            }
            Some(Reached::QueueMaximum(queue)) => Some(queue),
            Some(Reached::UserMaximum) => Some(ask.app.leaf),
            None => None,
        };
        if reached.is_none() || is_preempting {
            let gang_ages = ordering::gang_ages_at(view, ask.record, *since).filter(|_| ask.count > 1);
            wait_for_room(&ask, locality_ends.or(gang_ages), &mut sleep);
        }
        if !ask.is_strict() || sleep.queue.is_some() {
            break;
        }
    }
    Outcome::Sleep(sleep)
}

/// Whether the ask fits under a queue's maximum once other applications' tasks have ended. Masters do not count,
/// because waiting for them could deadlock. Its own containers do not count, because they do not starve it.
fn others_can_make_room(ask: &PendingAsk, queue: QueueId) -> bool {
    let usage = &ask.partition.queues[&queue];
    ask.calculator().fits(&ask.need().plus(&ask.lasting_usage(usage)), &usage.share.maximum)
}

/// Adds to `sleep` what an ask that lacks room waits for. The ask makes no new hold before `may_hold_at`.
fn wait_for_room(ask: &PendingAsk, may_hold_at: Option<Duration>, sleep: &mut Sleep) {
    let mut room = ask.size();
    match (ask.hold, may_hold_at) {
        (Some(hold), _) if hold.kind == HoldKind::Preemption => sleep.hold = HoldChange::Keep,
        (Some(hold), _) if ask.view.now().elapsed >= hold.progress.review_at => {
            replace_hold(sleep, holds::review(ask, hold));
        }
        (Some(hold), _) => {
            sleep.hold = HoldChange::Keep;
            wake_by(sleep, hold.progress.review_at);
        }
        (None, Some(time)) => wake_by(sleep, time),
        (None, None) if matches!(sleep.hold, HoldChange::Release) => match holds::plan(ask) {
            Some(hold) => replace_hold(sleep, hold),
            // Any room at all may give the ask a node to hold.
            None => room = &ask.calculator().minimum,
        },
        (None, None) => {}
    }
    sleep.room = Some(sleep.room.as_ref().map_or_else(|| room.clone(), |other| min_each(other, room)));
}

fn wake_by(sleep: &mut Sleep, time: Duration) {
    sleep.until = Some(sleep.until.map_or(time, |earlier| earlier.min(time)));
}

fn replace_hold(sleep: &mut Sleep, hold: Hold) {
    wake_by(sleep, hold.progress.review_at);
    sleep.hold = HoldChange::Replace(Box::new(hold));
}
