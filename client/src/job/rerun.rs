//! Runs an ended job again, from what the cluster has kept of it.

use anyhow::{Context, Result};
use job::Spec;
use model::calls::GetNewApplication;
use model::pipelines::{RerunPlan, RerunRequest, SubmittedJob};
use model::records::ApplicationId;
use schema::Format;

use super::{Warn, hdfs_tokens};
use crate::cluster::{Cluster, Unavailable};

/// A rerun that is ready to be submitted.
pub struct Rerun {
    pub spec: Spec,
    pub name: String,
    of: ApplicationId,
    id: ApplicationId,
    request: RerunRequest,
}

impl Rerun {
    /// With `failed`, the rerun has only the tasks that have not succeeded, and is `None` if there are none. It
    /// starts when the applications in `after` have succeeded.
    pub async fn prepare(
        cluster: &Cluster,
        of: ApplicationId,
        failed: bool,
        after: Vec<ApplicationId>,
        warn: Warn,
    ) -> Result<Option<Self>> {
        cluster.require_format(Format(2), "A rerun").await?;
        let mut request = RerunRequest { failed, after, ..RerunRequest::default() };
        let plan: RerunPlan =
            cluster.request("POST", &format!("/api/v1/apps/{of}/rerun/check"), Some(&request)).await?;
        let Some(description) = plan.description else { return Ok(None) };
        let spec: Spec = serde_json::from_str(&description)
            .context("cannot read the job; use the cluster's version of heddle")?;
        if plan.is_own {
            // The first run's tokens for HDFS were cancelled at its end.
            let urls = Vec::from_iter(
                spec.shared_files().filter(|url| !["file", "http", "https"].contains(&&*url.scheme)).cloned(),
            );
            let conf_dir = cluster.dir.clone();
            let tokens =
                tokio::task::spawn_blocking(move || hdfs_tokens::for_job(urls, &conf_dir, warn)).await??;
            request.tokens = tokens.credentials.to_bytes();
            request.keeps_tokens = tokens.has_users_own;
        }
        let id = cluster.call(&GetNewApplication {}).await?.id;
        request.id = Some(id);
        Ok(Some(Self { spec, name: plan.name, of, id, request }))
    }

    pub async fn submit(&self, cluster: &Cluster) -> Result<ApplicationId> {
        let path = format!("/api/v1/apps/{}/rerun", self.of);
        match cluster.request("POST", &path, Some(&self.request)).await {
            Ok(SubmittedJob { id }) => Ok(id),
            Err(error) if error.is::<Unavailable>() => {
                Err(error.context(format!("{} may or may not have been submitted", self.id)))
            }
            Err(error) => Err(error),
        }
    }
}
