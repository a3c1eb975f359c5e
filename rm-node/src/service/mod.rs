//! The one service layer behind every door: who may make each call, and what it does.

mod access;
mod calls;
mod groups;
mod reports;
mod routing;
mod signing;

pub(crate) use access::AccessRules;
pub(crate) use calls::SubmissionRules;
pub(crate) use calls::queue_edits::*;
pub(crate) use calls::queues::{ApplyQueues, CheckQueues, Explain, ListQueues, RollBackQueues};
pub(crate) use calls::summaries::*;
use protocol::calls::Call;
use protocol::records::Refusal;
use protocol::rpc::Caller;
pub(crate) use routing::{Service, serve_follower};
pub(crate) use signing::Signer;

use crate::epoch::Leader;

/// A call that the leader answers.
pub(crate) trait Serve: Call {
    /// Whether the call may be sent again when a failover leaves its outcome unknown.
    const MAY_REPEAT: bool = true;

    fn serve(
        self,
        caller: &Caller,
        leader: &Leader,
    ) -> impl Future<Output = Result<Self::Reply, Refusal>> + Send;
}
