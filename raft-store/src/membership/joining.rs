//! Carries out a [`Survey`]: asks the other members, and answers those that ask in turn.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use schema::Format;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::survey::{Introduction, Origin, Survey};
use crate::peer::client::CallError;
use crate::peer::messages::{GREETING, Opening};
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
    let survey = Survey {
        own: config.id.clone(),
        configured: config.members.clone(),
        heard: Default::default(),
        told: Default::default(),
    };
    let (survey, mut changes) = watch::channel(survey);
    let others = config.members.iter().filter(|(id, _)| **id != config.id);
    let asking = join_all(others.map(|(id, address)| keep_asking(config, transport, id, address, &survey)));
    let concluded = async {
        let mut permissions = config.joining.permissions.subscribe();
        let mut warn_at = Instant::now() + FIRST_WARNING;
        loop {
            let conclusion = changes.borrow_and_update().conclude(&permissions.borrow_and_update());
            let obstacle = match conclusion {
                Ok(origin) => return origin,
                Err(obstacle) => obstacle,
            };
            if config.joining.obstacle.send_replace(Some(obstacle.clone())).as_ref() != Some(&obstacle) {
                warn_at = Instant::now() + FIRST_WARNING;
            }
            tokio::select! {
                biased;
                () = sleep_until(warn_at) => {
                    tracing::warn!("the data folder is empty, so this member waits: {obstacle}");
                    warn_at = Instant::now() + WARNING_INTERVAL;
                }
                _ = changes.changed() => {}
                _ = permissions.changed() => {}
            }
        }
    };
    tokio::select! {
        biased;
        origin = concluded => origin,
        (never, _) = async { tokio::join!(keep_answering(config, listener, &survey), asking) } => match never {},
    }
}

async fn keep_asking(
    config: &Config,
    transport: &dyn Transport,
    id: &MemberId,
    address: &str,
    survey: &watch::Sender<Survey>,
) {
    let ask = async |consent| {
        let (mut sender, mut receiver) =
            daemon::channel::dial(|| transport.connect(address), GREETING, Format::FIRST).await?;
        let opening = Opening::Survey {
            from: config.id.clone(),
            to: id.clone(),
            members: config.members.clone(),
            consent,
        };
        sender.send(&opening).await?;
        receiver.receive::<Result<Introduction, String>>().await?.map_err(CallError::Refused)
    };
    loop {
        let consent = config.joining.permissions.borrow().consent.clone();
        let has_consent = consent.is_some();
        match timeout(TIMEOUT, ask(consent)).await.map_err(CallError::from).flatten() {
            Ok(introduction) => survey.send_modify(|survey| {
                survey.heard.insert(id.clone(), introduction);
                if has_consent {
                    survey.told.insert(id.clone());
                }
            }),
            Err(error) => tracing::debug!(member = id, %error, "no introduction"),
        }
        sleep(config.timing.heartbeat).await;
    }
}

async fn keep_answering(
    config: &Config,
    listener: &mut dyn Listener,
    survey: &watch::Sender<Survey>,
) -> Infallible {
    let mut callers = FuturesUnordered::new();
    loop {
        tokio::select! {
            biased;
            Some(_) = callers.next() => {}
            accepted = listener.accept(), if callers.len() < MAX_CALLERS => match accepted {
                Ok(socket) => callers.push(timeout(TIMEOUT, answer(config, socket, survey))),
                Err(_) => sleep(config.timing.heartbeat).await,
            },
        }
    }
}

async fn answer(
    config: &Config,
    socket: Box<dyn Socket>,
    survey: &watch::Sender<Survey>,
) -> Result<(), CallError> {
    let (mut sender, mut receiver) =
        daemon::channel::accept(socket, GREETING, Format::FIRST..=Format::NEWEST).await?;
    match receiver.receive().await? {
        Opening::Survey { from, to, members, consent }
            if to == config.id && config.members.contains_key(&from) =>
        {
            if let Some(consent) = consent {
                config.joining.consent(consent);
            }
            sender.send(&Ok::<_, String>(Introduction::Blank(config.members.clone()))).await?;
            // Being asked is as good as an answer, so of two members neither gets ahead of the other.
            survey.send_modify(|survey| _ = survey.heard.entry(from).or_insert(Introduction::Blank(members)));
        }
        _ => {
            sender
                .send(&Err::<(), _>(format!(
                    "{} has an empty data folder, and waits for the others",
                    config.id
                )))
                .await?
        }
    }
    Ok(())
}
