//! Knows each task's last run, and which results have yet to be fetched. It does no I/O.
//!
//! Nodes tell of runs in any order, and may repeat themselves. A later run has a higher container id.

use std::collections::BTreeMap;

use model::calls::{RunResults, TaskRun};
use model::records::{ContainerId, ExitStatus, NodeId, TaskSet};

/// The results of one run.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Wanted {
    pub(super) task: u32,
    pub(super) container: ContainerId,
    pub(super) node: NodeId,
    pub(super) results: RunResults,
}

#[derive(Clone, Copy)]
pub(super) struct LastRun {
    container: ContainerId,
    exit: Option<ExitStatus>,
    is_running: bool,
    has_results: bool,
    is_rerun: bool,
    /// A fetch has failed while the job ran.
    is_postponed: bool,
}

impl LastRun {
    pub(super) fn has_succeeded(&self) -> bool {
        self.exit == Some(ExitStatus::SUCCESS)
    }

    pub(super) fn is_postponed(&self) -> bool {
        self.is_postponed
    }
}

pub(super) struct Catalog {
    /// The tasks that matter, if the caller knows them. Others are ignored.
    chosen: Option<TaskSet>,
    last_runs: BTreeMap<u32, LastRun>,
    unfetched: BTreeMap<u32, Wanted>,
}

impl Catalog {
    pub(super) fn new(chosen: Option<TaskSet>) -> Self {
        Self { chosen, last_runs: BTreeMap::new(), unfetched: BTreeMap::new() }
    }

    pub(super) fn is_chosen(&self, task: u32) -> bool {
        self.chosen.as_ref().is_none_or(|chosen| chosen.contains(task))
    }

    pub(super) fn has_choice(&self) -> bool {
        self.chosen.is_some()
    }

    pub(super) fn note(&mut self, node: &NodeId, run: TaskRun) {
        let TaskRun { task, container, exit, is_running, results } = run;
        if !self.is_chosen(task) {
            return;
        }
        let new =
            LastRun { container, exit, is_running, has_results: false, is_rerun: false, is_postponed: false };
        let last = self.last_runs.entry(task).or_insert(new);
        if container < last.container {
            last.is_rerun = true;
            return;
        }
        if container > last.container {
            *last = LastRun { is_rerun: true, ..new };
            self.unfetched.remove(&task);
        }
        last.exit = last.exit.or(exit);
        last.is_running &= is_running;
        if let Some(results) = results.filter(|_| !last.has_results) {
            last.has_results = true;
            self.unfetched.insert(task, Wanted { task, container, node: node.clone(), results });
        }
    }

    /// Whether a node has told of the end of this run, and so of its results.
    pub(super) fn knows_end(&self, task: u32, container: ContainerId) -> bool {
        self.last_runs.get(&task).is_some_and(|last| last.container == container && last.exit.is_some())
    }

    /// Whether every chosen task is known to have succeeded, so that no other node can have anything that matters.
    pub(super) fn is_complete(&self) -> bool {
        self.chosen.as_ref().is_some_and(|chosen| chosen.len() as usize == self.last_runs.len())
            && self.last_runs.values().all(LastRun::has_succeeded)
    }

    pub(super) fn has_any(&self, is_due: impl Fn(&LastRun) -> bool) -> bool {
        self.unfetched.keys().any(|task| is_due(&self.last_runs[task]))
    }

    /// Hands out each run's results once, unless they are given to [`Self::postpone`].
    pub(super) fn take(&mut self, is_due: impl Fn(&LastRun) -> bool) -> Vec<Wanted> {
        let due = self.unfetched.extract_if(.., |task, _| is_due(&self.last_runs[task]));
        due.map(|(_, wanted)| wanted).collect()
    }

    pub(super) fn postpone(&mut self, wanted: Wanted) {
        if let Some(last) =
            self.last_runs.get_mut(&wanted.task).filter(|last| last.container == wanted.container)
        {
            last.is_postponed = true;
            self.unfetched.insert(wanted.task, wanted);
        }
    }

    /// The last container of each task that has run more than once.
    pub(super) fn reruns(&self) -> Vec<(u32, ContainerId)> {
        self.last_runs
            .iter()
            .filter(|(_, last)| last.is_rerun)
            .map(|(task, last)| (*task, last.container))
            .collect()
    }

    pub(super) fn running(&self) -> TaskSet {
        self.those(|last| last.is_running)
    }

    pub(super) fn succeeded_without_results(&self) -> TaskSet {
        self.those(|last| last.has_succeeded() && !last.has_results)
    }

    /// The chosen tasks of which no run is known.
    pub(super) fn unseen(&self) -> TaskSet {
        let mut unseen = self.chosen.clone().unwrap_or_default();
        for task in self.last_runs.keys() {
            unseen.remove(*task);
        }
        unseen
    }

    fn those(&self, holds: impl Fn(&LastRun) -> bool) -> TaskSet {
        task_set(self.last_runs.iter().filter(|(_, last)| holds(last)).map(|(task, _)| *task))
    }
}

pub(super) fn task_set(tasks: impl IntoIterator<Item = u32>) -> TaskSet {
    tasks.into_iter().map(|task| task..task.saturating_add(1)).collect()
}

#[cfg(test)]
mod tests {
    use model::records::ApplicationId;

    use super::*;

    #[test]
    fn in_any_order_only_the_last_runs_results_are_handed_out_and_only_once() {
        let mut random = fastrand::Rng::with_seed(1);
        let node = NodeId::new("host", 1);
        for _ in 0..300 {
            let mut news = Vec::new();
            let mut last_runs = BTreeMap::new();
            for number in 0..random.i64(1..12) {
                let container = ApplicationId::new(1, 1).attempt(1 + number as i32 / 6).container(number % 6);
                let task = random.u32(..4);
                let results = random.bool().then_some(RunResults::Kept { length: 9 });
                let exit = ExitStatus(random.i32(0..2));
                last_runs.insert(task, (container, exit, results.is_some()));
                let run = TaskRun { task, container, exit: None, is_running: true, results: None };
                news.push(TaskRun { results, ..run.clone() });
                news.push(TaskRun { exit: Some(exit), is_running: false, ..run.clone() });
                news.push(run);
            }
            last_runs.remove(&3);
            let mut catalog = Catalog::new(Some(task_set(0..3)));
            let mut handed_out = Vec::new();
            for _ in 0..2 {
                random.shuffle(&mut news);
                for run in &news {
                    catalog.note(&node, run.clone());
                }
                handed_out
                    .extend(catalog.take(|_| true).iter().map(|wanted| (wanted.task, wanted.container)));
            }
            let with_results = last_runs.iter().filter(|(_, (.., has_results))| *has_results);
            assert_eq!(
                handed_out,
                Vec::from_iter(with_results.map(|(task, (container, ..))| (*task, *container)))
            );
            let succeeded = last_runs.values().filter(|(_, exit, _)| *exit == ExitStatus::SUCCESS).count();
            assert_eq!(catalog.is_complete(), succeeded == 3);
            assert!(catalog.running().is_empty());
        }
    }
}
