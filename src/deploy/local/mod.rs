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
mod start;
mod stop;
mod temporary;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
pub(crate) use compose::parse_setting;
use config::{self, Configuration, Scheme};
pub(crate) use daemon::detach_if_asked;
pub(crate) use folder::Folder;
use hadoop::user::TOKEN_FILE_VARIABLE;
use serde_json::json;
pub(crate) use temporary::{TemporaryCluster, run_cleanup_process};

use self::start::{Lifetime, StartOptions};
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
    /// How many resource managers a new cluster has [default: 3]
    #[arg(long, value_name = "N", value_parser = PossibleValuesParser::new(["1", "3", "5"]).try_map(|n| n.parse::<u16>()))]
    rms: Option<u16>,
    /// How many nodes; an existing cluster can grow [default: 2]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(..=100))]
    nodes: Option<u16>,
    /// Take the files of this Hadoop configuration folder, with new addresses and paths
    #[arg(long, value_name = "CONF_DIR")]
    from: Option<PathBuf>,
    /// Set a configuration key; an empty value unsets it
    #[arg(long, value_name = "KEY=VALUE", value_parser = compose::parse_setting)]
    set: Vec<(String, String)>,
    /// Make the new cluster require tokens, so that several users can share it; `heddle env` exports the admin's token
    #[arg(long)]
    secure: bool,
}

pub(crate) async fn up(arguments: Up, conf: Option<&Path>) -> Result<ExitCode> {
    let Up { dir, rms, nodes, from, set, secure } = arguments;
    let folder = dir.folder(conf)?;
    let options = StartOptions {
        managers: rms,
        nodes,
        is_secure: secure,
        from,
        settings: set,
        ..StartOptions::default()
    };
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
            output::note(format_args!(
                "Open its console:              {}://{}",
                Scheme::read(&conf)?,
                first.web
            ));
        }
        output::note(format_args!("Stop it:                       {}", folder.command("down")));
    }
    Ok(ExitCode::SUCCESS)
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  heddle down --dir /tmp/trial")]
pub(crate) struct Down {
    #[command(flatten)]
    dir: FolderFlag,
}

pub(crate) async fn down(Down { dir }: Down, conf: Option<&Path>) -> Result<ExitCode> {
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
    })?;
    Ok(ExitCode::SUCCESS)
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  eval \"$(heddle env)\" && spark-submit --master yarn job.py")]
pub(crate) struct Env {
    #[command(flatten)]
    dir: FolderFlag,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn env(Env { dir, format }: Env, conf: Option<&Path>) -> Result<ExitCode> {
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
        output::print_json(&json!(variables))?;
    } else {
        let exports = variables.iter().map(|(name, value)| format!("export {name}={}", shell_word(value)));
        output::print_as_is(exports.collect::<Vec<_>>().join("\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}
