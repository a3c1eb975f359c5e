//! The allocate calls of a [`Master`]: when to make one, and what to do with its answer.
//!
//! One call is out at a time. With nothing to say, it asks the RM to hold it until there is news. A change
//! cuts a held call short: the new call goes out under the same response id. If the RM had just answered
//! the old one, it replays that answer, marked `was_held`, and the changes go out again. Apache YARN
//! neither holds nor marks, so until one marked answer has come, no call is cut short.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hadoop::rpc::{CallError, Identity};
use model::calls::{Allocate, Allocation, RegisterMaster, Registration};
use model::records::RefusalKind;
use tokio::time::Instant;

use super::Master;
use crate::Result;

/// The least time between calls that bring no news, even if the RM lets them go early.
const SHORTEST_IDLE: Duration = Duration::from_millis(20);

pub(super) enum Call {
    Allocate(Allocate, BoxFuture<'static, Result<Allocation, CallError>>),
    Register(BoxFuture<'static, Result<Registration, CallError>>),
}

impl Master {
    /// Drives one allocate call to its end. With `may_wait`, one that has nothing to say waits for news.
    pub(super) fn poll_exchange(&mut self, context: &mut Context, may_wait: bool) -> Poll<Result<()>> {
        let is_urgent = !may_wait || self.ledger.has_changes();
        if is_urgent && self.is_held == Some(true) {
            self.call.take_if(|call| matches!(call, Call::Allocate(sent, _) if sent.long_poll_ms > 0));
        }
        loop {
            match self.call.take() {
                None => {
                    if !is_urgent && self.pause.deadline() > Instant::now() {
                        ready!(self.pause.poll_unpin(context));
                    }
                    self.call = Some(self.allocate(may_wait));
                }
                Some(Call::Allocate(sent, mut reply)) => match reply.poll_unpin(context) {
                    Poll::Pending => {
                        self.call = Some(Call::Allocate(sent, reply));
                        return Poll::Pending;
                    }
                    Poll::Ready(Ok(reply)) => {
                        self.on_allocation(sent, reply);
                        return Poll::Ready(Ok(()));
                    }
                    Poll::Ready(Err(error)) => self.on_failure(sent, error)?,
                },
                Some(Call::Register(mut reply)) => {
                    let Poll::Ready(registration) = reply.poll_unpin(context) else {
                        self.call = Some(Call::Register(reply));
                        return Poll::Pending;
                    };
                    self.nodes.keep_tokens(registration?.node_tokens);
                    self.ledger.start_over();
                }
            }
        }
    }

    fn allocate(&mut self, may_wait: bool) -> Call {
        let mut call = self.ledger.take_call();
        if may_wait && call.changes_nothing() {
            call.long_poll_ms = if self.is_held == Some(true) { self.long_poll_ms } else { 1 };
        }
        let (rpc, request) = (self.rpc.clone(), call.clone());
        Call::Allocate(call, async move { rpc.call(&request).await }.boxed())
    }

    fn on_allocation(&mut self, sent: Allocate, mut reply: Allocation) {
        if sent.long_poll_ms > 0 && self.is_held != Some(true) {
            self.is_held = Some(reply.was_held);
        }
        let was_idle = sent.long_poll_ms > 0;
        self.was_displaced = false;
        if std::mem::take(&mut self.may_be_replayed) || reply.was_held {
            self.ledger.put_back(sent, false);
        } else {
            self.ledger.delivered(sent);
        }
        if let Some(token) = reply.master_token.take() {
            self.rpc.set_identity(Identity::Token(token.clone()));
            self.token = token;
        }
        self.nodes.keep_tokens(std::mem::take(&mut reply.node_tokens));
        (self.headroom, self.cluster_nodes) = (reply.headroom.clone(), reply.cluster_nodes);
        let events = self.ledger.receive(reply);
        let pause = match self.is_held {
            Some(false) => self.interval,
            _ if was_idle && events.is_empty() => SHORTEST_IDLE,
            _ => Duration::ZERO,
        };
        self.pause.as_mut().reset(Instant::now() + pause);
        self.events.extend(events);
    }

    fn on_failure(&mut self, sent: Allocate, error: CallError) -> Result<()> {
        let was_refused = matches!(error, CallError::Refused(_));
        self.may_be_replayed |= !was_refused;
        let was_idle = sent.long_poll_ms > 0;
        self.ledger.put_back(sent, was_refused);
        // A late copy of an earlier call can take a held one's place. A lasting refusal comes again.
        let is_general =
            matches!(&error, CallError::Refused(refusal) if refusal.kind == RefusalKind::General);
        if was_idle && is_general && !std::mem::replace(&mut self.was_displaced, true) {
            return Ok(());
        }
        if !is_forgotten(&error) {
            return Err(error.into());
        }
        let tracking_url = self.ledger.tracking_url.clone();
        let (rpc, request) = (self.rpc.clone(), RegisterMaster { tracking_url, ..self.address.clone() });
        self.call = Some(Call::Register(async move { rpc.call(&request).await }.boxed()));
        Ok(())
    }
}

/// Apache YARN forgets its AMs when it restarts or fails over.
pub(super) fn is_forgotten(error: &CallError) -> bool {
    matches!(error, CallError::Refused(refusal) if refusal.kind == RefusalKind::ApplicationMasterNotRegistered)
}
