//! A temporary folder, and `heddle` commands that see nothing of the developer's own clusters.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{Outcome, Running};

pub const HEDDLE: &str = env!("CARGO_BIN_EXE_heddle");

/// The folder with `heddle`, `rm-node`, `nm-agent` and `am-client`. `cargo test` builds only the first.
pub fn built_programs() -> &'static Path {
    let built = Path::new(HEDDLE).parent().unwrap();
    if !["rm-node", "nm-agent", "am-client"].iter().all(|name| built.join(name).exists()) {
        let profile = if built.ends_with("release") { "release" } else { "dev" };
        let build = ["build", "--workspace", "--bins", "--profile", profile];
        assert!(Command::new(env!("CARGO")).args(build).status().unwrap().success());
    }
    built
}

const CLUSTER_VARIABLES: [&str; 4] =
    ["YARN_CONF_DIR", "HADOOP_CONF_DIR", "HADOOP_USER_NAME", "HADOOP_TOKEN_FILE_LOCATION"];

/// Commands run in its folder. Their `TMPDIR` is its `tmp`, and their `XDG_STATE_HOME` its `state`.
pub struct Sandbox {
    folder: TempDir,
    variables: Vec<(&'static str, PathBuf)>,
}

impl Default for Sandbox {
    fn default() -> Self {
        let folder = tempfile::Builder::new().prefix("heddle-test-").tempdir().unwrap();
        let tmp = folder.path().join("tmp");
        let state = folder.path().join("state");
        fs::create_dir(&tmp).unwrap();
        Self { folder, variables: vec![("TMPDIR", tmp), ("XDG_STATE_HOME", state)] }
    }
}

impl Sandbox {
    pub fn set_variable(&mut self, name: &'static str, value: PathBuf) {
        self.variables.push((name, value));
    }

    /// The absolute path of a file in the folder.
    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).to_str().unwrap().to_owned()
    }

    /// Gives the file's path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self.path(name)
    }

    /// Empty if the file is missing.
    pub fn read(&self, name: &str) -> String {
        super::read_text(self.path(name).as_ref())
    }

    /// Shell text that blocks until the test has written the file `name`.
    pub fn gate(&self, name: &str) -> String {
        format!("until [ -e '{}' ]; do sleep 0.1; done", self.path(name))
    }

    /// Any program, in the sandbox's folder and environment.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        for name in CLUSTER_VARIABLES.iter().chain(&["VIRTUAL_ENV", "CONDA_PREFIX"]) {
            command.env_remove(name);
        }
        command.envs(self.variables.iter().cloned()).current_dir(self.folder.path());
        command
    }

    /// Starts `heddle ARGUMENTS` in the background.
    pub fn spawn(&self, arguments: &[&str]) -> Running {
        Running::start(self.program(HEDDLE).args(arguments))
    }

    /// Runs `heddle ARGUMENTS` to its end.
    #[track_caller]
    pub fn heddle(&self, arguments: &[&str]) -> Outcome {
        self.spawn(arguments).finish()
    }

    /// Runs `heddle ARGUMENTS --json`, which must succeed.
    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        let outcome = self.heddle(&[arguments, &["--json"]].concat());
        outcome.succeeded();
        outcome.json()
    }
}
