//! The managers' routes for queues.

use anyhow::Result;
use client::Cluster;
use model::api::QueuesChanged;
use model::records::Preview;
use scheduler::queues::QueueSource;

/// The queue configuration that is in force.
pub(crate) async fn source(cluster: &Cluster) -> Result<QueueSource> {
    cluster.get("/api/v1/queues/source").await
}

pub(super) async fn preview(cluster: &Cluster, source: &QueueSource) -> Result<Preview> {
    cluster.request("POST", "/api/v1/queues/check", Some(source)).await
}

pub(super) async fn apply(cluster: &Cluster, source: &QueueSource) -> Result<QueuesChanged> {
    cluster.request("PUT", "/api/v1/queues", Some(source)).await
}

/// The request names the version to undo, so that a repeat of the request cannot undo a second version.
pub(super) async fn roll_back(cluster: &Cluster, version: u64) -> Result<QueuesChanged> {
    cluster.request("POST", &format!("/api/v1/queues/rollback?from={version}"), None::<&()>).await
}
