//! `heddle simulate`: loads real resource managers with simulated nodes and applications.

mod cluster;
mod report;
mod workload;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use client::{Cluster, Survey};
use model::calls::ManagerStatus;
use simulator::{Observer, RunOptions};

use crate::output::{self, Format};
use crate::units::parse_time;

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
/// The time limit for a workload that ends by itself. It is reached only if some container can never be granted.
const FINITE_DURATION: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
#[command(after_help = "\
It starts three resource managers of its own, and removes them afterwards. Exits 1 if an application fails.

Examples:
  heddle simulate --nodes 1000 --applications 100 --queues 10
  heddle simulate --from /etc/hadoop/conf --queue-file new.xml --workload monday.json --duration 5m")]
pub(crate) struct Arguments {
    /// A JSON file of nodes and applications, in place of the flags that describe them
    #[arg(long, value_name = "FILE", conflicts_with = "Flags")]
    workload: Option<PathBuf>,
    /// How long to measure [default: 10s, or until a workload of jobs has finished]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    duration: Option<Duration>,
    /// Kill the leader this far into the measurement, and time the failover
    #[arg(long, value_name = "TIME", value_parser = parse_time, conflicts_with = "existing")]
    kill_leader_at: Option<Duration>,
    /// Make masters and submitters call a follower, which forwards to the leader
    #[arg(long)]
    through_follower: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten, next_help_heading = "The workload")]
    flags: workload::Flags,
    #[command(flatten, next_help_heading = "The cluster")]
    target: cluster::Flags,
}

pub(crate) async fn run(arguments: Arguments, conf: Option<&Path>) -> Result<()> {
    let Arguments { workload, duration, kill_leader_at, through_follower, format, flags, target } = arguments;
    let mut workload = workload.map_or_else(|| flags.workload(), |file| workload::read(&file))?;
    let duration = duration.unwrap_or(if workload.is_finite() { FINITE_DURATION } else { DEFAULT_DURATION });
    ensure!(!duration.is_zero(), "--duration must be above 0");
    ensure!(kill_leader_at.is_none_or(|at| at < duration), "--kill-leader-at must be less than --duration");
    simulator::raise_connection_limits(workload.node_count(), workload.application_count())?;

    let target = target.open(&workload, conf).await?;
    let leaves = target.leaves().await?;
    for group in workload.applications.iter_mut().filter(|group| group.queues.is_empty()) {
        ensure!(
            !leaves.is_empty(),
            "no leaf queue is running; name the applications' queues in a --workload"
        );
        group.queues.clone_from(&leaves);
    }
    let options = RunOptions {
        workload,
        managers: target.cluster.managers.clone(),
        data: target.data()?,
        duration,
        kill_leader_at,
        calls_follower: through_follower,
        cleans_up: target.temporary.is_none(),
    };
    let outcome =
        simulator::run(options, &TerminalObserver(&target.cluster), daemon::stop_requested()?).await?;
    format.print(&outcome, report::text(&outcome))?;
    for problem in &outcome.problems {
        output::error(format_args!("{problem}"));
    }
    if outcome.problems.is_empty() { Ok(()) } else { Err(output::Reported.into()) }
}

/// Reads the managers' statuses for the simulator, and prints its progress.
struct TerminalObserver<'a>(&'a Cluster);

impl Observer for TerminalObserver<'_> {
    async fn statuses(&self) -> Vec<ManagerStatus> {
        Survey::take(self.0).await.answering().cloned().collect()
    }

    fn announce(&self, progress: &str) {
        output::note(progress);
    }
}
