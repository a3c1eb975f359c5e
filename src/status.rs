//! `heddle status`: who leads, who follows, and which nodes there are.

use std::time::Duration;

use anyhow::Result;
use client::{Cluster, Survey};
use config::Scheme;
use futures_util::future::join_all;
use model::calls::ManagerStatus;
use model::records::Manager;
use serde_json::{Value, json};

use crate::node;
use crate::output::{self, Format, Table};

/// How long to wait for an election that is under way, before reporting that there is no leader.
const ELECTION_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) async fn run(format: Format, cluster: &Cluster) -> Result<()> {
    let scheme = cluster.web.scheme;
    let is_no_election = |survey: &Survey| survey.leader().is_some() || !survey.has_majority();
    let survey = Survey::take_until(cluster, ELECTION_TIMEOUT, is_no_election).await;
    let nodes = match survey.problem(cluster) {
        Some(problem) => Err(problem),
        None => cluster.nodes().await.map_err(|error| format!("{error:#}")),
    };
    let differences = join_all(survey.answers.iter().map(async |(manager, answer)| {
        if nodes.is_ok() && answer.is_ok() { cluster.differences(manager).await } else { Vec::new() }
    }))
    .await;
    if format.json {
        let managers = survey.answers.iter().zip(&differences);
        output::print_json(&json!({
            "leader": survey.leader().map(|leader| &leader.id),
            "format": survey.leader().map(|leader| leader.format),
            "upgrade_pending": is_upgrade_pending(&survey),
            "problem": nodes.as_ref().err(),
            "managers": managers.map(|(answer, differences)| manager_json(answer, differences, scheme)).collect::<Value>(),
            "nodes": nodes.iter().flatten().map(|node| node::to_json(node, scheme)).collect::<Value>(),
        }))?;
    } else {
        output::print(manager_table(&survey, scheme))?;
        if let Ok(nodes) = &nodes {
            output::print(format_args!("\n{}", node::table(nodes)))?;
        }
        for difference in differences.iter().flatten() {
            output::print(format_args!("\nWarning: {difference}"))?;
        }
        if is_upgrade_pending(&survey) {
            output::print(
                "\nAn upgrade waits to be finished. Once every daemon runs the new release, run `heddle upgrade \
                 finish`; `heddle upgrade status` lists them.",
            )?;
        }
    }
    nodes.map(drop).map_err(anyhow::Error::msg)
}

/// Whether any manager knows a later format than the cluster has.
fn is_upgrade_pending(survey: &Survey) -> bool {
    let Some(leader) = survey.leader() else { return false };
    survey.answering().any(|status| status.newest_format > leader.format)
}

fn role(answer: &Result<ManagerStatus, String>) -> &str {
    answer.as_ref().map_or("unreachable", |status| &status.role)
}

fn manager_json(
    (manager, answer): &(Manager, Result<ManagerStatus, String>),
    differences: &[String],
    scheme: Scheme,
) -> Value {
    let status = answer.as_ref().ok();
    json!({
        "id": manager.id,
        "address": manager.client,
        "web": format!("{scheme}://{}", manager.web),
        "role": role(answer),
        "pid": status.map(|status| status.pid),
        "release": status.map(|status| &status.release),
        "term": status.map(|status| status.term),
        "applied_index": status.map(|status| status.applied_index),
        "snapshot_index": status.map(|status| status.snapshot_index),
        "snapshots_installed": status.map(|status| status.snapshots_installed),
        "fault": answer.as_ref().err(),
        "differences": differences,
    })
}

fn manager_table(survey: &Survey, scheme: Scheme) -> Table<7> {
    let mut table = Table::new(["MANAGER", "ROLE", "ADDRESS", "WEB", "TERM", "APPLIED", "PID"]);
    for (Manager { id, client, web, .. }, answer) in &survey.answers {
        let [term, applied, pid] = match answer {
            Ok(status) => {
                [status.term, status.applied_index, status.pid.into()].map(|number| number.to_string())
            }
            Err(_) => Default::default(),
        };
        table.row([id, &role(answer), client, &format!("{scheme}://{web}"), &term, &applied, &pid]);
    }
    table
}
