//! The accounts that containers run as. On a secure cluster, an agent that is root does all that a user asks for as that user.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use config::account::Passwd;
use model::text::shown;
use rustix::fs::{Access, AtFlags, CWD, accessat};
use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use serde::{Deserialize, Serialize};

pub(crate) const MIN_UID: &str = "heddle.nm.users.min-uid";
pub(crate) const ALLOWED: &str = "heddle.nm.users.allowed";

/// The user that a container is to run as. A helper process looks the account up, because a directory service may be
/// slow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunAs {
    pub(crate) user: Arc<str>,
    /// The lowest uid that the account may have.
    pub(crate) min_uid: u32,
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
        let uid = found.uid;
        let gid = found.gid;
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

/// A user's account. Its methods change only the calling thread, so they are for helper processes, which have one
/// thread.
#[derive(Debug)]
pub(crate) struct Account {
    name: String,
    pub(crate) uid: Uid,
    pub(crate) gid: Gid,
    groups: Vec<Gid>,
    pub(crate) home: PathBuf,
}

impl Account {
    /// Becomes this user permanently. It only makes system calls, so it is safe between vfork and exec.
    pub(crate) fn assume(&self) -> rustix::io::Result<()> {
        set_thread_groups(&self.groups)?;
        set_thread_res_gid(self.gid, self.gid, self.gid)?;
        set_thread_res_uid(self.uid, self.uid, self.uid)
    }

    fn assume_temporarily(&self) -> rustix::io::Result<()> {
        set_thread_groups(&self.groups)?;
        set_thread_res_gid(None, self.gid, None)?;
        set_thread_res_uid(None, self.uid, None)
    }

    /// Fails if the account may not pass through a folder on the way to `path`, and names that folder. Call it with the
    /// account's rights.
    pub(crate) fn check_path_to(&self, path: &Path) -> Result<()> {
        let is_denied = |folder: &&Path| {
            accessat(CWD, *folder, Access::EXEC_OK, AtFlags::EACCESS) == Err(rustix::io::Errno::ACCESS)
        };
        match path.ancestors().filter(is_denied).last().map(Path::display) {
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
    let assumed = account.assume_temporarily().map_err(io::Error::from);
    let result = assumed.with_context(|| format!("cannot act as {}", account.name)).and_then(|()| work());
    set_thread_res_uid(None, Uid::ROOT, None)?;
    set_thread_res_gid(None, Gid::ROOT, None)?;
    result
}
