//! `heddle app rerun`: runs an ended job again, and follows it as `heddle run` would.

use anyhow::Result;
use client::Cluster;
use client::job::Rerun;
use daemon::stop_requested;
use model::records::ApplicationId;

use super::input::Input;
use super::{Attached, Reporting, attend, detach};
use crate::results::ResultOptions;
use crate::{output, units};

const EXAMPLES: &str = "\
The new application has the job's command, options, variables, files and inputs, and its tasks keep their indexes.
By default the cluster keeps those for a week after the job's end.

Example:
  heddle app rerun application_1700000000000_0001 --failed";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct RerunArguments {
    /// The ended job's id
    id: ApplicationId,
    /// Run only the tasks that have not succeeded. A gang runs whole
    #[arg(long)]
    failed: bool,
    /// Start only when these applications have succeeded. The job's earlier dependencies no longer count
    #[arg(long, value_name = "ID[,ID]", value_delimiter = ',')]
    after: Vec<ApplicationId>,
    #[command(flatten)]
    results: ResultOptions,
    /// Print the new application's id and leave it running
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    reporting: Reporting,
}

pub(crate) async fn rerun(cluster: &Cluster, arguments: RerunArguments) -> Result<()> {
    let RerunArguments { id: of, failed, after, reporting, .. } = arguments;
    output::set_quiet(reporting.quiet);
    arguments.results.check(cluster).await?;
    let has_conditions = !after.is_empty();
    let Some(rerun) = Rerun::prepare(cluster, of, failed, after, output::warn).await? else {
        output::note(format_args!("Every task of {of} has succeeded, so none is run again."));
        return if reporting.json { output::print_json(&()) } else { Ok(()) };
    };
    if arguments.detach {
        return detach(cluster, rerun.submit(cluster).await?, has_conditions, reporting).await;
    }
    // From here on a signal must not end this process before it has killed the job.
    let interrupt = stop_requested()?;
    let id = rerun.submit(cluster).await?;
    output::note(format_args!(
        "Running {} of {of} again, as {id}.",
        units::count(rerun.spec.tasks_to_run().len(), "task")
    ));
    let results = arguments.results.follow(cluster, id, &rerun.spec, rerun.name, false);
    let job = Attached { id, spec: &rerun.spec, options: None, reporting };
    attend(cluster, job, Input::default(), results, interrupt).await
}
