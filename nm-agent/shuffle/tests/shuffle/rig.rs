//! One node's services, with two local folders.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::net::TcpStream;
use std::os::unix::fs::{chown, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use config::Configuration;
use futures_util::future::BoxFuture;
use hadoop::security::Security;
use model::records::ApplicationId;
use nm_core::{ServicePolicy, ServiceUse};
use rustix::fs::{CWD, Mode, mkfifoat};
use shuffle::{Agent, Registration, SERVICES, Services, Settings};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

pub(crate) const APPLICATION: ApplicationId = ApplicationId { cluster_timestamp: 1, number: 1 };
pub(crate) const OTHER: ApplicationId = ApplicationId { cluster_timestamp: 1, number: 2 };

struct MockAgent {
    folder: TempDir,
    uses: Mutex<BTreeMap<(ApplicationId, String), ServiceUse>>,
}

impl Agent for MockAgent {
    fn application_parents(&self) -> Vec<PathBuf> {
        ["first", "second"].map(|name| self.folder.path().join(name)).into()
    }

    fn is_stalled(&self, _: &Path) -> bool {
        false
    }

    fn remove_tree(&self, folder: &Path) {
        let _ = fs::remove_dir_all(folder);
    }

    fn service_use(&self, application: ApplicationId, service: &str) -> Option<Arc<ServiceUse>> {
        self.uses.lock().unwrap().get(&(application, service.to_owned())).cloned().map(Arc::new)
    }

    fn register(
        &self,
        Registration { application, service, id, executor }: Registration,
    ) -> BoxFuture<'_, bool> {
        let mut uses = self.uses.lock().unwrap();
        let known =
            uses.get_mut(&(application, service)).map(|known| known.executors.insert(id, executor.into()));
        Box::pin(std::future::ready(known.is_some()))
    }
}

pub(crate) struct Rig {
    pub(crate) ports: BTreeMap<String, u16>,
    pub(crate) policies: BTreeMap<String, ServicePolicy>,
    agent: Arc<MockAgent>,
    _tasks: JoinSet<()>,
    _runtime: Runtime,
}

impl Rig {
    pub(crate) fn start(keys: &[(&str, &str)]) -> Self {
        Self::start_as(1, keys)
    }

    /// The second local folder is reached through a link.
    pub(crate) fn start_as(node_port: u16, keys: &[(&str, &str)]) -> Self {
        let folder = TempDir::new().unwrap();
        fs::create_dir(folder.path().join("real")).unwrap();
        symlink("real", folder.path().join("second")).unwrap();
        let mut conf = Configuration::default();
        conf.set(SERVICES, "mapreduce_shuffle,tez_shuffle,spark_shuffle");
        for kind in shuffle::Kind::ALL {
            conf.set(kind.port_key(), "0");
        }
        for (key, value) in keys {
            conf.set(key, value);
        }
        let settings = Settings::read(&conf, folder.path()).unwrap();
        let address = ([127, 0, 0, 1], node_port).into();
        let services = Services::open(&settings, &Security::Local, address, &BTreeMap::new());
        let (ports, policies) = (services.ports(), services.policies());
        let agent = Arc::new(MockAgent { folder, uses: Mutex::default() });
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let mut tasks = JoinSet::new();
        runtime.block_on(async { services.serve(agent.clone(), &mut tasks) }).unwrap();
        Self { ports, policies, agent, _tasks: tasks, _runtime: runtime }
    }

    /// As if a container of the application had started with this service data. Gives the service's port.
    pub(crate) fn admit(&self, application: ApplicationId, service: &str, data: &[u8]) -> u16 {
        let ServicePolicy::Running(read) = self.policies[service] else { panic!("{:?}", self.policies) };
        let known = ServiceUse { secret: read(data).unwrap().secret, ..ServiceUse::default() };
        self.agent.uses.lock().unwrap().insert((application, service.to_owned()), known);
        self.ports[service]
    }

    pub(crate) fn local_dirs(&self, application: ApplicationId) -> Vec<PathBuf> {
        self.agent.application_parents().iter().map(|parent| parent.join(application.to_string())).collect()
    }

    pub(crate) fn why_unavailable(&self, service: &str) -> &str {
        let ServicePolicy::Unavailable(reason) = &self.policies[service] else { panic!("{service} runs") };
        reason
    }
}

/// Replaces a good file in each way that must not be served, and calls `check` after each.
pub(crate) fn with_each_substitute(file: &Path, mut check: impl FnMut()) {
    let outside = TempDir::new().unwrap();
    let copy = outside.path().join(file.file_name().unwrap());
    let folder = file.parent().unwrap();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), outside.path().join(entry.file_name())).unwrap();
    }
    // Only root can make a file of another user's, as a hard link to one would be.
    if chown(file, Some(65_534), None).is_ok() {
        check();
    }
    fs::remove_file(file).unwrap();
    symlink(&copy, file).unwrap();
    check();
    fs::remove_file(file).unwrap();
    mkfifoat(CWD, file, Mode::RWXU).unwrap();
    check();
    fs::remove_dir_all(folder).unwrap();
    symlink(outside.path(), folder).unwrap();
    check();
}

#[track_caller]
pub(crate) fn assert_closed(socket: &mut TcpStream) {
    let end = socket.read(&mut [0]).map_err(|error| error.kind());
    assert!(matches!(end, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{end:?}");
}
