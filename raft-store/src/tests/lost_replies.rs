//! A member that takes a request and never answers, as after a power cut. These tests run on a simulated clock.

use std::future::pending;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use daemon::channel::ChannelError;
use futures_util::future::BoxFuture;
use openraft::network::RPCOption;
use openraft::network::v2::RaftNetworkV2;
use schema::Format;
use tokio::time::Instant;

use crate::peer::client::Dialer;
use crate::peer::messages::{GREETING, PeerHello, PeerReply, PeerRequest};
use crate::records::MemberIdentity;
use crate::storage::snapshots::Image;
use crate::types::{Name, RaftVote, SnapshotMeta};
use crate::{Listener, Socket, Transport};

/// Leads to a member that accepts a snapshot's chunks, and then falls silent.
struct SilentAfterChunks;

async fn accept_chunks(socket: Box<dyn Socket>) -> Result<(), ChannelError> {
    let (mut sender, mut receiver) =
        daemon::channel::accept(socket, GREETING, Format::FIRST..=Format::NEWEST).await?;
    receiver.receive::<PeerHello>().await?;
    sender.send(&Ok::<(), String>(())).await?;
    while let PeerRequest::SnapshotChunk { .. } = receiver.receive().await? {
        sender.send(&PeerReply::Yes).await?;
    }
    pending().await
}

impl Transport for SilentAfterChunks {
    fn listen<'a>(&'a self, _: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        unreachable!("a client does not listen")
    }

    fn connect<'a>(&'a self, _: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        let (near, far) = tokio::io::duplex(1 << 20);
        tokio::spawn(accept_chunks(Box::new(far)));
        Box::pin(async { Ok(Box::new(near) as Box<dyn Socket>) })
    }
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_a_snapshot_to_be_installed_follows_its_size() {
    let identity = MemberIdentity { member: "rm1".to_owned(), initial_members: Default::default() };
    let dialer = Dialer {
        transport: Arc::new(SilentAfterChunks),
        identity: Arc::new(identity),
        configured: Arc::default(),
        format: tokio::sync::watch::channel(Format::FIRST).1,
    };
    for (mib, seconds) in [(0, 10), (5, 15)] {
        let meta = SnapshotMeta { last_log_id: None, last_membership: Default::default() };
        let snapshot = Image::new(meta, Format::FIRST, &vec![0; mib << 20]).unwrap().into_snapshot();
        let mut client = dialer.client(&Name::new("rm2"), "rm2");
        let vote = RaftVote::new(1, Name::new("rm1"));
        let began = Instant::now();
        let sent = client.full_snapshot(vote, snapshot, pending(), RPCOption::new(Duration::ZERO)).await;
        assert!(sent.unwrap_err().to_string().contains("no answer in time"));
        assert_eq!(began.elapsed().as_secs(), seconds);
    }
}
