//! What the tests of this crate share.

use std::sync::Arc;
use std::time::Duration;

use config::Configuration;
use model::link::NodeProfile;
use model::records::{ApplicationId, Now, Refusal, Resources, Submission};
use rm_core::events::Responder;
use rm_core::policy::Policy;
use scheduler::User;
use scheduler::queues::QueueSource;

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

pub(crate) fn policy(settings: &[(&str, &str)]) -> Arc<Policy> {
    let mut conf = Configuration::default();
    for (key, value) in settings {
        conf.set(key, value);
    }
    Arc::new(Policy::read(&conf, false).unwrap())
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

pub(crate) fn responder<T: Send + 'static>() -> (Responder<T>, std::sync::mpsc::Receiver<Result<T, Refusal>>)
{
    let (sender, receiver) = std::sync::mpsc::channel();
    (Responder::new(move |result| drop(sender.send(result))), receiver)
}
