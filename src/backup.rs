//! `heddle backup` and `heddle restore`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use client::{Cluster, Survey};
use model::api::Restored;
use schema::Version;

use crate::{connect, member, output};

const ROUTE: &str = "/api/v1/backup";
const TIMEOUT: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  heddle backup /var/backups/heddle.backup")]
pub(crate) struct Backup {
    /// The file to write. It holds the secrets of unfinished applications, so only its owner may read it
    file: PathBuf,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  heddle restore /var/backups/heddle.backup")]
pub(crate) struct Restore {
    /// A file that `heddle backup` wrote
    file: PathBuf,
    /// Restore even if the cluster holds applications, which are then stopped and forgotten
    #[arg(long)]
    force: bool,
    /// Bring back users' tokens too, although some may have been revoked since the backup was taken
    #[arg(long)]
    keep_tokens: bool,
}

pub(crate) async fn save(Backup { file }: Backup, conf: Option<&Path>) -> Result<ExitCode> {
    let cannot_write = || format!("cannot write {}", file.display());
    if file.exists() && !file.is_file() {
        bail!("{}: it is not a plain file; name one", cannot_write());
    }
    // An earlier backup of the same name is replaced only once this one is complete.
    let draft = durable::Draft::new(&file, 0o600).with_context(cannot_write)?;
    let mut cluster = connect::find(conf)?;
    // A follower does not forward very large replies.
    cluster.prefer_leader().await;
    let backup = cluster.exchange("GET", ROUTE, None, TIMEOUT).await?;
    draft.commit(&backup[..]).with_context(cannot_write)?;
    output::print(format_args!("Saved {} bytes to {}", backup.len(), file.display()))?;
    Ok(ExitCode::SUCCESS)
}

/// If every manager has lost its data folder, they wait for consent to start a new cluster. A restore gives it.
async fn recover_if_all_folders_are_lost(cluster: &Cluster, survey: &Survey, backup: &[u8]) -> Result<()> {
    if let Some((manager, _)) = &survey.recovery
        && survey.answering().next().is_none()
    {
        rm_node::check_backup(backup)?;
        cluster.consent_to_recovery(manager, false).await?;
        member::wait_for_recovery(cluster).await?;
    }
    Ok(())
}

pub(crate) async fn restore(
    Restore { file, force, keep_tokens }: Restore,
    conf: Option<&Path>,
) -> Result<ExitCode> {
    let backup = std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
    let cannot_restore = || format!("cannot restore {}", file.display());
    let mut cluster = connect::find(conf)?;
    let survey = cluster.survey_for_recovery().await;
    recover_if_all_folders_are_lost(&cluster, &survey, &backup).await.with_context(cannot_restore)?;
    cluster.prefer_leader().await;
    let path = format!("{ROUTE}?force={force}&keep_tokens={keep_tokens}");
    let how_to_check = "If `heddle app list` shows the backup's applications, the restore has taken effect.";
    let reply = cluster.exchange_once("PUT", &path, Some(backup), TIMEOUT, how_to_check).await;
    let Restored { applications, unfinished } = serde_json::from_slice(&reply.with_context(cannot_restore)?)?;
    output::print(format_args!("Restored the queues, labels, nodes and {applications} applications"))?;
    let is_leader_old = survey.leader().is_some_and(|leader| leader.version() == Version::first());
    if cluster.uses_token() && is_leader_old {
        output::warn(
            "release 0.1.0 brings a backup's tokens back into a cluster that has issued none, even those revoked \
             since; check `heddle token list`",
        );
    } else if cluster.uses_token() && !keep_tokens {
        output::note(
            "The backup's tokens were not restored, since some may have been revoked. See --keep-tokens.",
        );
    }
    if unfinished > 0 {
        output::warn(format_args!(
            "{unfinished} of them had not ended and are now KILLED; submit those again that are still needed"
        ));
    }
    Ok(ExitCode::SUCCESS)
}
