//! The service layer that every endpoint uses: who may make each call, and what the call does.

mod access;
mod admission;
mod calls;
mod differences;
mod identity;
mod log_tickets;
mod proxy_ticket;
mod renewal;
mod reports;
mod routing;
mod scheduled_runs;
mod signing;
mod ticket_holders;

pub(crate) use admission::node_acl;
pub(crate) use calls::aggregated_logs::{AggregatedLogs, FindAggregatedLogs};
pub(crate) use calls::applications::GetHistory;
pub(crate) use calls::backup::{BackUp, BackUpHistory, Restore, RestoreHistory};
pub(crate) use calls::certificates::{AllowHost, ListCertificates, RevokeCertificates};
pub(crate) use calls::conditions::GetUnmetConditions;
pub(crate) use calls::history::GetContainerEvents;
pub(crate) use calls::jobs::{PermitOrder, Upload};
pub(crate) use calls::members::{AddMember, ListMembers, RemoveMember};
pub(crate) use calls::pages::{DescribeApplication, DescribeNode, FindLogs, GetViewer, SearchApplications};
pub(crate) use calls::proxy::{FindMasterWebsite, IssueTicket, MasterWebsite, PermitChange, SignOut};
pub(crate) use calls::queues::{
    ApplyQueues, CheckQueues, EditQueues, Explain, GetQueueKeys, ListQueues, RollBackQueues, TryQueueEdit,
};
pub(crate) use calls::reruns::{PlanRerun, Rerun};
pub(crate) use calls::schedules::{EndSchedule, ListSchedules};
pub(crate) use calls::sessions::PermitSession;
pub(crate) use calls::summaries::{
    CountApplications, GetClusterTimestamp, GetTotals, ListApplications, ListAttempts, ShowApplication,
    ShowNode, WithMaster,
};
pub(crate) use calls::tokens::{
    ForceRevokeToken, ForceRevokeTokensOf, ListTokens, RevokeToken, RevokeTokensOf,
};
pub(crate) use calls::upgrade::{FinishUpgrade, GetUpgradeStatus};
use hadoop::rpc::Caller;
pub(crate) use identity::{prove_founding_token, record_founding_cutoff};
use model::calls::Call;
use model::records::Refusal;
pub(crate) use renewal::make_token_calls;
pub(crate) use routing::{HandOver, Service, answer_cutoff, exchange_cutoffs, serve_follower};
pub(crate) use scheduled_runs::submit_scheduled_runs;
use schema::Format;
pub(crate) use signing::Signer;

use crate::audit;
use crate::epoch::Leader;

/// A call that the leader answers.
pub(crate) trait Serve: Call {
    /// Whether the call may be sent again when a failover leaves its outcome unknown.
    const MAY_REPEAT: bool = true;
    /// Whether only those in `yarn.admin.acl` may make the call.
    const IS_FOR_ADMINS: bool = false;
    /// Whether every job makes this call. The audit log does not count it as an admin's change, whoever the caller is.
    const IS_ROUTINE: bool = false;
    /// Whether the service ACLs apply. They do not to a call that is only a step of other calls.
    const HAS_SERVICE_ACL: bool = true;

    /// Whether the reply may be so long that encoding it would hold up other calls.
    const IS_BULKY: bool = false;
    /// The format that added the call.
    const SINCE: Format = Format::FIRST;
    /// The call is refused until the cluster has this format, and also any that a field of the call needs. A new
    /// call that stores nothing new may lower it, and then works as soon as the leader has been upgraded.
    const NEEDS_FORMAT: Format = Self::SINCE;

    /// What the call changes, in words for the audit log. `None` if it only reads.
    fn change(&self) -> Option<String> {
        None
    }

    /// The command that the call lets its caller run. The audit log records it whole, so its length must have a limit.
    fn command(&self) -> Option<&[Vec<u8>]> {
        None
    }

    /// The task that the call lets its caller enter, for the audit log.
    fn task(&self, _leader: &Leader) -> Option<audit::Task> {
        None
    }

    fn serve(
        self,
        caller: &Caller,
        leader: &Leader,
    ) -> impl Future<Output = Result<Self::Reply, Refusal>> + Send;
}
