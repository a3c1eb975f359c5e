//! What leaves the actors: replies, orders to nodes, and facts for reports.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::link::Order;
use model::records::{ApplicationId, Container, ContainerId, NodeId, Refusal, Timestamp, Utilization};
use model::wait::Wait;
use scheduler::DerivedUsage;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::application::Charter;

pub(crate) enum Output {
    Reply(Box<dyn FnOnce() + Send>),
    Direct(Link, Vec<Directive>),
    HangUp(Link),
    Post(Bulletin),
}

impl Output {
    pub(crate) fn release(self, post: impl FnOnce(Bulletin)) {
        match self {
            Self::Reply(send) => send(),
            Self::Direct(link, directives) => link.deliver(directives),
            Self::HangUp(link) => link.close(),
            Self::Post(bulletin) => post(bulletin),
        }
    }
}

/// The way back to one caller. If its epoch ends first it is dropped, and the caller tries the next leader.
pub(crate) struct Responder<T>(oneshot::Sender<Result<T, Refusal>>);

impl<T: Send + 'static> Responder<T> {
    pub(crate) fn new() -> (Self, oneshot::Receiver<Result<T, Refusal>>) {
        let (sender, receiver) = oneshot::channel();
        (Self(sender), receiver)
    }

    pub(super) fn answer(self, result: Result<T, Refusal>) -> Output {
        Output::Reply(Box::new(move || drop(self.0.send(result))))
    }
}

/// An order as an actor gives it. The node's connection adds keys and signatures.
#[derive(Debug)]
pub(crate) enum Directive {
    Welcome,
    Launch { container: Container, charter: Arc<Charter> },
    Order(Order),
}

/// The way to one connection of a node agent.
#[derive(Clone)]
pub(crate) struct Link(Arc<Ends>);

struct Ends {
    directives: mpsc::Sender<Vec<Directive>>,
    closed: CancellationToken,
}

impl Link {
    /// How far an agent may fall behind. It is then cut off, and catches up by connecting again.
    const BACKLOG: usize = 4096;

    pub(crate) fn new() -> (Self, mpsc::Receiver<Vec<Directive>>) {
        let (directives, receiver) = mpsc::channel(Self::BACKLOG);
        (Self(Arc::new(Ends { directives, closed: CancellationToken::new() })), receiver)
    }

    fn deliver(&self, directives: Vec<Directive>) {
        if self.0.directives.try_send(directives).is_err() {
            self.close();
        }
    }

    fn close(&self) {
        self.0.closed.cancel();
    }

    pub(crate) fn closed(&self) -> &CancellationToken {
        &self.0.closed
    }
}

impl PartialEq for Link {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// A fact that reports show but the log does not hold.
pub(crate) enum Bulletin {
    /// Why each waiting application waits. Replaces the last such bulletin.
    Waits(BTreeMap<ApplicationId, Vec<Wait>>),
    Usage(DerivedUsage),
    Vitals {
        node: NodeId,
        heard: Timestamp,
        utilization: Vec<(ContainerId, Utilization)>,
    },
    NodeGone(NodeId),
}
