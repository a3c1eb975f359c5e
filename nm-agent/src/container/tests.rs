use super::*;
use crate::enforce::Sample;

const GRACE: Duration = Duration::from_secs(60);
const SETTINGS: ContainerSettings = ContainerSettings {
    kill_delay: Duration::ZERO,
    sample_interval: Duration::from_secs(1),
    shrink_grace: GRACE,
    max_processes: 10,
    log_limit: None,
    cores_per_vcore: None,
};

fn sized(memory_mb: i64) -> Wish {
    Wish {
        version: 0,
        memory_mb,
        vcores: 1,
        execution: ExecutionType::Guaranteed,
        is_paused: false,
        must_stop: false,
    }
}

fn using(memory_mb: i64) -> Sample {
    Sample { memory_mb, ..Sample::default() }
}

#[test]
fn a_limit_follows_the_use_down_to_a_smaller_size_and_never_back_up() {
    let mut governor = Governor::new(SETTINGS, 0, true, Some(1024));
    for (present_mb, limit_mb) in [(600, 608), (605, 608), (300, 308), (100, 256), (250, 256)] {
        assert_eq!(governor.review(&sized(256), &using(present_mb), Duration::ZERO), None);
        assert_eq!(governor.limits(&sized(256)).memory_mb, limit_mb);
    }
    assert_eq!(governor.review(&sized(256), &using(250), 2 * GRACE), None);
}

#[test]
fn a_container_that_never_fits_its_smaller_size_is_killed_after_the_grace() {
    let mut governor = Governor::new(SETTINGS, 0, true, Some(1024));
    assert_eq!(governor.review(&sized(256), &using(600), GRACE), None);
    assert_eq!(governor.review(&sized(256), &using(600), 2 * GRACE), Some(out_of_memory(600, 256)));
    assert!(out_of_memory(600, 256).diagnostics.contains("peak 600 MiB, limit 256 MiB. Try 768 MiB"));
}

#[test]
fn an_elastic_container_is_held_at_its_size_below_a_backstop() {
    let mut governor = Governor::new(SETTINGS, 1024, true, Some(128));
    for (size_mb, present_mb, is_held, backstop_mb) in [
        (128, 100, false, Some(384)),
        (128, 140, true, Some(384)),
        (896, 800, false, Some(1024)),
        (128, 800, true, Some(800)),
        (1024, 800, false, None),
    ] {
        let wish = sized(size_mb);
        assert_eq!(governor.review(&wish, &using(present_mb), Duration::ZERO), None);
        let limits = governor.limits(&wish);
        assert_eq!(
            (governor.is_frozen(&wish), limits.backstop_mb, limits.memory_mb),
            (is_held, backstop_mb, 1024)
        );
    }
}

#[test]
fn a_watched_container_is_looked_at_more_often_as_it_nears_its_limit() {
    let (mut governor, wish) = (Governor::new(SETTINGS, 0, false, Some(4096)), sized(4096));
    for (present_mb, next_ms) in [(0, 1000), (3096, 500), (4096, 40)] {
        assert_eq!(governor.review(&wish, &using(present_mb), Duration::ZERO), None);
        assert_eq!(governor.next_sample_in(&wish).as_millis(), next_ms);
    }
    assert_eq!(governor.review(&wish, &using(4097), Duration::ZERO), Some(out_of_memory(4097, 4096)));
}
