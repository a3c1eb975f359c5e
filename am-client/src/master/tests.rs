//! The bookkeeping that needs no RM. The cases with one are in `tests/cluster`.

use model::calls::Allocation;
use model::records::{ANYWHERE, Completion, ExitStatus, Resources, TaskSet};

use super::allocate_state::AllocateState;
use super::{Event, Request, Update};
use crate::{Container, Error};

const SIZE: Resources = Resources::new(1024, 1);

fn labels(ledger: &AllocateState) -> Vec<(String, Option<String>)> {
    ledger.pending().asks.into_iter().map(|ask| (ask.location, ask.label)).collect()
}

#[test]
fn am_12_only_the_anywhere_row_carries_the_latest_label() {
    let mut ledger = AllocateState::default();
    for label in ["x", "x", "a", "y"] {
        ledger.table.add(&Request::new(SIZE).label(label)).unwrap();
        assert_eq!(labels(&ledger), [(ANYWHERE.to_owned(), Some(label.to_owned()))]);
    }
    ledger.table.add(&Request::new(SIZE).label("y").host("n").rack("/r1").rack("/r2")).unwrap();
    assert_eq!(labels(&ledger).len(), 5);
    for (location, label) in labels(&ledger) {
        assert_eq!(label.as_deref(), (location == ANYWHERE).then_some("y"), "{location}");
    }
}

#[test]
fn am_13_a_compound_label_is_refused() {
    let mut ledger = AllocateState::default();
    for label in ["x && y", "x || y"] {
        let refusal = ledger.table.add(&Request::new(SIZE).label(label));
        assert!(matches!(refusal, Err(Error::InvalidContainerRequest(_))), "{refusal:?}");
    }
    assert!(!ledger.has_changes());
}

#[test]
fn a_request_that_makes_no_sense_stores_nothing() {
    let mut ledger = AllocateState::default();
    ledger.table.add(&Request::new(SIZE).host("a")).unwrap();
    let before = ledger.pending();
    let mut refusal = |request: Request| ledger.table.add(&request).unwrap_err();
    assert!(matches!(refusal(Request::new(SIZE).strict()), Error::InvalidArgument(_)));
    assert!(matches!(refusal(Request::new(SIZE).profile("none")), Error::InvalidContainerRequest(_)));
    let other_size = Request::new(Resources::new(2048, 1));
    assert!(matches!(refusal(other_size.host("b").strict()), Error::InvalidContainerRequest(_)));
    assert_eq!(ledger.pending(), before);
}

#[test]
fn a_change_made_during_a_failed_call_wins() {
    let (mut ledger, container) = (AllocateState::default(), Container::sample(2, SIZE));
    let ticket = ledger.table.add(&Request::new(SIZE)).unwrap();
    ledger.set_blacklisted("n".into(), true);
    ledger.update(&container, &Update::Increase(SIZE.times(2))).unwrap();
    let call = ledger.take_call();
    ledger.table.remove(ticket);
    ledger.set_blacklisted("n".into(), false);
    ledger.update(&container, &Update::Increase(SIZE.times(3))).unwrap();
    ledger.put_back(call, false);
    let pending = ledger.pending();
    assert_eq!((pending.asks.len(), pending.asks[0].count), (1, 0));
    assert_eq!((pending.blacklist.additions.len(), pending.blacklist.removals.len()), (0, 1));
    assert_eq!((pending.updates.len(), &pending.updates[0].size), (1, &Some(SIZE.times(3))));
}

#[test]
fn an_rm_that_forgot_the_am_is_told_all_that_is_unconfirmed() {
    let mut ledger = AllocateState::default();
    let [completed, released, growing] = [2, 3, 4].map(|number| Container::sample(number, SIZE));
    ledger.table.add(&Request::new(SIZE)).unwrap();
    ledger.set_blacklisted("n".into(), true);
    ledger.release(completed.id());
    ledger.release(released.id());
    ledger.update(&growing, &Update::Increase(SIZE.times(2))).unwrap();
    let call = ledger.take_call();
    ledger.delivered(call);
    let completed = vec![Completion::new(completed.id(), ExitStatus::ABORTED, "")];
    ledger.receive(Allocation { response_id: 1, completed, ..Allocation::default() });
    assert!(!ledger.has_changes());

    ledger.start_over();
    let call = ledger.take_call();
    assert_eq!((call.response_id, call.asks.len(), call.updates.len()), (0, 1, 1));
    assert_eq!((call.releases, call.blacklist.additions), (vec![released.id()], vec!["n".to_owned()]));
}

#[test]
fn a_preemption_notice_comes_once() {
    let (mut ledger, id) = (AllocateState::default(), Container::sample(2, SIZE).id());
    let reply = Allocation { preempting: vec![id], ..Allocation::default() };
    assert_eq!(ledger.receive(reply.clone()), [Event::PreemptionNotice(id)]);
    assert_eq!(ledger.receive(reply), []);
}

#[test]
fn tasks_are_numbered_even_if_the_rm_does_not() {
    let mut ledger = AllocateState::default();
    ledger.table.set_tasks(&Request::new(SIZE), TaskSet::from_iter(std::iter::once(5..7))).unwrap();
    let granted = (2..5).map(|number| Container::sample(number, SIZE).0).collect();
    let task = |event| if let Event::Granted(container) = event { container.task() } else { None };
    let events = ledger.receive(Allocation { granted, ..Allocation::default() });
    assert_eq!(events.into_iter().map(task).collect::<Vec<_>>(), [Some(5), Some(6), None]);
    assert!(ledger.table.is_empty());
}
