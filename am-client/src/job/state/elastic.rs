//! `--memory MIN..MAX`: each task's size follows its use.
//!
//! A task grows when it nears its limit, and doubles when its node holds it there. It shrinks after it has
//! needed less for a while. A held task whose increase finds no room is *starved*. Then, in turn:
//!
//! 1. it asks for less and less, down to one step;
//! 2. the job starts no more tasks, and those that run grow only when held, in small steps;
//! 3. if no task on its node can move, nothing will ever free room there. The youngest gives way, and
//!    starts again later with more memory than it had. So every task gets further each time.

use std::collections::BTreeMap;
use std::time::Duration;

use model::records::{ContainerId, ContainerStatus, MemoryUse, NodeId, Resources};

use super::updates::round_up;
use super::{Effect, GiveUp, Job, Run};
use crate::Update;

const GROW_AT_PERCENT: i64 = 85;
/// The size to aim for, as a share of the use.
const TARGET_PERCENT: i64 = 130;
const SHRINK_AFTER: Duration = Duration::from_millis(1500);
/// An increase that takes longer than this has found no room.
const STARVED_AFTER: Duration = Duration::from_millis(300);
/// A task that was starved and has just grown will most likely need more.
const SHORTAGE_LINGERS: Duration = Duration::from_millis(500);
const DEADLOCKED_AFTER: Duration = Duration::from_secs(1);
/// A task alone on its node waits for other jobs, which will most likely end. But they may wait for it.
const ALONE_DEADLOCKED_AFTER: Duration = Duration::from_secs(30);
const BETWEEN_EVICTIONS: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
struct Room {
    step_mb: i64,
    ceiling_mb: i64,
    is_short: bool,
}

/// What is known of one task's memory.
#[derive(Debug)]
pub(super) struct Appetite {
    /// It never shrinks below this.
    pub(super) floor_mb: i64,
    /// The most that it has used since `watched_from`.
    recent_mb: i64,
    watched_from: Duration,
    /// Since when its node has held it at its present size.
    held_since: Option<Duration>,
    last_ask: Duration,
}

impl Appetite {
    pub(super) fn new(floor_mb: i64, now: Duration) -> Self {
        Self { floor_mb, recent_mb: 0, watched_from: now, held_since: None, last_ask: now }
    }

    pub(super) fn restart(&mut self, now: Duration) {
        *self = Self::new(self.floor_mb, now);
    }

    fn held_for(&self, now: Duration) -> Duration {
        self.held_since.map_or(Duration::ZERO, |since| now.saturating_sub(since))
    }
}

impl Run {
    /// The memory that it should ask for now, if any.
    fn next_size(&mut self, memory: &MemoryUse, room: Room, now: Duration) -> Option<i64> {
        let Room { step_mb, ceiling_mb, is_short } = room;
        let (size, appetite) = (self.container.size().memory_mb, &mut self.appetite);
        let asked = self.changes.size.as_ref().map(|target| target.memory_mb);
        let comfortable = |use_mb: i64| round_up(use_mb.saturating_mul(TARGET_PERCENT) / 100, step_mb);
        let growth =
            |target: i64| Some(round_up(target.min(ceiling_mb), step_mb)).filter(|target| *target > size);
        appetite.recent_mb = appetite.recent_mb.max(memory.present_mb);
        if memory.held_at_limit && size < ceiling_mb {
            appetite.held_since.get_or_insert(now);
            // It may have passed its size before the node held it, and goes on only with more than it has.
            let least = memory.present_mb.saturating_add(1);
            return match asked {
                None if is_short => growth(least.max(size.saturating_add(size / 4))),
                None => growth(size.saturating_mul(2).max(least)),
                Some(asked) if now >= appetite.last_ask + STARVED_AFTER => {
                    growth(size.midpoint(asked).max(least)).filter(|less| *less < asked)
                }
                Some(_) => None,
            };
        }
        appetite.held_since = None;
        if asked.is_none() && memory.present_mb.saturating_mul(100) >= size.saturating_mul(GROW_AT_PERCENT) {
            return growth(comfortable(memory.present_mb)).filter(|_| !is_short);
        }
        if now < appetite.watched_from + SHRINK_AFTER {
            return None;
        }
        let target = comfortable(appetite.recent_mb).max(round_up(appetite.floor_mb, step_mb));
        (appetite.recent_mb, appetite.watched_from) = (memory.present_mb, now);
        (target < size).then_some(target)
    }
}

impl Job {
    pub(super) fn on_measured(&mut self, node: &NodeId, statuses: &[ContainerStatus]) {
        self.measuring.remove(node);
        let room =
            Room { step_mb: self.step_mb, ceiling_mb: self.spec.max_memory_mb, is_short: self.is_short };
        for status in statuses {
            let (Some(run), Some(memory)) = (self.runs.get_mut(&status.id), &status.memory) else { continue };
            let present = run.container.size().clone();
            // A measurement from before the last resize says nothing of the present size.
            if status.size.memory_mb != present.memory_mb || !run.is_open_to_change(self.now) {
                continue;
            }
            if let Some(memory_mb) = run.next_size(memory, room, self.now) {
                let resize = if memory_mb > present.memory_mb { Update::Increase } else { Update::Decrease };
                run.appetite.last_ask = self.now;
                self.effects.push(run.ask(resize(Resources::new(memory_mb, present.vcores)), self.now));
            }
        }
    }

    pub(super) fn tend_memory(&mut self) {
        let mut by_node = BTreeMap::<&NodeId, Vec<&Run>>::new();
        for run in self.runs.values().filter(|run| run.given_up.is_none()) {
            by_node.entry(run.container.node()).or_default().push(run);
        }
        for (node, runs) in &by_node {
            if self.measuring.insert((*node).clone()) {
                let ids = runs.iter().map(|run| run.container.id()).collect();
                self.effects.push(Effect::Measure((*node).clone(), ids));
            }
        }
        let all: Vec<&Run> = by_node.values().flatten().copied().collect();
        let mut victims: Vec<_> = by_node.values().filter_map(|runs| victim(runs, self.now)).collect();
        if victims.is_empty() {
            // With one task on each node, what they all wait for may be their queue's limit.
            victims.extend(victim(&all, self.now));
        }
        if all.iter().any(|run| run.appetite.held_for(self.now) >= STARVED_AFTER) {
            self.short_until = self.now + SHORTAGE_LINGERS;
        }
        let is_short = self.now < self.short_until;
        if self.is_short != is_short {
            self.is_short = is_short;
            self.changed_asks.extend(self.waiting.keys());
        }
        if !victims.is_empty() && self.now >= self.next_eviction {
            self.next_eviction = self.now + BETWEEN_EVICTIONS;
            victims.into_iter().for_each(|id| self.evict(id));
        }
    }

    fn evict(&mut self, id: ContainerId) {
        if let Some(run) = self.runs.get_mut(&id) {
            let more = round_up(run.container.size().memory_mb.max(run.appetite.recent_mb) + 1, self.step_mb);
            run.restart_mb = more.min(self.spec.max_memory_mb);
        }
        self.give_up(id, GiveUp::NoRoomToGrow);
    }
}

/// The youngest of these runs, if none of them has been able to move for too long.
fn victim(runs: &[&Run], now: Duration) -> Option<ContainerId> {
    let patience = if runs.len() == 1 { ALONE_DEADLOCKED_AFTER } else { DEADLOCKED_AFTER };
    let is_deadlocked = runs.iter().all(|run| run.appetite.held_for(now) >= patience);
    runs.iter().map(|run| run.container.id()).max().filter(|_| is_deadlocked)
}
