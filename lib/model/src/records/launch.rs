//! What a container runs.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;

use serde::{Deserialize, Serialize};

use super::{Timestamp, named_enum};

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaunchContext {
    /// Joined by spaces and run by bash, after YARN's expansions.
    pub commands: Vec<String>,
    pub environment: BTreeMap<String, String>,
    /// The resources to localise, by the name that each gets in the work folder.
    pub resources: BTreeMap<String, LocalResource>,
    /// The credentials, in Hadoop's token storage format. May be empty.
    pub tokens: Vec<u8>,
    pub service_data: BTreeMap<String, Vec<u8>>,
    pub acls: ApplicationAcls,
    /// Extension: if present, this runs in place of `commands`, with no shell and no expansion.
    pub exact: Option<ExactCommand>,
}

impl LaunchContext {
    /// Runs a program with these arguments, without a shell.
    pub fn exact(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let arguments = arguments.into_iter().map(|argument| argument.as_ref().as_bytes().to_vec()).collect();
        Self { exact: Some(ExactCommand { arguments, environment: Vec::new() }), ..Self::default() }
    }

    /// The value that the context gives a variable, before any expansion.
    pub fn variable(&self, name: &str) -> Option<&[u8]> {
        let mut exact = self.exact.iter().flat_map(|exact| &exact.environment);
        let exact = exact.find(|(other, _)| other == name).map(|(_, value)| &value[..]);
        exact.or_else(|| self.environment.get(name).map(String::as_bytes))
    }

    /// For a shell command, bytes that are not UTF-8 are replaced.
    pub fn set_variable(&mut self, name: impl Into<String>, value: impl AsRef<OsStr>) {
        let name = name.into();
        let value = value.as_ref();
        match &mut self.exact {
            Some(exact) => {
                exact.environment.retain(|(other, _)| *other != name);
                exact.environment.push((name, value.as_bytes().to_vec()));
            }
            None => _ = self.environment.insert(name, value.to_string_lossy().into_owned()),
        }
    }
}

/// Leaves out the tokens, and the commands and values in which jobs pass their own secrets.
impl fmt::Debug for LaunchContext {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("LaunchContext")
            .field("environment", &self.environment.keys())
            .field("resources", &self.resources.keys())
            .field("acls", &self.acls)
            .finish_non_exhaustive()
    }
}

/// A program whose arguments and variables reach it byte for byte. Its output goes to the files
/// `stdout` and `stderr` in the container's log folder.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExactCommand {
    /// The program, then its arguments.
    pub arguments: Vec<Vec<u8>>,
    pub environment: Vec<(String, Vec<u8>)>,
}

/// Who besides the owner may view and modify an application, in Hadoop's `users groups` form.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApplicationAcls {
    pub view: Option<String>,
    pub modify: Option<String>,
}

/// A file that the node fetches before the container starts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LocalResource {
    pub url: ResourceUrl,
    pub kind: LocalResourceKind,
    pub visibility: Visibility,
    pub size: i64,
    /// Must equal the source's modification time.
    pub modified: Timestamp,
    /// For [`LocalResourceKind::Pattern`]: which entries to unpack.
    pub pattern: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ResourceUrl {
    pub scheme: String,
    pub host: Option<String>,
    pub port: Option<u16>,
    /// Not percent-encoded.
    pub path: String,
}

named_enum! {
    /// Whether a fetched file is unpacked.
    LocalResourceKind {
        File = "FILE",
        Archive = "ARCHIVE",
        Pattern = "PATTERN",
    }
}

named_enum! {
    /// Which containers may share one copy of a fetched file.
    Visibility {
        Public = "PUBLIC",
        Private = "PRIVATE",
        Application = "APPLICATION",
    }
}

named_enum! {
    /// How far a node has got with one of a container's resources.
    LocalizationState {
        Pending = "PENDING",
        Completed = "COMPLETED",
        Failed = "FAILED",
    }
}

/// One of a container's resources, as its node sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LocalizationStatus {
    /// The resource's name in the work folder.
    pub name: String,
    pub state: LocalizationState,
    /// After a failure, the URL and the cause.
    pub diagnostics: Option<String>,
}

/// The file in each work folder that holds the container's tokens.
pub const TOKEN_FILE: &str = "container_tokens";

/// A node sets these in every container, and ignores the application's values for them.
pub const NODE_VARIABLES: [&str; 16] = [
    "CONTAINER_ID",
    "HADOOP_TOKEN_FILE_LOCATION",
    "HEDDLE_BIND_ADDRESS",
    "HEDDLE_CONF_DIR",
    "HEDDLE_EXECUTABLE_DIR",
    "HOME",
    "JVM_PID",
    "LOCAL_DIRS",
    "LOCAL_USER_DIRS",
    "LOGNAME",
    "LOG_DIRS",
    "NM_HOST",
    "NM_HTTP_PORT",
    "NM_PORT",
    "PWD",
    "USER",
];
