//! Calls a file system, repeats what fails for a transient reason, and checks that a file arrives whole.

use std::cell::Cell;
use std::io;
use std::thread::sleep;
use std::time::{Duration, Instant};

use hadoop::token::Credentials;

use crate::error::{Error, Result};
use crate::file_system::{FileSystem, Status};
use crate::hdfs::Hdfs;
use crate::location::{Location, Protocol};
use crate::s3::S3;
use crate::settings::Settings;
use crate::web::Authorities;
use crate::webhdfs::WebHdfs;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

pub struct Options<'a> {
    /// The name that is sent if no token fits.
    pub user: &'a str,
    /// WebHDFS's tokens. HDFS's come from the file that `HADOOP_TOKEN_FILE_LOCATION` names.
    pub tokens: &'a Credentials,
    pub authorities: &'a Authorities,
    /// How long the caller waits with nothing received. A server that is silent for a quarter of it is given up for
    /// the next, and no attempt starts after three quarters of it.
    pub timeout: Duration,
    /// Is told each error after which a call is repeated.
    pub on_retry: fn(&Error),
}

pub struct Client {
    file_system: Box<dyn FileSystem>,
    patience: Duration,
    on_retry: fn(&Error),
    last_progress: Cell<Instant>,
}

impl Settings {
    /// Reads the files that `location` needs and that only the agent may read. Call it before a change of user.
    pub fn read_secrets_for(&mut self, location: &Location) {
        if location.is_on_s3() {
            self.add_keys_file();
        }
    }
}

impl Client {
    /// A client of the file system that holds `location`.
    pub fn new(settings: &Settings, location: &Location, options: &Options) -> Result<Self> {
        settings.check()?;
        let Options { user, tokens, authorities, timeout, on_retry } = *options;
        let silence = timeout / 4;
        let file_system: Box<dyn FileSystem> = match location.protocol {
            Protocol::Hdfs => Box::new(Hdfs::new(settings, location, user, silence)?),
            Protocol::WebHdfs | Protocol::SecureWebHdfs => {
                Box::new(WebHdfs::new(settings, location, user, tokens, authorities, silence)?)
            }
            Protocol::S3 => Box::new(S3::new(settings, &location.host, authorities, silence)?),
        };
        Ok(Self { file_system, patience: timeout - silence, on_retry, last_progress: Instant::now().into() })
    }

    pub fn stat(&self, path: &str) -> Result<Status> {
        self.retry(|| self.file_system.stat(path))
    }

    /// The names in a folder. None is empty, `.` or `..`, and none has a slash.
    pub fn list(&self, path: &str) -> Result<Vec<(String, Status)>> {
        self.retry(|| self.file_system.list(path))
    }

    /// Passes the file's bytes to `write`, each once. It fails unless they are all of the file that `status` describes.
    pub fn read(
        &self,
        path: &str,
        status: &Status,
        mut write: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> Result<()> {
        let mut offset = 0;
        let mut is_repeat = false;
        self.retry(|| {
            if std::mem::replace(&mut is_repeat, true) {
                check_same(status, &self.file_system.stat(path)?)?;
            }
            if offset < status.length {
                self.file_system.read(path, offset, &mut |bytes| {
                    offset += bytes.len() as u64;
                    if offset > status.length {
                        return Err(changed());
                    }
                    self.last_progress.set(Instant::now());
                    write(bytes).map_err(|error| Error::Permanent(error.to_string()))
                })?;
            }
            if offset < status.length {
                return Err(Error::Transient(format!(
                    "only {offset} of its {} bytes arrived",
                    status.length
                )));
            }
            Ok(())
        })?;
        self.check_unchanged(path, status)
    }

    pub fn check_unchanged(&self, path: &str, status: &Status) -> Result<()> {
        check_same(status, &self.stat(path)?)
    }

    fn retry<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        self.last_progress.set(Instant::now());
        let mut pause = FIRST_PAUSE;
        loop {
            match attempt() {
                Err(error @ Error::Transient(_)) => {
                    let waited = self.last_progress.get().elapsed();
                    if waited + pause > self.patience {
                        return Err(error.map_text(|text| format!("gave up after {waited:.1?}: {text}")));
                    }
                    (self.on_retry)(&error);
                }
                result => return result,
            }
            sleep(pause);
            pause = (pause * 2).min(LONGEST_PAUSE).min(self.patience / 4);
        }
    }
}

fn changed() -> Error {
    Error::Permanent("it changed on src filesystem while it was being read".to_owned())
}

fn check_same(before: &Status, after: &Status) -> Result<()> {
    // S3 gives an object's time in milliseconds in a listing, and otherwise in seconds.
    let is_same_version = match (&before.version, &after.version) {
        (Some(before), Some(after)) => before.trim_matches('"') == after.trim_matches('"'),
        _ => before.modified == after.modified,
    };
    if is_same_version && before.length == after.length { Ok(()) } else { Err(changed()) }
}
