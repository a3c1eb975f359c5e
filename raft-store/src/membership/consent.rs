//! How the operator's word reaches a member with an empty folder, and how that member says what it waits for.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::MemberId;
use crate::config::names;

/// The operator's consent to go on although acknowledged entries may be lost. The bytes are the application's.
/// Every member stores them before the cluster can elect a leader.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Consent(pub Bytes);

/// Why a member with an empty folder takes no part yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// Other members must answer, or be put right. The text says which.
    Members(String),
    /// A majority of the folders is empty, and only a [`Consent`] lets the cluster go on.
    FoldersLost(Loss),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    pub empty: Vec<MemberId>,
    /// The voters that still have a log, each with the index of its last entry.
    pub survivors: BTreeMap<MemberId, u64>,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Members(text) => f.write_str(text),
            Self::FoldersLost(loss) => {
                write!(f, "a majority of the data folders is empty ({})", names(&loss.empty))
            }
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Permissions {
    pub(super) may_found: bool,
    pub(super) consent: Option<Consent>,
}

/// Shared by a member with an empty folder and the program that starts it.
#[derive(Clone, Debug)]
pub struct Joining {
    pub(super) permissions: watch::Sender<Permissions>,
    pub(super) obstacle: watch::Sender<Option<Obstacle>>,
}

impl Default for Joining {
    fn default() -> Self {
        let permissions = watch::Sender::new(Permissions { may_found: true, consent: None });
        Self { permissions, obstacle: watch::Sender::new(None) }
    }
}

impl Joining {
    /// Whether members whose folders are all empty may found a cluster without consent. At first they may.
    pub fn allow_founding(&self, may_found: bool) {
        self.permissions.send_modify(|permissions| permissions.may_found = may_found);
    }

    /// The member passes it on to the others. Only the first consent counts.
    pub fn consent(&self, consent: Consent) {
        self.permissions.send_modify(|permissions| _ = permissions.consent.get_or_insert(consent));
    }

    /// Stays `None` for a member whose folder is not empty.
    pub fn obstacle(&self) -> watch::Receiver<Option<Obstacle>> {
        self.obstacle.subscribe()
    }
}
