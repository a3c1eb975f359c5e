//! Decides, from each measurement of a container, what its limits are and whether it may go on.

use std::time::Duration;

use model::records::{ExecutionType, ExitStatus, MemoryUse};
use nm_core::{ExitReason, Measurement};

use super::DesiredState;
use crate::enforce::{HoldMethod, LEAST_QUOTA_CORES, Limits, MemoryKill, NODE_RAN_OUT, Sample, Unenforced};
use crate::settings::{ContainerSettings, MAX_PROCESSES};

/// The room between the level at which a container should wait and the limit that would harm it. At that limit cgroup
/// v1 fails system calls, and cgroup v2 kills.
const SOFT_LIMIT_MARGIN_MB: i64 = 256;
/// The least room above the present use of a container that is shrinking.
const SHRINK_MARGIN_MB: i64 = 8;
/// A container that is held may first finish a system call, which can take this long and any amount of memory.
const LONGEST_SYSTEM_CALL: Duration = Duration::from_secs(5);
/// After that time a held container still grows slowly. Once it has grown by this much, it is frozen.
const HELD_GROWTH_MB: i64 = 64;
/// Without a cgroup the only way to hold a container is SIGSTOP, which cuts a large `read` or `write` short. So the
/// container runs on, up to its ceiling, unless it has waited this long for an increase.
const SIGSTOP_DELAY: Duration = Duration::from_secs(2);
/// The fastest that a process is assumed to touch new memory.
const FASTEST_GROWTH_MB_PER_MS: i64 = 2;
const CLOSEST_SAMPLES: Duration = Duration::from_millis(10);
/// Walking a tree of processes costs more than reading a cgroup.
const CLOSEST_WATCHING: Duration = Duration::from_millis(40);
/// An AM that grows a container ahead of need must have fresh figures.
const ELASTIC_SAMPLES: Duration = Duration::from_millis(100);
/// CPU time is counted in ticks, so a rate over less than this is noise.
const CPU_WINDOW: Duration = Duration::from_millis(500);

pub(super) struct Limiter {
    settings: ContainerSettings,
    unenforced: Unenforced,
    hold: HoldMethod,
    ceiling_mb: i64,
    pub(super) measurement: Measurement,
    /// When the CPU rate was last computed, and the CPU time used by then.
    cpu_mark: Option<(Duration, Duration)>,
    /// Since when the container has used more than its size, after a decrease.
    oversized_since: Option<Duration>,
    held: Option<Held>,
    /// The kernel is making the container wait at its soft limit.
    is_stalled: bool,
}

/// One wait of an elastic container for more memory.
#[derive(Clone, Copy)]
struct Held {
    since: Duration,
    /// What the container used once [`LONGEST_SYSTEM_CALL`] had passed.
    settled_mb: i64,
    /// The container's size, and since when it has had that size during this wait.
    size_mb: i64,
    size_since: Duration,
    /// Whether it has waited for [`SIGSTOP_DELAY`] at this size.
    is_overdue: bool,
}

impl Limiter {
    /// `limit_mb` is what is enforced now, if that is known.
    pub(super) fn new(
        settings: ContainerSettings,
        unenforced: Unenforced,
        hold: HoldMethod,
        ceiling_mb: i64,
        limit_mb: Option<i64>,
    ) -> Self {
        let memory = MemoryUse { limit_mb: limit_mb.unwrap_or(i64::MAX), ..MemoryUse::default() };
        Self {
            settings,
            unenforced,
            hold,
            ceiling_mb,
            measurement: Measurement { memory, ..Measurement::default() },
            cpu_mark: None,
            oversized_since: None,
            held: None,
            is_stalled: false,
        }
    }

    fn is_elastic(&self, desired: &DesiredState) -> bool {
        desired.memory_mb < self.ceiling_mb
    }

    fn has_cgroup(&self) -> bool {
        self.hold != HoldMethod::Signal
    }

    /// The exit reason for a container that reached the limit at which it is killed.
    pub(super) fn killed_at(&self, peak_mb: i64, desired: &DesiredState) -> ExitReason {
        out_of_memory(peak_mb.max(self.measurement.memory.peak_mb), desired.memory_mb.max(self.ceiling_mb))
    }

    /// Returns the reason if the container must be killed.
    pub(super) fn review(
        &mut self,
        desired: &DesiredState,
        sample: &Sample,
        now: Duration,
    ) -> Option<ExitReason> {
        self.count_cpu(sample.cpu, now);
        let size_mb = desired.memory_mb;
        let present_mb = sample.memory_mb;
        let is_elastic = self.is_elastic(desired);
        let memory = &mut self.measurement.memory;
        // A stall at a limit that has since been raised does not show that the new size is too small.
        self.is_stalled = sample.is_stalled && size_mb <= memory.limit_mb;
        memory.present_mb = present_mb;
        memory.peak_mb = memory.peak_mb.max(present_mb);
        memory.held_at_limit = is_elastic && (present_mb >= size_mb || self.is_stalled);
        // A limit below the present use would kill at once, or be refused. So it follows the use down. cgroup v1 does
        // not show page tables, which grow with the use.
        let margin_mb = SHRINK_MARGIN_MB.max(present_mb / 128);
        let reachable_mb = memory.limit_mb.min(present_mb + margin_mb);
        memory.limit_mb = if is_elastic { size_mb } else { size_mb.max(reachable_mb) };
        self.follow_hold(size_mb, now);

        let is_oversized = !is_elastic && present_mb > size_mb;
        self.oversized_since = is_oversized.then(|| self.oversized_since.unwrap_or(now));
        let is_overdue = self.oversized_since.is_some_and(|since| now - since >= self.settings.shrink_grace);
        let is_over = !self.has_cgroup() && present_mb > self.limits(desired).memory_mb;
        match sample.memory_kill {
            Some(MemoryKill::AtLimit { peak_mb }) => return Some(self.killed_at(peak_mb, desired)),
            Some(MemoryKill::NodeRanOut) => return Some(ExitReason::new(ExitStatus(137), NODE_RAN_OUT)),
            None if is_over || is_overdue => return Some(self.killed_at(present_mb, desired)),
            None => {}
        }
        (sample.threads > self.settings.max_processes).then(|| {
            let count = sample.threads;
            let limit = self.settings.max_processes;
            let text = format!(
                "Container killed for having {count} processes and threads; {MAX_PROCESSES} is {limit}"
            );
            ExitReason::new(ExitStatus(137), text)
        })
    }

    fn count_cpu(&mut self, used: Duration, now: Duration) {
        let (then, used_then) = *self.cpu_mark.get_or_insert((now, used));
        if now - then >= CPU_WINDOW {
            self.measurement.cores = used.saturating_sub(used_then).div_duration_f32(now - then);
            self.cpu_mark = Some((now, used));
        }
    }

    fn follow_hold(&mut self, size_mb: i64, now: Duration) {
        let MemoryUse { present_mb, held_at_limit, .. } = self.measurement.memory;
        if !held_at_limit {
            self.held = None;
            return;
        }
        let held = self.held.get_or_insert(Held {
            since: now,
            settled_mb: present_mb,
            size_mb,
            size_since: now,
            is_overdue: false,
        });
        if held.size_mb != size_mb {
            held.size_mb = size_mb;
            held.size_since = now;
        }
        held.is_overdue = now - held.size_since >= SIGSTOP_DELAY;
        if now - held.since < LONGEST_SYSTEM_CALL {
            held.settled_mb = present_mb;
        }
    }

    pub(super) fn limits(&self, desired: &DesiredState) -> Limits {
        let (memory_mb, soft_limit_mb) = self.memory_limits(desired);
        let is_throttled = self.hold == HoldMethod::CpuQuota && self.held.is_some();
        let share = self.settings.cores_per_vcore.map(|cores| cores * desired.vcores as f64);
        Limits {
            memory_mb,
            soft_limit_mb,
            vcores: desired.vcores,
            is_opportunistic: desired.execution == ExecutionType::Opportunistic,
            quota_cores: if is_throttled { Some(LEAST_QUOTA_CORES) } else { share },
            processes: self.settings.max_processes,
            unenforced: self.unenforced,
        }
    }

    /// Returns the limit at which the container is killed, and the soft limit at which the kernel makes it wait.
    fn memory_limits(&self, desired: &DesiredState) -> (i64, Option<i64>) {
        let MemoryUse { present_mb, limit_mb, .. } = self.measurement.memory;
        if !self.is_elastic(desired) {
            let waits_while_shrinking = self.hold == HoldMethod::MemoryHigh && limit_mb > desired.memory_mb;
            if waits_while_shrinking {
                return (limit_mb.saturating_add(SOFT_LIMIT_MARGIN_MB), Some(limit_mb));
            }
            return (limit_mb, None);
        }
        let soft_limit_mb = match self.hold {
            HoldMethod::MemoryHigh => Some(desired.memory_mb),
            // The CPU quota holds the container now. A system call that is under way may run to its end, and must not
            // fail.
            HoldMethod::CpuQuota if self.held.is_some() && !self.is_stalled => None,
            _ => Some((desired.memory_mb + SOFT_LIMIT_MARGIN_MB).max(present_mb).min(self.ceiling_mb)),
        };
        (self.ceiling_mb, soft_limit_mb)
    }

    pub(super) fn is_frozen(&self, desired: &DesiredState) -> bool {
        let has_no_other_hold = |held: Held| match self.hold {
            HoldMethod::MemoryHigh | HoldMethod::CpuQuota => {
                self.measurement.memory.present_mb >= held.settled_mb + HELD_GROWTH_MB
            }
            HoldMethod::Freezer => true,
            HoldMethod::Signal => held.is_overdue,
        };
        desired.is_paused || self.held.is_some_and(has_no_other_hold)
    }

    /// If the agent and not the kernel enforces the limit, the next sample comes before the container can be far past
    /// it.
    pub(super) fn next_sample_in(&self, desired: &DesiredState) -> Duration {
        let MemoryUse { present_mb, limit_mb, .. } = self.measurement.memory;
        let usual = self.settings.sample_interval;
        let is_elastic = self.is_elastic(desired);
        let is_shrinking = limit_mb > desired.memory_mb;
        let longest = if is_elastic || is_shrinking { usual.min(ELASTIC_SAMPLES) } else { usual };
        if desired.is_paused || self.held.is_some() || (self.has_cgroup() && !is_elastic) {
            return longest;
        }
        let to_limit =
            Duration::from_millis(((limit_mb - present_mb).max(0) / FASTEST_GROWTH_MB_PER_MS) as u64);
        to_limit.max(if self.has_cgroup() { CLOSEST_SAMPLES } else { CLOSEST_WATCHING }).min(longest)
    }
}

pub(super) fn out_of_memory(peak_mb: i64, limit_mb: i64) -> ExitReason {
    // The peak is only the point at which the container was killed, so its real need is higher.
    let try_mb = (limit_mb.saturating_mul(2).max(peak_mb.saturating_add(peak_mb / 4)) + 127) / 128 * 128;
    let text = format!(
        "Container killed for running beyond its physical memory limit: peak {peak_mb} MiB, limit {limit_mb} MiB. \
         Try {try_mb} MiB, as in `heddle run --memory {try_mb}m`."
    );
    ExitReason::new(ExitStatus::EXCEEDED_MEMORY, text)
}
