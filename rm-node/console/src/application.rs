//! One application: why it waits or failed, its timeline, and its logs.

use std::collections::BTreeMap;

use minijinja::{Value, context};
use model::records::{ApplicationId, AttemptReport, ContainerId, ContainerReport, History, NodeId};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::templates::value;
use crate::timeline::{Row, Timeline};
use crate::{ContainerEvents, Frame, Listed, Paging, View};

const CONTAINER_ROWS: usize = 10;

/// What the leader knows of an application.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Application {
    pub listed: Listed,
    pub attempts: Vec<AttemptReport>,
    /// Each attempt's master, and its node.
    pub masters: Vec<(ContainerId, NodeId)>,
    /// The running containers. The list is cut off if there are many.
    pub containers: Vec<ContainerReport>,
    pub history: History,
    pub may_modify: bool,
}

/// The container whose log the page shows.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LogChoice {
    pub container: ContainerId,
    pub node: NodeId,
}

pub struct ApplicationPage {
    pub application: Application,
    pub events: ContainerEvents,
    /// The names of the applications that hold the resources which this one waits for, if the
    /// viewer may see them.
    pub names: BTreeMap<ApplicationId, String>,
    /// The leaf queues that the application could be moved to.
    pub leaves: Vec<String>,
    pub log: Option<LogChoice>,
    /// The page number in the list of containers.
    pub page: usize,
}

impl ApplicationPage {
    /// The container whose log opens by default: the first that failed, else the first task of a
    /// `heddle run` job, else the latest master.
    fn default_log<'a>(&self, rows: &'a [Row]) -> Option<&'a Row> {
        let is_success = self.application.listed.status == crate::Status::Succeeded;
        (rows.iter().find(|row| row.tone == "failed" && !row.is_master && !is_success))
            .or_else(|| rows.iter().find(|row| row.task.is_some()))
            .or_else(|| rows.iter().rfind(|row| row.is_master))
            .or(rows.first())
    }
}

impl View for ApplicationPage {
    const TEMPLATE: &str = "application.html";

    fn context(&self, frame: &Frame) -> Value {
        let Application { listed, history, may_modify, .. } = &self.application;
        let Timeline { axis, attempts, mut containers } =
            Timeline::new(&self.application, &self.events, frame.now);
        let choose = |row: &Row| LogChoice { container: row.id, node: row.node.clone() };
        let log = self.log.clone().or_else(|| self.default_log(&containers).map(choose));
        let log_row = containers.iter().find(|row| Some(row.id) == log.as_ref().map(|log| log.container));
        let log_title = log_row.map(|row| row.title.clone());
        let has_log_failed = log_row.is_some_and(|row| row.tone == "failed");
        // An attempt numbers its containers from 1, so gaps show how many are missing here.
        let attempts_rows = containers.chunk_by(|a, b| a.id.attempt == b.id.attempt);
        let gaps: i64 = attempts_rows.map(|rows| rows[rows.len() - 1].id.number - rows.len() as i64).sum();
        let unlisted =
            i64::from(listed.report.usage.used_containers) - self.application.containers.len() as i64;
        containers.sort_by_key(|row| (!row.is_master, row.tone != "failed", row.id));
        let paging = Paging::new(self.page, CONTAINER_ROWS, containers.len());
        context! {
            app => value(&listed.report),
            status => value(listed.status),
            waits => value(&listed.waits),
            names => value(&self.names),
            history => value(history),
            may_modify => *may_modify,
            own_page => own_page(listed),
            leaves => value(&self.leaves),
            axis => value(axis),
            attempts => value(attempts),
            containers => value(&containers[paging.range()]),
            paging => value(paging),
            omitted => if listed.report.state.has_ended() { gaps } else { gaps.max(unlisted) },
            log => value(log),
            log_title => log_title,
            has_log_failed => has_log_failed,
        }
    }
}

/// The application's own UI. Its master chose the address, so only a web address becomes a link.
fn own_page(Listed { report, .. }: &Listed) -> Option<String> {
    let url = Url::parse(&report.tracking_url).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    match url.path() {
        path if path == format!("/cluster/app/{}", report.id) => None,
        path if path == format!("/proxy/{}/", report.id) => Some(path.to_owned()),
        _ => Some(url.into()),
    }
}
