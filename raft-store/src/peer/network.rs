//! Sends openraft's calls as this crate's messages.

use std::time::Duration;

use bytes::Bytes;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::impls::BasicNode;
use openraft::network::v2::RaftNetworkV2;
use openraft::network::{RPCOption, RaftNetworkFactory};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};

use super::client::{CallError, Client, Dialer};
use super::messages::{AppendEntries, PeerReply, PeerRequest, RequestVote, SNAPSHOT_CHUNK_BYTES};
use crate::blocking::off_thread;
use crate::records::Vote;
use crate::storage::snapshots::{Snapshot, SnapshotData};
use crate::types::{Name, RaftVote, Types};

/// These calls wait for the other member's disk. Heartbeats detect a dead member long before this timeout.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// The slowest rate at which a member is expected to check, store and load a snapshot.
const INSTALLED_BYTES_PER_SECOND: usize = 1 << 20;

impl RaftNetworkFactory<Types> for Dialer {
    type Network = Client;

    async fn new_client(&mut self, member: Name, node: &BasicNode) -> Client {
        self.client(&member, &node.addr)
    }
}

impl From<CallError> for RPCError<Types> {
    fn from(error: CallError) -> Self {
        Unreachable::new(&error).into()
    }
}

fn refused() -> CallError {
    CallError::Refused("the member declined".to_owned())
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = SnapshotData;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        let append = AppendEntries {
            leader: (&request.vote).into(),
            previous: request.prev_log_id.map(Into::into),
            entries: request.entries.into_iter().map(Into::into).collect(),
            committed: request.leader_commit.map(Into::into),
        };
        match self.call(&PeerRequest::AppendEntries(append), CALL_TIMEOUT).await? {
            PeerReply::Yes => Ok(AppendEntriesResponse::Success),
            PeerReply::Conflict if request.prev_log_id.is_some() => Ok(AppendEntriesResponse::Conflict),
            PeerReply::CurrentVote(vote) => Ok(AppendEntriesResponse::HigherVote(vote.into())),
            _ => Err(refused().into()),
        }
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let Vote { term, candidate, .. } = (&request.vote).into();
        let last = request.last_log_id.map(Into::into);
        let vote_request = RequestVote { term, candidate, last, handed_over: request.leadership_transfer };
        match self.call(&PeerRequest::Vote(vote_request), CALL_TIMEOUT).await? {
            PeerReply::Voted { vote, granted, last } => {
                Ok(VoteResponse::new(RaftVote::from(vote), last.map(Into::into), granted))
            }
            _ => Err(refused().into()),
        }
    }

    async fn full_snapshot(
        &mut self,
        vote: RaftVote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            sent = self.send_snapshot((&vote).into(), snapshot.snapshot) => match sent {
                Ok(vote) => Ok(SnapshotResponse::new(vote.into())),
                Err(error) => Err(Unreachable::new(&error).into()),
            },
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let hand_over = PeerRequest::HandOver {
            leader: request.from_leader().into(),
            successor: request.to_node_id().clone(),
            last: request.last_log_id().copied().map(Into::into),
        };
        self.send(&hand_over).await?;
        Ok(Ok(()))
    }
}

impl Client {
    async fn send_snapshot(&mut self, leader: Vote, data: SnapshotData) -> Result<Vote, CallError> {
        // Send an empty chunk first, so that the file is not read repeatedly for a member that is down.
        self.send(&PeerRequest::SnapshotChunk { offset: 0, bytes: Bytes::new() }).await?;
        let image = off_thread(move || data.load()).await;
        let image = image.inspect_err(|error| tracing::error!(%error, "cannot send the snapshot"))?;
        let file_bytes = image.file_bytes;
        for offset in (0..file_bytes.len()).step_by(SNAPSHOT_CHUNK_BYTES) {
            let bytes = file_bytes.slice(offset..file_bytes.len().min(offset + SNAPSHOT_CHUNK_BYTES));
            self.send(&PeerRequest::SnapshotChunk { offset: offset as u64, bytes }).await?;
        }
        // The member is sent no entries until this call ends. So if its reply is lost, and the quorum needs
        // that member, nothing is committed for this long.
        let installing = Duration::from_secs((file_bytes.len() / INSTALLED_BYTES_PER_SECOND) as u64);
        match self.call(&PeerRequest::InstallSnapshot { leader }, CALL_TIMEOUT + installing).await? {
            PeerReply::CurrentVote(vote) => Ok(vote),
            _ => Err(refused()),
        }
    }

    /// Makes a call whose only good reply is `Yes`.
    async fn send(&mut self, request: &PeerRequest) -> Result<(), CallError> {
        match self.call(request, CALL_TIMEOUT).await? {
            PeerReply::Yes => Ok(()),
            _ => Err(refused()),
        }
    }
}
