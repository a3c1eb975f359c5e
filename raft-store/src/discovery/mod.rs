//! Discovery, which a member with an empty data folder runs before it takes part in Raft. This file
//! asks the other members for their state and answers their questions. [`decision`] decides.

mod decision;

use std::convert::Infallible;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use schema::Format;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::decision::Discovery;
use crate::peer::client::CallError;
use crate::peer::messages::{DiscoveryReply, GREETING, PeerHello};
use crate::records::Origin;
use crate::{Config, Listener, MemberId, Socket, Transport};

const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_CALLERS: usize = 64;
const FIRST_WARNING: Duration = Duration::from_secs(3);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) async fn find_origin(
    config: &Config,
    transport: &dyn Transport,
    listener: &mut dyn Listener,
) -> Origin {
    let discovery = Discovery {
        own: config.id.clone(),
        configured: config.members.clone(),
        heard: Default::default(),
        told: Default::default(),
    };
    let (discovery, mut changes) = watch::channel(discovery);
    let others = config.members.iter().filter(|(id, _)| **id != config.id);
    let asking =
        join_all(others.map(|(id, address)| keep_asking(config, transport, id, address, &discovery)));
    let decided = async {
        let mut permissions = config.joining.permissions.subscribe();
        let mut warn_at = Instant::now() + FIRST_WARNING;
        loop {
            let decision = changes.borrow_and_update().decide(&permissions.borrow_and_update());
            let wait_reason = match decision {
                Ok(origin) => return origin,
                Err(wait_reason) => wait_reason,
            };
            let previous = config.joining.wait_reason.send_replace(Some(wait_reason.clone()));
            if previous.as_ref() != Some(&wait_reason) {
                warn_at = Instant::now() + FIRST_WARNING;
            }
            tokio::select! {
                biased;
                () = sleep_until(warn_at) => {
                    tracing::warn!("the data folder is empty, so this member waits: {wait_reason}");
                    warn_at = Instant::now() + WARNING_INTERVAL;
                }
                _ = changes.changed() => {}
                _ = permissions.changed() => {}
            }
        }
    };
    tokio::select! {
        biased;
        origin = decided => origin,
        (never, _) = async { tokio::join!(keep_answering(config, listener, &discovery), asking) } => match never {},
    }
}

async fn keep_asking(
    config: &Config,
    transport: &dyn Transport,
    id: &MemberId,
    address: &str,
    discovery: &watch::Sender<Discovery>,
) {
    let ask = async |consent| {
        let (mut sender, mut receiver) =
            daemon::channel::dial(|| transport.connect(address), GREETING, Format::FIRST).await?;
        let members = config.members.clone();
        let hello = PeerHello::Discovery { from: config.id.clone(), to: id.clone(), members, consent };
        sender.send(&hello).await?;
        receiver.receive::<Result<DiscoveryReply, String>>().await?.map_err(CallError::Refused)
    };
    loop {
        let consent = config.joining.permissions.borrow().consent.clone();
        let has_consent = consent.is_some();
        match timeout(TIMEOUT, ask(consent)).await.map_err(CallError::from).flatten() {
            Ok(reply) => discovery.send_modify(|discovery| {
                discovery.heard.insert(id.clone(), reply);
                if has_consent {
                    discovery.told.insert(id.clone());
                }
            }),
            Err(error) => {
                tracing::debug!(member = id, %error, "a member did not answer the discovery request")
            }
        }
        sleep(config.timing.heartbeat).await;
    }
}

async fn keep_answering(
    config: &Config,
    listener: &mut dyn Listener,
    discovery: &watch::Sender<Discovery>,
) -> Infallible {
    let mut callers = FuturesUnordered::new();
    loop {
        tokio::select! {
            biased;
            Some(_) = callers.next() => {}
            accepted = listener.accept(), if callers.len() < MAX_CALLERS => match accepted {
                Ok(socket) => callers.push(timeout(TIMEOUT, answer(config, socket, discovery))),
                Err(_) => sleep(config.timing.heartbeat).await,
            },
        }
    }
}

async fn answer(
    config: &Config,
    socket: Box<dyn Socket>,
    discovery: &watch::Sender<Discovery>,
) -> Result<(), CallError> {
    let (mut sender, mut receiver) =
        daemon::channel::accept(socket, GREETING, Format::FIRST..=Format::NEWEST).await?;
    match receiver.receive().await? {
        PeerHello::Discovery { from, to, members, consent }
            if to == config.id && config.members.contains_key(&from) =>
        {
            if let Some(consent) = consent {
                config.joining.consent(consent);
            }
            sender.send(&Ok::<_, String>(DiscoveryReply::Empty(config.members.clone()))).await?;
            // The caller's request shows that its folder is empty. Count that as its answer,
            // because the caller may finish its discovery before this member asks it.
            discovery.send_modify(|discovery| {
                discovery.heard.entry(from).or_insert(DiscoveryReply::Empty(members));
            });
        }
        _ => {
            let refusal = format!("{} has an empty data folder, and waits for the others", config.id);
            sender.send(&Err::<(), _>(refusal)).await?;
        }
    }
    Ok(())
}
