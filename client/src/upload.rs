//! Sends a job's files to the RMs, from which the nodes fetch them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use config::tree;
use config::tree::{Item, Kind};
use job::{Inputs, Spec};
use model::records::{ApplicationId, LocalResource, LocalResourceKind, TOKEN_FILE};
use model::upload::UPLOAD_PIECE_BYTES;

use crate::cluster::Cluster;
use crate::cluster::http::Request;

const PIECE_TIMEOUT: Duration = Duration::from_secs(60);
/// The most that a tar archive adds for one entry: a header, two long names, and padding.
const ENTRY_BYTES: u64 = 12 << 10;
const HEADER_BYTES: u64 = 512;

/// Each resource with its name in the work folder.
type Resources<'a> = Vec<(&'a str, LocalResource)>;

/// The name that `path` gets in a task's work folder.
pub fn name_of(path: &Path) -> Result<&str> {
    let name = path.file_name().and_then(OsStr::to_str);
    let name = name.with_context(|| format!("{path:?} must end in a name, written in UTF-8"))?;
    ensure!(
        name != TOKEN_FILE,
        "cannot send {path:?}: nodes write a task's tokens under that name; rename it"
    );
    ensure!(name != "*", "cannot send {path:?}: nodes take that name for a wildcard; rename it");
    Ok(name)
}

/// Files and folders whose names and sizes have been checked. Their contents are read only when they are sent.
pub struct Upload<'a> {
    paths: &'a [PathBuf],
    content_bytes: u64,
    entries: u64,
    has_begun: AtomicBool,
}

impl<'a> Upload<'a> {
    pub fn new(paths: &'a [PathBuf]) -> Result<Self> {
        let mut upload = Self { paths, content_bytes: 0, entries: 0, has_begun: AtomicBool::new(false) };
        for (index, path) in paths.iter().enumerate() {
            let name = name_of(path)?;
            let is_first = !paths[..index].iter().any(|other| other.file_name() == path.file_name());
            ensure!(is_first, "cannot send {path:?}: another file is already named {name:?}");
            upload.measure(path)?;
        }
        Ok(upload)
    }

    fn measure(&mut self, root: &Path) -> Result<()> {
        let count = |item: Item| {
            self.entries += 1;
            if matches!(item.kind, Kind::File) {
                File::open(item.source)?;
                self.content_bytes = self.content_bytes.saturating_add(item.metadata.len());
            }
            Ok(())
        };
        tree::walk(root, count).with_context(|| format!("cannot send {root:?}"))
    }

    /// Uploads the files for the application `id`, and adds them to the resources of the job's tasks. The inputs of
    /// a sweep go with them.
    ///
    /// If they exceed one of the cluster's limits, the error has the code `NoRoomForUpload`.
    pub async fn send(&self, cluster: &Cluster, id: ApplicationId, spec: &mut Spec) -> Result<()> {
        let inputs =
            spec.sweep.inputs.as_mut().map(|inputs| std::mem::take(&mut inputs.unsent)).unwrap_or_default();
        if self.paths.is_empty() && inputs.is_empty() {
            return Ok(());
        }
        self.has_begun.store(true, Ordering::Relaxed);
        // A request with no bytes only checks the limits, so files that cannot fit are never read.
        let headers = (self.entries - self.paths.len() as u64) * HEADER_BYTES;
        let least = self.content_bytes.saturating_add(headers + inputs.len() as u64);
        put(cluster, id, least, 0, &[]).await?;
        let (mut bytes, resources) = self.pack()?;
        if let Some(Inputs { file, .. }) = &mut spec.sweep.inputs {
            *file = Some(LocalResource::uploaded(
                bytes.len(),
                inputs.len(),
                Inputs::FILE_NAME,
                LocalResourceKind::File,
            ));
            bytes.extend_from_slice(&inputs);
        }
        let total = bytes.len() as u64;
        if total > least {
            put(cluster, id, total, 0, &[]).await?;
        }
        for (index, piece) in bytes.chunks(UPLOAD_PIECE_BYTES).enumerate() {
            put(cluster, id, total, index * UPLOAD_PIECE_BYTES, piece)
                .await
                .context("cannot upload the files")?;
        }
        for (name, resource) in resources {
            spec.add_resource(name, resource)?;
        }
        Ok(())
    }

    /// Joins the files into one buffer. Each folder becomes a tar archive.
    fn pack(&self) -> Result<(Vec<u8>, Resources<'a>)> {
        let limit = self.content_bytes + self.entries * ENTRY_BYTES + UPLOAD_PIECE_BYTES as u64;
        let mut buffer = LimitedBuffer { bytes: Vec::new(), limit };
        let mut resources = Vec::new();
        for path in self.paths {
            let cannot_send = || format!("cannot send {path:?}");
            let name = name_of(path)?;
            let offset = buffer.bytes.len();
            let (file_name, kind) = if path.is_dir() {
                archive(path, &mut buffer).with_context(cannot_send)?;
                ("folder.tar", LocalResourceKind::Archive)
            } else {
                let mut file = File::open(path).with_context(cannot_send)?;
                io::copy(&mut file, &mut buffer).with_context(cannot_send)?;
                (name, LocalResourceKind::File)
            };
            let mut resource = LocalResource::uploaded(offset, buffer.bytes.len() - offset, file_name, kind);
            let metadata = fs::metadata(path).with_context(cannot_send)?;
            resource.modified =
                metadata.mtime().saturating_mul(1000).saturating_add(metadata.mtime_nsec() / 1_000_000);
            resources.push((name, resource));
        }
        Ok((buffer.bytes, resources))
    }

    /// Frees the room of the files after a refused submission. The RMs would otherwise drop them a little later.
    pub(crate) async fn withdraw(&self, cluster: &Cluster, id: ApplicationId) {
        if self.has_begun.load(Ordering::Relaxed) {
            let _ = put(cluster, id, 0, 0, &[]).await;
        }
    }
}

fn archive(folder: &Path, output: impl Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(output);
    tree::walk(folder, |item| {
        let name = Path::new(".").join(item.name);
        let Kind::Link(text) = item.kind else { return archive.append_path_with_name(item.source, name) };
        let mut header = tar::Header::new_gnu();
        header.set_metadata(item.metadata);
        archive.append_link(&mut header, name, text)
    })?;
    archive.finish()
}

async fn put(cluster: &Cluster, id: ApplicationId, total: u64, offset: usize, piece: &[u8]) -> Result<()> {
    let path = format!("/api/v1/apps/{id}/upload?total={total}&offset={offset}");
    cluster.send(&path, Request::new("PUT", Some(piece.to_vec()), PIECE_TIMEOUT), None).await.map(drop)
}

struct LimitedBuffer {
    bytes: Vec<u8>,
    limit: u64,
}

impl Write for LimitedBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if (self.bytes.len() + bytes.len()) as u64 > self.limit {
            return Err(io::Error::other("it grew while it was being read"));
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
