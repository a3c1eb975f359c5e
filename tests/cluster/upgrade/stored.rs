//! Today's programs on the data folder in `tests/format-1`.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use config::{Configuration, managers};
use schema::Format;
use serde_json::json;

use super::{backup_in_the_newest_format, folder_formats};
use crate::harness::{Cluster, assert_contains, wait_until};
use crate::rest::Web;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-1/rm");
const NEWEST: u8 = Format::NEWEST.0;

/// One manager on the stored folder, and one agent that has yet to meet it.
pub(crate) fn cluster_of_format_1() -> Cluster {
    let cluster = Cluster::builder()
        .set("heddle.rm.history.retain-seconds", u32::MAX)
        .set("yarn.node-labels.enabled", true)
        .set("yarn.resourcemanager.reservation-system.enable", true)
        .start();
    cluster.down();
    for folder in ["managers/rm1", "nodes/node1"] {
        fs::remove_dir_all(format!("{}/{folder}", cluster.dir)).unwrap();
    }
    support::copy_folder(format!("{STORED}/data").as_ref(), format!("{}/managers/rm1", cluster.dir).as_ref());
    cluster.up();
    cluster
}

/// The format with which each of the manager's ports for daemons answers the greeting of the first release.
fn answers_to_the_first_release(cluster: &Cluster) -> [u8; 2] {
    let manager = managers(&Configuration::load_dir(cluster.conf().as_ref()).unwrap()).unwrap().remove(0);
    [(manager.tracker, b"HDLK\0\0\0\x01"), (manager.peer, b"HDRF\0\0\0\x01")].map(|(address, greeting)| {
        let mut socket = TcpStream::connect(address).unwrap();
        let mut answer = [0; 8];
        socket.write_all(greeting).unwrap();
        socket.read_exact(&mut answer).unwrap();
        answer[7]
    })
}

#[track_caller]
fn assert_upgrade_pending(cluster: &Cluster, is_pending: bool) {
    let format = if is_pending { 1 } else { NEWEST };
    let status = cluster.status();
    let web = Web::at(cluster.leader().web().to_owned());
    assert_eq!((&status["format"], &status["upgrade_pending"]), (&json!(format), &json!(is_pending)));
    assert_eq!(cluster.json(&["upgrade", "status"])["format"], format);
    for text in [cluster.heddle(&["status"]).succeeded(), web.fetch("/console").expect(200)] {
        assert_eq!(text.contains("heddle upgrade finish"), is_pending, "{text}");
    }
    let metrics = [
        format!("heddle_upgrade_pending {}\n", u8::from(is_pending)),
        format!("heddle_cluster_format {format}\n"),
    ];
    assert_contains(web.fetch("/metrics").expect(200), &[&metrics[0], &metrics[1]]);
    assert_eq!(answers_to_the_first_release(cluster), [format; 2]);
    wait_until("the folders to have the cluster's format", || folder_formats(cluster) == [format; 2]);
}

#[test]
fn a_cluster_keeps_format_1_until_the_upgrade_is_finished_and_then_has_lost_nothing() {
    let cluster = cluster_of_format_1();
    let stored = cluster.json(&["app", "list"]).as_array().unwrap().clone();
    assert_eq!(stored.len(), 6);
    let script =
        format!("echo ran >> '{}'; echo before; {}; echo after", cluster.path("runs"), cluster.gate("gate"));
    let job = cluster.spawn(&["run", "--", "sh", "-c", &script]);
    wait_until("the task to start", || job.stdout() == "before\n");
    assert_upgrade_pending(&cluster, true);

    let newest = backup_in_the_newest_format(&cluster);
    let restore = || cluster.heddle(&["restore", "--force", &newest]);
    assert_contains(restore().failed(), &[&format!("needs format {NEWEST}"), "heddle upgrade finish"]);
    cluster.heddle(&["backup", &cluster.path("old.backup")]).succeeded();
    assert_eq!(fs::read(cluster.path("old.backup")).unwrap()[..5], *b"HDBK\x01");

    // The stored cluster's two nodes count as alive, and nothing is known of their agents.
    let finish = || cluster.heddle(&["upgrade", "finish"]);
    assert_contains(finish().failed(), &["node host:1 is not connected", "node host:2 is not connected"]);
    cluster.heddle(&["node", "drain", "host", "--timeout", "1s", "--wait"]).succeeded();
    assert_contains(finish().succeeded(), &["is finished"]);
    assert_contains(finish().succeeded(), &["nothing to finish"]);
    assert_upgrade_pending(&cluster, false);

    cluster.write("gate", "");
    assert_eq!((job.finish().succeeded(), &*cluster.read("runs")), ("before\nafter\n", "ran\n"));
    cluster.down();
    cluster.up();
    assert_upgrade_pending(&cluster, false);
    for application in stored {
        assert_eq!(cluster.application(application["id"].as_str().unwrap())["name"], application["name"]);
    }

    restore().succeeded();
    assert_contains(
        cluster.heddle(&["restore", &format!("{STORED}/backup")]).succeeded(),
        &["6 applications"],
    );
    assert_eq!(cluster.status()["format"], NEWEST, "a restore never changes the format");
}

#[test]
fn a_new_cluster_has_the_newest_format_and_lists_its_daemons() {
    let cluster = Cluster::builder().start();
    assert_upgrade_pending(&cluster, false);
    let daemon = |id: &str, kind| json!({ "id": id, "kind": kind, "release": env!("CARGO_PKG_VERSION"), "newest_format": NEWEST });
    let daemons = json!([daemon("rm1", "manager"), daemon(&cluster.nodes()[0].id, "node")]);
    assert_eq!(cluster.json(&["upgrade", "status"])["daemons"], daemons);
}
