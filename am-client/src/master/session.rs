//! The AM's side of the protocol with the RM: which call to make, when, and what to do with its reply.
//!
//! One call is in flight at a time. An allocate call that carries no change is a long poll: the RM delays
//! its reply until there is news. When the AM has a change, it abandons the long poll and sends a new call
//! with the same response id. If the RM has just answered the long poll, it replays that reply, marked
//! `was_held`, and the session sends the changes again.
//!
//! Apache YARN has no long polls and marks no reply. So the session abandons no call until it has seen one
//! marked reply.

#![allow(missing_docs)]

use std::collections::VecDeque;
use std::mem::take;
use std::time::Duration;

use model::calls::{Allocate, Allocation, FinishMaster, RegisterMaster, Registration};
use model::records::{FinalStatus, RefusalKind};

use super::allocate_state::AllocateState;
use super::event::Event;
use crate::error::{Error, Result};

/// The shortest time between two calls that bring no news, even if the RM ends each long poll early.
const SHORTEST_IDLE: Duration = Duration::from_millis(20);
/// The time between finish calls, while the RM has not stored the outcome.
const FINISH_PAUSE: Duration = Duration::from_millis(100);
pub(super) const MAX_REFUSED_POLLS: u32 = 50;

/// How often a [`MasterSession`] calls an RM that has no news.
#[derive(Clone, Copy, Debug)]
pub struct SessionTiming {
    /// How long Heddle may delay the reply to a long poll.
    pub long_poll: Duration,
    /// The time between calls to Apache YARN.
    pub interval: Duration,
}

impl SessionTiming {
    pub const DEFAULT: Self =
        Self { long_poll: Duration::from_secs(3), interval: Duration::from_millis(250) };
}

/// A call from an AM to the RM.
#[derive(Clone, Debug)]
pub enum MasterCall {
    Register(RegisterMaster),
    Allocate(Allocate),
    Finish(FinishMaster),
}

/// The RM's reply to the [`MasterCall`] of the same name.
#[derive(Debug)]
pub enum MasterReply {
    Register(Registration),
    Allocate(Allocation),
    /// Whether the RM has stored the outcome.
    Finish(bool),
}

/// What the driver of a [`MasterSession`] must do next.
#[derive(Debug)]
pub enum SessionStep<'a> {
    /// Send this call. If another call is in flight, drop it, and never hand in its reply.
    Send(&'a MasterCall),
    /// Wait for the reply to the call that is in flight.
    AwaitReply,
    /// Ask again at this time, or as soon as the AM has a change.
    SleepUntil(Duration),
    /// The RM has stored the outcome, and the session is over.
    Finished,
}

/// One attempt's calls to the RM, from register to finish. It does no I/O and reads no clock.
///
/// The driver calls [`next_step`](Self::next_step), does what that returns, and passes each call's result
/// to [`handle_reply`](Self::handle_reply). `now` is the time since any fixed moment.
#[derive(Debug)]
pub struct MasterSession {
    /// The requests, releases and updates that the next allocate call will carry.
    pub state: AllocateState,
    address: RegisterMaster,
    timing: SessionTiming,
    /// The reply to the first register call.
    registration: Option<Registration>,
    must_register: bool,
    /// The finish call, once the AM has decided its outcome.
    finish: Option<FinishMaster>,
    is_finished: bool,
    in_flight: Option<MasterCall>,
    events: VecDeque<Event>,
    /// Whether the RM serves long polls. This is unknown until it has answered one.
    rm_long_polls: Option<bool>,
    /// The last call got no reply, so the RM may answer the next one with that call's reply.
    may_be_replayed: bool,
    /// How many long polls in a row the RM has refused.
    refused_polls: u32,
    /// No long poll or finish call is sent before this time.
    pause_until: Duration,
}

impl MasterSession {
    pub fn new(address: RegisterMaster, timing: SessionTiming) -> Self {
        Self {
            state: AllocateState::new(address.tracking_url.clone()),
            address,
            timing,
            registration: None,
            must_register: true,
            finish: None,
            is_finished: false,
            in_flight: None,
            events: VecDeque::new(),
            rm_long_polls: None,
            may_be_replayed: false,
            refused_polls: 0,
            pause_until: Duration::ZERO,
        }
    }

    /// The RM's reply to the first register call, once it has come.
    pub fn registration(&self) -> Option<&Registration> {
        self.registration.as_ref()
    }

    /// The oldest event that the AM has not read.
    pub fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// Makes the session send finish calls from now on, in place of allocate calls. The first outcome counts.
    pub fn finish(&mut self, status: FinalStatus, diagnostics: String) {
        if self.finish.is_some() {
            return;
        }
        let tracking_url = self.state.latest_tracking_url().to_owned();
        self.finish = Some(FinishMaster { status, diagnostics, tracking_url });
        self.in_flight = None;
        self.pause_until = Duration::ZERO;
    }

    /// With `may_wait`, an allocate call that carries no change is a long poll. Without it, the call is
    /// sent and answered at once.
    pub fn next_step(&mut self, may_wait: bool, now: Duration) -> SessionStep<'_> {
        if self.is_finished {
            return SessionStep::Finished;
        }
        let is_urgent = self.finish.is_none() && (!may_wait || self.state.has_changes());
        if let Some(call) = &self.in_flight {
            let is_long_poll = matches!(call, MasterCall::Allocate(sent) if sent.long_poll_ms > 0);
            let must_replace = is_urgent && is_long_poll && self.rm_long_polls == Some(true);
            if !must_replace {
                return SessionStep::AwaitReply;
            }
        }
        let call = if self.must_register {
            let tracking_url = self.state.tracking_url().to_owned();
            MasterCall::Register(RegisterMaster { tracking_url, ..self.address.clone() })
        } else if !is_urgent && now < self.pause_until {
            return SessionStep::SleepUntil(self.pause_until);
        } else if let Some(finish) = &self.finish {
            MasterCall::Finish(finish.clone())
        } else {
            MasterCall::Allocate(self.take_allocate(may_wait))
        };
        SessionStep::Send(self.in_flight.insert(call))
    }

    fn take_allocate(&mut self, may_wait: bool) -> Allocate {
        let mut call = self.state.take_call();
        if may_wait && call.changes_nothing() {
            // The first long poll is short, since it cannot be abandoned.
            let limit = if self.rm_long_polls == Some(true) { self.timing.long_poll } else { Duration::ZERO };
            call.long_poll_ms = u32::try_from(limit.as_millis()).unwrap_or(u32::MAX).max(1);
        }
        call
    }

    /// Takes the result of the call that is in flight. It returns the errors that the session cannot deal
    /// with itself. After one, the call's changes are pending again, and the session can go on.
    pub fn handle_reply(&mut self, reply: Result<MasterReply>, now: Duration) -> Result<()> {
        match (self.in_flight.take(), reply) {
            (Some(MasterCall::Allocate(sent)), Ok(MasterReply::Allocate(reply))) => {
                self.on_allocation(sent, reply, now);
            }
            (Some(MasterCall::Allocate(sent)), Err(error)) => return self.on_allocate_error(sent, error),
            (_, Ok(MasterReply::Register(registration))) => self.on_registration(registration),
            (Some(MasterCall::Register(_)), Err(error)) => {
                // The call may have taken effect, and Apache YARN refuses a repeat. The next call will tell.
                self.must_register = self.registration.is_none();
                return Err(error);
            }
            (_, Ok(MasterReply::Finish(is_stored))) => {
                self.is_finished = is_stored;
                self.pause_until = now + FINISH_PAUSE;
            }
            (_, Err(error)) if is_not_registered(&error) => self.must_register = true,
            (_, Err(error)) => return Err(error),
            // The session has abandoned this call.
            (_, Ok(MasterReply::Allocate(_))) => {}
        }
        Ok(())
    }

    fn on_registration(&mut self, registration: Registration) {
        self.must_register = false;
        if self.registration.is_some() {
            self.state.start_over();
        } else {
            self.state.table.profiles.clone_from(&registration.profiles);
            self.registration = Some(registration);
        }
    }

    fn on_allocation(&mut self, sent: Allocate, reply: Allocation, now: Duration) {
        let was_long_poll = sent.long_poll_ms > 0;
        if was_long_poll && self.rm_long_polls != Some(true) {
            self.rm_long_polls = Some(reply.was_held);
        }
        self.refused_polls = 0;
        let may_be_replayed = take(&mut self.may_be_replayed);
        if may_be_replayed || reply.was_held {
            self.state.put_back(sent, false);
        } else {
            self.state.delivered(sent);
        }
        let unread = self.events.len();
        self.state.receive(reply, &mut self.events);
        let has_news = self.events.len() > unread;
        let pause = match self.rm_long_polls {
            Some(false) => self.timing.interval,
            _ if was_long_poll && !has_news => SHORTEST_IDLE,
            _ => Duration::ZERO,
        };
        self.pause_until = now + pause;
    }

    fn on_allocate_error(&mut self, sent: Allocate, error: Error) -> Result<()> {
        let refusal_kind = match &error {
            Error::Refused(refusal) => Some(refusal.kind),
            _ => None,
        };
        let was_long_poll = sent.long_poll_ms > 0;
        self.may_be_replayed |= refusal_kind.is_none();
        self.state.put_back(sent, refusal_kind.is_some());
        // The RM refuses a long poll when a late copy of an earlier call replaces it, and a follower that was
        // frozen may forward several. Any other cause will refuse every later call too.
        if was_long_poll
            && refusal_kind == Some(RefusalKind::General)
            && self.refused_polls < MAX_REFUSED_POLLS
        {
            self.refused_polls += 1;
            return Ok(());
        }
        if is_not_registered(&error) {
            self.must_register = true;
            return Ok(());
        }
        Err(error)
    }
}

/// Apache YARN forgets its AMs when it restarts or fails over.
fn is_not_registered(error: &Error) -> bool {
    matches!(error, Error::Refused(refusal) if refusal.kind == RefusalKind::ApplicationMasterNotRegistered)
}
