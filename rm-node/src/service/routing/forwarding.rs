//! Both ends of the connection over which a follower passes its callers' requests to the leader.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use daemon::channel::{ChannelError, NODE_LINK};
use hadoop::rpc::Caller;
use model::link::Hello;
use model::records::{Manager, Refusal};
use raft_store::{Transport, View};
use schema::Format;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::{Service, dispatch, history_copy, table};
use crate::epoch::leadership_lost;
use crate::replica::Applied;
use crate::service::Serve;
use crate::service::calls::unknown_call;
use crate::settings::Settings;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// An RM that has no leader keeps a new connection waiting for a second.
const CUTOFF_TIMEOUT: Duration = Duration::from_secs(5);
/// This call needs no leader. Its body and its reply are each RM's cutoff for founding tokens, and both keep the
/// later one.
const EXCHANGE_CUTOFFS: &str = "exchangeFoundingCutoffs";
const UNSENT_CALLS: usize = 256;
/// The limit for each follower. It is high because every AM may have one long poll open.
const CALLS_IN_FLIGHT: usize = 65_536;

#[derive(Serialize, Deserialize)]
pub(super) struct Forwarded {
    pub(super) caller: Caller,
    pub(super) name: String,
    pub(super) body: Bytes,
}

/// `None` if no leader took the call.
pub(super) type Outcome = Option<Result<Bytes, Refusal>>;
/// Encodes a call in the format of the connection that will carry it.
type Encoder = Box<dyn FnOnce(Format) -> Result<Forwarded, Refusal> + Send>;
/// Takes a call's outcome, and the format of the reply in it.
type Waiter = oneshot::Sender<(Outcome, Format)>;
type Job = (Encoder, Waiter);

pub(super) struct Uplink(mpsc::Sender<Job>);

impl Uplink {
    pub(super) fn new(
        settings: Arc<Settings>,
        view: watch::Receiver<View>,
        applied: Applied,
    ) -> (Self, impl Future<Output = ()>) {
        let (sender, jobs) = mpsc::channel(UNSENT_CALLS);
        (Self(sender), follow_leader(settings, view, applied, jobs))
    }

    /// `None` if no leader took the call.
    pub(super) async fn forward<C: Serve>(
        &self,
        caller: &Caller,
        call: &C,
    ) -> Option<Result<C::Reply, Refusal>> {
        let caller = caller.clone();
        let call = call.clone();
        let encode = move |format| {
            dispatch::check_format(&call, format)?;
            schema::encoded_size(format, &caller).map_err(|needs| {
                Refusal::upgrade_not_finished("Using Kerberos or a proxy user", needs.0, format)
            })?;
            let body = schema::encode(format, &call).map_err(|_| unknown_call(C::NAME))?;
            Ok(Forwarded { caller, name: C::NAME.to_owned(), body: body.into() })
        };
        let (waiter, answer) = oneshot::channel();
        self.0.send((Box::new(encode), waiter)).await.ok()?;
        let Ok((outcome, format)) = answer.await else { return Some(Err(leadership_lost())) };
        Some(outcome?.and_then(|body| schema::decode(format, &body).map_err(|_| unknown_call(C::NAME))))
    }
}

async fn follow_leader(
    settings: Arc<Settings>,
    mut view: watch::Receiver<View>,
    applied: Applied,
    mut jobs: mpsc::Receiver<Job>,
) {
    while let Some(first) = jobs.recv().await {
        let leader = view.borrow().leader.clone();
        let other = leader.as_ref().filter(|id| **id != settings.own.id);
        let Some(manager) = other.and_then(|id| settings.manager(id, &applied.borrow()).cloned()) else {
            let _ = first.1.send((None, Format::FIRST));
            continue;
        };
        // A frozen leader never closes its connection, so the calls on it are given up when it is replaced.
        tokio::select! {
            _ = view.wait_for(|view| view.leader != leader) => {}
            Err(error) = relay(&*settings.outside.transport, &manager.tracker, first, &mut jobs) => {
                tracing::debug!(leader = manager.id, "cannot forward calls: {error}");
            }
        }
    }
}

pub(super) async fn connect(
    transport: &dyn Transport,
    address: &str,
) -> Result<(daemon::channel::Sender, daemon::channel::Receiver), ChannelError> {
    let (mut sender, receiver) =
        daemon::channel::dial(|| transport.connect(address), NODE_LINK, Format::FIRST).await?;
    sender.send(&Hello::Follower).await?;
    Ok((sender, receiver))
}

async fn relay(
    transport: &dyn Transport,
    address: &str,
    first: Job,
    jobs: &mut mpsc::Receiver<Job>,
) -> Result<Infallible, ChannelError> {
    let (mut sender, mut receiver) = match timeout(CONNECT_TIMEOUT, connect(transport, address)).await {
        Ok(Ok(channel)) => channel,
        failed => {
            let _ = first.1.send((None, Format::FIRST));
            return Err(failed.ok().and_then(Result::err).unwrap_or(ChannelError::Closed));
        }
    };
    let format = receiver.format();
    let waiting = Mutex::new(BTreeMap::<u64, Waiter>::new());
    let waiting = || waiting.lock().expect("a panic ends the process");
    let send = async {
        let (mut encode, mut reply) = first;
        let mut number = 0;
        loop {
            match encode(format) {
                Ok(call) => {
                    number += 1;
                    waiting().insert(number, reply);
                    sender.send(&(number, &call)).await?;
                }
                Err(refusal) => drop(reply.send((Some(Err(refusal)), format))),
            }
            (encode, reply) = jobs.recv().await.ok_or(ChannelError::Closed)?;
        }
    };
    let receive = async {
        loop {
            let (number, outcome): (u64, Outcome) = receiver.receive().await?;
            if let Some(reply) = waiting().remove(&number) {
                let _ = reply.send((outcome, format));
            }
        }
    };
    tokio::select! {
        ended = send => ended,
        ended = receive => ended,
    }
}

/// Answers one follower's calls until it hangs up, or the cluster's format is raised.
pub(crate) async fn serve_follower(
    service: Arc<Service>,
    mut sender: daemon::channel::Sender,
    mut receiver: daemon::channel::Receiver,
) -> Result<(), ChannelError> {
    let format = receiver.format();
    let mut applied = service.applied.clone();
    let mut raised = std::pin::pin!(async {
        if format == Format::NEWEST {
            std::future::pending().await
        }
        drop(applied.wait_for(|state| state.format > format).await);
    });
    let mut calls = JoinSet::new();
    loop {
        tokio::select! {
            () = &mut raised => return Ok(()),
            Some(Ok(answer)) = calls.join_next() => sender.send(&answer).await?,
            call = receiver.receive::<(u64, Forwarded)>(), if calls.len() < CALLS_IN_FLIGHT => {
                let (number, call) = call?;
                let service = service.clone();
                calls.spawn(async move { (number, answer(&service, format, call).await) });
            }
        }
    }
}

async fn answer(service: &Service, format: Format, Forwarded { caller, name, body }: Forwarded) -> Outcome {
    if name == EXCHANGE_CUTOFFS {
        return take_cutoff(&service.settings, format, &body).await;
    }
    if name == history_copy::CALL {
        return Some(history_copy::answer(service, &body).await);
    }
    let leader = service.leader_once_ready().await.filter(|leader| leader.format == format)?;
    let fit = |reply: Vec<u8>| match reply.len() < NODE_LINK.max_frame_bytes - 64 {
        true => Ok(reply.into()),
        false => {
            Err(Refusal::general(format!("The reply to {name} is too large; ask for less, with a filter")))
        }
    };
    Some(table::answer_forwarded(&leader, &caller, &name, format, &body).await.and_then(fit))
}

async fn take_cutoff(settings: &Arc<Settings>, format: Format, body: &[u8]) -> Outcome {
    settings.raise_founding_cutoff(schema::decode(format, body).ok()?).await;
    let encoded = schema::encode(format, &settings.founding_cutoff.get()).ok()?;
    Some(Ok(encoded.into()))
}

/// Leaves this RM and `manager` with the later of their cutoffs. Returns `None` if it gives no answer.
pub(crate) async fn exchange_cutoffs(
    settings: &Arc<Settings>,
    manager: &Manager,
    caller: Caller,
) -> Option<()> {
    let exchange = async {
        let (mut sender, mut receiver) =
            connect(&*settings.outside.transport, &manager.tracker).await.ok()?;
        let body = schema::encode(receiver.format(), &settings.founding_cutoff.get()).ok()?.into();
        sender.send(&(0u64, Forwarded { caller, name: EXCHANGE_CUTOFFS.to_owned(), body })).await.ok()?;
        let (_, outcome): (u64, Outcome) = receiver.receive().await.ok()?;
        schema::decode(receiver.format(), &outcome?.ok()?).ok()
    };
    settings.raise_founding_cutoff(timeout(CUTOFF_TIMEOUT, exchange).await.ok()??).await;
    Some(())
}

/// Answers [`exchange_cutoffs`] on an RM whose data folder is empty, and which therefore has no [`Service`] yet.
pub(crate) async fn answer_cutoff(
    settings: &Arc<Settings>,
    mut sender: daemon::channel::Sender,
    mut receiver: daemon::channel::Receiver,
) -> Result<(), ChannelError> {
    let (number, call): (u64, Forwarded) = receiver.receive().await?;
    let outcome = match call.name.as_str() {
        EXCHANGE_CUTOFFS => take_cutoff(settings, receiver.format(), &call.body).await,
        _ => None,
    };
    sender.send(&(number, outcome)).await
}
