//! The command line of `heddle run`.

use client::job::Options;

use super::reporting::Reporting;
use crate::results::ResultOptions;

const EXAMPLES: &str = "\
Each task sees HEDDLE_APP_ID, HEDDLE_TASK_INDEX, from 0, and HEDDLE_TASK_COUNT.
With no cluster, a temporary one is started.
The files that a task creates in its work folder, outside tmp/, are its results, and are brought here.

Examples:
  heddle run -n 3 -- sh -c 'echo task $HEDDLE_TASK_INDEX'
  heddle run -n 10 --output '*.csv' --output-dir results -- sh -c 'seq 3 > out.csv'
  heddle run --start 03:00 --every 1d --file report.py -- python3 report.py
  heddle run -n 100 --memory 256m..4g --retries 2 --file fit.py -- python3 fit.py
  heddle run --each-row grid.csv --max-parallel 8 --time-limit 2h -- sh -c 'fit --lr \"$HEDDLE_ROW_LR\"'
  heddle run --gang -n 4 --shared-archive hdfs://main/env.tar.gz --file train.py -- env/bin/python train.py";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    #[command(flatten)]
    pub(super) job: Options,
    #[command(flatten)]
    pub(super) results: ResultOptions,
    /// Print the application's id and leave the job running
    #[arg(long)]
    pub(super) detach: bool,
    #[command(flatten)]
    pub(super) reporting: Reporting,
    #[command(flatten)]
    pub(super) input: super::input::InputFlags,
}
