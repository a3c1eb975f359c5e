//! `heddle run`: submits a job, and relays its output until it ends. Its AM is in `am_client::job`.

mod arguments;
mod hints;
mod input;
mod reporting;
mod rerun;
mod status;

use std::io::{self, IsTerminal};
use std::path::Path;
use std::time::{Duration, Instant};

use am_client::job::task_ranges;
use anyhow::{Context, Result, anyhow, bail, ensure};
pub(crate) use arguments::Arguments;
use client::Cluster;
use client::job::{Options, exact_size, prepare};
use client::results::Observer;
use client::upload::Upload;
use daemon::stop_requested;
use job::{MASTER_SIZE, Spec};
use model::calls::GetApplicationReport;
use model::records::{ApplicationId, ApplicationReport, ApplicationState, FinalStatus, TaskSet};
use model::wait::{Limit, Wait};
pub(crate) use rerun::{RerunArguments, rerun};

use self::input::Input;
use self::reporting::Reporting;
use self::status::Status;
use crate::deploy::local::{StartOptions, TemporaryCluster};
use crate::logs::{Delivery, Relay};
use crate::results::JobResults;
use crate::{connect, output, schedule};

/// How long to wait for the last output of a job that has been killed.
const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) async fn run(arguments: Arguments, conf: Option<&Path>) -> Result<()> {
    let reporting = arguments.reporting;
    output::set_quiet(reporting.quiet);
    let mut spec = arguments.job.spec(output::warn)?;
    let input = Input::add_to(&mut spec, &arguments.input)?;
    let upload = Upload::new(&arguments.job.files)?;
    let conditions = &arguments.job.conditions;
    ensure!(
        !conditions.is_schedule() || arguments.results.output_dir.is_none(),
        "--every returns at once, so it cannot fill --output-dir. Fetch a run's results with `heddle app fetch`"
    );
    let mut temporary = None;
    let cluster = match &connect::find_running(conf).await? {
        Some(cluster) => cluster.clone(),
        None if arguments.detach => {
            bail!("--detach needs a cluster that outlasts this command: start one with `heddle up`")
        }
        None if conditions.is_schedule() || !conditions.after.is_empty() => {
            bail!("--every and --after need a cluster that outlasts this command: start one with `heddle up`")
        }
        None if arguments.job.reservation.is_some() => {
            bail!(
                "--reservation needs the cluster that holds it: name that with --conf DIR, or run `heddle up`"
            )
        }
        None => temporary.insert(TemporaryCluster::start(&StartOptions::default()).await?).cluster.clone(),
    };
    arguments.results.check(&cluster).await?;
    let submission = prepare(&cluster, &arguments.job, spec.clone(), &upload, output::warn).await?;
    if conditions.is_schedule() {
        let id = cluster.submit(submission, &upload).await?;
        reporting.print_submitted(&cluster, id).await?;
        return schedule::announce(&cluster, id).await;
    }
    if arguments.detach {
        let id = cluster.submit(submission, &upload).await?;
        return detach(&cluster, id, !conditions.is_empty(), reporting).await;
    }
    // From here on a signal must not end this process before it has killed the job.
    let interrupt = stop_requested()?;
    let id = cluster.submit(submission, &upload).await?;
    let results = arguments.results.follow(&cluster, id, &spec, arguments.job.name(), temporary.is_some());
    let job = Attached { id, spec: &spec, options: Some(&arguments.job), reporting };
    attend(&cluster, job, input, results, interrupt).await
}

/// Prints the id of a job that has been submitted, and what it waits for.
async fn detach(
    cluster: &Cluster,
    id: ApplicationId,
    has_conditions: bool,
    reporting: Reporting,
) -> Result<()> {
    reporting.print_submitted(cluster, id).await?;
    if has_conditions && let Ok(report) = cluster.call(&GetApplicationReport { id }).await {
        if report.state == ApplicationState::Killed {
            output::warn(format_args!("{id} has ended. {}", report.diagnostics));
        } else if status::is_waiting_to_start(&report) {
            output::note(report.diagnostics);
        }
    }
    Ok(())
}

/// A job that this command follows.
struct Attached<'a> {
    id: ApplicationId,
    spec: &'a Spec,
    /// A rerun has none.
    options: Option<&'a Options>,
    reporting: Reporting,
}

/// Follows a job to its end, and kills it on an interrupt.
async fn attend(
    cluster: &Cluster,
    Attached { id, spec, options, reporting }: Attached<'_>,
    input: Input,
    results: JobResults,
    interrupt: impl Future<Output = ()>,
) -> Result<()> {
    let following = follow(cluster, id, spec, results.observer(), reporting);
    let mut following = std::pin::pin!(input.pass_during(cluster, id, following));
    let outcome = tokio::select! {
        ending = &mut following => {
            ending.and_then(|(report, delivery)| report_outcome(&report, &delivery, options))
        }
        () = interrupt => {
            let ending = async {
                kill(cluster, id, "`heddle run` was interrupted.").await?;
                let _ = tokio::time::timeout(LAST_OUTPUT_TIMEOUT, following).await;
                anyhow::Ok(anyhow!("interrupted; {id} was killed"))
            };
            tokio::select! {
                interruption = ending => Err(interruption?),
                () = stop_requested()? => bail!("interrupted again; `heddle app show {id}` tells if it still runs"),
            }
        }
    };
    let folder = results.folder();
    let outcome = results.finish(outcome, stop_requested()?).await;
    if !reporting.json {
        return outcome;
    }
    let printing = reporting::print_json(cluster, id, folder().filter(|folder| folder.is_dir())).await;
    outcome.and(printing)
}

/// Returns the last report, once all output has been printed.
async fn follow(
    cluster: &Cluster,
    id: ApplicationId,
    spec: &Spec,
    observer: Observer,
    reporting: Reporting,
) -> Result<(ApplicationReport, Delivery)> {
    let mut relay = Relay::of_job(cluster, id, spec);
    if reporting.json {
        relay.leave_standard_output_free().await;
    }
    relay.add_observer(observer).await;
    let mut status = Status::new(spec.tasks_to_run().len());
    let began = Instant::now();
    let shows_progress = io::stderr().is_terminal()
        && !reporting.quiet
        && !input::shares_terminal(spec)
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    let mut has_run_nothing = true;
    while let Some(report) = relay.reader.next_report().await? {
        if report.state.has_ended() {
            return Ok((report, relay.finish().await?));
        }
        for condition in status.new_conditions(&report) {
            relay.note(condition).await;
        }
        // A report has diagnostics whenever something waits, so most jobs never need the second call.
        let may_wait = !report.diagnostics.is_empty() && !status::is_waiting_to_start(&report);
        let should_ask = status.should_ask_why(report.progress, may_wait, began.elapsed());
        // If the cluster cannot answer just now, a later round asks again.
        let waits = if should_ask { cluster.waits(id).await.unwrap_or_default() } else { Vec::new() };
        let reasons = status.new_reasons(&waits);
        // A job that has run tasks is not killed for a lack of nodes, because those nodes may come back.
        has_run_nothing &= report.progress == 0.0 && report.usage.used_containers <= 1;
        let obstacle = if has_run_nothing && waits.iter().any(|wait| wait.limit.is_lasting()) {
            let lasting = waits.into_iter().find(|wait| wait.limit.is_lasting());
            lasting.map(|wait| ("cannot run", wait))
        } else if spec.max_memory_mb > spec.memory_mb && report.usage.used_containers <= 1 {
            outgrown(waits, spec).map(|wait| ("has tasks that have outgrown the cluster", wait))
        } else {
            None
        };
        if let Some((problem, obstacle)) = obstacle {
            kill(cluster, id, &obstacle.to_string()).await?;
            relay.finish().await?;
            let master = exact_size(&MASTER_SIZE);
            bail!(
                "{id} {problem}, and was killed.\n{obstacle}\nBeside its tasks, a job needs {master} for its AM."
            );
        }
        for reason in reasons {
            relay.note(reason).await;
        }
        if shows_progress {
            relay.progress(status.line(&report, began.elapsed()));
        }
    }
    // Nobody reads the output any more, so the job ends, as a program at the head of a pipe would.
    kill(cluster, id, "The output of `heddle run` could not be written.").await?;
    relay.finish().await?;
    Err(output::Closed.into())
}

/// Returns one of the waits if every waiting task is an elastic task that has grown too large ever to fit.
fn outgrown(mut waits: Vec<Wait>, spec: &Spec) -> Option<Wait> {
    let is_outgrown = |wait: &Wait| {
        wait.limit.is_lasting() && wait.limit != Limit::NoEligibleNode && wait.size.memory_mb > spec.memory_mb
    };
    if waits.iter().all(is_outgrown) { waits.pop() } else { None }
}

async fn kill(cluster: &Cluster, id: ApplicationId, reason: &str) -> Result<()> {
    let killing = cluster.kill(id, Some(reason.to_owned())).await;
    killing.map(drop).with_context(|| format!("the job may still run; end it with `heddle app kill {id}`"))
}

/// Reports how the job ended. The application's diagnostics hold the AM's summary.
fn report_outcome(report: &ApplicationReport, delivery: &Delivery, options: Option<&Options>) -> Result<()> {
    let ApplicationReport { id, state, final_status, diagnostics, .. } = report;
    let losses: String = delivery.losses.iter().map(|loss| format!("\n{loss}")).collect();
    if *final_status == FinalStatus::Succeeded {
        output::note(diagnostics.trim_end());
        return check_output(*id, delivery, &losses);
    }
    if !losses.is_empty() {
        output::warn(format_args!("some output may be missing:{losses}"));
    }
    if *state == ApplicationState::Killed {
        bail!("{id} was killed.\n{}", diagnostics.trim());
    }
    let hint = options
        .and_then(|options| hints::for_failure(options, delivery.cause, diagnostics))
        .map(|hint| format!("\nhint: {hint}"))
        .unwrap_or_default();
    bail!("{id} failed.\n{}{hint}", diagnostics.trim())
}

/// Fails if the output of a task's last run is incomplete. Output that was lost from an earlier run does not matter.
fn check_output(id: ApplicationId, Delivery { missing, mixed, .. }: &Delivery, losses: &str) -> Result<()> {
    ensure!(
        missing.is_empty(),
        "{id} succeeded, but the output of {} is not complete.{losses}\n\
         `heddle app logs {id}` prints what the nodes still hold.",
        task_names(missing)
    );
    ensure!(
        mixed.is_empty(),
        "{id} succeeded, but {} ran again and printed something else than before, so standard output holds parts \
         of two runs.\n`heddle app logs {id} --json` tells the runs apart by their containers.",
        task_names(mixed)
    );
    Ok(())
}

fn task_names(tasks: &TaskSet) -> String {
    format!("{} {}", if tasks.len() == 1 { "task" } else { "tasks" }, task_ranges(tasks))
}
