//! The catalog: which applications exist, their ids, the bounded history, the cluster's keys, and users' tokens.

mod keys;
mod node_news;
mod quota;
mod record;
#[cfg(test)]
mod tests;
mod tokens;
mod uploads;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use model::calls::CreateToken;
use model::claims::UserClaim;
use model::records::{ApplicationId, NodeChange, NodeId, Now, Refusal, SigningKey, Submission, Timestamp};
use node_news::NodeNews;
pub(crate) use quota::Amount;
use quota::Quotas;
pub(crate) use record::{CatalogRecord, Change, Identity};
use scheduler::Admission;
use schema::Format;
pub(crate) use tokens::{Asker, Target, TokenPolicy};
use tokens::{Ruling, TokenRecord};
pub(crate) use uploads::{Piece, UploadLimits, Uploads};

use crate::application::{self, Application, ApplicationRecord, Charter};
use crate::machine::{Address, Effect, Machine, Message, Responder, Step};
use crate::roster;
use crate::settings::Policy;
use crate::state::{ClusterState, Decision};

/// Ids are reserved in the log this many at a time. A failover skips the rest of a block.
const ID_BLOCK: i32 = 100;

/// The wall clock may be set between two key changes, so it is read again this often. Expired
/// tokens are forgotten then too.
const KEY_RECHECK: Duration = Duration::from_secs(60);

/// Makes a signing key with the given id.
pub(crate) type KeySource = fn(u32) -> SigningKey;

pub(crate) enum Event {
    NewId(Responder<ApplicationId>),
    Submit {
        submission: Box<Submission>,
        verdict: Result<Admission, Refusal>,
        reply: Responder<()>,
    },
    Upload(Piece, Arc<str>, Responder<()>),
    ApplicationEnded(ApplicationId),
    NodeChanged(NodeId, NodeChange),
    Token(TokenEvent),
    /// Some node has new keys, so masters need new NM tokens.
    NodeTokensOutdated,
    Wake,
}

pub(crate) enum TokenEvent {
    /// A founding token has been proven for the first time.
    Enrol(UserClaim, Responder<()>),
    Create(Asker, CreateToken, Responder<Arc<TokenRecord>>),
    Renew(Asker, UserClaim, Responder<Timestamp>),
    SignOut(UserClaim, Responder<()>),
    /// One of `admins` must keep a token.
    Revoke {
        asker: Asker,
        target: Target,
        admins: BTreeSet<String>,
        reply: Responder<Vec<u32>>,
    },
}

pub(crate) struct Catalog {
    record: CatalogRecord,
    policy: Arc<Policy>,
    new_key: KeySource,
    live: BTreeSet<ApplicationId>,
    ended: BTreeSet<ApplicationId>,
    last_issued: i32,
    quotas: Quotas,
    node_news: NodeNews,
}

impl Catalog {
    pub(crate) fn new(state: &ClusterState, policy: Arc<Policy>, new_key: KeySource) -> Self {
        let ended: BTreeSet<_> = state.catalog.history.iter().copied().collect();
        let live = state.applications.keys().filter(|id| !ended.contains(id)).copied().collect();
        let mut quotas = Quotas::default();
        for (_, record) in state.applications.iter().filter(|(id, _)| !ended.contains(id)) {
            quotas.inherit(&record.charter.submission, &record.charter.admission.user);
        }
        Self {
            record: state.catalog.clone(),
            policy,
            new_key,
            live,
            ended,
            last_issued: state.catalog.reserved_through,
            quotas,
            node_news: NodeNews::new(state.node_changes.count),
        }
    }

    fn decide(&mut self, change: Change, step: &mut Step) {
        self.record.apply(&change);
        step.decisions.push(Decision::Catalog(change));
    }

    fn node_changed(&mut self, node: NodeId, change: NodeChange, step: &mut Step) {
        if step.format == Format::FIRST {
            self.node_news.add_unlogged(node, change);
        } else {
            step.decisions.push(Decision::NodeChanged(node, change));
            self.node_news.logged += 1;
        }
        self.spread_node_news(step);
    }

    fn spread_node_news(&mut self, step: &mut Step) {
        while let Some(notice) = self.node_news.take(self.live.len(), step.now.elapsed) {
            for id in &self.live {
                step.send(Message::Application(*id, application::Event::NodesChanged(notice.clone())));
            }
        }
    }

    fn knows(&self, id: ApplicationId) -> bool {
        self.live.contains(&id) || self.ended.contains(&id)
    }

    fn new_id(&mut self, step: &mut Step) -> Result<ApplicationId, Refusal> {
        let timestamp = self.record.identity.as_ref().map_or(0, |identity| identity.cluster_timestamp);
        // A client may have submitted under an id that it made up.
        let id = (self.last_issued..i32::MAX)
            .map(|number| ApplicationId::new(timestamp, number + 1))
            .find(|id| !self.knows(*id) && !self.record.uploads.has(*id))
            .ok_or_else(|| Refusal::general("The cluster has used up its application ids"))?;
        self.last_issued = id.number;
        if id.number > self.record.reserved_through {
            self.decide(Change::Reserved { through: id.number.saturating_add(ID_BLOCK - 1) }, step);
        }
        Ok(id)
    }

    /// Logs and tokens name an application by its id alone, and outlast its record. So on a secure cluster
    /// an id is good once, and only after it has been issued.
    fn check_id(&self, id: ApplicationId) -> Result<(), Refusal> {
        let is_issued = self.record.is_own(id) && id.number <= self.last_issued;
        if !self.policy.is_secure || (is_issued && !self.record.is_spent(id)) {
            return Ok(());
        }
        Err(Refusal::general(format!(
            "{id} was never issued, was used before, or is too old; ask for a new id"
        )))
    }

    fn admit(&mut self, submission: Submission, admission: Admission, step: &mut Step) {
        let (id, max_attempts) = (submission.id, self.policy.attempts_allowed(submission.max_attempts));
        let charter = Arc::new(Charter { submission, admission, submitted: step.now.wall, max_attempts });
        self.live.insert(id);
        step.decisions.push(Decision::ApplicationCreated(charter.clone()));
        let application = Application::new(ApplicationRecord::new(charter), self.policy.clone())
            .after_node_changes(self.node_news.logged);
        step.effects.push(Effect::SpawnApplication(Box::new(application)));
        step.send(Message::Application(id, application::Event::Start));
    }

    fn upload(&mut self, piece: Piece, user: Arc<str>, step: &mut Step) -> Result<(), Refusal> {
        if self.knows(piece.id) {
            return Err(Refusal::general(format!(
                "{} has been submitted, and takes no more files",
                piece.id
            )));
        }
        self.check_id(piece.id)?;
        self.drop_abandoned_uploads(step);
        let change = self.record.uploads.receive(piece, user, self.policy.uploads, step.now.wall)?;
        change.into_iter().for_each(|change| self.decide(Change::Uploads(change), step));
        Ok(())
    }

    fn drop_abandoned_uploads(&mut self, step: &mut Step) {
        let abandoned = self.record.uploads.idle(step.now.wall).filter(|id| !self.live.contains(id));
        for id in abandoned.collect::<Vec<_>>() {
            self.decide(Change::Uploads(uploads::Change::Dropped(id)), step);
        }
    }

    fn archive(&mut self, id: ApplicationId, step: &mut Step) {
        self.live.remove(&id);
        self.quotas.release(id);
        self.ended.insert(id);
        self.decide(Change::Archived(id), step);
        if self.record.uploads.has(id) {
            self.decide(Change::Uploads(uploads::Change::Dropped(id)), step);
        }
        while let Some(&oldest) = self.record.history.front()
            && self.record.history.len() > self.policy.max_completed_applications
        {
            self.ended.remove(&oldest);
            self.decide(Change::OldestDropped, step);
            step.decisions.push(Decision::ApplicationForgotten(oldest));
        }
    }

    fn tend_keys(&mut self, step: &mut Step) {
        let now = step.now.wall;
        let changes = match &self.record.identity {
            None => vec![Change::Founded(Box::new(Identity::new(step.format, now, 1, self.new_key, now)))],
            Some(identity) => identity.due_key_changes(step.format, &self.policy, self.new_key, now),
        };
        let has_rolled = changes.iter().any(|change| matches!(change, Change::NodeKeysRolled(..)));
        if has_rolled || changes.iter().any(|change| matches!(change, Change::SecretNodeKeyMade(..))) {
            step.send(Message::Roster(roster::Event::NodeKeysRolled));
        }
        if has_rolled {
            self.renew_node_tokens(step);
        }
        for change in changes.into_iter().chain(self.record.tokens.sweep(now).into_iter().map(Change::Tokens))
        {
            self.decide(change, step);
        }
    }

    fn renew_node_tokens(&self, step: &mut Step) {
        for id in &self.live {
            step.send(Message::Application(*id, application::Event::NodeKeysRolled));
        }
    }

    fn on_token(&mut self, event: TokenEvent, step: &mut Step) {
        let (book, policy, now) = (&self.record.tokens, &self.policy.tokens, step.now.wall);
        match event {
            TokenEvent::Enrol(claim, reply) => self.carry_out(book.enrol(claim, now), reply, step),
            TokenEvent::SignOut(claim, reply) => self.carry_out(book.sign_out(&claim, now), reply, step),
            TokenEvent::Create(asker, call, reply) => {
                self.carry_out(book.create(&asker, call, policy, self.new_key, now), reply, step);
            }
            TokenEvent::Renew(asker, claim, reply) => {
                self.carry_out(book.renew(&asker, &claim, policy, now), reply, step);
            }
            TokenEvent::Revoke { asker, target, admins, reply } => {
                self.carry_out(book.revoke(&asker, &target, &admins, now), reply, step)
            }
        }
    }

    fn carry_out<T: Send + 'static>(&mut self, ruling: Ruling<T>, reply: Responder<T>, step: &mut Step) {
        let answer = ruling.map(|(answer, changes)| {
            changes.into_iter().for_each(|change| self.decide(Change::Tokens(change), step));
            answer
        });
        step.reply(reply, answer);
    }
}

impl Machine for Catalog {
    type Event = Event;

    fn address(&self) -> Address {
        Address::Catalog
    }

    fn addressed(&self, event: Event) -> Message {
        Message::Catalog(event)
    }

    fn on(&mut self, event: Event, step: &mut Step) {
        match event {
            Event::NewId(reply) => {
                let id = self.new_id(step);
                step.reply(reply, id);
            }
            Event::Submit { submission, reply, .. } if self.knows(submission.id) => step.reply(reply, Ok(())),
            Event::Submit { submission, verdict, reply } => {
                let result = verdict.and_then(|admission| {
                    self.check_id(submission.id)?;
                    self.record.uploads.check_submission(submission.id, &admission.user)?;
                    self.quotas.admit(&submission, &admission.user, self.policy.user_quota)?;
                    self.admit(*submission, admission, step);
                    Ok(())
                });
                step.reply(reply, result);
            }
            Event::Upload(piece, user, reply) => {
                let result = self.upload(piece, user, step);
                step.reply(reply, result);
            }
            Event::ApplicationEnded(id) => self.archive(id, step),
            Event::NodeChanged(node, change) => self.node_changed(node, change, step),
            Event::Token(event) => self.on_token(event, step),
            Event::NodeTokensOutdated => self.renew_node_tokens(step),
            Event::Wake => {
                self.tend_keys(step);
                self.drop_abandoned_uploads(step);
                self.spread_node_news(step);
            }
        }
    }

    #[cfg(test)]
    fn agrees_with(&self, state: &ClusterState) -> bool {
        let rebuilt = Self::new(state, self.policy.clone(), self.new_key);
        (&self.record, &self.live, &self.ended) == (&rebuilt.record, &rebuilt.live, &rebuilt.ended)
            && self.node_news.logged == rebuilt.node_news.logged
    }

    fn next_wake(&self, now: Now) -> Option<Duration> {
        let left = self.record.identity.as_ref()?.next_key_change(&self.policy).saturating_sub(now.wall);
        let keys = now.elapsed + Duration::from_millis(left.try_into().unwrap_or(0)).min(KEY_RECHECK);
        Some(self.node_news.next_wake().map_or(keys, |news| news.min(keys)))
    }
}
