//! The calls that say which groups and rights a user has.

use hadoop::rpc::Caller;
use model::calls::{GetGroups, GetQueueRights};
use model::records::{QueueRight, Refusal};
use rm_core::events::SchedulerQuery;
use scheduler::Right;

use crate::epoch::Leader;
use crate::service::{Serve, access};

impl Serve for GetGroups {
    async fn serve(self, _: &Caller, leader: &Leader) -> Result<Vec<String>, Refusal> {
        model::text::check_user_name(&self.user).map_err(Refusal::general)?;
        Ok(access::user_with_groups(&self.user, leader).await?.groups)
    }
}

impl Serve for GetQueueRights {
    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<Self::Reply, Refusal> {
        let user = access::user_with_groups(&caller.user, leader).await?;
        let queues = leader.ask(|reply| SchedulerQuery::QueueRights(user, reply)).await?;
        let named = |right| match right {
            Right::Submit => QueueRight::Submit,
            Right::Administer => QueueRight::Administer,
        };
        Ok(queues.into_iter().map(|(path, rights)| (path, rights.into_iter().map(named).collect())).collect())
    }
}
