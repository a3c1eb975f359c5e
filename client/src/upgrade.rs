//! Keeps what only new daemons can do away from a cluster whose upgrade is not finished.

use anyhow::Result;
use model::calls::ManagerStatus;
use model::records::Refusal;
use schema::Format;

use crate::cluster::{Cluster, Survey};

impl Cluster {
    /// Fails unless the cluster has at least this format. `what` is the subject of the error's sentence.
    pub async fn require_format(&self, needed: Format, what: &str) -> Result<()> {
        if needed == Format::FIRST {
            return Ok(());
        }
        let status = self.get::<ManagerStatus>("/api/v1/status").await;
        if status.as_ref().is_ok_and(|status| status.format >= needed) {
            return Ok(());
        }
        // That manager may not have applied the end of the upgrade yet.
        let newest = Survey::take(self).await.answering().map(|status| status.format).max();
        match newest.map_or(status.map(|status| status.format), Ok)? {
            present if present >= needed => Ok(()),
            present => Err(Refusal::upgrade_not_finished(what, needed, present).into()),
        }
    }
}
