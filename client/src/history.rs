//! Reads the history: lists of applications and tasks, page by page, and usage.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use am_client::job::control::{Listing, RunningTask, TaskOrder};
use anyhow::{Result, bail};
use model::calls::{GetApplications, ManagerStatus};
use model::history::{
    ApplicationPage, FindApplications, Grouping, Searchable, TaskPage, TaskRow, UsageByGroup, is_queue_named,
};
use model::records::{ApplicationId, ApplicationReport, Refusal, TaskState, Timestamp};
use model::text::shown;
use schema::Format;
use tokio::time::timeout;

use crate::cluster::Cluster;
use crate::past::{local_day, start_of};

/// What to tell the user if `is_complete` is false.
pub const INCOMPLETE: &str = "the leader has yet to copy a part of the history from another resource manager, so some of it may be missing";

/// The RMs know nearly everything about a task, so a list does not wait long for the job's AM.
const MASTER_PATIENCE: Duration = Duration::from_secs(3);

pub struct ApplicationList {
    /// The oldest first.
    pub applications: Vec<ApplicationReport>,
    /// Present if the list reaches back past the history: applications that ended before this time may be missing.
    pub kept_since: Option<Timestamp>,
    pub is_complete: bool,
}

/// A job's tasks, in the order of their indexes. Each page is as of the time when it is fetched.
pub struct TaskPages<'a> {
    cluster: &'a Cluster,
    id: ApplicationId,
    states: BTreeSet<TaskState>,
    /// The index at which the next page starts.
    from: Option<u32>,
    /// How many more tasks are wanted.
    left: usize,
    /// The AM's own list, once the AM has been asked for it.
    listing: Option<Listing>,
}

impl Cluster {
    /// Fetches every page of a search, or else the newest `search.limit` applications. A queue that neither the
    /// cluster nor any application has is an error.
    pub async fn find_applications(&self, search: FindApplications) -> Result<ApplicationList> {
        if !search.queues.is_empty() {
            let queues = self.queues().await?.queues;
            for name in &search.queues {
                if !queues.iter().any(|queue| is_queue_named(&queue.info.path, name)) {
                    self.check_queue_was_used(name).await?;
                }
            }
        }
        self.fetch_applications(search).await
    }

    /// Like [`find_applications`](Self::find_applications), with YARN's filters on names and on the time of submission.
    pub async fn applications(&self, filter: GetApplications) -> Result<Vec<ApplicationReport>> {
        let GetApplications { states, queues, users, kinds, tags, name, started, .. } = filter;
        let since = started.as_ref().map(|range| *range.start());
        let until = started.and_then(|range| range.end().checked_add(1));
        let search =
            FindApplications { states, queues, users, kinds, tags, name, since, until, ..Default::default() };
        Ok(self.find_applications(search).await?.applications)
    }

    /// A queue that has been removed can still have applications in the history.
    async fn check_queue_was_used(&self, name: &str) -> Result<()> {
        let search =
            FindApplications { queues: [name.to_owned()].into(), limit: Some(1), ..Default::default() };
        if self.fetch_applications(search).await?.applications.is_empty() {
            bail!("the cluster has no queue `{}`; `heddle queue list` shows them all", shown(name));
        }
        Ok(())
    }

    async fn fetch_applications(&self, mut search: FindApplications) -> Result<ApplicationList> {
        let wanted = search.limit.unwrap_or(usize::MAX);
        let mut list = ApplicationList { applications: Vec::new(), kept_since: None, is_complete: true };
        while list.applications.len() < wanted {
            search.limit = Some((wanted - list.applications.len()).min(u32::MAX as usize));
            let page: ApplicationPage = match self.request("POST", "/api/v1/apps/search", Some(&search)).await
            {
                Err(error) if search.after.is_none() && self.may_lack_history(&error).await => {
                    self.remembered_applications(&search).await?
                }
                page => page?,
            };
            list.applications.extend(page.applications);
            list.is_complete &= page.is_complete;
            search.after = page.next;
            if page.next.is_none() {
                list.kept_since = page.kept_since.filter(|_| list.applications.len() < wanted);
                break;
            }
        }
        list.applications.truncate(wanted);
        list.applications.reverse();
        Ok(list)
    }

    /// Whether the error may come from an RM that keeps no history. Only a cluster of format 1 can have one.
    async fn may_lack_history(&self, error: &anyhow::Error) -> bool {
        error.is::<Refusal>()
            && self
                .get::<ManagerStatus>("/api/v1/status")
                .await
                .is_ok_and(|status| status.format == Format::FIRST)
    }

    async fn remembered_applications(&self, search: &FindApplications) -> Result<ApplicationPage> {
        let mut applications = self.call(&GetApplications::default()).await?;
        applications.retain(|report| {
            let ApplicationReport { state, final_status, user, kind, name, tags, started, .. } = report;
            let searchable = Searchable {
                state: *state,
                outcome: *final_status,
                user,
                kind,
                name,
                tags,
                submitted: *started,
            };
            search.matches(&searchable) && search.matches_queue(&report.queue)
        });
        applications.sort_by_key(|report| std::cmp::Reverse((report.started, report.id)));
        Ok(ApplicationPage { applications, next: None, kept_since: None, is_complete: true })
    }

    /// An empty `states` stands for all states.
    pub fn task_pages(
        &self,
        id: ApplicationId,
        states: BTreeSet<TaskState>,
        limit: Option<usize>,
    ) -> TaskPages<'_> {
        TaskPages {
            cluster: self,
            id,
            states,
            from: Some(0),
            left: limit.unwrap_or(usize::MAX),
            listing: None,
        }
    }

    /// With no `until`, the period lasts until now.
    pub async fn usage(
        &self,
        since: Timestamp,
        until: Option<Timestamp>,
        by: Grouping,
    ) -> Result<UsageByGroup> {
        let by = serde_json::to_value(by)?;
        let (by, until) = (by.as_str().unwrap_or_default(), until.unwrap_or(Timestamp::MAX));
        match self.get(&format!("/api/v1/usage?since={since}&until={until}&by={by}")).await {
            Err(error) if self.may_lack_history(&error).await => {
                Err(error.context("release 0.1.0 keeps no usage; upgrade every resource manager"))
            }
            usage => usage,
        }
    }

    /// The groups are this host's local days, named like `2030-01-31`. A day without any use is left out.
    pub async fn usage_by_day(&self, since: Timestamp, until: Option<Timestamp>) -> Result<UsageByGroup> {
        let whole = self.usage(since, until, Grouping::Cluster).await?;
        let mut groups = BTreeMap::new();
        let first = whole.earliest.unwrap_or(whole.until).max(whole.since);
        let mut start = start_of(local_day(first)).max(since);
        for day in local_day(first).iter_days() {
            if start >= whole.until {
                break;
            }
            let end = day.succ_opt().map_or(whole.until, start_of).min(whole.until);
            let end = if end < whole.until { Some(end) } else { until };
            let of_day = self.usage(start, end, Grouping::Cluster).await?;
            // The reply may be widened to a whole hour past midnight, and the next day must not count that again.
            start = end.map_or(whole.until, |end| end.max(of_day.until));
            groups.extend(of_day.groups.into_values().map(|usage| (day.to_string(), usage)));
        }
        Ok(UsageByGroup { groups, ..whole })
    }
}

impl TaskPages<'_> {
    pub async fn next_page(&mut self) -> Result<Option<TaskPage>> {
        let Self { cluster, id, .. } = *self;
        let Some(from) = self.from.filter(|_| self.left > 0) else { return Ok(None) };
        let states = Vec::from_iter(self.states.iter().map(|state| state.name())).join(",");
        let limit = self.left.min(u32::MAX as usize);
        let route = format!("/api/v1/apps/{id}/tasks?from={from}&limit={limit}&states={states}");
        let mut page: TaskPage = match cluster.get(&route).await {
            Err(error) if from == 0 && cluster.may_lack_history(&error).await => {
                page_of(&cluster.send_order(id, TaskOrder::List).await?)
            }
            page => page?,
        };
        if page.may_ask_master && self.listing.is_none() {
            let answer = timeout(MASTER_PATIENCE, cluster.send_order(id, TaskOrder::List)).await;
            self.listing = Some(answer.ok().and_then(Result::ok).unwrap_or_default());
        }
        if let Some(listing) = &self.listing {
            page.tasks.iter_mut().for_each(|row| add_masters_view(row, listing));
        }
        page.tasks.retain(|row| self.states.is_empty() || self.states.contains(&row.state));
        page.tasks.truncate(self.left);
        self.left -= page.tasks.len();
        self.from = page.next;
        Ok(Some(page))
    }
}

fn running_in(listing: &Listing, task: u32) -> Option<&RunningTask> {
    let index = listing.running.binary_search_by_key(&task, |running| running.task).ok()?;
    Some(&listing.running[index])
}

/// Only the AM knows what a change waits for, and that it has given up a task for a reason of its own.
fn add_masters_view(row: &mut TaskRow, listing: &Listing) {
    match running_in(listing, row.task) {
        Some(running) if row.state == TaskState::Running && row.container == Some(running.container) => {
            row.waits_for.clone_from(&running.pending);
            row.execution_type = Some(running.execution);
            row.memory_mb = Some(running.memory_mb);
            row.vcores = Some(running.vcores);
        }
        _ if row.state == TaskState::Waiting && listing.failed.contains(row.task) => {
            row.state = TaskState::Failed
        }
        _ => {}
    }
}

/// What the AM alone can tell of its tasks.
fn page_of(listing: &Listing) -> TaskPage {
    let row = |task| {
        let mut row = match running_in(listing, task) {
            Some(running) => TaskRow {
                runs: 1,
                node: Some(running.node.clone()),
                container: Some(running.container),
                ..TaskRow::new(task, TaskState::Running).lasting(running.seconds * 1000)
            },
            None if listing.succeeded.contains(task) => TaskRow::new(task, TaskState::Succeeded),
            None => TaskRow::new(task, TaskState::Waiting),
        };
        add_masters_view(&mut row, listing);
        row
    };
    let tasks = (0..listing.tasks).map(row).collect();
    TaskPage { tasks, next: None, may_ask_master: false, kept_since: None, is_complete: true }
}
