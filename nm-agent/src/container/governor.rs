//! Decides, from each measurement of a container, what its limits are and whether it may go on.

use std::time::Duration;

use model::records::{ExecutionType, ExitStatus, MemoryUse};
use nm_core::{ExitReason, Measurement};

use super::Wish;
use crate::enforce::{Hold, LEAST_QUOTA_CORES, Limits, MemoryKill, NODE_RAN_OUT, Sample, Unenforced};
use crate::settings::{ContainerSettings, MAX_PROCESSES};

/// Room between where a container should wait and a limit that would harm it. At that limit cgroup v1 fails system
/// calls, and cgroup v2 kills.
const BACKSTOP_MARGIN_MB: i64 = 256;
/// The least room above the present use of a container that is shrinking.
const SHRINK_MARGIN_MB: i64 = 8;
/// A container that is held may first finish a system call, which can take this long and any amount of memory.
const LONGEST_SYSTEM_CALL: Duration = Duration::from_secs(5);
/// After that it still grows slowly. Once it has grown by this much, it is frozen.
const HELD_GROWTH_MB: i64 = 64;
/// How fast a process is taken to be able to touch new memory.
const FASTEST_GROWTH_MB_PER_MS: i64 = 2;
const CLOSEST_SAMPLES: Duration = Duration::from_millis(10);
/// Walking a tree of processes costs more than reading a cgroup.
const CLOSEST_WATCHING: Duration = Duration::from_millis(40);
/// An AM that grows a container ahead of need must have fresh figures.
const ELASTIC_SAMPLES: Duration = Duration::from_millis(100);
/// CPU time is counted in ticks, so a rate over less than this is noise.
const CPU_WINDOW: Duration = Duration::from_millis(500);

pub(super) struct Governor {
    settings: ContainerSettings,
    unenforced: Unenforced,
    hold: Hold,
    ceiling_mb: i64,
    gauge: Measurement,
    /// When the CPU rate was last worked out, and the time used by then.
    cpu_mark: Option<(Duration, Duration)>,
    /// Since when it has used more than its size, after a decrease.
    oversized_since: Option<Duration>,
    held: Option<Held>,
    /// It waits at its backstop.
    is_stalled: bool,
}

/// One wait of an elastic container for more memory.
#[derive(Clone, Copy)]
struct Held {
    since: Duration,
    /// Its use once [`LONGEST_SYSTEM_CALL`] had passed.
    settled_mb: i64,
}

impl Governor {
    /// `limit_mb` is what is enforced now, if that is known.
    pub(super) fn new(
        settings: ContainerSettings,
        unenforced: Unenforced,
        hold: Hold,
        ceiling_mb: i64,
        limit_mb: Option<i64>,
    ) -> Self {
        let memory = MemoryUse { limit_mb: limit_mb.unwrap_or(i64::MAX), ..MemoryUse::default() };
        Self {
            settings,
            unenforced,
            hold,
            ceiling_mb,
            gauge: Measurement { memory, ..Measurement::default() },
            cpu_mark: None,
            oversized_since: None,
            held: None,
            is_stalled: false,
        }
    }

    pub(super) fn gauge(&self) -> Measurement {
        self.gauge
    }

    /// The kernel has taken the limits for this wish.
    pub(super) fn enforced(&mut self, wish: &Wish) {
        self.gauge.version = wish.version;
    }

    fn is_elastic(&self, wish: &Wish) -> bool {
        wish.memory_mb < self.ceiling_mb
    }

    fn has_cgroup(&self) -> bool {
        self.hold != Hold::Signal
    }

    /// The ending of a container that reached the limit at which it is killed.
    pub(super) fn killed_at(&self, peak_mb: i64, wish: &Wish) -> ExitReason {
        out_of_memory(peak_mb.max(self.gauge.memory.peak_mb), wish.memory_mb.max(self.ceiling_mb))
    }

    /// Gives the reason if the container must be killed.
    pub(super) fn review(&mut self, wish: &Wish, sample: &Sample, now: Duration) -> Option<ExitReason> {
        self.count_cpu(sample.cpu, now);
        let (size_mb, present_mb, is_elastic) = (wish.memory_mb, sample.memory_mb, self.is_elastic(wish));
        let memory = &mut self.gauge.memory;
        // A stall below a limit that has since been raised says nothing of the new size.
        self.is_stalled = sample.is_stalled && size_mb <= memory.limit_mb;
        memory.present_mb = present_mb;
        memory.peak_mb = memory.peak_mb.max(present_mb);
        memory.held_at_limit = is_elastic && (present_mb >= size_mb || self.is_stalled);
        // A limit below the present use would kill at once, or be refused. So it follows the use down. cgroup v1 does
        // not show page tables, which grow with the use.
        let margin_mb = SHRINK_MARGIN_MB.max(present_mb / 128);
        let reachable_mb = memory.limit_mb.min(present_mb + margin_mb);
        memory.limit_mb = if is_elastic { size_mb } else { size_mb.max(reachable_mb) };
        self.follow_hold(now);

        let is_oversized = !is_elastic && present_mb > size_mb;
        self.oversized_since = is_oversized.then(|| self.oversized_since.unwrap_or(now));
        let is_overdue = self.oversized_since.is_some_and(|since| now - since >= self.settings.shrink_grace);
        let is_over = !self.has_cgroup() && present_mb > self.limits(wish).memory_mb;
        match sample.memory_kill {
            Some(MemoryKill::AtLimit { peak_mb }) => return Some(self.killed_at(peak_mb, wish)),
            Some(MemoryKill::NodeRanOut) => return Some(ExitReason::new(ExitStatus(137), NODE_RAN_OUT)),
            None if is_over || is_overdue => return Some(self.killed_at(present_mb, wish)),
            None => {}
        }
        (sample.threads > self.settings.max_processes).then(|| {
            let (count, limit) = (sample.threads, self.settings.max_processes);
            let text = format!(
                "Container killed for having {count} processes and threads; {MAX_PROCESSES} is {limit}"
            );
            ExitReason::new(ExitStatus(137), text)
        })
    }

    fn count_cpu(&mut self, used: Duration, now: Duration) {
        let (then, used_then) = *self.cpu_mark.get_or_insert((now, used));
        if now - then >= CPU_WINDOW {
            self.gauge.cores = used.saturating_sub(used_then).div_duration_f32(now - then);
            self.cpu_mark = Some((now, used));
        }
    }

    fn follow_hold(&mut self, now: Duration) {
        let MemoryUse { present_mb, held_at_limit, .. } = self.gauge.memory;
        if !held_at_limit {
            self.held = None;
            return;
        }
        let held = self.held.get_or_insert(Held { since: now, settled_mb: present_mb });
        if now - held.since < LONGEST_SYSTEM_CALL {
            held.settled_mb = present_mb;
        }
    }

    pub(super) fn limits(&self, wish: &Wish) -> Limits {
        let (memory_mb, backstop_mb) = self.memory_limits(wish);
        let is_throttled = self.hold == Hold::CpuQuota && self.held.is_some();
        let share = self.settings.cores_per_vcore.map(|cores| cores * wish.vcores as f64);
        Limits {
            memory_mb,
            backstop_mb,
            vcores: wish.vcores,
            is_opportunistic: wish.execution == ExecutionType::Opportunistic,
            quota_cores: if is_throttled { Some(LEAST_QUOTA_CORES) } else { share },
            processes: self.settings.max_processes,
            unenforced: self.unenforced,
        }
    }

    /// Where the container is killed, and where the kernel makes it wait.
    fn memory_limits(&self, wish: &Wish) -> (i64, Option<i64>) {
        let MemoryUse { present_mb, limit_mb, .. } = self.gauge.memory;
        if !self.is_elastic(wish) {
            let waits_while_shrinking = self.hold == Hold::MemoryHigh && limit_mb > wish.memory_mb;
            if waits_while_shrinking {
                return (limit_mb.saturating_add(BACKSTOP_MARGIN_MB), Some(limit_mb));
            }
            return (limit_mb, None);
        }
        let backstop_mb = match self.hold {
            Hold::MemoryHigh => Some(wish.memory_mb),
            // The quota holds it now. A system call that is under way may run to its end, and must not fail.
            Hold::CpuQuota if self.held.is_some() && !self.is_stalled => None,
            _ => Some((wish.memory_mb + BACKSTOP_MARGIN_MB).max(present_mb).min(self.ceiling_mb)),
        };
        (self.ceiling_mb, backstop_mb)
    }

    pub(super) fn is_frozen(&self, wish: &Wish) -> bool {
        let has_no_other_hold = |held: Held| match self.hold {
            Hold::MemoryHigh | Hold::CpuQuota => {
                self.gauge.memory.present_mb >= held.settled_mb + HELD_GROWTH_MB
            }
            Hold::Freezer | Hold::Signal => true,
        };
        wish.is_paused || self.held.is_some_and(has_no_other_hold)
    }

    /// Where the agent is the one that acts at the limit, it looks again before the container can be far past it.
    pub(super) fn next_sample_in(&self, wish: &Wish) -> Duration {
        let MemoryUse { present_mb, limit_mb, .. } = self.gauge.memory;
        let usual = self.settings.sample_interval;
        let (is_elastic, is_shrinking) = (self.is_elastic(wish), limit_mb > wish.memory_mb);
        let longest = if is_elastic || is_shrinking { usual.min(ELASTIC_SAMPLES) } else { usual };
        if wish.is_paused || self.held.is_some() || (self.has_cgroup() && !is_elastic) {
            return longest;
        }
        let to_limit =
            Duration::from_millis(((limit_mb - present_mb).max(0) / FASTEST_GROWTH_MB_PER_MS) as u64);
        to_limit.max(if self.has_cgroup() { CLOSEST_SAMPLES } else { CLOSEST_WATCHING }).min(longest)
    }
}

pub(super) fn out_of_memory(peak_mb: i64, limit_mb: i64) -> ExitReason {
    // The peak is only where it was stopped, so the real need is higher.
    let try_mb = (limit_mb.saturating_mul(2).max(peak_mb.saturating_add(peak_mb / 4)) + 127) / 128 * 128;
    let text = format!(
        "Container killed for running beyond its physical memory limit: peak {peak_mb} MiB, limit {limit_mb} MiB. \
         Try {try_mb} MiB, as in `heddle run --memory {try_mb}m`."
    );
    ExitReason::new(ExitStatus::EXCEEDED_MEMORY, text)
}
