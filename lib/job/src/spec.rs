//! A job's description, and how it gets from `heddle run` to the AM.

use anyhow::{Context, Result, ensure};
use hadoop::job_key::JobKey;
use hadoop::token::Credentials;
use model::exec::{INPUT_VARIABLE, StandardInput};
use model::records::{
    ApplicationId, GANG_TAG, JOB_KIND, LaunchContext, LocalResource, MEMORY_CEILING_VARIABLE, Resources,
    Submission, TaskSet,
};
use schema::{Format, Since};
use serde::{Deserialize, Serialize};

use crate::files::TaskFiles;
use crate::sweep::Sweep;
use crate::time_limit::TimeLimit;

/// The application type of every job.
pub const APPLICATION_KIND: &str = JOB_KIND;

pub const MASTER_SIZE: Resources = Resources::new(128, 1);

/// The most tasks whose state is sure to fit in the AM's small container.
pub const MAX_TASKS: u32 = 1_000_000;

/// The job's description is a secret in the AM's credentials. Only the job's user can read those, and unlike
/// a command-line argument they have room for the longest command.
const SECRET_NAME: &str = "heddle.job";

/// Runs the AM from the folder of the node agent's own executable.
const MASTER_SCRIPT: &str = r#"
if [ -x "$HEDDLE_EXECUTABLE_DIR/heddle" ]; then exec "$HEDDLE_EXECUTABLE_DIR/heddle" am; fi
if [ -x "$HEDDLE_EXECUTABLE_DIR/am-client" ]; then exec "$HEDDLE_EXECUTABLE_DIR/am-client"; fi
echo "This node cannot run a job's master. Install heddle or am-client beside its nm-agent." >&2
exit 127
"#;

const MASTER_ATTEMPTS: i32 = 5;
const MASTER_FAILURE_WINDOW_MS: i64 = 600_000;
const MAX_DEFAULT_NAME_CHARS: usize = 60;

/// The name of a job that was given none: the start of its command, on one line.
pub fn default_name(command: &str) -> String {
    Vec::from_iter(command.split_whitespace()).join(" ").chars().take(MAX_DEFAULT_NAME_CHARS).collect()
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    /// The indexes run from 0 to below this. [`tasks_to_run`](Self::tasks_to_run) may be fewer.
    pub tasks: u32,
    pub memory_mb: i64,
    /// This is above `memory_mb` if tasks may grow.
    pub max_memory_mb: i64,
    pub vcores: i64,
    pub retries: u32,
    pub opportunistic: bool,
    pub gang: bool,
    pub(crate) launch: LaunchContext,
    /// The tasks to run. `None` means all.
    #[serde(default, with = "Since::<2>")]
    pub indexes: Option<TaskSet>,
    #[serde(default, with = "Since::<2>")]
    pub files: TaskFiles,
    /// Anything but the default must come from a `heddle run` that stays attached.
    #[serde(default, with = "Since::<2>")]
    pub input: StandardInput,
    #[serde(default, with = "Since::<2>")]
    pub sweep: Sweep,
    #[serde(default, with = "Since::<2>")]
    pub time_limit: TimeLimit,
}

impl Spec {
    /// Describes a job of one small task.
    pub fn new(launch: impl Into<LaunchContext>) -> Self {
        Self {
            tasks: 1,
            memory_mb: 256,
            max_memory_mb: 256,
            vcores: 1,
            retries: 0,
            opportunistic: false,
            gang: false,
            launch: launch.into(),
            indexes: None,
            files: TaskFiles::default(),
            input: StandardInput::Null,
            sweep: Sweep::default(),
            time_limit: TimeLimit::default(),
        }
    }

    /// The oldest format whose AMs and agents obey all of this description. They ignore a field that they do not know.
    pub fn needed_format(&self) -> Format {
        let Self { tasks, memory_mb, max_memory_mb, vcores, retries, opportunistic, gang, .. } = *self;
        let defaults = Self::new(self.launch.clone());
        let known =
            Self { tasks, memory_mb, max_memory_mb, vcores, retries, opportunistic, gang, ..defaults };
        if known == *self { Format::FIRST } else { Format(2) }
    }

    /// A gang always runs whole, because its tasks wait for each other.
    pub fn tasks_to_run(&self) -> TaskSet {
        let chosen = self.indexes.clone().filter(|_| !self.gang);
        chosen.unwrap_or_else(|| std::iter::once(0..self.tasks).collect())
    }

    pub fn add_resource(&mut self, name: &str, resource: LocalResource) -> Result<()> {
        let earlier = self.launch.resources.insert(name.to_owned(), resource);
        ensure!(earlier.is_none(), "two files are named {name:?}");
        Ok(())
    }

    /// Gives the AM and each task these tokens. Nodes fetch files and upload logs with them, and the RM renews them.
    pub fn set_tokens(&mut self, tokens: &Credentials) {
        self.launch.tokens = tokens.to_bytes();
    }

    pub fn submission(&self, id: ApplicationId, name: &str) -> Result<Submission> {
        let description = serde_json::to_vec(self)?;
        let mut credentials = Credentials::parse(&self.launch.tokens)?;
        credentials.secrets.insert(SECRET_NAME.into(), description);
        JobKey::add_new_to(&mut credentials);
        let mut master = LaunchContext::exact(["/bin/sh", "-c", MASTER_SCRIPT]);
        master.tokens = credentials.to_bytes();
        self.sweep.add_to_master(&mut master)?;
        Ok(Submission {
            name: name.to_owned(),
            kind: APPLICATION_KIND.to_owned(),
            tags: self.gang.then(|| GANG_TAG.to_owned()).into_iter().collect(),
            master_size: Some(MASTER_SIZE),
            master_launch: master,
            max_attempts: MASTER_ATTEMPTS,
            failure_validity_ms: MASTER_FAILURE_WINDOW_MS,
            keep_containers: true,
            ..Submission::new(id)
        })
    }

    /// Reads what [`submission`](Self::submission) has put into the AM's credentials.
    pub fn find_in(credentials: &Credentials) -> Result<(Self, JobKey)> {
        const MISSING: &str = "there is no job to run; a node starts this program for `heddle run`";
        let description = credentials.secrets.get(SECRET_NAME.as_bytes()).context(MISSING)?;
        let spec = serde_json::from_slice(description)
            .context("cannot read the job; submit it with the cluster's version of heddle")?;
        Ok((spec, JobKey::find_in(credentials).context(MISSING)?))
    }

    /// Each task's size at its first start.
    pub fn size(&self) -> Resources {
        Resources::new(self.memory_mb, self.vcores)
    }

    pub fn is_elastic(&self) -> bool {
        self.max_memory_mb > self.memory_mb
    }

    pub fn launch(&self, task: u32) -> LaunchContext {
        let mut launch = self.launch.clone();
        launch.set_variable("HEDDLE_TASK_INDEX", task.to_string());
        launch.set_variable("HEDDLE_TASK_COUNT", self.tasks.to_string());
        self.files.add_to(&mut launch);
        self.time_limit.add_to(&mut launch);
        if self.is_elastic() {
            launch.set_variable(MEMORY_CEILING_VARIABLE, self.max_memory_mb.to_string());
        }
        if self.input != StandardInput::Null {
            launch.set_variable(INPUT_VARIABLE, serde_json::json!(self.input).to_string());
        }
        launch
    }

    /// About how many bytes each task adds to a call that starts it.
    pub fn launch_bytes(&self) -> usize {
        serde_json::to_vec(&self.launch).map_or(0, |text| text.len())
    }
}
