//! The whole scheduler, on ten nodes of 10 GiB.

use std::sync::Arc;
use std::time::Duration;

use model::calls::Allocate;
use model::records::{ApplicationId, Ask, NodeId, NodeState, Now, Submission};

use super::*;
use crate::{NodeSpec, Notice, Scheduler, SchedulerState, Timers, User};

const TIMERS: Timers = Timers { heartbeat: Duration::from_secs(1), allocation_expiry: Duration::MAX };
const UNRESERVED: &str = "dedicated-default";

struct Cluster {
    scheduler: Scheduler,
    /// What a follower has.
    replica: SchedulerState,
    notices: Vec<Notice>,
    elapsed: Duration,
    applications: i32,
}

fn ann() -> User {
    User { name: "ann".into(), groups: Vec::new() }
}

fn node(number: u16) -> NodeId {
    NodeId::new("host", number)
}

impl Cluster {
    fn with(keys: &[(&str, &str)]) -> Self {
        let scheduler =
            Scheduler::rebuild(SchedulerState::default(), TIMERS, Now { wall: T, ..Now::default() });
        let mut cluster = Self {
            scheduler,
            replica: SchedulerState::default(),
            notices: Vec::new(),
            elapsed: Duration::ZERO,
            applications: 0,
        };
        cluster.scheduler.configure(Arc::new(source(keys))).unwrap();
        for number in 1..=10 {
            cluster.add_node(number);
        }
        cluster
    }

    fn add_node(&mut self, number: u16) {
        let spec = NodeSpec {
            rack: "/rack".into(),
            capacity: Resources::new(10_240, 10),
            only_users: None,
            queue_limit: 0,
        };
        self.scheduler.set_node(&node(number), &spec).unwrap();
        self.settle();
    }

    fn now(&self) -> Now {
        Now { wall: T + self.elapsed.as_millis() as i64, elapsed: self.elapsed }
    }

    fn settle(&mut self) {
        self.run_until(self.elapsed.as_secs());
    }

    /// Wakes the scheduler only when it asks to be.
    fn run_until(&mut self, second: u64) {
        let end = Duration::from_secs(second);
        while let Some(wake) = self.scheduler.next_wake().filter(|wake| *wake <= end) {
            self.elapsed = self.elapsed.max(wake);
            self.scheduler.advance(self.now());
            self.scheduler.schedule(1000);
            self.scheduler.audit().unwrap();
        }
        self.scheduler.audit().unwrap();
        self.elapsed = end;
        self.scheduler.advance(self.now());
        let plan = self.scheduler.take_plan();
        for decision in &plan.decisions {
            self.replica.apply(decision);
        }
        self.notices.extend(plan.notices);
        assert_eq!(&self.replica, self.scheduler.state());
    }

    fn fail_over(&mut self) {
        self.scheduler = Scheduler::rebuild(self.replica.clone(), TIMERS, self.now());
    }

    fn reserve(&mut self, definition: ReservationDefinition) -> ReservationId {
        let id = self.scheduler.new_reservation(7, &ann()).unwrap();
        self.scheduler
            .submit_reservation(&SubmitReservation { id, queue: PLAN.into(), definition }, &ann())
            .unwrap();
        self.settle();
        id
    }

    /// An application that asks for so many containers of 1 GiB.
    fn start(
        &mut self,
        queue: &str,
        reservation: Option<ReservationId>,
        count: u32,
    ) -> Result<ApplicationId, String> {
        self.applications += 1;
        let id = ApplicationId::new(7, self.applications);
        let submission =
            Submission { unmanaged: true, queue: queue.into(), reservation, ..Submission::new(id) };
        self.scheduler.add_application(&self.scheduler.check_submission(&submission, &ann()).unwrap())?;
        self.scheduler.start_attempt(id.attempt(1), &[]);
        let asks = vec![Ask::anywhere(1, Resources::new(1024, 1), count)];
        self.scheduler.change(id.attempt(1), &Allocate { asks, ..Allocate::default() }).unwrap();
        self.settle();
        self.scheduler.deliver(id.attempt(1));
        Ok(id)
    }

    /// A queue's guarantee and its use, in GiB.
    fn gib(&self, queue: impl ToString) -> Option<(i64, i64)> {
        let share = &self.scheduler.queue_info(&queue.to_string(), false, false)?.partitions[""];
        Some((share.guaranteed.memory_mb / 1024, share.used.memory_mb / 1024))
    }
}

#[test]
fn leaves_come_and_go_with_no_event_but_time() {
    let mut cluster = Cluster::with(&[]);
    let id = cluster.reserve(every(100, block(80, 30, 40)));
    for start in [30, 130] {
        cluster.run_until(start - 2);
        let early = cluster.start("dedicated", Some(id), 1).unwrap_err();
        assert!(early.contains("not currently active: it starts in 2 s"), "{early}");
        cluster.run_until(start);
        let elsewhere = cluster.start("default", Some(id), 1).unwrap_err();
        assert!(elsewhere.contains("belongs to queue root.dedicated"), "{elsewhere}");
        let application = cluster.start("dedicated", Some(id), 5).unwrap();
        assert_eq!([cluster.gib(id), cluster.gib(UNRESERVED)], [Some((80, 5)), Some((0, 0))]);
        cluster.run_until(start + 10);
        assert_eq!([cluster.gib(id), cluster.gib(UNRESERVED)], [None, Some((80, 5))]);
        cluster.scheduler.remove_application(application);
    }
}

#[test]
fn work_in_either_leaf_may_grow_to_the_whole_plan() {
    for (reserved, is_inside) in [(1, true), (80, false)] {
        let mut cluster = Cluster::with(&[("root.dedicated.maximum-capacity", "80")]);
        let id = cluster.reserve(block(reserved, 0, 60));
        cluster.start(PLAN, is_inside.then_some(id), 100).unwrap();
        assert_eq!(cluster.gib(PLAN), Some((80, 80)));
    }
}

#[test]
fn a_reservation_gets_all_its_room_back_after_one_grace_period_whatever_the_switch_says() {
    let observe_only = "yarn.resourcemanager.monitor.capacity.preemption.observe_only";
    for (is_on, only_observes) in [("true", "false"), ("false", "false"), ("true", "true")] {
        // The second borrower is within the margin that preemption otherwise ignores.
        for (borrower, reserved) in [("default", 80), (PLAN, 2)] {
            let mut cluster = Cluster::with(&[
                ("yarn.resourcemanager.scheduler.monitor.enable", is_on),
                (observe_only, only_observes),
                ("root.default.user-limit-factor", "10"),
                ("root.dedicated.maximum-capacity", "80"),
            ]);
            cluster.start(borrower, None, 100).unwrap();
            let id = cluster.reserve(block(reserved, 0, 600));
            cluster.start(PLAN, Some(id), reserved as u32).unwrap();
            assert_eq!(cluster.gib(id), Some((reserved.into(), 0)));
            cluster.run_until(18);
            assert_eq!(cluster.gib(id), Some((reserved.into(), reserved.into())), "from {borrower}");
        }
    }
}

#[test]
fn with_preemption_off_no_more_is_taken_than_a_reservation_holds() {
    for (is_deleted, taken) in [(false, 10), (true, 0)] {
        let mut cluster = Cluster::with(&[("root.default.user-limit-factor", "10")]);
        cluster.start("default", None, 100).unwrap();
        let id = cluster.reserve(block(10, 0, 600));
        cluster.start(PLAN, None, 50).unwrap();
        cluster.start(PLAN, Some(id), 50).unwrap();
        cluster.run_until(10);
        if is_deleted {
            cluster.scheduler.delete_reservation(id, &ann()).unwrap();
        }
        cluster.run_until(100);
        assert_eq!([cluster.gib("default"), cluster.gib(PLAN)], [Some((10, 100 - taken)), Some((80, taken))]);
    }
}

#[test]
fn a_new_leader_restores_active_leaves_and_closes_those_that_ended_meanwhile() {
    let mut cluster = Cluster::with(&[("root.dedicated.reservation-move-on-expiry", "false")]);
    let short = cluster.reserve(block(10, 0, 10));
    let long = cluster.reserve(block(20, 0, 100));
    let application = cluster.start(PLAN, Some(short), 3).unwrap();
    cluster.elapsed = Duration::from_secs(50);
    cluster.fail_over();
    cluster.start(PLAN, Some(long), 4).unwrap();
    assert_eq!([cluster.gib(short), cluster.gib(long)], [None, Some((20, 4))]);
    let evicted =
        |notice: &Notice| matches!(notice, Notice::Evicted { application: id, .. } if *id == application);
    assert!(cluster.notices.iter().any(evicted));
}

#[test]
fn a_reservation_outlasts_a_shortage_and_the_older_one_comes_first() {
    let mut cluster = Cluster::with(&[]);
    let ids = [cluster.reserve(block(40, 0, 600)), cluster.reserve(block(40, 0, 600))];
    let daily = cluster.reserve(every(86_400, block(80, 36_000, 36_600)));
    let short = |cluster: &Cluster, without: &[NodeId]| {
        cluster.scheduler.short_reservations(&without.iter().cloned().collect(), &ann())
    };
    assert_eq!(short(&cluster, &[]), []);
    assert_eq!(short(&cluster, &[node(1)]), [ids[1], daily]);

    cluster.scheduler.retire_node(&node(1), NodeState::Lost);
    cluster.run_until(100);
    let notices = cluster.notices.iter().filter(|notice| matches!(notice, Notice::ReservationShort { .. }));
    assert_eq!(notices.count(), 1);
    cluster.fail_over();
    cluster.run_until(200);
    assert_eq!(ids.map(|id| cluster.gib(id)), [Some((40, 0)), Some((32, 0))]);
    assert_eq!(short(&cluster, &[]), [ids[1], daily]);

    cluster.add_node(1);
    assert_eq!(ids.map(|id| cluster.gib(id)), [Some((40, 0)); 2]);
    assert_eq!(short(&cluster, &[]), []);
}

#[test]
fn a_refresh_keeps_reservations_and_may_not_take_their_plan() {
    let mut cluster = Cluster::with(&[]);
    let id = cluster.reserve(block(10, 0, 60));
    let plain = Arc::new(source(&[("root.dedicated.reservable", "false")]));
    assert!(describe(&cluster.scheduler.configure(plain.clone()).unwrap_err()).contains(&id.to_string()));
    let application = cluster.start(PLAN, Some(id), 3).unwrap();
    cluster.scheduler.configure(Arc::new(source(&[("root.dedicated.priority", "1")]))).unwrap();
    assert_eq!(cluster.gib(id), Some((10, 3)));
    cluster.scheduler.remove_application(application);
    cluster.run_until(60);
    cluster.scheduler.configure(plain).unwrap();
    cluster.settle();
    assert!(cluster.replica.calendar.is_empty() && cluster.scheduler.next_wake().is_none());
}
