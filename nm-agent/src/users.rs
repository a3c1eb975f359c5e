//! Whom containers run as. On a secure cluster, an agent that is root does all that a user asks for as that user.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use config::account::Passwd;
use config::{ConfigError, Configuration};
use hadoop::security::Security;
use model::text::shown;
use rustix::fs::{Access, AtFlags, CWD, accessat};
use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use serde::{Deserialize, Serialize};

const MIN_UID: &str = "heddle.nm.users.min-uid";
const ALLOWED: &str = "heddle.nm.users.allowed";

#[derive(Clone, Debug)]
pub(crate) enum Users {
    /// Every container runs as the agent's own user.
    Shared,
    /// The same, though the cluster is secure, since the agent is not root.
    Unprotected,
    Separate {
        min_uid: u32,
        allowed: Vec<String>,
    },
}

impl Users {
    pub(crate) fn read(conf: &Configuration, security: &Security) -> Result<Self, ConfigError> {
        let (min_uid, allowed) = (conf.number(MIN_UID, 1000)?, conf.list(ALLOWED)?);
        Ok(match (security.is_secure(), geteuid().is_root()) {
            (false, _) => Self::Shared,
            (true, false) => Self::Unprotected,
            (true, true) => Self::Separate { min_uid, allowed },
        })
    }

    pub(crate) fn are_separate(&self) -> bool {
        matches!(self, Self::Separate { .. })
    }

    /// `None` if the user's containers run as the agent does.
    pub(crate) fn run_as(&self, user: &Arc<str>) -> Option<RunAs> {
        let Self::Separate { min_uid, allowed } = self else { return None };
        let is_listed = allowed.iter().any(|name| **name == **user);
        Some(RunAs { user: user.clone(), min_uid: if is_listed { 0 } else { (*min_uid).max(1) } })
    }

    /// Logs what a secure cluster can expect of this node, and gives it in a few words for the node's profile.
    pub(crate) fn announce(&self) -> &'static str {
        match self {
            Self::Shared => "",
            Self::Separate { .. } => {
                tracing::info!("each container runs as the user who submitted it");
                "; containers run as their users"
            }
            Self::Unprotected => {
                "; it runs only the containers of its own user and of trusted ones, since the agent is not root"
            }
        }
    }
}

/// A helper process looks the account up, since a directory service may be slow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunAs {
    user: Arc<str>,
    min_uid: u32,
}

impl RunAs {
    pub(crate) fn account(&self) -> Result<Account> {
        let name = shown(&self.user);
        let failed = || {
            format!(
                "this node cannot look up the user {name}; check its directory service and /etc/nsswitch.conf"
            )
        };
        let Some(found) = Passwd::by_name(&self.user).with_context(failed)? else {
            bail!(
                "the user {name} has no account on this node. A secure cluster runs containers as the user who \
                 submitted them, so add the account on every node"
            );
        };
        let (uid, gid) = (found.uid, found.gid);
        ensure!(
            uid >= self.min_uid,
            "{name} is a system account (uid {uid}), and containers run only from uid {} up ({MIN_UID}). Submit as \
             an ordinary user, or list the account in {ALLOWED}",
            self.min_uid
        );
        let groups = found.group_ids().with_context(|| format!("cannot list the groups of {name}"))?;
        // To the kernel this id means "no change".
        ensure!(![uid, gid].iter().chain(&groups).any(|&id| id == u32::MAX), "{name} has an invalid id");
        let groups = groups.into_iter().map(Gid::from_raw).collect();
        Ok(Account { name, uid: Uid::from_raw(uid), gid: Gid::from_raw(gid), groups, home: found.home })
    }
}

/// Its methods change the calling thread alone, so they are for helpers, which have one.
#[derive(Debug)]
pub(crate) struct Account {
    name: String,
    pub(crate) uid: Uid,
    pub(crate) gid: Gid,
    groups: Vec<Gid>,
    pub(crate) home: PathBuf,
}

impl Account {
    /// For good. It only makes system calls.
    pub(crate) fn assume(&self) -> rustix::io::Result<()> {
        set_thread_groups(&self.groups)?;
        set_thread_res_gid(self.gid, self.gid, self.gid)?;
        set_thread_res_uid(self.uid, self.uid, self.uid)
    }

    fn lend(&self) -> rustix::io::Result<()> {
        set_thread_groups(&self.groups)?;
        set_thread_res_gid(None, self.gid, None)?;
        set_thread_res_uid(None, self.uid, None)
    }

    /// With the account's rights: says which folder on the way to `path` shuts it out.
    pub(crate) fn check_way_to(&self, path: &Path) -> Result<()> {
        let is_shut = |folder: &&Path| {
            accessat(CWD, *folder, Access::EXEC_OK, AtFlags::EACCESS) == Err(rustix::io::Errno::ACCESS)
        };
        match path.ancestors().filter(is_shut).last().map(Path::display) {
            Some(folder) => bail!(
                "the user {} may not pass through {folder} on the way to the node's folders; run `chmod o+x {folder}`",
                self.name
            ),
            None => Ok(()),
        }
    }
}

/// Does `work` with the account's rights, if there is one, so that its links lead nowhere that it could not go.
/// The real and saved ids stay root's, so the user can neither signal nor trace this process meanwhile.
pub(crate) fn acting_as<T>(account: Option<&Account>, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let Some(account) = account else { return work() };
    let lent = account.lend().map_err(io::Error::from);
    let result = lent.with_context(|| format!("cannot act as {}", account.name)).and_then(|()| work());
    set_thread_res_uid(None, Uid::ROOT, None)?;
    set_thread_res_gid(None, Gid::ROOT, None)?;
    result
}
