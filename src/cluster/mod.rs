//! Finds the cluster that the user means, and talks to it.

pub(crate) mod http;
mod lines;
mod recovery;
mod survey;
mod tickets;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{env, fmt};

use anyhow::{Context, Result, bail, ensure};
use config::{Configuration, Scheme, YARN_SITE, managers};
use hadoop::rpc::{CallError, Identity, Method};
use hadoop::security::{AUTHORITY_FILE, ENABLED, Role, Trust};
use hadoop::user::TOKEN_FILE_VARIABLE;
use model::records::{ApplicationId, Manager};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub(crate) use survey::Survey;
use tokio::sync::OnceCell;

use self::http::{Failure, Target, Web};
use self::lines::Lines;
use self::tickets::LogTickets;

/// How long a request waits for a leader, as long as enough managers answer to elect one.
const ELECTION_PATIENCE: Duration = Duration::from_secs(15);
/// Each try costs every manager a handshake, which takes time from the election. So the pauses grow.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// No leader answered. Unlike a refusal, this may pass.
#[derive(Debug)]
pub(crate) struct Unavailable(String);

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unavailable {}

/// A cluster's addresses, and the user who calls it. Nothing is contacted before the first request.
#[derive(Clone)]
pub(crate) struct Cluster {
    /// The configuration folder.
    pub(crate) dir: PathBuf,
    pub(crate) managers: Vec<Manager>,
    pub(crate) web: Web,
    lines: Arc<OnceCell<Lines>>,
    tickets: Arc<Mutex<BTreeMap<ApplicationId, Arc<LogTickets>>>>,
}

impl Cluster {
    /// The cluster that `--conf` or the environment names, else the local one in the default folder.
    pub(crate) fn find(conf: Option<&Path>) -> Result<Self> {
        if let Some((source, dir)) = named_folder(conf) {
            // A bad token is no fault of the folder's.
            hadoop::user::tokens().map_err(anyhow::Error::msg)?;
            return Self::open(&dir).with_context(|| format!("cannot use the folder that {source} names"));
        }
        let dir = default_folder()?.join("conf");
        let is_there = dir.join(YARN_SITE).exists();
        if !holds_token()? {
            ensure!(
                is_there,
                "there is no cluster: start a local one with `heddle up`, or name one with --conf DIR"
            );
            return Self::open(&dir);
        }
        let problem = if is_there {
            let local = Self::open(&dir)?;
            if matches!(local.web.identity, Identity::Token(_)) {
                return Ok(local);
            }
            format!("the token is not for the local cluster in {}", dir.display())
        } else {
            format!("there is no local cluster in {}", dir.display())
        };
        bail!(
            "you hold a token, but no configuration folder says where its cluster is, and {problem}\n\
             Name the cluster's `conf` folder in HADOOP_CONF_DIR or YARN_CONF_DIR, or with --conf DIR. To work on \
             this machine alone, unset {TOKEN_FILE_VARIABLE} and HADOOP_TOKEN."
        )
    }

    /// Like [`find`](Self::find), but `None` if the user names no cluster, holds no token for one, and the
    /// default one does not run.
    pub(crate) async fn running(conf: Option<&Path>) -> Result<Option<Self>> {
        if named_folder(conf).is_some() || holds_token()? {
            let cluster = Self::find(conf)?;
            cluster.check_is_heddle().await?;
            return Ok(Some(cluster));
        }
        if !default_folder().is_ok_and(|dir| dir.join("conf").join(YARN_SITE).exists()) {
            return Ok(None);
        }
        let cluster = Self::find(conf)?;
        let answers = Survey::take(&cluster).await.answering().count();
        Ok((answers > 0).then_some(cluster))
    }

    pub(crate) fn open(dir: &Path) -> Result<Self> {
        let identity = hadoop::user::identity(&Configuration::load_dir(dir)?).map_err(anyhow::Error::msg)?;
        Self::open_as(dir, identity)
    }

    pub(crate) fn open_as(dir: &Path, identity: Identity) -> Result<Self> {
        let conf = Configuration::load_dir(dir)?;
        let (managers, scheme) = (managers(&conf)?, Scheme::read(&conf)?);
        if scheme == Scheme::Https && !conf.contains(ENABLED) && !dir.join(AUTHORITY_FILE).exists() {
            bail!(survey::not_heddle(dir, &format!("it serves HTTPS, but has no {AUTHORITY_FILE}")));
        }
        let trust = (scheme == Scheme::Https).then(|| Trust::load(dir)).transpose()?;
        Ok(Self {
            dir: std::path::absolute(dir)?,
            managers,
            web: Web { scheme, trust, identity },
            lines: Arc::default(),
            tickets: Arc::default(),
        })
    }

    pub(crate) async fn check_is_heddle(&self) -> Result<()> {
        survey::check_is_heddle(self).await.map_err(anyhow::Error::msg)
    }

    /// Has later requests go to the leader first, if there is one.
    pub(crate) async fn turn_to_leader(&mut self) {
        let survey = Survey::take(self).await;
        let leads = |manager: &Manager| survey.leader().is_some_and(|leader| leader.id == manager.id);
        let lines = Lines::beginning_with(self, self.managers.iter().position(leads).unwrap_or(0));
        self.lines = Arc::new(lines.into());
    }

    async fn lines(&self) -> &Lines {
        self.lines.get_or_init(|| Lines::choose(self)).await
    }

    /// Makes a Hadoop RPC call. The error is a `Refusal` or [`Unavailable`].
    pub(crate) async fn call<M: Method>(&self, request: &M) -> Result<M::Reply> {
        let client = self.lines().await.client(M::PROTOCOL);
        let started = Instant::now();
        loop {
            match client.call(request).await {
                Ok(reply) => return Ok(reply),
                Err(CallError::Refused(refusal)) => return Err(refusal.into()),
                Err(CallError::Unreachable(fault)) => self.pause_or_give_up(started, &fault).await?,
            }
        }
    }

    /// `path` on the node whose web port is `node_web`, for reading the logs of this application.
    pub(crate) fn log_target(&self, id: ApplicationId, node_web: &str, path: &str) -> Target {
        let new_source = || {
            let managers: Vec<&Manager> = match self.lines.get() {
                Some(lines) => lines.web_order(&self.managers).map(|(_, manager)| manager).collect(),
                None => self.managers.iter().collect(),
            };
            let route = format!("/api/v1/apps/{id}/log-ticket");
            let targets =
                managers.into_iter().map(|manager| self.web.target(Role::Manager, &manager.web, &route));
            Arc::new(LogTickets::new(targets.collect()))
        };
        let mut tickets = self.tickets.lock().unwrap_or_else(PoisonError::into_inner);
        self.web
            .target(Role::Node, node_web, path)
            .showing(tickets.entry(id).or_insert_with(new_source).clone())
    }

    /// What a manager says of where its files differ from the access rules in force. One that cannot say has none.
    pub(crate) async fn differences(&self, manager: &Manager) -> Vec<String> {
        let target = self.web.target(Role::Manager, &manager.web, "/api/v1/differences");
        http::json("GET", target, None, http::CONNECT_TIMEOUT).await.unwrap_or_default()
    }

    /// Reads a JSON route, such as `/api/v1/apps/ID/why`, from the first manager that can serve it.
    pub(crate) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.request("GET", path, None::<&()>).await
    }

    /// Any JSON request. It is sent again if its reply is lost, so a repeat must be harmless.
    pub(crate) async fn request<T: DeserializeOwned>(
        &self,
        method: &'static str,
        path: &str,
        body: Option<&impl Serialize>,
    ) -> Result<T> {
        let body = body.map(serde_json::to_vec).transpose()?;
        let reply = self.exchange(method, path, body, REQUEST_TIMEOUT).await?;
        let parsed = serde_json::from_slice(&reply);
        if parsed.is_err() {
            self.check_is_heddle().await?;
        }
        parsed.context("the reply is not what Heddle sends")
    }

    /// Like [`request`](Self::request), in bytes.
    pub(crate) async fn exchange(
        &self,
        method: &'static str,
        path: &str,
        body: Option<Vec<u8>>,
        timeout: Duration,
    ) -> Result<Vec<u8>> {
        self.send(method, path, body, timeout, None).await
    }

    /// For a request that must not take effect twice. If its reply is lost, the error says how to `check` on it.
    pub(crate) async fn exchange_once(
        &self,
        method: &'static str,
        path: &str,
        body: Option<Vec<u8>>,
        timeout: Duration,
        check: &str,
    ) -> Result<Vec<u8>> {
        self.send(method, path, body, timeout, Some(check)).await
    }

    async fn send(
        &self,
        method: &'static str,
        path: &str,
        body: Option<Vec<u8>>,
        timeout: Duration,
        check: Option<&str>,
    ) -> Result<Vec<u8>> {
        let (lines, started) = (self.lines().await, Instant::now());
        loop {
            let mut faults = Vec::new();
            for (index, Manager { web, .. }) in lines.web_order(&self.managers) {
                let target = self.web.target(Role::Manager, web, path);
                match http::bytes(method, target, body.clone(), timeout).await {
                    Ok(reply) => {
                        lines.note_web_answer(index);
                        return Ok(reply);
                    }
                    Err(Failure::Refused(refusal)) => {
                        self.check_is_heddle().await?;
                        return Err(refusal.into());
                    }
                    Err(Failure::NoReply(fault)) if let Some(check) = check => {
                        bail!(
                            "the reply from {web} was lost ({fault}), so this may or may not have taken effect. {check}"
                        )
                    }
                    Err(Failure::NoAnswer(fault) | Failure::NoReply(fault) | Failure::Tls(fault)) => {
                        faults.push(format!("{web}: {fault}"))
                    }
                }
            }
            self.pause_or_give_up(started, &faults.join("; ")).await?;
        }
    }

    async fn pause_or_give_up(&self, started: Instant, fault: &str) -> Result<(), Unavailable> {
        let survey = Survey::take(self).await;
        if survey.has_majority() && started.elapsed() < ELECTION_PATIENCE {
            tokio::time::sleep(SHORTEST_PAUSE.max(started.elapsed() / 8)).await;
            return Ok(());
        }
        Err(Unavailable(survey.problem(self).unwrap_or_else(|| fault.to_owned())))
    }
}

fn holds_token() -> Result<bool> {
    Ok(!hadoop::user::tokens().map_err(anyhow::Error::msg)?.is_empty())
}

/// The configuration folder that the user named, and what names it.
pub(crate) fn named_folder(conf: Option<&Path>) -> Option<(&'static str, PathBuf)> {
    let from_variable = |name| Some((name, path_in(name)?));
    conf.map(|dir| ("--conf", dir.to_owned()))
        .or_else(|| from_variable("YARN_CONF_DIR"))
        .or_else(|| from_variable("HADOOP_CONF_DIR"))
}

/// Where Heddle keeps the user's own files.
pub(crate) fn state_home() -> Option<PathBuf> {
    let base = path_in("XDG_STATE_HOME").filter(|path| path.is_absolute());
    Some(base.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("heddle"))
}

/// The folder of the local cluster, when `--dir` names no other.
pub(crate) fn default_folder() -> Result<PathBuf> {
    Ok(state_home().context("HOME is not set; set it, or name the cluster's folder")?.join("cluster"))
}

fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}
