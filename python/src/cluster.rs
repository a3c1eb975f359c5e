//! A user's calls to a cluster.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;

use client::upload::Upload;
use client::{Cluster, past, results};
use model::api::{ExplainedWait, Explanation};
use model::calls::GetApplicationReport;
use model::history::FindApplications;
use model::records::{ApplicationId, ApplicationReport, Resources, Submission};
use pyo3::prelude::*;
use serde_json::{Value, json};

use crate::application::{Application, ManagedMaster};
use crate::blocking::Blocking;
use crate::errors::{AccessDenied, ConfigurationError, from_client, invalid, parse, warn};
use crate::logs::{self, Selection};
use crate::master::Master;
use crate::options::{parse_job, parse_memory_mb};

/// How long an interrupted submission tries to kill what it may have started.
const KILL_SECONDS: f64 = 5.0;

#[pyclass(frozen, module = "heddle._native")]
pub(crate) struct Client(pub(crate) Blocking<Cluster>);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Filter {
    states: Vec<String>,
    queues: Vec<String>,
    users: Vec<String>,
    tags: Vec<String>,
    name: Option<String>,
    since: Option<String>,
    limit: Option<usize>,
}

#[pymethods]
impl Client {
    #[new]
    fn new(py: Python, conf: Option<PathBuf>) -> PyResult<Self> {
        let find = async || {
            Cluster::find(conf.as_deref()).map_err(|error| ConfigurationError::new_err(format!("{error:#}")))
        };
        Blocking::new(py, find).map(Self)
    }

    fn conf(&self) -> PyResult<OsString> {
        Ok(self.0.get()?.dir.clone().into())
    }

    /// Submits the job that these arguments of `heddle run` describe.
    fn run(&self, py: Python, arguments: Vec<OsString>) -> PyResult<String> {
        let options = parse_job(arguments)?;
        let spec = py.detach(|| options.spec(warn)).map_err(invalid)?;
        let upload = py.detach(|| Upload::new(&options.files)).map_err(invalid)?;
        let submission = self.0.call(py, async |cluster| {
            client::job::prepare(cluster, &options, spec, &upload, warn).await.map_err(from_client)
        })?;
        Ok(self.send(py, submission, &upload)?.to_string())
    }

    fn submit(&self, py: Python, application: Application, master: ManagedMaster) -> PyResult<String> {
        let size = Resources::new(parse_memory_mb(&master.memory)?, master.vcores);
        let upload = py.detach(|| Upload::new(&application.files)).map_err(invalid)?;
        let (submission, files) = self
            .0
            .call(py, async |cluster| application.prepare(cluster, &upload).await.map_err(from_client))?;
        let submission = master.add_to(submission, size, files).map_err(invalid)?;
        Ok(self.send(py, submission, &upload)?.to_string())
    }

    /// Submits an application, and registers this process as its AM.
    fn submit_unmanaged(&self, py: Python, application: Application) -> PyResult<Master> {
        let upload = py.detach(|| Upload::new(&application.files)).map_err(invalid)?;
        let (submission, files) = self
            .0
            .call(py, async |cluster| application.prepare(cluster, &upload).await.map_err(from_client))?;
        let id = self.send(py, submission, &upload)?;
        Master::unmanaged(py, &self.0.get()?.dir, id, files).inspect_err(|_| self.abandon(py, id))
    }

    fn report(&self, py: Python, id: &str, timeout: Option<f64>) -> PyResult<String> {
        let request = GetApplicationReport { id: parse(id)? };
        let report = self
            .0
            .call_within(py, timeout, async |cluster| cluster.call(&request).await.map_err(from_client))?;
        Ok(to_json(&report).to_string())
    }

    fn applications(&self, py: Python, filter: Filter) -> PyResult<String> {
        let parse_since = |text: String| {
            past::parse(&text).map_err(|why| invalid(format_args!("invalid value '{text}' for since: {why}")))
        };
        let search = FindApplications {
            states: filter.states.iter().map(|state| parse(state)).collect::<PyResult<_>>()?,
            queues: BTreeSet::from_iter(filter.queues),
            users: BTreeSet::from_iter(filter.users),
            tags: BTreeSet::from_iter(filter.tags),
            name: filter.name,
            since: filter.since.map(parse_since).transpose()?,
            limit: filter.limit,
            ..FindApplications::default()
        };
        let list =
            self.0.call(py, async |cluster| cluster.find_applications(search).await.map_err(from_client))?;
        if !list.is_complete {
            warn(client::history::INCOMPLETE.to_owned());
        }
        Ok(list.applications.iter().map(to_json).collect::<Value>().to_string())
    }

    /// Each reason why the application waits, and whether only a change to the cluster can lift it.
    fn waits(&self, py: Python, id: &str, timeout: Option<f64>) -> PyResult<Vec<(String, bool)>> {
        let route = format!("/api/v1/apps/{}/why", parse::<ApplicationId>(id)?);
        let Explanation { waits, .. } = self
            .0
            .call_within(py, timeout, async |cluster| cluster.get(&route).await.map_err(from_client))?;
        let is_lasting = |wait: &ExplainedWait| wait.wait().is_some_and(|wait| wait.limit.is_lasting());
        Ok(waits.iter().map(|wait| (wait.text.clone(), is_lasting(wait))).collect())
    }

    fn kill(&self, py: Python, id: &str, reason: Option<String>) -> PyResult<()> {
        let id = parse(id)?;
        self.0.call(py, async |cluster| cluster.kill(id, reason).await.map(drop).map_err(from_client))
    }

    fn kill_task(&self, py: Python, id: &str, task: u32, timeout: Option<f64>) -> PyResult<()> {
        let id = parse(id)?;
        self.0.call_within(py, timeout, async |cluster| {
            cluster.kill_task(id, task).await.map(drop).map_err(from_client)
        })
    }

    /// The tasks whose results are now in the folder, and a sentence for each result that is missing.
    fn fetch(
        &self,
        py: Python,
        id: &str,
        folder: PathBuf,
        tasks: Option<Vec<u32>>,
    ) -> PyResult<(Vec<u32>, Vec<String>)> {
        let id = parse(id)?;
        results::check_folder(&folder).map_err(invalid)?;
        let tasks = tasks.map(|tasks| tasks.into_iter().map(|task| task..task.saturating_add(1)).collect());
        let fetched = self.0.call(py, async |cluster| {
            viewable_report(cluster, id).await?;
            results::fetch(cluster, id, &folder, tasks, warn).await.map_err(from_client)
        })?;
        for note in fetched.notes {
            warn(note);
        }
        Ok((fetched.tasks.ranges().flatten().collect(), fetched.losses))
    }

    /// The selected output, and a sentence for each part of it that is missing.
    fn logs(&self, py: Python, id: &str, selection: Selection) -> PyResult<logs::Output> {
        let id = parse(id)?;
        self.0.call(py, async |cluster| {
            let report = viewable_report(cluster, id).await?;
            logs::read(cluster, &report, &selection).await.map_err(from_client)
        })
    }
}

impl Client {
    /// Returns once the queue has accepted the application.
    fn send(&self, py: Python, submission: Submission, upload: &Upload) -> PyResult<ApplicationId> {
        let id = submission.id;
        let sending = self.0.call(py, async |cluster| {
            let accepted =
                async { cluster.wait_until_accepted(cluster.submit(submission, upload).await?).await };
            Ok(accepted.await)
        });
        // The outer error is an interruption, after which the caller has no id with which to kill the application.
        sending.inspect_err(|_| self.abandon(py, id))?.map_err(from_client)?;
        Ok(id)
    }

    fn abandon(&self, py: Python, id: ApplicationId) {
        let reason = Some("Its submitter was interrupted.".to_owned());
        let _ =
            self.0.call_within(py, Some(KILL_SECONDS), async |cluster| Ok(cluster.kill(id, reason).await));
    }
}

async fn viewable_report(cluster: &Cluster, id: ApplicationId) -> PyResult<ApplicationReport> {
    let report = cluster.call(&GetApplicationReport { id }).await.map_err(from_client)?;
    // The report for those who may not view an application names no attempt.
    if report.launched > 0 && report.attempt.number <= 0 {
        return Err(AccessDenied::new_err(format!("you may not view {id}")));
    }
    Ok(report)
}

fn to_json(report: &ApplicationReport) -> Value {
    json!({
        "id": report.id,
        "name": report.name,
        "type": report.kind,
        "user": report.user,
        "queue": report.queue,
        "priority": report.priority,
        "tags": report.tags,
        "state": report.state,
        "final_status": report.final_status,
        "diagnostics": report.diagnostics,
        "progress": report.progress,
        "running_containers": report.usage.used_containers.max(0),
        "started": report.started,
        "finished": report.finished,
    })
}
