//! The agent's side of getting a certificate of its own from the leader.

use anyhow::{Context, Result};
use daemon::channel::{Receiver, Sender};
use hadoop::security::{NodeKey, warn_seldom};
use model::link::{Enrolment, Order};

use crate::system::blocking;

/// If `first` is a step of an enrolment, carries out the steps. Returns the first order that is not such a step, or
/// `None` if the agent must dial again with its new key.
pub(crate) async fn follow(
    first: Order,
    key: Option<&NodeKey>,
    sender: &mut Sender,
    receiver: &mut Receiver,
) -> Result<Option<Order>> {
    let mut order = first;
    loop {
        let Order::Enrol(step) = order else { return Ok(Some(order)) };
        let key =
            key.context("it offers a certificate, but this node is not set up for a secure cluster")?.clone();
        match step {
            Enrolment::SendKey => {
                sender.send(&on_disk(move || key.public_key()).await?).await?;
                order = receiver.receive().await?;
            }
            Enrolment::Certificate(chain) => {
                on_disk(move || key.adopt(&chain)).await?;
                tracing::info!("this node has a new certificate of its own");
                return Ok(None);
            }
            Enrolment::DiscardKey => {
                tracing::warn!("the cluster no longer takes this node's key, so the node makes a new one");
                on_disk(move || key.discard()).await?;
                return Ok(None);
            }
        }
    }
}

async fn on_disk<T: Send + 'static>(work: impl FnOnce() -> std::io::Result<T> + Send + 'static) -> Result<T> {
    let outcome = blocking(work).await;
    if let Err(error) = &outcome {
        warn_seldom(format!("this node cannot join without a certificate of its own: {error}"));
    }
    Ok(outcome?)
}
