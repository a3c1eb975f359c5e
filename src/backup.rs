//! `heddle backup` and `heddle restore`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use client::http::Request;
use client::{Cluster, Survey};
use history::BackupFile;
use model::api::Restored;
use model::text::shown;
use schema::Version;

use crate::{connect, member, output, queue};

const ROUTE: &str = "/api/v1/backup";
/// A backup may hold many GiB of history.
const TIMEOUT: Duration = Duration::from_secs(6 * 3600);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  heddle backup /var/backups/heddle.backup")]
pub(crate) struct Backup {
    /// The file to write. It holds the secrets of jobs, so only its owner may read it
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

pub(crate) async fn save(Backup { file }: Backup, conf: Option<&Path>) -> Result<()> {
    let cannot_write = || format!("cannot write {}", file.display());
    if file.exists() && !file.is_file() {
        bail!("{}: it is not a plain file; name one", cannot_write());
    }
    // An earlier backup of the same name is replaced only once this one is complete.
    let draft = durable::Draft::new(&file, 0o600).with_context(cannot_write)?;
    let mut cluster = connect::find(conf)?;
    // A follower does not forward very large replies.
    cluster.prefer_leader().await;
    cluster
        .send(ROUTE, Request::new("GET", None, TIMEOUT).saving_to(draft.file().try_clone()?), None)
        .await?;
    BackupFile::open(draft.file().try_clone()?).context("the backup did not arrive whole; try again")?;
    let bytes = draft.commit(io::empty()).with_context(cannot_write)?.metadata()?.len();
    output::print(format_args!("Saved {bytes} bytes to {}", file.display()))
}

/// A restore may read the backup more than once, so what comes from a pipe is copied to a temporary file.
fn open_backup(path: &Path) -> io::Result<File> {
    let mut file = File::open(path)?;
    if file.metadata()?.is_file() {
        return Ok(file);
    }
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut file, &mut copy)?;
    Ok(copy)
}

/// If every manager has lost its data folder, they wait for consent to start a new cluster. A restore gives it.
async fn recover_if_all_folders_are_lost(cluster: &Cluster, survey: &Survey, backup: &File) -> Result<()> {
    if let Some((manager, _)) = &survey.recovery
        && survey.answering().next().is_none()
    {
        rm_node::check_backup(backup.try_clone()?)?;
        cluster.consent_to_recovery(manager, false).await?;
        member::wait_for_recovery(cluster).await?;
    }
    Ok(())
}

async fn queue_acls(cluster: &Cluster) -> Result<BTreeMap<String, String>> {
    let source = queue::source_in_force(cluster).await?;
    let acls = source.iter().filter(|(key, _)| key.contains(".acl_"));
    Ok(acls.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
}

/// A restore brings back the backup's queues with their ACLs, which may admit users who have been shut out since.
fn acl_changes(before: &BTreeMap<String, String>, after: &BTreeMap<String, String>) -> Vec<String> {
    let describe = |acl: Option<&String>| acl.map_or("unset".to_owned(), |acl| format!("`{}`", shown(acl)));
    // A cluster without ACLs is open to everybody already, and is usually a new one.
    if before.is_empty() {
        return Vec::new();
    }
    let keys: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let change = |key: &String| {
        let old = describe(before.get(key));
        let new = describe(after.get(key));
        format!("the restore has changed {key} from {old} to {new}")
    };
    keys.into_iter().filter(|key| before.get(*key) != after.get(*key)).map(change).collect()
}

pub(crate) async fn restore(
    Restore { file, force, keep_tokens }: Restore,
    conf: Option<&Path>,
) -> Result<()> {
    let backup = open_backup(&file).with_context(|| format!("cannot read {}", file.display()))?;
    let cannot_restore = || format!("cannot restore {}", file.display());
    let mut cluster = connect::find(conf)?;
    let survey = cluster.survey_for_recovery().await;
    recover_if_all_folders_are_lost(&cluster, &survey, &backup).await.with_context(cannot_restore)?;
    cluster.prefer_leader().await;
    let acls_before = queue_acls(&cluster).await;
    let path = format!("{ROUTE}?force={force}&keep_tokens={keep_tokens}");
    let advice = "Even if `heddle app list` shows the backup's applications, their tasks and usage may be \
                  missing. Restore the backup again, with --force.";
    let reply = cluster.send(&path, Request::new("PUT", None, TIMEOUT).sending(backup), Some(advice)).await;
    let Restored { applications, unfinished } = serde_json::from_slice(&reply.with_context(cannot_restore)?)?;
    output::print(format_args!("Restored the queues, labels, nodes and {applications} applications"))?;
    let is_leader_old = survey.leader().is_some_and(|leader| leader.version() == Version::first());
    if cluster.is_authenticated() && is_leader_old {
        output::warn(
            "release 0.1.0 brings a backup's tokens back into a cluster that has issued none, even those revoked \
             since; check `heddle token list`",
        );
    } else if cluster.is_authenticated() && !keep_tokens {
        output::note(
            "The backup's tokens were not restored, since some may have been revoked. See --keep-tokens.",
        );
    }
    match (acls_before, queue_acls(&cluster).await) {
        (Ok(before), Ok(after)) => output::warn_all(acl_changes(&before, &after)),
        (Err(error), _) | (_, Err(error)) => {
            output::warn(format_args!(
                "cannot tell whether the restore has changed a queue's ACL: {error:#}"
            ));
        }
    }
    // A leader of release 0.1.0 has no such route, and no schedules.
    let schedules = cluster.schedules().await.unwrap_or_default().len();
    if schedules > 0 {
        output::note(format_args!(
            "The backup's schedules go on from now: {schedules}. See `heddle schedule list`."
        ));
    }
    if unfinished > 0 {
        output::warn(format_args!(
            "{unfinished} of them had not ended and are now KILLED; submit those again that are still needed"
        ));
    }
    Ok(())
}
