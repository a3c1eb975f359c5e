use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use openraft::storage::RaftLogReader;
use schema::Format;

use super::cluster::{Cluster, Journal, NEW_ENTRY, until};
use super::tcp::Tcp;
use crate::peer::messages::{DiscoveryReply, PeerHello, PeerReply, PeerRequest};
use crate::records::{Floor, MemberIdentity, StoredEntry};
use crate::storage::folder;
use crate::storage::log::LogStore;
use crate::storage::snapshots::SnapshotHeader;
use crate::{Compaction, Config, Replica, StartError};

fn contents(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            files.extend(contents(&path));
        } else {
            files.insert(path.clone(), fs::read(path).unwrap());
        }
    }
    files
}

fn log_files(dir: &Path) -> Vec<PathBuf> {
    contents(dir).into_keys().filter(|path| path.extension().is_some_and(|end| end == "wal")).collect()
}

/// Starts a member that must be refused, and must change nothing.
async fn refusal(config: Config) -> StartError {
    let before = contents(&config.dir);
    let started = Replica::start(config.clone(), Box::new(Journal::default()), Arc::new(Tcp)).await;
    let error = started.err().expect("a refusal");
    assert!(contents(&config.dir) == before, "the folder changed after: {error}");
    error
}

/// A stopped member with a snapshot, and a log that has lost its start.
async fn used_folder() -> Cluster {
    let mut cluster = Cluster::new(1);
    cluster.compaction = Compaction { after_entries: 5, keep_entries: 1, ..Compaction::default() };
    cluster.start_all().await;
    for entry in ["one", "two", "three"] {
        cluster.commit(entry).await;
    }
    until("a compaction", || cluster.replica("rm1").progress().first_index > 0).await;
    cluster.commit("four").await;
    cluster.stop_all().await;
    cluster.compaction = Compaction::default();
    cluster
}

fn edit(file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(file).unwrap();
    change(&mut bytes);
    fs::write(file, bytes).unwrap();
}

/// Leaves the start of a record at the end of the log, as a crash can.
fn tear(dir: &Path) {
    edit(log_files(dir).last().unwrap(), |bytes| bytes.extend([0, 0, 0, 1, b'P', 0]));
}

#[tokio::test]
async fn a_torn_tail_is_dropped_and_the_rest_kept() {
    let mut cluster = used_folder().await;
    let tears: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes.truncate(bytes.len() - 1),
        |bytes| bytes.truncate(bytes.len() - 20),
        |bytes| bytes.extend([0; 4096]),
    ];
    for (round, tear) in tears.into_iter().enumerate() {
        cluster.start_all().await;
        cluster.commit(format!("round {round}")).await;
        assert_eq!(cluster.leader().await.1.propose(b"#in the last record".to_vec()).await, Ok(false));
        cluster.stop_all().await;
        edit(log_files(&cluster.dir("rm1")).last().unwrap(), tear);
    }
    cluster.start_all().await;
    cluster.converge().await;
    cluster.stop_all().await;
}

#[tokio::test]
async fn a_log_that_is_cut_at_any_byte_keeps_its_whole_records_or_is_refused() {
    let mut cluster = Cluster::new(1);
    cluster.start_all().await;
    for entry in ["one", "two", "three"] {
        cluster.commit(entry).await;
    }
    cluster.stop_all().await;
    let config = cluster.config("rm1");
    let sound = contents(&cluster.dir("rm1"));
    let file = log_files(&config.dir).remove(0);
    let identity = MemberIdentity { member: config.id.clone(), initial_members: config.members.clone() };
    let mut kept = Vec::new();
    for length in 0..=sound[&file].len() {
        for file in log_files(&config.dir).iter() {
            fs::remove_file(file).unwrap();
        }
        fs::write(&file, &sound[&file][..length]).unwrap();
        let folder = match folder::check(&config, Box::new(Journal::default())) {
            Err(StartError::Damaged { .. }) if kept.is_empty() => continue,
            checked => checked.unwrap(),
        };
        let released = folder.released.clone();
        let mut log = LogStore::new(folder.open(&identity, Default::default(), None).unwrap().0);
        let entries = log.try_get_log_entries(..).await.unwrap();
        let entries: Vec<_> =
            entries.into_iter().map(|entry| schema::encode_newest(&StoredEntry::from(entry))).collect();
        assert!(entries.starts_with(&kept) && entries.len() <= kept.len() + 1, "cut at byte {length}");
        kept = entries;
        drop(log);
        released.cancelled().await;
    }
    assert!(kept.last().unwrap().ends_with(b"three"));
}

#[tokio::test]
async fn a_snapshot_that_is_damaged_under_a_running_leader_is_taken_again_and_not_sent() {
    let mut cluster = Cluster::new(3);
    cluster.compaction = Compaction { after_entries: 5, keep_entries: 0, ..Compaction::default() };
    cluster.start_all().await;
    cluster.stop("rm3").await;
    for number in 0..12 {
        cluster.commit(format!("entry {number}")).await;
    }
    for id in ["rm1", "rm2"] {
        until("a compaction", || cluster.replica(id).progress().first_index > 7).await;
        let file = fs::File::options().write(true).open(cluster.dir(id).join("snapshot")).unwrap();
        file.write_all_at(b"?", file.metadata().unwrap().len() - 6).unwrap();
    }
    cluster.start("rm3").await;
    cluster.converge().await;
    cluster.stop_all().await;
}

#[tokio::test]
async fn a_flipped_byte_anywhere_is_refused_as_damage() {
    let mut cluster = used_folder().await;
    // A torn tail makes the log start a second file, so both kinds of file are covered.
    tear(&cluster.dir("rm1"));
    cluster.start_all().await;
    cluster.commit("five").await;
    cluster.stop_all().await;
    let config = cluster.config("rm1");
    assert_eq!(log_files(&config.dir).len(), 2);
    let sound = contents(&config.dir);
    for (path, bytes) in &sound {
        let file = fs::File::options().write(true).open(path).unwrap();
        for (offset, byte) in bytes.iter().enumerate() {
            // The small masks turn each record type into each other one.
            for mask in [1, 2, 3, 4, 5, 6, 7, 0x80, 0xff] {
                file.write_all_at(&[byte ^ mask], offset as u64).unwrap();
                match folder::check(&config, Box::new(Journal::default())).err() {
                    Some(StartError::Damaged { file, .. }) if file == *path => {}
                    other => panic!("{path:?}, byte {offset}, mask {mask}: {other:?}"),
                }
            }
            file.write_all_at(&[*byte], offset as u64).unwrap();
        }
    }
    assert!(contents(&config.dir) == sound);
    cluster.start_all().await;
    cluster.converge().await;
    cluster.stop_all().await;
}

#[tokio::test]
async fn a_damaged_folder_is_left_alone_torn_tail_and_all() {
    let cluster = used_folder().await;
    let config = cluster.config("rm1");
    tear(&config.dir);
    fs::remove_file(config.dir.join("log/LOCK")).unwrap();
    for (file, bytes) in contents(&config.dir) {
        edit(&file, |bytes| bytes[10] ^= 1);
        let flipped = refusal(config.clone()).await.to_string();
        assert!(flipped.starts_with(&format!("{} is damaged", file.display())), "{flipped}");
        assert!(flipped.contains("move this member's data folder aside"), "{flipped}");
        fs::write(&file, []).unwrap();
        assert!(matches!(refusal(config.clone()).await, StartError::Damaged { .. }), "{file:?} emptied");
        fs::remove_file(&file).unwrap();
        assert!(matches!(refusal(config.clone()).await, StartError::Damaged { .. }), "{file:?} removed");
        fs::write(&file, bytes).unwrap();
    }
}

#[tokio::test]
async fn a_log_with_a_gap_is_refused() {
    let mut cluster = used_folder().await;
    let config = cluster.config("rm1");
    for _ in 0..2 {
        tear(&config.dir);
        cluster.start_all().await;
        cluster.commit("more").await;
        cluster.stop_all().await;
    }
    for file in &log_files(&config.dir)[..2] {
        let bytes = fs::read(file).unwrap();
        fs::write(file, &bytes[..bytes.len() - 1]).unwrap();
        assert!(matches!(refusal(config.clone()).await, StartError::Damaged { .. }), "{file:?} cut");
        fs::remove_file(file).unwrap();
        assert!(matches!(refusal(config.clone()).await, StartError::Damaged { .. }), "{file:?} removed");
        fs::write(file, bytes).unwrap();
    }
}

#[tokio::test]
async fn a_folder_in_use_is_refused() {
    let mut cluster = Cluster::new(3);
    cluster.bootstrap().await;
    cluster.start("rm1").await;
    assert!(matches!(refusal(cluster.config("rm1")).await, StartError::InUse { .. }));
    cluster.stop_all().await;
}

#[tokio::test]
async fn a_folder_of_a_newer_format_is_refused() {
    let cluster = used_folder().await;
    let config = cluster.config("rm1");
    tear(&config.dir);
    edit(&config.dir.join("identity"), |bytes| {
        bytes[7] = Format::NEWEST.0 + 1;
        bytes.truncate(bytes.len() - 4);
        bytes.extend(crc32fast::hash(bytes).to_be_bytes());
    });
    let error = refusal(config).await;
    assert!(
        matches!(error, StartError::NewerFormat { found, .. } if found.0 == Format::NEWEST.0 + 1),
        "{error}"
    );
}

#[tokio::test]
async fn a_folder_keeps_its_format_until_it_stores_an_entry_of_a_later_one() {
    let mut cluster = Cluster::new(3);
    let formats = |cluster: &Cluster| {
        ["rm1", "rm2", "rm3"].map(|id| Format(fs::read(cluster.dir(id).join("identity")).unwrap()[7]))
    };
    cluster.start_all().await;
    cluster.commit("old").await;
    cluster.converge().await;
    assert_eq!(formats(&cluster), [Format::FIRST; 3]);
    cluster.commit(NEW_ENTRY).await;
    cluster.converge().await;
    assert_eq!(formats(&cluster), [Format::NEWEST; 3]);
    cluster.stop_all().await;

    cluster.start_all().await;
    cluster.commit("old").await;
    cluster.converge().await;
    assert_eq!(formats(&cluster), [Format::NEWEST; 3]);
    cluster.stop_all().await;
}

#[tokio::test]
async fn a_folder_of_another_member_is_refused_and_a_shorter_list_removes_nobody() {
    let mut cluster = Cluster::new(3);
    cluster.bootstrap().await;
    let borrowed = Config { dir: cluster.dir("rm1"), ..cluster.config("rm2") };
    assert!(matches!(refusal(borrowed).await, StartError::OtherMember { owner, .. } if owner == "rm1"));
    cluster.members.retain(|id, _| id == "rm1");
    cluster.start_all().await;
    assert_eq!(cluster.replica("rm1").view().borrow().members.len(), 3);
    cluster.stop_all().await;
}

#[tokio::test]
async fn a_first_start_that_was_cut_short_is_finished_by_the_next() {
    let mut cluster = Cluster::new(3);
    cluster.bootstrap().await;
    fs::remove_file(cluster.dir("rm1").join("identity")).unwrap();
    cluster.start_all().await;
    cluster.commit("entry").await;
    cluster.converge().await;
    cluster.stop_all().await;
}

#[tokio::test]
async fn bad_settings_are_refused_with_the_cause() {
    let cluster = used_folder().await;
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let at =
        |address: String| Config { members: [("rm1".to_owned(), address)].into(), ..cluster.config("rm1") };
    let mut slow_heartbeat = cluster.config("rm1");
    slow_heartbeat.timing.heartbeat *= 10;
    for (config, cause) in [
        (Config { id: "rm9".to_owned(), ..cluster.config("rm1") }, "\"rm9\" is not one of the members (rm1)"),
        (slow_heartbeat, "the heartbeat (500ms)"),
        (at(taken.local_addr().unwrap().to_string()), "in use"),
    ] {
        let error = refusal(config).await.to_string();
        assert!(error.contains(cause), "{error}");
    }
}

/// The log in this fixture has been compacted, unlike the log in the RM's fixture.
#[test]
fn a_folder_of_each_format_opens() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let fixtures = support::fixtures("raft", |path| {
        let cluster = runtime.block_on(async {
            let mut cluster = used_folder().await;
            cluster.start_all().await;
            cluster.commit(NEW_ENTRY).await;
            cluster.stop_all().await;
            cluster
        });
        support::copy_folder(&cluster.dir("rm1"), path);
        fs::remove_file(path.join("log/LOCK")).unwrap();
    });
    let open = async |format, fixture: &Path| {
        let mut cluster = Cluster::new(1);
        support::copy_folder(fixture, &cluster.dir("rm1"));
        cluster.start_all().await;
        cluster.leader().await;
        let mut entries = cluster.entries("rm1");
        entries.dedup();
        let newest = (format > Format::FIRST).then_some(NEW_ENTRY);
        assert_eq!(entries, Vec::from_iter(["one", "two", "three", "four"].into_iter().chain(newest)));
        cluster.stop_all().await;
    };
    for (format, fixture) in fixtures {
        runtime.block_on(open(format, &fixture));
    }
}

#[test]
fn what_is_stored_and_sent_keeps_the_layout_of_each_format() {
    support::assert_layouts("raft.layout", |layout| {
        layout.add::<(MemberIdentity, Floor, SnapshotHeader, StoredEntry)>();
        layout.add::<(PeerHello, DiscoveryReply, PeerRequest, PeerReply)>();
    });
}
