//! Jobs against a small model of the RM, with failures, losses, kills and restarts of the AM in random order.

use super::*;

const TASKS: u32 = 6;

struct World {
    spec: Spec,
    test: TestJob,
    history: TaskHistory,
    asked: TaskSet,
    /// Each started container, and whether its node has been told to stop it.
    started: BTreeMap<ContainerId, (Container, bool)>,
    grants: i64,
}

impl World {
    fn perform_effects(&mut self) {
        for effect in self.test.effects() {
            let starting = match effect {
                Effect::Start(_, container) => vec![container],
                Effect::StartGang { members, .. } => {
                    assert!(self.started.is_empty() && members.len() == TASKS as usize);
                    members
                }
                other => {
                    match other {
                        Effect::Ask { tasks, .. } => self.asked = tasks,
                        Effect::Stop(container) => self.started.get_mut(&container.id()).unwrap().1 = true,
                        Effect::Note(notes) => self.history.add_notes(&notes),
                        other => panic!("{other:?}"),
                    }
                    continue;
                }
            };
            for container in starting {
                let task = container.task().unwrap();
                assert!(!self.history.succeeded.contains(task) && !self.test.job.kills.stored.contains(task));
                assert!(self.started.values().all(|(other, _)| other.task() != Some(task)));
                self.started.insert(container.id(), (container, false));
            }
        }
        assert!(self.started.len() as u32 <= self.spec.sweep.max_parallel.unwrap_or(TASKS));
    }

    fn grant_all(&mut self) {
        for task in take(&mut self.asked).ranges().flatten() {
            self.grants += 1;
            self.test.job.on_event(Event::Granted(container(self.grants, task)), self.test.now);
        }
    }

    /// Ends a container in the RM's record.
    fn end_one(&mut self, random: &mut fastrand::Rng) -> Option<Completion> {
        let id = random.choice(self.started.keys().copied())?;
        let (container, is_stopped) = self.started.remove(&id)?;
        let exit = match random.u8(..12) {
            0 => ExitStatus::PREEMPTED,
            1 => ExitStatus(1),
            _ if is_stopped => ExitStatus::KILLED_BY_MASTER,
            _ => ExitStatus::SUCCESS,
        };
        let task = container.task()?;
        if exit == ExitStatus::SUCCESS {
            self.history.succeeded.insert(task);
            self.history.failures.remove(&task);
        } else if !exit.is_blameless() {
            *self.history.failures.entry(task).or_default() += 1;
        }
        Some(Completion::new(id, exit, ""))
    }

    fn step(&mut self, random: &mut fastrand::Rng) {
        match random.u8(..60) {
            0 => _ = self.test.job.on_order(TaskOrder::Kill(random.u32(..TASKS)), self.test.now),
            1..5 => {
                if random.bool() {
                    self.end_one(random);
                }
                let survivors: Vec<_> =
                    self.started.values().map(|(container, _)| container.clone()).collect();
                self.test = TestJob::resumed(self.spec.clone(), &self.history, &survivors);
                self.asked = TaskSet::default();
            }
            5..20 => self.grant_all(),
            20..35 => {
                self.test.now += Duration::from_millis(300);
                self.test.job.on_tick(self.test.now);
                self.test.job.on_kills_stored(&self.history.notes.killed);
            }
            _ => {
                if let Some(end) = self.end_one(random) {
                    self.test.job.on_event(Event::Completed(end), self.test.now);
                }
            }
        }
    }
}

#[test]
fn every_job_ends_and_agrees_with_the_record_of_the_manager() {
    for seed in 0..1000 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let spec = spec(TASKS, |spec| {
            spec.gang = random.bool();
            spec.retries = random.u32(..3);
            spec.sweep.max_parallel = (!spec.gang).then(|| random.u32(1..=TASKS));
        });
        let history = TaskHistory::default();
        let test = TestJob::resumed(spec.clone(), &history, &[]);
        let mut world =
            World { spec, test, history, asked: TaskSet::default(), started: BTreeMap::new(), grants: 0 };
        let report = (0..10_000).find_map(|_| {
            world.perform_effects();
            let report = world.test.job.final_report();
            if report.is_none() {
                world.step(random);
            }
            report
        });
        let (status, text) = report.unwrap_or_else(|| panic!("the job of seed {seed} does not end"));
        let TaskHistory { succeeded, failures, notes } = &world.history;
        assert!(world.started.is_empty(), "seed {seed}");
        assert_eq!(status == FinalStatus::Succeeded, succeeded.len() == TASKS, "seed {seed}: {text}");
        let retries = world.spec.retries;
        let has_used_retries = if world.spec.gang {
            notes.gang.retries == retries
        } else {
            failures.values().any(|count| *count > retries)
        };
        assert!(
            status == FinalStatus::Succeeded || has_used_retries || !notes.killed.is_empty(),
            "seed {seed}"
        );
        assert!(
            notes.gang.retries <= retries && failures.values().all(|count| *count <= retries + 1),
            "seed {seed}"
        );
    }
}
