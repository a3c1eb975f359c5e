//! Turns the scheduler's notices into messages. Each node gets one message of orders, and each application one
//! message of ended containers.

use std::collections::BTreeMap;

use model::link::Order;
use model::records::{ApplicationId, ExitStatus, NodeId};
use model::text::shown;
use scheduler::{EndedBy, Notice};
use schema::Format;

use crate::events::{ApplicationEvent, AttemptEvent, EndedContainer, Message, NodeEvent, Step};
use crate::records::HistoryChange;
use crate::state::Decision;

pub(super) fn send(notices: Vec<Notice>, step: &mut Step) {
    let mut orders: BTreeMap<NodeId, Vec<Order>> = BTreeMap::new();
    let mut ended: BTreeMap<ApplicationId, Vec<_>> = BTreeMap::new();
    let mut order = |node: &NodeId, order| orders.entry(node.clone()).or_default().push(order);
    for notice in notices {
        match notice {
            Notice::MasterGranted(container) => {
                step.send(Message::Attempt(container.id.attempt, AttemptEvent::MasterGranted(container)));
            }
            Notice::MasterStarted(id) => step.send(Message::Attempt(id.attempt, AttemptEvent::MasterStarted)),
            Notice::Ready(id) => step.send(Message::Attempt(id, AttemptEvent::Ready)),
            Notice::Ended { container, is_master, completion, by } => {
                let id = container.id;
                if by != EndedBy::Node {
                    let diagnostics = completion.diagnostics.clone();
                    order(&container.node, Order::Kill { id, exit: completion.exit, diagnostics });
                }
                if is_master {
                    if let Some(cost) = completion.cost.filter(|_| step.format >= Format(2)) {
                        step.decisions.push(Decision::History(HistoryChange::MasterCost(id, cost)));
                    }
                    step.send(Message::Attempt(id.attempt, AttemptEvent::MasterEnded(completion)));
                } else {
                    let is_released = by == EndedBy::Release;
                    let end = EndedContainer { container, completion, is_released };
                    ended.entry(id.application()).or_default().push(end);
                }
            }
            Notice::Stray { node, id } => {
                let diagnostics = "Container killed because the resource manager has already ended it".into();
                order(&node, Order::Kill { id, exit: ExitStatus::KILLED_BY_MANAGER, diagnostics });
            }
            Notice::Evicted { application, why } => {
                let kill = ApplicationEvent::Kill { text: Some(why), reply: None };
                step.send(Message::Application(application, kill));
            }
            Notice::ReservationShort { reservation, capacity } => tracing::warn!(
                "{} of user {} is short of room: the capacity of {} has fallen to {capacity}",
                reservation.id,
                shown(&reservation.user),
                reservation.queue
            ),
            Notice::QueueFault(problem) => tracing::error!(
                "{problem}. These queues were accepted earlier and stay in force, with the default for a value \
                 that cannot be read. Correct the output of `heddle queue export`, and apply it"
            ),
            Notice::PushUpdate(container) => {
                order(&container.node.clone(), Order::Update(Box::new(container)))
            }
        }
    }
    for (id, orders) in orders {
        step.send(Message::Node(id, NodeEvent::Orders(orders)));
    }
    for (id, ended) in ended {
        step.send(Message::Application(id, ApplicationEvent::ContainersEnded(ended)));
    }
}
