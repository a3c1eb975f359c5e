//! The fetcher: a process that brings one resource into a folder and unpacks it. If its container is to run as
//! another user, the fetcher becomes that user before it reads anything.

use std::cell::Cell;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use config::tree::{self, Kind};
use model::records::{LocalResource, ResourceUrl, Timestamp, Visibility};
use model::text::shown;
use model::upload::UPLOAD_SCHEME;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use remote::Version;
use remote::web::{self, Authorities};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, utimensat};
use rustix::process::{
    DumpableBehavior, Signal, geteuid, set_dumpable_behavior, set_parent_process_death_signal,
};
use serde::{Deserialize, Serialize};
use ureq::http::StatusCode;

use super::remote_copy::RemoteSource;
use super::unpack;
use crate::settings::{FetchSettings, MAX_RESOURCE};
use crate::system::accounts::RunAs;
use crate::system::folders::{create_for, entries};
use crate::system::helper::{receive, tell};

pub(crate) const FETCHER: &str = "heddle-fetcher";
/// Errors are cut to this length, because one may quote a long name from an archive.
const MAX_ERROR_CHARS: usize = 4096;
/// The ASCII characters that the path of a URL cannot hold.
const ESCAPED_IN_PATH: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'<')
    .add(b'>')
    .add(b'?')
    .add(b'[')
    .add(b'\\')
    .add(b']')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');
const LONGEST_SILENCE: Duration = Duration::from_secs(1);

/// What the agent asks a fetcher to do. For an uploaded resource, the resource's bytes follow this message.
#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub(super) resource: LocalResource,
    pub(super) folder: PathBuf,
    pub(super) run_as: Option<RunAs>,
    pub(super) settings: FetchSettings,
    /// Present if the URL is for HDFS or S3. The error says why it leads nowhere.
    pub(super) remote: Option<Result<RemoteSource, String>>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    Progress,
    /// A call has failed for this reason, and will be repeated. It does not count as progress.
    Retrying(String),
    /// On success this has the bytes that the resource takes on disk.
    Done(Result<u64, String>),
}

impl Report {
    pub(super) fn retrying(error: &remote::Error) -> Self {
        Self::Retrying(shortened(&error.to_string()))
    }
}

fn shortened(error: &str) -> String {
    error.chars().take(MAX_ERROR_CHARS).collect()
}

pub(crate) fn serve() {
    if let Ok(request) = receive() {
        let result = fill(request).map_err(|error| shortened(&format!("{error:#}")));
        let _ = tell(&[Report::Done(result)]);
    }
}

/// Tells the agent that the fetch is making progress, and enforces the limit on its size.
pub(super) struct FetchProgress {
    last_report: Cell<Instant>,
    interval: Duration,
    max_bytes: u64,
}

impl FetchProgress {
    pub(super) fn step(&self) -> io::Result<()> {
        if self.last_report.get().elapsed() < self.interval {
            return Ok(());
        }
        self.last_report.set(Instant::now());
        tell(&[Report::Progress])
    }

    /// Adds to `total`, which may not pass the limit for one resource.
    pub(super) fn count(&self, total: &mut u64, bytes: u64) -> io::Result<()> {
        *total = total.saturating_add(bytes);
        if *total > self.max_bytes {
            return Err(io::Error::other(format!(
                "it is larger than {} MiB ({MAX_RESOURCE})",
                self.max_bytes >> 20
            )));
        }
        self.step()
    }

    pub(super) fn copy(&self, mut from: impl Read, to: &Path, total: &mut u64) -> io::Result<()> {
        let mut file = File::create_new(to)?;
        loop {
            match io::copy(&mut from.by_ref().take(64 << 10), &mut file)? {
                0 => return self.step(),
                bytes => self.count(total, bytes)?,
            }
        }
    }
}

/// What containers link to.
pub(super) fn target(resource: &LocalResource, folder: &Path) -> PathBuf {
    folder.join(Path::new(&resource.url.path).file_name().unwrap_or("resource".as_ref()))
}

fn fill(request: Request) -> Result<u64> {
    let Request { resource, folder, run_as, settings, remote } = request;
    let (resource, folder) = (&resource, &folder);
    let scheme = resource.url.scheme.to_ascii_lowercase();
    // These read files before the change of user, who may have no right to read them.
    let remote = remote.map(|source| source.map_err(anyhow::Error::msg)?.prepare());
    let uses_network = remote.is_some() || scheme.starts_with("http");
    let authorities = Authorities::read(settings.ca_file.as_deref().filter(|_| uses_network));
    let account = run_as.as_ref().map(RunAs::account).transpose()?;
    create_for(account.as_ref(), folder)?;
    if let Some(account) = &account {
        account.assume().context("cannot become its user")?;
        // This process may hold the node's secrets, so the user must not be able to trace it or read its memory.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        account.check_path_to(folder)?;
    }
    // This must come after the change of user, which would cancel it.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let progress = &FetchProgress {
        last_report: Instant::now().into(),
        interval: LONGEST_SILENCE.min(settings.timeout / 8),
        max_bytes: settings.max_resource_bytes,
    };
    let url = &resource.url;
    let target = target(resource, folder);
    let remote = remote.filter(|_| !is_staged_on_node(resource)).transpose()?;
    match (remote, scheme.as_str()) {
        (Some(remote), _) => remote.copy(resource, &target, &authorities, settings.timeout, progress)?,
        // Spark sends no scheme if its staging folder was given as a plain path.
        (None, "file" | "") => copy_local(resource, &target, progress)?,
        (None, "http" | "https") => {
            let config = web::configure(&authorities, scheme == "https", settings.proxy.as_ref())?;
            download(&config.build().into(), url, &target, progress)?;
        }
        _ if url.scheme == UPLOAD_SCHEME => receive_upload(resource, &target, progress)?,
        (None, other) => bail!(
            "the scheme `{}` is not supported; use file, http, https, {}",
            shown(other),
            remote::SCHEMES.join(", ")
        ),
    }
    unpack::in_place(resource, &target, progress)?;
    let is_public = resource.visibility == Visibility::Public && account.is_none();
    Ok(make_read_only(folder, if is_public { 0o555 } else { 0o500 }, progress)?)
}

fn download(client: &ureq::Agent, url: &ResourceUrl, target: &Path, progress: &FetchProgress) -> Result<()> {
    let response = client.get(url_text(url)).call().map_err(|error| anyhow!("{error}"))?;
    let status = response.status();
    // Other answers that are no error, such as 204, 206 and 304, do not carry the whole file.
    ensure!(
        [StatusCode::OK, StatusCode::NON_AUTHORITATIVE_INFORMATION].contains(&status),
        "the server answered {status} and did not send the file"
    );
    Ok(progress.copy(response.into_body().into_reader(), target, &mut 0)?)
}

fn receive_upload(resource: &LocalResource, target: &Path, progress: &FetchProgress) -> Result<()> {
    let expected = resource.size.unsigned_abs();
    let mut received = 0;
    progress.copy(io::stdin().lock().take(expected), target, &mut received)?;
    ensure!(received == expected, "only {received} of its {expected} bytes arrived");
    if resource.modified > 0 {
        set_modified_ms(target, resource.modified)?;
    }
    Ok(())
}

pub(super) fn set_modified_ms(path: &Path, time: Timestamp) -> io::Result<()> {
    set_modified(path, Timespec { tv_sec: time.div_euclid(1000), tv_nsec: time.rem_euclid(1000) * 1_000_000 })
}

/// Sets the modification time, which Python compares with the one in a `.pyc` file, and `make` with those of other
/// files.
pub(super) fn set_modified(path: &Path, time: Timespec) -> io::Result<()> {
    // The access time stays the present, so that a cleaner of old files does not take this one for unused.
    let last_access = Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW };
    let times = Timestamps { last_access, last_modification: time };
    Ok(utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

/// Makes everything read-only, and returns its size.
fn make_read_only(root: &Path, mode: u32, progress: &FetchProgress) -> io::Result<u64> {
    let mut pending = vec![root.to_owned()];
    let mut bytes = 0;
    while let Some(path) = pending.pop() {
        let found = fs::symlink_metadata(&path)?;
        if found.is_dir() {
            fs::set_permissions(&path, Permissions::from_mode(mode | 0o200))?;
            pending.extend(entries(&path));
        } else if found.is_file() {
            fs::set_permissions(&path, Permissions::from_mode(mode))?;
            bytes += found.len();
        }
        progress.step()?;
    }
    Ok(bytes)
}

/// Whether a plain path means a file of this node's, although `fs.defaultFS` is remote. A client may have another
/// default than the nodes. Another user could put a file at the same path, so that user's does not count.
fn is_staged_on_node(resource: &LocalResource) -> bool {
    let is_the_one = |file: fs::Metadata| {
        modified_ms(&file) == resource.modified && [0, geteuid().as_raw()].contains(&file.uid())
    };
    let ResourceUrl { scheme, host, path, .. } = &resource.url;
    scheme.is_empty() && host.is_none() && resource.modified > 0 && fs::metadata(path).is_ok_and(is_the_one)
}

fn modified_ms(file: &fs::Metadata) -> Timestamp {
    file.mtime().saturating_mul(1000) + file.mtime_nsec() / 1_000_000
}

fn copy_local(resource: &LocalResource, target: &Path, progress: &FetchProgress) -> Result<()> {
    let source = Path::new(&resource.url.path);
    ensure!(source.is_absolute(), "the path is not absolute");
    ensure!(
        source.try_exists()?,
        "No such file or directory on this node. A `file:` source must be on a file system that the nodes share"
    );
    let check = || check_modified(resource, modified_ms(&fs::metadata(source)?));
    check()?;
    copy_tree(source, target, progress)?;
    check()
}

pub(super) fn check_modified(resource: &LocalResource, found: Timestamp) -> Result<()> {
    let expected = resource.modified;
    let is_old_enough =
        matches!(Version::of_timestamp(expected), Version::UnchangedSince(time) if found <= time);
    ensure!(
        found == expected || is_old_enough,
        "it changed on src filesystem: its modification time is {found}, and the application expects {expected}"
    );
    Ok(())
}

fn copy_tree(source: &Path, target: &Path, progress: &FetchProgress) -> io::Result<()> {
    let mut total = 0;
    let mut folder_times = Vec::new();
    tree::walk(source, |item| {
        // Joining an empty name would add a slash.
        let copy: PathBuf = target.components().chain(item.name.components()).collect();
        let time = Timespec { tv_sec: item.metadata.mtime(), tv_nsec: item.metadata.mtime_nsec() };
        match item.kind {
            Kind::File => {
                progress.copy(File::open(item.source)?, &copy, &mut total)?;
                set_modified(&copy, time)?;
            }
            Kind::Folder => {
                fs::create_dir(&copy)?;
                folder_times.push((copy, time));
            }
            Kind::Link(text) => symlink(text, &copy)?,
        }
        progress.step()
    })?;
    for (folder, time) in folder_times {
        set_modified(&folder, time)?;
    }
    Ok(())
}

pub(super) fn url_text(ResourceUrl { scheme, host, port, path }: &ResourceUrl) -> String {
    let port = port.map(|port| format!(":{port}")).unwrap_or_default();
    let scheme = if scheme.is_empty() { "file" } else { scheme };
    let mut text = format!("{scheme}://{}{port}", host.as_deref().unwrap_or_default());
    if !scheme.to_ascii_lowercase().starts_with("http") {
        return text + path;
    }
    text.push('/');
    text.extend(utf8_percent_encode(path.strip_prefix('/').unwrap_or(path), ESCAPED_IN_PATH));
    text
}
