//! A busy cluster, driven as the RM drives its scheduler.
//!
//! In each queue, one user has a quarter of it and waits at the user limit for more. Four others stay
//! below theirs, and it is their containers that turn over.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use model::calls::Allocate;
use model::link::ReportedContainer;
use model::records::{
    ApplicationId, Ask, AttemptId, Completion, Container, ExitStatus, NodeId, NodeState, Now, Resources,
    Submission,
};
use scheduler::{NodeSpec, QueueSource, Scheduler, SchedulerState, Timers, User};

pub(crate) const GRANTS_PER_TURN: usize = 2 * SIZES_GIB.len();

const SIZES_GIB: [usize; 4] = [1, 2, 3, 5];
const NODE_GIB: usize = 64;
const LEAVES_PER_PARENT: usize = 10;
const MODEST_USERS: usize = 4;
const USER_LIMIT_PERCENT: usize = 25;
const TIMERS: Timers =
    Timers { heartbeat: Duration::from_secs(1), allocation_expiry: Duration::from_secs(600) };
const NOW: Now = Now { wall: 1_000_000, elapsed: Duration::ZERO };

#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) nodes: usize,
    /// At least four for each queue, besides those that wait.
    pub(crate) applications: usize,
    /// A multiple of ten.
    pub(crate) queues: usize,
    pub(crate) waiting_asks: usize,
    pub(crate) full_percent: usize,
}

pub(crate) struct Cluster {
    scheduler: Scheduler,
    /// Each with its containers, oldest first. They take turns.
    applications: VecDeque<(AttemptId, VecDeque<Container>)>,
    containers: usize,
    last_application: i32,
    last_request: i64,
}

impl Cluster {
    pub(crate) fn new(shape: Shape) -> Self {
        let mut scheduler = Scheduler::rebuild(SchedulerState::default(), TIMERS, NOW);
        scheduler.configure(Arc::new(queues(shape.queues))).unwrap();
        let mut cluster = Self {
            scheduler,
            applications: VecDeque::new(),
            containers: 0,
            last_application: 0,
            last_request: 0,
        };
        for number in 0..shape.nodes {
            cluster.add_node(number);
        }
        cluster.run_pass();

        let gib = shape.nodes * NODE_GIB;
        for queue in 0..shape.queues {
            let greedy = cluster.submit(queue, "greedy");
            let allowed = gib / shape.queues * USER_LIMIT_PERCENT / 100 / 2;
            let waiting = vec![(2, 1); shape.waiting_asks / shape.queues];
            let granted = cluster.ask(greedy, &[&[(2, allowed)], &waiting[..]].concat()).len();
            assert!(granted.abs_diff(allowed) <= 1, "the user limit allowed {granted}, not {allowed}");
            cluster.containers += granted;
        }
        let modest_gib = gib * (shape.full_percent - USER_LIMIT_PERCENT) / 100;
        let sets = modest_gib / SIZES_GIB.iter().sum::<usize>();
        for index in 0..shape.applications {
            let attempt =
                cluster.submit(index % shape.queues, &format!("user{}", index / shape.queues % MODEST_USERS));
            let count = (sets + index) / shape.applications;
            let held = cluster.ask(attempt, &SIZES_GIB.map(|size| (size, count)));
            assert_eq!(held.len(), count * SIZES_GIB.len());
            cluster.containers += held.len();
            cluster.applications.push_back((attempt, held.into()));
        }
        cluster
    }

    pub(crate) fn containers(&self) -> usize {
        self.containers
    }

    pub(crate) fn turn_over(&mut self) {
        let (attempt, mut held) = self.applications.pop_front().unwrap();
        let granted = self.ask(attempt, &SIZES_GIB.map(|size| (size, GRANTS_PER_TURN / SIZES_GIB.len())));
        assert_eq!(granted.len(), GRANTS_PER_TURN);
        for container in granted {
            let oldest = held.iter().position(|old| old.size == container.size);
            held.push_back(container);
            let Container { id, node, .. } = held.remove(oldest.unwrap_or(held.len() - 1)).unwrap();
            self.scheduler.finish(&node, Completion::new(id, ExitStatus::SUCCESS, ""));
        }
        self.run_pass();
        self.applications.push_back((attempt, held));
    }

    pub(crate) fn pass_node_through(&mut self) {
        let id = self.add_node(usize::MAX);
        self.run_pass();
        self.scheduler.retire_node(&id, NodeState::Lost);
        self.run_pass();
    }

    pub(crate) fn pass_application_through(&mut self) {
        let attempt = self.submit(0, "user0");
        assert_eq!(self.ask(attempt, &[(1, 1)]).len(), 1);
        self.scheduler.remove_application(attempt.application);
        self.run_pass();
    }

    pub(crate) fn successor(&self) -> Scheduler {
        let mut successor = Scheduler::rebuild(self.scheduler.state().clone(), TIMERS, NOW);
        successor.schedule(usize::MAX);
        successor
    }

    fn run_pass(&mut self) {
        self.scheduler.schedule(usize::MAX);
        divan::black_box(self.scheduler.take_plan());
    }

    fn add_node(&mut self, number: usize) -> NodeId {
        let id = NodeId::new(&format!("node{number}"), 1);
        let capacity = Resources::new(NODE_GIB as i64 * 1024, NODE_GIB as i64);
        let spec =
            NodeSpec { rack: format!("/rack{}", number / 40), capacity, queue_limit: 0, only_users: None };
        self.scheduler.set_node(&id, &spec).unwrap();
        id
    }

    fn submit(&mut self, queue: usize, user: &str) -> AttemptId {
        self.last_application += 1;
        let id = ApplicationId::new(1, self.last_application);
        let submission = Submission { queue: format!("q{queue}"), unmanaged: true, ..Submission::new(id) };
        let admission = self
            .scheduler
            .check_submission(&submission, &User { name: user.into(), groups: Vec::new() })
            .unwrap();
        self.scheduler.add_application(&admission).unwrap();
        self.scheduler.start_attempt(id.attempt(1), &[]);
        self.run_pass();
        id.attempt(1)
    }

    /// Each row is a size in GiB and a count. What is granted at once is started.
    fn ask(&mut self, attempt: AttemptId, rows: &[(usize, usize)]) -> Vec<Container> {
        let mut asks = Vec::with_capacity(rows.len());
        for &(gib, count) in rows {
            self.last_request += 1;
            let size = Resources::new(gib as i64 * 1024, 1);
            asks.push(Ask { request_id: self.last_request, ..Ask::anywhere(1, size, count as u32) });
        }
        let call = Allocate { asks, ..Allocate::default() };
        self.scheduler.change(attempt, &call).unwrap();
        self.run_pass();
        let deliveries = std::iter::repeat_with(|| self.scheduler.deliver(attempt).granted);
        let granted: Vec<_> = deliveries.take_while(|granted| !granted.is_empty()).flatten().collect();
        for &Container { id, ref node, ref size, version, execution, .. } in &granted {
            self.scheduler.reconcile_containers(
                node,
                &[ReportedContainer { id, version, size: size.clone(), execution }],
                false,
            );
        }
        granted
    }
}

fn queues(count: usize) -> QueueSource {
    let names = |letter, numbers: std::ops::Range<usize>| {
        numbers.map(|number| format!("{letter}{number}")).collect::<Vec<_>>().join(",")
    };
    let calculator = "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator";
    let mut keys = vec![
        ("resource-calculator".to_owned(), calculator.to_owned()),
        ("maximum-applications".to_owned(), "1000000".to_owned()),
        ("root.queues".to_owned(), names('p', 0..count / LEAVES_PER_PARENT)),
    ];
    for parent in 0..count / LEAVES_PER_PARENT {
        let leaves = parent * LEAVES_PER_PARENT..(parent + 1) * LEAVES_PER_PARENT;
        keys.push((format!("root.p{parent}.capacity"), "1w".to_owned()));
        keys.push((format!("root.p{parent}.queues"), names('q', leaves.clone())));
        for leaf in leaves.map(|leaf| format!("root.p{parent}.q{leaf}")) {
            keys.push((format!("{leaf}.capacity"), "1w".to_owned()));
            keys.push((format!("{leaf}.user-limit-factor"), (USER_LIMIT_PERCENT as f64 / 100.0).to_string()));
        }
    }
    QueueSource::from_pairs(keys)
}
