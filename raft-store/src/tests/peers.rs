use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use schema::Format;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::cluster::{Cluster, Journal, soon};
use super::tcp::Tcp;
use crate::discovery::find_origin;
use crate::peer::client::{Client, Dialer};
use crate::peer::messages::{AppendEntries, LeaderHeartbeat, PeerReply, PeerRequest, RequestVote};
use crate::records::{LogPosition, MemberIdentity, Membership, StoredEntry, StoredPayload, Vote};
use crate::storage::snapshots::Image;
use crate::types::{Command, Name, SnapshotMeta, StoredMembership};
use crate::{StateMachine, Transport};

const TIMEOUT: Duration = Duration::from_secs(60);

/// A client for `rm1` of `cluster`, which believes that it calls `id` of `initial_members`.
fn client(cluster: &Cluster, id: &str, initial_members: &Cluster) -> Client {
    let identity = Arc::new(MemberIdentity {
        member: "rm2".to_owned(),
        initial_members: initial_members.members.clone(),
    });
    let (_, format) = tokio::sync::watch::channel(Format::FIRST);
    let dialer = Dialer { transport: Arc::new(Tcp), identity, configured: Arc::default(), format };
    dialer.client(&Name::new(id), &cluster.members["rm1"])
}

fn leader() -> Vote {
    Vote { term: 9, elected: true, candidate: Name::new("rm2") }
}

#[tokio::test]
async fn garbage_costs_only_its_connection() {
    let mut cluster = Cluster::new(1);
    cluster.start_all().await;
    let (_, leadership) = cluster.leader().await;
    let _silent = TcpStream::connect(&cluster.members["rm1"]).await.unwrap();
    for garbage in [
        &b"GET / HTTP/1.1\r\n\r\n"[..],
        b"HDRF\0\0\0\0",
        b"HDRF\0\0\0\x02\0\0\0\x01\xff",
        b"HDRF\0\0\0\x01\xff\xff\xff\xff",
        b"HDRF\0\0\0\x01\0\0\0\x03\xfd\xff\xff",
    ] {
        let mut socket = TcpStream::connect(&cluster.members["rm1"]).await.unwrap();
        socket.write_all(garbage).await.unwrap();
        // The close may arrive as a reset.
        let _ = soon("the close", socket.read_to_end(&mut Vec::new())).await;
        assert_eq!(leadership.propose(garbage.to_vec()).await, Ok(true));
    }

    let blank =
        |term, index| StoredEntry { position: LogPosition { term, index }, payload: StoredPayload::Blank };
    let append = |leader, entries| {
        PeerRequest::AppendEntries(AppendEntries { leader, previous: None, entries, committed: None })
    };
    for nonsense in [
        append(Vote { elected: false, ..leader() }, vec![]),
        append(Vote { candidate: Name::new("rm1"), ..leader() }, vec![]),
        append(leader(), vec![blank(1, 5)]),
        append(leader(), vec![blank(1, 0), blank(1, 2)]),
        append(leader(), vec![blank(10, 0)]),
        PeerRequest::SnapshotChunk { offset: 7, bytes: Bytes::new() },
        PeerRequest::InstallSnapshot { leader: leader() },
    ] {
        assert!(client(&cluster, "rm1", &cluster).call(&nonsense, TIMEOUT).await.is_err());
        assert_eq!(leadership.propose(b"entry".to_vec()).await, Ok(true));
    }
    cluster.stop_all().await;
}

#[tokio::test]
async fn a_call_for_another_member_or_cluster_is_turned_away() {
    let mut cluster = Cluster::new(3);
    cluster.bootstrap().await;
    cluster.start("rm1").await;
    let request = PeerRequest::PreVote { candidate: Name::new("rm2"), last: None };
    for mut client in [client(&cluster, "rm3", &cluster), client(&cluster, "rm1", &Cluster::new(3))] {
        let error = client.call(&request, TIMEOUT).await.err().unwrap().to_string();
        assert!(error.starts_with("that address belongs to \"rm1\""), "{error}");
    }
    cluster.stop_all().await;
}

#[tokio::test]
async fn a_lease_blocks_every_vote_but_a_successors_even_after_a_restart() {
    let cluster = Cluster::new(3);
    let mut config = cluster.config("rm1");
    config.timing.election_max = Duration::from_secs(3000);
    let start = || crate::Replica::start(config.clone(), Box::new(Journal::default()), Arc::new(Tcp));
    let mut client = client(&cluster, "rm1", &cluster);
    let mut call = async |request| client.call(&request, TIMEOUT).await.unwrap();
    let candidate = Name::new("rm3");
    let last = Some(LogPosition { term: 1, index: 1 });
    let pre_vote = || PeerRequest::PreVote { candidate: candidate.clone(), last };
    let vote = |handed_over| {
        PeerRequest::Vote(RequestVote { term: 2, candidate: candidate.clone(), last, handed_over })
    };
    let heartbeat =
        || PeerRequest::Heartbeat(LeaderHeartbeat { term: 1, leader: Name::new("rm2"), renews_lease: true });

    // The other members only answer discovery, so that nobody is elected.
    let show = async |id: &str| {
        let mut listener = Tcp.listen(&cluster.members[id]).await.unwrap();
        find_origin(&cluster.config(id), &Tcp, &mut *listener).await
    };
    let replica = tokio::join!(start(), show("rm2"), show("rm3")).0.unwrap();
    assert!(matches!(call(pre_vote()).await, PeerReply::Yes));
    assert!(matches!(call(heartbeat()).await, PeerReply::Reconnected));
    assert!(matches!((call(pre_vote()).await, call(vote(false)).await), (PeerReply::No, PeerReply::No)));
    replica.shutdown().await;

    let replica = start().await.unwrap();
    assert!(matches!((call(pre_vote()).await, call(vote(false)).await), (PeerReply::No, PeerReply::No)));
    assert!(matches!(call(vote(true)).await, PeerReply::Voted { granted: true, .. }));
    assert!(matches!(call(heartbeat()).await, PeerReply::No));
    replica.shutdown().await;

    let replica = start().await.unwrap();
    assert!(matches!(call(heartbeat()).await, PeerReply::No));
    replica.shutdown().await;
}

#[tokio::test]
async fn a_snapshot_replaces_a_conflicting_log_that_holds_two_memberships() {
    let mut cluster = Cluster::new(3);
    cluster.bootstrap().await;
    cluster.start("rm1").await;
    let at = |term, index| LogPosition { term, index };
    let members = Membership::initial(&cluster.members);
    let entry =
        |index| StoredEntry { position: at(1, index), payload: StoredPayload::Membership(members.clone()) };
    let mut client = client(&cluster, "rm1", &cluster);
    let append = PeerRequest::AppendEntries(AppendEntries {
        leader: Vote { term: 1, ..leader() },
        previous: Some(at(0, 0)),
        entries: vec![entry(1), entry(2)],
        committed: None,
    });
    assert!(matches!(client.call(&append, TIMEOUT).await.unwrap(), PeerReply::Yes));
    cluster.stop("rm1").await;
    cluster.start("rm1").await;

    let meta = SnapshotMeta {
        last_log_id: Some(at(9, 2).into()),
        last_membership: StoredMembership::new(Some(at(1, 1).into()), members.into()),
    };
    let mut state = Journal::default();
    state.apply(b"from the snapshot").unwrap();
    let bytes = Image::new(meta, Format::FIRST, &state.capture()()).unwrap().file_bytes;
    let mut client = self::client(&cluster, "rm1", &cluster);
    client.call(&PeerRequest::SnapshotChunk { offset: 0, bytes }, TIMEOUT).await.unwrap();
    client.call(&PeerRequest::InstallSnapshot { leader: leader() }, TIMEOUT).await.unwrap();
    assert_eq!(cluster.entries("rm1"), ["from the snapshot"]);
    cluster.stop_all().await;
}

#[test]
fn the_messages_of_format_1_are_pinned() {
    let name = Name::new("a");
    let position = LogPosition { term: 2, index: 3 };
    let leader = || Vote { term: 2, elected: true, candidate: Name::new("a") };
    let members = Membership::initial(&[("a".to_owned(), "h".to_owned())].into());
    let payloads = [
        StoredPayload::Blank,
        StoredPayload::Command(Command(Bytes::from("x"))),
        StoredPayload::Membership(members),
    ];
    let entries = payloads.map(|payload| StoredEntry { position, payload }).into();
    let last = Some(position);
    for (request, bytes) in [
        (PeerRequest::Heartbeat(LeaderHeartbeat { term: 2, leader: name.clone(), renews_lease: true }), &b"\0\x02\x01a\x01"[..]),
        (PeerRequest::PreVote { candidate: name.clone(), last }, b"\x01\x01a\x01\x02\x03"),
        (
            PeerRequest::Vote(RequestVote { term: 4, candidate: name.clone(), last, handed_over: false }),
            b"\x02\x04\x01a\x01\x02\x03\0",
        ),
        (
            PeerRequest::AppendEntries(AppendEntries { leader: leader(), previous: None, entries, committed: last }),
            b"\x03\x02\x01\x01a\0\x03\x02\x03\0\x02\x03\x01\x01x\x02\x03\x02\x01\x01\x01a\x01\x01a\x01h\x01\x02\x03",
        ),
        (PeerRequest::SnapshotChunk { offset: 5, bytes: Bytes::from("x") }, b"\x04\x05\x01x"),
        (PeerRequest::InstallSnapshot { leader: leader() }, b"\x05\x02\x01\x01a"),
        (PeerRequest::HandOver { leader: leader(), successor: name, last: None }, b"\x06\x02\x01\x01a\x01a\0"),
    ] {
        assert_eq!(schema::encode(Format::FIRST, &request).unwrap(), bytes);
    }
    let voted = PeerReply::Voted { vote: leader(), granted: true, last };
    let replies = [
        PeerReply::Yes,
        PeerReply::No,
        PeerReply::Reconnected,
        voted,
        PeerReply::Conflict,
        PeerReply::CurrentVote(leader()),
    ];
    assert_eq!(
        schema::encode(Format::FIRST, &replies).unwrap(),
        b"\0\x01\x02\x03\x02\x01\x01a\x01\x01\x02\x03\x04\x05\x02\x01\x01a"
    );
}
