//! `heddle app fetch`, and what `heddle run` does with its job's results.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use client::Cluster;
use client::results::{self, Destination, Fetched, Follower, Observer};
use job::Spec;
use model::records::ApplicationId;
use serde_json::json;

use crate::deploy::local::keep_temporary_cluster;
use crate::output::{self, Format, shell_word};
use crate::units;

/// A shorter wait for the results is not announced.
const QUIET_WAIT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct FetchArguments {
    /// The job's id
    id: ApplicationId,
    /// The folder that gets each task's results, as DIR/INDEX/PATH. Give the same one again to resume
    dir: PathBuf,
    /// Only this task; may be repeated
    #[arg(long = "task", value_name = "INDEX")]
    tasks: Vec<u32>,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn fetch(
    cluster: &Cluster,
    FetchArguments { id, dir, tasks, format }: FetchArguments,
) -> Result<()> {
    let chosen =
        (!tasks.is_empty()).then(|| tasks.iter().map(|task| *task..task.saturating_add(1)).collect());
    let fetched = results::fetch(cluster, id, &dir, chosen, output::warn).await?;
    output::warn_all(&fetched.notes);
    let json = json!({
        "id": id,
        "folder": fetched.folder.as_deref().map(Path::to_string_lossy),
        "tasks": Vec::from_iter(fetched.tasks.ranges().flatten()),
        "missing": fetched.losses,
    });
    format.print(json, arrival(&fetched).unwrap_or_else(|| "No results were fetched.".to_owned()))?;
    if !fetched.has_job_ended && tasks.is_empty() {
        output::note(format_args!("{id} has not ended. Run this command again then, for the other tasks."));
    }
    if !fetched.losses.is_empty() {
        bail!(missing(id, &fetched));
    }
    Ok(())
}

/// The options of `heddle run` about results.
#[derive(clap::Args)]
pub(crate) struct ResultOptions {
    /// Bring each task's results to DIR/INDEX/PATH [default: a new folder that is named after the job]
    #[arg(long, value_name = "DIR", conflicts_with = "detach")]
    pub(crate) output_dir: Option<PathBuf>,
}

/// The results of a job that `heddle run` follows.
pub(crate) struct JobResults {
    id: ApplicationId,
    follower: Follower,
    /// The user has asked for them, so a missing one fails the command.
    are_required: bool,
    /// The cluster's configuration folder, if it is a temporary cluster.
    temporary_conf: Option<PathBuf>,
}

impl ResultOptions {
    pub(crate) async fn check(&self, cluster: &Cluster) -> Result<()> {
        let Some(folder) = &self.output_dir else { return Ok(()) };
        results::check_folder(folder)?;
        // An agent of the last release keeps no results.
        cluster.require_format(schema::Format(2), "--output-dir").await
    }

    pub(crate) fn follow(
        &self,
        cluster: &Cluster,
        id: ApplicationId,
        spec: &Spec,
        job_name: String,
        is_cluster_temporary: bool,
    ) -> JobResults {
        // A temporary cluster takes the results with it, so they need a place even if the present folder takes none.
        let parents =
            [PathBuf::new()].into_iter().chain(is_cluster_temporary.then(std::env::temp_dir)).collect();
        let destination =
            self.output_dir.clone().map_or(Destination::New { parents, job_name }, Destination::Given);
        JobResults {
            id,
            follower: Follower::start(cluster, id, spec, destination, output::warn),
            are_required: self.output_dir.is_some() || !spec.files.patterns.is_empty(),
            temporary_conf: is_cluster_temporary.then(|| cluster.dir.clone()),
        }
    }
}

impl JobResults {
    pub(crate) fn observer(&self) -> Observer {
        self.follower.observer()
    }

    /// Tells which folder the results go to, once that is known.
    pub(crate) fn folder(&self) -> impl Fn() -> Option<PathBuf> + use<> {
        self.follower.folder()
    }

    /// Fetches the remaining results of a job that has ended with `outcome`, unless `interrupt` comes first. The job's own
    /// failure is the command's error, if it has one.
    pub(crate) async fn finish(self, outcome: Result<()>, interrupt: impl Future<Output = ()>) -> Result<()> {
        let Self { id, follower, are_required, temporary_conf } = self;
        let folder = follower.folder();
        let later = || {
            if temporary_conf.is_some() {
                "the rest is removed with the temporary cluster".to_owned()
            } else {
                format!("{} fetches the rest", fetch_command(id, folder().as_deref()))
            }
        };
        let announcing = async {
            tokio::time::sleep(QUIET_WAIT).await;
            output::note(format_args!("heddle: fetching the results; after Ctrl-C, {}", later()));
            std::future::pending().await
        };
        let (problem, is_error) = tokio::select! {
            fetched = follower.finish() => match fetched {
                Ok(fetched) => (report(id, &fetched, temporary_conf.as_deref()), are_required),
                Err(error) => (Some(format!("cannot fetch the results: {error:#}\nLater, {}.", later())), are_required),
            },
            () = interrupt => (Some(format!("interrupted while fetching the results; {}", later())), true),
            () = announcing => (None, false),
        };
        match problem {
            Some(problem) if is_error && outcome.is_ok() => bail!(problem),
            Some(problem) => output::warn(problem),
            None => {}
        }
        outcome
    }
}

/// Says where the results are, and returns the message about those that are missing.
fn report(id: ApplicationId, fetched: &Fetched, temporary_conf: Option<&Path>) -> Option<String> {
    output::warn_all(&fetched.notes);
    if let Some(arrival) = arrival(fetched) {
        output::note(arrival);
    }
    if fetched.losses.is_empty() {
        return None;
    }
    let mut text = missing(id, fetched);
    if let Some(folder) = temporary_conf.filter(|_| fetched.can_resume).and_then(keep_temporary_cluster) {
        let folder = shell_word(&folder.to_string_lossy());
        text += &format!(
            "\nThe temporary cluster holds them, so its folder is kept. First run `heddle up --dir {folder}`, and add \
             `--conf {folder}/conf` to that command. Afterwards run `heddle down --dir {folder}`, and remove the folder."
        );
    }
    Some(text)
}

fn arrival(Fetched { folder, tasks, .. }: &Fetched) -> Option<String> {
    let folder = folder.as_ref().filter(|_| !tasks.is_empty())?;
    Some(format!(
        "The results of {} are in {}",
        units::count(tasks.len(), "task"),
        shell_word(&folder.to_string_lossy())
    ))
}

fn missing(id: ApplicationId, fetched: &Fetched) -> String {
    let mut text = format!("some results of {id} are missing:\n{}", fetched.losses.join("\n"));
    if fetched.can_resume {
        let command = fetch_command(id, fetched.folder.as_deref());
        text += &format!("\n{command} tries again, and keeps what has arrived.");
    }
    text
}

fn fetch_command(id: ApplicationId, folder: Option<&Path>) -> String {
    let folder = folder.map_or("DIR".to_owned(), |path| shell_word(&path.to_string_lossy()));
    format!("`heddle app fetch {id} {folder}`")
}
