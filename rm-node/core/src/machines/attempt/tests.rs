use model::calls::Allocate;
use model::records::{Ask, ExitStatus, FinalStatus, Resources, Submission};

use super::*;
use crate::records::StoredResponse;
use crate::testing::{APPLICATION, accepted, at, handle, responder, submission};

type Reply<T> = std::sync::mpsc::Receiver<Result<T, Refusal>>;

fn launched() -> Attempt {
    let accepted = accepted(Submission { unmanaged: true, ..submission(APPLICATION) }, 2);
    let policy = Policy::with(&[("yarn.am.liveness-monitor.expiry-interval-ms", "9000")]);
    let mut attempt = Attempt::new(APPLICATION.attempt(1), AttemptRecord::new(at(0).wall), accepted, policy);
    handle(&mut attempt, AttemptEvent::Start { avoid: Vec::new() }, at(0));
    handle(&mut attempt, AttemptEvent::Scheduled, at(0));
    attempt
}

fn register(attempt: &mut Attempt, rpc_port: i32) -> Result<(), Refusal> {
    let (responder, reply) = responder();
    let call = RegisterMaster { host: "host".to_owned(), rpc_port, tracking_url: String::new() };
    handle(attempt, AttemptEvent::Register(call, responder), at(0));
    reply.try_recv().unwrap()
}

fn running() -> Attempt {
    let mut attempt = launched();
    register(&mut attempt, 1).unwrap();
    attempt
}

/// Stands in for a scheduler with nothing to deliver. Returns whether it was asked.
fn exchange(attempt: &mut Attempt, event: AttemptEvent, millis: u64) -> bool {
    let messages = handle(attempt, event, at(millis));
    let is_asked = matches!(messages[..], [Message::Scheduler(SchedulerEvent::Allocate(..))]);
    if is_asked {
        handle(attempt, AttemptEvent::Delivered(Ok(Default::default())), at(millis));
    }
    is_asked
}

fn allocate(attempt: &mut Attempt, call: Allocate, millis: u64) -> (Reply<Arc<StoredResponse>>, bool) {
    let (responder, reply) = responder();
    (reply, exchange(attempt, AttemptEvent::Allocate(Box::new(call), responder), millis))
}

fn after(response_id: i32) -> Allocate {
    Allocate { response_id, ..Allocate::default() }
}

fn completion() -> AttemptEvent {
    AttemptEvent::Completed(vec![Completion::new(
        APPLICATION.attempt(1).container(2),
        ExitStatus::SUCCESS,
        "",
    )])
}

#[test]
fn only_an_identical_repeat_of_register_succeeds() {
    let mut attempt = running();
    assert_eq!(register(&mut attempt, 1), Ok(()));
    assert!(register(&mut attempt, 2).unwrap_err().message.contains("already registered"));
}

#[test]
fn allocate_and_finish_need_a_registration() {
    let mut attempt = launched();
    let refusal = allocate(&mut attempt, after(0), 0).0.try_recv().unwrap().unwrap_err();
    assert_eq!(refusal.kind, RefusalKind::ApplicationMasterNotRegistered);

    let (responder, reply) = responder();
    let call = FinishMaster {
        status: FinalStatus::Succeeded,
        diagnostics: String::new(),
        tracking_url: String::new(),
    };
    handle(&mut attempt, AttemptEvent::Finish(call, responder), at(0));
    assert!(reply.try_recv().unwrap().unwrap_err().message.contains("before registering"));
}

#[test]
fn the_last_reply_is_replayed_and_any_other_id_is_refused() {
    let mut attempt = running();
    assert!(allocate(&mut attempt, after(-1), 0).0.try_recv().unwrap().is_err());
    handle(&mut attempt, completion(), at(0));
    let first = allocate(&mut attempt, after(0), 0).0.try_recv().unwrap().unwrap();
    assert_eq!((first.id, first.completions.len()), (1, 1));

    let (replay, is_asked) = allocate(&mut attempt, after(0), 0);
    assert_eq!((replay.try_recv().unwrap(), is_asked), (Ok(first), false));
    let refusal = allocate(&mut attempt, after(2), 0).0.try_recv().unwrap().unwrap_err();
    assert!(refusal.message.contains("Invalid responseId"));
    assert_eq!(allocate(&mut attempt, after(1), 0).0.try_recv().unwrap().unwrap().completions, []);
}

#[test]
fn an_empty_call_is_a_long_poll_until_there_is_news_or_its_time_is_up() {
    let mut attempt = running();
    let (reply, _) = allocate(&mut attempt, Allocate { long_poll_ms: 1000, ..after(0) }, 0);
    assert!(reply.try_recv().is_err());
    exchange(&mut attempt, completion(), 10);
    assert_eq!(reply.try_recv().unwrap().unwrap().completions.len(), 1);

    let (reply, _) = allocate(&mut attempt, Allocate { long_poll_ms: 1000, ..after(1) }, 20);
    assert_eq!(attempt.next_wake(at(20)), Some(Duration::from_millis(1020)));
    assert!(
        !exchange(&mut attempt, AttemptEvent::Wake, 1019) && exchange(&mut attempt, AttemptEvent::Wake, 1020)
    );
    assert_eq!(reply.try_recv().unwrap().unwrap().id, 2);
}

#[test]
fn a_call_with_changes_takes_the_place_of_a_long_poll() {
    let mut attempt = running();
    let (held, _) = allocate(&mut attempt, Allocate { long_poll_ms: 1000, ..after(0) }, 0);
    let asks = vec![Ask::anywhere(1, Resources::new(1024, 1), 1)];
    let (reply, _) = allocate(&mut attempt, Allocate { asks, long_poll_ms: 1000, ..after(0) }, 1);
    assert!(held.try_recv().unwrap().is_err());
    assert_eq!(reply.try_recv().unwrap().unwrap().id, 1);
}

#[test]
fn a_silent_master_times_out_and_each_call_resets_the_timer() {
    let mut attempt = running();
    allocate(&mut attempt, Allocate { progress: f32::NAN, ..after(0) }, 5000);
    handle(&mut attempt, AttemptEvent::Wake, at(14_000));
    assert_eq!((attempt.record.state, attempt.record.progress), (AttemptState::Running, 0.0));
    handle(&mut attempt, AttemptEvent::Wake, at(14_001));
    assert_eq!(attempt.record.state, AttemptState::Failed);
    assert!(attempt.record.diagnostics.contains("timed out"));
}

#[test]
fn diagnostics_keep_their_end() {
    let policy = Policy::with(&[("yarn.app.attempt.diagnostics.limit.kc", "1")]);
    let fits = "é".repeat(1024);
    assert_eq!(*policy.clip_diagnostics(&fits), fits);
    assert_eq!(*policy.clip_diagnostics(&format!("start{fits}")), format!("...{fits}"));
}
