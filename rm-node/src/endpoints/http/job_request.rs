//! The body that submits a job over REST. It has those options of `heddle run` that need no local file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use job::{MAX_TASKS, OutputPattern, Spec, TaskFiles, TimeLimit};
use model::records::{
    ApplicationId, LaunchContext, LocalResource, LocalResourceKind, NODE_VARIABLES, ReservationId,
    StartConditions, Submission, TOKEN_FILE, Timestamp, Visibility,
};
use model::text::shown;
use remote::Version;
use rm_core::calendar;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use utoipa::ToSchema;

const MAX_AMOUNT: i64 = i32::MAX as i64;

#[derive(Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
pub(super) struct JobRequest {
    /// The program and its arguments. They are not passed through a shell.
    command: Vec<String>,
    /// The number of tasks. The default is 1.
    tasks: Option<u32>,
    /// Run only the tasks with these indexes, each below `tasks`.
    indexes: Option<Vec<u32>>,
    /// Run at most this many tasks at a time.
    max_parallel: Option<u32>,
    /// Stop a task that has run for this long.
    time_limit_seconds: Option<u32>,
    /// The time between SIGTERM and SIGKILL. With a time limit, the default is 10.
    grace_seconds: Option<u32>,
    /// Each task's memory in MiB. The default is 256.
    memory_mb: Option<i64>,
    /// Lets each task's memory grow from `memory_mb` up to this.
    max_memory_mb: Option<i64>,
    /// Each task's vcores. The default is 1.
    vcores: Option<i64>,
    /// Variables for each task.
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// URLs on HDFS or S3. Each file or folder appears under its name in the work folder.
    #[serde(default)]
    shared_files: Vec<String>,
    /// For each folder's name, the URL on HDFS or S3 of an archive that is unpacked into it.
    #[serde(default)]
    shared_archives: BTreeMap<String, String>,
    /// Keep only the results that match one of these patterns, such as `plots/*.png`.
    #[serde(default)]
    output: Vec<String>,
    /// The absolute path of a folder that every node has. The tasks start there.
    chdir: Option<String>,
    /// How many times a failed task is run again.
    #[serde(default)]
    retries: u32,
    #[serde(default)]
    opportunistic: bool,
    #[serde(default)]
    gang: bool,
    /// The default is the command.
    name: Option<String>,
    queue: Option<String>,
    /// Needs `queue` too.
    reservation: Option<ReservationId>,
    label: Option<String>,
    priority: Option<i32>,
    #[serde(default)]
    tags: Vec<String>,
    /// Start only when these applications have succeeded.
    #[serde(default)]
    after: Vec<ApplicationId>,
    /// Start no earlier than this time, in RFC 3339.
    start: Option<String>,
    /// Makes a schedule, which runs the job at this interval.
    every_seconds: Option<u32>,
    /// The zone, such as Europe/Berlin, in which an interval of whole days keeps its time of day. The default is UTC.
    time_zone: Option<String>,
    /// An id from `/ws/v1/cluster/apps/new-application`. With it the request is safe to repeat.
    pub(super) id: Option<ApplicationId>,
}

/// An error names the field that has it.
impl<'de> Deserialize<'de> for JobRequest {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut track = serde_path_to_error::Track::new();
        let read = Self::deserialize(serde_path_to_error::Deserializer::new(from, &mut track));
        read.map_err(|error| match track.path() {
            path if path.iter().len() == 0 => error,
            path => D::Error::custom(format_args!("`{}`: {error}", shown(&path.to_string()))),
        })
    }
}

fn in_range(field: &str, value: i64, least: i64, most: i64) -> Result<i64, String> {
    if (least..=most).contains(&value) {
        return Ok(value);
    }
    Err(format!("`{field}` is {value}, and must be from {least} to {most}"))
}

impl JobRequest {
    pub(super) fn spec(&self, now: Timestamp) -> Result<Spec, String> {
        let mut spec = Spec::new(self.launch()?);
        spec.tasks = self.tasks.unwrap_or(spec.tasks);
        in_range("tasks", spec.tasks.into(), 1, MAX_TASKS.into())?;
        spec.memory_mb = in_range("memory_mb", self.memory_mb.unwrap_or(spec.memory_mb), 1, MAX_AMOUNT)?;
        let max_memory_mb = self.max_memory_mb.unwrap_or(spec.memory_mb);
        spec.max_memory_mb = in_range("max_memory_mb", max_memory_mb, spec.memory_mb, MAX_AMOUNT)?;
        spec.vcores = in_range("vcores", self.vcores.unwrap_or(spec.vcores), 1, MAX_AMOUNT)?;
        self.choose_tasks(&mut spec)?;
        if self.time_limit_seconds == Some(0) {
            return Err("`time_limit_seconds` must be above 0; for no limit, leave it out".to_owned());
        }
        let milliseconds = |seconds: u32| u64::from(seconds) * 1000;
        spec.time_limit =
            TimeLimit::new(self.time_limit_seconds.map(milliseconds), self.grace_seconds.map(milliseconds));
        if self.gang && self.opportunistic {
            return Err("A gang cannot be opportunistic; leave out `gang` or `opportunistic`".to_owned());
        }
        spec.files = self.task_files()?;
        spec.retries = self.retries;
        spec.opportunistic = self.opportunistic;
        spec.gang = self.gang;
        for text in &self.shared_files {
            let refuse = |problem| format!("`shared_files` cannot have `{}`: {problem}", shown(text));
            add_shared(&mut spec, text, None, now).map_err(refuse)?;
        }
        for (folder, text) in &self.shared_archives {
            let refuse = |problem| format!("`shared_archives` cannot have `{}`: {problem}", shown(folder));
            add_shared(&mut spec, text, Some(folder), now).map_err(refuse)?;
        }
        if self.has_conditions() {
            spec.accept_changes_of_shared_files();
        }
        Ok(spec)
    }

    fn choose_tasks(&self, spec: &mut Spec) -> Result<(), String> {
        if self.gang && (self.indexes.is_some() || self.max_parallel.is_some()) {
            return Err(
                "A gang runs all its tasks at once; leave out `indexes` and `max_parallel`".to_owned()
            );
        }
        if self.max_parallel == Some(0) {
            return Err("`max_parallel` must be above 0".to_owned());
        }
        spec.sweep.max_parallel = self.max_parallel;
        let Some(indexes) = &self.indexes else { return Ok(()) };
        if indexes.iter().max().is_none_or(|highest| *highest >= spec.tasks) {
            return Err(format!(
                "`indexes` must have at least one index, and each must be below `tasks`, which is {}",
                spec.tasks
            ));
        }
        spec.indexes = Some(indexes.iter().map(|index| *index..index + 1).collect());
        Ok(())
    }

    fn launch(&self) -> Result<LaunchContext, String> {
        if self.command.first().is_none_or(String::is_empty) {
            return Err(r#"`command` must begin with a program, as in ["sh", "-c", "echo hello"]"#.to_owned());
        }
        if self.command.iter().any(|word| word.contains('\0')) {
            return Err("`command` has a NUL character, which no program can be given".to_owned());
        }
        let mut launch = LaunchContext::exact(&self.command);
        for (name, value) in &self.env {
            let problem = if name.is_empty() || name.contains(['=', '\0']) {
                "a name must not be empty, or have = or NUL in it"
            } else if value.contains('\0') {
                "its value has a NUL character"
            } else if NODE_VARIABLES.contains(&name.as_str()) {
                "nodes set it themselves; start the command with `env NAME=VALUE`"
            } else {
                launch.set_variable(name, value);
                continue;
            };
            return Err(format!("`env` cannot set `{}`: {problem}", shown(name)));
        }
        Ok(launch)
    }

    fn task_files(&self) -> Result<TaskFiles, String> {
        if self.chdir.as_ref().is_some_and(|folder| !folder.starts_with('/') || folder.contains('\0')) {
            return Err("`chdir` must be an absolute path".to_owned());
        }
        if self.chdir.is_some() && !self.output.is_empty() {
            return Err("What tasks write in `chdir` stays there; leave out `chdir` or `output`".to_owned());
        }
        let mut patterns = Vec::new();
        for text in &self.output {
            let refuse = |problem| format!("`output` cannot have `{}`: {problem}", shown(text));
            patterns.push(OutputPattern::new(text).map_err(refuse)?.as_str().to_owned());
        }
        Ok(TaskFiles { patterns, folder: self.chdir.clone() })
    }

    fn has_conditions(&self) -> bool {
        !self.after.is_empty() || self.start.is_some() || self.every_seconds.is_some()
    }

    fn conditions(&self) -> Result<StartConditions, String> {
        let parse = |text: &str| {
            let expected =
                || format!("`start` is `{}`, and must look like 2030-01-31T02:00:00Z", shown(text));
            calendar::parse_rfc_3339(text).ok_or_else(expected)
        };
        Ok(StartConditions {
            after: BTreeSet::from_iter(self.after.iter().copied()),
            start: self.start.as_deref().map(parse).transpose()?,
            every_ms: self.every_seconds.map(|seconds| i64::from(seconds) * 1000),
            time_zone: self.time_zone.clone().unwrap_or_else(|| "UTC".to_owned()),
        })
    }

    pub(super) fn submission(&self, id: ApplicationId, spec: &Spec) -> Result<Submission, String> {
        let name = self.name.clone().unwrap_or_else(|| job::default_name(&self.command.join(" ")));
        let mut submission = spec.submission(id, &name).map_err(|error| format!("{error:#}"))?;
        if let Some(queue) = &self.queue {
            submission.queue.clone_from(queue);
        }
        submission.reservation = self.reservation;
        submission.label.clone_from(&self.label);
        submission.priority = self.priority;
        submission.tags.extend(self.tags.iter().cloned());
        if self.has_conditions() {
            submission.conditions = Some(Arc::new(self.conditions()?));
        }
        Ok(submission)
    }
}

/// With a `folder`, the source is an archive that is unpacked there.
fn add_shared(spec: &mut Spec, text: &str, folder: Option<&str>, now: Timestamp) -> Result<(), String> {
    let url = remote::parse_url(text).ok_or("give a URL on HDFS or S3, such as hdfs://main/data")?;
    let own_name = Path::new(&url.path).file_name().map(|name| name.to_string_lossy().into_owned());
    let name = folder.map(str::to_owned).or(own_name).unwrap_or_default();
    if ["", ".", "..", "*", TOKEN_FILE].contains(&name.as_str()) || name.contains(['/', '\0']) {
        return Err("nothing in the work folder can have that name".to_owned());
    }
    let resource = LocalResource {
        url,
        kind: if folder.is_some() { LocalResourceKind::Archive } else { LocalResourceKind::File },
        visibility: Visibility::Application,
        size: 0,
        modified: Version::UnchangedSince(now).timestamp(),
        pattern: None,
    };
    spec.add_resource(&name, resource).map_err(|error| error.to_string())
}
