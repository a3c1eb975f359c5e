//! An AM's line to the RM. The decisions are in `ledger` and `table`; `exchange` makes the calls.

mod allocate_state;
mod builder;
mod event;
mod exchange;
mod request;
mod table;
#[cfg(test)]
mod tests;
mod update;

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::Stream;
use hadoop::rpc::Client;
use model::calls::{FinishMaster, RegisterMaster};
use model::records::{ContainerId, FinalStatus, Resources, TaskHistory, TaskSet, Token};
use tokio::time::Sleep;

use self::allocate_state::AllocateState;
pub use self::allocate_state::Pending;
pub use self::builder::MasterBuilder;
pub use self::event::Event;
use self::exchange::Call;
pub use self::request::{Request, Ticket};
pub use self::update::Update;
use crate::{Container, Nodes, Result};

const FINISH_PAUSE: Duration = Duration::from_millis(100);

/// A registered application master. Get one from [`Cluster::master`](crate::Cluster::master).
///
/// The plain methods only take note. What they noted goes to the RM, in one call, once you have read all
/// events and wait for the next. Waiting is also the AM's heartbeat: the RM fails an AM that stays away
/// for longer than `yarn.am.liveness-monitor.expiry-interval-ms`.
///
/// A `Master` is also a [`Stream`] of what [`next_event`](Self::next_event) returns.
pub struct Master {
    rpc: Client,
    token: Token,
    nodes: Nodes,
    address: RegisterMaster,
    ledger: AllocateState,
    events: VecDeque<Event>,
    call: Option<Call>,
    /// Whether the RM holds idle calls. Unknown until one has been answered.
    is_held: Option<bool>,
    /// The last call got no answer, so the RM may answer that one in place of the next.
    may_be_replayed: bool,
    /// The last call was held, and then refused.
    was_displaced: bool,
    long_poll_ms: u32,
    interval: Duration,
    /// No idle call goes out before this ends.
    pause: Pin<Box<Sleep>>,
    queue: String,
    maximum_allocation: Resources,
    survivors: Vec<Container>,
    task_history: TaskHistory,
    headroom: Resources,
    cluster_nodes: u32,
}

/// Hearing from the RM.
impl Master {
    /// Waits for news. Cancelling it, as `select!` does, loses nothing.
    ///
    /// After an error the changes that the call carried are pending again. So if the RM refused one, such
    /// as a request above the maximum, withdraw it before you go on.
    pub async fn next_event(&mut self) -> Result<Event> {
        poll_fn(|context| self.poll_event(context)).await
    }

    /// The next event, if it has already arrived.
    pub fn try_next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// Makes one call to the RM now, and returns all unread events, which may be none. Cancelling it loses nothing.
    pub async fn heartbeat(&mut self) -> Result<Vec<Event>> {
        poll_fn(|context| self.poll_exchange(context, false)).await?;
        Ok(self.events.drain(..).collect())
    }

    /// Gives the application's outcome and diagnostics, and returns once the RM has stored them. The
    /// application's other containers are killed.
    pub async fn finish(mut self, status: FinalStatus, diagnostics: &str) -> Result<()> {
        self.call = None;
        let tracking_url = self.ledger.pending().tracking_url.unwrap_or(self.ledger.tracking_url);
        let request = FinishMaster { status, diagnostics: diagnostics.to_owned(), tracking_url };
        loop {
            match self.rpc.call(&request).await {
                Ok(true) => return Ok(()),
                Ok(false) => tokio::time::sleep(FINISH_PAUSE).await,
                Err(error) if exchange::is_forgotten(&error) => _ = self.rpc.call(&self.address).await?,
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn poll_event(&mut self, context: &mut Context) -> Poll<Result<Event>> {
        loop {
            match self.events.pop_front() {
                Some(event) => return Poll::Ready(Ok(event)),
                None => ready!(self.poll_exchange(context, true))?,
            }
        }
    }
}

/// Asking for containers.
impl Master {
    /// Asks for one container. The request stays in the table until you [`claim`](Self::claim) or
    /// [`withdraw`](Self::withdraw) it; left there after its grant, it is asked for again.
    pub fn request(&mut self, request: &Request) -> Result<Ticket> {
        self.ledger.table.add(request)
    }

    /// Takes a request out of the table, if it is still there.
    pub fn withdraw(&mut self, ticket: Ticket) {
        self.ledger.table.remove(ticket);
    }

    /// Withdraws the request that a container answers: the nearest, then the largest, then the oldest.
    /// `None` means that the container is surplus.
    pub fn claim(&mut self, container: &Container) -> Option<Ticket> {
        self.ledger.table.answered_by(container).inspect(|ticket| self.withdraw(*ticket))
    }

    /// Asks for one container for each of `tasks`, in place of the last set given with the same request.
    ///
    /// Each grant names its [`task`](Container::task) and leaves the set by itself. Heddle remembers how
    /// each task ended, for a later attempt's [`task_history`](Self::task_history). The cost does not
    /// depend on the number of tasks.
    pub fn request_tasks(&mut self, request: &Request, tasks: TaskSet) -> Result<()> {
        self.ledger.table.set_tasks(request, tasks)
    }

    /// The requests that a container at `location` (a host, a rack or [`ANYWHERE`](crate::ANYWHERE)) would
    /// satisfy, if it had the size, priority, request id and execution type of `like`.
    ///
    /// There is one group for each size, largest first. If some have exactly that size, only they are given.
    pub fn matching(&self, location: &str, like: &Request) -> Result<Vec<Vec<Ticket>>> {
        self.ledger.table.matching(location, like)
    }

    /// The requests with this [`id`](Request::id); within a priority and location, largest first.
    pub fn requests_with_id(&self, id: i64) -> Vec<Ticket> {
        self.ledger.table.with_id(id)
    }

    /// Whether the request table holds anything.
    pub fn has_requests(&self) -> bool {
        !self.ledger.table.is_empty()
    }

    /// Has no more containers placed on a host or rack.
    pub fn blacklist(&mut self, name: impl Into<String>) {
        self.ledger.set_blacklisted(name.into(), true);
    }

    /// Undoes [`blacklist`](Self::blacklist).
    pub fn unblacklist(&mut self, name: impl Into<String>) {
        self.ledger.set_blacklisted(name.into(), false);
    }
}

/// Containers that have been granted.
impl Master {
    /// The client that starts, updates and stops them.
    pub fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    /// Gives a container back, started or not. It completes with [`ABORTED`](crate::ExitStatus::ABORTED).
    pub fn release(&mut self, id: ContainerId) {
        self.ledger.release(id);
    }

    /// Asks for a change to the latest version of a container, in place of any not yet sent. The answer is
    /// [`Event::Updated`] or [`Event::UpdateRefused`].
    pub fn update(&mut self, container: &Container, update: Update) -> Result<()> {
        self.ledger.update(container, &update)
    }

    /// The containers of earlier attempts that ran when this one registered.
    pub fn survivors(&self) -> &[Container] {
        &self.survivors
    }

    /// How the numbered tasks of earlier attempts had ended when this one registered.
    pub fn task_history(&self) -> &TaskHistory {
        &self.task_history
    }
}

/// The application and the cluster.
impl Master {
    /// Sets the share of the work that is done, from 0 to 1.
    pub fn set_progress(&mut self, progress: f32) {
        self.ledger.progress = if progress.is_nan() { 0.0 } else { progress.clamp(0.0, 1.0) };
    }

    /// Moves the AM's web page.
    pub fn set_tracking_url(&mut self, url: impl Into<String>) {
        self.ledger.set_tracking_url(url.into());
    }

    /// The tracking URL that the RM has.
    pub fn tracking_url(&self) -> &str {
        &self.ledger.tracking_url
    }

    /// The queue in which the application was at registration.
    pub fn queue(&self) -> &str {
        &self.queue
    }

    /// The largest container that the queue allowed at registration.
    pub fn maximum_allocation(&self) -> &Resources {
        &self.maximum_allocation
    }

    /// The cluster's resource profiles, by name.
    pub fn profiles(&self) -> &BTreeMap<String, Resources> {
        &self.ledger.table.profiles
    }

    /// How much more the application could get, as of the RM's last reply.
    pub fn headroom(&self) -> &Resources {
        &self.headroom
    }

    /// The number of nodes, as of the RM's last reply.
    pub fn cluster_nodes(&self) -> u32 {
        self.cluster_nodes
    }

    /// The AM's present token. The RM replaces it from time to time.
    pub fn token(&self) -> &Token {
        &self.token
    }

    /// What has been noted and not yet sent.
    pub fn pending(&self) -> Pending {
        self.ledger.pending()
    }
}

impl Stream for Master {
    type Item = Result<Event>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        self.get_mut().poll_event(context).map(Some)
    }
}

impl fmt::Debug for Master {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Master").field("rpc", &self.rpc).field("ledger", &self.ledger).finish_non_exhaustive()
    }
}
