//! Answers the other members. Whatever goes wrong on a connection ends only that connection.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use daemon::channel::{ChannelError, Receiver, Sender};
use openraft::async_runtime::WatchReceiver;
use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse};
use schema::Format;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{Node, voting};
use crate::blocking::off_thread;
use crate::peer::messages::{AppendEntries, DiscoveryReply, GREETING, PeerHello, PeerReply, PeerRequest};
use crate::peer::transport::{Listener, Socket};
use crate::records::{MemberIdentity, Vote};
use crate::storage::snapshots::Image;
use crate::types::LogId;

const MAX_CONNECTIONS: usize = 256;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_SNAPSHOT_BYTES: usize = 16 << 30;

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(crate) async fn serve(node: &Arc<Node>, mut listener: Box<dyn Listener>) -> Infallible {
    let mut connections = JoinSet::new();
    loop {
        let accepted = listener.accept().await;
        while connections.try_join_next().is_some() {}
        match accepted {
            Ok(socket) if connections.len() < MAX_CONNECTIONS => {
                let node = node.clone();
                connections.spawn(async move {
                    if let Err(reason) = serve_connection(&node, socket).await {
                        tracing::debug!(%reason, "closed a peer connection");
                    }
                });
            }
            Ok(_) => tracing::debug!("refused a peer connection: {MAX_CONNECTIONS} are open"),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a peer connection");
                sleep(node.timing.heartbeat).await;
            }
        }
    }
}

async fn serve_connection(node: &Node, socket: Box<dyn Socket>) -> Result<(), Failure> {
    let Some((mut sender, mut receiver)) = timeout(HANDSHAKE_TIMEOUT, handshake(node, socket)).await?? else {
        return Ok(());
    };
    let mut snapshot = Vec::new();
    loop {
        let request = match timeout(IDLE_TIMEOUT, receiver.receive()).await? {
            Err(ChannelError::Closed) => return Ok(()),
            request => request?,
        };
        let reply = answer(node, request, &mut snapshot).await?;
        timeout(IDLE_TIMEOUT, sender.send(&reply)).await??;
    }
}

/// Refuses a caller that wants another member, or a member of another cluster that once had this
/// port. Returns `None` if no requests follow, as after a discovery request.
async fn handshake(node: &Node, socket: Box<dyn Socket>) -> Result<Option<(Sender, Receiver)>, Failure> {
    let oldest = *node.dialer.format.borrow();
    let (mut sender, mut receiver) =
        daemon::channel::accept(socket, GREETING, oldest..=Format::NEWEST).await?;
    let own @ MemberIdentity { member, initial_members } = &*node.dialer.identity;
    match receiver.receive().await? {
        PeerHello::Call(callee) if callee == *own => {
            sender.send(&Ok::<(), String>(())).await?;
            return Ok(Some((sender, receiver)));
        }
        PeerHello::Discovery { to, consent, .. } if to == *member => {
            if let Some(consent) = consent {
                node.store_consent(consent).await?;
            }
            sender.send(&Ok::<_, String>(DiscoveryReply::Initialized(node.member_state().await?))).await?;
        }
        PeerHello::Call(_) | PeerHello::Discovery { .. } => {
            let refusal = format!(
                "that address belongs to {member:?} of the cluster founded as {initial_members:?}; give every \
                 member the same list of members"
            );
            sender.send(&Err::<(), String>(refusal)).await?;
        }
    }
    Ok(None)
}

async fn answer(node: &Node, request: PeerRequest, snapshot: &mut Vec<u8>) -> Result<PeerReply, Failure> {
    Ok(match request {
        PeerRequest::Heartbeat(heartbeat) => voting::on_heartbeat(node, &heartbeat).await,
        PeerRequest::PreVote { candidate, last } => voting::on_pre_vote(node, &candidate, last).await,
        PeerRequest::Vote(vote_request) if vote_request.candidate == node.name => {
            return Err("the candidate has this member's own id".into());
        }
        PeerRequest::Vote(vote_request) => voting::on_vote(node, vote_request).await?,
        // Perhaps only a removed member has seen the floor's term. Tell a leader of an earlier term about it.
        // If that leader were merely refused, it would never step down, and this member would never catch up.
        PeerRequest::AppendEntries(AppendEntries { leader, .. })
        | PeerRequest::InstallSnapshot { leader }
            if leader.term < node.floor.term =>
        {
            let term = node.floor.term;
            PeerReply::CurrentVote(Vote { term, elected: false, candidate: node.name.clone() })
        }
        PeerRequest::HandOver { leader, successor, last } => {
            check_leader(node, &leader)?;
            voting::on_hand_over(node, leader, successor, last).await?
        }
        PeerRequest::AppendEntries(request) => append(node, request).await?,
        PeerRequest::SnapshotChunk { offset, bytes } => {
            if offset == 0 {
                snapshot.clear();
            }
            if offset != snapshot.len() as u64 || snapshot.len() + bytes.len() > MAX_SNAPSHOT_BYTES {
                return Err("a snapshot is out of order or too large".into());
            }
            snapshot.extend_from_slice(&bytes);
            PeerReply::Yes
        }
        PeerRequest::InstallSnapshot { leader } => install(node, leader, std::mem::take(snapshot)).await?,
    })
}

fn check_leader(node: &Node, leader: &Vote) -> Result<(), Failure> {
    if leader.elected && leader.candidate != node.name && leader.term >= node.floor.term {
        Ok(())
    } else {
        Err("the sender is not a leader".into())
    }
}

async fn append(node: &Node, append: AppendEntries) -> Result<PeerReply, Failure> {
    check_leader(node, &append.leader)?;
    if !append.is_well_formed() {
        return Err("the entries are out of order".into());
    }
    let request = AppendEntriesRequest {
        vote: append.leader.into(),
        prev_log_id: append.previous.map(Into::into),
        entries: append.entries.into_iter().map(Into::into).collect(),
        leader_commit: append.committed.map(Into::into),
    };
    Ok(match node.raft.append_entries(request).await? {
        AppendEntriesResponse::Success => PeerReply::Yes,
        AppendEntriesResponse::PartialSuccess(_) => PeerReply::No,
        AppendEntriesResponse::Conflict => PeerReply::Conflict,
        AppendEntriesResponse::HigherVote(vote) => PeerReply::CurrentVote((&vote).into()),
    })
}

async fn install(node: &Node, leader: Vote, file_bytes: Vec<u8>) -> Result<PeerReply, Failure> {
    check_leader(node, &leader)?;
    let image = off_thread(move || Image::parse(file_bytes.into())).await?;
    if image.meta.last_log_id.is_some_and(|last| *last.leader_id > leader.term) {
        return Err("the snapshot is from a later term than its sender".into());
    }
    if let Some(last) = image.meta.last_log_id {
        commit_membership_before(node, &leader, last).await?;
    }
    let response = node.raft.install_full_snapshot(leader.into(), image.into_snapshot()).await?;
    Ok(PeerReply::CurrentVote((&response.vote).into()))
}

/// If the log conflicts with a snapshot that ends at `last`, openraft deletes all entries after the commit
/// index. It asserts that the committed membership is not among them. But a restart sets the commit index
/// back to this member's own snapshot. So this first commits up to that membership, which every leader has.
async fn commit_membership_before(node: &Node, leader: &Vote, last: LogId) -> Result<(), Failure> {
    let metrics = node.raft.metrics().borrow_watched().clone();
    let membership = *metrics.committed_membership_config.log_id();
    let may_conflict = metrics.last_log_index >= Some(last.index);
    if may_conflict && metrics.local_committed < membership && membership <= Some(last) {
        let committed = membership.map(Into::into);
        let request =
            AppendEntries { leader: leader.clone(), previous: committed, entries: Vec::new(), committed };
        append(node, request).await?;
    }
    Ok(())
}
