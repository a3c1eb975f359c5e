//! Submits, lists, explains and kills applications.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use model::api::{Explanation, Queues};
use model::calls::{GetApplicationReport, GetApplications, KillApplication, SubmitApplication};
use model::records::{ApplicationId, ApplicationReport, ApplicationState, Submission};
use model::text::shown;
use model::wait::Wait;
use tokio::time::sleep;

use crate::cluster::{Cluster, Unavailable};
use crate::upload::Upload;

const POLL_INTERVAL: Duration = Duration::from_millis(10);

impl Cluster {
    /// Submits an application whose files have been sent. If the cluster refuses it, the files are withdrawn.
    pub async fn submit(&self, submission: Submission, upload: &Upload<'_>) -> Result<ApplicationId> {
        let id = submission.id;
        match self.call(&SubmitApplication { submission }).await {
            Ok(()) => Ok(id),
            Err(error) if error.is::<Unavailable>() => {
                Err(error.context(format!("{id} may or may not have been submitted")))
            }
            Err(error) => {
                upload.withdraw(self, id).await;
                Err(error)
            }
        }
    }

    /// Fails if the application's queue rejects it, which happens only after the submit call has succeeded.
    pub async fn wait_until_accepted(&self, id: ApplicationId) -> Result<()> {
        use ApplicationState::{Failed, New, NewSaving, Submitted};
        loop {
            let report = self.call(&GetApplicationReport { id }).await;
            let report = report
                .with_context(|| format!("{id} was submitted, but may or may not have been accepted"))?;
            match report.state {
                New | NewSaving | Submitted => sleep(POLL_INTERVAL).await,
                Failed if report.launched == 0 => bail!("{id} was rejected.\n{}", report.diagnostics.trim()),
                _ => return Ok(()),
            }
        }
    }

    /// The first number in the ids of the applications that are submitted now.
    pub async fn timestamp(&self) -> Result<i64> {
        let info: serde_json::Value = self.get("/ws/v1/cluster/info").await?;
        info["clusterInfo"]["id"].as_i64().context("the reply is not what Heddle sends")
    }

    pub async fn queues(&self) -> Result<Queues> {
        self.get("/api/v1/queues").await
    }

    /// Lists the applications that match. Unlike in YARN's call, a parent queue also stands for the ended
    /// applications below it, and a queue that neither the cluster nor any application has is an error.
    pub async fn applications(&self, mut filter: GetApplications) -> Result<Vec<ApplicationReport>> {
        if filter.queues.is_empty() {
            return self.call(&filter).await;
        }
        let queues = self.queues().await?.queues;
        let mut parent_prefixes = Vec::new();
        for name in &filter.queues {
            let named: Vec<_> = queues.iter().filter(|queue| is_named(&queue.info.path, name)).collect();
            if named.is_empty() {
                self.check_queue_was_used(name).await?;
            }
            let parents = named.iter().filter(|queue| !queue.is_leaf);
            parent_prefixes.extend(parents.map(|parent| format!("{}.", parent.info.path)));
        }
        if parent_prefixes.is_empty() {
            return self.call(&filter).await;
        }
        // The leaf of an ended application may no longer exist, so the paths are compared here.
        let names = std::mem::take(&mut filter.queues);
        let mut applications = self.call(&filter).await?;
        applications.retain(|ApplicationReport { queue, .. }| {
            parent_prefixes.iter().any(|prefix| queue.starts_with(prefix))
                || names.iter().any(|name| is_named(queue, name))
        });
        Ok(applications)
    }

    /// A queue that has been removed can still have applications in the history.
    async fn check_queue_was_used(&self, name: &str) -> Result<()> {
        let filter = GetApplications { queues: [name.to_owned()].into(), ..GetApplications::default() };
        if self.call(&filter).await?.is_empty() {
            bail!("the cluster has no queue `{}`; `heddle queue list` shows them all", shown(name));
        }
        Ok(())
    }

    /// The limits that hold the application's asks back.
    pub async fn waits(&self, id: ApplicationId) -> Result<Vec<Wait>> {
        let explanation: Explanation = self.get(&format!("/api/v1/apps/{id}/why")).await?;
        let waits = explanation.waits.iter().map(|explained| explained.wait().cloned());
        waits
            .collect::<Option<_>>()
            .context("the application waits for something that is no limit of this release")
    }

    /// Returns the application's final state, which is not `Killed` if the application had already ended.
    pub async fn kill(&self, id: ApplicationId, reason: Option<String>) -> Result<ApplicationState> {
        let request = KillApplication { id, reason };
        while !self.call(&request).await? {
            sleep(POLL_INTERVAL).await;
        }
        Ok(self.call(&GetApplicationReport { id }).await?.state)
    }
}

/// Whether `name` is this queue's full path, or the end of that path.
fn is_named(path: &str, name: &str) -> bool {
    path.strip_suffix(name).is_some_and(|parent| parent.is_empty() || parent.ends_with('.'))
}
