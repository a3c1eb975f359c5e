//! A cluster on this machine: `heddle up`, `down` and `env`, and the temporary cluster of `heddle run`.
//!
//! Nothing supervises the daemons and no file records their pids. Each is recognised by its command line,
//! which names the cluster's folder, so a reused pid cannot be mistaken for one.

mod compose;
mod daemon;
mod folder;
mod keys;
mod ports;
mod processes;
mod shuffle_ports;
mod start;
mod stop;
mod temporary;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
pub(crate) use compose::parse_setting;
use config::{self, Configuration, Scheme};
pub(crate) use daemon::detach_if_asked;
pub(crate) use folder::Folder;
use hadoop::user::TOKEN_FILE_VARIABLE;
pub(crate) use start::StartOptions;
pub(crate) use temporary::{TemporaryCluster, keep_temporary_cluster, run_cleanup_process};

use self::start::Lifetime;
use crate::output::{self, Format, shell_word};
use crate::units;

#[derive(clap::Args)]
pub(crate) struct FolderFlag {
    /// The cluster's folder [default: that of --conf or $YARN_CONF_DIR, else ~/.local/state/heddle/cluster]
    #[arg(long = "dir", value_name = "DIR")]
    path: Option<PathBuf>,
}

impl FolderFlag {
    fn folder(&self, conf: Option<&Path>) -> Result<Folder> {
        match &self.path {
            Some(dir) => Folder::at(dir),
            None => Folder::implied(conf),
        }
    }
}

#[derive(clap::Args)]
#[command(after_help = "\
Run again on the same folder, it starts whatever is not running, with the same ports and data.

Examples:
  heddle up
  heddle up --dir /tmp/trial --nodes 3 --from /etc/hadoop/conf --set yarn.nodemanager.resource.memory-mb=4096")]
pub(crate) struct Up {
    #[command(flatten)]
    dir: FolderFlag,
    #[command(flatten)]
    options: StartOptions,
}

pub(crate) async fn up(Up { dir, options }: Up, conf: Option<&Path>) -> Result<()> {
    let folder = dir.folder(conf)?;
    let started = start::start(&folder, &options, Lifetime::Permanent).await?;
    output::print(format_args!(
        "{} and {} run in {folder} ({}).",
        units::count(started.plan.managers, "resource manager"),
        units::count(started.plan.nodes, "node"),
        match started.children.len() {
            0 => "all were running".to_owned(),
            count => format!("started {count}"),
        }
    ))?;
    if !started.children.is_empty() {
        output::note(format_args!("Point Spark and heddle at it:  eval \"$({})\"", folder.command("env")));
        let conf = Configuration::load_dir(folder.conf().as_ref())?;
        if let Some(first) = config::managers(&conf)?.first() {
            let scheme = Scheme::read(&conf)?;
            output::note(format_args!("Open its console:              {scheme}://{}", first.web));
        }
        output::note(format_args!("Stop it:                       {}", folder.command("down")));
    }
    Ok(())
}

pub(crate) fn down(dir: &FolderFlag, conf: Option<&Path>) -> Result<()> {
    let folder = dir.folder(conf)?;
    // Daemons can outlive their folder, and are stopped all the same.
    let lock = if folder.holds_cluster() { Some(folder.lock()?) } else { None };
    let was_running = stop::everything(&folder)?;
    output::print(match (was_running, &lock) {
        (true, Some(_)) => format!("Stopped the cluster in {folder}. Its data is kept."),
        (true, None) => format!("Stopped the cluster that was in {folder}."),
        (false, Some(_)) => format!("The cluster in {folder} was not running."),
        (false, None) if dir.path.is_none() => "There is no local cluster to stop.".to_owned(),
        (false, None) => bail!("{folder} holds no cluster; give --dir the folder that `heddle up` was given"),
    })
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  eval \"$(heddle env)\" && spark-submit --master yarn job.py")]
pub(crate) struct Env {
    #[command(flatten)]
    dir: FolderFlag,
    #[command(flatten)]
    format: Format,
}

pub(crate) fn env(Env { dir, format }: Env, conf: Option<&Path>) -> Result<()> {
    let folder = dir.folder(conf)?;
    let plan = folder
        .plan()?
        .with_context(|| format!("{folder} holds no cluster; start one with `{}`", folder.command("up")))?;
    let mut variables = folder.variables();
    if plan.is_secure && keys::is_owned_by_this_user(&folder)? {
        variables.insert(TOKEN_FILE_VARIABLE, folder.admin_token());
    } else if plan.is_secure {
        output::note(format_args!(
            "This is another user's cluster. Ask its owner for a token, and name that file in {TOKEN_FILE_VARIABLE}."
        ));
    }
    if format.json {
        output::print_json(&variables)
    } else {
        let exports = variables.iter().map(|(name, value)| format!("export {name}={}", shell_word(value)));
        output::print_as_is(exports.collect::<Vec<_>>().join("\n"))
    }
}
