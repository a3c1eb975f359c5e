use model::records::{ApplicationState, AttemptState, Submission};

use super::*;
use crate::events::AttemptFailure;
use crate::machines::Attempt;
use crate::records::AcceptedSubmission;
use crate::state::LogEntry;
use crate::testing::{APPLICATION, accepted, at, release, responder, submission};

/// An application, its latest attempt, and the state that their decisions lead to.
struct Subject {
    application: Application,
    attempt: Option<Attempt>,
    state: ClusterState,
    millis: u64,
}

impl Subject {
    fn of(submission: Submission, max_attempts: u32) -> Self {
        let accepted = accepted(submission, max_attempts);
        let application = Application::new(ApplicationRecord::new(accepted.clone()), Policy::with(&[]), 0);
        let mut subject = Self { application, attempt: None, state: ClusterState::default(), millis: 0 };
        subject.log(&[Decision::ApplicationCreated(accepted)]);

        let record = subject.record();
        let AcceptedSubmission { submission, admission, submitted, .. } = &*record.accepted;
        assert_eq!((record.phase, record.attempt), (ApplicationPhase::New, None));
        assert_eq!((submission.id, &*admission.user, &*submission.name), (APPLICATION, "owner", "N/A"));
        assert!(record.queue.ends_with("default") && record.diagnostics.is_empty());
        assert_eq!((*submitted, record.finished), (at(0).wall, None));
        subject
    }

    fn new() -> Self {
        Self::of(submission(APPLICATION), 4)
    }

    fn log(&mut self, decisions: &[Decision]) {
        for entry in
            LogEntry::batch(schema::Format::NEWEST, &mut self.state.position.clone(), decisions).unwrap()
        {
            assert_eq!(self.state.accept(&entry), Ok(true));
        }
    }

    fn record(&self) -> &ApplicationRecord {
        &self.state.applications[&APPLICATION]
    }

    /// The attempt gets its mail, but what it sends back is dropped: the cases supply those events.
    #[track_caller]
    fn on(mut self, event: ApplicationEvent, expected: ApplicationPhase) -> Self {
        self.millis += 1;
        let mut step = Step::new(at(self.millis), schema::Format::NEWEST);
        self.application.on(event, &mut step);
        for child in std::mem::take(&mut step.children) {
            let Child::Attempt { id, record, accepted } = child else {
                panic!("an application starts attempts")
            };
            self.attempt = Some(Attempt::new(id, *record, accepted, Policy::with(&[])));
        }
        for message in std::mem::take(&mut step.messages) {
            if let (Message::Attempt(_, event), Some(attempt)) = (message, &mut self.attempt) {
                attempt.on(event, &mut step);
            }
        }
        release(step.outputs);
        self.log(&step.decisions);
        assert_eq!((self.record(), self.record().phase), (&self.application.record, expected));
        self
    }

    fn submitted(self) -> Self {
        self.on(ApplicationEvent::Start, ApplicationPhase::Submitted)
    }

    fn accepted(self) -> Self {
        self.submitted().on(ApplicationEvent::Accepted, ApplicationPhase::Accepted)
    }

    fn running(self) -> Self {
        let subject = self.accepted().on(ApplicationEvent::AttemptRegistered, ApplicationPhase::Running);
        assert_eq!(subject.record().final_status(), FinalStatus::Undefined);
        subject
    }

    fn finishing(self) -> Self {
        self.running().on(ApplicationEvent::AttemptFinishing(None), ApplicationPhase::Finishing)
    }

    fn attempt_number(&self) -> i32 {
        self.record().attempt.unwrap().number
    }

    #[track_caller]
    fn has_ended_as(&self, status: FinalStatus) -> &str {
        assert!(self.record().finished.unwrap() >= self.record().accepted.submitted);
        assert_eq!(self.record().final_status(), status);
        &self.record().diagnostics
    }

    #[track_caller]
    fn killed(self) -> Self {
        let subject = self.on(kill(), ApplicationPhase::Killed);
        assert_eq!(subject.has_ended_as(FinalStatus::Killed), "Application killed by user.");
        subject
    }

    /// Sends a client's kill, and checks that its reply says that the application had already ended.
    #[track_caller]
    fn killed_too_late_by_client(self, expected: ApplicationPhase) -> Self {
        let before = self.record().clone();
        let (reply, answer) = responder();
        let kill = ApplicationEvent::Kill { text: Some("killed by a client".to_owned()), reply: Some(reply) };
        let subject = self.on(kill, expected);
        assert_eq!(answer.try_recv(), Ok(Ok(true)));
        assert_eq!(subject.record(), &before);
        subject
    }

    fn attempt_state(&self) -> AttemptState {
        self.state.attempts[&self.record().attempt.unwrap()].state
    }
}

fn kill() -> ApplicationEvent {
    ApplicationEvent::Kill { text: None, reply: None }
}

fn failed(text: &str) -> ApplicationEvent {
    ApplicationEvent::AttemptFailed(AttemptFailure { diagnostics: text.into(), exit: None })
}

fn exited(code: i32) -> ApplicationEvent {
    ApplicationEvent::AttemptFailed(AttemptFailure {
        diagnostics: "".into(),
        exit: Some((ExitStatus(code), "host".into())),
    })
}

fn finished(text: &str) -> ApplicationEvent {
    ApplicationEvent::AttemptFinished { outcome: None, diagnostics: text.into() }
}

#[track_caller]
fn assert_in_order(text: &str, first: &str, later: &str) {
    assert!(text.split_once(first).is_some_and(|(_, rest)| rest.contains(later)), "{text}");
}

#[test]
fn lc_1_unmanaged_master() {
    let unmanaged = || Subject::of(Submission { unmanaged: true, ..submission(APPLICATION) }, 4).running();
    let subject = unmanaged().on(finished("some diagnostics"), ApplicationPhase::Finished);
    assert!(subject.has_ended_as(FinalStatus::Failed).contains("some diagnostics"));

    let subject = unmanaged().on(failed(""), ApplicationPhase::Failed);
    assert_eq!(subject.attempt_number(), 1);
    assert_in_order(
        subject.has_ended_as(FinalStatus::Failed),
        "Unmanaged application",
        "Failing the application",
    );
}

#[test]
fn lc_2_normal_path() {
    let subject = Subject::new().finishing();
    subject.has_ended_as(FinalStatus::Failed);
    let finish_time = subject.record().finished;
    let subject = subject.on(finished("some diagnostics"), ApplicationPhase::Finished);
    assert!(subject.has_ended_as(FinalStatus::Failed).contains("some diagnostics"));
    assert_eq!(subject.record().finished, finish_time);
}

#[test]
fn lc_3_kill_when_new() {
    assert_eq!(Subject::new().killed().record().attempt, None);
}

#[test]
fn lc_4_reject_when_new() {
    let subject = Subject::new()
        .on(ApplicationEvent::Rejected("Test Application Rejected".into()), ApplicationPhase::Failed);
    assert_eq!(subject.has_ended_as(FinalStatus::Failed), "Test Application Rejected");
}

#[test]
fn lc_5_reject_when_submitted() {
    let subject = Subject::new()
        .submitted()
        .on(ApplicationEvent::Rejected("app rejected".into()), ApplicationPhase::Failed);
    assert_eq!(subject.has_ended_as(FinalStatus::Failed), "app rejected");
}

#[test]
fn lc_6_kill_when_submitted() {
    assert_eq!(Subject::new().submitted().killed().attempt_state(), AttemptState::Killed);
}

#[test]
fn lc_7_retries_before_registration() {
    let mut subject = Subject::new().accepted();
    for _ in 0..3 {
        subject = subject
            .on(failed(""), ApplicationPhase::Submitted)
            .on(ApplicationEvent::Accepted, ApplicationPhase::Accepted);
    }
    let subject = subject.on(failed("Test fail"), ApplicationPhase::Failed);
    assert_in_order(subject.has_ended_as(FinalStatus::Failed), "Test fail", "Failing the application");
}

#[test]
fn lc_8_kill_when_accepted() {
    assert_eq!(Subject::new().accepted().killed().attempt_state(), AttemptState::Killed);
}

#[test]
fn lc_9_kill_when_running() {
    assert_eq!(Subject::new().running().killed().attempt_state(), AttemptState::Killed);
}

#[test]
fn lc_10_retries_after_registration() {
    let mut subject = Subject::new().running();
    for number in 2..=4 {
        subject = subject.on(failed(""), ApplicationPhase::Submitted);
        assert_eq!(subject.attempt_number(), number);
        subject = subject
            .on(ApplicationEvent::Accepted, ApplicationPhase::Accepted)
            .on(ApplicationEvent::AttemptRegistered, ApplicationPhase::Running);
    }
    let subject = subject.on(failed(""), ApplicationPhase::Failed);
    assert!(subject.has_ended_as(FinalStatus::Failed).contains("Failing the application"));
    let before = subject.record().clone();
    assert_eq!(subject.on(kill(), ApplicationPhase::Failed).record(), &before);
}

#[test]
fn lc_11_kill_when_finishing() {
    let subject = Subject::new().finishing().on(kill(), ApplicationPhase::Finished);
    assert_eq!(subject.has_ended_as(FinalStatus::Failed), "Application killed by user.");
}

#[test]
fn lc_11_a_clients_kill_when_finishing_leaves_the_master_time_to_clean_up() {
    let subject = Subject::new().running();
    let subject = subject
        .on(ApplicationEvent::AttemptFinishing(Some(FinalStatus::Succeeded)), ApplicationPhase::Finishing);
    let attempt_state = subject.attempt_state();
    let subject = subject.killed_too_late_by_client(ApplicationPhase::Finishing);
    assert_eq!(subject.record().phase.visible(), ApplicationState::Finished);
    assert_eq!(subject.attempt_state(), attempt_state);

    let subject = subject.on(finished(""), ApplicationPhase::Finished);
    assert_eq!(subject.has_ended_as(FinalStatus::Succeeded), "");
}

#[test]
fn lc_12_a_clients_kill_when_finished_changes_nothing() {
    let subject = Subject::new().finishing().on(finished(""), ApplicationPhase::Finished);
    let subject = subject.killed_too_late_by_client(ApplicationPhase::Finished);
    assert_eq!(subject.has_ended_as(FinalStatus::Failed), "");
}

#[test]
fn a_clients_kill_when_running_ends_the_application_with_its_text() {
    let (reply, answer) = responder();
    let kill = ApplicationEvent::Kill { text: Some("killed by a client".to_owned()), reply: Some(reply) };
    let subject = Subject::new().running().on(kill, ApplicationPhase::Killed);
    assert_eq!(answer.try_recv(), Ok(Ok(false)));
    assert_eq!(subject.has_ended_as(FinalStatus::Killed), "killed by a client");
}

#[test]
fn lc_12_kill_when_finished() {
    let subject = Subject::new()
        .finishing()
        .on(finished(""), ApplicationPhase::Finished)
        .on(kill(), ApplicationPhase::Finished);
    assert_eq!(subject.has_ended_as(FinalStatus::Failed), "");
}

#[test]
fn lc_13_killed_is_final() {
    let mut subject = Subject::new().running().killed();
    for event in [finished(""), failed(""), kill()] {
        subject = subject.on(event, ApplicationPhase::Killed);
        subject.has_ended_as(FinalStatus::Killed);
    }
}

#[test]
fn a_master_that_the_cluster_ended_uses_up_no_attempt() {
    let mut subject = Subject::of(submission(APPLICATION), 2).accepted();
    for code in [-100, -101, -102, -106, 1] {
        subject = subject
            .on(exited(code), ApplicationPhase::Submitted)
            .on(ApplicationEvent::Accepted, ApplicationPhase::Accepted);
    }
    assert_eq!(subject.record().avoided_hosts, ["host"]);
    subject.on(exited(-104), ApplicationPhase::Failed);
    Subject::of(submission(APPLICATION), 1).accepted().on(exited(-102), ApplicationPhase::Failed);
}

#[test]
fn failures_older_than_the_validity_interval_no_longer_count() {
    let mut subject =
        Subject::of(Submission { failure_validity_ms: 100, ..submission(APPLICATION) }, 2).accepted();
    for _ in 0..ATTEMPT_HISTORY + 5 {
        subject.millis += 100;
        subject = subject
            .on(failed(""), ApplicationPhase::Submitted)
            .on(ApplicationEvent::Accepted, ApplicationPhase::Accepted);
    }
    assert_eq!(subject.state.attempts.len(), ATTEMPT_HISTORY as usize);
    let subject = subject.on(failed("again"), ApplicationPhase::Failed);
    assert!(subject.has_ended_as(FinalStatus::Failed).contains("failed 2 times within 100 ms"));
}

#[test]
fn an_application_killed_when_its_lifetime_is_over() {
    let mut subject =
        Subject::of(Submission { lifetime_seconds: Some(2), ..submission(APPLICATION) }, 2).running();
    assert_eq!(subject.application.next_wake(at(500)), Some(Duration::from_secs(2)));
    subject.millis = 1998;
    let subject = subject
        .on(ApplicationEvent::Wake, ApplicationPhase::Running)
        .on(ApplicationEvent::Wake, ApplicationPhase::Killed);
    assert!(subject.has_ended_as(FinalStatus::Killed).contains("exceeded the lifetime period"));
}

#[test]
fn the_timeline_is_bounded_and_keeps_the_applications_own_steps() {
    let mut subject = Subject::new().running();
    for number in 0..300 {
        let cause = format!("{number} {}", "x".repeat(2000));
        subject = subject
            .on(ApplicationEvent::Happened(StepKind::ContainersFailed, cause), ApplicationPhase::Running);
    }
    let subject = subject.on(ApplicationEvent::Kill { text: None, reply: None }, ApplicationPhase::Killed);
    let steps = &subject.record().timeline;
    let forgotten = subject.record().forgotten_steps;
    assert_eq!((steps.len(), forgotten), (100, 203));
    let kept = [0, 1, 99].map(|place| steps[place].step);
    assert_eq!(kept, [StepKind::Submitted, StepKind::Accepted, StepKind::Killed]);
    assert!(steps[98].cause.starts_with("299 ") && steps[98].cause.len() < 600);
}
