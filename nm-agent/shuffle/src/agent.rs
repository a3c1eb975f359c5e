//! What the services need from the agent that runs them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use model::records::ApplicationId;
use nm_core::{Executor, ServiceUse};

/// The services call these methods from their own threads.
pub trait Agent: Send + Sync + 'static {
    /// For each local folder, the folder in which each application has one that is named by its id. No application
    /// can change the paths to them.
    fn application_parents(&self) -> Vec<PathBuf>;

    /// Whether the disk that holds this folder has stopped answering.
    fn is_stalled(&self, folder: &Path) -> bool;

    /// Removes a folder without following links. It blocks.
    fn remove_tree(&self, folder: &Path);

    /// `None` unless the application has named the service on this node, and has not ended.
    fn service_use(&self, application: ApplicationId, service: &str) -> Option<Arc<ServiceUse>>;

    /// Completes once the registration is in the journal, if it belongs there. It gives false if the node refuses it.
    fn register(&self, registration: Registration) -> BoxFuture<'_, bool>;
}

/// One of Spark's executors, whose folders have been checked.
pub struct Registration {
    pub application: ApplicationId,
    pub service: String,
    pub id: String,
    pub executor: Executor,
}
