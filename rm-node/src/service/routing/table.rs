//! The list of calls that are served. A call that is missing here is not served over RPC and cannot be forwarded.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hadoop::rpc::{Caller, Method, Request, Response};
use model::api::{DrainNodes, FindShortReservations, ResumeNodes};
use model::calls::*;
use model::history::{FindApplications, GetUsage, ListTasks};
use model::records::Refusal;
use schema::Format;

use super::availability::{HandOver, ServeHere};
use super::{GetPosition, Service, dispatch};
use crate::epoch::{Leader, run_blocking};
use crate::service::Serve;
use crate::service::calls::{
    aggregated_logs, applications, backup, certificates, check_size, conditions, history, jobs, members,
    pages, proxy, queues, reruns, schedules, sessions, summaries, tokens, unknown_call, upgrade,
};

macro_rules! served {
    (hadoop: $($method:ty),+; heddle: $($call:ty),+; here: $($own:ty),+;) => {
        impl Service {
            pub(crate) fn answer_rpc<'a>(
                &'a self,
                caller: &'a Caller,
                request: Request,
            ) -> BoxFuture<'a, Result<Response, Refusal>> {
                $(if request.is::<$method>() {
                    return rpc::<$method>(self, caller, request).boxed();
                })+
                $(if request.is::<$own>() {
                    return here::<$own>(self, caller, request).boxed();
                })+
                std::future::ready(Err(self.audit_refusal(caller, &request, request.not_served()))).boxed()
            }
        }

        pub(super) fn answer_forwarded<'a>(
            leader: &'a Leader,
            caller: &'a Caller,
            name: &str,
            format: Format,
            body: &'a [u8],
        ) -> BoxFuture<'a, Result<Vec<u8>, Refusal>> {
            served!(@forwarded leader caller name format body: $($method),+, $($call),+);
            std::future::ready(Err(unknown_call(name))).boxed()
        }

        #[test]
        fn forwarded_calls_keep_the_layout_of_each_format() {
            fn add<C: Serve>(layout: &mut support::Layout) {
                if C::SINCE <= layout.format {
                    layout.add_named::<(C, C::Reply)>(C::NAME);
                }
            }
            support::assert_layouts("calls.layout", |layout| {
                $(add::<$method>(layout);)+
                $(add::<$call>(layout);)+
                layout.add::<(super::forwarding::Forwarded, Refusal)>();
            });
        }
    };
    (@forwarded $leader:ident $caller:ident $name:ident $format:ident $body:ident: $($call:ty),+) => {
        $(if $name == <$call>::NAME {
            return forwarded::<$call>($leader, $caller, $format, $body).boxed();
        })+
    };
}

served! {
    hadoop:
        Allocate, RegisterMaster, FinishMaster,
        GetNewApplication, SubmitApplication, KillApplication, FailAttempt, MoveApplication, UpdatePriority,
        UpdateLifetime, GetQueueRights, GetGroups,
        GetApplicationReport, GetApplications, GetAttempts, GetAttemptReport,
        GetContainers, GetContainerReport, SignalContainer,
        GetNodes, GetClusterMetrics, GetResourceTypes, GetProfiles, GetProfile,
        GetLabels, GetNodeToLabels, GetLabelsToNodes, AddLabels, RemoveLabels, ReplaceLabels,
        GetNewReservation, SubmitReservation, UpdateReservation, DeleteReservation, ListReservations,
        GetAttributeKeys, GetAttributesToHosts, GetHostsToAttributes, MapAttributes,
        RefreshNodes, GetDrainingNodes, ResizeNodes, RefreshNodeSizes,
        RefreshAdmins, RefreshGroups, RefreshProxyUsers, RefreshServiceAcls, RefreshMaximumPriority,
        CreateToken, RenewToken, CancelToken, FilterViewable,
        GetQueueInfo, RefreshQueues;
    heddle:
        aggregated_logs::FindAggregatedLogs,
        applications::GetHistory, backup::BackUp, backup::Restore,
        backup::BackUpHistory, backup::RestoreHistory, history::GetContainerEvents, FindApplications, ListTasks, GetUsage,
        certificates::ListCertificates, certificates::RevokeCertificates, certificates::AllowHost,
        jobs::Upload, jobs::PermitOrder, members::ListMembers, members::AddMember, members::RemoveMember,
        pages::GetViewer, pages::SearchApplications, pages::DescribeApplication, pages::DescribeNode, pages::FindLogs,
        proxy::FindMasterWebsite, proxy::IssueTicket, proxy::PermitChange, proxy::SignOut,
        queues::Explain, queues::ListQueues, queues::ApplyQueues, queues::CheckQueues, queues::RollBackQueues,
        queues::GetQueueKeys, queues::EditQueues, queues::TryQueueEdit,
        sessions::PermitSession,
        conditions::GetUnmetConditions, reruns::PlanRerun, reruns::Rerun, schedules::ListSchedules, schedules::EndSchedule,
        summaries::GetClusterTimestamp, summaries::GetTotals, summaries::CountApplications, summaries::ShowNode,
        summaries::ListApplications, summaries::ShowApplication, summaries::ListAttempts,
        tokens::ListTokens, tokens::RevokeToken, tokens::RevokeTokensOf,
        tokens::ForceRevokeToken, tokens::ForceRevokeTokensOf, upgrade::GetUpgradeStatus, upgrade::FinishUpgrade,
        FindShortReservations, DrainNodes, ResumeNodes, HandOver, GetPosition;
    here:
        GetServiceStatus, MonitorHealth, BecomeActive, BecomeStandby, GetSession;
}

impl Service {
    /// Audits the refusal of a request that never becomes a call.
    pub(in crate::service) fn audit_refusal(
        &self,
        caller: &Caller,
        request: &Request,
        refusal: Refusal,
    ) -> Refusal {
        self.settings.audit.begin(caller, request.method(), None).end(Some(&refusal));
        refusal
    }

    pub(in crate::service) fn decode<M: Method>(
        &self,
        caller: &Caller,
        request: Request,
    ) -> Result<M, Refusal> {
        let call = check_size(M::NAME, request.size_bytes()).and_then(|()| request.decode());
        call.map_err(|refusal| self.audit_refusal(caller, &request, refusal))
    }
}

async fn rpc<M: Method + Serve>(
    service: &Service,
    caller: &Caller,
    request: Request,
) -> Result<Response, Refusal> {
    let reply = service.call(caller, service.decode::<M>(caller, request)?).await?;
    encode::<M, _>(reply, Response::of::<M>).await
}

async fn here<M: ServeHere>(
    service: &Service,
    caller: &Caller,
    request: Request,
) -> Result<Response, Refusal> {
    service
        .admit_here(caller, M::HAS_SERVICE_ACL.then_some(M::PROTOCOL))
        .await
        .map_err(|refusal| service.audit_refusal(caller, &request, refusal))?;
    service.decode::<M>(caller, request)?.serve_here(caller, service).await.map(Response::of::<M>)
}

async fn forwarded<C: Serve>(
    leader: &Leader,
    caller: &Caller,
    format: Format,
    body: &[u8],
) -> Result<Vec<u8>, Refusal> {
    let call: C = schema::decode(format, body).map_err(|_| unknown_call(C::NAME))?;
    let reply = dispatch::serve(call, caller, leader).await?;
    let encoded = encode::<C, _>(reply, move |reply| schema::encode(format, &reply)).await?;
    encoded
        .map_err(|needs| Refusal::upgrade_not_finished(&format!("The reply to {}", C::NAME), needs.0, format))
}

async fn encode<C: Serve, T: Send + 'static>(
    reply: C::Reply,
    how: impl FnOnce(C::Reply) -> T + Send + 'static,
) -> Result<T, Refusal> {
    if C::IS_BULKY { run_blocking(move || how(reply)).await } else { Ok(how(reply)) }
}
