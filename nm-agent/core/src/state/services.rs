//! What an auxiliary service must know about the applications that use it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use model::records::{ApplicationId, Timestamp};
use serde::{Deserialize, Serialize};

/// An application's registrations with one service may take about this much memory. Beyond it the oldest are forgotten.
const MAX_REGISTERED_BYTES: usize = 4 << 20;
/// What a registration, or one of its folders, takes besides its text.
const OVERHEAD_BYTES: usize = 128;

/// By application, and then by the service's name.
pub type ServiceUses = BTreeMap<ApplicationId, BTreeMap<String, Arc<ServiceUse>>>;

/// One application's use of one service.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ServiceUse {
    pub secret: Secret,
    /// When the node first saw this secret. A new attempt may bring another.
    pub since: Timestamp,
    /// Spark's executors, by id.
    pub executors: BTreeMap<String, Arc<Executor>>,
}

/// What callers must know to get an application's data. It is empty if the application has set none.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Secret(pub Vec<u8>);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Secret")
    }
}

/// Where one of Spark's executors keeps its blocks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Executor {
    pub registered: Timestamp,
    pub folders: Vec<ExecutorFolder>,
    /// How many subfolders each folder has.
    pub subfolders: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExecutorFolder {
    /// One of the application's `LOCAL_DIRS`.
    pub application: PathBuf,
    /// The path from there, which the application controls.
    pub inner: PathBuf,
}

impl ServiceUse {
    pub(crate) fn register(&mut self, id: String, executor: Arc<Executor>) {
        self.executors.insert(id, executor);
        let mut total: usize = self.executors.iter().map(|(id, executor)| executor.bytes(id)).sum();
        while total > MAX_REGISTERED_BYTES {
            let oldest = self.executors.iter().min_by_key(|(_, executor)| executor.registered);
            let Some((id, executor)) = oldest else { return };
            total -= executor.bytes(id);
            let id = id.clone();
            self.executors.remove(&id);
        }
    }
}

impl Executor {
    fn bytes(&self, id: &str) -> usize {
        let of_folder = |folder: &ExecutorFolder| {
            OVERHEAD_BYTES + folder.application.as_os_str().len() + folder.inner.as_os_str().len()
        };
        OVERHEAD_BYTES + id.len() + self.folders.iter().map(of_folder).sum::<usize>()
    }
}
