use super::limiter::out_of_memory;
use super::*;
use crate::enforce::{HoldMethod, MemoryKill, Sample, Unenforced};

const GRACE: Duration = Duration::from_secs(60);
const SETTINGS: ContainerSettings = ContainerSettings {
    kill_delay: Duration::ZERO,
    sample_interval: Duration::from_secs(1),
    shrink_grace: GRACE,
    max_processes: 10,
    log_limit: None,
    cores_per_vcore: None,
};

fn limiter(hold: HoldMethod, ceiling_mb: i64, limit_mb: i64) -> Limiter {
    Limiter::new(SETTINGS, Unenforced::default(), hold, ceiling_mb, Some(limit_mb))
}

fn sized(memory_mb: i64) -> DesiredState {
    DesiredState {
        version: 0,
        memory_mb,
        vcores: 1,
        execution: ExecutionType::Guaranteed,
        is_paused: false,
        is_displaced_task: false,
        must_stop: false,
        is_in_grace: false,
    }
}

fn using(memory_mb: i64) -> Sample {
    Sample { memory_mb, ..Sample::default() }
}

#[test]
fn a_limit_follows_the_use_down_to_a_smaller_size_and_never_back_up() {
    let mut limiter = limiter(HoldMethod::CpuQuota, 0, 1024);
    for (present_mb, limit_mb) in [(600, 608), (605, 608), (300, 308), (100, 256), (250, 256)] {
        assert_eq!(limiter.review(&sized(256), &using(present_mb), Duration::ZERO), None);
        assert_eq!(limiter.limits(&sized(256)).memory_mb, limit_mb);
    }
    assert_eq!(limiter.review(&sized(256), &using(250), 2 * GRACE), None);
}

#[test]
fn a_container_that_never_fits_its_smaller_size_is_killed_after_the_grace() {
    let mut limiter = limiter(HoldMethod::CpuQuota, 0, 1024);
    assert_eq!(limiter.review(&sized(256), &using(600), GRACE), None);
    assert_eq!(limiter.review(&sized(256), &using(600), 2 * GRACE), Some(out_of_memory(600, 256)));
    assert!(out_of_memory(600, 256).diagnostics.contains("peak 600 MiB, limit 256 MiB. Try 768 MiB"));
}

#[test]
fn an_elastic_container_is_held_at_its_size_below_a_soft_limit() {
    let mut limiter = limiter(HoldMethod::Freezer, 1024, 128);
    for (size_mb, present_mb, is_held, soft_limit_mb) in [
        (128, 100, false, Some(384)),
        (128, 140, true, Some(384)),
        (896, 800, false, Some(1024)),
        (128, 800, true, Some(800)),
        (1024, 800, false, None),
    ] {
        let desired = sized(size_mb);
        assert_eq!(limiter.review(&desired, &using(present_mb), Duration::ZERO), None);
        let limits = limiter.limits(&desired);
        assert_eq!(
            (limiter.is_frozen(&desired), limits.soft_limit_mb, limits.memory_mb),
            (is_held, soft_limit_mb, 1024)
        );
    }
}

#[test]
fn a_watched_container_is_looked_at_more_often_as_it_nears_its_limit() {
    let mut limiter = limiter(HoldMethod::Signal, 0, 4096);
    let desired = sized(4096);
    for (present_mb, next_ms) in [(0, 1000), (3096, 500), (4096, 40)] {
        assert_eq!(limiter.review(&desired, &using(present_mb), Duration::ZERO), None);
        assert_eq!(limiter.next_sample_in(&desired).as_millis(), next_ms);
    }
    assert_eq!(limiter.review(&desired, &using(4097), Duration::ZERO), Some(out_of_memory(4097, 4096)));
}

#[test]
fn under_version_2_a_shrinking_container_waits_at_its_limit_and_is_not_killed_there() {
    let mut limiter = limiter(HoldMethod::MemoryHigh, 0, 16_384);
    for (present_mb, memory_mb, soft_limit_mb) in
        [(8192, 8512, Some(8256)), (600, 864, Some(608)), (100, 256, None)]
    {
        assert_eq!(limiter.review(&sized(256), &using(present_mb), Duration::ZERO), None);
        let limits = limiter.limits(&sized(256));
        assert_eq!((limits.memory_mb, limits.soft_limit_mb), (memory_mb, soft_limit_mb));
    }
}

#[test]
fn a_held_container_is_frozen_only_if_it_keeps_growing() {
    for (hold, soft_limit_mb, quota_cores) in
        [(HoldMethod::MemoryHigh, Some(128), None), (HoldMethod::CpuQuota, None, Some(0.01))]
    {
        let mut limiter = limiter(hold, 1024, 128);
        let desired = sized(128);
        for (seconds, present_mb, is_frozen) in
            [(0, 130, false), (1, 600, false), (60, 663, false), (61, 664, true)]
        {
            assert_eq!(limiter.review(&desired, &using(present_mb), Duration::from_secs(seconds)), None);
            let limits = limiter.limits(&desired);
            assert!(limiter.measurement.memory.held_at_limit);
            assert_eq!((limits.soft_limit_mb, limits.quota_cores), (soft_limit_mb, quota_cores));
            assert_eq!(limiter.is_frozen(&desired), is_frozen);
        }
        let grown = sized(768);
        assert_eq!(limiter.review(&grown, &using(664), Duration::from_secs(62)), None);
        assert!(!limiter.is_frozen(&grown) && limiter.limits(&grown).quota_cores.is_none());
    }
}

#[test]
fn a_stall_counts_as_a_hold_only_at_the_present_size() {
    let mut limiter = limiter(HoldMethod::MemoryHigh, 1024, 128);
    let stalled = Sample { is_stalled: true, ..using(100) };
    for (size_mb, is_held) in [(128, true), (256, false), (256, true)] {
        assert_eq!(limiter.review(&sized(size_mb), &stalled, Duration::ZERO), None);
        assert_eq!(limiter.measurement.memory.held_at_limit, is_held);
    }
}

#[test]
fn a_memory_kill_names_the_limit_only_if_that_was_the_cause() {
    let reason = |kill| {
        let sample = Sample { memory_kill: Some(kill), ..using(0) };
        limiter(HoldMethod::MemoryHigh, 512, 128).review(&sized(128), &sample, Duration::ZERO).unwrap()
    };
    assert_eq!(reason(MemoryKill::AtLimit { peak_mb: 512 }), out_of_memory(512, 512));
    let by_node = reason(MemoryKill::NodeRanOut);
    assert!(by_node.exit == ExitStatus(137) && by_node.diagnostics.contains("its node ran out of memory"));
}

#[test]
fn a_watched_container_is_stopped_only_if_its_increase_does_not_come() {
    let mut limiter = limiter(HoldMethod::Signal, 1024, 128);
    for (seconds, size_mb, is_frozen) in
        [(0, 128, false), (1, 256, false), (2, 256, false), (3, 256, true), (4, 512, false)]
    {
        assert_eq!(limiter.review(&sized(size_mb), &using(600), Duration::from_secs(seconds)), None);
        assert!(limiter.measurement.memory.held_at_limit);
        assert_eq!(limiter.is_frozen(&sized(size_mb)), is_frozen, "{seconds}");
    }
}
