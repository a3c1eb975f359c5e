//! The one way into a call's `serve`, whichever door and RM it came through.

use protocol::calls::{Allocate, Call};
use protocol::records::{Refusal, RefusalKind};
use protocol::rpc::Caller;

use crate::epoch::Leader;
use crate::service::{Serve, access};

/// Judges the caller, serves the call, and audits the outcome.
pub(super) async fn pass<C: Serve>(call: C, caller: &Caller, leader: &Leader) -> Result<C::Reply, Refusal> {
    let entry = leader.settings.audit.begin(caller, C::NAME, call.change());
    let outcome = match access::admit::<C>(caller, leader).await {
        Ok(()) => call.serve(caller, leader).await,
        Err(refusal) => Err(refusal),
    };
    entry.end(outcome.as_ref().err().filter(|refusal| !is_routine::<C>(refusal)));
    outcome
}

/// A held allocate call is refused when the AM's next call takes its place.
fn is_routine<C: Call>(refusal: &Refusal) -> bool {
    C::NAME == Allocate::NAME && refusal.kind == RefusalKind::General
}
