//! The calls with which a user changes an application.

use hadoop::rpc::Caller;
use model::calls::{
    FailAttempt, KillApplication, MoveApplication, SignalContainer, UpdateLifetime, UpdatePriority,
};
use model::date;
use model::link::Order;
use model::records::{ApplicationId, Refusal, RefusalKind, Timestamp, wall_clock};
use rm_core::events::{ApplicationEvent, AttemptEvent, Message, NodeEvent, Responder, SchedulerQuery};
use rm_core::records::ApplicationRecord;

use super::Found;
use super::applications::no_container;
use crate::epoch::Leader;
use crate::service::{Serve, access};

/// Asks the application's actor. An application that has ended has no actor, so `if_ended` answers from its record.
async fn ask<T: Send + 'static>(
    leader: &Leader,
    id: ApplicationId,
    event: impl FnOnce(Responder<T>) -> ApplicationEvent,
    if_ended: impl FnOnce(&ApplicationRecord) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    match leader.ask(|reply| Message::Application(id, event(reply))).await {
        Err(refusal) if refusal.kind == RefusalKind::ApplicationNotFound => {
            let (_, record) = super::history::find(id, leader).await?;
            if_ended(&record)
        }
        answer => answer,
    }
}

impl Serve for KillApplication {
    fn change(&self) -> Option<String> {
        Some(format!("kill {}", self.id))
    }

    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<bool, Refusal> {
        let id = self.id;
        Found::to_modify(id, caller, leader).await.map_err(|refusal| match refusal.kind {
            RefusalKind::ApplicationNotFound => {
                Refusal::new(refusal.kind, format!("Trying to kill an absent application {id}"))
            }
            _ => refusal,
        })?;
        let mut text =
            format!("Application {id} was killed by user {} at {}", caller.user, caller.address.ip());
        if let Some(reason) = self.reason.as_deref().map(str::trim).filter(|reason| !reason.is_empty()) {
            text = format!("{text} with diagnostic message: {reason}");
        }
        ask(leader, id, |reply| ApplicationEvent::Kill { text: Some(text), reply: Some(reply) }, |_| Ok(true))
            .await
    }
}

impl Serve for MoveApplication {
    fn change(&self) -> Option<String> {
        Some(format!("move {} to {}", self.id, self.queue))
    }

    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<(), Refusal> {
        let Self { id, queue } = self;
        Found::to_modify(id, caller, leader).await?;
        let caller = access::user(caller, leader).await;
        let refuse = |record: &ApplicationRecord| Err(record.refusal_in_this_state("cannot be moved"));
        ask(leader, id, |reply| ApplicationEvent::Move { queue, caller, reply }, refuse).await
    }
}

impl Serve for UpdatePriority {
    fn change(&self) -> Option<String> {
        Some(format!("give {} priority {}", self.id, self.priority))
    }

    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<i32, Refusal> {
        let Self { id, priority } = self;
        Found::to_modify(id, caller, leader).await?;
        let caller = access::user(caller, leader).await;
        let event = |reply| ApplicationEvent::Prioritise { priority, caller, reply };
        ask(leader, id, event, |record| Ok(record.priority)).await
    }
}

impl Serve for UpdateLifetime {
    fn change(&self) -> Option<String> {
        Some(format!("end {} at {}", self.id, date::format(self.expires)))
    }

    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<Timestamp, Refusal> {
        let Self { id, expires } = self;
        let Found { record, rights, .. } = Found::to_modify(id, caller, leader).await?;
        if expires < wall_clock() {
            let asked = date::format(expires);
            let now = date::format(wall_clock());
            return Err(Refusal::general(format!(
                "Expire time is less than current time: {asked} is before {now}"
            )));
        }
        let queue = record.queue.clone();
        let maximum = leader.ask(|reply| SchedulerQuery::MaximumLifetime(queue, reply)).await?;
        let maximum_ms = maximum.and_then(|span| span.as_millis().try_into().ok()).unwrap_or(Timestamp::MAX);
        let deadline = expires.min(record.accepted.submitted.saturating_add(maximum_ms));
        let by = rights.user.name;
        ask(leader, id, |reply| ApplicationEvent::SetDeadline { deadline, by, reply }, |_| Ok(deadline)).await
    }
}

impl Serve for FailAttempt {
    fn change(&self) -> Option<String> {
        Some(format!("fail {}", self.id))
    }

    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<(), Refusal> {
        let Found { state, .. } = Found::to_modify(self.id.application, caller, leader).await?;
        match leader.ask(|reply| Message::Attempt(self.id, AttemptEvent::Fail(reply))).await {
            Err(Refusal { kind: RefusalKind::ApplicationAttemptNotFound, .. })
                if state.attempts.contains_key(&self.id) =>
            {
                Ok(())
            }
            answer => answer,
        }
    }
}

impl Serve for SignalContainer {
    const MAY_REPEAT: bool = false;

    fn change(&self) -> Option<String> {
        Some(format!("send {} to {}", self.signal, self.id))
    }

    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<(), Refusal> {
        let Self { id, signal } = self;
        let Found { state, .. } = Found::to_modify(id.application(), caller, leader).await?;
        let node = state.scheduler.container(id).ok_or_else(|| no_container(id))?.container.node;
        leader.tell(Message::Node(node, NodeEvent::Orders(vec![Order::Signal { id, signal }]))).await
    }
}
