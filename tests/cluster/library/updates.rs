//! Resizing, promoting and demoting running containers.

use std::sync::Arc;

use am_client::ExecutionType::{Guaranteed, Opportunistic};
use am_client::{Container, Event, ExecutionType, Resources, Update, UpdateFault};

use super::{AUTO_UPDATE, Am, anywhere, fixture, shared};
use crate::harness::{assert_contains, block_on};

const SLEEP: &str = "sleep 1000";

/// Runs a case with the AM passing each token to the node, and again with the RM doing that.
fn both_ways(case: impl Fn(&mut Am, &dyn Fn(&Am, &Container))) {
    case(&mut Am::on(shared()), &|am, container| block_on(am.nodes().update(container)).unwrap());
    case(&mut Am::on(Arc::new(fixture().set(AUTO_UPDATE, true).start())), &|_, _| {});
}

impl Am {
    #[track_caller]
    fn switch(
        &mut self,
        container: &Container,
        to: ExecutionType,
        pass_on: &dyn Fn(&Am, &Container),
    ) -> Container {
        let next = self.change(container, if to == Guaranteed { Update::Promote } else { Update::Demote });
        assert_eq!((next.execution(), next.size()), (to, container.size()));
        pass_on(self, &next);
        self.status_when(&next, |status| status.execution == to);
        self.stays_quiet(1);
        next
    }
}

#[test]
fn am_15_the_newest_resize_of_each_container_is_sent() {
    both_ways(|am, pass_on| {
        let size = |memory_mb| Resources::new(memory_mb, 1);
        let held =
            |am: &Am| am.pending().updates.into_iter().map(|update| update.size.unwrap()).collect::<Vec<_>>();
        let [c1, c2, c3] = [(); 3].map(|()| am.run(&anywhere(1024, 1), SLEEP));
        am.update(&c1, Update::Increase(size(2048))).unwrap();
        am.update(&c1, Update::Increase(size(4096))).unwrap();
        assert_eq!(held(am), [size(4096)]);
        am.update(&c1, Update::Decrease(size(512))).unwrap();
        assert_eq!(held(am), [size(512)]);
        am.update(&c3, Update::Increase(size(2048))).unwrap();
        assert_eq!(am.pending().unconfirmed_updates, 2);
        am.release(c3.id());
        assert_eq!(am.pending().unconfirmed_updates, 1);

        let smaller = am.updated();
        assert_eq!((smaller.id(), smaller.size()), (c1.id(), &size(512)));
        am.status_when(&c1, |status| status.size == size(512));
        let larger = am.change(&c2, Update::Increase(size(2048)));
        pass_on(am, &larger);
        am.status_when(&c2, |status| status.size == size(2048));
        am.completed(&c3);
        am.stays_quiet(1);
        assert_eq!(am.pending().unconfirmed_updates, 0);
    });
}

#[test]
fn am_16_promotion() {
    both_ways(|am, pass_on| {
        let container = am.run(&anywhere(1024, 1).priority(2).opportunistic(), SLEEP);
        assert_eq!(container.execution(), Opportunistic);
        let promoted = am.switch(&container, Guaranteed, pass_on);
        let refusal = am.update(&promoted, Update::Promote).unwrap_err().to_string();
        assert_contains(&refusal, &["target should be GUARANTEED and original should be OPPORTUNISTIC"]);
    });
}

#[test]
fn am_17_demotion() {
    both_ways(|am, pass_on| {
        let container = am.run(&anywhere(1024, 1).priority(2), SLEEP);
        let demoted = am.switch(&container, Opportunistic, pass_on);
        let refusal = am.update(&demoted, Update::Demote).unwrap_err().to_string();
        assert_contains(&refusal, &["target should be OPPORTUNISTIC and original should be GUARANTEED"]);
    });
}

#[test]
fn am_18_promotion_then_demotion() {
    both_ways(|am, pass_on| {
        let container = am.run(&anywhere(512, 1).priority(2).opportunistic(), SLEEP);
        let promoted = am.switch(&container, Guaranteed, pass_on);
        am.switch(&promoted, Opportunistic, pass_on);
    });
}

#[test]
fn a_bad_update_is_an_event_and_fails_no_call() {
    let mut am = Am::new();
    let stale = am.run(&anywhere(1024, 1), SLEEP);
    let present = am.change(&stale, Update::Decrease(Resources::new(512, 1)));
    for (container, memory_mb, expected) in
        [(&stale, 2048, UpdateFault::IncorrectVersion), (&present, 9000, UpdateFault::OutsideAllowedRange)]
    {
        am.update(container, Update::Increase(Resources::new(memory_mb, 1))).unwrap();
        let fault =
            am.next(|event| if let Event::UpdateRefused(error) = event { Some(error.fault) } else { None });
        assert_eq!(fault, expected);
    }
}
