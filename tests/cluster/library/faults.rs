//! Updates and opportunistic containers, when things go wrong.

use am_client::{ExitStatus, Resources, Update};
use model::calls::GetNodes;

use super::{Am, anywhere};
use crate::harness::{Cluster, assert_contains, block_on, wait_until};
use crate::rest::Web;

impl Am {
    /// The memory that is charged to the application, which must be what its queue and its node are charged too.
    #[track_caller]
    fn charged_mb(&self) -> i64 {
        let used = block_on(self.client.report(self.id)).unwrap().usage.used;
        assert_eq!(self.cluster.call(&GetNodes { states: [].into() })[0].used, used);
        assert_eq!(self.cluster.queue_use("default"), used);
        used.memory_mb
    }
}

#[test]
fn ff_4_opportunistic_containers_are_counted_down_once() {
    let mut am = Am::on(Cluster::builder().managers(3).start());
    let gate = am.cluster.gate("finish");
    let [released, finished] = [(); 2].map(|()| am.run(&anywhere(128, 1).opportunistic(), &gate));
    let agent = Web::at(format!("{}/ws/v1/node", am.cluster.nodes()[0].web()));
    let count_on_agent = || {
        let listing = agent.get("/containers");
        let containers = listing["containers"]["container"].as_array().into_iter().flatten();
        containers.filter(|container| container["executionType"] == "OPPORTUNISTIC").count()
    };
    let count = |am: &Am| {
        let count = block_on(am.client.report(am.id)).unwrap().usage.used_containers;
        // The manager counts a released container down before the agent has stopped it.
        wait_until("the agent to run as many containers", || count_on_agent() as i32 == count);
        count
    };
    am.cluster.kill_leader();
    assert_eq!(count(&am), 2);
    am.release(released.id());
    am.completed(&released);
    assert_eq!(count(&am), 1);
    am.release(released.id());
    am.stays_quiet(2);
    assert_eq!(count(&am), 1);
    am.cluster.write("finish", "");
    assert_eq!(am.completed(&finished).exit, ExitStatus::SUCCESS);
    assert_eq!((count(&am), am.charged_mb()), (0, 0));
}

#[test]
fn ff_13_an_increase_without_headroom_waits_and_is_taken_back_if_unused() {
    let expiry = "yarn.resourcemanager.rm.container-allocation.expiry-interval-ms";
    let mut am = Am::on(Cluster::builder().node_size(4096, 8).set(expiry, 5000).start());
    let gate = am.cluster.gate("finish");
    let growing = am.run(&anywhere(2048, 1), "sleep 1000");
    let other = am.run(&anywhere(2048, 1), &gate);
    am.update(&growing, Update::Increase(Resources::new(3072, 1))).unwrap();
    am.stays_quiet(2);
    let diagnostics = |am: &Am| block_on(am.client.report(am.id)).unwrap().diagnostics;
    wait_until("a reason", || !diagnostics(&am).is_empty());
    assert_contains(&diagnostics(&am), &["Waiting: "]);
    assert_eq!(am.charged_mb(), 4096);

    am.cluster.write("finish", "");
    am.completed(&other);
    assert_eq!(am.updated().size().memory_mb, 3072);
    assert_eq!(am.updated().size().memory_mb, 2048);
    assert_eq!(am.charged_mb(), 2048);
    am.status_when(&growing, |status| status.size.memory_mb == 2048 && status.exit == ExitStatus::INVALID);
}

#[test]
fn an_increase_that_waits_through_a_failover_is_granted_once() {
    let mut am = Am::on(Cluster::builder().managers(3).node_size(2048, 8).start());
    let [growing, other] = [(); 2].map(|()| am.run(&anywhere(1024, 1), "sleep 1000"));
    am.update(&growing, Update::Increase(Resources::new(2048, 1))).unwrap();
    am.stays_quiet(1);
    am.cluster.kill_leader();
    block_on(am.nodes().stop(&other)).unwrap();
    assert_eq!(am.completed(&other).exit, ExitStatus::KILLED_BY_MASTER);
    let grown = am.updated();
    block_on(am.nodes().update(&grown)).unwrap();
    am.stays_quiet(3);
    assert_eq!((grown.version(), am.charged_mb()), (1, 2048));
}
