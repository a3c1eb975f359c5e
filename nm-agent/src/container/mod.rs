//! The task that supervises one container while it has processes. A slow call here holds up no other container.

mod limiter;
#[cfg(test)]
mod tests;
mod time_limit;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use model::records::{ContainerId, ExecutionType, ExitStatus, RunCost, Signal};
use nm_core::{ContainerStage, ExitReason, LiveContainer, Measurement, Process, ProcessTree, RunLocation};
use rustix::process::Signal as Unix;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::limiter::Limiter;
use self::time_limit::Timing;
use crate::disks::Disks;
use crate::enforce::{Limits, Unenforced, cgroup, processes, tree};
use crate::keeper::{Job, Keeper, KeeperReport, Outcome, Program, stop_keeping_results};
use crate::logs::Usage;
use crate::settings::ContainerSettings;
use crate::system::blocking;

/// How often the agent checks whether an adopted keeper, which is not its child, has exited.
const ADOPTED_POLL: Duration = Duration::from_millis(100);
const KILL_REPEAT: Duration = Duration::from_millis(100);
/// The logs are measured again before a container that writes this fast could pass their limit.
const FASTEST_LOG_BYTES_PER_MS: u64 = 1 << 20;
const SHORTEST_LOG_CHECK_MS: u64 = 10;
const LONGEST_LOG_CHECK_MS: u64 = 1000;
const WAITING_SIGNALS: usize = 8;

/// What the tasks of all containers share.
pub(crate) struct ContainerContext {
    pub(crate) settings: ContainerSettings,
    pub(crate) unenforced: Unenforced,
    pub(crate) disks: Arc<Disks>,
    pub(crate) events: mpsc::Sender<ContainerEvent>,
}

/// What a container's task tells the agent. Its last event is always `KeeperIdle` or `KeeperGone`.
pub(crate) enum ContainerEvent {
    Started(ContainerId, Process),
    Measured(ContainerId, Measurement),
    /// The container has passed a limit, and must be stopped.
    OverLimit(ContainerId, ExitReason),
    Ended(ContainerId, ExitReason, Option<RunCost>),
    /// The previous agent died before it had given the container to its keeper.
    NeverStarted(ContainerId),
    /// The keeper has cleaned up, and can take another container.
    KeeperIdle(Box<Keeper>),
    KeeperGone {
        /// The file that an adopted container's keeper may have left. It can go once the container's end is journalled.
        outcome_file: Option<PathBuf>,
    },
}

/// What the node wants of a container now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct DesiredState {
    version: i32,
    memory_mb: i64,
    vcores: i64,
    execution: ExecutionType,
    is_paused: bool,
    /// It is a numbered task, and is being preempted or evicted.
    is_displaced_task: bool,
    must_stop: bool,
    /// The container gets SIGTERM now, and SIGKILL after its own grace time.
    is_in_grace: bool,
}

impl DesiredState {
    fn of(live: &LiveContainer) -> Self {
        let container = &live.claim.container;
        Self {
            version: container.version,
            memory_mb: container.size.memory_mb,
            vcores: container.size.vcores,
            execution: container.execution,
            is_paused: live.stage == ContainerStage::Paused,
            must_stop: (live.stop.is_some() && !live.is_in_grace()) || live.replaced_since().is_some(),
            is_in_grace: live.is_in_grace(),
            is_displaced_task: container.task.is_some()
                && live
                    .stop
                    .as_ref()
                    .is_some_and(|stop| [ExitStatus::PREEMPTED, ExitStatus::EVICTED].contains(&stop.exit)),
        }
    }
}

/// What the agent uses to control a [`ContainerTask`].
pub(crate) struct ContainerHandle {
    desired: watch::Sender<DesiredState>,
    signals: mpsc::Sender<Signal>,
}

impl ContainerHandle {
    pub(crate) fn reconcile(&self, live: &LiveContainer) {
        self.desired.send_replace(DesiredState::of(live));
    }

    /// Completes when the task has ended. Its keeper has then done with the work folder.
    pub(crate) async fn finished(self) {
        self.desired.closed().await;
    }

    /// A signal is dropped if too many are waiting, much as the kernel merges pending signals.
    pub(crate) fn signal(&self, signal: Signal) {
        let _ = self.signals.try_send(signal);
    }
}

pub(crate) struct ContainerTask {
    context: Arc<ContainerContext>,
    id: ContainerId,
    run: u32,
    location: RunLocation,
    desired: watch::Receiver<DesiredState>,
    signals: mpsc::Receiver<Signal>,
    limiter: Limiter,
    began: Instant,
    /// The limits that are in force, if they are known.
    limits: Option<Limits>,
    is_frozen: Option<bool>,
    /// If the agent has changed the container's cgroup, the keeper must not reuse it for the next container.
    has_changed_cgroup: bool,
    /// When SIGKILL follows SIGTERM.
    kill_at: Option<Instant>,
    timing: Timing,
}

impl ContainerTask {
    pub(crate) fn new(
        context: Arc<ContainerContext>,
        live: &LiveContainer,
        location: RunLocation,
        is_adopted: bool,
    ) -> (Self, ContainerHandle) {
        let first = DesiredState::of(live);
        let (desired_sender, desired) = watch::channel(first);
        let (signal_sender, signals) = mpsc::channel(WAITING_SIGNALS);
        let limit_mb = (!is_adopted).then_some(first.memory_mb);
        let hold = tree::hold_method(&location.tree, context.unenforced);
        let limiter = Limiter::new(context.settings, context.unenforced, hold, live.ceiling_mb, limit_mb);
        let task = Self {
            id: live.claim.container.id,
            run: live.run(),
            limits: (!is_adopted).then(|| limiter.limits(&first)),
            is_frozen: (!is_adopted).then_some(false),
            began: Instant::now(),
            has_changed_cgroup: false,
            kill_at: None,
            timing: Timing::of(live),
            context,
            location,
            desired,
            signals,
            limiter,
        };
        (task, ContainerHandle { desired: desired_sender, signals: signal_sender })
    }

    pub(crate) async fn launch(mut self, mut keeper: Keeper, program: Program) {
        // The reply to the AM must leave first. Hadoop's client may spin until it comes, and would starve the launch of
        // CPU.
        tokio::task::yield_now().await;
        let desired = *self.desired.borrow();
        let limits = self.limits.unwrap_or(self.limiter.limits(&desired));
        let kill_delay = self.timing.grace.unwrap_or(self.context.settings.kill_delay);
        let job =
            Job { id: self.id, run: self.run, location: self.location.clone(), limits, kill_delay, program };
        keeper.assign(job).await;
        let mut report = keeper.next_report().await;
        if let Some(KeeperReport::Started(root)) = report {
            self.location.tree.root = Some(root);
            self.timing.start(Duration::ZERO);
            self.tell(ContainerEvent::Started(self.id, root)).await;
            let first_sample = if desired.must_stop || desired.is_in_grace {
                Duration::ZERO
            } else {
                self.limiter.next_sample_in(&desired)
            };
            report = self.supervise(keeper.next_report(), first_sample).await;
        }
        let Some(KeeperReport::Ended(outcome)) = report else {
            self.clean_up_lost().await;
            return self.tell(ContainerEvent::KeeperGone { outcome_file: None }).await;
        };
        self.report_end(outcome).await;
        let Some(KeeperReport::Idle { keeps_cgroup }) = keeper.next_report().await else {
            return self.tell(ContainerEvent::KeeperGone { outcome_file: None }).await;
        };
        if !keeps_cgroup || self.has_changed_cgroup {
            keeper.forget_cgroup();
        }
        self.tell(ContainerEvent::KeeperIdle(Box::new(keeper))).await;
    }

    async fn tell(&self, event: ContainerEvent) {
        // This fails only while the process is exiting.
        let _ = self.context.events.send(event).await;
    }

    /// `has_started` is false if the last agent died before it heard of a process.
    pub(crate) async fn adopt(mut self, outcome_file: PathBuf, has_started: bool) {
        self.resume_timing().await;
        let gone = watch_keeper(self.context.clone(), self.id, self.location.tree.clone(), has_started);
        let has_started = self.supervise(gone, Duration::ZERO).await;

        let path = outcome_file.clone();
        match self.context.disks.state.run_slow(move || Outcome::read(&path)).await {
            Some(outcome) => self.report_end(outcome).await,
            // A later run finds the log folder in place, so nothing shows whether its launch began.
            None if !has_started && self.run > 0 => {
                self.kill_leftovers().await;
                self.tell(ContainerEvent::NeverStarted(self.id)).await;
            }
            None if !has_started && !self.has_log_folder().await => {
                self.tell(ContainerEvent::NeverStarted(self.id)).await;
            }
            None => self.clean_up_lost().await,
        }
        self.tell(ContainerEvent::KeeperGone { outcome_file: Some(outcome_file) }).await;
    }

    /// A keeper creates the log folder before anything else. If the disk gives an error, the container counts as having
    /// run.
    async fn has_log_folder(&self) -> bool {
        let logs = self.location.logs.clone();
        self.context.disks.run_slow(&self.location.logs, move || logs.try_exists().unwrap_or(true)).await
    }

    async fn supervise<T>(&mut self, end: impl Future<Output = T>, first_sample: Duration) -> T {
        let mut end = std::pin::pin!(end);
        let mut due = self.timing.no_later_than(Instant::now() + first_sample);
        let has_log_limit = self.context.settings.log_limit.is_some();
        let mut logs_due = self.next_log_check(0);
        loop {
            tokio::select! {
                biased;
                ended = &mut end => return ended,
                Ok(()) = self.desired.changed() => {}
                Some(signal) = self.signals.recv() => self.forward_signal(signal).await,
                () = sleep_until(due) => {}
                () = sleep_until(logs_due), if has_log_limit && self.kill_at.is_none() => {
                    logs_due = self.check_logs().await;
                    continue;
                }
            }
            let desired = *self.desired.borrow_and_update();
            due = if desired.must_stop { self.stop().await } else { self.enforce_with_time(&desired).await };
        }
    }

    async fn on_tree<T: Send + 'static>(&self, call: impl FnOnce(&ProcessTree) -> T + Send + 'static) -> T {
        let tree = self.location.tree.clone();
        blocking(move || call(&tree)).await
    }

    async fn change_tree<T: Send + 'static>(
        &mut self,
        call: impl FnOnce(&ProcessTree) -> T + Send + 'static,
    ) -> T {
        self.has_changed_cgroup = true;
        self.on_tree(call).await
    }

    async fn forward_signal(&mut self, signal: Signal) {
        self.change_tree(move |tree| match signal {
            // SIGQUIT would end a shell that stands between the keeper and a JVM, so only JVMs get it.
            Signal::ThreadDump => tree::signal_jvms_or_root(tree, Unix::QUIT),
            Signal::Terminate => tree::signal(tree, Unix::TERM),
            Signal::Kill => _ = tree::kill(tree),
        })
        .await;
    }

    /// Returns when to call this again.
    async fn stop(&mut self) -> Instant {
        match self.kill_at {
            None => {
                let has_little_cpu =
                    self.limits.is_none_or(|limits| limits.is_opportunistic || limits.quota_cores.is_some());
                let terminate = move |tree: &ProcessTree| {
                    if let Some(group) = &tree.cgroup
                        && has_little_cpu
                    {
                        cgroup::lift_cpu_limits(group);
                    }
                    tree::signal(tree, Unix::TERM);
                    tree::freeze(tree, false)
                };
                let _ = self.change_tree(terminate).await;
                if self.desired.borrow().is_displaced_task {
                    let (disks, logs) = (self.context.disks.clone(), self.location.logs.clone());
                    tokio::spawn(async move {
                        disks.run_slow(&logs.clone(), move || stop_keeping_results(&logs)).await
                    });
                }
                *self.kill_at.insert(Instant::now() + self.context.settings.kill_delay)
            }
            Some(later) if later > Instant::now() => later,
            Some(_) => {
                self.change_tree(tree::kill).await;
                Instant::now() + KILL_REPEAT
            }
        }
    }

    /// Returns when to call this again.
    async fn enforce_limits(&mut self, desired: &DesiredState) -> Instant {
        let limit_mb = self.limiter.measurement.memory.limit_mb.min(desired.memory_mb);
        // Sampling fails while there is no cgroup: the keeper has yet to create it, or the container has just ended.
        let Ok(sample) = self.on_tree(move |tree| tree::sample(tree, limit_mb)).await else {
            return Instant::now() + ADOPTED_POLL;
        };
        let violation = self.limiter.review(desired, &sample, self.began.elapsed());
        let frozen = self.limiter.is_frozen(desired);
        // Freezing comes first, because the container grows meanwhile. Thawing waits until the new limits are set.
        if frozen {
            self.freeze(true).await;
        }
        if let Some(reason) = violation {
            self.kill(reason).await;
            return Instant::now();
        }
        let limits = self.limiter.limits(desired);
        let before = self.limits;
        if before != Some(limits) {
            match self.change_tree(move |tree| tree::limit(tree, &limits, before.as_ref())).await {
                Ok(()) => self.limits = Some(limits),
                Err(error) => {
                    let application = self.id.application();
                    let container = self.id;
                    tracing::debug!(%application, %container, "will try again to change the limits: {error}");
                }
            }
        }
        if self.limits == Some(limits) {
            self.limiter.measurement.version = desired.version;
        }
        self.freeze(frozen).await;
        self.tell(ContainerEvent::Measured(self.id, self.limiter.measurement)).await;
        Instant::now() + self.limiter.next_sample_in(desired)
    }

    async fn freeze(&mut self, frozen: bool) {
        if self.is_frozen != Some(frozen) {
            self.is_frozen =
                self.change_tree(move |tree| tree::freeze(tree, frozen)).await.is_ok().then_some(frozen);
        }
    }

    async fn kill(&mut self, reason: ExitReason) {
        self.kill_at = Some(Instant::now());
        self.tell(ContainerEvent::OverLimit(self.id, reason)).await;
    }

    /// Returns when to call this again.
    async fn check_logs(&mut self) -> Instant {
        let logs = self.location.logs.clone();
        let disks = &self.context.disks;
        // Nothing grows on a disk that has stalled, and the container must still be watched and be able to end.
        if disks.holding(&logs).is_some_and(|disk| disk.is_stalled()) {
            return self.next_log_check(0);
        }
        let measure = disks.run_slow(&self.location.logs, move || Usage::of(&logs).length);
        let Ok(bytes) = timeout(disks.timeout(), measure).await else {
            return self.next_log_check(0);
        };
        if let Some((limit, key)) = self.context.settings.log_limit.filter(|(limit, _)| bytes > *limit) {
            let text = format!("Container killed for writing {bytes} bytes of logs; {key} is {limit}");
            self.kill(ExitReason::new(ExitStatus::EXCESS_LOGS, text)).await;
        }
        self.next_log_check(bytes)
    }

    fn next_log_check(&self, bytes: u64) -> Instant {
        let limit = self.context.settings.log_limit.map_or(u64::MAX, |(limit, _)| limit);
        let to_limit_ms = limit.saturating_sub(bytes) / FASTEST_LOG_BYTES_PER_MS;
        Instant::now() + Duration::from_millis(to_limit_ms.clamp(SHORTEST_LOG_CHECK_MS, LONGEST_LOG_CHECK_MS))
    }

    async fn report_end(&self, outcome: Outcome) {
        let seen_mb = self.limiter.measurement.memory.peak_mb;
        let peak_memory_mb = outcome.killed_at_mb.unwrap_or(outcome.peak_mb).max(seen_mb);
        let reason = match outcome.killed_at_mb {
            Some(_) => self.limiter.killed_at(peak_memory_mb, &self.desired.borrow()),
            None => (self.timing.overrun(outcome.duration_ms))
                .unwrap_or_else(|| ExitReason::new(outcome.exit, outcome.diagnostics)),
        };
        let cost = outcome.duration_ms.map(|duration_ms| RunCost { duration_ms, peak_memory_mb });
        self.tell(ContainerEvent::Ended(self.id, reason, cost)).await;
    }

    /// Kills the processes that a dead keeper has left, and removes their cgroup.
    async fn kill_leftovers(&self) {
        while self.on_tree(tree::kill).await {
            sleep(KILL_REPEAT).await;
        }
        self.on_tree(|tree| {
            if let Some(group) = &tree.cgroup {
                cgroup::remove(group);
                cgroup::remove_parent(group);
            }
        })
        .await;
    }

    /// The keeper has died. This kills what is left of the container, cleans up, and reports the container as lost.
    async fn clean_up_lost(&self) {
        self.kill_leftovers().await;
        self.context.disks.remove_later(self.location.work.clone());
        let text = "Container lost: the machine restarted, or its heddle-keeper process was killed";
        self.report_end(Outcome::unstarted(ExitStatus::LOST, text.to_owned())).await;
    }
}

/// Waits until an adopted keeper has exited, and returns whether it is known to have started a process. If the last agent
/// has not heard of that process, this reports it.
async fn watch_keeper(
    context: Arc<ContainerContext>,
    id: ContainerId,
    tree: ProcessTree,
    mut has_started: bool,
) -> bool {
    while processes::is_alive(&tree.keeper) {
        if !has_started {
            let tree = tree.clone();
            if let Some(root) = blocking(move || tree::oldest_process(&tree)).await {
                has_started = true;
                let _ = context.events.send(ContainerEvent::Started(id, root)).await;
            }
        }
        sleep(ADOPTED_POLL).await;
    }
    has_started
}
