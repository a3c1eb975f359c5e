//! Turns a job's options into a submission.

mod conditions;
mod env_file;
mod hdfs_tokens;
mod options;
mod rerun;
mod shared_files;
mod sweep;
mod task_files;
mod time_limit;
mod variables;

use anyhow::{Result, anyhow, ensure};
use job::Spec;
use model::calls::{GetNewApplication, NewApplication};
use model::records::{ErrorCode, Resources, Submission};
use schema::Format;

pub use self::options::{Memory, Options};
pub use self::rerun::Rerun;
use crate::cluster::{Cluster, error_code};
use crate::units;
use crate::upload::Upload;

/// Shows the user a warning.
pub type Warn = fn(String);

/// Gets an id for the job, and uploads its files.
pub async fn prepare(
    cluster: &Cluster,
    options: &Options,
    mut spec: Spec,
    upload: &Upload<'_>,
    warn: Warn,
) -> Result<Submission> {
    let NewApplication { id, maximum_allocation } = cluster.call(&GetNewApplication {}).await?;
    cluster.require_format(spec.needed_format(), "A job with these options").await?;
    let conditions = options.conditions.resolve(warn);
    if conditions.is_some() {
        cluster.require_format(Format(2), "A job that waits or repeats").await?;
    }
    ensure!(
        spec.size().fits_in(&maximum_allocation),
        "a task of {} can never run: the largest container on this cluster is {}\n\
         Ask for less with --memory and --vcores, or see yarn.scheduler.maximum-allocation-mb and -vcores.",
        exact_size(&spec.size()),
        exact_size(&maximum_allocation),
    );
    let urls = options.shared.remote_urls();
    let conf_dir = cluster.dir.clone();
    let tokens = tokio::task::spawn_blocking(move || hdfs_tokens::for_job(urls, &conf_dir, warn)).await??;
    if tokens.credentials.tokens().next().is_some() {
        spec.set_tokens(&tokens.credentials);
    }
    options.shared.add_urls(&mut spec, &cluster.dir, &tokens.credentials).await?;
    let has_inputs = spec.sweep.inputs.is_some();
    upload.send(cluster, id, &mut spec).await.map_err(|error| match error_code(&error) {
        Some(ErrorCode::NoRoomForUpload) if has_inputs => anyhow!(
            "{error:#}\nThe inputs of a sweep are part of the upload. Split them over several jobs, or pass large files \
             with --shared-file."
        ),
        Some(ErrorCode::NoRoomForUpload) => {
            anyhow!("{error:#}\nFor a file that the nodes can read at the same path, use --shared-file. For a packed environment, use --shared-archive.")
        }
        _ => error,
    })?;
    if conditions.is_some() {
        spec.accept_changes_of_shared_files();
    }
    let mut submission = spec.submission(id, &options.name())?;
    submission.conditions = conditions;
    submission.keeps_tokens = tokens.has_users_own;
    submission.tags.extend(options.tags.iter().cloned());
    submission.priority = options.priority;
    submission.label.clone_from(&options.label);
    if let Some(queue) = &options.queue {
        submission.queue.clone_from(queue);
    } else if let Some(reservation) = options.reservation {
        submission.queue = cluster.reservation(reservation).await?.queue;
    }
    submission.reservation = options.reservation;
    Ok(submission)
}

/// Formats a size in MiB, the unit of the configuration keys, because two rounded sizes could look the same.
pub fn exact_size(size: &Resources) -> String {
    format!("{} MiB and {}", size.memory_mb, units::count(size.vcores, "vcore"))
}
