//! Users' tokens: which are in force, the keys that sign them, and who may make and end them.
//!
//! The book holds no password. A token counts while its claim is in the book, so revoking is forgetting.

use std::collections::BTreeSet;
use std::sync::Arc;

use config::{ConfigError, Configuration};
use imbl::OrdMap;
use model::calls::CreateToken;
use model::claims::{UserClaim, invalid_token};
use model::date;
use model::records::{Refusal, RefusalKind, SigningKey, Timestamp};
use model::text::shown;
use schema::{Since, VariantSince};
use serde::{Deserialize, Serialize};

use super::KeySource;

const DAY_MS: Timestamp = 86_400_000;
pub(super) const MAX_LIFETIME_MS: Timestamp = 3650 * DAY_MS;
pub(super) const MAX_PER_USER: usize = 1000;
const MAX_IN_ALL: usize = 50_000;
const MAX_NOTE_BYTES: usize = 256;

#[derive(Clone, Debug)]
pub(crate) struct TokenPolicy {
    key_lifetime_ms: Timestamp,
    /// These two are for a call that names no lifetime, as Hadoop's clients make it.
    renewal_ms: Timestamp,
    max_lifetime_ms: Timestamp,
}

impl TokenPolicy {
    pub(crate) fn read(conf: &Configuration) -> Result<Self, ConfigError> {
        let span = |key, default| match conf.number(key, default)? {
            span @ 1..=MAX_LIFETIME_MS => Ok(span),
            _ => Err(conf.invalid(key, "from 1 millisecond to ten years")),
        };
        Ok(Self {
            key_lifetime_ms: span("yarn.resourcemanager.delegation.key.update-interval", DAY_MS)?,
            renewal_ms: span("yarn.resourcemanager.delegation.token.renew-interval", DAY_MS)?,
            max_lifetime_ms: span("yarn.resourcemanager.delegation.token.max-lifetime", 7 * DAY_MS)?,
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TokenBook {
    pub(crate) live: OrdMap<u32, Arc<TokenRecord>>,
    /// The last signs. The others stay for as long as a token of theirs does.
    pub(crate) keys: OrdMap<u32, SigningKey>,
    rolled: Timestamp,
    last_id: u32,
    /// The latest founding token that was seen, revoked or not. Its user is an admin.
    pub(crate) founding: Option<Arc<TokenRecord>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TokenRecord {
    pub(crate) claim: UserClaim,
    pub(crate) expires: Timestamp,
    pub(crate) created_by: String,
    /// The token that made it, unless that was an admin's. So a thief cannot outlast a revocation.
    pub(crate) parent: Option<u32>,
    pub(crate) note: String,
    /// When its holder last signed out of the console. The proxy's tickets up to then are void.
    #[serde(with = "Since::<2>")]
    signed_out: Timestamp,
}

/// Stored in the log: add variants only at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Change {
    KeyMade(SigningKey, Timestamp),
    KeysDropped(Vec<u32>),
    Issued(Arc<TokenRecord>),
    Renewed(u32, Timestamp),
    Ended(Vec<u32>),
    SignedOut(#[serde(with = "VariantSince::<2>")] u32, Timestamp),
}

/// Who asks for a change.
pub(crate) struct Asker {
    pub(crate) user: String,
    pub(crate) is_admin: bool,
    pub(crate) token: Option<UserClaim>,
}

pub(crate) enum Target {
    Id(u32),
    AllOf(String),
    /// A token whose password the asker has shown.
    Shown(UserClaim),
}

impl Target {
    pub(crate) fn includes(&self, claim: &UserClaim) -> bool {
        match self {
            Self::Id(id) => claim.id == *id,
            Self::AllOf(user) => claim.user == *user,
            Self::Shown(shown) => claim == shown,
        }
    }
}

/// An answer, and the changes behind it.
pub(super) type Ruling<T> = Result<(T, Vec<Change>), Refusal>;

impl TokenBook {
    pub(crate) fn apply(&mut self, change: &Change) {
        match change {
            Change::KeyMade(key, at) => {
                self.keys.insert(key.id, key.clone());
                self.rolled = *at;
            }
            Change::KeysDropped(ids) => ids.iter().for_each(|id| _ = self.keys.remove(id)),
            Change::Issued(record) => {
                self.live.insert(record.claim.id, record.clone());
                self.last_id = self.last_id.max(record.claim.id);
                if record.claim.is_founding() {
                    self.founding = Some(record.clone());
                }
            }
            Change::Renewed(id, expires) => {
                if let Some(record) = self.live.get_mut(id) {
                    Arc::make_mut(record).expires = *expires;
                }
            }
            Change::SignedOut(id, at) => {
                if let Some(record) = self.live.get_mut(id) {
                    Arc::make_mut(record).signed_out = *at;
                }
            }
            Change::Ended(ids) => ids.iter().for_each(|id| _ = self.live.remove(id)),
        }
    }

    /// Whether a token is in force. A founding token that is new to the cluster is, and has no record yet.
    pub(crate) fn check(&self, claim: &UserClaim, now: Timestamp) -> Result<Option<&TokenRecord>, Refusal> {
        let record = self.live.get(&claim.id).map(Arc::as_ref).filter(|record| record.claim == *claim);
        let expires = record.map_or(claim.last_expiry, |record| record.expires);
        let is_later = |seen: &Arc<TokenRecord>| claim.issued > seen.claim.issued;
        let fault = match record {
            _ if now >= expires => format!("expired at {}", date::format(expires)),
            Some(record) => return Ok(Some(record)),
            None if !claim.is_founding() => "has been revoked, or was not renewed in time".to_owned(),
            // It would shut out every token that `heddle token recover` makes until then.
            None if claim.issued > now.saturating_add(DAY_MS) => {
                "was made on a host whose clock is ahead".to_owned()
            }
            None if self.founding.as_ref().is_none_or(is_later) => return Ok(None),
            None => "has been revoked, or replaced by a later founding token".to_owned(),
        };
        let remedy = if claim.is_founding() {
            "Make another with `heddle token recover` on a resource manager's host"
        } else {
            "An admin can make another with `heddle token create`"
        };
        Err(invalid_token(format!("token {} of {} {fault}. {remedy}", claim.id, shown(&claim.user))))
    }

    /// Takes a founding token into the book, in place of any earlier one.
    pub(super) fn enrol(&self, claim: UserClaim, now: Timestamp) -> Ruling<()> {
        if self.check(&claim, now)?.is_some() {
            return Ok(((), Vec::new()));
        }
        let (expires, created_by) = (claim.last_expiry, claim.user.clone());
        let record = TokenRecord {
            claim,
            expires,
            created_by,
            parent: None,
            note: "founding token".to_owned(),
            signed_out: 0,
        };
        Ok(((), vec![Change::Issued(Arc::new(record))]))
    }

    pub(super) fn create(
        &self,
        asker: &Asker,
        call: CreateToken,
        policy: &TokenPolicy,
        new_key: KeySource,
        now: Timestamp,
    ) -> Ruling<Arc<TokenRecord>> {
        check_request(&call)?;
        let user = call.user.unwrap_or_else(|| asker.user.clone());
        if user != asker.user && !asker.is_admin {
            return Err(denied(asker, "create a token for another user"));
        }
        let own = asker.token.as_ref().map(|claim| self.check(claim, now)).transpose()?.flatten();
        let parent = own.filter(|_| !asker.is_admin);
        let id = self.next_id(&user, now)?;

        let (lifetime, renewal) = match call.lifetime_ms {
            Some(asked) => (asked.cast_signed(), asked.cast_signed()),
            None => (policy.max_lifetime_ms, policy.renewal_ms),
        };
        let last_expiry = parent.map_or(Timestamp::MAX, |parent| parent.expires).min(now + lifetime);
        let mut changes = Vec::new();
        let mut key_id = self.keys.get_max().map_or(0, |(id, _)| *id);
        if key_id == 0 || now.saturating_sub(self.rolled) >= policy.key_lifetime_ms {
            key_id += 1;
            changes.push(Change::KeyMade(new_key(key_id), now));
        }
        let record = Arc::new(TokenRecord {
            claim: UserClaim { id, user, renewer: call.renewer, issued: now, last_expiry, key_id },
            expires: last_expiry.min(now + renewal),
            created_by: asker.user.clone(),
            parent: parent.map(|parent| parent.claim.id),
            note: call.note,
            signed_out: 0,
        });
        changes.push(Change::Issued(record.clone()));
        Ok((record, changes))
    }

    fn next_id(&self, user: &str, now: Timestamp) -> Result<u32, Refusal> {
        let held = self.live.values().filter(|record| record.claim.user == user && now < record.expires);
        let problem = if held.count() >= MAX_PER_USER {
            format!("{} has {MAX_PER_USER} tokens", shown(user))
        } else if self.live.len() >= MAX_IN_ALL {
            format!("The cluster has {MAX_IN_ALL} tokens")
        } else {
            let used_up = || Refusal::general("The cluster has used up its token ids");
            return self.last_id.checked_add(1).ok_or_else(used_up);
        };
        Err(Refusal::general(format!("{problem}, which is the limit. End some with `heddle token revoke`")))
    }

    pub(super) fn renew(
        &self,
        asker: &Asker,
        claim: &UserClaim,
        policy: &TokenPolicy,
        now: Timestamp,
    ) -> Ruling<Timestamp> {
        if claim.renewer != asker.user && !asker.is_admin {
            return Err(denied(asker, "renew a token that names another renewer, or none"));
        }
        let before = self.check(claim, now)?.map_or(claim.last_expiry, |record| record.expires);
        let expires = claim.last_expiry.min(now + policy.renewal_ms).max(before);
        Ok((expires, Vec::from_iter((expires > before).then_some(Change::Renewed(claim.id, expires)))))
    }

    /// The earliest time of issue at which a ticket of the proxy still counts for this token.
    pub(crate) fn tickets_count_from(&self, claim: &UserClaim) -> Timestamp {
        self.live.get(&claim.id).map_or(0, |record| record.signed_out.saturating_add(1))
    }

    pub(super) fn sign_out(&self, claim: &UserClaim, now: Timestamp) -> Ruling<()> {
        Ok(((), vec![Change::SignedOut(claim.id, now.max(self.tickets_count_from(claim)))]))
    }

    /// Gives the ids that it ends. A repeat ends none, and succeeds. If any of `admins` holds a token, one of
    /// them must still hold one afterwards.
    pub(super) fn revoke(
        &self,
        asker: &Asker,
        target: &Target,
        admins: &BTreeSet<String>,
        now: Timestamp,
    ) -> Ruling<Vec<u32>> {
        let is_own = match target {
            Target::Id(id) if *id > self.last_id => {
                return Err(Refusal::general(format!("There is no token {id}; see `heddle token list`")));
            }
            Target::Id(id) => self.live.get(id).is_none_or(|record| record.claim.user == asker.user),
            Target::AllOf(user) => *user == asker.user,
            Target::Shown(claim) => claim.user == asker.user || claim.renewer == asker.user,
        };
        if !is_own && !asker.is_admin {
            return Err(denied(asker, "revoke another user's token"));
        }
        // A parent comes before its children.
        let mut ended = BTreeSet::new();
        for (id, record) in &self.live {
            if target.includes(&record.claim) || record.parent.is_some_and(|parent| ended.contains(&parent)) {
                ended.insert(*id);
            }
        }
        let of_admins =
            self.live.values().filter(|record| now < record.expires && admins.contains(&record.claim.user));
        let of_admins: BTreeSet<u32> = of_admins.map(|record| record.claim.id).collect();
        if !of_admins.is_empty() && of_admins.is_subset(&ended) {
            return Err(Refusal::general(
                "That would leave no admin with a token. Make another first with `heddle token create`, or go \
                 ahead with `heddle token revoke --force`. After that, only `heddle token recover` on a resource \
                 manager's host lets an admin in",
            ));
        }
        let ended = Vec::from_iter(ended);
        Ok((ended.clone(), Vec::from_iter((!ended.is_empty()).then_some(Change::Ended(ended)))))
    }

    /// Forgets the tokens that have expired, and the keys that nothing needs.
    pub(super) fn sweep(&self, now: Timestamp) -> Vec<Change> {
        let (expired, kept): (Vec<_>, Vec<_>) = self.live.values().partition(|record| now >= record.expires);
        let expired: Vec<u32> = expired.iter().map(|record| record.claim.id).collect();
        let signing = self.keys.get_max().map(|(id, _)| *id);
        let needed: BTreeSet<u32> = kept.iter().map(|record| record.claim.key_id).chain(signing).collect();
        let unused: Vec<u32> = self.keys.keys().copied().filter(|id| !needed.contains(id)).collect();
        let ended = (!expired.is_empty()).then_some(Change::Ended(expired));
        ended.into_iter().chain((!unused.is_empty()).then_some(Change::KeysDropped(unused))).collect()
    }

    /// A restore must not undo a revocation, so a backup's tokens come back only if the admin asks to keep them.
    /// The founding token is always the present one, with which the admin is at work.
    pub(crate) fn restored_over(mut self, present: &Self, keeps_tokens: bool) -> Self {
        if !keeps_tokens {
            return present.clone();
        }
        self.live.remove(&UserClaim::FOUNDING_ID);
        self.live.extend(present.live.clone());
        Self { founding: present.founding.clone(), ..self }
    }

    pub(crate) fn has_issued_any(&self) -> bool {
        self.last_id > 0
    }

    pub(crate) fn end_all_but_founding(&mut self) {
        self.live = self
            .live
            .iter()
            .filter(|(_, record)| record.claim.is_founding())
            .map(|(id, record)| (*id, record.clone()))
            .collect();
    }
}

fn check_request(call: &CreateToken) -> Result<(), Refusal> {
    let mut names = call.user.iter().chain(Some(&call.renewer).filter(|name| !name.is_empty()));
    names.try_for_each(|name| model::text::check_user_name(name)).map_err(Refusal::general)?;
    if call.note.len() > MAX_NOTE_BYTES {
        return Err(Refusal::general(format!("A token's note may have at most {MAX_NOTE_BYTES} bytes")));
    }
    if call.lifetime_ms.is_some_and(|asked| !(1..=MAX_LIFETIME_MS.cast_unsigned()).contains(&asked)) {
        return Err(Refusal::general("A token's lifetime must be above zero, and at most ten years"));
    }
    Ok(())
}

fn denied(asker: &Asker, act: &str) -> Refusal {
    let text = format!("User {} is not an admin, and so may not {act}", shown(&asker.user));
    Refusal::new(RefusalKind::AccessControl, text)
}
