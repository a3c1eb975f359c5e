//! `--memory MIN..MAX`: each task's size follows its use.
//!
//! The job asks for an increase when a task nears its limit. If the task reaches the limit, its node holds
//! (stalls) it there, and the job asks for double the size. The job asks for a decrease after a task has used
//! less for a while. A held task is *starved* if the RM finds no room for its increase. The job then does this:
//!
//! 1. It asks for smaller and smaller increases, down to one minimum allocation.
//! 2. It starts no more tasks. The other tasks grow only when they are held, and only by a quarter.
//! 3. If every task on a node is held, none will ever free memory there. The job releases the youngest, and
//!    later restarts it with more memory than it had. So each run of a task gets further than the last.

use std::collections::BTreeMap;
use std::time::Duration;

use model::records::{ContainerId, ContainerStatus, MemoryUse, NodeId, Resources};

use super::updates::round_up;
use super::{Effect, Job, ReleaseReason, Run};
use crate::master::Update;

const GROW_AT_PERCENT: i64 = 85;
/// The size to aim for, as a share of the use.
const TARGET_PERCENT: i64 = 130;
const SHRINK_AFTER: Duration = Duration::from_millis(1500);
/// An increase that takes longer than this has found no room.
const STARVED_AFTER: Duration = Duration::from_millis(300);
/// How long the job still counts as short of memory after a starved task has grown. That task will most
/// likely need more soon.
const SHORTAGE_HOLD_TIME: Duration = Duration::from_millis(500);
const DEADLOCKED_AFTER: Duration = Duration::from_secs(1);
/// A task that is alone on its node waits for other jobs, which will most likely end. The wait still has a
/// limit, because those jobs may be waiting for this task.
const ALONE_DEADLOCKED_AFTER: Duration = Duration::from_secs(30);
const BETWEEN_EVICTIONS: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
struct GrowthLimits {
    step_mb: i64,
    ceiling_mb: i64,
    lacks_memory: bool,
}

/// What is known of one task's memory.
#[derive(Debug)]
pub(super) struct MemoryHistory {
    /// The task never shrinks below this.
    pub(super) floor_mb: i64,
    /// The most that the task has used since `window_start`.
    recent_mb: i64,
    window_start: Duration,
    /// Since when the node has held the task at its present size.
    held_since: Option<Duration>,
    last_ask: Duration,
}

impl MemoryHistory {
    pub(super) fn new(floor_mb: i64, now: Duration) -> Self {
        Self { floor_mb, recent_mb: 0, window_start: now, held_since: None, last_ask: now }
    }

    pub(super) fn restart(&mut self, now: Duration) {
        *self = Self::new(self.floor_mb, now);
    }

    fn held_for(&self, now: Duration) -> Duration {
        self.held_since.map_or(Duration::ZERO, |since| now.saturating_sub(since))
    }
}

impl Run {
    /// The memory to ask for now, if the task should be resized.
    fn next_size(&mut self, memory: &MemoryUse, limits: GrowthLimits, now: Duration) -> Option<i64> {
        let GrowthLimits { step_mb, ceiling_mb, lacks_memory } = limits;
        let size = self.container.size().memory_mb;
        let history = &mut self.memory;
        let asked = self.updates.size.as_ref().map(|target| target.memory_mb);
        let with_headroom = |use_mb: i64| round_up(use_mb.saturating_mul(TARGET_PERCENT) / 100, step_mb);
        let growth =
            |target: i64| Some(round_up(target.min(ceiling_mb), step_mb)).filter(|target| *target > size);
        history.recent_mb = history.recent_mb.max(memory.present_mb);
        if memory.held_at_limit && size < ceiling_mb {
            history.held_since.get_or_insert(now);
            // The task may have passed its size before the node held it. It resumes only with more than it uses.
            let least = memory.present_mb.saturating_add(1);
            return match asked {
                None if lacks_memory => growth(least.max(size.saturating_add(size / 4))),
                None => growth(size.saturating_mul(2).max(least)),
                Some(asked) if now >= history.last_ask + STARVED_AFTER => {
                    growth(size.midpoint(asked).max(least)).filter(|less| *less < asked)
                }
                Some(_) => None,
            };
        }
        history.held_since = None;
        if asked.is_none() && memory.present_mb.saturating_mul(100) >= size.saturating_mul(GROW_AT_PERCENT) {
            return growth(with_headroom(memory.present_mb)).filter(|_| !lacks_memory);
        }
        if now < history.window_start + SHRINK_AFTER {
            return None;
        }
        let target = with_headroom(history.recent_mb).max(round_up(history.floor_mb, step_mb));
        history.recent_mb = memory.present_mb;
        history.window_start = now;
        (target < size).then_some(target)
    }
}

impl Job {
    pub(super) fn on_measured(&mut self, node: &NodeId, statuses: &[ContainerStatus]) {
        self.measuring.remove(node);
        let limits = GrowthLimits {
            step_mb: self.step_mb,
            ceiling_mb: self.spec.max_memory_mb,
            lacks_memory: self.lacks_memory,
        };
        for status in statuses {
            let (Some(run), Some(memory)) = (self.runs.get_mut(&status.id), &status.memory) else { continue };
            let present = run.container.size().clone();
            // A measurement from before the last resize does not apply to the present size.
            if status.size.memory_mb != present.memory_mb || !run.may_be_updated(self.now) {
                continue;
            }
            if let Some(memory_mb) = run.next_size(memory, limits, self.now) {
                let resize = if memory_mb > present.memory_mb { Update::Increase } else { Update::Decrease };
                run.memory.last_ask = self.now;
                self.effects.push(run.ask(resize(Resources::new(memory_mb, present.vcores)), self.now));
            }
        }
    }

    pub(super) fn manage_memory(&mut self) {
        let mut by_node = BTreeMap::<&NodeId, Vec<&Run>>::new();
        for run in self.runs.values().filter(|run| run.release_reason.is_none()) {
            by_node.entry(run.container.node()).or_default().push(run);
        }
        for (node, runs) in &by_node {
            if self.measuring.insert((*node).clone()) {
                let ids = runs.iter().map(|run| run.container.id()).collect();
                self.effects.push(Effect::Measure((*node).clone(), ids));
            }
        }
        let all: Vec<&Run> = by_node.values().flatten().copied().collect();
        let mut victims: Vec<_> =
            by_node.values().filter_map(|runs| deadlock_victim(runs, self.now)).collect();
        if victims.is_empty() {
            // Tasks on different nodes can be deadlocked too, if they all wait at their queue's limit.
            victims.extend(deadlock_victim(&all, self.now));
        }
        if all.iter().any(|run| run.memory.held_for(self.now) >= STARVED_AFTER) {
            self.lacks_memory_until = self.now + SHORTAGE_HOLD_TIME;
        }
        let lacks_memory = self.now < self.lacks_memory_until;
        if self.lacks_memory != lacks_memory {
            self.lacks_memory = lacks_memory;
            self.changed_asks.extend(self.waiting.keys());
        }
        if !victims.is_empty() && self.now >= self.next_eviction {
            self.next_eviction = self.now + BETWEEN_EVICTIONS;
            for id in victims {
                self.evict(id);
            }
        }
    }

    fn evict(&mut self, id: ContainerId) {
        if let Some(run) = self.runs.get_mut(&id) {
            let more = round_up(run.container.size().memory_mb.max(run.memory.recent_mb) + 1, self.step_mb);
            run.restart_mb = more.min(self.spec.max_memory_mb);
        }
        self.release(id, ReleaseReason::NoRoomToGrow);
    }
}

/// The youngest of these runs, if all of them have been held for too long.
fn deadlock_victim(runs: &[&Run], now: Duration) -> Option<ContainerId> {
    let limit = if runs.len() == 1 { ALONE_DEADLOCKED_AFTER } else { DEADLOCKED_AFTER };
    let is_deadlocked = runs.iter().all(|run| run.memory.held_for(now) >= limit);
    runs.iter().map(|run| run.container.id()).max().filter(|_| is_deadlocked)
}
