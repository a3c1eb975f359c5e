//! The calls that read the leader's files again. What they read is logged, so a failover does not undo them.

use config::Configuration;
use hadoop::rpc::Caller;
use model::calls::{RefreshAdmins, RefreshGroups, RefreshMaximumPriority, RefreshProxyUsers, RefreshQueues};
use model::records::Refusal;
use rm_core::events::{Message, NodeRegistryEvent, SchedulerCommand};
use rm_core::records::{NodeRegistryChange, Reading};
use scheduler::queues::QueueSource;

use crate::epoch::{Leader, run_blocking};
use crate::service::Serve;
use crate::settings::{Settings, read_admins, read_static_groups};

pub(super) async fn read_files<T: Send + 'static>(
    leader: &Leader,
    read: impl FnOnce(&Settings) -> anyhow::Result<T> + Send + 'static,
) -> Result<T, Refusal> {
    let settings = leader.settings.clone();
    let outcome = run_blocking(move || read(&settings)).await?;
    let id = &leader.settings.own.id;
    outcome.map_err(|error| {
        Refusal::general(format!("{error:#}\nThe leader, {id}, read this. Nothing was changed."))
    })
}

pub(super) async fn refresh(leader: &Leader, change: NodeRegistryChange) -> Result<(), Refusal> {
    leader.ask(|reply| Message::NodeRegistry(NodeRegistryEvent::Refreshed(change, reply))).await
}

impl Serve for RefreshQueues {
    const IS_FOR_ADMINS: bool = true;

    fn change(&self) -> Option<String> {
        Some("apply the leader's queue file".to_owned())
    }

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<(), Refusal> {
        let source = read_files(leader, Settings::read_queue_file).await?;
        leader.ask(|reply| SchedulerCommand::RefreshQueues(source, reply)).await
    }
}

impl Serve for RefreshMaximumPriority {
    const IS_FOR_ADMINS: bool = true;

    fn change(&self) -> Option<String> {
        Some("apply the scheduler's keys in yarn-site.xml".to_owned())
    }

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<(), Refusal> {
        let site =
            read_files(leader, |settings| Ok(QueueSource::of(&Configuration::load_dir(&settings.dir)?)?))
                .await?;
        leader.ask(|reply| SchedulerCommand::RefreshSiteKeys(site, reply)).await
    }
}

impl Serve for RefreshAdmins {
    const IS_FOR_ADMINS: bool = true;

    fn change(&self) -> Option<String> {
        Some("apply yarn.admin.acl".to_owned())
    }

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<(), Refusal> {
        let read = |settings: &Settings| Ok(read_admins(&Configuration::load_dir(&settings.dir)?)?);
        let admins = read_files(leader, read).await?;
        refresh(leader, NodeRegistryChange::Admins(Reading::new(admins, leader.settings.now()))).await
    }
}

impl Serve for RefreshGroups {
    const IS_FOR_ADMINS: bool = true;

    fn change(&self) -> Option<String> {
        Some("look up users' groups afresh".to_owned())
    }

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<(), Refusal> {
        let read = |settings: &Settings| Ok(read_static_groups(&Configuration::load_dir(&settings.dir)?)?);
        let groups = read_files(leader, read).await?;
        refresh(leader, NodeRegistryChange::Groups(Reading::new(groups, leader.settings.now()))).await
    }
}

/// There are no rules for proxy users to read, because a caller without a token may already use any name.
impl Serve for RefreshProxyUsers {
    const IS_FOR_ADMINS: bool = true;

    async fn serve(self, _: &Caller, _: &Leader) -> Result<(), Refusal> {
        Ok(())
    }
}
