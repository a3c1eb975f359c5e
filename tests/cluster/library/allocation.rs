//! Asking, blacklisting and releasing.

use am_client::{Error, Event, ExitStatus, RefusalKind};
use futures_util::FutureExt;

use super::{Am, HOST, anywhere, fixture, on_host};
use crate::harness::block_on;

impl Am {
    pub(super) fn has_unread_grant(&self) -> bool {
        self.unread.iter().any(|event| matches!(event, Event::Granted(_)))
    }

    fn blacklist_sizes(&self) -> (usize, usize) {
        let change = self.pending().blacklist;
        (change.additions.len(), change.removals.len())
    }
}

#[test]
fn am_7_a_blacklisted_host_gets_no_container() {
    let mut am = Am::new();
    am.request(&on_host(1024, 1)).unwrap();
    assert_eq!(am.counts(), [1, 1, 1]);
    am.blacklist(HOST);
    am.stays_quiet(15);

    am.unblacklist(HOST);
    am.request(&on_host(1024, 1)).unwrap();
    assert_ne!(am.granted().id(), am.granted().id());
    assert_eq!(am.blacklist_sizes(), (0, 0));

    let impossible = am.request(&on_host(-1024, 1)).unwrap();
    am.blacklist(HOST);
    let error = block_on(am.heartbeat()).unwrap_err();
    assert!(
        matches!(&error, Error::Refused(why) if why.kind == RefusalKind::InvalidResourceRequest),
        "{error}"
    );
    assert_eq!(am.blacklist_sizes(), (1, 0));
    am.withdraw(impossible);
    am.stays_quiet(1);
}

#[test]
fn am_8_a_name_is_pending_on_one_side_only() {
    let mut am = Am::new();
    for name in ["n1", "n2"] {
        am.blacklist(name);
    }
    assert_eq!(am.blacklist_sizes(), (2, 0));
    for name in ["n1", "n3"] {
        am.blacklist(name);
    }
    assert_eq!(am.blacklist_sizes(), (3, 0));
    for name in ["n2", "n3"] {
        am.unblacklist(name);
    }
    assert_eq!(am.blacklist_sizes(), (1, 2));
    am.blacklist("n2");
    assert_eq!(am.blacklist_sizes(), (2, 1));
}

fn allocate_release_and_fail_a_call(mut am: Am) {
    let request = on_host(1024, 1);
    let [first, second, third, fourth] = [(); 4].map(|()| am.request(&request).unwrap());
    for ticket in [third, fourth] {
        am.withdraw(ticket);
    }
    assert_eq!((am.counts(), am.pending().releases), (vec![2, 2, 2], vec![]));
    let containers = [am.granted(), am.granted()];
    assert_eq!(am.cluster_nodes(), 3);
    assert!(containers.iter().all(|container| am.nodes().known().contains(container.node())));
    for container in containers.iter() {
        am.release(container.id());
    }
    for ticket in [first, second] {
        am.withdraw(ticket);
    }
    assert_eq!(am.counts(), [0, 0, 0]);

    let again = [(); 2].map(|()| am.request(&request).unwrap());
    assert_eq!(am.counts(), [2, 2, 2]);
    let impossible = am.request(&anywhere(-1024, 1)).unwrap();
    let early = block_on(async { am.heartbeat().now_or_never() });
    for ticket in again.into_iter().chain([impossible]) {
        am.withdraw(ticket);
    }
    early.unwrap_or_else(|| block_on(am.heartbeat())).unwrap_err();
    assert_eq!((am.counts(), am.pending().releases.len()), (vec![0, 0, 0], 2));

    for container in &containers {
        assert_eq!(am.completed(container).exit, ExitStatus::ABORTED);
    }
    am.stays_quiet(3);
}

#[test]
fn am_9_a_failed_call_loses_nothing() {
    allocate_release_and_fail_a_call(Am::new());
}

#[test]
fn am_10_a_grant_carries_its_request_id() {
    let mut am = Am::new();
    for id in 0..3 {
        let [_, surplus] = [(); 2].map(|()| am.request(&on_host(1024, 1).id(id)).unwrap());
        am.withdraw(surplus);
    }
    assert_eq!(am.counts(), [1; 9]);
    let mut containers = [am.granted(), am.granted(), am.granted()];
    containers.sort_by_key(|container| container.request_id());
    assert_eq!(containers.each_ref().map(|container| container.request_id()), [0, 1, 2]);

    for container in containers.iter() {
        am.release(container.id());
    }
    assert_eq!((am.pending().releases.len(), am.counts()), (3, vec![]));
    for container in &containers {
        assert_eq!(am.completed(container).exit, ExitStatus::ABORTED);
    }
    am.stays_quiet(3);
}

#[test]
fn am_11_the_same_holds_under_encryption() {
    allocate_release_and_fail_a_call(Am::on(fixture().set("hadoop.rpc.protection", "privacy").start()));
}

#[test]
fn a_change_cuts_a_long_poll_short_and_arrives_once() {
    let mut am = Am::new();
    for round in 0..30 {
        let wait = std::time::Duration::from_millis(round);
        assert!(block_on(async { tokio::time::timeout(wait, am.next_event()).await }).is_err());
        let ticket = am.request(&anywhere(512, 1)).unwrap();
        let container = am.granted();
        assert_eq!(am.claim(&container), Some(ticket));
        am.release(container.id());
        am.completed(&container);
    }
    am.stays_quiet(1);
}
