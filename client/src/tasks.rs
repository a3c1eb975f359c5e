//! Sends orders about tasks to the AM of a `heddle run` job.

use std::io;
use std::time::Duration;

use am_client::job::control::{Answer, Listing, OrderConnection, TaskOrder};
use anyhow::{Result, anyhow, ensure};
use job::APPLICATION_KIND;
use model::calls::GetApplicationReport;
use model::records::{ApplicationId, ApplicationState};
use schema::Format;
use tokio::time::{Instant, sleep};

use crate::cluster::Cluster;

/// How long an AM may take to start, or to start again.
const MASTER_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

impl Cluster {
    /// Sends an order to the job's AM. Every order is safe to repeat, so an order that gets no answer is sent
    /// again, to whichever AM the job has by then.
    pub async fn send_order(&self, id: ApplicationId, order: TaskOrder) -> Result<Listing> {
        let deadline = Instant::now() + MASTER_TIMEOUT;
        loop {
            let report = self.call(&GetApplicationReport { id }).await?;
            let kind = &report.kind;
            ensure!(kind == APPLICATION_KIND, "{id} is a {kind} application, not a `heddle run` job");
            ensure!(!report.state.has_ended(), "{id} has ended; `heddle app show {id}` has its summary");
            let is_running = report.state == ApplicationState::Running;
            // The report for those who may not view an application names no attempt.
            ensure!(report.attempt.number > 0 || !is_running, "you may not view {id}");
            let fault = match u16::try_from(report.rpc_port) {
                Ok(port) if is_running => {
                    match self.send_order_once((&report.host, port), id, order).await? {
                        Ok(answer) => return answer.map_err(|why| anyhow!(why)),
                        Err(error) => {
                            format!("the AM of {id} does not answer at {}:{port}: {error}", report.host)
                        }
                    }
                }
                _ => format!("the AM of {id} has not started; `heddle app why {id}` says why"),
            };
            ensure!(Instant::now() < deadline, fault);
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Ends a task for good. Returns false if it is still in its grace time.
    pub async fn kill_task(&self, id: ApplicationId, task: u32) -> Result<bool> {
        self.require_format(Format(2), "Killing a task").await?;
        Ok(self.send_order(id, TaskOrder::Kill(task)).await?.running.is_empty())
    }

    /// The inner error means that the AM did not answer. The outer error means that the RM refused the permit.
    async fn send_order_once(
        &self,
        (host, port): (&str, u16),
        id: ApplicationId,
        order: TaskOrder,
    ) -> Result<io::Result<Answer>> {
        let connection = match OrderConnection::open(host, port, id, order).await {
            Ok(connection) => connection,
            Err(error) => return Ok(Err(error)),
        };
        let route = format!("/api/v1/apps/{id}/permit");
        let permit = self.request("POST", &route, Some(&connection.permit_request)).await?;
        Ok(connection.send(permit).await)
    }
}
