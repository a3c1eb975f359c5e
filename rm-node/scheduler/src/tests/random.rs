//! Random trees and random events. `World::step` audits after each one.
//!
//! A failure names its seed, and `HEDDLE_SEEDS=FROM..TO` runs other seeds than the usual ones.

use std::collections::BTreeMap;
use std::ops::Range;

use fastrand::Rng;

use super::updates::{opportunistic, request};
use super::*;

const SEEDS: Range<u64> = 0..24;
const STEPS: usize = 250;

const LEAVES: [&str; 4] = ["a1", "a2", "b", "root.c.made"];
const PARTITIONS: [&str; 3] = ["", "x", "s"];

struct Trial {
    world: World,
    rng: Rng,
    attempts: Vec<AttemptId>,
    /// Every container that a master has received, and whether it has ended.
    acquired: BTreeMap<ContainerId, bool>,
}

fn pick<T: Clone>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())].clone()
}

/// The shape is fixed, so that any tree may follow any other. All else varies.
fn random_queues(rng: &mut Rng) -> String {
    let mut lines = vec![
        format!(
            ". queues=a,b,c x:100 s:100;  a queues=a1,a2;  c auto-queue-creation-v2.enabled=true;  {LABELS};  {PRIORITIES};  {OPPORTUNISTIC}"
        ),
        "! yarn.resourcemanager.monitor.capacity.preemption.max_wait_before_kill=4000".to_owned(),
    ];
    for queue in ["a", "a.a1", "a.a2", "b", "c"] {
        let mut share = || format!("{}w/{}", rng.u32(1..5), pick(rng, &[100, 100, 70, 40]));
        lines.push(format!("{queue} {} x:{} s:{}", share(), share(), share()));
    }
    for leaf in ["a.a1", "a.a2", "b"] {
        for (key, values) in [
            ("user-limit-factor", &["1", "3", "-1"][..]),
            ("minimum-user-limit-percent", &["100", "50", "20"]),
            ("maximum-am-resource-percent", &["0.1", "0.5", "1"]),
            ("ordering-policy", &["fifo", "fair"]),
            ("max-parallel-apps", &["2", "100", "100"]),
            ("user-settings.u.weight", &["1", "0.5"]),
        ] {
            lines.push(format!("{leaf} {key}={}", pick(rng, values)));
        }
    }
    let switches = [
        DOMINANT,
        PREEMPTION,
        "! yarn.resourcemanager.monitor.capacity.preemption.intra-queue-preemption.enabled=true",
        "! yarn.resourcemanager.auto-update.containers=true",
        "! rack-locality-additional-delay=1",
        ". ordering-policy=priority-utilization;  b priority=1",
    ];
    lines.extend(switches.into_iter().filter(|_| rng.bool()).map(str::to_owned));
    lines.join("\n")
}

impl Trial {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut world = World::new(&[&random_queues(&mut rng)]);
        world.add_labels(&["x"], true);
        world.add_labels(&["s"], false);
        let mut trial = Self { world, rng, attempts: Vec::new(), acquired: BTreeMap::new() };
        for _ in 0..5 {
            trial.add_node();
        }
        trial
    }

    fn host(&mut self) -> String {
        format!("h{}", self.rng.u32(0..6))
    }

    fn size(&mut self) -> Resources {
        Resources::new(1024 * pick(&mut self.rng, &[1, 1, 1, 2, 2, 3, 6]), self.rng.i64(1..3))
    }

    fn add_node(&mut self) {
        let host = self.host();
        let capacity = Resources::new(1024 * self.rng.i64(2..10), self.rng.i64(2..10));
        self.world.add_node_in(pick(&mut self.rng, &["/r", "/s"]), &host, capacity);
    }

    fn submit(&mut self) {
        let submission = Submission {
            unmanaged: self.rng.bool(),
            master_size: Some(gib(1)),
            priority: Some(self.rng.i32(0..3)),
            tags: (self.rng.u32(..4) == 0).then(|| GANG_TAG.to_owned()).into_iter().collect(),
            keep_containers: true,
            ..self.world.submission(pick(&mut self.rng, &LEAVES))
        };
        self.attempts.extend(self.world.try_submit(pick(&mut self.rng, &["u", "v", "w"]), &submission));
    }

    fn asks(&mut self) -> Vec<Ask> {
        let ask =
            Ask::anywhere(self.rng.i32(0..3), self.size(), pick(&mut self.rng, &[0, 1, 1, 2, 3, 5, 30]));
        match self.rng.u32(..8) {
            0 => vec![opportunistic(ask.count)],
            1 => vec![Ask { label: Some(pick(&mut self.rng, &PARTITIONS).to_owned()), ..ask }],
            2 => {
                let wider = Ask { relax_locality: self.rng.bool(), ..ask.clone() };
                vec![at(&self.host(), &ask), at("/r", &wider), wider]
            }
            _ => vec![ask],
        }
    }

    fn act_on_cluster(&mut self) {
        let host = self.host();
        match self.rng.u32(..12) {
            0 | 1 => self.add_node(),
            2 => self.world.step(|scheduler| scheduler.retire_node(&node(&host), NodeState::Lost)),
            3 => self.world.step(|scheduler| scheduler.set_accepting(&node(&host), self.rng.u32(..3) > 0)),
            4 => self.world.label(&host, pick(&mut self.rng, &PARTITIONS)),
            5 => drop(self.world.configure(&[&random_queues(&mut self.rng)]).unwrap()),
            6 => self.world.fail_over(),
            _ => self.world.pass_seconds(pick(&mut self.rng, &[1, 1, 4, 8])),
        }
    }

    fn act_on_application(&mut self, index: usize) {
        let attempt = self.attempts[index];
        let owner = user("u");
        let id = attempt.application;
        match self.rng.u32(..20) {
            0 | 1 => self.world.remove(self.attempts.remove(index)),
            2 => {
                self.attempts[index].number += 1;
                self.world.scheduler.end_attempt(attempt, self.rng.bool());
                self.world.step(|scheduler| scheduler.start_attempt(self.attempts[index], &[]));
            }
            3 => drop(
                self.world
                    .step(|scheduler| scheduler.move_application(id, pick(&mut self.rng, &LEAVES), &owner)),
            ),
            4 => drop(self.world.step(|scheduler| scheduler.set_priority(id, self.rng.i32(0..3), &owner))),
            5 => {
                let blacklist = BlacklistChange {
                    additions: vec![self.host()],
                    removals: vec![self.host(), self.host()],
                };
                self.world.call(attempt, Allocate { blacklist, ..Allocate::default() }).unwrap();
            }
            6..=11 => {
                let granted = self.world.granted(attempt);
                for container in granted {
                    assert_eq!(self.acquired.insert(container.id, false), None, "granted twice");
                }
            }
            _ => {
                let asks = self.asks();
                if let Err(refusal) = self.world.call(attempt, Allocate { asks, ..Allocate::default() }) {
                    assert_says(&refusal.message, "can never fit");
                }
            }
        }
    }

    fn act_on_container(&mut self, attempt: AttemptId) {
        let live = self
            .world
            .replica
            .containers_of(attempt.application)
            .filter(|live| live.acquired && !live.is_master);
        let Some(container) = self.rng.choice(live.map(|live| live.container).collect::<Vec<_>>()) else {
            return;
        };
        let call = match self.rng.u32(..8) {
            0 | 1 => return self.world.finish(&container),
            2 | 3 => return self.world.report(&container),
            4 => Allocate { releases: vec![container.id], ..Allocate::default() },
            _ => {
                let update = request(&container, pick(&mut self.rng, UpdateKind::ALL), Some(self.size()));
                Allocate { updates: vec![update], ..Allocate::default() }
            }
        };
        self.world.call(attempt, call).unwrap();
    }

    fn act(&mut self) {
        let index = self.rng.choice(0..self.attempts.len());
        match (self.rng.u32(..20), index) {
            (0..=3, _) => self.act_on_cluster(),
            (4..=12, Some(index)) => self.act_on_application(index),
            (13..=17, Some(index)) => self.act_on_container(self.attempts[index]),
            _ if self.attempts.len() < 8 => self.submit(),
            _ => {}
        }
        for notice in self.world.notices.drain(..) {
            match notice {
                Notice::MasterGranted(master) => assert_eq!(self.acquired.insert(master.id, false), None),
                Notice::Ended { container, .. } => {
                    assert_eq!(self.acquired.insert(container.id, true), Some(false))
                }
                _ => {}
            }
        }
    }

    /// With the masters asking for nothing new, preemption has to come to an end.
    fn settle(&mut self) {
        self.world.pass_seconds(200);
        self.world.notices.clear();
        self.world.pass_seconds(20);
        assert_eq!(self.world.ended(), []);
    }
}

#[test]
fn the_index_stays_equal_to_a_rebuilt_one_under_random_events() {
    let chosen = std::env::var("HEDDLE_SEEDS").ok().and_then(|text| {
        let (from, to) = text.split_once("..")?;
        Some(from.parse().ok()?..to.parse().ok()?)
    });
    for seed in chosen.unwrap_or(SEEDS) {
        println!("seed {seed}");
        let mut trial = Trial::new(seed);
        for _ in 0..STEPS {
            trial.act();
        }
        trial.settle();
        for attempt in std::mem::take(&mut trial.attempts) {
            trial.world.remove(attempt);
        }
        for label in PARTITIONS {
            let root = trial.world.share("root", label);
            assert_eq!([root.used, root.reserved, root.pending], [Resources::ZERO; 3]);
        }
    }
}
