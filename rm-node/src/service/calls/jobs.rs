//! The calls behind `heddle run --file` and `heddle task`.

use hadoop::job_key::JobKey;
use hadoop::rpc::Caller;
use hadoop::token::Credentials;
use model::calls;
use model::records::{ApplicationId, Refusal};
use rm_core::events::{ApplicationRegistryEvent, Message};
use rm_core::records::UploadPiece;

use super::{Found, check_length};
use crate::epoch::Leader;
use crate::service::Serve;

const MAX_ORDER_BYTES: usize = 1024;

calls! {
    "upload": pub(crate) struct Upload { pub(crate) piece: UploadPiece } -> ();

    /// The reply lets the caller give this one order to the job's AM.
    "permitOrder": pub(crate) struct PermitOrder {
        pub(crate) id: ApplicationId,
        pub(crate) challenge: String,
        pub(crate) order: String,
    } -> String;
}

impl Serve for Upload {
    const IS_ROUTINE: bool = true;

    fn change(&self) -> Option<String> {
        let UploadPiece { id, total, offset, bytes } = &self.piece;
        (*offset == 0 && !bytes.is_empty()).then(|| format!("upload {total} bytes for {id}"))
    }

    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<(), Refusal> {
        let user = caller.user.as_str().into();
        let upload = |reply| ApplicationRegistryEvent::Upload { piece: self.piece, user, reply };
        leader.ask(|reply| Message::ApplicationRegistry(upload(reply))).await
    }
}

impl Serve for PermitOrder {
    const IS_ROUTINE: bool = true;

    fn change(&self) -> Option<String> {
        Some(format!("give the AM of {} the order {}", self.id, model::text::shown(&self.order)))
    }

    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<String, Refusal> {
        let Self { id, challenge, order } = self;
        check_length("The order with its challenge", challenge.len() + order.len(), MAX_ORDER_BYTES)?;
        let found = Found::to_modify(id, caller, leader).await?;
        let credentials = Credentials::parse(&found.record.accepted.submission.master_launch.tokens).ok();
        let key = credentials.as_ref().and_then(JobKey::find_in);
        let key = key.ok_or_else(|| Refusal::general(format!("{id} is not a running `heddle run` job")))?;
        Ok(key.permit(&challenge, &order))
    }
}
