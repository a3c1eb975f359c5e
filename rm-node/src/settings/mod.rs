//! Everything that an RM reads from its configuration folder at start-up.

mod access;
mod founding_cutoff;
mod nodes;
pub(crate) mod peers;
mod preprocessor;
mod profiles;
mod renewal;
mod submissions;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use self::access::{
    ADMIN_ACL, AccessRules, STATIC_MAPPING, read_access_files, read_admins, read_static_groups,
};
use anyhow::{Context, Result, anyhow, bail};
use config::{self, ConfigError, Configuration, Scheme};
use founding_cutoff::FoundingCutoff;
use hadoop::kerberos::{AUTHENTICATION, Acceptor, Port};
use hadoop::rpc::Protection;
use hadoop::security::{Role, Secrets, Security, host_of};
use hadoop::token::{ClientToMasterKey, KEY_FILE, read_key_file};
use history::{History, Limits};
use model::records::{AttemptId, Manager, SigningKey, Timestamp, wall_clock};
pub(crate) use nodes::{read_host_lists, read_node_sizes};
use peers::Peers;
use profiles::Profiles;
use raft_store::{Compaction, Timing, Transport};
pub(crate) use renewal::RenewalSettings;
use rest::{Spnego, WebPort};
use rm_core::policy::Policy;
use rm_core::records::{AccessFiles, KeySource};
use rm_core::state::{ClusterState, format_of};
use scheduler::queues;
use scheduler::queues::{QueueSource, QueueTree};
use submissions::SubmissionRules;

use crate::audit::AuditLog;

const CUTOFF_FILE: &str = "founding-cutoff";
const DATA_DIR: &str = "heddle.rm.data-dir";
const PROTECTION: &str = "hadoop.rpc.protection";

pub(crate) struct Settings {
    pub(crate) dir: PathBuf,
    /// When the files were read.
    pub(crate) read_at: Timestamp,
    pub(crate) outside: Outside,
    pub(crate) own: Manager,
    pub(crate) managers: Vec<Manager>,
    pub(crate) security: Security,
    /// Present on a secure cluster. This key signs the founding token, and is mixed into the key of every other token.
    pub(crate) token_key: Option<SigningKey>,
    /// These two are present if the cluster takes Kerberos tickets: for RPC, and for the web port.
    pub(crate) kerberos: Option<Arc<Acceptor>>,
    pub(crate) spnego: Option<Spnego>,
    /// Hadoop's AMs demand tokens from their own clients if the configuration says Kerberos, even if only HDFS has it.
    pub(crate) masters_check_clients: bool,
    pub(crate) founding_cutoff: FoundingCutoff,
    /// Where to listen, in place of the host of each own address.
    pub(crate) bind_host: Option<String>,
    pub(crate) scheme: Scheme,
    pub(crate) web_port: WebPort,
    pub(crate) replication: raft_store::Config,
    pub(crate) protection: Vec<Protection>,
    pub(crate) policy: Arc<Policy>,
    /// The keys of the site files that affect queues.
    pub(crate) site: QueueSource,
    pub(crate) access_files: AccessFiles,
    pub(crate) access: AccessRules,
    pub(crate) audit: AuditLog,
    pub(crate) history: History,
    pub(crate) submissions: SubmissionRules,
    pub(crate) profiles: Profiles,
    /// Present if logs are aggregated.
    pub(crate) log_aggregation: Option<aggregation::Settings>,
    /// Present if the RMs have a Kerberos principal.
    pub(crate) renewal: Option<Arc<RenewalSettings>>,
}

/// The network, the clock and the source of random keys. A simulation supplies its own, so that its runs repeat.
pub(crate) struct Outside {
    pub(crate) transport: Arc<dyn Transport>,
    pub(crate) wall_clock: fn() -> Timestamp,
    pub(crate) new_key: KeySource,
}

impl Settings {
    pub(crate) fn load(dir: &Path, id: Option<&str>) -> Result<Self> {
        let conf = Configuration::load_dir(dir)?;
        for warning in config::ineffective_keys(&conf) {
            tracing::warn!("{warning}");
        }
        let managers = config::managers(&conf)?;
        let own = choose(&managers, id.map(str::to_owned).or(conf.text("yarn.resourcemanager.ha.id")?))?;
        let security = Security::read(&conf, dir, Role::Manager, &own.id)?;
        for manager in &managers {
            check_dialable(&security, manager)?;
        }
        let bind_host = conf.text("yarn.resourcemanager.bind-host")?;
        let transport = Arc::new(Peers { security: security.clone(), bind_host: bind_host.clone() });
        let protection = conf.text(PROTECTION)?.unwrap_or_else(|| "authentication".to_owned());
        let replication = replication(&conf, dir, &own, &managers)?;
        let mut policy = Policy::read(&conf, hadoop::security::is_enabled(&conf)?)?;
        // The replicated sizes stay in force, so a faulty file need not stop this RM.
        policy.node_sizes = match read_node_sizes(dir) {
            Ok(sizes) => sizes,
            Err(error) => {
                tracing::warn!("{error}; correct it, then run `heddle admin refresh node-sizes`");
                Default::default()
            }
        };
        let mut log_aggregation = aggregation::Settings::read(&conf, dir)?;
        if let Some(Err(problem)) = log_aggregation.as_ref().map(aggregation::Settings::check_root) {
            tracing::warn!("logs are not aggregated, and stay on their nodes: {problem}");
            log_aggregation = None;
        }
        if let Some(aggregation) = &mut log_aggregation {
            aggregation.read_login(
                &conf,
                dir,
                "yarn.resourcemanager",
                hadoop::security::host_of(&own.client),
            )?;
            if let Some(secrets) = security.secrets() {
                aggregation.prefer_keys_in(secrets);
            }
        }
        policy.aggregates_logs = log_aggregation.is_some();
        let cutoff_files = security.secrets().map_or_else(Vec::new, |secrets| {
            vec![secrets.path(CUTOFF_FILE), replication.dir.with_added_extension(CUTOFF_FILE)]
        });
        let token_key = security.secrets().map(read_token_key).transpose()?;
        let spnego =
            token_key.as_ref().map(|key| Spnego::read(&conf, dir, Port::ManagerWeb, host_of(&own.web), key));
        let kerberos = Acceptor::read(&conf, dir, Port::ManagerRpc, host_of(&own.client))?;
        Ok(Self {
            dir: dir.to_owned(),
            founding_cutoff: FoundingCutoff::new(cutoff_files),
            masters_check_clients: conf
                .text(AUTHENTICATION)?
                .is_some_and(|it| it.eq_ignore_ascii_case("kerberos")),
            read_at: wall_clock(),
            audit: AuditLog::new(&conf, dir, &replication.dir, &own.id)?,
            history: History::new(&replication.dir, Limits::read(&conf)?),
            outside: Outside { transport, wall_clock, new_key: SigningKey::generate },
            replication,
            protection: Protection::parse_list(&protection)
                .map_err(|_| conf.invalid(PROTECTION, "a list of authentication, integrity and privacy"))?,
            policy: Arc::new(policy),
            access_files: read_access_files(&conf, dir)?,
            access: AccessRules::read(&conf, dir, &security)?,
            submissions: SubmissionRules::read(&conf)?,
            renewal: kerberos.clone().map(|it| RenewalSettings::read(&conf, dir, it)).transpose()?,
            profiles: Profiles::read(&conf, dir)?,
            log_aggregation,
            site: read_site(dir, &conf)?,
            scheme: Scheme::read(&conf)?,
            web_port: WebPort::read(&conf, &security, &own.web)?,
            spnego: spnego.transpose()?.flatten(),
            token_key,
            kerberos,
            security,
            bind_host,
            own,
            managers,
        })
    }

    /// Reads the files without which an RM must not start. They are read apart from the rest because the machine on
    /// which `heddle init` checks a configuration need not have them.
    pub(crate) fn with_local_files(mut self) -> Result<Self> {
        self.access_files.hosts = read_host_lists(&Configuration::load_dir(&self.dir)?)?;
        self.founding_cutoff.load()?;
        self.access.checker.group_source().check_files()?;
        if let Some(preprocessor) = &self.submissions.preprocessor {
            preprocessor.load()?;
        }
        Ok(self)
    }

    pub(crate) fn client_to_master_key(&self, attempt: AttemptId) -> Option<ClientToMasterKey> {
        let cluster_key = self.token_key.as_ref().filter(|_| self.masters_check_clients)?;
        Some(ClientToMasterKey::derive(cluster_key, attempt))
    }

    pub(crate) fn now(&self) -> Timestamp {
        (self.outside.wall_clock)()
    }

    /// The addresses of a member. A member that was added after this RM started is looked up in the state.
    pub(crate) fn manager<'a>(&'a self, id: &str, state: &'a ClusterState) -> Option<&'a Manager> {
        self.managers.iter().find(|manager| manager.id == id).or_else(|| state.node_registry.managers.get(id))
    }

    pub(crate) async fn raise_founding_cutoff(self: &Arc<Self>, time: Timestamp) {
        let settings = self.clone();
        let _ = tokio::task::spawn_blocking(move || settings.founding_cutoff.raise(time)).await;
    }

    /// Reads the queues with which this RM would found a cluster. Without a queue file there is one open queue.
    pub(crate) fn read_queues(&self) -> Result<Arc<QueueSource>> {
        checked_queues(&Configuration::load_queues(&self.dir, None)?)
    }

    /// Reads the queues for a refresh. The file must exist, because going without it would drop every ACL and limit.
    pub(crate) fn read_queue_file(&self) -> Result<Arc<QueueSource>> {
        checked_queues(&Configuration::load_queues(&self.dir, Some(&self.dir.join(config::QUEUE_FILE)))?)
    }
}

fn checked_queues(conf: &Configuration) -> Result<Arc<QueueSource>> {
    let source = QueueSource::of(conf)?;
    QueueTree::parse(&source).map_err(|problems| anyhow!(queues::describe(&problems)))?;
    Ok(Arc::new(source))
}

fn read_token_key(secrets: &Secrets) -> Result<SigningKey> {
    read_key_file(&secrets.path(KEY_FILE)).with_context(|| {
        format!("every resource manager needs the same {KEY_FILE}, which `heddle init` made")
    })
}

/// Refuses a manager that this one must not connect to.
pub(crate) fn check_dialable(security: &Security, Manager { id, tracker, peer, .. }: &Manager) -> Result<()> {
    security.check_dialable(&format!("the resource tracker address of {id}"), tracker)?;
    Ok(security.check_dialable(&format!("the peer address of {id}"), peer)?)
}

/// Reads the cluster-wide keys, which may also be in the queue file. A faulty queue file is left out, because it must
/// not stop a manager that uses the replicated queues.
pub(crate) fn read_site(dir: &Path, conf: &Configuration) -> Result<QueueSource, ConfigError> {
    Configuration::load_queues(dir, None)
        .and_then(|all| QueueSource::of(&all))
        .or_else(|_| QueueSource::of(conf))
}

fn choose(managers: &[Manager], id: Option<String>) -> Result<Manager> {
    let ids = managers.iter().map(|manager| manager.id.as_str()).collect::<Vec<_>>().join(", ");
    match (id, managers) {
        (None, [only]) => Ok(only.clone()),
        (None, _) => bail!("say which resource manager this is with --id: one of {ids}"),
        (Some(id), _) => (managers.iter().find(|manager| manager.id == id).cloned())
            .ok_or_else(|| anyhow!("the configuration has no resource manager {id:?}; use one of {ids}")),
    }
}

fn replication(
    conf: &Configuration,
    dir: &Path,
    own: &Manager,
    managers: &[Manager],
) -> Result<raft_store::Config, ConfigError> {
    let data =
        conf.text(DATA_DIR)?.ok_or_else(|| conf.invalid(DATA_DIR, "the folder for the replicated log"))?;
    let timing = Timing::default();
    let compaction = Compaction::default();
    let time = |key, default: std::time::Duration| conf.millis(key, default.as_millis() as u64);
    Ok(raft_store::Config {
        id: own.id.clone(),
        dir: dir.join(data).join(&own.id),
        members: managers.iter().map(|manager| (manager.id.clone(), manager.peer.clone())).collect(),
        timing: Timing {
            heartbeat: time("heddle.rm.raft.heartbeat-ms", timing.heartbeat)?,
            election_min: time("heddle.rm.raft.election-min-ms", timing.election_min)?,
            election_max: time("heddle.rm.raft.election-max-ms", timing.election_max)?,
        },
        compaction: Compaction {
            after_entries: conf.number("heddle.rm.snapshot.after-entries", compaction.after_entries)?,
            keep_entries: conf.number("heddle.rm.snapshot.keep-entries", compaction.keep_entries)?,
            ..compaction
        },
        format_of,
        joining: Default::default(),
    })
}
