//! For tests: compares the live actors with those that a new leader would rebuild.

use std::sync::Arc;

use actix::{Addr, Context, Handler, Recipient};

use super::actor::Shell;
use super::actors::Actors;
use crate::machine::Machine;
use crate::state::ClusterState;

struct Compare(Arc<ClusterState>);

impl actix::Message for Compare {
    type Result = ();
}

impl<M: Machine> Handler<Compare> for Shell<M> {
    type Result = ();

    fn handle(&mut self, Compare(state): Compare, _: &mut Context<Self>) {
        assert!(
            self.machine.agrees_with(&state),
            "the actor {:?} differs from the log",
            self.machine.address()
        );
    }
}

fn recipients<'a, M: Machine>(
    actors: impl IntoIterator<Item = &'a Addr<Shell<M>>>,
) -> Vec<Recipient<Compare>> {
    actors.into_iter().map(|actor| actor.clone().recipient()).collect()
}

impl Actors {
    /// `state` must hold everything that the actors have decided.
    pub(super) async fn assert_equal_to(&self, state: Arc<ClusterState>) {
        let groups = {
            let all = self.0.borrow();
            let singles =
                [recipients([&all.catalog]), recipients([&all.roster]), recipients([&all.scheduler])]
                    .concat();
            [
                singles,
                recipients(all.applications.values()),
                recipients(all.attempts.values()),
                recipients(all.nodes.values()),
            ]
        };
        let applications = state.applications.values().filter(|record| !record.phase.has_ended()).count();
        let attempts = state.attempts.values().filter(|record| !record.state.has_ended()).count();
        let counts = groups.each_ref().map(Vec::len);
        assert_eq!(
            counts[1..],
            [applications, attempts, state.nodes.len()],
            "the set of actors differs from the log"
        );
        for actor in groups.concat() {
            actor.send(Compare(state.clone())).await.expect("the actor has not panicked");
        }
    }
}
