//! Lists and ends schedules.

use anyhow::Result;
use model::pipelines::ScheduleReport;
use model::records::ApplicationId;

use crate::cluster::Cluster;

impl Cluster {
    /// The schedules that the user may view.
    pub async fn schedules(&self) -> Result<Vec<ScheduleReport>> {
        self.get("/api/v1/schedules").await
    }

    /// A run that has begun goes on.
    pub async fn end_schedule(&self, id: ApplicationId) -> Result<()> {
        self.request("DELETE", &format!("/api/v1/schedules/{id}"), None::<&()>).await
    }
}
