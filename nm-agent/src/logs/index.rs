//! The index of an application's logs, which lists its containers and how they ended.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use model::calls::{LogSource, RunResults};
use model::records::{Completion, ContainerClaim, ContainerId};
use schema::VariantSince;
use serde::{Deserialize, Serialize};

pub(super) const INDEX_FILE: &str = "containers.jsonl";

/// One line of an index. A line that cannot be read is skipped, and after a crash one may come twice.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum IndexLine {
    Accepted(LogSource),
    Ended(Completion),
    /// The application has ended.
    Closed,
    /// The container has removed, renamed or truncated a file that its keeper was writing. The keeper adds this line itself.
    Discarded(#[serde(with = "VariantSince::<2>")] DiscardedStream),
    /// The task has left results. The keeper adds this line itself, before the container's end.
    Results(#[serde(with = "VariantSince::<2>")] TaskResults),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct TaskResults {
    pub(crate) container: ContainerId,
    pub(crate) task: u32,
    pub(crate) results: RunResults,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct DiscardedStream {
    pub(crate) container: ContainerId,
    /// `stdout` or `stderr`.
    pub(crate) name: String,
    /// How much the keeper wrote to it in all, plus the length of any other file that has taken its name.
    pub(crate) written_bytes: u64,
}

impl IndexLine {
    pub(crate) fn accepted(claim: &ContainerClaim) -> Self {
        Self::Accepted(LogSource {
            container: claim.container.id,
            task: claim.container.task,
            is_master: claim.is_master,
        })
    }
}

/// Adds the lines to the index in this folder, with one write.
pub(crate) fn append_to_index(application_logs: &Path, lines: &[IndexLine]) -> io::Result<()> {
    let mut text = Vec::new();
    for line in lines {
        // The leading line break ends any earlier line that a full disk has cut short.
        text.push(b'\n');
        serde_json::to_writer(&mut text, line)?;
        text.push(b'\n');
    }
    let open =
        || File::options().create(true).append(true).mode(0o600).open(application_logs.join(INDEX_FILE));
    let mut index = match open() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            fs::create_dir_all(application_logs).and_then(|()| open())
        }
        opened => opened,
    }?;
    index.write_all(&text)
}

/// Reads the index in one folder as it grows.
pub(super) struct IndexReader {
    /// The application's folder, which need not exist.
    pub(super) folder: PathBuf,
    offset: u64,
    /// Whether the index has ever been there.
    pub(super) is_found: bool,
    /// Why the last read failed.
    pub(super) error: Option<io::Error>,
}

impl IndexReader {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder, offset: 0, is_found: false, error: None }
    }

    /// Adds the lines that are new since the last call.
    pub(super) fn read_into(&mut self, lines: &mut Vec<IndexLine>) {
        self.error = self.try_read_into(lines).err();
    }

    fn try_read_into(&mut self, lines: &mut Vec<IndexLine>) -> io::Result<()> {
        let mut index = BufReader::new(File::open(self.folder.join(INDEX_FILE))?);
        self.is_found = true;
        index.seek(SeekFrom::Start(self.offset))?;
        let mut line = Vec::new();
        while index.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            self.offset += line.len() as u64;
            if line.len() > 1 {
                lines.extend(serde_json::from_slice(&line).ok());
            }
            line.clear();
        }
        Ok(())
    }
}
