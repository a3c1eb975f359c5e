//! Registering an AM.

use std::collections::BTreeMap;
use std::time::Duration;

use hadoop::rpc::{Client, ClientOptions, Identity};
use hadoop::token::MASTER_TOKEN_KIND;
use model::calls::RegisterMaster;
use model::records::Token;

use super::Master;
use super::rpc::CALL_TIMEOUT;
use super::session::{MasterSession, SessionTiming};
use crate::cluster::{Cluster, credentials_from_env};
use crate::error::{Error, Result};
use crate::nodes::Nodes;

/// The settings with which an AM registers. Get one from [`Cluster::master`].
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

impl Cluster {
    /// Begins the registration of an AM. This is the first thing that an AM does.
    pub fn master(&self) -> MasterBuilder {
        MasterBuilder {
            cluster: self.clone(),
            address: RegisterMaster {
                host: "localhost".to_owned(),
                rpc_port: -1,
                tracking_url: String::new(),
            },
            token: None,
            racks: BTreeMap::new(),
            interval: SessionTiming::DEFAULT.interval,
            patience: Duration::MAX,
        }
    }
}

impl MasterBuilder {
    /// Sets the address at which the AM's own clients can reach it. Application reports show this address.
    pub fn address(mut self, host: impl Into<String>, port: u16) -> Self {
        self.address.host = host.into();
        self.address.rpc_port = port.into();
        self
    }

    /// Sets the URL of the AM's web page.
    pub fn tracking_url(mut self, url: impl Into<String>) -> Self {
        self.address.tracking_url = url.into();
        self
    }

    /// Sets the token of an unmanaged AM. An AM that a node has started reads its token from its token file.
    pub fn token(mut self, token: Token) -> Self {
        self.token = Some(token);
        self
    }

    /// Says which rack a host is in. Every other host is in [`DEFAULT_RACK`](crate::DEFAULT_RACK).
    pub fn rack(mut self, host: impl Into<String>, rack: impl Into<String>) -> Self {
        self.racks.insert(host.into(), rack.into());
        self
    }

    /// Sets how often the AM polls Apache YARN for events. The default is 250 ms. Heddle needs no polling,
    /// because it answers a waiting call as soon as there is an event.
    pub fn interval(mut self, interval: Duration) -> Self {
        self.interval = interval.min(Duration::from_secs(3600));
        self
    }

    /// Sets how long a call is retried while no RM answers. By default there is no limit.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    /// Registers the AM with the RM. Each attempt may register once.
    pub async fn register(self) -> Result<Master> {
        let Self { cluster, address, token, racks, interval, patience } = self;
        let token = match token {
            Some(token) => token,
            None => credentials_from_env()?.find(MASTER_TOKEN_KIND).cloned().ok_or_else(|| {
                let why = "HADOOP_TOKEN_FILE_LOCATION names no file with an AM token";
                Error::Setup(format!("{why}; was this program started by a node, as an application master?"))
            })?,
        };
        let expiry = cluster.conf.millis("yarn.am.liveness-monitor.expiry-interval-ms", 600_000)?;
        let options = ClientOptions { call_timeout: CALL_TIMEOUT, patience, ..cluster.options.clone() };
        let addresses = cluster.managers.iter().map(|manager| manager.scheduler.clone()).collect();
        let rpc = Client::new(addresses, Identity::Token(token.clone()), options);
        let timing = SessionTiming { long_poll: SessionTiming::DEFAULT.long_poll.min(expiry / 3), interval };
        let mut session = MasterSession::new(address, timing);
        session.state.table.racks = racks;
        Master::register(session, rpc, token, Nodes::new(cluster.options)).await
    }
}
