//! The managers' routes for queues.

use std::collections::BTreeMap;

use anyhow::Result;
use model::records::{Preview, QueueReport, Resources};
use scheduler::queues::QueueSource;
use serde::Deserialize;

use crate::cluster::Cluster;

#[derive(Deserialize)]
pub(super) struct Queues {
    pub(super) version: u64,
    /// By partition.
    pub(super) cluster_size: BTreeMap<String, Resources>,
    pub(super) queues: Vec<QueueReport>,
}

#[derive(Deserialize)]
pub(super) struct Changed {
    pub(super) version: u64,
    pub(super) warnings: Vec<String>,
}

pub(super) async fn queues(cluster: &Cluster) -> Result<Queues> {
    cluster.get("/api/v1/queues").await
}

/// The keys that are in force.
pub(super) async fn source(cluster: &Cluster) -> Result<QueueSource> {
    cluster.get("/api/v1/queues/source").await
}

pub(super) async fn preview(cluster: &Cluster, source: &QueueSource) -> Result<Preview> {
    cluster.request("POST", "/api/v1/queues/check", Some(source)).await
}

pub(super) async fn apply(cluster: &Cluster, source: &QueueSource) -> Result<Changed> {
    cluster.request("PUT", "/api/v1/queues", Some(source)).await
}

/// It names the version to undo, so that a request that is sent again cannot undo a second one.
pub(super) async fn roll_back(cluster: &Cluster, version: u64) -> Result<Changed> {
    cluster.request("POST", &format!("/api/v1/queues/rollback?from={version}"), None::<&()>).await
}
