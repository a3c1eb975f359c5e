//! Whether a submission or an ask is acceptable, and on what terms.

use std::borrow::Cow;

use model::records::{ANYWHERE, Ask, ExecutionType, GANG_TAG, Refusal, RefusalKind, Resources, Submission};
use model::text::shown;

use super::Scheduler;
use crate::queues::{self, Queue};
use crate::{Admission, Label, Right, User};

/// Longer than any name in the DNS.
const MAX_LOCATION_BYTES: usize = 1024;
const MAX_MASTER_ASKS: usize = 1000;

impl Scheduler {
    /// Changes nothing. A queue that cannot take the application is no refusal: as in Hadoop, the
    /// submission is accepted, and [`add_application`](Self::add_application) then fails it.
    pub fn vet(&self, submission: &Submission, user: &User) -> Result<Admission, Refusal> {
        let placed = self.place(submission, user);
        let queue = placed.as_deref().ok();
        let reservation = submission.reservation.or(queue.and_then(Queue::reservation));
        self.check_may_use(reservation, user)?;
        let lifetime_seconds = lifetime(submission.lifetime_seconds, queue)?;
        let master_asks = self.master_asks(submission, queue)?;
        let priority = match queue {
            Some(queue) => self.permitted_priority(queue, submission.priority, user)?,
            None => submission.priority.unwrap_or(0).min(self.tree.settings().maximum_application_priority),
        };
        if let Some(queue) = queue {
            self.check_may_submit(queue, user)?;
        }
        Ok(Admission {
            id: submission.id,
            user: user.name.clone(),
            queue: queue.map_or(&submission.queue, |queue| &self.tree.as_configured(queue).path).clone(),
            reservation,
            priority,
            lifetime_seconds,
            label: submission.label.clone(),
            master_label: master_asks.first().and_then(|ask| ask.label.clone()),
            master_asks,
            is_gang: submission.tags.iter().any(|tag| tag.eq_ignore_ascii_case(GANG_TAG)),
            keeps_containers: submission.keep_containers,
            rejection: placed.err(),
        })
    }

    fn place(&self, submission: &Submission, user: &User) -> Result<Cow<'_, Queue>, String> {
        let Submission { name, queue, .. } = submission;
        if let Some(reservation) = submission.reservation {
            return self.reserved_leaf(reservation, queue).map(Cow::Borrowed);
        }
        let placement =
            self.tree.place(&queues::Submission { user: &user.name, groups: &user.groups, name, queue })?;
        self.tree.preview(&placement.path)
    }

    pub(super) fn check_may_submit(&self, queue: &Queue, user: &User) -> Result<(), Refusal> {
        if self.tree.allows(queue, Right::Submit, &user.name, &user.groups) {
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

    pub(super) fn permitted_priority(
        &self,
        queue: &Queue,
        asked: Option<i32>,
        user: &User,
    ) -> Result<i32, Refusal> {
        let priority = self.tree.application_priority(queue, asked, &user.name, &user.groups);
        priority.map_err(|text| Refusal::new(RefusalKind::AccessControl, text))
    }

    fn master_asks(&self, submission: &Submission, queue: Option<&Queue>) -> Result<Vec<Ask>, Refusal> {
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
        let size = self.container_size(&self.tree.settings().resource_types.admit(&asks[0].size)?, queue)?;
        let settle = |ask: &Ask| {
            let partition = self.partition_for(ask, submission.label.as_deref(), queue)?;
            let is_stated = ask.location == ANYWHERE && (ask.label.is_some() || !partition.is_empty());
            Ok(Ask {
                location: ask.location.clone(),
                relax_locality: ask.relax_locality,
                label: is_stated.then(|| partition.to_string()),
                execution: ExecutionType::Guaranteed,
                ..Ask::anywhere(0, size.clone(), 1)
            })
        };
        asks.iter().map(settle).collect()
    }

    /// Rounds an asked size, or refuses one that no container can have.
    pub(super) fn container_size(
        &self,
        asked: &Resources,
        queue: Option<&Queue>,
    ) -> Result<Resources, Refusal> {
        if asked.has_negative() {
            return Err(invalid(&format!("the size {asked} is less than zero")));
        }
        let largest = self.largest_container(queue);
        if asked.fits_in(&largest) {
            return Ok(self.partitions[""].measure.round(asked, &largest));
        }
        let cluster = &self.tree.settings().maximum_allocation;
        let cause = match queue {
            _ if !asked.fits_in(cluster) => {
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

    /// Checks an ask's location and label. One for anywhere that has no label takes its application's, or
    /// else its queue's.
    pub(super) fn partition_for(
        &self,
        ask: &Ask,
        fallback: Option<&str>,
        queue: Option<&Queue>,
    ) -> Result<Label, Refusal> {
        check_location(&ask.location)?;
        let is_enabled = self.tree.settings().labels_enabled;
        let default = || fallback.or_else(|| queue.filter(|_| is_enabled)?.default_label.as_deref());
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
        } else if let Some((known, _)) = self.ledger.labels.get_key_value(label) {
            return Ok(known.clone());
        } else {
            "the cluster has no such label".to_owned()
        };
        let text = format!("Invalid resource request with label {}: {why}", shown(label));
        Err(Refusal::new(RefusalKind::InvalidLabelResourceRequest, text))
    }
}

pub(super) fn invalid(why: &str) -> Refusal {
    Refusal::new(RefusalKind::InvalidResourceRequest, format!("Invalid resource request: {why}"))
}

pub(super) fn check_location(name: &str) -> Result<(), Refusal> {
    if name.len() <= MAX_LOCATION_BYTES {
        return Ok(());
    }
    Err(invalid(&format!(
        "the name of a host or rack has at most {MAX_LOCATION_BYTES} bytes: {}",
        shown(name)
    )))
}

fn lifetime(asked: Option<i64>, queue: Option<&Queue>) -> Result<Option<i64>, Refusal> {
    if let Some(seconds) = asked.filter(|seconds| *seconds <= 0) {
        let text = format!("Invalid application timeout: a lifetime of {seconds} seconds is not above 0");
        return Err(Refusal::general(text));
    }
    let Some(queue) = queue else { return Ok(asked) };
    let [default, maximum] = [queue.default_lifetime, queue.maximum_lifetime]
        .map(|lifetime| lifetime.map(|lifetime| lifetime.as_secs().try_into().unwrap_or(i64::MAX)));
    Ok(asked.or(default).map(|seconds| seconds.min(maximum.unwrap_or(seconds))))
}
