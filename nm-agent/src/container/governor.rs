//! Decides, from each measurement of a container, what its limits are and whether it may go on.

use std::time::Duration;

use protocol::records::{ExecutionType, ExitStatus, MemoryUse};

use super::Wish;
use crate::enforce::{Limits, Sample};
use crate::node::{Ending, Gauge};
use crate::settings::{ContainerSettings, MAX_PROCESSES};

/// Room above an elastic container's size, for what it touches before the agent holds it. At the kernel's own
/// limit cgroup v1 fails system calls, so a container must not get there.
const BACKSTOP_MARGIN_MB: i64 = 256;
/// Room above the present use of a container that is shrinking.
const SHRINK_MARGIN_MB: i64 = 8;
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
    ceiling_mb: i64,
    has_cgroup: bool,
    gauge: Gauge,
    /// When the CPU rate was last worked out, and the time used by then.
    cpu_mark: Option<(Duration, Duration)>,
    /// Since when it has used more than its size, after a decrease.
    oversized_since: Option<Duration>,
}

impl Governor {
    /// `limit_mb` is what is enforced now, if that is known.
    pub(super) fn new(
        settings: ContainerSettings,
        ceiling_mb: i64,
        has_cgroup: bool,
        limit_mb: Option<i64>,
    ) -> Self {
        let memory = MemoryUse { limit_mb: limit_mb.unwrap_or(i64::MAX), ..MemoryUse::default() };
        let gauge = Gauge { memory, ..Gauge::default() };
        Self { settings, ceiling_mb, has_cgroup, gauge, cpu_mark: None, oversized_since: None }
    }

    pub(super) fn gauge(&self) -> Gauge {
        self.gauge
    }

    /// The kernel has taken the limits for this wish.
    pub(super) fn enforced(&mut self, wish: &Wish) {
        self.gauge.version = wish.version;
    }

    fn is_elastic(&self, wish: &Wish) -> bool {
        wish.memory_mb < self.ceiling_mb
    }

    /// Gives the reason if the container must be killed.
    pub(super) fn review(&mut self, wish: &Wish, sample: &Sample, now: Duration) -> Option<Ending> {
        self.count_cpu(sample.cpu, now);
        let (size_mb, present_mb, is_elastic) = (wish.memory_mb, sample.memory_mb, self.is_elastic(wish));
        let memory = &mut self.gauge.memory;
        memory.present_mb = present_mb;
        memory.peak_mb = memory.peak_mb.max(present_mb);
        memory.held_at_limit = is_elastic && (present_mb >= size_mb || sample.is_stalled);
        // A limit below the present use would kill at once, or be refused. So it follows the use down.
        let reachable_mb = memory.limit_mb.min(present_mb + SHRINK_MARGIN_MB);
        memory.limit_mb = if is_elastic { size_mb } else { size_mb.max(reachable_mb) };

        let is_oversized = !is_elastic && memory.limit_mb > size_mb && present_mb > size_mb;
        self.oversized_since = is_oversized.then(|| self.oversized_since.unwrap_or(now));
        let is_overdue = self.oversized_since.is_some_and(|since| now - since >= self.settings.shrink_grace);
        let is_over = !self.has_cgroup && present_mb > self.limits(wish).memory_mb;
        if is_over || is_overdue || sample.killed_at_mb.is_some() {
            let limit_mb = if is_over && is_elastic { self.ceiling_mb } else { size_mb };
            return Some(out_of_memory(
                self.gauge.memory.peak_mb.max(sample.killed_at_mb.unwrap_or(0)),
                limit_mb,
            ));
        }
        (sample.threads > self.settings.max_processes).then(|| {
            let (count, limit) = (sample.threads, self.settings.max_processes);
            let text = format!(
                "Container killed for having {count} processes and threads; {MAX_PROCESSES} is {limit}"
            );
            Ending::new(ExitStatus(137), text)
        })
    }

    fn count_cpu(&mut self, used: Duration, now: Duration) {
        let (then, used_then) = *self.cpu_mark.get_or_insert((now, used));
        if now - then >= CPU_WINDOW {
            self.gauge.cores = used.saturating_sub(used_then).div_duration_f32(now - then);
            self.cpu_mark = Some((now, used));
        }
    }

    pub(super) fn limits(&self, wish: &Wish) -> Limits {
        let is_elastic = self.is_elastic(wish);
        Limits {
            memory_mb: if is_elastic { self.ceiling_mb } else { self.gauge.memory.limit_mb },
            backstop_mb: is_elastic.then(|| {
                let floor_mb = wish.memory_mb.max(self.gauge.memory.present_mb - BACKSTOP_MARGIN_MB);
                (floor_mb + BACKSTOP_MARGIN_MB).min(self.ceiling_mb)
            }),
            vcores: wish.vcores,
            is_opportunistic: wish.execution == ExecutionType::Opportunistic,
            quota_cores: self.settings.cores_per_vcore.map(|cores| cores * wish.vcores as f64),
            processes: self.settings.max_processes,
        }
    }

    pub(super) fn is_frozen(&self, wish: &Wish) -> bool {
        wish.is_paused || self.gauge.memory.held_at_limit
    }

    /// Where the agent is the one that acts at the limit, it looks again before the container can be far past it.
    pub(super) fn next_sample_in(&self, wish: &Wish) -> Duration {
        let MemoryUse { present_mb, limit_mb, .. } = self.gauge.memory;
        let usual = self.settings.sample_interval;
        let (is_elastic, is_shrinking) = (self.is_elastic(wish), limit_mb > wish.memory_mb);
        let longest = if is_elastic || is_shrinking { usual.min(ELASTIC_SAMPLES) } else { usual };
        if self.is_frozen(wish) || (self.has_cgroup && !is_elastic) {
            return longest;
        }
        let to_limit =
            Duration::from_millis(((limit_mb - present_mb).max(0) / FASTEST_GROWTH_MB_PER_MS) as u64);
        to_limit.max(if self.has_cgroup { CLOSEST_SAMPLES } else { CLOSEST_WATCHING }).min(longest)
    }
}

pub(super) fn out_of_memory(peak_mb: i64, limit_mb: i64) -> Ending {
    // The peak is only where it was stopped, so the real need is higher.
    let try_mb = (limit_mb.saturating_mul(2).max(peak_mb.saturating_add(peak_mb / 4)) + 127) / 128 * 128;
    let text = format!(
        "Container killed for running beyond its physical memory limit: peak {peak_mb} MiB, limit {limit_mb} MiB. \
         Try {try_mb} MiB, as in `heddle run --memory {try_mb}m`."
    );
    Ending::new(ExitStatus::EXCEEDED_MEMORY, text)
}
