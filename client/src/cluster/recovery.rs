//! Lets a cluster go on after a majority of its managers have lost their data folders.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use model::records::Manager;

use super::http::{self, Failure, Request};
use super::{Cluster, REQUEST_TIMEOUT, Survey};

/// This is long enough for a large state to be copied to a second manager.
const LEADER_TIMEOUT: Duration = Duration::from_secs(300);
/// Managers that have just started need a moment to learn which data folders are left.
const START_TIME: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(100);

impl Cluster {
    /// Surveys the managers until one leads or waits for consent to recover, but for a few seconds at most.
    pub async fn survey_for_recovery(&self) -> Survey {
        let is_settled = |survey: &Survey| survey.leader().is_some() || survey.recovery.is_some();
        Survey::take_until(self, START_TIME, is_settled).await
    }

    /// Gives consent to a manager that waits for it. Returns the manager's description of what may be lost.
    pub async fn consent_to_recovery(&self, manager: &Manager, keeps_tokens: bool) -> Result<String> {
        let route = format!("/api/v1/recovery?keep_tokens={keeps_tokens}");
        let Manager { id, web, .. } = manager;
        let request = Request::new("POST", Some(Vec::new()), REQUEST_TIMEOUT);
        match http::json(self.target(manager, &route), request).await {
            Ok(loss) => Ok(loss),
            Err(Failure::Refused(refusal)) => Err(refusal.into()),
            Err(fault) => {
                bail!("{id} at {web}: {fault}. `heddle status` shows whether the managers still wait")
            }
        }
    }

    /// Returns once a leader serves and every manager that was waiting has joined it.
    /// If that takes more than a few seconds, `on_delay` is called once, with the reason.
    pub async fn wait_for_recovery(&self, on_delay: impl Fn(&str)) -> Result<()> {
        let started = Instant::now();
        let mut has_explained = false;
        loop {
            let survey = Survey::take(self).await;
            if survey.leader().is_some() && survey.recovery.is_none() {
                return Ok(());
            }
            if !has_explained
                && started.elapsed() > START_TIME
                && let Some(problem) = survey.problem(self)
            {
                on_delay(&problem);
                has_explained = true;
            }
            if started.elapsed() > LEADER_TIMEOUT {
                bail!(
                    survey.problem(self).unwrap_or_else(|| "a manager still waits; read its log".to_owned())
                );
            }
            tokio::time::sleep(PAUSE).await;
        }
    }
}
