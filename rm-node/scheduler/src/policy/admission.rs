//! Decides whether a submission, a size or a label is acceptable, and on what terms.

use std::borrow::Cow;
use std::time::Duration;

use config::QUEUE_PREFIX;
use model::records::{
    ANYWHERE, Ask, ExecutionType, GANG_TAG, Refusal, RefusalKind, ReservationId, Resources, Submission,
};
use model::text::shown;

use super::limits::{application_limits, largest_container};
use crate::index::{App, View};
use crate::queues::{self, Queue, QueueId, Right};
use crate::reservations::ReservationCalls;
use crate::state::{Admission, Label, User};

/// This is longer than any name in the DNS.
const MAX_LOCATION_BYTES: usize = 1024;
const MAX_MASTER_ASKS: usize = 1000;

pub(crate) fn check_submission(
    view: View,
    submission: &Submission,
    user: &User,
) -> Result<Admission, Refusal> {
    let leaf = choose_leaf(view, submission, user);
    let queue = leaf.as_deref().ok();
    let reservation = submission.reservation.or(queue.and_then(Queue::reservation));
    check_may_use(view, reservation, user)?;
    let lifetime_seconds = lifetime(submission.lifetime_seconds, queue)?;
    let master_asks = master_asks(view, submission, queue)?;
    let priority = match queue {
        Some(queue) => permitted_priority(view, queue, submission.priority, user)?,
        None => submission.priority.unwrap_or(0).min(view.settings().maximum_application_priority),
    };
    if let Some(queue) = queue {
        check_may_submit(view, queue, user)?;
    }
    Ok(Admission {
        id: submission.id,
        user: user.name.clone(),
        queue: queue.map_or(&submission.queue, |queue| &view.tree().as_configured(queue).path).clone(),
        reservation,
        priority,
        lifetime_seconds,
        label: submission.label.clone(),
        master_label: master_asks.first().and_then(|ask| ask.label.clone()),
        master_asks,
        is_gang: submission.tags.iter().any(|tag| tag.eq_ignore_ascii_case(GANG_TAG)),
        keeps_containers: submission.keep_containers,
        rejection: leaf.err(),
    })
}

fn choose_leaf<'a>(view: View<'a>, submission: &Submission, user: &User) -> Result<Cow<'a, Queue>, String> {
    let Submission { name, queue, .. } = submission;
    if let Some(reservation) = submission.reservation {
        return reserved_leaf(view, reservation, queue).map(Cow::Borrowed);
    }
    let path =
        view.tree().place(&queues::Submission { user: &user.name, groups: &user.groups, name, queue })?;
    view.tree().preview(&path)
}

/// The leaf of an active reservation, for an application that was submitted to `queue`. An error is the application's
/// diagnostics.
pub(crate) fn reserved_leaf<'a>(view: View<'a>, id: ReservationId, queue: &str) -> Result<&'a Queue, String> {
    if !view.settings().reservations.enabled {
        return Err(format!("Reservation is not enabled, so {id} cannot be used"));
    }
    let inactive = |why: &str| format!("{id} is not currently active: {why}");
    let reservation = view.state().calendar.get(id).ok_or_else(|| inactive("it is unknown"))?;
    let Some(plan) = view.tree().find(queue.trim()).ok().filter(|plan| plan.path == reservation.queue) else {
        let own = &reservation.queue;
        return Err(format!("{id} belongs to queue {own}, and not to {}; submit it there", shown(queue)));
    };
    let now = view.now().wall;
    view.tree().reservation_leaf(plan, id).ok_or_else(|| match reservation.occurrence(now) {
        Some(next) => inactive(&format!("it starts in {} s", ((next.start - now) as f64 / 1000.0).ceil())),
        None => inactive("it has ended"),
    })
}

/// Answers one user's calls about reservations.
pub(crate) fn reservation_calls<'a>(view: View<'a>, user: &'a User) -> ReservationCalls<'a> {
    ReservationCalls {
        tree: view.tree(),
        calendar: &view.state().calendar,
        guarantee: Box::new(move |queue| view.guarantee(queue.id).clone()),
        now: view.now().wall,
        user: &user.name,
        groups: &user.groups,
    }
}

fn check_may_use(view: View, reservation: Option<ReservationId>, user: &User) -> Result<(), Refusal> {
    reservation.map_or(Ok(()), |id| reservation_calls(view, user).check_use(id))
}

fn check_may_submit(view: View, queue: &Queue, user: &User) -> Result<(), Refusal> {
    if view.tree().allows(queue, Right::Submit, &user.name, &user.groups) {
        return Ok(());
    }
    let text = format!(
        "User {} does not have permission to submit applications to queue {}; see {}",
        shown(&user.name),
        queue.path,
        queue.key("acl_submit_applications")
    );
    Err(Refusal::new(RefusalKind::AccessControl, text))
}

pub(crate) fn permitted_priority(
    view: View,
    queue: &Queue,
    asked: Option<i32>,
    user: &User,
) -> Result<i32, Refusal> {
    let priority = view.tree().application_priority(queue, asked, &user.name, &user.groups);
    priority.map_err(|text| Refusal::new(RefusalKind::AccessControl, text))
}

pub(crate) fn check_cluster_takes_one_more(view: View, queue: &str) -> Result<(), String> {
    let count = view.applications_in(QueueId::ROOT).len();
    if count < view.settings().maximum_applications {
        return Ok(());
    }
    Err(format!(
        "the cluster already has {count} applications, so queue {queue} takes no more; see \
         {QUEUE_PREFIX}maximum-applications"
    ))
}

pub(crate) fn check_leaf_takes_one_more(view: View, queue: &Queue, user: &str) -> Result<(), String> {
    let path = &queue.path;
    if queue.is_stopped {
        let key = queue.key("state");
        return Err(format!("queue {path} is STOPPED and cannot accept applications; see {key}"));
    }
    let (limit, user_limit) = application_limits(view, queue);
    let applications = view.applications_in(queue.id);
    let key = queue.key("maximum-applications");
    let count = applications.len();
    if count >= limit {
        let cause = if queue.maximum_applications.is_none() { ", by its share of the cluster" } else { "" };
        return Err(format!(
            "queue {path} already has {count} applications and may have {limit}{cause}; see {key}"
        ));
    }
    let own = applications.users.get(user).copied().unwrap_or(0);
    if u64::from(own) >= user_limit {
        return Err(format!(
            "queue {path} already has {own} applications from user {user}, who may have {user_limit}; see \
             {key} and {}",
            queue.key("user-limit-factor")
        ));
    }
    Ok(())
}

/// Checks that `user` may move an application to `queue`, and returns the leaf that it goes to.
pub(crate) fn check_move<'a>(
    view: View<'a>,
    app: &App,
    queue: &str,
    user: &User,
) -> Result<&'a Queue, Refusal> {
    let refuse =
        |why: String| Refusal::general(format!("Cannot move {} to queue {}: {why}", app.id, shown(queue)));
    let target = view.tree().leaf(queue).map_err(|why| {
        let hides_queues = view.settings().acls_enabled && view.tree().find(queue).is_err();
        let kind = if hides_queues { RefusalKind::AccessControl } else { RefusalKind::General };
        Refusal { kind, ..refuse(why) }
    })?;
    check_may_submit(view, target, user)?;
    check_may_use(view, target.reservation(), user)?;
    if target.id == app.leaf {
        return Ok(target);
    }
    check_leaf_takes_one_more(view, target, &app.user).map_err(refuse)?;
    let asked = view.record(app.id).labels.iter().map(|label| &**label);
    let missing: Vec<&str> = asked.filter(|label| !target.labels.allow(label)).collect();
    if !missing.is_empty() {
        return Err(refuse(format!(
            "it has asked for the labels {{{}}}, and the queue has access only to {{{}}}",
            missing.join(","),
            target.labels.names().join(",")
        )));
    }
    Ok(target)
}

fn master_asks(view: View, submission: &Submission, queue: Option<&Queue>) -> Result<Vec<Ask>, Refusal> {
    if submission.unmanaged {
        return Ok(Vec::new());
    }
    let mut asks = match (&submission.master_asks[..], &submission.master_size) {
        ([], Some(size)) => vec![Ask::anywhere(0, size.clone(), 1)],
        ([], None) => return Err(invalid("no size is given for the application master")),
        (asks, _) if asks.len() > MAX_MASTER_ASKS => {
            return Err(invalid(&format!("the application master has over {MAX_MASTER_ASKS} requests")));
        }
        (asks, _) => asks.to_vec(),
    };
    if asks.iter().filter(|ask| ask.location == ANYWHERE).count() != 1 {
        return Err(invalid("exactly one of the application master's requests must be for `*`"));
    }
    asks.sort_by_key(|ask| ask.location != ANYWHERE);
    let size = container_size(view, &view.settings().resource_types.admit(&asks[0].size)?, queue)?;
    let normalise = |ask: &Ask| {
        let partition = partition_for(view, ask, submission.label.as_deref(), queue)?;
        let has_label = ask.location == ANYWHERE && (ask.label.is_some() || !partition.is_empty());
        Ok(Ask {
            location: ask.location.clone(),
            relax_locality: ask.relax_locality,
            label: has_label.then(|| partition.to_string()),
            execution: ExecutionType::Guaranteed,
            ..Ask::anywhere(0, size.clone(), 1)
        })
    };
    asks.iter().map(normalise).collect()
}

/// Rounds an asked size, or refuses one that no container can have.
pub(super) fn container_size(
    view: View,
    asked: &Resources,
    queue: Option<&Queue>,
) -> Result<Resources, Refusal> {
    if asked.has_negative() {
        return Err(invalid(&format!("the size {asked} is less than zero")));
    }
    let largest = largest_container(view, queue);
    if asked.fits_in(&largest) {
        return Ok(view.partition("").calculator.normalise(asked, &largest));
    }
    let cause = match queue {
        _ if !asked.fits_in(&view.settings().maximum_allocation) => {
            "the cluster's (yarn.scheduler.maximum-allocation-mb and -vcores)".to_owned()
        }
        Some(queue) if !asked.fits_in(&queue.maximum_allocation) => {
            format!("the queue's ({})", queue.key("maximum-allocation"))
        }
        _ => "the size of the largest node".to_owned(),
    };
    Err(invalid(&format!(
        "the size {asked} can never fit: it is greater than the maximum allowed allocation {largest}, \
         which is {cause}"
    )))
}

/// Checks an ask's location and label, and returns its partition. An ask for `*` that has no label takes its
/// application's label, or else its queue's.
pub(super) fn partition_for(
    view: View,
    ask: &Ask,
    application_label: Option<&str>,
    queue: Option<&Queue>,
) -> Result<Label, Refusal> {
    check_location(&ask.location)?;
    let is_enabled = view.settings().labels_enabled;
    let default = || application_label.or_else(|| queue.filter(|_| is_enabled)?.default_label.as_deref());
    let label = ask.label.as_deref().or_else(|| default().filter(|_| ask.location == ANYWHERE));
    let label = label.unwrap_or("").trim();
    let why = if label.is_empty() {
        return Ok(Label::default());
    } else if !is_enabled {
        "node labels are not enabled (yarn.node-labels.enabled)".to_owned()
    } else if ask.location != ANYWHERE {
        "only a request for `*` may have a label".to_owned()
    } else if label.contains("&&") || label.contains("||") {
        "a request may have only one label".to_owned()
    } else if let Some(queue) = queue.filter(|queue| !queue.labels.allow(label)) {
        format!("queue {} has access only to {{{}}}", queue.path, queue.labels.names().join(","))
    } else if let Some((known, _)) = view.state().labels.get_key_value(label) {
        return Ok(known.clone());
    } else {
        "the cluster has no such label".to_owned()
    };
    let text = format!("Invalid resource request with label {}: {why}", shown(label));
    Err(Refusal::new(RefusalKind::InvalidLabelResourceRequest, text))
}

pub(super) fn invalid(why: &str) -> Refusal {
    Refusal::new(RefusalKind::InvalidResourceRequest, format!("Invalid resource request: {why}"))
}

pub(super) fn check_location(name: &str) -> Result<(), Refusal> {
    if name.len() <= MAX_LOCATION_BYTES {
        return Ok(());
    }
    let name = shown(name);
    Err(invalid(&format!("the name of a host or rack has at most {MAX_LOCATION_BYTES} bytes: {name}")))
}

fn lifetime(asked: Option<i64>, queue: Option<&Queue>) -> Result<Option<i64>, Refusal> {
    if let Some(seconds) = asked.filter(|seconds| *seconds <= 0) {
        let text = format!("Invalid application timeout: a lifetime of {seconds} seconds is not above 0");
        return Err(Refusal::general(text));
    }
    let Some(queue) = queue else { return Ok(asked) };
    let in_seconds = |lifetime: Duration| lifetime.as_secs().try_into().unwrap_or(i64::MAX);
    let maximum = queue.maximum_lifetime.map_or(i64::MAX, in_seconds);
    Ok(asked.or(queue.default_lifetime.map(in_seconds)).map(|seconds| seconds.min(maximum)))
}
