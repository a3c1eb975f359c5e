//! One fetch: asks the nodes what they have, downloads it, and sums up what is missing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use am_client::job::task_ranges;
use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream};
use job::{APPLICATION_KIND, OutputPattern};
use model::calls::{ArchivePosition, GetApplicationReport, ResultFrame, RunResults, TaskRun};
use model::history::TaskRow;
use model::records::{
    ApplicationId, ApplicationReport, ExitStatus, FinalStatus, GANG_TAG, LogAggregationStatus, NodeAddress,
    NodeId, TaskSet, TaskState,
};
use model::text::shown;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use super::Fetched;
use super::catalog::{Catalog, LastRun, Wanted, task_set};
use super::folder::{Destination, Folder};
use super::source::Source;
use super::transfer::{Findings, Shared, Transfer, lock};
use crate::cluster::Cluster;
use crate::job::Warn;
use crate::logs::download::Failure;

const NODES_AT_ONCE: usize = 16;
/// How long to wait for a node that does not answer, unless the managers give up on the node sooner.
const NODE_TIMEOUT: Duration = Duration::from_secs(60);
/// How long after a job's end its tasks may take to stop, and their keepers to store the results.
const STOPPING_TIMEOUT: Duration = Duration::from_secs(3600);
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub(super) struct Fetcher {
    cluster: Cluster,
    id: ApplicationId,
    pub(super) catalog: Mutex<Catalog>,
    pub(super) shared: Arc<Shared>,
    has_patterns: bool,
    warn: Warn,
}

/// Results that have not arrived, with the reason.
type Failures = Vec<(Wanted, String)>;

/// The nodes whose runs are not all known, and may matter.
#[derive(Default)]
struct Unlisted {
    /// Each with the reason.
    nodes: BTreeMap<NodeId, String>,
    /// A line about the nodes that cannot even be named.
    problems: Vec<String>,
}

impl Fetcher {
    pub(super) fn new(
        cluster: &Cluster,
        id: ApplicationId,
        destination: Destination,
        tasks: Option<TaskSet>,
        patterns: Vec<OutputPattern>,
        warn: Warn,
    ) -> Self {
        let has_patterns = !patterns.is_empty();
        let findings = Mutex::new(Findings { unmatched: patterns, ..Findings::default() });
        let shared = Arc::new(Shared { folder: Mutex::new(Folder::new(destination)), findings });
        Self {
            cluster: cluster.clone(),
            id,
            catalog: Mutex::new(Catalog::new(tasks)),
            shared,
            has_patterns,
            warn,
        }
    }

    /// Fetches the results of the tasks that have succeeded so far. What fails is left to [`Self::fetch_all`].
    pub(super) async fn fetch_early(&self) -> Result<()> {
        let is_due = |last: &LastRun| last.has_succeeded() && !last.is_postponed();
        if !lock(&self.catalog).has_any(is_due) {
            return Ok(());
        }
        let report = self.cluster.call(&GetApplicationReport { id: self.id }).await?;
        let due = lock(&self.catalog).take(is_due);
        for (wanted, _) in self.download(&report, due, Duration::ZERO).await? {
            lock(&self.catalog).postpone(wanted);
        }
        Ok(())
    }

    /// `has_followed_logs` says that the catalog has been told of the job's runs, and that silent nodes have been waited for.
    pub(super) async fn fetch_all(&self, has_followed_logs: bool) -> Result<Fetched> {
        let is_idle = {
            let catalog = lock(&self.catalog);
            catalog.is_complete() && !catalog.has_any(|_| true)
        };
        if is_idle {
            return self.sum_up(Vec::new(), true).await;
        }
        let report = self.job_report().await?;
        let has_ended = report.state.has_ended();
        let patience = if has_followed_logs { Duration::ZERO } else { NODE_TIMEOUT };
        let Unlisted { nodes: unlisted, mut problems } = self.list_all(&report, patience).await?;
        // A power cut or a missing disk can take runs out of a node's list.
        let checks_lists = has_ended && !has_followed_logs && !lock(&self.catalog).is_complete();
        if (checks_lists || !unlisted.is_empty()) && !self.note_unlisted_runs(&unlisted, checks_lists).await {
            problems.extend(unlisted.iter().map(|(node, why)| format!("any results on node {node}: {why}")));
        }

        let due = {
            let mut catalog = lock(&self.catalog);
            // Then a run that failed has been followed by another, which is on a node that did not answer.
            let lacks_last_runs = !problems.is_empty() && report.final_status == FinalStatus::Succeeded;
            let takes_all = (has_ended || catalog.has_choice()) && !lacks_last_runs;
            let may_restart = is_gang(&report) && !has_ended;
            catalog.take(|last| takes_all || (last.has_succeeded() && !may_restart))
        };
        let mut groups = BTreeMap::<_, TaskSet>::new();
        let mut can_resume = !problems.is_empty();
        for (Wanted { task, node, results, .. }, reason) in self.download(&report, due, NODE_TIMEOUT).await? {
            can_resume |= matches!(results, RunResults::Kept { .. }) || unlisted.contains_key(&node);
            groups.entry((node, reason)).or_default().insert(task);
        }
        for ((node, reason), tasks) in groups {
            problems.push(format!(
                "the results of {} on node {node}: {}",
                task_names(&tasks),
                shown(&reason)
            ));
        }
        if !has_followed_logs && problems.is_empty() {
            problems.extend(self.unfinished_choices());
        }
        Ok(Fetched { can_resume, ..self.sum_up(problems, has_ended).await? })
    }

    async fn job_report(&self) -> Result<ApplicationReport> {
        let id = self.id;
        let report = self.cluster.call(&GetApplicationReport { id }).await?;
        // The report for those who may not view an application names no attempt.
        ensure!(
            report.launched == 0 || report.attempt.number > 0,
            "you may not view {id}, and so not fetch its results"
        );
        ensure!(
            report.kind == APPLICATION_KIND,
            "{id} is a {} application, and only jobs of `heddle run` have results; `heddle app logs {id}` prints its logs",
            shown(&report.kind)
        );
        Ok(report)
    }

    /// A line for the tasks that the caller has named, and that have not ended.
    fn unfinished_choices(&self) -> Vec<String> {
        let catalog = lock(&self.catalog);
        let running = if catalog.has_choice() { catalog.running() } else { TaskSet::default() };
        let cases = [(catalog.unseen(), "no node has run"), (running, "a node is still running")];
        let cases = cases.into_iter().filter(|(tasks, _)| !tasks.is_empty());
        cases.map(|(tasks, why)| format!("{why} {}", task_names(&tasks))).collect()
    }

    /// Asks the RMs which tasks last ran on the `unlisted` nodes, and tells the catalog that their results are missing. With
    /// `checks_lists` it does the same for a run that another node should have listed. Returns false if the RMs cannot tell.
    async fn note_unlisted_runs(&self, unlisted: &BTreeMap<NodeId, String>, checks_lists: bool) -> bool {
        let mut pages = self.cluster.task_pages(self.id, BTreeSet::new(), None);
        loop {
            let page = match pages.next_page().await {
                Ok(Some(page)) if page.is_complete && page.kept_since.is_none() => page,
                Ok(None) => return true,
                _ => return false,
            };
            let mut catalog = lock(&self.catalog);
            for TaskRow { task, state, node, container, exit_code, peak_memory_mb, .. } in page.tasks {
                let (Some(node), Some(container)) = (node, container) else {
                    if state == TaskState::Succeeded {
                        return false;
                    }
                    continue;
                };
                let has_run = state == TaskState::Succeeded || peak_memory_mb.is_some();
                let unrecorded =
                    (checks_lists && has_run).then_some("its log folders have no record of their end");
                let why = unlisted.get(&node).map(String::as_str).or(unrecorded);
                if let Some(why) = why.filter(|_| !catalog.knows_end(task, container)) {
                    let results = Some(RunResults::Lost { reason: why.to_owned() });
                    let exit = exit_code.map(ExitStatus);
                    catalog.note(&node, TaskRun { task, container, exit, is_running: false, results });
                }
            }
        }
    }

    /// Tells the catalog of the runs on every node.
    async fn list_all(&self, report: &ApplicationReport, patience: Duration) -> Result<Unlisted> {
        // A gang's task that has succeeded may have run again.
        let is_complete = || !is_gang(report) && lock(&self.catalog).is_complete();
        if is_complete() {
            return Ok(Unlisted::default());
        }
        let mut unlisted = Unlisted::default();
        let mut nodes = report.nodes.clone();
        let forgotten = report.log_aggregation.forgotten_nodes as usize;
        if forgotten > 0 && is_aggregated(report) {
            let ids: Vec<NodeId> =
                self.cluster.get(&format!("/api/v1/apps/{}/forgotten-nodes", self.id)).await?;
            nodes.extend(ids.into_iter().map(|id| NodeAddress { id, web: String::new() }));
        }
        let unknown = (report.nodes.len() + forgotten).saturating_sub(nodes.len());
        if unknown > 0 {
            unlisted
                .problems
                .push(format!("any results on {unknown} of its nodes: the managers have forgotten those"));
        }
        let lists: Vec<_> = nodes.into_iter().map(|node| self.list_node(report, node, patience)).collect();
        let mut lists = stream::iter(lists).buffer_unordered(NODES_AT_ONCE);
        while let Some(listed) = lists.next().await {
            if is_complete() {
                return Ok(Unlisted::default());
            }
            unlisted.nodes.extend(listed.err());
        }
        Ok(unlisted)
    }

    async fn list_node(
        &self,
        report: &ApplicationReport,
        node: NodeAddress,
        patience: Duration,
    ) -> Result<(), (NodeId, String)> {
        let id = node.id.clone();
        let problem = |why: &str| (id.clone(), why.to_owned());
        let mut source =
            Source::new(&self.cluster, self.id, node, is_aggregated(report), patience, self.warn);
        let began = Instant::now();
        loop {
            match self.read_list(&mut source, &id, report.state.has_ended()).await {
                Ok(true) if began.elapsed() >= STOPPING_TIMEOUT => {
                    return Err(problem("its tasks have not stopped"));
                }
                Ok(true) => sleep((began.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await,
                Ok(false) => return Ok(()),
                Err(failure) => source.recover(failure).await.map_err(|why| problem(&why))?,
            }
        }
    }

    /// Returns whether the job has ended, and the node has yet to stop one of its tasks.
    async fn read_list(
        &self,
        source: &mut Source<'_>,
        node: &NodeId,
        has_job_ended: bool,
    ) -> Result<bool, Failure> {
        let mut stream = source.open(None).await?;
        let mut runs = Vec::new();
        let is_complete = 'frames: loop {
            for frame in stream.next_batch().await? {
                match frame {
                    ResultFrame::Run(run) => runs.push(run),
                    ResultFrame::End { is_complete } => break 'frames is_complete,
                    ResultFrame::Bytes { .. } | ResultFrame::Unreadable { .. } => {}
                }
            }
        };
        source.note_progress();
        let mut catalog = lock(&self.catalog);
        let is_stopping =
            has_job_ended && runs.iter().any(|run| run.is_running && catalog.is_chosen(run.task));
        for mut run in runs {
            // What an unfinished upload lacks, the node may still have.
            run.results.take_if(|_| !is_complete && run.exit.is_none());
            catalog.note(node, run);
        }
        match (is_complete, source.is_node()) {
            (true, _) => Ok(is_stopping),
            // The node has yet to start its first container.
            (false, true) if !has_job_ended => Ok(false),
            (false, true) => {
                Err(Failure::Refused("the job's logs are in none of its log folders".to_owned()))
            }
            (false, false) => Err(Failure::Refused("it has not uploaded all of the job's logs".to_owned())),
        }
    }

    async fn download(
        &self,
        report: &ApplicationReport,
        due: Vec<Wanted>,
        patience: Duration,
    ) -> Result<Failures> {
        let mut failures = Vec::new();
        let mut by_node = BTreeMap::<NodeId, Vec<Wanted>>::new();
        for wanted in due {
            match wanted.results.clone() {
                RunResults::Kept { .. } => by_node.entry(wanted.node.clone()).or_default().push(wanted),
                RunResults::Lost { reason } => failures.push((wanted, reason)),
            }
        }
        let webs: BTreeMap<_, _> = report.nodes.iter().map(|node| (&node.id, &node.web)).collect();
        let mut downloads = Vec::new();
        for (id, archives) in by_node {
            let web = webs.get(&id).map(|web| (*web).clone()).unwrap_or_default();
            let node = NodeAddress { id, web };
            let source =
                Source::new(&self.cluster, self.id, node, is_aggregated(report), patience, self.warn);
            downloads.push(download_from(source, self.shared.clone(), archives));
        }
        let mut downloads = stream::iter(downloads).buffer_unordered(NODES_AT_ONCE);
        while let Some(failed) = downloads.next().await {
            failures.extend(failed?);
        }
        Ok(failures)
    }

    /// `problems` are about whole tasks and nodes.
    async fn sum_up(&self, mut problems: Vec<String>, has_job_ended: bool) -> Result<Fetched> {
        let (reruns, without_results, has_choice) = {
            let catalog = lock(&self.catalog);
            let without_results =
                if self.has_patterns { catalog.succeeded_without_results() } else { TaskSet::default() };
            (catalog.reruns(), without_results, catalog.has_choice())
        };
        let (id, shared) = (self.id, self.shared.clone());
        let sum_up = move || {
            let mut folder = lock(&shared.folder);
            let Findings { losses, unnamed_losses, mut notes, unmatched } =
                std::mem::take(&mut *lock(&shared.findings));
            for (task, last) in reruns {
                if let Err(error) = folder.move_earlier_run_aside(task, last) {
                    problems.push(format!(
                        "the folder of task {task} still has the results of an earlier run: {error}"
                    ));
                }
            }
            if problems.is_empty() {
                if has_job_ended && !has_choice {
                    folder.discard_partial_results(id);
                }
                if unmatched.is_empty() && !without_results.is_empty() {
                    notes
                        .push(format!("{} left no file that --output matches", task_names(&without_results)));
                }
                let line = |pattern: &OutputPattern| {
                    format!("no task left a file that --output '{}' matches", shown(pattern.as_str()))
                };
                problems.extend(unmatched.iter().map(line));
            }
            problems.extend(losses);
            problems.extend((unnamed_losses > 0).then(|| format!("and {unnamed_losses} more")));
            notes.extend(folder.replacement_note());
            let tasks = task_set(folder.placed.keys().copied());
            Fetched {
                folder: folder.close(),
                tasks,
                losses: problems,
                can_resume: false,
                notes,
                has_job_ended,
            }
        };
        Ok(spawn_blocking(sum_up).await?)
    }
}

/// Downloads one node's archives, many in each request.
async fn download_from(
    mut source: Source<'_>,
    shared: Arc<Shared>,
    archives: Vec<Wanted>,
) -> Result<Failures> {
    let mut transfer = spawn_blocking(move || Transfer::new(shared, archives)).await?;
    loop {
        let failure = if !transfer.pending.is_empty() {
            let failure;
            (transfer, failure) = request(&mut source, transfer).await?;
            failure
        } else if let Some((_, reason)) = transfer.unreadable.first() {
            let failure = Failure::Refused(reason.clone());
            transfer.pending.extend(transfer.unreadable.drain(..).map(|(wanted, _)| wanted));
            Some(failure)
        } else {
            return Ok(transfer.failed);
        };
        if let Some(failure) = failure
            && let Err(why) = source.recover(failure).await
        {
            let Transfer { pending, unreadable, mut failed, .. } = transfer;
            failed.extend(pending.into_iter().map(|wanted| (wanted, why.clone())).chain(unreadable));
            return Ok(failed);
        }
    }
}

async fn request(source: &mut Source<'_>, mut transfer: Transfer) -> Result<(Transfer, Option<Failure>)> {
    let (positions, mut transfer) = spawn_blocking(move || (transfer.next_request(), transfer)).await?;
    let mut stream = match source.open(Some(&ArchivePosition::join(&positions))).await {
        Ok(stream) => stream,
        Err(failure) => return Ok((transfer, Some(failure))),
    };
    while !transfer.is_request_over() {
        let frames = match stream.next_batch().await {
            Ok(frames) => frames,
            Err(failure) => return Ok((transfer, Some(failure))),
        };
        let before = transfer.progress;
        let write = move || {
            for frame in frames {
                transfer.take(frame);
            }
            transfer
        };
        transfer = spawn_blocking(write).await?;
        if transfer.progress != before {
            source.note_progress();
        }
    }
    Ok((transfer, None))
}

fn is_gang(report: &ApplicationReport) -> bool {
    report.tags.contains(GANG_TAG)
}

fn is_aggregated(report: &ApplicationReport) -> bool {
    report.log_aggregation.status != LogAggregationStatus::Disabled
}

fn task_names(tasks: &TaskSet) -> String {
    format!("{} {}", if tasks.len() == 1 { "task" } else { "tasks" }, task_ranges(tasks))
}
