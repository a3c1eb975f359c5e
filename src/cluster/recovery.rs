//! Consents to going on although a majority of the managers' data folders is lost.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use hadoop::rpc::Identity;
use hadoop::security::Role;
use model::records::Manager;

use super::http::{self, Failure};
use super::{Cluster, REQUEST_TIMEOUT, Survey};
use crate::output;

/// Long enough for a large state to be copied to a second manager.
const LEADER_PATIENCE: Duration = Duration::from_secs(300);
/// Managers that have just started take a moment to learn what is left.
const START_PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(100);

impl Cluster {
    pub(crate) fn shows_a_token(&self) -> bool {
        matches!(self.web.identity, Identity::Token(_))
    }

    /// A survey that shows a leader or a manager that waits for consent, unless there is neither for some seconds.
    pub(crate) async fn survey_for_recovery(&self) -> Survey {
        let started = Instant::now();
        loop {
            let survey = Survey::take(self).await;
            if survey.leader().is_some() || survey.recovery.is_some() || started.elapsed() > START_PATIENCE {
                return survey;
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Tells a manager that waits for it, and gives that manager's account of what may be lost.
    pub(crate) async fn consent_to_recovery(&self, manager: &Manager, keeps_tokens: bool) -> Result<String> {
        let route = format!("/api/v1/recovery?keep_tokens={keeps_tokens}");
        let target = self.web.target(Role::Manager, &manager.web, &route);
        match http::json("POST", target, Some(Vec::new()), REQUEST_TIMEOUT).await {
            Ok(loss) => Ok(loss),
            Err(Failure::Refused(refusal)) => Err(refusal.into()),
            Err(Failure::NoAnswer(fault) | Failure::NoReply(fault) | Failure::Tls(fault)) => {
                bail!(
                    "{} at {}: {fault}. `heddle status` shows whether the managers still wait",
                    manager.id,
                    manager.web
                )
            }
        }
    }

    /// Returns once a leader serves and every manager that was waiting has joined it.
    pub(crate) async fn wait_for_recovery(&self) -> Result<()> {
        let started = Instant::now();
        let mut has_explained = false;
        loop {
            let survey = Survey::take(self).await;
            if survey.leader().is_some() && survey.recovery.is_none() {
                return Ok(());
            }
            if !has_explained
                && started.elapsed() > START_PATIENCE
                && let Some(problem) = survey.problem(self)
            {
                output::note(format_args!(
                    "{problem}\nStill waiting. The consent stands, even if you stop this command."
                ));
                has_explained = true;
            }
            if started.elapsed() > LEADER_PATIENCE {
                bail!(
                    survey.problem(self).unwrap_or_else(|| "a manager still waits; read its log".to_owned())
                );
            }
            tokio::time::sleep(PAUSE).await;
        }
    }
}
