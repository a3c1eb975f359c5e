//! Submits, explains and kills applications.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use model::api::{Explanation, Queues};
use model::calls::{GetApplicationReport, KillApplication, SubmitApplication};
use model::records::{ApplicationId, ApplicationState, Submission};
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
