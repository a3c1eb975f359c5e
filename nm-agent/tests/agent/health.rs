//! The node's size, its health script and its disks.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use model::link::Health;

use crate::rig::{Rig, assert_ended, eventually, shell};

async fn health_becomes(rig: &Rig, check: impl Fn(&Health) -> bool) {
    eventually("the node's health", || check(&rig.leader().heard().health)).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_health_script_takes_the_node_out_and_brings_it_back() {
    let mut rig = Rig::prepare(&[
        ("yarn.nodemanager.health-checker.script.path", "${hadoop.tmp.dir}/check"),
        ("yarn.nodemanager.health-checker.script.opts", "${hadoop.tmp.dir}/verdict"),
        ("yarn.nodemanager.health-checker.interval-ms", "20"),
        ("yarn.nodemanager.health-checker.script.timeout-ms", "1000"),
    ])
    .await;
    fs::write(rig.path("check"), "#!/bin/sh\n. \"$1\"\n").unwrap();
    fs::set_permissions(rig.path("check"), fs::Permissions::from_mode(0o755)).unwrap();
    rig.start_agent().await;
    for (verdict, complaint) in [
        ("echo ok; echo ERROR no fan", Some("ERROR no fan")),
        ("exit 1", None),
        ("seq 100000; echo ERROR at the end", Some("ERROR at the end")),
        ("sleep 600", Some("timed out")),
    ] {
        fs::write(rig.path("verdict"), verdict).unwrap();
        health_becomes(&rig, |health| match (health, complaint) {
            (Health::Bad(report), Some(complaint)) => report.contains(complaint),
            (health, complaint) => *health == Health::Good && complaint.is_none(),
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn bad_disks_stop_new_work_and_keep_the_old() {
    let rig = Rig::start(&[
        ("yarn.nodemanager.local-dirs", "${hadoop.tmp.dir}/one,file://${hadoop.tmp.dir}/two"),
        ("yarn.nodemanager.disk-health-checker.interval-ms", "20"),
    ])
    .await;
    let old = rig.launch(shell(&format!("echo $$; {}", rig.gate("go")))).await;
    rig.numbers(old, 1).await;
    let rename = |from, to| fs::rename(rig.path(from), rig.path(to)).unwrap();
    rename("one", "one.away");
    rename("two", "two.away");
    health_becomes(
        &rig,
        |health| matches!(health, Health::Full(why) if why.contains("one cannot be written")),
    )
    .await;
    rename("two.away", "two");
    health_becomes(
        &rig,
        |health| matches!(health, Health::Degraded(why) if why.contains("one cannot be written")),
    )
    .await;
    for _ in 0..2 {
        assert!(rig.output(rig.run(shell("pwd")).await.id).contains("/two/apps/"));
    }
    rig.open("go");
    assert_ended(&rig.completion(old).await, 0, &[]);

    let full =
        Rig::start(&[("yarn.nodemanager.disk-health-checker.min-free-space-per-disk-mb", "999999999999")])
            .await;
    assert!(matches!(full.hello().heartbeat.health, Health::Full(why) if why.contains("MiB free")));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_size_is_detected_on_request() {
    let rig = Rig::start(&[
        ("yarn.nodemanager.resource.memory-mb", "-1"),
        ("yarn.nodemanager.resource.detect-hardware-capabilities", "true"),
        ("yarn.nodemanager.resource.pcores-vcores-multiplier", "3"),
        ("yarn.resource-types", "scratch"),
        ("yarn.resource-types.scratch.units", "M"),
        ("yarn.nodemanager.resource-type.scratch", "16G"),
    ])
    .await;
    let capacity = rig.hello().profile.capacity;
    let machine = rustix::system::sysinfo();
    let machine_mb = (machine.totalram as i64 * i64::from(machine.mem_unit)) >> 20;
    assert!((64..machine_mb).contains(&capacity.memory_mb) && capacity.memory_mb != 8192, "{capacity}");
    assert_eq!(capacity.vcores as usize, 3 * std::thread::available_parallelism().unwrap().get());
    assert_eq!(capacity.amount_of("scratch"), 16_000);
}
