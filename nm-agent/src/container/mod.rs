//! The task that attends one container while it has processes. A slow call here holds up no other container.

mod governor;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use model::records::{ContainerId, ExecutionType, ExitStatus, RunCost, Signal};
use nm_core::{ContainerStage, ExitReason, LiveContainer, ProcessTree, RunLocation};
use rustix::process::Signal as Unix;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::governor::Governor;
use crate::agent::Agent;
use crate::blocking;
use crate::enforce::{Limits, cgroup, processes, tree};
use crate::keeper::{Job, Keeper, News, Outcome, Program};
use crate::logs::Usage;
use crate::settings::ContainerSettings;

/// How often the agent looks whether a keeper that is not its child has ended.
const ADOPTED_POLL: Duration = Duration::from_millis(100);
const KILL_REPEAT: Duration = Duration::from_millis(100);
/// Logs are measured again before a container that writes this fast could pass their limit, within these times.
const FASTEST_LOG_BYTES_PER_MS: u64 = 1 << 20;
const LOG_CHECKS_MS: (u64, u64) = (10, 1000);
const WAITING_SIGNALS: usize = 8;

/// What the node wants of a container now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Wish {
    version: i32,
    memory_mb: i64,
    vcores: i64,
    execution: ExecutionType,
    is_paused: bool,
    must_stop: bool,
}

impl Wish {
    fn of(live: &LiveContainer) -> Self {
        let container = &live.claim.container;
        Self {
            version: container.version,
            memory_mb: container.size.memory_mb,
            vcores: container.size.vcores,
            execution: container.execution,
            is_paused: live.stage == ContainerStage::Paused,
            must_stop: live.stop.is_some(),
        }
    }
}

/// The agent's hold on an [`Attendant`].
pub(crate) struct Reins {
    wish: watch::Sender<Wish>,
    signals: mpsc::Sender<Signal>,
}

impl Reins {
    pub(crate) fn steer(&self, live: &LiveContainer) {
        self.wish.send_replace(Wish::of(live));
    }

    /// Signals merge when they come faster than they are taken, as the kernel's do.
    pub(crate) fn signal(&self, signal: Signal) {
        let _ = self.signals.try_send(signal);
    }
}

pub(crate) struct Attendant {
    agent: Arc<Agent>,
    id: ContainerId,
    location: RunLocation,
    settings: ContainerSettings,
    wish: watch::Receiver<Wish>,
    signals: mpsc::Receiver<Signal>,
    governor: Governor,
    began: Instant,
    /// What the kernel has been told, if that is known.
    limits: Option<Limits>,
    is_frozen: Option<bool>,
    /// The agent has changed its cgroup, which is then no good for another container.
    is_steered: bool,
    /// When asking turns into killing.
    kill_at: Option<Instant>,
}

impl Attendant {
    pub(crate) fn new(
        agent: Arc<Agent>,
        live: &LiveContainer,
        location: RunLocation,
        is_adopted: bool,
    ) -> (Self, Reins) {
        let (settings, first) = (agent.settings.containers, Wish::of(live));
        let (wish_sender, wish) = watch::channel(first);
        let (signal_sender, signals) = mpsc::channel(WAITING_SIGNALS);
        let limit_mb = (!is_adopted).then_some(first.memory_mb);
        let unenforced = agent.enforcement.unenforced;
        let governor = Governor::new(
            settings,
            unenforced,
            tree::hold(&location.tree, unenforced),
            live.ceiling_mb,
            limit_mb,
        );
        let attendant = Self {
            id: live.claim.container.id,
            limits: (!is_adopted).then(|| governor.limits(&first)),
            is_frozen: (!is_adopted).then_some(false),
            began: Instant::now(),
            is_steered: false,
            kill_at: None,
            agent,
            location,
            settings,
            wish,
            signals,
            governor,
        };
        (attendant, Reins { wish: wish_sender, signals: signal_sender })
    }

    pub(crate) async fn launch(mut self, mut keeper: Keeper, program: Program) {
        // The reply to the AM leaves first: Hadoop's client may spin until it comes, and starve the launch.
        tokio::task::yield_now().await;
        let wish = *self.wish.borrow();
        let (limits, kill_delay) =
            (self.limits.unwrap_or(self.governor.limits(&wish)), self.settings.kill_delay);
        keeper
            .assign(Job { id: self.id, location: self.location.clone(), limits, kill_delay, program })
            .await;
        let mut news = keeper.news().await;
        if let Some(News::Started(root)) = news {
            self.location.tree.root = Some(root);
            self.agent.decide(|node, step| node.started(self.id, root, step));
            let first_sample =
                if wish.must_stop { Duration::ZERO } else { self.governor.next_sample_in(&wish) };
            news = self.attend(keeper.news(), first_sample).await;
        }
        let Some(News::Ended(outcome)) = news else { return self.lose().await };
        self.report(outcome);
        if let Some(News::Idle { keeps_group }) = keeper.news().await {
            if !keeps_group || self.is_steered {
                keeper.forget_group();
            }
            self.agent.give_back(keeper);
        }
    }

    /// `has_started` is false if the last agent died before it heard of a process.
    pub(crate) async fn adopt(mut self, outcome_file: PathBuf, has_started: bool) {
        let keeper = self.location.tree.keeper;
        let gone = async {
            while processes::is_alive(&keeper) {
                sleep(ADOPTED_POLL).await;
            }
        };
        self.attend(gone, Duration::ZERO).await;
        let agent = self.agent.clone();
        let path = outcome_file.clone();
        match agent.disks.state.run_slow(move || Outcome::read(&path)).await {
            Some(outcome) => self.report(outcome),
            None if !has_started && !self.has_log_folder().await => {
                agent.decide(|node, step| node.retry_launch(self.id, step));
            }
            None => self.lose().await,
        }
        agent.committed().await;
        let _ = agent.disks.state.run_slow(move || std::fs::remove_file(outcome_file)).await;
    }

    /// A keeper makes it first. If its disk cannot say, the container may have run.
    async fn has_log_folder(&self) -> bool {
        let logs = self.location.logs.clone();
        self.agent.disks.run_slow(&self.location.logs, move || logs.try_exists().unwrap_or(true)).await
    }

    async fn attend<T>(&mut self, end: impl Future<Output = T>, first_sample: Duration) -> T {
        let mut end = std::pin::pin!(end);
        let (mut due, mut logs_due) = (Instant::now() + first_sample, self.next_log_check(0));
        loop {
            tokio::select! {
                biased;
                ended = &mut end => return ended,
                Ok(()) = self.wish.changed() => {}
                Some(signal) = self.signals.recv() => self.pass_on(signal).await,
                () = sleep_until(due) => {}
                () = sleep_until(logs_due), if self.kill_at.is_none() && self.settings.log_limit.is_some() => {
                    logs_due = self.check_logs().await;
                    continue;
                }
            }
            let wish = *self.wish.borrow_and_update();
            due = if wish.must_stop { self.stop().await } else { self.govern(&wish).await };
        }
    }

    async fn on_tree<T: Send + 'static>(&self, call: impl FnOnce(&ProcessTree) -> T + Send + 'static) -> T {
        let tree = self.location.tree.clone();
        blocking(move || call(&tree)).await
    }

    async fn steer<T: Send + 'static>(&mut self, call: impl FnOnce(&ProcessTree) -> T + Send + 'static) -> T {
        self.is_steered = true;
        self.on_tree(call).await
    }

    async fn pass_on(&mut self, signal: Signal) {
        self.steer(move |tree| match signal {
            // It would end a shell that stands between the keeper and a JVM.
            Signal::ThreadDump => tree::signal_jvms_or_root(tree, Unix::QUIT),
            Signal::Terminate => tree::signal(tree, Unix::TERM),
            Signal::Kill => drop(tree::kill(tree)),
        })
        .await;
    }

    /// Says when to come back.
    async fn stop(&mut self) -> Instant {
        match self.kill_at {
            None => {
                let is_lowly =
                    self.limits.is_none_or(|limits| limits.is_opportunistic || limits.quota_cores.is_some());
                let ask = move |tree: &ProcessTree| {
                    if let Some(group) = &tree.cgroup
                        && is_lowly
                    {
                        cgroup::hurry(group);
                    }
                    tree::signal(tree, Unix::TERM);
                    tree::freeze(tree, false)
                };
                let _ = self.steer(ask).await;
                *self.kill_at.insert(Instant::now() + self.settings.kill_delay)
            }
            Some(later) if later > Instant::now() => later,
            Some(_) => {
                self.steer(tree::kill).await;
                Instant::now() + KILL_REPEAT
            }
        }
    }

    /// Says when to come back.
    async fn govern(&mut self, wish: &Wish) -> Instant {
        let limit_mb = self.governor.gauge().memory.limit_mb.min(wish.memory_mb);
        // It fails when the cgroup is not there: the keeper has yet to make it, or the container has just ended.
        let Ok(sample) = self.on_tree(move |tree| tree::sample(tree, limit_mb)).await else {
            return Instant::now() + ADOPTED_POLL;
        };
        let breach = self.governor.review(wish, &sample, self.began.elapsed());
        let frozen = self.governor.is_frozen(wish);
        // Holding comes first, since the container grows meanwhile. Letting go waits for the new limits.
        if frozen {
            self.freeze(true).await;
        }
        if let Some(ending) = breach {
            self.kill(ending);
            return Instant::now();
        }
        let (limits, before) = (self.governor.limits(wish), self.limits);
        if before != Some(limits) {
            match self.steer(move |tree| tree::limit(tree, &limits, before.as_ref())).await {
                Ok(()) => self.limits = Some(limits),
                Err(error) => {
                    let (application, container) = (self.id.application(), self.id);
                    tracing::debug!(%application, %container, "will try again to change the limits: {error}");
                }
            }
        }
        if self.limits == Some(limits) {
            self.governor.enforced(wish);
        }
        self.freeze(frozen).await;
        self.agent.decide(|node, _| node.measured(self.id, self.governor.gauge()));
        Instant::now() + self.governor.next_sample_in(wish)
    }

    async fn freeze(&mut self, frozen: bool) {
        if self.is_frozen != Some(frozen) {
            self.is_frozen = self.steer(move |tree| tree::freeze(tree, frozen)).await.ok().map(|()| frozen);
        }
    }

    fn kill(&mut self, ending: ExitReason) {
        self.kill_at = Some(Instant::now());
        self.agent.decide(|node, step| node.stop(self.id, ending, step));
    }

    /// Says when to come back.
    async fn check_logs(&mut self) -> Instant {
        let logs = self.location.logs.clone();
        let disks = &self.agent.disks;
        // Nothing grows on a disk that has stalled, and the container must still be watched and be able to end.
        if disks.holding(&logs).is_some_and(|disk| disk.is_stalled()) {
            return self.next_log_check(0);
        }
        let measure = disks.run_slow(&self.location.logs, move || Usage::of(&logs).length);
        let Ok(bytes) = timeout(self.agent.settings.disks.timeout, measure).await else {
            return self.next_log_check(0);
        };
        if let Some((limit, key)) = self.settings.log_limit.filter(|(limit, _)| bytes > *limit) {
            let text = format!("Container killed for writing {bytes} bytes of logs; {key} is {limit}");
            self.kill(ExitReason::new(ExitStatus::EXCESS_LOGS, text));
        }
        self.next_log_check(bytes)
    }

    fn next_log_check(&self, bytes: u64) -> Instant {
        let limit = self.settings.log_limit.map_or(u64::MAX, |(limit, _)| limit);
        let to_limit_ms = limit.saturating_sub(bytes) / FASTEST_LOG_BYTES_PER_MS;
        Instant::now() + Duration::from_millis(to_limit_ms.clamp(LOG_CHECKS_MS.0, LOG_CHECKS_MS.1))
    }

    fn report(&self, outcome: Outcome) {
        let seen_mb = self.governor.gauge().memory.peak_mb;
        let peak_memory_mb = outcome.killed_at_mb.unwrap_or(outcome.peak_mb).max(seen_mb);
        let ending = match outcome.killed_at_mb {
            Some(_) => self.governor.killed_at(peak_memory_mb, &self.wish.borrow()),
            None => ExitReason::new(outcome.exit, outcome.diagnostics),
        };
        let cost = outcome.duration_ms.map(|duration_ms| RunCost { duration_ms, peak_memory_mb });
        self.agent.decide(|node, step| node.ended(self.id, ending, cost, step));
    }

    /// Does the rest of a dead keeper's work.
    async fn lose(self) {
        while self.on_tree(tree::kill).await {
            sleep(KILL_REPEAT).await;
        }
        let RunLocation { tree, work, .. } = self.location.clone();
        blocking(move || {
            if let Some(group) = tree.cgroup {
                cgroup::remove(&group);
                cgroup::remove_parent(&group);
            }
        })
        .await;
        self.agent.disks.remove_later(work);
        let text = "Container lost: the machine restarted, or its heddle-keeper process was killed";
        self.report(Outcome::unstarted(ExitStatus::LOST, text.to_owned()));
    }
}
