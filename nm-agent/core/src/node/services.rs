//! Which applications may use the node's auxiliary services.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::records::{ApplicationId, ContainerClaim, Refusal, RefusalKind};
use model::text::shown;
use schema::Format;

use super::{Node, Step};
use crate::state::{Executor, JournalRecord, Secret};

/// The journal of an earlier format has no place for the services' secrets.
const SERVICES_SINCE: Format = Format(2);

/// Finds the secret in a launch context's service data, or says what is wrong with that data.
pub type SecretReader = fn(&[u8]) -> Result<Secret, &'static str>;

/// One of the services that the node's configuration lists.
#[derive(Clone, Debug)]
pub enum ServicePolicy {
    Running(SecretReader),
    /// Why the service has not started, and what to do about it.
    Unavailable(String),
}

impl Node {
    /// Tells the node the format of its journal.
    pub fn set_format(&mut self, format: Format) {
        self.format = format;
    }

    /// The secret for each service that a container names, if the node offers all of them.
    pub(super) fn service_secrets(
        &self,
        claim: &ContainerClaim,
        service_data: &BTreeMap<String, Vec<u8>>,
    ) -> Result<Vec<(String, Secret)>, Refusal> {
        let read = |(name, data): (&String, &Vec<u8>)| {
            let secret = self.service_secret(name, data).map_err(|(verdict, reason)| {
                let node = &claim.container.node;
                let message = format!("The auxService:{} {verdict} on {node}: {reason}", shown(name));
                Refusal::new(RefusalKind::InvalidAuxService, message)
            });
            Ok((name.clone(), secret?))
        };
        service_data.iter().map(read).collect()
    }

    fn service_secret(&self, name: &str, data: &[u8]) -> Result<Secret, (&'static str, &str)> {
        const UNLISTED: &str = "add it to yarn.nodemanager.aux-services, or run the job without it";
        const OLD_FORMAT: &str = "the cluster's upgrade is not finished; run `heddle upgrade finish`";
        match self.policy.services.get(name) {
            None => Err(("does not exist", UNLISTED)),
            Some(ServicePolicy::Unavailable(reason)) => Err(("is not running", reason)),
            Some(_) if self.format < SERVICES_SINCE => Err(("takes no jobs yet", OLD_FORMAT)),
            Some(ServicePolicy::Running(read)) => read(data).map_err(|reason| ("refuses this job", reason)),
        }
    }

    /// Each container repeats its application's secrets, so only a new one is recorded.
    pub(super) fn keep_secrets(
        &mut self,
        id: ApplicationId,
        secrets: Vec<(String, Secret)>,
        step: &mut Step,
    ) {
        for (service, secret) in secrets {
            let known = self.containers.services.get(&id).and_then(|uses| uses.get(&service));
            if known.is_none_or(|known| known.secret != secret) {
                self.record(JournalRecord::SecretGiven(id, service, secret, step.now), step);
            }
        }
    }

    /// Returns false if the application does not use the service on this node, or has ended.
    pub fn register_executor(
        &mut self,
        application: ApplicationId,
        service: String,
        id: String,
        executor: Executor,
        step: &mut Step,
    ) -> bool {
        let is_user =
            self.containers.services.get(&application).is_some_and(|uses| uses.contains_key(&service));
        if is_user {
            self.record(
                JournalRecord::ExecutorRegistered(application, service, id, Arc::new(executor)),
                step,
            );
        }
        is_user
    }
}
