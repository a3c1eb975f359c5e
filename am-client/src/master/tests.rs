//! The cases that need no RM. Those with an RM are in `tests/cluster`.

use std::collections::VecDeque;
use std::time::Duration;

use model::calls::{Allocate, Allocation, RegisterMaster, Registration};
use model::records::{
    ANYWHERE, Completion, ExitStatus, FinalStatus, Refusal, RefusalKind, Resources, TaskSet,
};

use super::allocate_state::AllocateState;
use super::session::{MasterCall, MasterReply, MasterSession, SessionStep, SessionTiming};
use super::{Event, Request, Update};
use crate::{Container, Error};

const SIZE: Resources = Resources::new(1024, 1);

fn labels(state: &AllocateState) -> Vec<(String, Option<String>)> {
    state.pending().asks.into_iter().map(|ask| (ask.location, ask.label)).collect()
}

fn receive(state: &mut AllocateState, reply: Allocation) -> Vec<Event> {
    let mut events = VecDeque::new();
    state.receive(reply, &mut events);
    events.into()
}

#[test]
fn am_12_only_the_anywhere_row_carries_the_latest_label() {
    let mut state = AllocateState::default();
    for label in ["x", "x", "a", "y"] {
        state.table.add(&Request::new(SIZE).label(label)).unwrap();
        assert_eq!(labels(&state), [(ANYWHERE.to_owned(), Some(label.to_owned()))]);
    }
    state.table.add(&Request::new(SIZE).label("y").host("n").rack("/r1").rack("/r2")).unwrap();
    assert_eq!(labels(&state).len(), 5);
    for (location, label) in labels(&state) {
        assert_eq!(label.as_deref(), (location == ANYWHERE).then_some("y"), "{location}");
    }
}

#[test]
fn am_13_a_compound_label_is_refused() {
    let mut state = AllocateState::default();
    for label in ["x && y", "x || y"] {
        let refusal = state.table.add(&Request::new(SIZE).label(label));
        assert!(matches!(refusal, Err(Error::InvalidContainerRequest(_))), "{refusal:?}");
    }
    assert!(!state.has_changes());
}

#[test]
fn a_request_that_makes_no_sense_stores_nothing() {
    let mut state = AllocateState::default();
    state.table.add(&Request::new(SIZE).host("a")).unwrap();
    let before = state.pending();
    let mut refusal = |request: Request| state.table.add(&request).unwrap_err();
    assert!(matches!(refusal(Request::new(SIZE).strict()), Error::InvalidArgument(_)));
    assert!(matches!(refusal(Request::new(SIZE).profile("none")), Error::InvalidContainerRequest(_)));
    let other_size = Request::new(Resources::new(2048, 1));
    assert!(matches!(refusal(other_size.host("b").strict()), Error::InvalidContainerRequest(_)));
    assert_eq!(state.pending(), before);
}

#[test]
fn a_change_made_during_a_failed_call_wins() {
    let mut state = AllocateState::default();
    let container = Container::sample(2, SIZE);
    let ticket = state.table.add(&Request::new(SIZE)).unwrap();
    state.set_blacklisted("n".into(), true);
    state.update(&container, &Update::Increase(SIZE.times(2))).unwrap();
    let call = state.take_call();
    state.table.remove(ticket);
    state.set_blacklisted("n".into(), false);
    state.update(&container, &Update::Increase(SIZE.times(3))).unwrap();
    state.put_back(call, false);
    let pending = state.pending();
    assert_eq!((pending.asks.len(), pending.asks[0].count), (1, 0));
    assert_eq!((pending.blacklist.additions.len(), pending.blacklist.removals.len()), (0, 1));
    assert_eq!((pending.updates.len(), &pending.updates[0].size), (1, &Some(SIZE.times(3))));
}

#[test]
fn an_rm_that_forgot_the_am_is_told_all_that_is_unconfirmed() {
    let mut state = AllocateState::default();
    let [completed, released, growing] = [2, 3, 4].map(|number| Container::sample(number, SIZE));
    state.table.add(&Request::new(SIZE)).unwrap();
    state.set_blacklisted("n".into(), true);
    state.release(completed.id());
    state.release(released.id());
    state.update(&growing, &Update::Increase(SIZE.times(2))).unwrap();
    let call = state.take_call();
    state.delivered(call);
    let completed = vec![Completion::new(completed.id(), ExitStatus::ABORTED, "")];
    receive(&mut state, Allocation { response_id: 1, completed, ..Allocation::default() });
    assert!(!state.has_changes());

    state.start_over();
    let call = state.take_call();
    assert_eq!((call.response_id, call.asks.len(), call.updates.len()), (0, 1, 1));
    assert_eq!((call.releases, call.blacklist.additions), (vec![released.id()], vec!["n".to_owned()]));
}

#[test]
fn a_preemption_notice_comes_once() {
    let mut state = AllocateState::default();
    let id = Container::sample(2, SIZE).id();
    let reply = Allocation { preempting: vec![id], ..Allocation::default() };
    assert_eq!(receive(&mut state, reply.clone()), [Event::PreemptionNotice(id)]);
    assert_eq!(receive(&mut state, reply), []);
}

#[test]
fn tasks_are_numbered_even_if_the_rm_does_not() {
    let mut state = AllocateState::default();
    state.table.set_tasks(&Request::new(SIZE), TaskSet::from_iter(std::iter::once(5..7))).unwrap();
    let granted = (2..5).map(|number| Container::sample(number, SIZE).0).collect();
    let task = |event| if let Event::Granted(container) = event { container.task() } else { None };
    let events = receive(&mut state, Allocation { granted, ..Allocation::default() });
    assert_eq!(events.into_iter().map(task).collect::<Vec<_>>(), [Some(5), Some(6), None]);
    assert!(state.table.is_empty());
}

#[test]
fn a_count_is_sent_once_and_falls_with_each_grant() {
    let mut state = AllocateState::default();
    state.table.set_count(&Request::new(SIZE), 2).unwrap();
    let call = state.take_call();
    assert_eq!((call.asks[0].count, &call.asks[0].tasks), (2, &None));
    state.delivered(call);
    for number in [2, 3] {
        assert!(!state.table.is_empty());
        let granted = vec![Container::sample(number, SIZE).0];
        receive(&mut state, Allocation { granted, ..Allocation::default() });
        assert!(!state.has_changes());
    }
    state.start_over();
    assert!(!state.has_changes(), "the empty row is still in the table");
}

const TIMING: SessionTiming = SessionTiming::DEFAULT;
const LATER: Duration = Duration::from_secs(1);

fn register(session: &mut MasterSession) {
    assert!(matches!(session.next_step(true, LATER), SessionStep::Send(MasterCall::Register(_))));
    session.handle_reply(Ok(MasterReply::Register(Registration::default())), LATER).unwrap();
}

#[track_caller]
fn sent_allocate(session: &mut MasterSession, now: Duration) -> Allocate {
    match session.next_step(true, now) {
        SessionStep::Send(MasterCall::Allocate(call)) => call.clone(),
        other => panic!("{other:?} is not an allocate call"),
    }
}

fn answer(session: &mut MasterSession, response_id: i32, was_held: bool) {
    let reply = Allocation { response_id, was_held, ..Allocation::default() };
    session.handle_reply(Ok(MasterReply::Allocate(reply)), Duration::ZERO).unwrap();
}

fn refuse(session: &mut MasterSession, kind: RefusalKind) -> Result<(), Error> {
    session.handle_reply(Err(Error::Refused(Refusal::new(kind, "no"))), Duration::ZERO)
}

/// A session whose first long poll the RM has answered, with or without the mark of Heddle.
fn session(was_held: bool) -> MasterSession {
    let address = RegisterMaster { host: "h".into(), rpc_port: 1, tracking_url: String::new() };
    let mut session = MasterSession::new(address, TIMING);
    register(&mut session);
    assert_eq!(sent_allocate(&mut session, Duration::ZERO).long_poll_ms, 1);
    answer(&mut session, 1, was_held);
    session
}

#[test]
fn a_change_replaces_a_long_poll_and_is_sent_again_if_the_poll_was_answered_first() {
    let mut session = session(true);
    assert_eq!(sent_allocate(&mut session, LATER).long_poll_ms, 3000);
    assert!(matches!(session.next_step(true, LATER), SessionStep::AwaitReply));
    session.state.table.add(&Request::new(SIZE)).unwrap();
    let first = sent_allocate(&mut session, LATER);
    assert_eq!((first.response_id, first.asks.len(), first.long_poll_ms), (1, 1, 0));
    answer(&mut session, 2, true);
    let again = sent_allocate(&mut session, LATER);
    assert_eq!((again.response_id, again.asks), (2, first.asks));
}

#[test]
fn an_rm_without_long_polls_is_polled_at_the_interval_and_no_call_is_replaced() {
    let mut session = session(false);
    let step = session.next_step(true, Duration::ZERO);
    assert!(matches!(step, SessionStep::SleepUntil(time) if time == TIMING.interval));
    sent_allocate(&mut session, LATER);
    session.state.table.add(&Request::new(SIZE)).unwrap();
    assert!(matches!(session.next_step(true, LATER), SessionStep::AwaitReply));
}

#[test]
fn only_a_lasting_refusal_of_long_polls_is_an_error() {
    let mut session = session(true);
    for _ in 0..super::session::MAX_REFUSED_POLLS {
        sent_allocate(&mut session, LATER);
        refuse(&mut session, RefusalKind::General).unwrap();
    }
    sent_allocate(&mut session, LATER);
    assert!(refuse(&mut session, RefusalKind::General).is_err());
}

#[test]
fn a_forgotten_am_registers_again_and_finishes_once_the_outcome_is_stored() {
    let mut session = session(false);
    sent_allocate(&mut session, LATER);
    refuse(&mut session, RefusalKind::ApplicationMasterNotRegistered).unwrap();
    register(&mut session);
    assert_eq!(sent_allocate(&mut session, LATER).response_id, 0);

    session.finish(FinalStatus::Succeeded, String::new());
    for is_stored in [false, true] {
        assert!(matches!(session.next_step(true, LATER), SessionStep::Send(MasterCall::Finish(_))));
        session.handle_reply(Ok(MasterReply::Finish(is_stored)), Duration::ZERO).unwrap();
    }
    assert!(matches!(session.next_step(true, LATER), SessionStep::Finished));
}

impl Container {
    pub(crate) fn sample(number: i64, size: Resources) -> Self {
        use model::records::{self, ApplicationId, ExecutionType, Grant, NodeId, Token};
        let container = records::Container {
            id: ApplicationId::new(1, 1).attempt(1).container(number),
            node: NodeId::new("n", 1),
            size,
            priority: 1,
            request_id: 0,
            execution: ExecutionType::Guaranteed,
            version: 0,
            task: None,
        };
        let token =
            Token { identifier: vec![], password: vec![], kind: String::new(), service: String::new() };
        Self(Grant { container, node_web: "n:2".into(), token })
    }
}
