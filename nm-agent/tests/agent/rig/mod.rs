//! One agent with its folders, its mock RMs, and an AM's view of it.

mod manager;

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use config::Configuration;
use hadoop::rpc::{Client, ClientOptions, Identity};
use hadoop::token::MasterTokens;
use model::calls::{
    GetContainerStatuses, LogFrame, Outcomes, StartContainers, StopContainers, UpdateContainers,
};
use model::link::NodeHello;
use model::records::{
    ApplicationId, Completion, Container, ContainerClaim, ContainerId, ContainerPhase, ContainerStatus,
    ExactCommand, ExecutionType, Keyring, LaunchContext, LocalResource, LocalResourceKind, Refusal,
    ResourceUrl, Resources, SigningKey, Token, Visibility, wall_clock,
};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

pub(crate) use self::manager::{Manager, Role};

pub(crate) const APPLICATION: ApplicationId = ApplicationId { cluster_timestamp: 1, number: 1 };
const PATIENCE: Duration = Duration::from_secs(60);
const NOBODY: u32 = 65_534;

pub(crate) struct Rig {
    pub(crate) managers: Vec<Manager>,
    pub(crate) keys: Keyring,
    pub(crate) folder: TempDir,
    is_unprivileged: bool,
    agent: Option<Child>,
    containers: AtomicI64,
}

pub(crate) async fn until<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(value) = check().await {
            return value;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

pub(crate) async fn eventually(what: &str, check: impl Fn() -> bool) {
    until(what, async || check().then_some(())).await;
}

impl Rig {
    pub(crate) async fn start(settings: &[(&str, &str)]) -> Self {
        let mut rig = Self::prepare(settings).await;
        rig.start_agent().await;
        rig
    }

    /// The agent runs as a user who is not root.
    pub(crate) async fn start_unprivileged(settings: &[(&str, &str)]) -> Self {
        let mut rig = Self::prepare(settings).await;
        rig.is_unprivileged = geteuid().is_root();
        rig.start_agent().await;
        rig
    }

    /// Of three RMs, the last leads.
    pub(crate) async fn prepare(settings: &[(&str, &str)]) -> Self {
        let folder = TempDir::new().unwrap();
        let keys = Keyring::new(SigningKey::generate(1));
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
        let mut conf = Configuration::default();
        let mut managers = Vec::new();
        for id in ["a", "b", "c"] {
            let manager = Manager::start(keys.clone()).await;
            conf.set(&format!("yarn.resourcemanager.hostname.{id}"), "127.0.0.1");
            conf.set(
                &format!("yarn.resourcemanager.resource-tracker.address.{id}"),
                &manager.address.to_string(),
            );
            managers.push(manager);
        }
        managers[2].heard().role = Role::Leader;
        let usual = [
            ("hadoop.tmp.dir", folder.path().to_str().unwrap()),
            ("yarn.nodemanager.container-monitor.interval-ms", "100"),
            ("yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage", "100"),
            ("yarn.nodemanager.local-dirs", "${hadoop.tmp.dir}/local"),
            ("yarn.nodemanager.log-dirs", "${hadoop.tmp.dir}/logs"),
            ("yarn.nodemanager.opportunistic-containers-max-queue-length", "10"),
            ("yarn.nodemanager.recovery.dir", "${hadoop.tmp.dir}/state"),
            ("yarn.nodemanager.resource.memory-mb", "4096"),
            ("yarn.nodemanager.webapp.address", "127.0.0.1:0"),
            ("yarn.resourcemanager.ha.enabled", "true"),
            ("yarn.resourcemanager.ha.rm-ids", "a,b,c"),
        ];
        for (key, value) in usual.iter().chain(settings) {
            conf.set(key, value);
        }
        fs::write(folder.path().join("yarn-site.xml"), conf.to_xml()).unwrap();
        Self { managers, keys, folder, is_unprivileged: false, agent: None, containers: AtomicI64::new(1) }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(std::env::var_os("CARGO_BIN_EXE_nm-agent").unwrap());
        if self.is_unprivileged {
            // The build folder may be closed to other users.
            let copy = self.path("nm-agent");
            if !copy.exists() {
                assert!(Command::new("cp").arg(command.get_program()).arg(&copy).status().unwrap().success());
            }
            command = Command::new(copy);
            command.uid(NOBODY).gid(NOBODY).current_dir("/").env("PATH", "/usr/bin:/bin");
        }
        command.arg("--conf").arg(self.folder.path()).stdin(Stdio::null());
        command
    }

    pub(crate) async fn start_agent(&mut self) {
        let log = File::options().create(true).append(true).open(self.path("agent.log")).unwrap();
        let pid = self.agent.insert(self.command().stderr(log).spawn().unwrap()).id();
        let has_greeted =
            |manager: &Manager| manager.heard().hellos.iter().any(|hello| hello.profile.pid == pid);
        eventually("the agent's hello", || self.managers.iter().any(has_greeted)).await;
    }

    pub(crate) async fn end_agent(&mut self, signal: Option<Signal>) -> ExitStatus {
        let agent = self.agent.as_mut().unwrap();
        if let Some(signal) = signal {
            kill_process(Pid::from_child(agent), signal).unwrap();
        }
        until("the agent to exit", async || agent.try_wait().unwrap()).await
    }

    pub(crate) fn leader(&self) -> &Manager {
        self.managers.iter().find(|manager| manager.heard().role == Role::Leader).unwrap()
    }

    pub(crate) fn hello(&self) -> NodeHello {
        let hellos = self.managers.iter().flat_map(|manager| manager.heard().hellos.clone());
        let own = hellos.filter(|hello| Some(hello.profile.pid) == self.agent.as_ref().map(Child::id));
        own.max_by_key(|hello| hello.sequence).unwrap()
    }

    pub(crate) fn client(&self, token: Token) -> Client {
        Client::new(vec![self.hello().id.to_string()], Identity::Token(token), ClientOptions::default())
    }

    pub(crate) fn master(&self) -> Client {
        self.client(self.keys.node_token(APPLICATION.attempt(1), &self.hello().id, "ada"))
    }

    pub(crate) fn grant(&self, memory_mb: i64, execution: ExecutionType) -> ContainerClaim {
        let number = self.containers.fetch_add(1, Ordering::Relaxed);
        let container = Container {
            id: APPLICATION.attempt(1).container(number),
            node: self.hello().id,
            size: Resources::new(memory_mb, 1),
            priority: 0,
            request_id: 0,
            execution,
            version: 0,
            task: Some(number as u32),
        };
        let issued = wall_clock();
        ContainerClaim {
            container,
            user: "ada".into(),
            is_master: false,
            issued,
            expires: issued + 600_000,
            log_aggregation: None,
        }
    }

    pub(crate) async fn start_with(
        &self,
        token: Token,
        context: LaunchContext,
    ) -> Result<ContainerId, Refusal> {
        only(self.master().call(&StartContainers { starts: vec![(token, context)] }).await.unwrap().outcomes)
    }

    pub(crate) async fn launch_as(&self, claim: &ContainerClaim, context: LaunchContext) -> ContainerId {
        self.start_with(self.keys.container_token(claim), context).await.unwrap()
    }

    pub(crate) async fn launch(&self, context: LaunchContext) -> ContainerId {
        self.launch_as(&self.grant(256, ExecutionType::Guaranteed), context).await
    }

    pub(crate) async fn run(&self, context: LaunchContext) -> Completion {
        self.completion(self.launch(context).await).await
    }

    /// Gives the node the claim's next version.
    pub(crate) async fn update(&self, claim: &mut ContainerClaim, change: impl FnOnce(&mut Container)) {
        claim.container.version += 1;
        change(&mut claim.container);
        self.update_with(self.keys.container_token(claim)).await.unwrap();
    }

    pub(crate) async fn update_with(&self, token: Token) -> Result<ContainerId, Refusal> {
        only(self.master().call(&UpdateContainers { tokens: vec![token] }).await.unwrap())
    }

    pub(crate) async fn stop(&self, id: ContainerId) {
        only(self.master().call(&StopContainers { ids: vec![id] }).await.unwrap()).unwrap();
    }

    pub(crate) async fn status(&self, id: ContainerId) -> Result<ContainerStatus, Refusal> {
        only(self.master().call(&GetContainerStatuses { ids: vec![id] }).await.unwrap())
    }

    pub(crate) async fn status_when(
        &self,
        id: ContainerId,
        check: impl Fn(&ContainerStatus) -> bool,
    ) -> ContainerStatus {
        let status = until("a status", async || {
            self.status(id).await.ok().filter(|status| check(status) || status.phase == ContainerPhase::Done)
        });
        let status = status.await;
        assert!(check(&status), "{status:?}");
        status
    }

    pub(crate) async fn completion(&self, id: ContainerId) -> Completion {
        until("a completion", async || self.leader().heard().completed.iter().find(|it| it.id == id).cloned())
            .await
    }

    pub(crate) fn output(&self, id: ContainerId) -> String {
        fs::read_to_string(self.path(&format!("logs/{}/{id}/stdout", id.application()))).unwrap_or_default()
    }

    /// The first numbers, such as process ids, that a container prints one a line.
    pub(crate) async fn numbers(&self, id: ContainerId, count: usize) -> Vec<i32> {
        eventually("the container's output", || self.output(id).matches('\n').count() >= count).await;
        self.output(id).lines().take(count).map(|line| line.parse().unwrap()).collect()
    }

    /// A shell command that waits until [`Self::open`] is called with the same name.
    pub(crate) fn gate(&self, name: &str) -> String {
        format!("until [ -e {} ]; do sleep 0.02; done", self.path(name).display())
    }

    pub(crate) fn open(&self, name: &str) {
        fs::write(self.path(name), "").unwrap();
    }

    /// The frames of a log stream, as they come.
    pub(crate) fn log_stream(&self, query: &str) -> tokio::sync::mpsc::Receiver<LogFrame> {
        let url = format!("http://{}/api/v1/apps/{APPLICATION}/logs?{query}", self.hello().profile.web);
        let (sender, receiver) = tokio::sync::mpsc::channel(16);
        std::thread::spawn(move || {
            let web = ureq::Agent::new_with_config(ureq::Agent::config_builder().proxy(None).build());
            let body = web.get(url).call().unwrap().into_body();
            let format = model::calls::log_stream_format(body.mime_type().unwrap()).unwrap();
            let mut body = BufReader::new(body.into_reader());
            while let Ok(Some(frame)) = model::calls::read_frame::<LogFrame>(format, &mut body) {
                let _ = sender.blocking_send(frame);
            }
        });
        receiver
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let is_running = self.agent.as_mut().is_some_and(|agent| matches!(agent.try_wait(), Ok(None)));
        if std::thread::panicking() {
            eprintln!("{}", fs::read_to_string(self.path("agent.log")).unwrap_or_default());
        }
        if let Some(agent) = self.agent.as_mut().filter(|_| is_running) {
            let _ = kill_process(Pid::from_child(agent), Signal::TERM);
            let _ = agent.wait();
        }
    }
}

fn only<T>(mut outcomes: Outcomes<T>) -> Result<T, Refusal> {
    outcomes.succeeded.pop().ok_or_else(|| outcomes.failed.pop().unwrap().1)
}

pub(crate) fn exact(arguments: &[&str]) -> LaunchContext {
    let arguments = arguments.iter().map(|argument| argument.as_bytes().to_vec()).collect();
    LaunchContext {
        exact: Some(ExactCommand { arguments, environment: Vec::new() }),
        ..LaunchContext::default()
    }
}

pub(crate) fn shell(script: &str) -> LaunchContext {
    exact(&["bash", "-c", script])
}

pub(crate) fn with(mut context: LaunchContext, name: &str, resource: LocalResource) -> LaunchContext {
    context.resources.insert(name.to_owned(), resource);
    context
}

pub(crate) fn local(path: &Path, kind: LocalResourceKind) -> LocalResource {
    let file = fs::metadata(path).unwrap();
    LocalResource {
        url: ResourceUrl {
            scheme: "file".to_owned(),
            path: path.to_str().unwrap().to_owned(),
            ..ResourceUrl::default()
        },
        kind,
        visibility: Visibility::Private,
        size: 0,
        modified: file.mtime() * 1000 + file.mtime_nsec() / 1_000_000,
        pattern: None,
    }
}

pub(crate) fn is_alive(pid: i32) -> bool {
    let status = File::open(format!("/proc/{pid}/status")).map(|file| BufReader::new(file).lines());
    status.is_ok_and(|lines| {
        lines.map_while(Result::ok).any(|line| line.starts_with("State:") && !line.contains('Z'))
    })
}

#[track_caller]
pub(crate) fn assert_ended(completion: &Completion, exit: i32, phrases: &[&str]) {
    let has_phrases = phrases.iter().all(|phrase| completion.diagnostics.contains(phrase));
    assert!(completion.exit.0 == exit && has_phrases, "expected {exit} and {phrases:?}, got {completion:?}");
}
