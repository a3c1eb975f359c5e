//! An AM's connection to the RM. `session` decides which calls to make, and `Master` makes them.

mod allocate_state;
mod builder;
mod event;
mod request;
pub(crate) mod rpc;
pub(crate) mod session;
mod table;
#[cfg(test)]
mod tests;
mod update;

use std::collections::BTreeMap;
use std::fmt;
use std::future::poll_fn;
use std::mem::take;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream};
use hadoop::rpc::{Client, Identity};
use model::calls::Registration;
use model::records::{ContainerId, FinalStatus, Resources, TaskHistory, TaskNotes, TaskSet, Token};
use tokio::time::{Instant, Sleep, sleep};

pub use self::allocate_state::Pending;
pub use self::builder::MasterBuilder;
pub use self::event::Event;
pub use self::request::{Request, Ticket};
use self::session::{MasterReply, MasterSession, SessionStep};
pub use self::update::Update;
use crate::container::Container;
use crate::error::Result;
use crate::nodes::Nodes;

/// A registered application master. Get one from [`Cluster::master`](crate::Cluster::master).
///
/// The methods that are not `async` send nothing. [`next_event`](Self::next_event) sends their changes in
/// one call when no event is left to read. That call is also the AM's heartbeat, so keep calling
/// `next_event`: the RM fails an AM that is silent for `yarn.am.liveness-monitor.expiry-interval-ms`.
///
/// A `Master` is also a [`Stream`] of what `next_event` returns.
pub struct Master {
    session: MasterSession,
    rpc: Client,
    token: Token,
    nodes: Nodes,
    survivors: Vec<Container>,
    /// The session's times count from this moment.
    started: Instant,
    /// The reply to the call that is in flight.
    reply: Option<BoxFuture<'static, Result<MasterReply>>>,
    timer: Pin<Box<Sleep>>,
}

/// Driving the session.
impl Master {
    async fn register(session: MasterSession, rpc: Client, token: Token, nodes: Nodes) -> Result<Self> {
        let mut master = Self {
            session,
            rpc,
            token,
            nodes,
            survivors: Vec::new(),
            started: Instant::now(),
            reply: None,
            timer: Box::pin(sleep(Duration::ZERO)),
        };
        while master.session.registration().is_none() {
            poll_fn(|context| master.poll_call(context, true)).await?;
        }
        master.survivors = master.registration().survivors.iter().cloned().map(Container).collect();
        Ok(master)
    }

    fn registration(&self) -> &Registration {
        self.session.registration().expect("a Master exists only once its session has registered")
    }

    /// Makes the session's next call, or goes on with the one in flight, until it has ended.
    fn poll_call(&mut self, context: &mut Context, may_wait: bool) -> Poll<Result<Progress>> {
        loop {
            match self.session.next_step(may_wait, self.started.elapsed()) {
                SessionStep::Send(call) => {
                    let call = call.clone();
                    let rpc = self.rpc.clone();
                    self.reply = Some(async move { call.send(&rpc).await }.boxed());
                    break;
                }
                SessionStep::AwaitReply => break,
                SessionStep::SleepUntil(time) => {
                    self.timer.as_mut().reset(self.started + time);
                    ready!(self.timer.poll_unpin(context));
                }
                SessionStep::Finished => return Poll::Ready(Ok(Progress::Finished)),
            }
        }
        let in_flight = self.reply.as_mut().expect("the session waits only for a call that was sent");
        let mut reply = ready!(in_flight.poll_unpin(context));
        self.reply = None;
        if let Ok(reply) = &mut reply {
            self.take_tokens(reply);
        }
        let is_allocation = matches!(reply, Ok(MasterReply::Allocate(_)));
        self.session.handle_reply(reply, self.started.elapsed())?;
        Poll::Ready(Ok(if is_allocation { Progress::Allocated } else { Progress::Other }))
    }

    fn take_tokens(&mut self, reply: &mut MasterReply) {
        match reply {
            MasterReply::Register(registration) => {
                self.nodes.keep_tokens(take(&mut registration.node_tokens))
            }
            MasterReply::Allocate(allocation) => {
                self.nodes.keep_tokens(take(&mut allocation.node_tokens));
                if let Some(token) = allocation.master_token.take() {
                    self.rpc.set_identity(Identity::Token(token.clone()));
                    self.token = token;
                }
            }
            MasterReply::Finish(_) => {}
        }
    }
}

/// How far one call has brought the session.
#[derive(PartialEq)]
enum Progress {
    Allocated,
    Finished,
    Other,
}

/// Reading events, and finishing.
impl Master {
    /// Waits for the next event. It is safe to cancel, as `select!` does: no event or change is lost.
    ///
    /// After an error, the changes that the failed call carried are pending again. So if the RM refused one
    /// of them, such as a request above the maximum size, withdraw it before you call this again.
    pub async fn next_event(&mut self) -> Result<Event> {
        poll_fn(|context| self.poll_event(context)).await
    }

    /// Returns the next event if it has already arrived. This makes no call.
    pub fn try_next_event(&mut self) -> Option<Event> {
        self.session.next_event()
    }

    /// Makes one allocate call now, and returns all unread events, which may be none. It is safe to cancel.
    pub async fn heartbeat(&mut self) -> Result<Vec<Event>> {
        while poll_fn(|context| self.poll_call(context, false)).await? != Progress::Allocated {}
        Ok(std::iter::from_fn(|| self.session.next_event()).collect())
    }

    /// Reports the application's final status and diagnostics, and returns once the RM has stored them.
    /// The RM then kills the application's other containers.
    pub async fn finish(mut self, status: FinalStatus, diagnostics: &str) -> Result<()> {
        self.session.finish(status, diagnostics.to_owned());
        while poll_fn(|context| self.poll_call(context, true)).await? != Progress::Finished {}
        Ok(())
    }

    fn poll_event(&mut self, context: &mut Context) -> Poll<Result<Event>> {
        loop {
            if let Some(event) = self.session.next_event() {
                return Poll::Ready(Ok(event));
            }
            ready!(self.poll_call(context, true))?;
        }
    }
}

/// Asking for containers.
impl Master {
    /// Asks for one container. The request stays in the table until you [`claim`](Self::claim) or
    /// [`withdraw`](Self::withdraw) it. If you leave it there after its grant, the RM may grant it again.
    pub fn request(&mut self, request: &Request) -> Result<Ticket> {
        self.session.state.table.add(request)
    }

    /// Takes a request out of the table, if it is still there.
    pub fn withdraw(&mut self, ticket: Ticket) {
        self.session.state.table.remove(ticket);
    }

    /// Finds the request that a container answers, and withdraws it. Among several, it prefers the one with
    /// the closest location, then the largest, then the oldest. `None` means that no request needs the container.
    pub fn claim(&mut self, container: &Container) -> Option<Ticket> {
        let ticket = self.session.state.table.answered_by(container)?;
        self.withdraw(ticket);
        Some(ticket)
    }

    /// Asks for one container for each of `tasks`. This replaces the last set given with the same request.
    ///
    /// Each grant names its [`task`](Container::task) and removes it from the set, so you need not claim it.
    /// Heddle remembers how each task ended, and gives that to a later attempt as its
    /// [`task_history`](Self::task_history). The cost of this call does not depend on the number of tasks.
    pub fn request_tasks(&mut self, request: &Request, tasks: TaskSet) -> Result<()> {
        self.session.state.table.set_tasks(request, tasks)
    }

    /// The requests that a container at `location` (a host, a rack or [`ANYWHERE`](crate::ANYWHERE)) would
    /// satisfy, if it had the size, priority, request id and execution type of `like`.
    ///
    /// There is one group for each size, largest first. If any request has exactly the size of `like`,
    /// only that group is returned.
    pub fn matching(&self, location: &str, like: &Request) -> Result<Vec<Vec<Ticket>>> {
        self.session.state.table.matching(location, like)
    }

    /// The requests with this [`id`](Request::id). Within one priority and location, the largest comes first.
    pub fn requests_with_id(&self, id: i64) -> Vec<Ticket> {
        self.session.state.table.with_id(id)
    }

    /// Whether the request table holds anything.
    pub fn has_requests(&self) -> bool {
        !self.session.state.table.is_empty()
    }

    /// Tells the RM to place no more of this application's containers on a host or rack.
    pub fn blacklist(&mut self, name: impl Into<String>) {
        self.session.state.set_blacklisted(name.into(), true);
    }

    /// Undoes [`blacklist`](Self::blacklist).
    pub fn unblacklist(&mut self, name: impl Into<String>) {
        self.session.state.set_blacklisted(name.into(), false);
    }
}

/// Containers that have been granted.
impl Master {
    /// The client that starts, updates and stops containers on their nodes.
    pub fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    /// Releases a container, whether or not it has started. It completes with
    /// [`ABORTED`](crate::ExitStatus::ABORTED).
    pub fn release(&mut self, id: ContainerId) {
        self.session.state.release(id);
    }

    /// Asks the RM to change a container. Pass the container's latest version. This replaces any update of
    /// the same container that has not been sent yet. The answer is [`Event::Updated`] or [`Event::UpdateRefused`].
    pub fn update(&mut self, container: &Container, update: Update) -> Result<()> {
        self.session.state.update(container, &update)
    }

    /// The containers of earlier attempts that were still running when this attempt registered.
    pub fn survivors(&self) -> &[Container] {
        &self.survivors
    }

    /// How the numbered tasks of earlier attempts had ended when this one registered.
    pub fn task_history(&self) -> &TaskHistory {
        &self.registration().tasks
    }

    /// Has the RM keep these notes for later attempts.
    pub(crate) fn note(&mut self, notes: &TaskNotes) {
        self.session.state.note(notes);
    }

    /// Those of this attempt's notes that the RM has stored.
    pub(crate) fn stored_notes(&self) -> &TaskNotes {
        &self.session.state.stored_notes
    }
}

/// The application and the cluster.
impl Master {
    /// Sets the share of the work that is done, from 0 to 1.
    pub fn set_progress(&mut self, progress: f32) {
        self.session.state.progress = if progress.is_nan() { 0.0 } else { progress.clamp(0.0, 1.0) };
    }

    /// Changes the URL of the AM's web page.
    pub fn set_tracking_url(&mut self, url: impl Into<String>) {
        self.session.state.set_tracking_url(url.into());
    }

    /// The tracking URL that the RM has.
    pub fn tracking_url(&self) -> &str {
        self.session.state.tracking_url()
    }

    /// The application's queue at the time of registration.
    pub fn queue(&self) -> &str {
        &self.registration().queue
    }

    /// The largest container that the queue allowed at registration.
    pub fn maximum_allocation(&self) -> &Resources {
        &self.registration().maximum_allocation
    }

    /// The cluster's resource profiles, by name.
    pub fn profiles(&self) -> &BTreeMap<String, Resources> {
        &self.session.state.table.profiles
    }

    /// The resources that the application could still get, as of the RM's last reply.
    pub fn headroom(&self) -> &Resources {
        &self.session.state.headroom
    }

    /// The number of nodes, as of the RM's last reply.
    pub fn cluster_nodes(&self) -> u32 {
        self.session.state.cluster_nodes
    }

    /// The AM's present token. The RM replaces it from time to time.
    pub fn token(&self) -> &Token {
        &self.token
    }

    /// The changes that have not been sent to the RM yet.
    pub fn pending(&self) -> Pending {
        self.session.state.pending()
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
        f.debug_struct("Master")
            .field("rpc", &self.rpc)
            .field("state", &self.session.state)
            .finish_non_exhaustive()
    }
}
