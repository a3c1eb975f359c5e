//! What the AM has yet to send to the RM, and what the RM has not confirmed. It does no I/O.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::take;

use model::calls::{Allocate, Allocation};
use model::records::{Ask, BlacklistChange, ContainerId, Resources, TaskNotes, UpdateRequest};

use super::event::Event;
use super::table::RequestTable;
use super::update::Update;
use crate::container::Container;
use crate::error::Result;

/// The changes that the next call to the RM will carry. This is meant for tests and debugging.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pending {
    /// The rows of the request table that have changed.
    pub asks: Vec<Ask>,
    /// The containers to release.
    pub releases: Vec<ContainerId>,
    /// The changes to the blacklist.
    pub blacklist: BlacklistChange,
    /// The container updates. There is at most one for each container.
    pub updates: Vec<UpdateRequest>,
    /// A new tracking URL.
    pub tracking_url: Option<String>,
    /// How many updates the RM has not answered yet, including those that have not been sent.
    pub unconfirmed_updates: usize,
}

/// The state of an AM's allocate calls.
#[derive(Debug, Default)]
pub struct AllocateState {
    pub table: RequestTable,
    pub(super) progress: f32,
    /// This and `cluster_nodes` are from the RM's last reply.
    pub(super) headroom: Resources,
    pub(super) cluster_nodes: u32,
    /// The URL that the RM has.
    tracking_url: String,
    response_id: i32,
    unsent: Changes,
    /// The changes to send again if the RM forgets this AM.
    unconfirmed: Changes,
    /// The containers that the last reply marked for preemption. The AM has had an event for each.
    preempting: BTreeSet<ContainerId>,
    /// The notes that the RM has stored since this attempt began.
    pub(super) stored_notes: TaskNotes,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Changes {
    releases: BTreeSet<ContainerId>,
    /// True adds a host or rack to the blacklist, and false removes it.
    blacklist: BTreeMap<String, bool>,
    updates: BTreeMap<ContainerId, UpdateRequest>,
    tracking_url: Option<String>,
    notes: TaskNotes,
}

impl AllocateState {
    pub(super) fn new(tracking_url: String) -> Self {
        Self { tracking_url, ..Self::default() }
    }

    pub fn release(&mut self, id: ContainerId) {
        for changes in [&mut self.unsent, &mut self.unconfirmed] {
            changes.releases.insert(id);
            changes.updates.remove(&id);
        }
    }

    pub(super) fn set_blacklisted(&mut self, name: String, is_blacklisted: bool) {
        self.unconfirmed.blacklist.insert(name.clone(), is_blacklisted);
        self.unsent.blacklist.insert(name, is_blacklisted);
    }

    pub fn update(&mut self, container: &Container, update: &Update) -> Result<()> {
        let request = update.to_request(container)?;
        self.unconfirmed.updates.insert(request.id, request.clone());
        self.unsent.updates.insert(request.id, request);
        Ok(())
    }

    pub(super) fn note(&mut self, notes: &TaskNotes) {
        self.unsent.notes.merge(notes);
    }

    pub(super) fn set_tracking_url(&mut self, url: String) {
        self.unsent.tracking_url = Some(url);
    }

    /// The URL that the RM has.
    pub(super) fn tracking_url(&self) -> &str {
        &self.tracking_url
    }

    /// The URL that the AM has set last, which the RM may not have yet.
    pub(super) fn latest_tracking_url(&self) -> &str {
        self.unsent.tracking_url.as_ref().unwrap_or(&self.tracking_url)
    }

    pub(super) fn has_changes(&self) -> bool {
        self.table.has_changes() || self.unsent != Changes::default()
    }

    pub(super) fn pending(&self) -> Pending {
        let Allocate { asks, releases, blacklist, updates, tracking_url, .. } =
            self.call(self.table.changes(), self.unsent.clone());
        let unconfirmed_updates = self.unconfirmed.updates.len();
        Pending { asks, releases, blacklist, updates, tracking_url, unconfirmed_updates }
    }

    /// Moves the pending changes into a call. Follow this with [`Self::delivered`] or [`Self::put_back`].
    pub(super) fn take_call(&mut self) -> Allocate {
        let asks = self.table.take_changes();
        let changes = take(&mut self.unsent);
        self.call(asks, changes)
    }

    pub(super) fn delivered(&mut self, call: Allocate) {
        self.table.delivered(&call.asks);
        self.stored_notes.merge(&call.notes);
        if let Some(url) = call.tracking_url {
            self.tracking_url = url;
        }
    }

    /// Makes a call's changes pending again, except those that newer changes have replaced.
    pub(super) fn put_back(&mut self, call: Allocate, was_refused: bool) {
        self.table.put_back(&call.asks, was_refused);
        self.unsent.releases.extend(call.releases);
        self.unsent.notes.merge(&call.notes);
        for name in call.blacklist.additions {
            self.unsent.blacklist.entry(name).or_insert(true);
        }
        for name in call.blacklist.removals {
            self.unsent.blacklist.entry(name).or_insert(false);
        }
        for update in call.updates {
            if self.unconfirmed.updates.contains_key(&update.id) {
                self.unsent.updates.entry(update.id).or_insert(update);
            }
        }
        if self.unsent.tracking_url.is_none() {
            self.unsent.tracking_url = call.tracking_url;
        }
    }

    /// Makes every request and unconfirmed change pending, for an RM that has restarted and lost them.
    pub(super) fn start_over(&mut self) {
        self.response_id = 0;
        self.table.resend_all();
        self.unsent = Changes { tracking_url: self.unsent.tracking_url.take(), ..self.unconfirmed.clone() };
    }

    /// Turns a reply into events. Grants come first, because an update or a completion in the same reply
    /// may be about the same container.
    pub(super) fn receive(&mut self, reply: Allocation, events: &mut VecDeque<Event>) {
        self.response_id = reply.response_id;
        self.headroom = reply.headroom;
        self.cluster_nodes = reply.cluster_nodes;
        for mut container in reply.granted.into_iter().map(Container) {
            self.table.count_grant(&mut container);
            events.push_back(Event::Granted(container));
        }
        for (kind, grant) in reply.updated {
            self.confirm_update(grant.container.id);
            events.push_back(Event::Updated(kind, Container(grant)));
        }
        for error in reply.update_errors {
            self.confirm_update(error.request.id);
            events.push_back(Event::UpdateRefused(error));
        }
        let preempting: BTreeSet<_> = reply.preempting.into_iter().collect();
        events.extend(preempting.difference(&self.preempting).copied().map(Event::PreemptionNotice));
        self.preempting = preempting;
        for completion in reply.completed {
            for changes in [&mut self.unsent, &mut self.unconfirmed] {
                changes.releases.remove(&completion.id);
                changes.updates.remove(&completion.id);
            }
            events.push_back(Event::Completed(completion));
        }
        events.extend(reply.node_changes.into_iter().map(|node| Event::NodeChanged(Box::new(node))));
    }

    fn confirm_update(&mut self, id: ContainerId) {
        if !self.unsent.updates.contains_key(&id) {
            self.unconfirmed.updates.remove(&id);
        }
    }

    fn call(&self, asks: Vec<Ask>, changes: Changes) -> Allocate {
        let names = |wanted: bool| {
            changes.blacklist.iter().filter(|(_, is)| **is == wanted).map(|(name, _)| name.clone()).collect()
        };
        Allocate {
            response_id: self.response_id,
            progress: self.progress,
            asks,
            blacklist: BlacklistChange { additions: names(true), removals: names(false) },
            releases: changes.releases.into_iter().collect(),
            updates: changes.updates.into_values().collect(),
            tracking_url: changes.tracking_url,
            long_poll_ms: 0,
            notes: changes.notes,
        }
    }
}
