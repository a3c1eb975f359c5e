//! The list of calls that are served. A call that is missing here reaches no door and cannot be forwarded.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use protocol::calls::*;
use protocol::records::Refusal;
use protocol::rpc::{Caller, Method, Request, Response};

use super::{GetPosition, Service};
use crate::epoch::Leader;
use crate::service::Serve;
use crate::service::calls::queue_edits::*;
use crate::service::calls::queues::{ApplyQueues, CheckQueues, Explain, ListQueues, RollBackQueues};
use crate::service::calls::summaries::*;
use crate::service::calls::{check_size, unknown_call};

macro_rules! served {
    (hadoop: $($method:ty),+; heddle: $($call:ty),+;) => {
        impl Service {
            pub(crate) fn answer_rpc<'a>(
                &'a self,
                caller: &'a Caller,
                request: Request,
            ) -> BoxFuture<'a, Result<Response, Refusal>> {
                $(if request.is::<$method>() {
                    return rpc::<$method>(self, caller, request).boxed();
                })+
                std::future::ready(Err(request.not_served())).boxed()
            }
        }

        pub(super) fn answer_forwarded<'a>(
            leader: &'a Leader,
            caller: &'a Caller,
            name: &str,
            body: &'a [u8],
        ) -> BoxFuture<'a, Result<Vec<u8>, Refusal>> {
            served!(@forwarded leader caller name body: $($method),+, $($call),+);
            std::future::ready(Err(unknown_call(name))).boxed()
        }
    };
    (@forwarded $leader:ident $caller:ident $name:ident $body:ident: $($call:ty),+) => {
        $(if $name == <$call>::NAME {
            return forwarded::<$call>($leader, $caller, $body).boxed();
        })+
    };
}

served! {
    hadoop:
        Allocate, RegisterMaster, FinishMaster,
        GetNewApplication, SubmitApplication, KillApplication, FailAttempt, MoveApplication, UpdatePriority,
        GetApplicationReport, GetApplications, GetAttempts, GetAttemptReport,
        GetContainers, GetContainerReport, SignalContainer,
        GetNodes, GetClusterMetrics, GetResourceTypes, GetProfiles, GetProfile,
        GetLabels, GetNodeToLabels, GetLabelsToNodes, AddLabels, RemoveLabels, ReplaceLabels,
        GetNewReservation, SubmitReservation, UpdateReservation, DeleteReservation, ListReservations,
        GetQueueInfo, RefreshQueues;
    heddle:
        GetClusterTimestamp, GetTotals, CountApplications, ListApplications, ShowApplication, ListAttempts, ShowNode,
        GetQueueKeys, EditQueues, TryQueueEdit,
        GetPosition, Explain, ListQueues, ApplyQueues, CheckQueues, RollBackQueues;
}

async fn rpc<M: Method + Serve>(
    service: &Service,
    caller: &Caller,
    request: Request,
) -> Result<Response, Refusal> {
    check_size(M::NAME, request.size_bytes())?;
    service.call(caller, request.decode::<M>()?).await.map(Response::of::<M>)
}

async fn forwarded<C: Serve>(leader: &Leader, caller: &Caller, body: &[u8]) -> Result<Vec<u8>, Refusal> {
    let call: C = codec::decode(body).map_err(|_| unknown_call(C::NAME))?;
    Ok(codec::encode(&call.serve(caller, leader).await?))
}
