//! Registering an AM.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use hadoop::rpc::{Client, ClientOptions, Identity};
use hadoop::token::MASTER_TOKEN_KIND;
use model::calls::RegisterMaster;
use model::records::{Resources, Token};

use super::Master;
use super::allocate_state::AllocateState;
use crate::cluster::credentials_from_env;
use crate::{Cluster, Container, Error, Nodes, Result};

const LONGEST_HOLD: Duration = Duration::from_secs(3);
/// Well above the longest hold. It is also how long a frozen RM can delay the AM.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);

/// How an AM presents itself. Get one from [`Cluster::master`].
#[derive(Debug)]
#[must_use]
pub struct MasterBuilder {
    cluster: Cluster,
    address: RegisterMaster,
    token: Option<Token>,
    racks: BTreeMap<String, String>,
    interval: Duration,
    patience: Duration,
}

impl MasterBuilder {
    pub(crate) fn new(cluster: Cluster) -> Self {
        Self {
            cluster,
            address: RegisterMaster {
                host: "localhost".to_owned(),
                rpc_port: -1,
                tracking_url: String::new(),
            },
            token: None,
            racks: BTreeMap::new(),
            interval: Duration::from_millis(250),
            patience: Duration::MAX,
        }
    }

    /// Where the AM's own clients can reach it. Application reports show this.
    pub fn address(mut self, host: impl Into<String>, port: u16) -> Self {
        (self.address.host, self.address.rpc_port) = (host.into(), port.into());
        self
    }

    /// The AM's web page.
    pub fn tracking_url(mut self, url: impl Into<String>) -> Self {
        self.address.tracking_url = url.into();
        self
    }

    /// The token of an unmanaged AM. An AM that the cluster started finds its own.
    pub fn token(mut self, token: Token) -> Self {
        self.token = Some(token);
        self
    }

    /// Says which rack a host is in. All others are in [`DEFAULT_RACK`](crate::DEFAULT_RACK).
    pub fn rack(mut self, host: impl Into<String>, rack: impl Into<String>) -> Self {
        self.racks.insert(host.into(), rack.into());
        self
    }

    /// How often to ask Apache YARN for news: every 250 ms by default. Heddle tells at once.
    pub fn interval(mut self, interval: Duration) -> Self {
        self.interval = interval.min(Duration::from_secs(3600));
        self
    }

    /// How long to go on trying while no RM answers. By default, for ever.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    /// Registers with the RM, which an attempt may do once.
    pub async fn register(self) -> Result<Master> {
        let Self { cluster, address, token, racks, interval, patience } = self;
        let token = match token {
            Some(token) => token,
            None => credentials_from_env()?.find(MASTER_TOKEN_KIND).cloned().ok_or_else(|| {
                let why = "HADOOP_TOKEN_FILE_LOCATION names no file with an AM token";
                Error::Setup(format!("{why}; was this program started by a node, as an application master?"))
            })?,
        };
        let expiry = cluster.conf().millis("yarn.am.liveness-monitor.expiry-interval-ms", 600_000)?;
        let options = ClientOptions { call_timeout: CALL_TIMEOUT, patience, ..cluster.options().clone() };
        let rpc = Client::new(cluster.scheduler_addresses(), Identity::Token(token.clone()), options);
        let registration = rpc.call(&address).await?;
        let nodes = Nodes::new(cluster.options().clone());
        nodes.keep_tokens(registration.node_tokens);
        let mut ledger = AllocateState::default();
        ledger.tracking_url.clone_from(&address.tracking_url);
        (ledger.table.profiles, ledger.table.racks) = (registration.profiles, racks);
        Ok(Master {
            rpc,
            token,
            nodes,
            address,
            ledger,
            events: VecDeque::new(),
            call: None,
            is_held: None,
            may_be_replayed: false,
            was_displaced: false,
            long_poll_ms: (LONGEST_HOLD.min(expiry / 3).as_millis() as u32).max(1),
            interval,
            pause: Box::pin(tokio::time::sleep(Duration::ZERO)),
            queue: registration.queue,
            maximum_allocation: registration.maximum_allocation,
            survivors: registration.survivors.into_iter().map(Container).collect(),
            task_history: registration.tasks,
            headroom: Resources::ZERO,
            cluster_nodes: 0,
        })
    }
}
