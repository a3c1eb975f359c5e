//! Connects the node to its link: the leader's orders go in, and the node's changes and health go out.

use std::ops::RangeInclusive;
use std::sync::Arc;

use model::link::{Health, Heartbeat};
use model::records::ApplicationId;
use nm_core::{Action, ConnectionId, LinkState, Node, ReportSource, Welcome};
use tokio::time::Instant;

use super::Agent;
use super::commit::Committer;
use crate::disks::Disks;
use crate::link::{Link, LinkEvent};

/// The parts of the agent that reports are made from.
pub(super) struct NodeView<'a> {
    node: &'a Node,
    committer: &'a Committer,
    disks: &'a Disks,
    script_results: &'a [Health],
}

impl ReportSource for NodeView<'_> {
    fn revision(&self) -> u64 {
        self.node.revision()
    }

    fn committed_revision(&self) -> u64 {
        *self.committer.committed.borrow()
    }

    /// A health script can take the node out of service. A disk or the journal can only stop new work.
    fn health(&self) -> Health {
        let of_scripts = self.script_results.iter().map(Health::report).filter(|report| !report.is_empty());
        let mut problems: Vec<String> = of_scripts.map(str::to_owned).collect();
        problems.extend(self.disks.problems());
        problems.extend(self.committer.fault.clone());
        problems.extend(self.node.upload_problem());
        let report = problems.join("; ");
        if self.script_results.iter().any(|result| matches!(result, Health::Bad(_))) {
            Health::Bad(report)
        } else if !self.disks.take_new_work() || self.committer.fault.is_some() {
            Health::Full(report)
        } else if !report.is_empty() {
            Health::Degraded(report)
        } else {
            Health::Good
        }
    }

    fn heartbeat(&self, revisions: RangeInclusive<u64>, with_utilization: bool) -> Heartbeat {
        self.node.heartbeat(revisions, with_utilization)
    }

    fn applications(&self) -> Vec<ApplicationId> {
        self.node.applications()
    }
}

impl Agent {
    pub(super) fn link_and_view(&mut self) -> (&mut Link, NodeView<'_>) {
        let Self { link, node, committer, disks, script_results, .. } = self;
        (link, NodeView { node, committer, disks, script_results })
    }

    pub(super) fn handle_link_event(&mut self, connection: ConnectionId, event: LinkEvent) {
        let (link, view) = self.link_and_view();
        link.handle(connection, event, &view);
    }

    /// Does what the session asks for, and returns when to call this again.
    pub(super) fn poll_link(&mut self) -> Option<Instant> {
        loop {
            let (link, view) = self.link_and_view();
            match link.poll(&view) {
                Some(Action::Welcomed(welcome)) => self.take_welcome(*welcome),
                Some(Action::Obey(order)) => self.decide(|node, step| node.obey(order, step)),
                Some(Action::Dismissed { reason }) => self.dismissal = Some(reason),
                // The link carries these out itself.
                Some(Action::Dial { .. } | Action::Send { .. } | Action::Close { .. }) => {}
                None => return link.session.next_poll(Instant::now().into_std(), &view).map(Instant::from),
            }
        }
    }

    fn take_welcome(&mut self, Welcome { leader, format, keys, members, acl, .. }: Welcome) {
        if format > self.committer.format {
            self.disks.change_contents(|contents| contents.format = format);
            self.committer.format = format;
            self.node.set_format(format);
            self.committer.request_rewrite();
        }
        self.link.managers.learn(&members, &leader);
        self.members.send_replace(members);
        self.acl.send_replace(acl.map(Arc::from));
        let is_first_welcome = self.keys.send_replace(Some(Arc::new(keys))).is_none();
        if is_first_welcome {
            daemon::unmap_program_pages();
        }
    }

    pub(super) fn say_goodbye(&mut self) {
        let (link, view) = self.link_and_view();
        link.session.leave(Instant::now().into_std(), &view);
    }

    pub(super) fn has_left(&self) -> bool {
        self.link.session.state() == LinkState::Left
    }
}
