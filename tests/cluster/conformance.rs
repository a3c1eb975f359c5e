//! The groups of `tests/conformance`, which drive a cluster through Hadoop's own Java client.

use crate::harness::{Java, Running};

const KIT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/conformance");

fn assert_passes(group: &str) {
    let java = Java::take_turn();
    let cluster = java.cluster().managers(3).nodes(3).files(format!("{KIT}/conf")).start();
    let mut command = cluster.program(format!("{KIT}/run"));
    command.arg(java.jars()).arg(cluster.conf()).arg(group);
    let outcome = Running::start(&mut command).finish_within(Java::PATIENCE);
    println!("{}", outcome.succeeded());
}

#[test]
fn group_core() {
    assert_passes("core");
}

#[test]
fn group_queues() {
    assert_passes("queues");
}

#[test]
fn group_updates() {
    assert_passes("updates");
}

#[test]
fn group_rest() {
    assert_passes("rest");
}
