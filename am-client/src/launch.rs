//! What a container runs.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::time::UNIX_EPOCH;

use model::records::{LaunchContext, LocalResource, LocalResourceKind, ResourceUrl, Visibility};

use crate::error::{Error, Result};

/// What a container runs: a command, its environment variables, and the files that the node puts in the
/// container's work folder before it starts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Launch(pub(crate) LaunchContext);

#[doc(hidden)]
impl From<Launch> for LaunchContext {
    fn from(Launch(context): Launch) -> Self {
        context
    }
}

#[doc(hidden)]
impl From<LaunchContext> for Launch {
    fn from(context: LaunchContext) -> Self {
        Self(context)
    }
}

impl Launch {
    /// A bash command line, as YARN runs it: `$NAME` and `<LOG_DIR>` are expanded in it and in the variables.
    pub fn shell(command: impl Into<String>) -> Self {
        Self(LaunchContext { commands: vec![command.into()], ..LaunchContext::default() })
    }

    /// A program and its arguments, run without a shell. The arguments and the variables reach the program
    /// byte for byte. Its output goes to the container's logs. Apache YARN cannot run this.
    pub fn exact(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self(LaunchContext::exact(arguments))
    }

    /// Sets a variable. For a [`shell`](Self::shell) command, bytes that are not UTF-8 are replaced.
    pub fn env(mut self, name: impl Into<String>, value: impl AsRef<OsStr>) -> Self {
        self.0.set_variable(name, value);
        self
    }

    /// Copies a file into the work folder as `name`. The node reads it from the same path, and fails the
    /// container if it has changed since this call.
    pub fn file(self, name: impl Into<String>, path: impl AsRef<Path>) -> Result<Self> {
        self.resource(name.into(), path.as_ref(), LocalResourceKind::File)
    }

    /// Works like [`file`](Self::file), but unpacks a zip, jar or tar archive into the folder `name`.
    pub fn archive(self, name: impl Into<String>, path: impl AsRef<Path>) -> Result<Self> {
        self.resource(name.into(), path.as_ref(), LocalResourceKind::Archive)
    }

    fn resource(mut self, name: String, path: &Path, kind: LocalResourceKind) -> Result<Self> {
        let invalid = |why: &str| Error::InvalidArgument(format!("cannot send {path:?}: {why}"));
        if self.0.resources.contains_key(&name) {
            return Err(invalid(&format!("another file is already named {name:?}")));
        }
        let absolute = std::path::absolute(path).map_err(|error| invalid(&error.to_string()))?;
        let metadata = fs::metadata(&absolute).map_err(|error| invalid(&error.to_string()))?;
        // Opening a pipe or a device could block for ever.
        if !metadata.is_file() && !metadata.is_dir() {
            return Err(invalid("it is neither a file nor a folder"));
        }
        fs::File::open(&absolute).map_err(|error| invalid(&error.to_string()))?;
        let modified = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let path = absolute.to_str().ok_or_else(|| invalid("its path is not UTF-8"))?.to_owned();
        let resource = LocalResource {
            url: ResourceUrl { scheme: "file".to_owned(), path, ..ResourceUrl::default() },
            kind,
            visibility: Visibility::Application,
            size: metadata.len().try_into().unwrap_or(i64::MAX),
            modified: modified.unwrap_or_default().as_millis().try_into().unwrap_or(i64::MAX),
            pattern: None,
        };
        self.0.resources.insert(name, resource);
        Ok(self)
    }
}
