//! What the AM has to tell the RM, and what it has told. No I/O and no clock.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use model::calls::{Allocate, Allocation};
use model::records::{Ask, BlacklistChange, ContainerId, UpdateRequest};

use super::table::Table;
use super::{Event, Update};
use crate::{Container, Result};

/// What the next call to the RM will carry. For tests and debugging.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pending {
    /// The rows of the request table that have changed.
    pub asks: Vec<Ask>,
    /// The containers to give back.
    pub releases: Vec<ContainerId>,
    /// The changes to the blacklist.
    pub blacklist: BlacklistChange,
    /// At most one for each container.
    pub updates: Vec<UpdateRequest>,
    /// A new tracking URL.
    pub tracking_url: Option<String>,
    /// How many updates, sent or not, still wait for an answer.
    pub unconfirmed_updates: usize,
}

#[derive(Debug, Default)]
pub(super) struct AllocateState {
    pub(super) table: Table,
    pub(super) progress: f32,
    pub(super) tracking_url: String,
    response_id: i32,
    unsent: Changes,
    /// What an RM that has forgotten this AM must be told again.
    unconfirmed: Changes,
    noticed: BTreeSet<ContainerId>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Changes {
    releases: BTreeSet<ContainerId>,
    /// True for a name to avoid.
    blacklist: BTreeMap<String, bool>,
    updates: BTreeMap<ContainerId, UpdateRequest>,
    tracking_url: Option<String>,
}

impl AllocateState {
    pub(super) fn release(&mut self, id: ContainerId) {
        for changes in [&mut self.unsent, &mut self.unconfirmed] {
            changes.releases.insert(id);
            changes.updates.remove(&id);
        }
    }

    pub(super) fn set_blacklisted(&mut self, name: String, is_blacklisted: bool) {
        self.unconfirmed.blacklist.insert(name.clone(), is_blacklisted);
        self.unsent.blacklist.insert(name, is_blacklisted);
    }

    pub(super) fn update(&mut self, container: &Container, update: &Update) -> Result<()> {
        let request = update.of(container)?;
        self.unconfirmed.updates.insert(request.id, request.clone());
        self.unsent.updates.insert(request.id, request);
        Ok(())
    }

    pub(super) fn set_tracking_url(&mut self, url: String) {
        self.unsent.tracking_url = Some(url);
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

    /// The next call. Follow it with [`Self::delivered`] or [`Self::put_back`].
    pub(super) fn take_call(&mut self) -> Allocate {
        let (asks, changes) = (self.table.take_changes(), take(&mut self.unsent));
        self.call(asks, changes)
    }

    pub(super) fn delivered(&mut self, call: Allocate) {
        self.table.delivered(&call.asks);
        if let Some(url) = call.tracking_url {
            self.tracking_url = url;
        }
    }

    /// Has a call's changes sent again, except where newer ones have taken their place.
    pub(super) fn put_back(&mut self, call: Allocate, was_refused: bool) {
        self.table.put_back(&call.asks, was_refused);
        self.unsent.releases.extend(call.releases);
        for name in call.blacklist.additions {
            self.unsent.blacklist.entry(name).or_insert(true);
        }
        for name in call.blacklist.removals {
            self.unsent.blacklist.entry(name).or_insert(false);
        }
        for update in call.updates.into_iter().filter(|sent| self.unconfirmed.updates.contains_key(&sent.id))
        {
            self.unsent.updates.entry(update.id).or_insert(update);
        }
        self.unsent.tracking_url = self.unsent.tracking_url.take().or(call.tracking_url);
    }

    /// After registering again, with an RM that has restarted and knows nothing of this AM's wishes.
    pub(super) fn start_over(&mut self) {
        self.response_id = 0;
        self.table.resend_all();
        self.unsent = Changes { tracking_url: self.unsent.tracking_url.take(), ..self.unconfirmed.clone() };
    }

    /// Grants come before updates and completions, which may be of the same containers.
    pub(super) fn receive(&mut self, reply: Allocation) -> Vec<Event> {
        self.response_id = reply.response_id;
        let mut events = Vec::new();
        for mut container in reply.granted.into_iter().map(Container) {
            self.table.take_task(&mut container);
            events.push(Event::Granted(container));
        }
        for (kind, grant) in reply.updated {
            self.answered(grant.container.id);
            events.push(Event::Updated(kind, Container(grant)));
        }
        for error in reply.update_errors {
            self.answered(error.request.id);
            events.push(Event::UpdateRefused(error));
        }
        let doomed: BTreeSet<_> = reply.preempting.into_iter().collect();
        events.extend(doomed.difference(&self.noticed).copied().map(Event::PreemptionNotice));
        self.noticed = doomed;
        for completion in reply.completed {
            for changes in [&mut self.unsent, &mut self.unconfirmed] {
                changes.releases.remove(&completion.id);
                changes.updates.remove(&completion.id);
            }
            events.push(Event::Completed(completion));
        }
        events.extend(reply.node_changes.into_iter().map(|node| Event::NodeChanged(Box::new(node))));
        events
    }

    fn answered(&mut self, id: ContainerId) {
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
        }
    }
}
