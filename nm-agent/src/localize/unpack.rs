//! Unpacks archives. An archive may hold links to anywhere, but nothing is ever written outside its folder.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufReader, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use chrono::{Local, NaiveDate, TimeDelta};
use flate2::read::MultiGzDecoder;
use model::records::{LocalResource, LocalResourceKind};
use regex_lite::Regex;
use rustix::fs::Timespec;
use zip::ExtraField;
use zip::read::ZipFile;

use super::fetcher::{FetchProgress, set_modified};

/// What an entry is taken to cost on disk besides its contents, so that empty ones count against the limit.
pub(super) const ENTRY_BYTES: u64 = 4096;
const MAX_LINK_BYTES: u64 = 4096;

/// Replaces the file at `path` by a folder of its contents, if its kind and its suffix call for that.
pub(super) fn in_place(resource: &LocalResource, path: &Path, progress: &FetchProgress) -> Result<()> {
    let name = path.file_name().unwrap_or_default();
    let lower = name.to_string_lossy().to_lowercase();
    let has = |suffixes: &[&str]| suffixes.iter().any(|suffix| lower.ends_with(suffix));
    let is_archive = has(&[".zip", ".jar", ".tar", ".tar.gz", ".tgz"]);
    if resource.kind == LocalResourceKind::File || !is_archive || path.is_dir() {
        return Ok(());
    }
    let packed = path.with_file_name("packed");
    fs::rename(path, &packed)?;
    fs::create_dir(path)?;
    let file = BufReader::new(File::open(&packed)?);
    let mut output = Output { root: path.canonicalize()?, progress, total: 0, folder_times: Vec::new() };
    if resource.kind == LocalResourceKind::Pattern && has(&[".jar"]) {
        let pattern = format!("^(?:{})$", resource.pattern.as_deref().unwrap_or(".*"));
        output.zip(file, Some(&Regex::new(&pattern).context("its pattern is not valid")?))?;
        return Ok(fs::rename(&packed, path.join(name))?);
    }
    match (has(&[".zip", ".jar"]), has(&[".tar"])) {
        (true, _) => output.zip(file, None),
        (_, true) => output.tar(file),
        _ => output.tar(MultiGzDecoder::new(file)),
    }
    .context("cannot unpack it")?;
    for (folder, time) in &output.folder_times {
        set_modified(folder, *time)?;
    }
    Ok(fs::remove_file(&packed)?)
}

struct Output<'a> {
    /// The canonical path of the folder to unpack into.
    root: PathBuf,
    progress: &'a FetchProgress,
    total: u64,
    /// These are set last, since each new entry changes the time of its folder.
    folder_times: Vec<(PathBuf, Timespec)>,
}

fn escapes(name: &Path) -> anyhow::Error {
    anyhow!("the archive entry {name:?} would leave the work folder")
}

/// Where an entry goes below the root. As with `tar`, a leading slash does not count.
fn relative(name: &Path) -> Result<PathBuf> {
    let mut path = PathBuf::new();
    for part in name.components() {
        match part {
            Component::Normal(part) => path.push(part),
            Component::ParentDir => ensure!(path.pop(), escapes(name)),
            Component::RootDir | Component::CurDir | Component::Prefix(_) => {}
        }
    }
    Ok(path)
}

impl Output<'_> {
    /// Makes a folder for `entry`, and returns its real path. It follows only links that stay below the root.
    fn make_folders(&mut self, below_root: &Path, entry: &Path) -> Result<PathBuf> {
        let mut path = self.root.clone();
        for part in below_root {
            path.push(part);
            match fs::symlink_metadata(&path) {
                Ok(found) if found.is_dir() => {}
                Ok(found) if found.is_symlink() => {
                    let real =
                        path.canonicalize().ok().filter(|real| real.starts_with(&self.root) && real.is_dir());
                    path = real.ok_or_else(|| escapes(entry))?;
                }
                _ => {
                    self.progress.count(&mut self.total, ENTRY_BYTES)?;
                    fs::create_dir(&path).with_context(|| format!("cannot make a folder for {entry:?}"))?;
                }
            }
        }
        Ok(path)
    }

    fn folder(&mut self, name: &Path, time: Option<Timespec>) -> Result<()> {
        // An archive can name one folder any number of times, and each adds to the list of times.
        self.progress.count(&mut self.total, ENTRY_BYTES)?;
        let path = self.make_folders(&relative(name)?, name)?;
        self.folder_times.extend(time.map(|time| (path, time)));
        Ok(())
    }

    fn locate(&mut self, name: &Path) -> Result<PathBuf> {
        let path = relative(name)?;
        let (parent, last) = path.parent().zip(path.file_name()).ok_or_else(|| escapes(name))?;
        Ok(self.make_folders(parent, name)?.join(last))
    }

    /// Returns the path at which to create the entry `name`, and removes an earlier entry of that name.
    fn free_path(&mut self, name: &Path) -> Result<PathBuf> {
        let path = self.locate(name)?;
        self.progress.count(&mut self.total, ENTRY_BYTES)?;
        match fs::remove_file(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => bail!("cannot create {name:?}: {error}"),
            _ => Ok(path),
        }
    }

    fn file(&mut self, name: &Path, contents: impl Read, time: Option<Timespec>) -> Result<()> {
        let path = self.free_path(name)?;
        self.progress.copy(contents, &path, &mut self.total).with_context(|| format!("at {name:?}"))?;
        if let Some(time) = time {
            set_modified(&path, time)?;
        }
        Ok(())
    }

    fn zip(&mut self, file: BufReader<File>, wanted: Option<&Regex>) -> Result<()> {
        let mut archive = zip::ZipArchive::new(file)?;
        for index in 0..archive.len() {
            let entry = archive.by_index(index)?;
            let text = zip_name(&entry);
            let name = Path::new(&text);
            let time = zip_time(&entry);
            if wanted.is_some_and(|wanted| !wanted.is_match(&text)) {
                self.progress.step()?;
            } else if entry.is_dir() {
                self.folder(name, time)?;
            } else if entry.is_symlink() {
                let mut target = Vec::new();
                entry.take(MAX_LINK_BYTES).read_to_end(&mut target)?;
                symlink(OsStr::from_bytes(&target), self.free_path(name)?)?;
            } else {
                self.file(name, entry, time)?;
            }
        }
        Ok(())
    }

    fn tar(&mut self, stream: impl Read) -> Result<()> {
        use tar::EntryType::{Continuous, Directory, GNUSparse, Link, Regular, Symlink};

        for entry in tar::Archive::new(stream).entries()? {
            let mut entry = entry?;
            let name = entry.path()?.into_owned();
            let link = entry.link_name()?.unwrap_or_default().into_owned();
            match entry.header().entry_type() {
                Directory => self.folder(&name, tar_time(&mut entry))?,
                // The oldest format marks a folder only by its name.
                Regular if entry.path_bytes().ends_with(b"/") => self.folder(&name, tar_time(&mut entry))?,
                Regular | Continuous | GNUSparse => {
                    let time = tar_time(&mut entry);
                    self.file(&name, entry, time)?;
                }
                Symlink => symlink(&link, self.free_path(&name)?)?,
                Link => self.hard_link(&name, &link)?,
                // Devices, pipes and headers for the whole archive.
                _ => self.progress.count(&mut self.total, entry.size())?,
            }
        }
        Ok(())
    }

    fn hard_link(&mut self, name: &Path, link: &Path) -> Result<()> {
        let original = self.locate(link)?;
        ensure!(original.symlink_metadata().is_ok(), "{name:?} links to the missing entry {link:?}");
        // `tar` stores a file that it was given twice as a link to itself.
        if original != self.locate(name)? {
            fs::hard_link(original, self.free_path(name)?)?;
        }
        Ok(())
    }
}

/// As Hadoop does, this reads a name as UTF-8 whether or not the entry has the UTF-8 flag, and takes a Windows path's
/// backslashes as slashes.
fn zip_name(entry: &ZipFile<impl Read>) -> String {
    let name = str::from_utf8(entry.name_raw()).unwrap_or(entry.name());
    if name.contains('/') { name.to_owned() } else { name.replace('\\', "/") }
}

/// The exact time of an extra field, or else the entry's local time, read in the node's time zone.
fn zip_time(entry: &ZipFile<impl Read>) -> Option<Timespec> {
    const NTFS_TICKS_PER_SECOND: u64 = 10_000_000;
    const SECONDS_FROM_1601_TO_1970: i64 = 11_644_473_600;
    let exact = entry.extra_data_fields().find_map(|field| match field {
        ExtraField::ExtendedTimestamp(times) => times.mod_time().map(i64::from),
        ExtraField::Ntfs(times) => {
            Some((times.mtime() / NTFS_TICKS_PER_SECOND) as i64 - SECONDS_FROM_1601_TO_1970)
        }
    });
    let local = || {
        let time = entry.last_modified()?;
        let date = NaiveDate::from_ymd_opt(time.year().into(), time.month().into(), time.day().into())?;
        let time = date.and_hms_opt(time.hour().into(), time.minute().into(), time.second().into())?;
        // The hour that is skipped in spring does not exist.
        let existing =
            [time, time + TimeDelta::hours(1)].map(|time| time.and_local_timezone(Local).earliest());
        existing.into_iter().flatten().next().map(|time| time.timestamp())
    };
    exact.or_else(local).map(|tv_sec| Timespec { tv_sec, tv_nsec: 0 })
}

/// The time of an extended header, which may have a fraction, wins over the time in the entry's own header.
fn tar_time(entry: &mut tar::Entry<impl Read>) -> Option<Timespec> {
    let in_header = entry.header().mtime().ok().and_then(|seconds| i64::try_from(seconds).ok());
    let mut extensions = entry.pax_extensions().ok().flatten().into_iter().flatten().flatten();
    let extended = extensions.find(|extension| extension.key() == Ok("mtime")).and_then(|extension| {
        let text = extension.value().ok()?;
        let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
        let nanoseconds: u32 = format!("{fraction:0<9.9}").parse().ok()?;
        Some(Timespec { tv_sec: seconds.parse().ok()?, tv_nsec: nanoseconds.into() })
    });
    extended.or(in_header.map(|tv_sec| Timespec { tv_sec, tv_nsec: 0 }))
}
