use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::path::PathBuf;

use model::records::ApplicationId;
use tempfile::TempDir;

use crate::clients::{SparkClient, array, assert_fails, block_path, int, long, text, write, write_blocks};
use crate::rig::{APPLICATION, OTHER, Rig, assert_closed, with_each_substitute};

const NAME: &str = "spark_shuffle";
/// As long as Spark's, so that its base64 has two lines.
const SECRET: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

/// The folders of an executor that has written maps 0 and 1, with links resolved as Spark does.
fn executor(rig: &Rig, application: ApplicationId) -> Vec<PathBuf> {
    let real = |folder: PathBuf| {
        fs::create_dir_all(folder.join("blockmgr")).unwrap();
        folder.join("blockmgr").canonicalize().unwrap()
    };
    let folders: Vec<_> = rig.local_dirs(application).into_iter().map(real).collect();
    write_blocks(&folders, 0, &[b"a", b"bb", b"", b"ccc"]);
    write_blocks(&folders, 1, &[b"d", b"ee"]);
    folders
}

fn start() -> (Rig, SparkClient, Vec<PathBuf>) {
    let rig = Rig::start(&[]);
    let mut client = SparkClient::new(rig.admit(APPLICATION, NAME, b""), APPLICATION);
    let folders = executor(&rig, APPLICATION);
    client.register("1", &folders).unwrap();
    (rig, client, folders)
}

fn texts(chunks: Vec<Result<Vec<u8>, String>>) -> Vec<String> {
    chunks.into_iter().map(|chunk| String::from_utf8(chunk.unwrap()).unwrap()).collect()
}

#[test]
fn blocks_are_fetched_singly_in_batches_by_name_and_outside_frames() {
    let (_rig, mut client, folders) = start();
    let handle = client.open("1", &[(0, &[1, 2, 3]), (1, &[0])], false).unwrap();
    assert_eq!(texts(client.chunks(&handle)), ["bb", "", "ccc", "d"]);
    assert_fails(client.chunks(&handle).remove(0), "not opened");
    let handle = client.open("1", &[(0, &[1, 4]), (1, &[0, 2])], true).unwrap();
    assert_eq!(texts(client.chunks(&handle)), ["bbccc", "dee"]);

    write(&block_path(&folders, "rdd_3_4"), b"cached");
    let handle =
        client.call(0, &[text("1"), array(["shuffle_0_1_1", "shuffle_0_0_0_2", "rdd_3_4"], text)]).unwrap();
    assert_eq!(texts(client.chunks(&handle)), ["ee", "abb", "cached"]);

    let handle = client.open("1", &[(0, &[3])], false).unwrap();
    let name = text(&format!("{}_0", i64::from_be_bytes(handle[1..9].try_into().unwrap())));
    assert_eq!(client.request(6, &name, &[], 7), Ok(long(3)));
    assert_eq!(client.read(3), b"ccc");
    assert_fails(client.request(6, &name, &[], 7), "not opened");
}

#[test]
fn folders_are_listed_blocks_removed_and_corruption_diagnosed() {
    let (rig, mut client, folders) = start();
    let paths = array(rig.local_dirs(APPLICATION), |folder| text(folder.join("blockmgr").to_str().unwrap()));
    let expected = [vec![11], array(["1"], text), array([2], int), paths].concat();
    assert_eq!(client.call(10, &[array(["1", "1"], text)]), Ok(expected));

    // These are the Adler-32 and the CRC-32 of "bb".
    let (adler, crc) = (0x0128_00c5, i64::from(crc32fast::hash(b"bb")));
    write(&block_path(&folders, "shuffle_0_0_0.checksum.ADLER32"), &[long(0), long(adler)].concat());
    write(&block_path(&folders, "shuffle_0_0_0.checksum.CRC32"), &[long(0), long(crc)].concat());
    for (map, reducer, checksum, algorithm, cause) in [
        (0, 0, 0, "ADLER32", 0),
        (0, 1, 5, "ADLER32", 1),
        (1, 1, adler, "ADLER32", 2),
        (0, 1, adler, "ADLER32", 3),
        (0, 1, crc, "CRC32", 3),
        (0, 1, crc, "CRC32C", 4),
    ] {
        let fields = [text("1"), int(0), long(map), int(reducer), long(checksum), text(algorithm)];
        assert_eq!(client.call(16, &fields), Ok(vec![17, cause]));
    }

    let names = array(["shuffle_0_1_0.data", "shuffle_0_1_0.index", "rdd_9_9"], text);
    assert_eq!(client.call(7, &[text("1"), names]), Ok([vec![8], int(2)].concat()));
    assert_fails(client.fetch("1", 1, 0), "shuffle_0_1_0.index");
    assert_eq!(client.fetch("1", 0, 0).unwrap(), b"a");
}

#[test]
fn an_application_with_a_secret_is_served_only_to_a_connection_that_proved_it() {
    let rig = Rig::start(&[]);
    let json = format!(r#"{{"secret":"{SECRET}","spark.yarn.shuffle.server.recovery.disabled":true}}"#);
    let port = rig.admit(APPLICATION, NAME, json.as_bytes());
    let folders = executor(&rig, APPLICATION);
    assert_fails(SparkClient::new(port, OTHER).register("1", &folders), "another cluster");
    rig.admit(OTHER, NAME, b"other");

    let mut own = SparkClient::new(port, APPLICATION);
    assert_fails(own.register("1", &folders), "spark.authenticate");
    own.authenticate(SECRET).unwrap();
    own.register("1", &folders).unwrap();
    let handle = own.open("1", &[(0, &[0])], false).unwrap();

    let mut guesser = SparkClient::new(port, APPLICATION);
    assert_fails(guesser.authenticate("other"), "does not know the secret");
    assert_closed(&mut guesser.socket);

    let mut other = SparkClient::new(port, OTHER);
    other.authenticate("other").unwrap();
    assert_fails(other.chunks(&handle).remove(0), "not opened");
    assert_fails(other.fetch("1", 0, 0), "not registered");
    let own_folder = &rig.local_dirs(OTHER)[0];
    for folder in [folders[0].clone(), own_folder.join("../application_1_0001/blockmgr"), "blockmgr".into()] {
        assert_fails(other.register("1", &[own_folder.clone(), folder]), "LOCAL_DIRS");
    }
    other.application = APPLICATION;
    assert_fails(other.fetch("1", 0, 0), "is for application_1_0002");
    assert_eq!(texts(own.chunks(&handle)), ["a"]);
}

#[test]
fn a_caller_that_wants_encryption_cannot_go_on_without_it() {
    let rig = Rig::start(&[]);
    let mut client = SparkClient::new(rig.admit(APPLICATION, NAME, SECRET.as_bytes()), APPLICATION);
    assert_fails(client.call(0xfb, &[text("salt"), text("key")]), "spark.network.crypto.enabled");
    assert_fails(client.authenticate(SECRET), "spark.network.crypto.enabled");
    assert_closed(&mut client.socket);
}

#[test]
fn no_link_pipe_or_foreign_file_is_served_or_removed() {
    for name in ["shuffle_0_0_0.data", "shuffle_0_0_0.index"] {
        let (_rig, mut client, folders) = start();
        with_each_substitute(&block_path(&folders, name), || {
            assert_fails(client.fetch("1", 0, 0), name);
            assert_eq!(client.call(7, &[text("1"), array([name], text)]), Ok([vec![8], int(0)].concat()));
        });
    }
}

#[test]
fn a_bad_message_fails_its_own_call_and_a_bad_frame_closes_the_connection() {
    let (rig, mut client, folders) = start();
    for (kind, fields, phrase) in [
        (99, vec![], "kind is unknown"),
        (12, vec![], "push-based"),
        (2, vec![text("2")], "cut short"),
        (2, vec![text("2"), int(0), int(64)], "needs a folder"),
        (2, vec![text("2"), array(["/a"], text), int(0)], "needs a folder"),
        (2, vec![text("2"), int(i32::MAX)], "too long"),
        (0, vec![text("1"), int(-1)], "negative"),
        (0, vec![text("1"), array(["shuffle_0_0_2_1"], text)], "invalid name or range"),
        (7, vec![text("1"), array(["../../secret"], text)], "letters, digits"),
    ] {
        assert_fails(client.call(kind, &fields), phrase);
    }
    assert_fails(client.open("1", &[(0, &[1])], true), "invalid name or range");
    assert_fails(client.fetch("1", 0, 4), "no such reducer");
    for offsets in [[5, 2], [0, 99], [-1, 1]] {
        write(&block_path(&folders, "shuffle_0_1_0.index"), &offsets.map(long).concat());
        assert_fails(client.fetch("1", 1, 0), "data file lacks");
    }
    let many = vec![0; 200_000];
    client.open("1", &[(0, &many)], false).unwrap();
    assert_fails(client.open("1", &[(0, &many)], false), "maxBlocksInFlightPerAddress");
    assert_fails(client.open("1", &[(0, &many), (1, &many)], false), "too long");
    assert_eq!(client.fetch("1", 0, 0).unwrap(), b"a");

    for frame in [long(-1), long(7), long(8), long((4 << 20) + 1), [long(9), vec![42]].concat()] {
        let mut client = SparkClient::new(rig.ports[NAME], APPLICATION);
        client.socket.write_all(&frame).unwrap();
        assert_closed(&mut client.socket);
    }
}

#[test]
fn agents_that_share_a_folder_serve_one_port_and_another_cluster_cannot_join_it() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let shared = TempDir::new().unwrap();
    let start = |node, cluster: &str| {
        let dir = shared.path().join(cluster);
        let port = port.to_string();
        let keys = [("spark.shuffle.service.port", &*port), (shuffle::SHARED_DIR, dir.to_str().unwrap())];
        Rig::start_as(node, &keys)
    };
    let (idle, busy) = (start(1, "a"), start(2, "a"));
    assert_eq!(idle.ports[NAME], port);
    assert!(start(3, "b").why_unavailable(NAME).contains("in use"));

    busy.admit(APPLICATION, NAME, SECRET.as_bytes());
    let folders = executor(&busy, APPLICATION);
    // The kernel gives each connection to either agent.
    for id in (0..30).map(|number| number.to_string()) {
        let mut client = SparkClient::new(port, APPLICATION);
        client.authenticate(SECRET).unwrap();
        client.register(&id, &folders).unwrap();
        assert_eq!(client.fetch("0", 1, 1).unwrap(), b"ee");
        assert_fails(client.fetch("unknown", 1, 1), "not registered");
    }
}
