//! The endpoints. Each turns bytes into calls on the service layer or messages for a node's actor.

pub(crate) mod empty_folder;
mod enrolment;
mod http;
pub(crate) mod link;
mod rpc;
mod submitters;

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::sync::Arc;

use anyhow::Result;
use empty_folder::EarlyPorts;
use hadoop::security::{Acceptor, on_host};
use tokio::task::JoinSet;

use crate::recent_history::Samples;
use crate::service::Service;
use crate::settings::{AccessRules, Settings};

pub(crate) struct Endpoints {
    rpc: Vec<TcpListener>,
    tracker: TcpListener,
    web: TcpListener,
}

fn key(settings: &Settings, name: &str) -> String {
    format!("yarn.resourcemanager.{name} of {}", settings.own.id)
}

fn listen(settings: &Settings, name: &str, address: &str) -> Result<TcpListener> {
    Ok(settings.security.listen(&key(settings, name), &on_host(settings.bind_host.as_deref(), address))?)
}

impl EarlyPorts {
    fn bind(settings: &Settings) -> Result<Self> {
        let tracker = listen(settings, "resource-tracker.address", &settings.own.tracker)?;
        Ok(Self { tracker, web: listen(settings, "webapp.address", &settings.own.web)? })
    }
}

impl Endpoints {
    pub(crate) fn bind(settings: &Settings, early: Option<EarlyPorts>) -> Result<Self> {
        let Settings { own, security, bind_host, .. } = settings;
        let mut rpc = Vec::new();
        let mut bound = BTreeSet::new();
        // Every RPC port serves every protocol, so the three may be one.
        for (name, address) in
            [("address", &own.client), ("scheduler.address", &own.scheduler), ("admin.address", &own.admin)]
        {
            if bound.insert(security.resolve(&key(settings, name), &on_host(bind_host.as_deref(), address))?)
            {
                rpc.push(listen(settings, name, address)?);
            }
        }
        let EarlyPorts { tracker, web } = early.map_or_else(|| EarlyPorts::bind(settings), Ok)?;
        Ok(Self { rpc, tracker, web })
    }

    /// Serves until the tasks are dropped.
    pub(crate) fn open(self, service: &Arc<Service>, tasks: &mut JoinSet<()>) -> Result<()> {
        if let Some(kerberos) = &service.settings.kerberos {
            kerberos.check_in_background();
        }
        for listener in self.rpc {
            tasks.spawn(rpc::serve(listener.try_into()?, service.clone()));
        }
        let tracker = Acceptor::for_daemons(self.tracker, service.settings.security.clone())?;
        tasks.spawn(link::serve(tracker, service.clone()));
        let watched = service.clone();
        tasks.spawn(async move { watched.warn_of_differences(&AccessRules::own_caller()).await });
        let samples = Arc::<Samples>::default();
        tasks.spawn(samples.clone().gather(service.clone(), AccessRules::own_caller()));
        let console = http::Console::new(&service.settings, samples);
        tasks.spawn(http::serve(self.web, service.clone(), console)?);
        Ok(())
    }
}
