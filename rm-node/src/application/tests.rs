use model::records::{AttemptState, Submission};

use super::*;
use crate::state::{ClusterState, Entry};
use crate::testing::{APPLICATION, at, charter, submission};

/// An application, its latest attempt, and the state that their decisions lead to.
struct Subject {
    application: Application,
    attempt: Option<Box<Attempt>>,
    state: ClusterState,
    millis: u64,
}

impl Subject {
    fn of(submission: Submission, max_attempts: u32) -> Self {
        let charter = charter(submission, max_attempts);
        let application = Application::new(ApplicationRecord::new(charter.clone()), Policy::with(&[]));
        let mut subject = Self { application, attempt: None, state: ClusterState::default(), millis: 0 };
        subject.log(&[Decision::ApplicationCreated(charter)]);

        let report = subject.record().reduced_report(at(0).wall);
        assert_eq!((subject.record().phase, subject.record().attempt), (Phase::New, None));
        assert_eq!((report.id, &*report.user, &*report.name), (APPLICATION, "owner", "N/A"));
        assert!(report.queue.ends_with("default") && subject.record().diagnostics.is_empty());
        assert_eq!((report.started, report.finished, report.progress), (at(0).wall, 0, 0.0));
        subject
    }

    fn new() -> Self {
        Self::of(submission(APPLICATION), 4)
    }

    fn log(&mut self, decisions: &[Decision]) {
        for entry in
            Entry::batch(schema::Format::NEWEST, &mut self.state.position.clone(), decisions).unwrap()
        {
            assert_eq!(self.state.accept(&entry), Ok(true));
        }
    }

    fn record(&self) -> &ApplicationRecord {
        &self.state.applications[&APPLICATION]
    }

    /// The attempt gets its mail, but what it sends back is dropped: the cases supply those events.
    #[track_caller]
    fn on(mut self, event: Event, expected: Phase) -> Self {
        self.millis += 1;
        let mut step = Step::new(at(self.millis), schema::Format::NEWEST);
        self.application.on(event, &mut step);
        for effect in std::mem::take(&mut step.effects) {
            match (effect, &mut self.attempt) {
                (Effect::SpawnAttempt(attempt), _) => self.attempt = Some(attempt),
                (Effect::Send(Message::Attempt(_, event)), Some(attempt)) => attempt.on(event, &mut step),
                _ => {}
            }
        }
        self.log(&step.decisions);
        assert_eq!((self.record(), self.record().phase), (&self.application.record, expected));
        self
    }

    fn submitted(self) -> Self {
        self.on(Event::Start, Phase::Submitted)
    }

    fn accepted(self) -> Self {
        self.submitted().on(Event::Accepted, Phase::Accepted)
    }

    fn running(self) -> Self {
        let subject = self.accepted().on(Event::AttemptRegistered, Phase::Running);
        assert_eq!(subject.record().final_status(), FinalStatus::Undefined);
        subject
    }

    fn finishing(self) -> Self {
        self.running().on(Event::AttemptFinishing(None), Phase::Finishing)
    }

    fn attempt_number(&self) -> i32 {
        self.record().attempt.unwrap().number
    }

    #[track_caller]
    fn has_ended_as(&self, status: FinalStatus) -> &str {
        assert!(self.record().finished.unwrap() >= self.record().charter.submitted);
        assert_eq!(self.record().final_status(), status);
        &self.record().diagnostics
    }

    #[track_caller]
    fn killed(self) -> Self {
        let subject = self.on(kill(), Phase::Killed);
        assert_eq!(subject.has_ended_as(FinalStatus::Killed), "Application killed by user.");
        subject
    }

    fn attempt_state(&self) -> AttemptState {
        self.state.attempts[&self.record().attempt.unwrap()].state
    }
}

fn kill() -> Event {
    Event::Kill { text: None, reply: None }
}

fn failed(text: &str) -> Event {
    Event::AttemptFailed(Failure { diagnostics: text.into(), exit: None })
}

fn exited(code: i32) -> Event {
    Event::AttemptFailed(Failure { diagnostics: "".into(), exit: Some((ExitStatus(code), "host".into())) })
}

fn finished(text: &str) -> Event {
    Event::AttemptFinished { outcome: None, diagnostics: text.into() }
}

#[track_caller]
fn assert_in_order(text: &str, first: &str, later: &str) {
    assert!(text.split_once(first).is_some_and(|(_, rest)| rest.contains(later)), "{text}");
}

#[test]
fn lc_1_unmanaged_master() {
    let unmanaged = || Subject::of(Submission { unmanaged: true, ..submission(APPLICATION) }, 4).running();
    let subject = unmanaged().on(finished("some diagnostics"), Phase::Finished);
    assert!(subject.has_ended_as(FinalStatus::Failed).contains("some diagnostics"));

    let subject = unmanaged().on(failed(""), Phase::Failed);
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
    let subject = subject.on(finished("some diagnostics"), Phase::Finished);
    assert!(subject.has_ended_as(FinalStatus::Failed).contains("some diagnostics"));
    assert_eq!(subject.record().finished, finish_time);
}

#[test]
fn lc_3_kill_when_new() {
    assert_eq!(Subject::new().killed().record().attempt, None);
}

#[test]
fn lc_4_reject_when_new() {
    let subject = Subject::new().on(Event::Rejected("Test Application Rejected".into()), Phase::Failed);
    assert_eq!(subject.has_ended_as(FinalStatus::Failed), "Test Application Rejected");
}

#[test]
fn lc_5_reject_when_submitted() {
    let subject = Subject::new().submitted().on(Event::Rejected("app rejected".into()), Phase::Failed);
    assert_eq!(subject.has_ended_as(FinalStatus::Failed), "app rejected");
}

#[test]
fn lc_6_kill_when_submitted() {
    assert_eq!(Subject::new().submitted().killed().attempt_state(), AttemptState::Killed);
}

#[test]
fn lc_7_retries_before_registration() {
    let retry =
        |subject: Subject, _| subject.on(failed(""), Phase::Submitted).on(Event::Accepted, Phase::Accepted);
    let subject = (0..3).fold(Subject::new().accepted(), retry).on(failed("Test fail"), Phase::Failed);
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
        subject = subject.on(failed(""), Phase::Submitted);
        assert_eq!(subject.attempt_number(), number);
        subject = subject.on(Event::Accepted, Phase::Accepted).on(Event::AttemptRegistered, Phase::Running);
    }
    let subject = subject.on(failed(""), Phase::Failed);
    assert!(subject.has_ended_as(FinalStatus::Failed).contains("Failing the application"));
    let before = subject.record().clone();
    assert_eq!(subject.on(kill(), Phase::Failed).record(), &before);
}

#[test]
fn lc_11_kill_when_finishing() {
    let subject = Subject::new().finishing().on(kill(), Phase::Finished);
    assert_eq!(subject.has_ended_as(FinalStatus::Failed), "Application killed by user.");
}

#[test]
fn lc_12_kill_when_finished() {
    let subject = Subject::new().finishing().on(finished(""), Phase::Finished).on(kill(), Phase::Finished);
    assert_eq!(subject.has_ended_as(FinalStatus::Failed), "");
}

#[test]
fn lc_13_killed_is_final() {
    let mut subject = Subject::new().running().killed();
    for event in [finished(""), failed(""), Event::AttemptKilled, kill()] {
        subject = subject.on(event, Phase::Killed);
        subject.has_ended_as(FinalStatus::Killed);
    }
}

#[test]
fn lc_14_report_before_any_attempt() {
    let report = Subject::new().record().reduced_report(at(0).wall);
    assert_eq!((report.usage, report.attempt.number), (UsageReport::placeholder(), -1));
}

#[test]
fn a_master_that_the_cluster_ended_uses_up_no_attempt() {
    let mut subject = Subject::of(submission(APPLICATION), 2).accepted();
    for code in [-100, -101, -102, -106, 1] {
        subject = subject.on(exited(code), Phase::Submitted).on(Event::Accepted, Phase::Accepted);
    }
    assert_eq!(subject.record().avoided_hosts, ["host"]);
    subject.on(exited(-104), Phase::Failed);
    Subject::of(submission(APPLICATION), 1).accepted().on(exited(-102), Phase::Failed);
}

#[test]
fn failures_older_than_the_validity_interval_no_longer_count() {
    let mut subject =
        Subject::of(Submission { failure_validity_ms: 100, ..submission(APPLICATION) }, 2).accepted();
    for _ in 0..ATTEMPT_HISTORY + 5 {
        subject.millis += 100;
        subject = subject.on(failed(""), Phase::Submitted).on(Event::Accepted, Phase::Accepted);
    }
    assert_eq!(subject.state.attempts.len(), ATTEMPT_HISTORY as usize);
    let subject = subject.on(failed("again"), Phase::Failed);
    assert!(subject.has_ended_as(FinalStatus::Failed).contains("failed 2 times within 100 ms"));
}

#[test]
fn an_application_killed_when_its_lifetime_is_over() {
    let mut subject =
        Subject::of(Submission { lifetime_seconds: Some(2), ..submission(APPLICATION) }, 2).running();
    assert_eq!(subject.application.next_wake(at(500)), Some(Duration::from_secs(2)));
    subject.millis = 1998;
    let subject = subject.on(Event::Wake, Phase::Running).on(Event::Wake, Phase::Killed);
    assert!(subject.has_ended_as(FinalStatus::Killed).contains("exceeded the lifetime period"));
}

#[test]
fn the_timeline_is_bounded_and_keeps_the_applications_own_steps() {
    let mut subject = Subject::new().running();
    for number in 0..300 {
        let cause = format!("{number} {}", "x".repeat(2000));
        subject = subject.on(Event::Happened(Happening::ContainersFailed, cause), Phase::Running);
    }
    let subject = subject.on(Event::Kill { text: None, reply: None }, Phase::Killed);
    let (steps, forgotten) = (&subject.record().timeline, subject.record().forgotten_steps);
    assert_eq!((steps.len(), forgotten), (100, 203));
    let kept = [0, 1, 99].map(|place| steps[place].step);
    assert_eq!(kept, [Happening::Submitted, Happening::Accepted, Happening::Killed]);
    assert!(steps[98].cause.starts_with("299 ") && steps[98].cause.len() < 600);
}
