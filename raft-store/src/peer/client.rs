//! A connection to one member, made when it is first needed and again after any failure.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use daemon::channel::{ChannelError, Receiver, Sender};
use schema::{Format, Version};
use tokio::sync::watch;

use super::messages::{GREETING, PeerHello, PeerReply, PeerRequest};
use super::transport::Transport;
use crate::MemberId;
use crate::records::MemberIdentity;
use crate::types::Name;

/// This is short, so that a connection over a repaired link does not wait for TCP's slow retries.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    #[error(transparent)]
    Channel(#[from] ChannelError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("no answer in time")]
    TimedOut(#[from] tokio::time::error::Elapsed),
    #[error("{0}")]
    Refused(String),
}

/// Knows how to reach the other members.
#[derive(Clone)]
pub(crate) struct Dialer {
    pub(crate) transport: Arc<dyn Transport>,
    pub(crate) identity: Arc<MemberIdentity>,
    pub(crate) configured: Arc<BTreeMap<MemberId, String>>,
    /// The format of this member's data folder. A peer that does not support it could not read the log.
    pub(crate) format: watch::Receiver<Format>,
}

impl Dialer {
    /// The configuration overrides the log, so that a member can move.
    pub(crate) fn address(&self, member: &Name, logged: &str) -> String {
        self.configured.get(&member.to_string()).map_or(logged, String::as_str).to_owned()
    }

    pub(crate) fn client(&self, member: &Name, logged_address: &str) -> Client {
        Client {
            transport: self.transport.clone(),
            address: self.address(member, logged_address),
            callee: MemberIdentity {
                member: member.to_string(),
                initial_members: self.identity.initial_members.clone(),
            },
            format: self.format.clone(),
            channel: None,
        }
    }
}

pub(crate) struct Client {
    transport: Arc<dyn Transport>,
    address: String,
    callee: MemberIdentity,
    format: watch::Receiver<Format>,
    /// A call takes the channel out, so that an abandoned call cannot leave its reply for the next
    /// call. The mutex exists only because openraft requires a client to be `Sync`.
    channel: Option<tokio::sync::Mutex<(Sender, Receiver)>>,
}

impl Client {
    pub(crate) async fn call(
        &mut self,
        request: &PeerRequest,
        timeout: Duration,
    ) -> Result<PeerReply, CallError> {
        tokio::time::timeout(timeout, async {
            // A kept connection may have been closed since. Every request is safe to repeat.
            let oldest = *self.format.borrow();
            if let Some(kept) = self.channel.take().map(tokio::sync::Mutex::into_inner)
                && kept.1.format() >= oldest
                && let Ok(reply) = self.exchange(kept, request).await
            {
                return Ok(reply);
            }
            let channel = tokio::time::timeout(CONNECT_TIMEOUT, self.connect()).await??;
            self.exchange(channel, request).await
        })
        .await?
    }

    /// The version of the program that answered the last call.
    pub(crate) fn peer(&mut self) -> Option<&Version> {
        Some(self.channel.as_mut()?.get_mut().1.peer())
    }

    /// Checks that the member answers and belongs to this cluster.
    pub(crate) async fn probe(self) -> Result<(), CallError> {
        tokio::time::timeout(CONNECT_TIMEOUT, self.connect()).await?.map(drop)
    }

    async fn exchange(
        &mut self,
        mut channel: (Sender, Receiver),
        request: &PeerRequest,
    ) -> Result<PeerReply, CallError> {
        channel.0.send(request).await?;
        let reply = channel.1.receive().await?;
        self.channel = Some(channel.into());
        Ok(reply)
    }

    async fn connect(&self) -> Result<(Sender, Receiver), CallError> {
        let oldest = *self.format.borrow();
        let connect = || self.transport.connect(&self.address);
        let (mut sender, mut receiver) = daemon::channel::dial(connect, GREETING, oldest).await?;
        sender.send(&PeerHello::Call(self.callee.clone())).await?;
        receiver.receive::<Result<(), String>>().await?.map_err(CallError::Refused)?;
        Ok((sender, receiver))
    }
}
