//! Which applications may use the node's auxiliary services.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::records::{ApplicationId, ContainerClaim, Refusal, RefusalKind};
use model::text::shown;
use schema::Format;

use super::{Node, Step};
use crate::state::{Executor, JournalRecord, Secret, ServiceUse, ServiceUses};

/// The journal of an earlier format has no place for the services' secrets.
pub(super) const SERVICES_SINCE: Format = Format(2);

/// What a launch context tells one service.
#[derive(Debug, PartialEq)]
pub struct ServiceData {
    pub secret: Secret,
    /// If false, the application's secret and executors stay out of the journal, and a restart forgets them.
    pub may_be_stored: bool,
}

/// Reads the bytes that a launch context has for a service, or says what is wrong with them.
pub type ServiceDataReader = fn(&[u8]) -> Result<ServiceData, &'static str>;

/// One of the services that the node's configuration lists.
#[derive(Clone, Debug)]
pub enum ServicePolicy {
    Running(ServiceDataReader),
    /// Why the service has not started, and what to do about it.
    Unavailable(String),
}

impl Node {
    /// Tells the node the format of its journal.
    pub fn set_format(&mut self, format: Format) {
        self.format = format;
    }

    /// Reads the data for each service that a container names. It fails unless the node offers all of them.
    pub(super) fn read_service_data(
        &self,
        claim: &ContainerClaim,
        service_data: &BTreeMap<String, Vec<u8>>,
    ) -> Result<Vec<(String, ServiceData)>, Refusal> {
        let read = |(name, data): (&String, &Vec<u8>)| {
            let data = self.read_for_service(name, data).map_err(|(verdict, reason)| {
                let node = &claim.container.node;
                let message = format!("The auxService:{} {verdict} on {node}: {reason}", shown(name));
                Refusal::new(RefusalKind::InvalidAuxService, message)
            });
            Ok((name.clone(), data?))
        };
        service_data.iter().map(read).collect()
    }

    /// The error is a verdict, such as "does not exist", and its reason.
    fn read_for_service(&self, name: &str, data: &[u8]) -> Result<ServiceData, (&'static str, &str)> {
        const UNLISTED: &str = "add it to yarn.nodemanager.aux-services, or run the job without it";
        const OLD_FORMAT: &str = "the cluster's upgrade is not finished; run `heddle upgrade finish`";
        match self.policy.services.get(name) {
            None => Err(("does not exist", UNLISTED)),
            Some(ServicePolicy::Unavailable(reason)) => Err(("is not running", reason)),
            Some(_) if self.format < SERVICES_SINCE => Err(("takes no jobs yet", OLD_FORMAT)),
            Some(ServicePolicy::Running(read)) => read(data).map_err(|reason| ("refuses this job", reason)),
        }
    }

    /// Each container repeats its application's secrets, so only a new one changes anything.
    pub(super) fn keep_secrets(
        &mut self,
        id: ApplicationId,
        services: Vec<(String, ServiceData)>,
        step: &mut Step,
    ) {
        for (service, ServiceData { secret, may_be_stored }) in services {
            if !may_be_stored {
                self.unstored_services.entry(id).or_default().entry(service.clone()).or_default();
            }
            if let Some(known) = self.unstored_use(id, &service) {
                if known.secret != secret {
                    known.secret = secret;
                    known.since = step.now;
                }
                self.service_changes += 1;
            } else if self.stored_use(id, &service).is_none_or(|known| known.secret != secret) {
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
        let executor = Arc::new(executor);
        if let Some(known) = self.unstored_use(application, &service) {
            known.register(id, executor);
            self.service_changes += 1;
            return true;
        }
        let uses_service = self.stored_use(application, &service).is_some();
        if uses_service {
            self.record(JournalRecord::ExecutorRegistered(application, service, id, executor), step);
        }
        uses_service
    }

    /// What the services know about each application, whether or not it is in the journal.
    pub fn service_uses(&self) -> ServiceUses {
        let mut all = self.containers.services.clone();
        for (application, uses) in &self.unstored_services {
            all.entry(*application).or_default().extend(uses.clone());
        }
        all
    }

    /// A number that grows whenever [`Self::service_uses`] may have changed.
    pub fn service_changes(&self) -> u64 {
        self.service_changes
    }

    fn stored_use(&self, application: ApplicationId, service: &str) -> Option<&ServiceUse> {
        self.containers.services.get(&application)?.get(service).map(Arc::as_ref)
    }

    fn unstored_use(&mut self, application: ApplicationId, service: &str) -> Option<&mut ServiceUse> {
        self.unstored_services.get_mut(&application)?.get_mut(service).map(Arc::make_mut)
    }
}
