//! The applications' delegation tokens that the leader renews and cancels.
//!
//! When each token expires is not here, because a new leader renews them all again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use model::delegation::DelegationToken;
use model::records::{ApplicationId, NodeId, Timestamp, Token};
use serde::{Deserialize, Serialize};

use super::NodeSet;

/// Names a token in this record. No number is used twice.
pub type TokenNumber = u64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RenewalRecord {
    /// A token that no application holds is waiting to be cancelled.
    pub tokens: OrdMap<TokenNumber, Arc<KeptToken>>,
    pub holders: OrdMap<ApplicationId, Arc<TokenHolder>>,
    pub(crate) last_number: TokenNumber,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeptToken {
    pub delegation: DelegationToken,
    /// Whether to cancel it once no application holds it. The first application that holds it decides, but
    /// its wish to cancel counts only once it starts.
    pub cancels_at_end: Option<bool>,
}

/// An application, for as long as it needs its tokens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TokenHolder {
    pub user: Arc<str>,
    /// The application starts once its tokens have been renewed.
    pub has_started: bool,
    pub cancels_at_end: bool,
    pub submitted: BTreeSet<TokenNumber>,
    /// The services for which the RM gets tokens as the user's proxy, each with the latest of them.
    pub new_tokens: BTreeMap<String, Option<TokenNumber>>,
    /// The nodes on which it has been given a task's container. They may ask for its new tokens.
    pub nodes: OrdSet<NodeId>,
    /// Present once the application has ended.
    pub uploads: Option<AwaitedUploads>,
}

/// The nodes that have yet to upload an application's logs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AwaitedUploads {
    pub nodes: NodeSet,
    pub since: Timestamp,
}

/// Each changes one entry. Stored in the log: add variants only at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RenewalChange {
    Token(TokenNumber, Option<Arc<KeptToken>>),
    Holder(ApplicationId, Option<Arc<TokenHolder>>),
    NodesAdded(ApplicationId, BTreeSet<NodeId>),
}

impl TokenHolder {
    pub(crate) fn tokens(&self) -> impl Iterator<Item = TokenNumber> {
        self.submitted.iter().chain(self.new_tokens.values().flatten()).copied()
    }
}

impl RenewalRecord {
    pub(crate) fn apply(&mut self, change: RenewalChange) {
        match change {
            RenewalChange::Token(number, Some(token)) => {
                self.tokens.insert(number, token);
                self.last_number = self.last_number.max(number);
            }
            RenewalChange::Token(number, None) => drop(self.tokens.remove(&number)),
            RenewalChange::Holder(id, Some(holder)) => drop(self.holders.insert(id, holder)),
            RenewalChange::Holder(id, None) => drop(self.holders.remove(&id)),
            RenewalChange::NodesAdded(id, nodes) => {
                if let Some(holder) = self.holders.get_mut(&id) {
                    Arc::make_mut(holder).nodes.extend(nodes);
                }
            }
        }
    }

    /// The record with only these holders. Their tokens are still renewed, but none is cancelled.
    pub(crate) fn never_cancelled_of(&self, ids: &BTreeSet<ApplicationId>) -> Self {
        let mut record = Self::default();
        for (id, holder) in self.holders.iter().filter(|(id, _)| ids.contains(*id)) {
            record.apply(RenewalChange::Holder(*id, Some(holder.clone())));
            for number in holder.tokens() {
                let Some(kept) = self.tokens.get(&number) else { continue };
                let kept = KeptToken { delegation: kept.delegation.clone(), cancels_at_end: Some(false) };
                record.apply(RenewalChange::Token(number, Some(Arc::new(kept))));
            }
        }
        record
    }

    /// The tokens that the RM has got for an application's nodes.
    pub fn new_tokens_of(&self, id: ApplicationId) -> Vec<Token> {
        let numbers =
            self.holders.get(&id).into_iter().flat_map(|holder| holder.new_tokens.values().flatten());
        numbers
            .filter_map(|number| self.tokens.get(number))
            .map(|kept| kept.delegation.token.clone())
            .collect()
    }
}
