//! Connects a member with an empty folder to the program that starts it. The program passes in the
//! operator's decisions, and the member reports what it waits for.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::MemberId;
use crate::config::names;

/// The operator's consent to recover the cluster, although acknowledged entries may be lost. The
/// application chooses the bytes. Every member stores them before the cluster can elect a leader.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecoveryConsent(pub Bytes);

/// Why a member with an empty folder takes no part yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WaitReason {
    /// Other members must answer, or their configuration must be corrected. The text names them.
    Members(String),
    /// A majority of the data folders is empty, so the cluster can continue only with a [`RecoveryConsent`].
    FoldersLost(LostFolders),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LostFolders {
    pub empty: Vec<MemberId>,
    /// The voters that still have a log, each with the index of its last entry.
    pub survivors: BTreeMap<MemberId, u64>,
}

impl fmt::Display for WaitReason {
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
pub(crate) struct Permissions {
    pub(crate) may_bootstrap: bool,
    pub(crate) consent: Option<RecoveryConsent>,
}

/// Shared by a member with an empty folder and the program that starts it.
#[derive(Clone, Debug)]
pub struct Joining {
    pub(crate) permissions: watch::Sender<Permissions>,
    pub(crate) wait_reason: watch::Sender<Option<WaitReason>>,
}

impl Default for Joining {
    fn default() -> Self {
        let permissions = watch::Sender::new(Permissions { may_bootstrap: true, consent: None });
        Self { permissions, wait_reason: watch::Sender::new(None) }
    }
}

impl Joining {
    /// Sets whether members whose folders are all empty may start a new cluster without consent.
    /// The default is true.
    pub fn allow_bootstrap(&self, may_bootstrap: bool) {
        self.permissions.send_modify(|permissions| permissions.may_bootstrap = may_bootstrap);
    }

    /// Gives the consent to this member, which passes it on to the others. Only the first consent counts.
    pub fn consent(&self, consent: RecoveryConsent) {
        self.permissions.send_modify(|permissions| {
            permissions.consent.get_or_insert(consent);
        });
    }

    /// What the member waits for. Stays `None` for a member whose folder is not empty.
    pub fn wait_reason(&self) -> watch::Receiver<Option<WaitReason>> {
        self.wait_reason.subscribe()
    }
}
