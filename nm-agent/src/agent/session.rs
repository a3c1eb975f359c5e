//! Runs the link to the RMs on the agent's behalf.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Instant;

use hadoop::security::NodeKey;
use model::link::{Health, Heartbeat, NodeProfile};
use model::records::ApplicationId;
use nm_core::{Action, LinkState, Node, NodeSession, ReportSource, Welcome};
use tokio::sync::watch;
use tokio::time::sleep_until;

use super::Agent;
use crate::link::Link;

/// Where the agent stands with the cluster.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Standing {
    Searching,
    Connected,
    /// The RM does not want this node, for this reason.
    Dismissed(String),
    /// The agent is done, and the link is to say so and end.
    Leaving,
}

impl ReportSource for Agent {
    fn revision(&self) -> u64 {
        self.inspect(Node::revision)
    }

    fn committed_revision(&self) -> u64 {
        *self.committer.released.borrow()
    }

    fn health(&self) -> Health {
        Self::health(self)
    }

    fn heartbeat(&self, revisions: RangeInclusive<u64>, with_utilization: bool) -> Heartbeat {
        self.inspect(|node| node.heartbeat(revisions, with_utilization))
    }

    fn applications(&self) -> Vec<ApplicationId> {
        self.inspect(Node::applications)
    }
}

impl Agent {
    /// Ends once it has said goodbye.
    pub(crate) async fn run_link(self: Arc<Self>, profile: NodeProfile, standing: watch::Sender<Standing>) {
        let security = self.settings.security.clone();
        let key =
            security.secrets().map(|secrets| NodeKey::open(secrets, &self.id, &self.settings.folders.state));
        let ids = self.managers.all().into_iter().map(|manager| manager.id.into()).collect();
        let has_joined = self.managers.has_met_a_leader();
        let session =
            NodeSession::new(self.id.clone(), profile, ids, has_joined, fastrand::u64(..), Instant::now());
        let mut link =
            Link::new(session, self.managers.clone(), security, key, self.committer.released.subscribe());
        let mut changes = self.changes();
        let mut wanted = standing.subscribe();
        loop {
            if *wanted.borrow_and_update() == Standing::Leaving {
                link.session.leave(Instant::now(), &*self);
            }
            while let Some(action) = link.poll(&*self) {
                match action {
                    Action::Welcomed(welcome) => self.take_welcome(*welcome),
                    Action::Obey(order) => self.decide(|node, step| node.obey(order, step)),
                    Action::Dismissed { reason } if *wanted.borrow() != Standing::Leaving => {
                        standing.send_replace(Standing::Dismissed(reason));
                    }
                    _ => {}
                }
            }
            let before = standing.borrow().clone();
            match (before, link.session.state()) {
                (_, LinkState::Left) => return,
                (Standing::Searching, LinkState::Connected) => {
                    drop(standing.send_replace(Standing::Connected))
                }
                (Standing::Connected, LinkState::Searching) => {
                    drop(standing.send_replace(Standing::Searching))
                }
                _ => {}
            }
            let due = link.session.next_poll(Instant::now(), &*self);
            tokio::select! {
                Some(event) = link.next_event() => link.handle(event, &*self),
                _ = changes.changed() => {
                    // Whatever else is ready to happen shares the report.
                    tokio::task::yield_now().await;
                    link.session.handle_health_change();
                }
                () = sleep_until(due.unwrap_or_else(Instant::now).into()), if due.is_some() => {}
                _ = wanted.changed() => {}
            }
        }
    }

    fn take_welcome(&self, Welcome { leader, format, keys, members, .. }: Welcome) {
        self.raise_format(format);
        self.members.send_replace(members.clone());
        self.managers.learn(members, &leader);
        self.keys.send_replace(Some(Arc::new(keys)));
    }
}
