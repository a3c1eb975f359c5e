//! Who may see and change what. Every door's calls are judged here.

use std::collections::BTreeSet;

use protocol::config::{ConfigError, Configuration, shown};
use protocol::records::{Refusal, RefusalKind};
use protocol::rpc::Caller;
use scheduler::User;
use scheduler::queues::Acl;

use super::groups::Groups;
use crate::application::ApplicationRecord;
use crate::epoch::Leader;

pub(crate) struct AccessRules {
    enabled: bool,
    admins: Acl,
    /// Whether lists leave out the applications that the caller may not view.
    pub(super) hides_unviewable: bool,
    groups: Groups,
}

impl AccessRules {
    pub(crate) fn read(conf: &Configuration) -> Result<Self, ConfigError> {
        let mut admins = Acl::parse(conf.untrimmed("yarn.admin.acl")?.as_deref().unwrap_or("*"));
        admins.users.insert(Self::own_user());
        Ok(Self {
            enabled: conf.flag("yarn.acl.enable", false)?,
            admins,
            hides_unviewable: conf.flag("yarn.webapp.filter-entity-list-by-user", false)?,
            groups: Groups::read(conf)?,
        })
    }

    /// The user who runs this RM, and is always an admin.
    pub(crate) fn own_user() -> String {
        let name = uzers::get_effective_username().map(|name| name.to_string_lossy().into_owned());
        name.unwrap_or_else(|| uzers::get_effective_uid().to_string())
    }

    pub(super) async fn user(&self, caller: &Caller) -> User {
        User { name: caller.user.as_str().into(), groups: self.groups.of(&caller.user).await }
    }

    /// As in Hadoop, the admin list counts even where the other ACLs are switched off.
    pub(super) async fn require_admin(&self, caller: &Caller, call: &str) -> Result<(), Refusal> {
        let user = self.user(caller).await;
        if self.admins.allows(&user.name, &user.groups) {
            return Ok(());
        }
        let text = format!(
            "User {} doesn't have permission to call '{call}'; see yarn.admin.acl",
            shown(&user.name)
        );
        Err(Refusal::new(RefusalKind::AccessControl, text))
    }
}

/// One caller's rights over a set of applications.
pub(super) struct Rights {
    pub(super) user: User,
    has_all: bool,
    administered_queues: BTreeSet<String>,
}

impl Rights {
    pub(super) async fn over<'a>(
        applications: impl IntoIterator<Item = &'a ApplicationRecord>,
        caller: &Caller,
        leader: &Leader,
    ) -> Result<Self, Refusal> {
        let rules = &leader.settings.access;
        let user = rules.user(caller).await;
        let has_all = !rules.enabled || rules.admins.allows(&user.name, &user.groups);
        let mut rights = Self { user: user.clone(), has_all, administered_queues: BTreeSet::new() };
        if has_all {
            return Ok(rights);
        }
        let of_others = applications.into_iter().filter(|record| !rights.owns(record));
        let mut queues: BTreeSet<String> = of_others.map(|record| record.queue.clone()).collect();
        if !queues.is_empty() {
            let administered = leader.with_scheduler(move |scheduler| {
                queues.retain(|queue| scheduler.may_administer(queue, &user));
                Ok(queues)
            });
            rights.administered_queues = administered.await?;
        }
        Ok(rights)
    }

    pub(super) fn owns(&self, application: &ApplicationRecord) -> bool {
        application.charter.admission.user == self.user.name
    }

    fn allows(&self, application: &ApplicationRecord, list: Option<&str>) -> bool {
        self.has_all
            || self.owns(application)
            || self.administered_queues.contains(&application.queue)
            || list.is_some_and(|list| Acl::parse(list).allows(&self.user.name, &self.user.groups))
    }

    pub(super) fn may_view(&self, application: &ApplicationRecord) -> bool {
        self.allows(application, application.charter.submission.master_launch.acls.view.as_deref())
    }

    pub(super) fn require_view(&self, application: &ApplicationRecord) -> Result<(), Refusal> {
        self.require(self.may_view(application), "does not have privilege to see", application)
    }

    pub(super) fn require_modify(&self, application: &ApplicationRecord) -> Result<(), Refusal> {
        let list = application.charter.submission.master_launch.acls.modify.as_deref();
        self.require(self.allows(application, list), "cannot perform operation MODIFY_APP on", application)
    }

    fn require(
        &self,
        is_allowed: bool,
        denial: &str,
        application: &ApplicationRecord,
    ) -> Result<(), Refusal> {
        if is_allowed {
            return Ok(());
        }
        let text = format!("User {} {denial} {}", self.user.name, application.charter.submission.id);
        Err(Refusal::new(RefusalKind::AccessControl, text))
    }
}
