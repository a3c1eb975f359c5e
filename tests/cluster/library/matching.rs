//! The request table, as an AM queries it.

use am_client::{ANYWHERE, Request, Ticket};

use super::{Am, HOST, RACK, anywhere, on_host};

const NONE: [[Ticket; 0]; 0] = [];

impl Am {
    fn add<const N: usize>(&mut self, requests: [Request; N]) -> [Ticket; N] {
        requests.map(|request| self.request(&request).unwrap())
    }

    pub(super) fn at(&self, location: &str, like: Request) -> Vec<Vec<Ticket>> {
        self.matching(location, &like).unwrap()
    }
}

#[test]
fn am_1_an_empty_table_matches_nothing() {
    assert_eq!(Am::new().at(HOST, anywhere(1024, 2)), NONE);
}

#[test]
fn am_2_an_exact_size_matches_alone_and_otherwise_all_that_fit() {
    let mut am = Am::new();
    let sizes = [(1024, 2), (1024, 1), (1000, 2), (2000, 1), (1000, 3), (2000, 1)];
    let [r1, r2, r3, r4, _, r6] = am.add(sizes.map(|(memory_mb, vcores)| on_host(memory_mb, vcores)));
    let [r7] = am.add([on_host(2000, 1).strict().priority(2)]);
    let [a, b, c] = am.add([on_host(1024, 2).id(1), on_host(1000, 2).id(3), on_host(2000, 1).id(3)]);

    assert_eq!(am.at(HOST, anywhere(1024, 2)), [[r1]]);
    am.withdraw(r1);
    assert_eq!((am.requests_with_id(1), am.requests_with_id(3)), (vec![a], vec![c, b]));
    for ticket in [a, b, c] {
        am.withdraw(ticket);
    }
    assert_eq!(am.at(HOST, anywhere(2000, 1)), [[r4, r6]]);
    am.withdraw(r6);
    assert_eq!(am.at(HOST, anywhere(4000, 4)).len(), 4);
    assert_eq!(am.at(HOST, anywhere(1024, 2)), [[r2], [r3]]);
    assert_eq!(am.at(HOST, anywhere(512, 4)), NONE);
    assert_eq!(am.at(ANYWHERE, anywhere(2000, 1).priority(2)), NONE);
    assert_eq!(am.at(HOST, anywhere(2000, 1).priority(2)), [[r7]]);
}

#[test]
fn am_3_execution_types_match_apart() {
    let mut am = Am::new();
    let like = |memory_mb, vcores| anywhere(memory_mb, vcores).opportunistic();
    let [g1, _] = am.add([on_host(1024, 2), on_host(1024, 1)]);
    let sizes = [(1024, 2), (1024, 1), (1000, 2), (1000, 2), (2000, 2), (2000, 3)];
    let [o1, _, o3, o4, ..] =
        am.add(sizes.map(|(memory_mb, vcores)| on_host(memory_mb, vcores).opportunistic()));
    let [o7] = am.add([on_host(6000, 3).opportunistic().strict().priority(2)]);
    assert_eq!(am.pending().asks.len(), 24);

    assert_eq!(am.at(HOST, anywhere(1024, 2)), [[g1]]);
    am.withdraw(g1);
    assert_eq!(am.at(HOST, like(1024, 2)), [[o1]]);
    am.withdraw(o1);
    assert_eq!(am.at(HOST, like(1000, 2)), [[o3, o4]]);
    am.withdraw(o3);
    assert_eq!(am.at(HOST, like(4000, 4)).len(), 4);
    assert_eq!(am.at(ANYWHERE, like(6000, 3).priority(2)), NONE);
    assert_eq!(am.at(HOST, like(6000, 3).priority(2)), [[o7]]);
}

#[test]
fn am_4_a_host_implies_its_rack() {
    let mut am = Am::new();
    let [request] = am.add([anywhere(1024, 2).host(HOST)]);
    for location in [HOST, RACK] {
        assert_eq!(am.at(location, anywhere(1024, 2)), [[request]]);
    }
    am.withdraw(request);
    assert_eq!(am.at(RACK, anywhere(1024, 2)), NONE);
}

#[test]
fn am_5_the_table_is_empty_after_a_full_cycle() {
    let mut am = Am::new();
    let like = || anywhere(1024, 1);
    let second = || anywhere(1024, 1).priority(2);
    let [r1, r2, r3] = am.add([on_host(1024, 1), on_host(1024, 1), second()]);
    assert_eq!(am.counts(), [2, 2, 2, 1]);
    for location in [HOST, RACK, ANYWHERE] {
        assert_eq!(am.at(location, like()), [[r1, r2]]);
    }
    assert_eq!(am.at(RACK, second()), NONE);
    assert_eq!(am.at(ANYWHERE, second()), [[r3]]);
    am.withdraw(r3);
    assert_eq!(am.at(HOST, like()), [[r1, r2]]);
    am.withdraw(r2);
    assert_eq!([am.at(HOST, like()), am.at(RACK, like())], [[[r1]], [[r1]]]);
    am.withdraw(r1);
    assert!(am.at(HOST, like()).is_empty() && !am.has_requests());

    let tickets = am.add([on_host(1024, 1), second()]);
    for container in [am.granted(), am.granted()] {
        let own = tickets[container.priority() as usize - 1];
        assert_eq!(
            am.at(ANYWHERE, Request::new(container.size().clone()).priority(container.priority())),
            [[own]]
        );
        am.withdraw(own);
        am.release(container.id());
    }
    am.allocate();
    assert!(!am.has_requests() && !am.has_unread_grant());
}

#[test]
fn am_6_a_profile_fills_in_the_size() {
    let mut am = Am::new();
    let [p1, p2, _] = am.add(["minimum", "default", "maximum"].map(|name| on_host(0, 0).profile(name)));
    let sized = |name| on_host(2048, 1).profile(name);
    let [_, p5, _, p7] = am.add([
        sized("minimum"),
        sized("default").priority(2),
        sized("default"),
        on_host(0, 0).profile("http"),
    ]);

    assert_eq!(am.at(HOST, anywhere(0, 0).profile("minimum")), [[p1]]);
    am.withdraw(p1);
    assert_eq!(am.at(HOST, anywhere(0, 0).profile("default")), [[p2, p7]]);
    am.withdraw(p5);
    assert_eq!(am.at(HOST, anywhere(8192, 8)).len(), 3);
    assert_eq!(am.at(HOST, anywhere(2048, 1)).len(), 1);
}
