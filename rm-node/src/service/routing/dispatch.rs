//! Checks and audits each call before it is served. Every call passes through here, from any endpoint and any RM.

use hadoop::rpc::Caller;
use model::records::{ErrorCode, Refusal};
use schema::{Format, NeedsFormat};

use crate::epoch::Leader;
use crate::service::{Serve, access};

/// Checks the caller's access, serves the call, and audits the outcome.
pub(super) async fn serve<C: Serve>(call: C, caller: &Caller, leader: &Leader) -> Result<C::Reply, Refusal> {
    let mut entry = leader.settings.audit.begin(caller, C::NAME, call.change());
    entry.set_task(call.task(leader));
    let admitted = access::admit::<C>(caller, leader).await;
    if admitted.is_ok()
        && entry.is_change()
        && !C::IS_ROUTINE
        && (C::IS_FOR_ADMINS || access::is_named_admin(&caller.user, leader).await)
    {
        entry.mark_as_admin_change();
    }
    let admitted = admitted.and_then(|()| entry.set_command(call.command()));
    let outcome = match admitted.and_then(|()| check_format(&call, leader.format)) {
        Ok(()) => call.serve(caller, leader).await,
        Err(refusal) => Err(refusal),
    };
    entry.end(outcome.as_ref().err().filter(|refusal| refusal.code != Some(ErrorCode::CallReplaced)));
    outcome
}

/// Refuses a call that a cluster of this format cannot serve.
pub(super) fn check_format<C: Serve>(call: &C, format: Format) -> Result<(), Refusal> {
    if format == Format::NEWEST {
        return Ok(());
    }
    let needed = match schema::encoded_size(format, call) {
        Ok(_) => C::NEEDS_FORMAT,
        Err(NeedsFormat(needed)) => needed,
    };
    if needed > format {
        return Err(Refusal::upgrade_not_finished(&format!("This {} call", C::NAME), needed, format));
    }
    Ok(())
}
