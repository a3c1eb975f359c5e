//! The folder that results go to. Nothing that is already in it is ever removed: what is in the way is moved aside.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use model::records::{ApplicationId, ContainerId};
use model::text::shown;
use rustix::fs::{Access, access};

use super::mark::Mark;
use super::staging::{discard, staged_container};

/// It is hidden, so that a pattern such as `*/result.csv` does not find old files.
const REPLACED_FOLDER: &str = ".heddle-replaced";
const MAX_NAME_CHARS: usize = 48;
const COMPARED_BYTES: u64 = 256 << 10;

pub enum Destination {
    Given(PathBuf),
    /// A new folder that is named after the job, in the first of `parents` that takes one.
    New {
        parents: Vec<PathBuf>,
        job_name: String,
    },
}

/// Fails if results could not be written to this folder. It does not make the folder.
pub fn check_folder(folder: &Path) -> Result<()> {
    let check = || {
        let absolute = std::path::absolute(folder)?;
        let nearest = absolute.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(&absolute);
        ensure!(nearest.is_dir(), "{} is not a folder", nearest.display());
        access(nearest, Access::WRITE_OK | Access::EXEC_OK)
            .with_context(|| format!("you may not write in {}", nearest.display()))
    };
    check().with_context(|| format!("cannot put results in {}", folder.display()))
}

pub(super) struct Folder {
    destination: Destination,
    /// Present once the folder is known to exist.
    path: Option<PathBuf>,
    is_made_here: bool,
    /// The run whose results each task's folder has been given, or been found to hold.
    pub(super) placed: BTreeMap<u32, ContainerId>,
    /// Where this fetch moves what is in the way, and how much it has moved.
    replaced: Option<(PathBuf, u64)>,
}

impl Folder {
    pub(super) fn new(destination: Destination) -> Self {
        Self { destination, path: None, is_made_here: false, placed: BTreeMap::new(), replaced: None }
    }

    /// The folder's path, if it has been chosen. It need not exist.
    pub(super) fn chosen(&self) -> Option<PathBuf> {
        match &self.destination {
            Destination::Given(path) => Some(path.clone()),
            Destination::New { .. } => self.path.clone(),
        }
    }

    pub(super) fn make(&mut self) -> io::Result<PathBuf> {
        if let Some(path) = &self.path {
            return Ok(path.clone());
        }
        let path = match &self.destination {
            Destination::Given(path) => {
                self.is_made_here = !path.is_dir();
                fs::create_dir_all(path)?;
                path.clone()
            }
            Destination::New { parents, job_name } => {
                self.is_made_here = true;
                let name = folder_name(job_name);
                let mut made = Err(ErrorKind::NotFound.into());
                for parent in parents {
                    made = made.or_else(|_: io::Error| make_unused(parent, |count| numbered(&name, count)));
                }
                made?
            }
        };
        Ok(self.path.insert(path).clone())
    }

    /// Whether an earlier fetch has brought all results of this run, or has brought a later run's.
    pub(super) fn has(&mut self, task: u32, container: ContainerId) -> bool {
        let Destination::Given(path) = &self.destination else { return false };
        let target = path.join(task.to_string());
        let is_there = |mark: &Mark| {
            is_earlier_run(container, mark.container)
                || (mark.container == container && mark.is_intact(&target))
        };
        let Some(mark) = Mark::read(&target).filter(is_there) else { return false };
        self.placed.insert(task, mark.container);
        true
    }

    /// Makes the files in `staging` the task's results.
    pub(super) fn place(
        &mut self,
        task: u32,
        container: ContainerId,
        staging: &Path,
        is_whole: bool,
    ) -> io::Result<()> {
        self.move_earlier_run_aside(task, container)?;
        if fs::remove_dir(staging).is_ok() {
            return Ok(());
        }
        let root = self.make()?;
        let name = PathBuf::from(task.to_string());
        self.merge(&root, staging, &name)?;
        Mark::write(&root.join(name), container, is_whole);
        self.placed.insert(task, container);
        Ok(())
    }

    /// The results of two runs must not mix, so the task's whole folder gives way if it has those of a run before `last`.
    pub(super) fn move_earlier_run_aside(&mut self, task: u32, last: ContainerId) -> io::Result<()> {
        let Some(root) = self.chosen() else { return Ok(()) };
        let name = PathBuf::from(task.to_string());
        let present =
            self.placed.get(&task).copied().or_else(|| Some(Mark::read(&root.join(&name))?.container));
        if present.is_some_and(|present| is_earlier_run(present, last)) {
            self.placed.remove(&task);
            self.move_aside(&root, &name)?;
        }
        Ok(())
    }

    /// Moves `staging` to `name`. Where both have a folder, it goes on inside. It follows no link.
    fn merge(&mut self, root: &Path, staging: &Path, name: &Path) -> io::Result<()> {
        let mut pairs = vec![(staging.to_owned(), name.to_owned())];
        let mut has_leftovers = false;
        while let Some((new, name)) = pairs.pop() {
            let target = root.join(&name);
            let old = match fs::symlink_metadata(&target) {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    fs::rename(new, target)?;
                    continue;
                }
                old => old?,
            };
            let fresh = fs::symlink_metadata(&new)?;
            if old.is_dir() && fresh.is_dir() {
                has_leftovers = true;
                for entry in fs::read_dir(&new)? {
                    let entry = entry?;
                    pairs.push((entry.path(), name.join(entry.file_name())));
                }
            } else if !is_same((&target, &old), (&new, &fresh)).unwrap_or(false) {
                self.move_aside(root, &name)?;
                fs::rename(new, target)?;
            }
        }
        if has_leftovers { fs::remove_dir_all(staging) } else { Ok(()) }
    }

    fn move_aside(&mut self, root: &Path, name: &Path) -> io::Result<()> {
        let (folder, count) = match &mut self.replaced {
            Some(replaced) => replaced,
            absent => {
                let parent = root.join(REPLACED_FOLDER);
                fs::create_dir_all(&parent)?;
                absent.insert((make_unused(&parent, |count| count.to_string())?, 0))
            }
        };
        let mut target = folder.join(name);
        // A task may give way twice in one fetch.
        while target.symlink_metadata().is_ok() {
            target.as_mut_os_string().push("~");
        }
        fs::create_dir_all(target.parent().unwrap_or(folder))?;
        fs::rename(root.join(name), target)?;
        *count += 1;
        Ok(())
    }

    pub(super) fn replacement_note(&self) -> Option<String> {
        let (folder, count) = self.replaced.as_ref()?;
        let what = if *count == 1 {
            "1 file or folder was".to_owned()
        } else {
            format!("{count} files or folders were")
        };
        Some(format!("{what} in the way of the results, and moved to {}", shown(&folder.to_string_lossy())))
    }

    /// Removes what unfinished fetches of the application have left, once nothing can need it.
    pub(super) fn discard_partial_results(&self, id: ApplicationId) {
        let Some(root) = self.chosen() else { return };
        let names = fs::read_dir(&root).into_iter().flatten().flatten().map(|entry| entry.file_name());
        for container in names.filter_map(|name| staged_container(name.to_str()?)) {
            if container.application() == id {
                discard(&root, container);
            }
        }
    }

    /// Returns the folder's path, unless nothing of the job is in it.
    pub(super) fn close(&mut self) -> Option<PathBuf> {
        let path = self.chosen()?;
        let is_removed = self.is_made_here && self.path.is_some() && fs::remove_dir(&path).is_ok();
        (!is_removed && (self.path.is_some() || !self.placed.is_empty())).then_some(path)
    }
}

fn is_earlier_run(one: ContainerId, other: ContainerId) -> bool {
    one.application() == other.application() && one < other
}

/// A name that needs no quotes in a shell, is not hidden, and does not look like an option.
pub(super) fn folder_name(job_name: &str) -> String {
    let words = job_name.split(|c: char| !c.is_alphanumeric() && !matches!(c, '.' | '_' | '-'));
    let words: Vec<_> =
        words.map(|word| word.trim_matches(['.', '-'])).filter(|word| !word.is_empty()).collect();
    let name: String = words.join("-").chars().take(MAX_NAME_CHARS).collect();
    match name.trim_end_matches(['.', '-']) {
        "" => "results".to_owned(),
        name => name.to_owned(),
    }
}

fn numbered(name: &str, count: u64) -> String {
    if count == 1 { name.to_owned() } else { format!("{name}-{count}") }
}

/// Makes the first of the folders `name(1)`, `name(2)` and so on that does not exist.
fn make_unused(parent: &Path, name: impl Fn(u64) -> String) -> io::Result<PathBuf> {
    let mut count = 1;
    loop {
        let path = parent.join(name(count));
        match fs::create_dir(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => count += 1,
            made => return made.map(|()| path),
        }
    }
}

fn is_same(
    (one, first): (&Path, &fs::Metadata),
    (other, second): (&Path, &fs::Metadata),
) -> io::Result<bool> {
    if first.is_symlink() && second.is_symlink() {
        return Ok(fs::read_link(one)? == fs::read_link(other)?);
    }
    let is_executable = |file: &fs::Metadata| file.mode() & 0o100 != 0;
    if !first.is_file()
        || !second.is_file()
        || first.len() != second.len()
        || is_executable(first) != is_executable(second)
    {
        return Ok(false);
    }
    let files = [File::open(one)?, File::open(other)?];
    let mut blocks = [Vec::new(), Vec::new()];
    loop {
        for (file, block) in files.iter().zip(&mut blocks) {
            block.clear();
            file.take(COMPARED_BYTES).read_to_end(block)?;
        }
        if blocks[0] != blocks[1] || blocks[0].is_empty() {
            return Ok(blocks[0] == blocks[1]);
        }
    }
}
