//! The calls that read the leader's files again. What they read is logged, so a failover does not undo them.

use std::sync::Arc;

use config::Configuration;
use hadoop::rpc::Caller;
use model::calls::{RefreshAdmins, RefreshGroups, RefreshMaximumPriority, RefreshProxyUsers, RefreshQueues};
use model::records::Refusal;
use scheduler::Scheduler;
use scheduler::queues::{self, QueueSource};

use crate::epoch::{Leader, deposed};
use crate::machine::{Message, Step};
use crate::roster::{Change, Event, Reading};
use crate::scheduling;
use crate::service::Serve;
use crate::settings::{Settings, read_admins, read_static_groups};

pub(super) async fn read_files<T: Send + 'static>(
    leader: &Leader,
    read: impl FnOnce(&Settings) -> anyhow::Result<T> + Send + 'static,
) -> Result<T, Refusal> {
    let settings = leader.settings.clone();
    let outcome = tokio::task::spawn_blocking(move || read(&settings)).await.map_err(|_| deposed())?;
    let id = &leader.settings.own.id;
    outcome.map_err(|error| {
        Refusal::general(format!("{error:#}\nThe leader, {id}, read this. Nothing was changed."))
    })
}

pub(super) async fn refresh(leader: &Leader, change: Change) -> Result<(), Refusal> {
    leader.ask(|reply| Message::Roster(Event::Refreshed(change, reply))).await
}

/// Gives the scheduler a source whose site keys have just been read.
async fn reconfigure(
    leader: &Leader,
    source: impl FnOnce(&Scheduler) -> Arc<QueueSource> + Send + 'static,
) -> Result<(), Refusal> {
    let message = |reply| {
        let task =
            move |scheduler: &mut Scheduler, step: &mut Step| match scheduler.configure(source(scheduler)) {
                Ok(warnings) => {
                    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
                    step.send(Message::Roster(Event::Refreshed(Change::SiteRead(step.now.wall), reply)));
                }
                Err(problems) => step.reply(reply, Err(Refusal::general(queues::describe(&problems)))),
            };
        Message::Scheduler(scheduling::Event::Run(Box::new(task)))
    };
    leader.ask(message).await
}

impl Serve for RefreshQueues {
    const IS_FOR_ADMINS: bool = true;

    fn change(&self) -> Option<String> {
        Some("apply the leader's queue file".to_owned())
    }

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<(), Refusal> {
        let source = read_files(leader, Settings::read_queues).await?;
        reconfigure(leader, |_| source).await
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
        reconfigure(leader, move |scheduler| {
            Arc::new(scheduler.ledger().queue_source().cloned().unwrap_or_default().with_site_of(&site))
        })
        .await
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
        refresh(leader, Change::Admins(Reading::new(admins, (leader.settings.outside.wall_clock)()))).await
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
        refresh(leader, Change::Groups(Reading::new(groups, (leader.settings.outside.wall_clock)()))).await
    }
}

/// A caller without a token is whoever it says it is, so there are no rules for proxy users to read.
impl Serve for RefreshProxyUsers {
    const IS_FOR_ADMINS: bool = true;

    async fn serve(self, _: &Caller, _: &Leader) -> Result<(), Refusal> {
        Ok(())
    }
}
