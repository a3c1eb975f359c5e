//! Gives the auxiliary services what they need of the node's state and folders.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use model::records::ApplicationId;
use nm_core::ServiceUse;
use shuffle::Registration;

use crate::disks::Disks;
use crate::mailbox::{AgentHandle, Request};
use crate::system::folders::applications_in;
use crate::system::trees::remove_tree;

pub(crate) struct ServiceHost {
    pub(crate) agent: AgentHandle,
    pub(crate) disks: Arc<Disks>,
}

impl shuffle::Agent for ServiceHost {
    fn application_parents(&self) -> Vec<PathBuf> {
        self.disks.local.iter().map(|disk| applications_in(&disk.folder)).collect()
    }

    fn is_stalled(&self, folder: &Path) -> bool {
        self.disks.holding(folder).is_some_and(|disk| disk.is_stalled())
    }

    fn remove_tree(&self, folder: &Path) {
        remove_tree(folder);
    }

    fn service_use(&self, application: ApplicationId, service: &str) -> Option<Arc<ServiceUse>> {
        self.agent.service_uses.borrow().get(&application)?.get(service).cloned()
    }

    fn register(&self, registration: Registration) -> BoxFuture<'_, bool> {
        Box::pin(self.agent.ask_and_commit(|reply| Request::Register(registration, reply)))
    }
}
