//! The inputs of a sweep's tasks, and how many of the tasks may run at once.
//!
//! The inputs can be larger than the AM's memory, so they are a file in the job's upload, from which the AM reads one
//! task's values at a time. The file has each task's values, each ended by a NUL. Then follows the offset of each task's
//! first value, and last that of the end of the values. An offset has four bytes, little-endian.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use model::records::{LaunchContext, LocalResource};
use serde::{Deserialize, Serialize};

use crate::spec::MAX_TASKS;

/// The most that one task's values and their variables' names may take. Linux allows one variable 128 KiB.
pub const MAX_INPUT_BYTES: usize = 100 << 10;
const OFFSET_BYTES: u64 = 4;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sweep {
    pub max_parallel: Option<u32>,
    pub inputs: Option<Inputs>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inputs {
    /// The variables that get each task's values.
    pub names: Vec<String>,
    /// The most that a task's values and their names take.
    pub largest_bytes: u32,
    /// The file's place in the upload, once it has been sent.
    pub file: Option<LocalResource>,
    /// The file's contents, until it has been sent.
    #[serde(skip)]
    pub unsent: Arc<[u8]>,
}

impl Inputs {
    /// The file's name in the AM's work folder.
    pub const FILE_NAME: &str = "inputs";
}

impl Sweep {
    pub(crate) fn add_to_master(&self, master: &mut LaunchContext) -> Result<()> {
        if let Some(inputs) = &self.inputs {
            let file = inputs.file.clone().context("the tasks' inputs have not been uploaded")?;
            master.resources.insert(Inputs::FILE_NAME.to_owned(), file);
        }
        Ok(())
    }
}

pub struct InputsBuilder {
    names: Vec<String>,
    names_bytes: usize,
    values: Vec<u8>,
    offsets: Vec<u32>,
    largest_bytes: usize,
}

impl InputsBuilder {
    pub fn new(names: Vec<String>) -> Self {
        let names_bytes = names.iter().map(String::len).sum();
        Self { names, names_bytes, values: Vec::new(), offsets: vec![0], largest_bytes: 0 }
    }

    pub fn tasks(&self) -> u32 {
        self.offsets.len() as u32 - 1
    }

    /// Adds a task, with one value for each name.
    pub fn add_task(&mut self, values: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        ensure!(self.tasks() < MAX_TASKS, "a job may have at most {MAX_TASKS} tasks; split the file here");
        let start = self.values.len();
        for value in values {
            let value = value.as_ref();
            ensure!(!value.contains('\0'), "a variable cannot hold a NUL");
            self.values.extend_from_slice(value.as_bytes());
            self.values.push(0);
        }
        let bytes = self.values.len() - start + self.names_bytes;
        ensure!(
            bytes <= MAX_INPUT_BYTES,
            "a task's input may take at most {} KiB; put the data in a file, and give the task its name",
            MAX_INPUT_BYTES >> 10
        );
        self.largest_bytes = self.largest_bytes.max(bytes);
        self.offsets.push(self.values.len().try_into().context("the inputs take more than 4 GiB")?);
        Ok(())
    }

    pub fn finish(mut self) -> Inputs {
        for offset in self.offsets {
            self.values.extend_from_slice(&offset.to_le_bytes());
        }
        Inputs {
            names: self.names,
            largest_bytes: self.largest_bytes as u32,
            file: None,
            unsent: self.values.into(),
        }
    }
}

pub struct InputFile {
    file: File,
    offsets_start: u64,
}

impl InputFile {
    pub fn open(path: &Path, tasks: u32) -> io::Result<Self> {
        let file = File::open(path)?;
        let offsets_start = file.metadata()?.len().checked_sub((u64::from(tasks) + 1) * OFFSET_BYTES);
        Ok(Self { file, offsets_start: offsets_start.ok_or(io::ErrorKind::UnexpectedEof)? })
    }

    /// The task's values, in the order of [`Inputs::names`].
    pub fn values(&self, task: u32) -> io::Result<Vec<String>> {
        let mut offsets = [[0; OFFSET_BYTES as usize]; 2];
        self.file
            .read_exact_at(offsets.as_flattened_mut(), self.offsets_start + u64::from(task) * OFFSET_BYTES)?;
        let [start, end] = offsets.map(u32::from_le_bytes);
        let length = end.checked_sub(start).filter(|length| *length as usize <= MAX_INPUT_BYTES);
        let mut bytes = vec![0; length.ok_or(io::ErrorKind::InvalidData)? as usize];
        self.file.read_exact_at(&mut bytes, start.into())?;
        let text = String::from_utf8(bytes).map_err(io::Error::other)?;
        Ok(text.split_terminator('\0').map(str::to_owned).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_task_reads_back_its_own_values() {
        let rows = [["a", ""], ["", ""], ["", "two\nlines, é"]];
        let mut builder = InputsBuilder::new(vec!["A".to_owned(), "B".to_owned()]);
        for row in rows {
            builder.add_task(row).unwrap();
        }
        let stored = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(stored.path(), builder.finish().unsent).unwrap();
        let file = InputFile::open(stored.path(), 3).unwrap();
        for task in [2, 0, 1] {
            assert_eq!(file.values(task).unwrap(), rows[task as usize]);
        }
        assert!(file.values(3).is_err() && InputFile::open(stored.path(), 100).is_err());
    }

    #[test]
    fn too_many_tasks_and_too_long_an_input_are_refused() {
        let builder = || InputsBuilder::new(vec!["A".to_owned()]);
        assert!(builder().add_task(["x".repeat(MAX_INPUT_BYTES)]).is_err());
        let mut full = builder();
        assert!((0..MAX_TASKS).all(|_| full.add_task(["x"]).is_ok()));
        assert!(full.add_task(["x"]).is_err());
    }
}
