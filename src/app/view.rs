//! Applications as tables and as JSON.

use std::fmt::{self, Display};

use model::records::{ApplicationReport, AttemptReport, ContainerReport, LogAggregationStatus, wall_clock};
use serde_json::{Value, json};

pub(super) use crate::output::application::to_json;
use crate::output::application::{label, used};
use crate::output::{self, Table};
use crate::units;

/// Empty if the logs are not aggregated.
fn log_aggregation(application: &ApplicationReport) -> String {
    match &application.log_aggregation {
        report if report.status == LogAggregationStatus::Disabled => String::new(),
        report if report.diagnostics.is_empty() => report.status.to_string(),
        report => format!("{}: {}", report.status, report.diagnostics),
    }
}

fn time_taken(application: &ApplicationReport) -> String {
    let end = if application.finished > 0 { application.finished } else { wall_clock() };
    units::time_between(application.started, end)
}

/// Empty until the application has ended.
fn outcome(application: &ApplicationReport) -> &'static str {
    if application.state.has_ended() { application.final_status.name() } else { "" }
}

pub(super) fn table(applications: &[ApplicationReport]) -> Table<8> {
    let mut table = Table::new(["ID", "STATE", "OUTCOME", "QUEUE", "USER", "CONTAINERS", "TIME", "NAME"]);
    for application @ ApplicationReport { id, state, queue, user, usage, name, .. } in applications {
        let containers = usage.used_containers.max(0);
        let time = time_taken(application);
        table.row([id, state, &outcome(application), queue, user, &containers, &time, name]);
    }
    table
}

pub(super) struct Details {
    pub(super) application: ApplicationReport,
    pub(super) attempts: Vec<AttemptReport>,
    pub(super) containers: Vec<ContainerReport>,
}

impl Details {
    pub(super) fn to_json(&self) -> Value {
        let attempt = |attempt: &AttemptReport| {
            json!({
                "id": attempt.id,
                "state": attempt.state,
                "master_container": attempt.master_container,
                "diagnostics": attempt.diagnostics,
            })
        };
        let container = |report: &ContainerReport| {
            json!({
                "id": report.container.id,
                "node": report.container.node,
                "size": report.container.size,
                "execution": report.container.execution,
                "task": report.container.task,
                "created": report.created,
                "utilization": report.utilization,
                "log_url": report.log_url,
            })
        };
        let mut json = to_json(&self.application);
        json["attempts"] = self.attempts.iter().map(attempt).collect();
        json["containers"] = self.containers.iter().map(container).collect();
        json
    }

    fn summary(&self) -> String {
        let application = &self.application;
        let while_live = |text: String| if application.state.has_ended() { String::new() } else { text };
        output::fields(&[
            ("Application", &application.id),
            ("Name", &application.name),
            ("Type", &application.kind),
            ("User", &application.user),
            ("Queue", &application.queue),
            ("Priority", &application.priority),
            ("Tags", &Vec::from_iter(application.tags.iter().cloned()).join(", ")),
            ("Label", &label(application).unwrap_or_default()),
            ("State", &application.state),
            ("Outcome", &outcome(application)),
            ("Progress", &while_live(format!("{:.0}%", application.progress * 100.0))),
            ("Holds", &while_live(units::resources(&used(application)))),
            ("Started", &units::date(application.started)),
            ("Finished", &units::date(application.finished)),
            ("Time", &time_taken(application)),
            ("Tracking URL", &application.original_tracking_url.trim_start_matches("N/A")),
            ("Log upload", &log_aggregation(application)),
            ("Diagnostics", &application.diagnostics),
        ])
    }
}

impl Display for Details {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.summary())?;
        if !self.attempts.is_empty() {
            let mut table = Table::new(["ATTEMPT", "STATE", "STARTED", "MASTER"]);
            for AttemptReport { id, state, started, master_container, .. } in &self.attempts {
                let master = master_container.map(|id| id.to_string()).unwrap_or_default();
                table.row([id, state, &units::date(*started), &master]);
            }
            write!(f, "\n\n{table}")?;
        }
        if !self.containers.is_empty() {
            let mut table = Table::new(["CONTAINER", "NODE", "SIZE", "IN USE", "TYPE", "TIME"]);
            for ContainerReport { container, created, utilization, .. } in &self.containers {
                let size = units::resources(&container.size);
                let in_use = utilization.map(|real| units::size(real.memory_mb)).unwrap_or_default();
                let time = units::time_between(*created, wall_clock());
                table.row([&container.id, &container.node, &size, &in_use, &container.execution, &time]);
            }
            write!(f, "\n\n{table}")?;
        }
        Ok(())
    }
}
