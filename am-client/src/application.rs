//! An application, before it is submitted.

use std::time::Duration;

use model::records::{ApplicationId, GANG_TAG, ReservationId, Resources, Submission};

use crate::launch::Launch;

/// Describes an application for [`Cluster::submit`](crate::Cluster::submit).
#[derive(Clone, Debug)]
#[must_use]
pub struct Application(pub(crate) Submission);

impl Application {
    /// An application whose AM the cluster runs, in a container of 128 MiB and 1 vcore.
    pub fn new(name: impl Into<String>, master: Launch) -> Self {
        let master_size = Some(Resources::new(128, 1));
        Self(Submission { master_launch: master.0, master_size, ..Self::named(name.into()) })
    }

    /// An application whose AM you run yourself. See [`Cluster::master_token`](crate::Cluster::master_token).
    pub fn unmanaged(name: impl Into<String>) -> Self {
        Self(Submission { unmanaged: true, ..Self::named(name.into()) })
    }

    fn named(name: String) -> Submission {
        // The RM issues the real id at submission.
        Submission { name, ..Submission::new(ApplicationId::new(0, 0)) }
    }

    /// Sets the size of the AM's container.
    pub fn master_size(mut self, size: Resources) -> Self {
        self.0.master_size = Some(size);
        self
    }

    /// Sets the queue. Without this, it is `default`.
    pub fn queue(mut self, queue: impl Into<String>) -> Self {
        self.0.queue = queue.into();
        self
    }

    /// Runs the application in an active reservation. The queue must be the reservation's queue.
    pub fn reservation(mut self, id: ReservationId) -> Self {
        self.0.reservation = Some(id);
        self
    }

    /// Sets the application type that lists show. Without this, it is `YARN`.
    pub fn kind(mut self, kind: impl Into<String>) -> Self {
        self.0.kind = kind.into();
        self
    }

    /// Sets the priority. Within a queue, applications with higher numbers are served first.
    pub fn priority(mut self, priority: i32) -> Self {
        self.0.priority = Some(priority);
        self
    }

    /// Adds a tag, by which lists can be filtered.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.0.tags.insert(tag.into());
        self
    }

    /// Turns on gang scheduling: the RM grants all containers of a row of the request table together, or
    /// none of them. Apache YARN ignores this.
    pub fn gang(self) -> Self {
        self.tag(GANG_TAG)
    }

    /// Sets the node label of the AM, and of each request that names no label.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.0.label = Some(label.into());
        self
    }

    /// Sets how many times the AM may fail within `window`, or in all if that is `None`.
    /// The cluster may allow fewer attempts.
    pub fn max_attempts(mut self, attempts: u16, window: Option<Duration>) -> Self {
        self.0.max_attempts = attempts.into();
        self.0.failure_validity_ms =
            window.map_or(-1, |span| span.as_millis().try_into().unwrap_or(i64::MAX));
        self
    }

    /// Keeps containers running when the AM fails. The next attempt finds them in
    /// [`Master::survivors`](crate::Master::survivors).
    pub fn keep_containers(mut self) -> Self {
        self.0.keep_containers = true;
        self
    }

    /// Makes the RM kill the application this long after its submission.
    pub fn lifetime(mut self, lifetime: Duration) -> Self {
        self.0.lifetime_seconds = Some(lifetime.as_secs().try_into().unwrap_or(i64::MAX));
        self
    }
}
