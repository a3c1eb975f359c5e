//! Bad frames, callers, settings and data folders, each of which must cost nothing but itself.

use std::collections::BTreeMap;
use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};

use config::{Configuration, managers};
use hadoop::rpc::{CallError, Client, ClientOptions, Identity};
use model::calls::{Allocate, GetContainerStatuses, StartContainers, StopContainers};
use model::records::{ExitStatus, LaunchContext, RefusalKind};

use crate::harness::{Cluster, Master, PATIENCE, assert_contains, block_on, files_under, is_alive};

/// Sends the bytes and, without closing its own side, waits for the server to hang up.
fn assert_disconnected(address: &str, bytes: &[u8]) {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let ending = stream.write_all(bytes).and_then(|()| stream.read_to_end(&mut Vec::new()));
    let is_closed = ending.is_ok()
        || ending
            .is_err_and(|error| matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe));
    assert!(is_closed, "{address} kept the connection after {:?}", &bytes[..bytes.len().min(24)]);
}

fn bad_frames(greeting: &[u8]) -> [Vec<u8>; 4] {
    let mut random = fastrand::Rng::with_seed(7);
    let noise: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(4096).collect();
    let malformed = [greeting, &64u32.to_be_bytes(), &[0xff; 64]].concat();
    let oversized = [greeting, &i32::MAX.to_be_bytes(), &noise].concat();
    [noise, malformed, oversized, b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".to_vec()]
}

#[test]
fn a_bad_frame_costs_only_its_own_connection() {
    let cluster = Cluster::builder().managers(3).start();
    let mut master = Master::register(&cluster, "default");
    let grant = master.obtain(1, 256).remove(0);
    master.launch_gated(&cluster, &grant, "gate");
    let daemons = [cluster.managers(), cluster.nodes()].concat();

    let plain = &b"hrpc\x09\x00\x00"[..];
    let sasl = &b"hrpc\x09\x00\xdf"[..];
    let [link, peer] = [b"HDLK", b"HDRF"].map(|magic| [*magic, [0, 0, 0, schema::Format::NEWEST.0]].concat());
    let node = grant.container.node.to_string();
    let mut ports = vec![(node.clone(), plain), (node, sasl)];
    for manager in managers(&Configuration::load_dir(cluster.conf().as_ref()).unwrap()).unwrap() {
        ports.extend([
            (manager.client.clone(), plain),
            (manager.client, sasl),
            (manager.tracker, &link),
            (manager.peer, &peer),
        ]);
    }
    for (address, greeting) in ports {
        for bytes in &bad_frames(greeting) {
            assert_disconnected(&address, bytes);
        }
    }
    for daemon in &daemons {
        assert_disconnected(daemon.web().trim_start_matches("http://"), b"\x00\xffnot HTTP\r\n\r\n");
    }

    cluster.write("gate", "");
    assert_eq!(master.completion_of(grant.container.id).exit, ExitStatus::SUCCESS);
    assert!(daemons.iter().all(|daemon| is_alive(daemon.pid)));
}

#[test]
fn a_caller_without_a_true_token_changes_nothing() {
    let cluster = Cluster::builder().start();
    let mut master = Master::register(&cluster, "default");
    let [running, unstarted] = master.obtain(2, 256).try_into().unwrap();
    let pid = master.launch_gated(&cluster, &running, "gate");
    let node = &running.container.node;
    let ids = vec![running.container.id];

    let mut forged = master.token.clone();
    forged.password[0] ^= 1;
    for identity in [Identity::User(cluster.user()), Identity::Token(forged)] {
        let release = Allocate {
            response_id: master.heartbeat().response_id,
            releases: ids.clone(),
            ..Allocate::default()
        };
        let reply = block_on(cluster.client(identity.clone()).call(&release));
        assert!(matches!(reply, Err(CallError::Refused(_))), "{reply:?}");
        let stranger = Client::new(vec![node.to_string()], identity, ClientOptions::default());
        let reply = block_on(stranger.call(&StopContainers { ids: ids.clone() }));
        assert!(matches!(reply, Err(CallError::Refused(_))), "{reply:?}");
    }

    let mut forged = unstarted.token.clone();
    forged.password[0] ^= 1;
    let launch = LaunchContext { commands: vec!["true".to_owned()], ..LaunchContext::default() };
    let started = block_on(master.node(node).call(&StartContainers { starts: vec![(forged, launch)] }));
    let refusal = match started {
        Ok(mut started) => started.outcomes.failed.remove(0).1,
        Err(CallError::Refused(refusal)) => refusal,
        Err(other) => panic!("{other}"),
    };
    assert_eq!(refusal.kind, RefusalKind::InvalidToken, "{refusal}");
    let statuses = GetContainerStatuses { ids: vec![unstarted.container.id] };
    assert_eq!(block_on(master.node(node).call(&statuses)).unwrap().succeeded, []);

    assert!(is_alive(pid));
    cluster.write("gate", "");
    assert_eq!(master.completion_of(running.container.id).exit, ExitStatus::SUCCESS);
}

#[test]
fn a_bad_value_is_named_with_its_file_and_line() {
    for (key, value) in [
        ("yarn.nodemanager.resource.memory-mb", "plenty"),
        ("yarn.scheduler.minimum-allocation-mb", "-5"),
        ("yarn.nm.liveness-monitor.expiry-interval-ms", "soon"),
        ("heddle.rm.snapshot.after-entries", "1,000"),
    ] {
        let source = Cluster::empty();
        let property = format!("<property><name>{key}</name><value>{value}</value></property>");
        let file =
            source.write("conf/yarn-site.xml", format!("<configuration>\n\n{property}\n</configuration>"));
        let (cluster, outcome) = Cluster::builder().files(source.path("conf")).try_start();
        assert_contains(outcome.failed(), &[&format!("{file}:3"), key, value]);
        assert!(!Path::new(&cluster.conf()).exists());
    }
}

#[test]
fn a_bad_value_for_a_running_cluster_is_refused_and_not_kept() {
    let cluster = Cluster::builder().start();
    let before = contents(&cluster.conf());
    for key in ["yarn.nodemanager.resource.memory-mb", "yarn.nm.liveness-monitor.expiry-interval-ms"] {
        let outcome = cluster.heddle(&["up", "--dir", &cluster.dir, "--set", &format!("{key}=plenty")]);
        assert_contains(outcome.failed(), &[key, "plenty"]);
        assert_eq!(contents(&cluster.conf()), before);
    }
}

fn contents(folder: &str) -> BTreeMap<PathBuf, Vec<u8>> {
    files_under(folder.as_ref()).into_iter().map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

#[test]
fn a_data_folder_in_use_stops_a_second_manager() {
    let cluster = Cluster::builder().start();
    let id = Master::register(&cluster, "default").id;
    let second = cluster.heddle(&["rm", "--conf", &cluster.conf(), "--id", "rm1"]);
    assert_contains(
        second.failed(),
        &[&format!("{}/managers/rm1", cluster.dir), "in use by another process"],
    );
    assert_eq!(cluster.application(id)["state"], "RUNNING");
}

#[test]
fn a_damaged_or_newer_data_folder_stops_start_up_and_is_left_as_it_was() {
    let cluster = Cluster::builder().start();
    let id = Master::register(&cluster, "default").id;
    cluster.down();
    let data = format!("{}/managers", cluster.dir);
    let intact = contents(&data);

    let flip_a_byte: fn(&mut Vec<u8>) = |bytes| {
        let middle = bytes.len() / 2;
        bytes[middle] ^= 0x40;
    };
    let raise_the_format: fn(&mut Vec<u8>) = |bytes| {
        bytes.truncate(bytes.len() - 4);
        bytes[4..8].copy_from_slice(&99u32.to_be_bytes());
        bytes.extend(crc32fast::hash(bytes).to_be_bytes());
    };
    for (ending, change, reason) in [
        (".wal", flip_a_byte, "is damaged"),
        ("/identity", flip_a_byte, "is damaged"),
        ("/identity", raise_the_format, "newer format 99"),
    ] {
        let (file, bytes) = intact.iter().find(|(path, _)| path.to_str().unwrap().ends_with(ending)).unwrap();
        let mut changed = bytes.clone();
        change(&mut changed);
        fs::write(file, changed).unwrap();
        let before = contents(&data);
        assert_contains(cluster.heddle(&["up"]).failed(), &[&data, reason]);
        assert!(contents(&data) == before, "the refused folder was changed");
        fs::write(file, bytes).unwrap();
    }
    cluster.up();
    assert_eq!(cluster.application(id)["state"], "RUNNING");
}
