//! A local cluster's folder, and the plan that it keeps.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use client::location;
use serde::{Deserialize, Serialize};

use crate::deploy::authority::{ADMIN_TOKEN, AUTHORITY_FOLDER};
use crate::deploy::conf::generated::SPARK_LOCAL_IP;
use crate::output::{self, shell_word};

const PLAN_FILE: &str = "cluster.json";
const PLAN_FORMAT: u32 = 1;

/// The contents of `cluster.json`: what must be the same each time that the cluster starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Plan {
    format: u32,
    pub(super) managers: u16,
    pub(super) nodes: u16,
    #[serde(default)]
    pub(super) is_secure: bool,
    /// Whether one of its ports is for Spark's shuffle service. A plan of an earlier release has none.
    #[serde(default)]
    pub(super) has_spark_port: bool,
    /// The first port of each block that the cluster owns.
    pub(super) port_blocks: Vec<u16>,
    /// Every `--set` so far. They are kept so that they still apply after a later `--from`.
    pub(super) settings: BTreeMap<String, String>,
}

impl Plan {
    pub(super) fn new(managers: u16, nodes: u16) -> Self {
        Self { format: PLAN_FORMAT, managers, nodes, has_spark_port: true, ..Self::default() }
    }
}

/// A local cluster's folder, which need not exist. The path is absolute and has no links, so that two paths to one
/// folder are equal.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Folder(String);

impl Folder {
    pub(crate) fn at(path: &Path) -> Result<Self> {
        let resolved = resolve(path).with_context(|| format!("cannot use {} as a folder", path.display()))?;
        // The path goes into comma lists, variable expansion and containers' launch scripts.
        let is_special = |c: char| c.is_control() || ",$`\"\\".contains(c);
        match resolved.to_str() {
            Some(text) if !text.contains(is_special) && !text.ends_with(' ') => Ok(Self(text.to_owned())),
            _ => bail!(
                "Hadoop's settings cannot hold the path {}; choose a UTF-8 one without , $ ` \" \\ or a final blank",
                resolved.display()
            ),
        }
    }

    /// The folder that a command means when it has no `--dir`. After `heddle env` the variables name a local cluster,
    /// and the user means that one.
    pub(super) fn implied(conf: Option<&Path>) -> Result<Self> {
        match (config::named_folder(conf).and_then(|(_, dir)| Self::containing(&dir)), conf) {
            (Some(folder), _) => Ok(folder),
            (None, None) => Self::at(&location::default_folder()?),
            (None, Some(conf)) => bail!(
                "{} is not the configuration of a local cluster; name the cluster's folder with --dir, \
                 or start one from these files with `heddle up --from`",
                conf.display()
            ),
        }
    }

    /// The local cluster whose configuration folder this is.
    pub(crate) fn containing(conf: &Path) -> Option<Self> {
        let conf = conf.canonicalize().ok()?;
        Self::at(conf.parent()?)
            .ok()
            .filter(|folder| folder.holds_cluster() && Path::new(&folder.conf()) == conf)
    }

    pub(crate) fn path(&self) -> &Path {
        Path::new(&self.0)
    }

    pub(super) fn conf(&self) -> String {
        format!("{self}/conf")
    }

    pub(super) fn managers(&self) -> String {
        format!("{self}/managers")
    }

    pub(super) fn nodes(&self) -> String {
        format!("{self}/nodes")
    }

    pub(super) fn shuffle(&self) -> String {
        format!("{self}/shuffle")
    }

    pub(super) fn secrets(&self) -> String {
        format!("{self}/secrets")
    }

    pub(super) fn admin_token(&self) -> String {
        format!("{self}/{ADMIN_TOKEN}")
    }

    pub(super) fn logs(&self) -> PathBuf {
        self.path().join("logs")
    }

    pub(super) fn plan_file(&self) -> PathBuf {
        self.path().join(PLAN_FILE)
    }

    /// The paths that a new cluster writes, apart from its logs and its plan. None of them may exist beforehand.
    pub(super) fn contents(&self, is_secure: bool) -> Vec<String> {
        let keys =
            is_secure.then(|| [self.secrets(), self.admin_token(), format!("{self}/{AUTHORITY_FOLDER}")]);
        [self.conf(), self.managers(), self.nodes(), self.shuffle()]
            .into_iter()
            .chain(keys.into_iter().flatten())
            .collect()
    }

    pub(crate) fn holds_cluster(&self) -> bool {
        self.plan_file().exists()
    }

    pub(super) fn plan(&self) -> Result<Option<Plan>> {
        let read = || match fs::read(self.plan_file()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => parse_plan(&bytes?).map(Some),
        };
        read().with_context(|| {
            format!("cannot use {}, so the folder is left as it is", self.plan_file().display())
        })
    }

    /// Only its owner can enter a new folder, which will hold the cluster's keys.
    pub(super) fn create(&self) -> Result<()> {
        let create = || {
            fs::create_dir_all(self.path().parent().unwrap_or(self.path()))?;
            DirBuilder::new().recursive(true).mode(0o700).create(self.path())
        };
        create().with_context(|| format!("cannot create the folder {self}"))
    }

    /// Waits until no other `up` or `down` works in the folder, and keeps them out while the file is open.
    pub(super) fn lock(&self) -> Result<File> {
        let lock = || {
            let folder = File::open(self.path())?;
            if let Err(TryLockError::WouldBlock) = folder.try_lock() {
                output::note(format_args!("Waiting for another heddle command in {self}."));
            }
            folder.lock()?;
            io::Result::Ok(folder)
        };
        lock().with_context(|| format!("cannot lock {self}"))
    }

    /// The environment that points clients at the cluster. Its daemons are started with it too.
    pub(super) fn variables(&self) -> BTreeMap<&'static str, String> {
        BTreeMap::from([
            ("HADOOP_CONF_DIR", self.conf()),
            ("YARN_CONF_DIR", self.conf()),
            // Otherwise Spark's driver listens on the machine's outside address, or fails for lack of one.
            (SPARK_LOCAL_IP, super::ports::HOST.to_string()),
        ])
    }

    /// What the user types to run `subcommand` on this cluster.
    pub(crate) fn command(&self, subcommand: &str) -> String {
        let implied = Self::implied(None);
        let is_default =
            location::default_folder().and_then(|dir| Self::at(&dir)).is_ok_and(|default| default == *self);
        if is_default && implied.is_ok_and(|implied| implied == *self) {
            format!("heddle {subcommand}")
        } else {
            format!("heddle {subcommand} --dir {}", shell_word(&self.0))
        }
    }
}

impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Follows the links in the part of the path that exists.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        match component {
            Component::ParentDir => _ = resolved.pop(),
            other => resolved.push(other),
        }
        match resolved.canonicalize() {
            Ok(real) if real.is_dir() => resolved = real,
            Ok(_) => return Err(ErrorKind::NotADirectory.into()),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    Ok(resolved)
}

fn parse_plan(bytes: &[u8]) -> Result<Plan> {
    let json: serde_json::Value = serde_json::from_slice(bytes).context("it is damaged")?;
    if let Some(format) = json["format"].as_u64().filter(|&format| format > PLAN_FORMAT.into()) {
        bail!("it has format {format}, and this Heddle reads format {PLAN_FORMAT}; use a newer Heddle");
    }
    let plan: Plan = serde_json::from_value(json).context("it is damaged")?;
    ensure!(plan.has_valid_ports(), "it is damaged: its ports do not fit its managers and nodes");
    Ok(plan)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_folder_has_one_spelling() {
        let root = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(root.path(), root.path().join("link")).unwrap();
        let plain = Folder::at(&root.path().join("new")).unwrap();
        assert_eq!(Folder::at(&root.path().join("link/missing/../new/./")).unwrap(), plain);
    }

    #[test]
    fn a_plan_that_cannot_be_trusted_is_refused() {
        let plan = |format, blocks| {
            format!(r#"{{"format":{format},"managers":3,"nodes":2,"port_blocks":{blocks},"settings":{{}}}}"#)
        };
        assert!(parse_plan(plan(1, "[16000]").as_bytes()).is_ok());
        for (text, reason) in
            [(plan(2, "[16000]"), "newer"), (plan(1, "[]"), "damaged"), (plan(1, "[65535]"), "damaged")]
        {
            assert!(parse_plan(text.as_bytes()).unwrap_err().to_string().contains(reason), "{text}");
        }
    }
}
