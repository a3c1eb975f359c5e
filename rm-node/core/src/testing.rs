//! What the tests of the state machines share.

use std::sync::Arc;
use std::time::Duration;

use config::Configuration;
use model::link::NodeProfile;
use model::records::{ApplicationId, Now, Refusal, Resources, Submission};
use scheduler::queues::QueueSource;
use scheduler::{Scheduler, SchedulerState, User};
use schema::Format;

use crate::events::{Machine, Message, Output, Responder, Step};
use crate::policy::Policy;
use crate::records::AcceptedSubmission;

pub(crate) const APPLICATION: ApplicationId = ApplicationId { cluster_timestamp: 1, number: 1 };

pub(crate) fn at(millis: u64) -> Now {
    Now { wall: 1_000_000 + millis as i64, elapsed: Duration::from_millis(millis) }
}

pub(crate) fn queues() -> Arc<QueueSource> {
    let keys = [
        ("root.queues", "default"),
        ("root.default.capacity", "100"),
        ("maximum-am-resource-percent", "0.5"),
    ];
    Arc::new(QueueSource::from_pairs(keys))
}

pub(crate) fn user() -> User {
    User { name: "owner".into(), groups: Vec::new() }
}

pub(crate) fn submission(id: ApplicationId) -> Submission {
    Submission { master_size: Some(Resources::new(1024, 1)), ..Submission::new(id) }
}

pub(crate) fn accepted(submission: Submission, max_attempts: u32) -> Arc<AcceptedSubmission> {
    let mut scheduler = Scheduler::rebuild(SchedulerState::default(), Policy::with(&[]).timers(), at(0));
    scheduler.configure(queues()).unwrap();
    let admission = scheduler.check_submission(&submission, &user()).unwrap();
    Arc::new(AcceptedSubmission { submission, admission, submitted: at(0).wall, max_attempts })
}

pub(crate) fn profile(memory_mb: i64) -> NodeProfile {
    NodeProfile {
        web: "localhost:1".into(),
        rack: "/default-rack".to_owned(),
        capacity: Resources::new(memory_mb, 16),
        queue_limit: 0,
        pid: 1,
        instance: None,
        attributes: Default::default(),
        enforcement: String::new(),
        only_users: None,
    }
}

/// Hands a machine one event. Its outputs are released at once, and its messages returned.
pub(crate) fn handle<M: Machine>(machine: &mut M, event: M::Event, now: Now) -> Vec<Message> {
    handle_in(Format::NEWEST, machine, event, now)
}

pub(crate) fn handle_in<M: Machine>(
    format: Format,
    machine: &mut M,
    event: M::Event,
    now: Now,
) -> Vec<Message> {
    let mut step = Step::new(now, format);
    machine.on(event, &mut step);
    release(step.outputs);
    step.messages
}

/// Sends the replies among the outputs.
pub(crate) fn release(outputs: Vec<Output>) {
    for output in outputs {
        if let Output::Reply(send) = output {
            send();
        }
    }
}

pub(crate) fn responder<T: Send + 'static>() -> (Responder<T>, std::sync::mpsc::Receiver<Result<T, Refusal>>)
{
    let (sender, receiver) = std::sync::mpsc::channel();
    (Responder::new(move |result| drop(sender.send(result))), receiver)
}

impl Policy {
    pub(crate) fn with(settings: &[(&str, &str)]) -> Arc<Self> {
        let mut conf = Configuration::default();
        for (key, value) in settings {
            conf.set(key, value);
        }
        let is_secure = conf.flag("heddle.security.enabled", false).unwrap();
        Arc::new(Self::read(&conf, is_secure).unwrap())
    }
}
