//! `--file`: sends files to the RMs, from which the nodes fetch them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use am_client::job::Spec;
use anyhow::{Context, Result, bail, ensure};
use protocol::job::{NO_ROOM, UPLOAD_PIECE_BYTES};
use protocol::records::{ApplicationId, LocalResource, LocalResourceKind};

use crate::cluster::Cluster;

const PIECE_TIMEOUT: Duration = Duration::from_secs(60);
/// What a tar archive spends on an entry, at most: a header, two long names, and padding.
const ENTRY_BYTES: u64 = 12 << 10;
const HEADER_BYTES: u64 = 512;

/// Each with its name in the work folder.
type Resources<'a> = Vec<(&'a str, LocalResource)>;

/// The name that `path` gets in a task's work folder.
pub(super) fn name_of(path: &Path) -> Result<&str> {
    path.file_name()
        .and_then(OsStr::to_str)
        .with_context(|| format!("{path:?} must end in a name, written in UTF-8"))
}

/// Files and folders that have been looked at, and not read yet.
pub(super) struct Files<'a> {
    paths: &'a [PathBuf],
    content_bytes: u64,
    entries: u64,
}

impl<'a> Files<'a> {
    pub(super) fn survey(paths: &'a [PathBuf]) -> Result<Self> {
        let mut files = Self { paths, content_bytes: 0, entries: 0 };
        for (index, path) in paths.iter().enumerate() {
            let name = name_of(path)?;
            let is_first = !paths[..index].iter().any(|other| other.file_name() == path.file_name());
            ensure!(is_first, "cannot send {path:?}: another file is already named {name:?}");
            files.measure(path)?;
        }
        Ok(files)
    }

    /// Only `root` itself is followed if it is a link.
    fn measure(&mut self, root: &Path) -> Result<()> {
        let mut pending = vec![root.to_owned()];
        while let Some(path) = pending.pop() {
            let context = || format!("cannot send {path:?}");
            let found = if path == root { fs::metadata(&path) } else { fs::symlink_metadata(&path) };
            let found = found.with_context(context)?;
            self.entries += 1;
            if found.is_dir() {
                for entry in fs::read_dir(&path).with_context(context)? {
                    pending.push(entry.with_context(context)?.path());
                }
            } else if found.is_file() {
                File::open(&path).with_context(context)?;
                self.content_bytes = self.content_bytes.saturating_add(found.len());
            } else if !found.is_symlink() {
                // Opening a pipe or a device could block for ever.
                bail!("cannot send {path:?}: it is neither a file nor a folder");
            }
        }
        Ok(())
    }

    /// Uploads the files for the application `id`, and gives them to the job's tasks.
    pub(super) async fn send(&self, cluster: &Cluster, id: ApplicationId, spec: &mut Spec) -> Result<()> {
        if self.paths.is_empty() {
            return Ok(());
        }
        for (name, resource) in self.upload(cluster, id).await? {
            spec.add_resource(name, resource)?;
        }
        Ok(())
    }

    async fn upload(&self, cluster: &Cluster, id: ApplicationId) -> Result<Resources<'a>> {
        let ask_for_room = async |total: u64| match put(cluster, id, total, 0, &[]).await {
            Err(refusal) if refusal.to_string().starts_with(NO_ROOM) => {
                bail!("{refusal}\nFor a file that the nodes can read at the same path, use --shared-file.")
            }
            answer => answer,
        };
        // What cannot fit is not even read.
        let least =
            self.content_bytes.saturating_add((self.entries - self.paths.len() as u64) * HEADER_BYTES);
        ask_for_room(least).await?;
        let (bytes, resources) = self.pack()?;
        let total = bytes.len() as u64;
        if total > least {
            ask_for_room(total).await?;
        }
        for (index, piece) in bytes.chunks(UPLOAD_PIECE_BYTES).enumerate() {
            put(cluster, id, total, index * UPLOAD_PIECE_BYTES, piece)
                .await
                .context("cannot upload the files")?;
        }
        Ok(resources)
    }

    /// One after the other, each folder as a tar archive.
    fn pack(&self) -> Result<(Vec<u8>, Resources<'a>)> {
        let limit = self.content_bytes + self.entries * ENTRY_BYTES + UPLOAD_PIECE_BYTES as u64;
        let (mut parcel, mut resources) = (Parcel { bytes: Vec::new(), limit }, Vec::new());
        for path in self.paths {
            let (name, offset) = (name_of(path)?, parcel.bytes.len());
            let (packed, file_name, kind) = if path.is_dir() {
                let mut archive = tar::Builder::new(&mut parcel);
                archive.follow_symlinks(false);
                let packed = archive.append_dir_all(".", path.join("")).and_then(|()| archive.finish());
                (packed, "folder.tar", LocalResourceKind::Archive)
            } else {
                let copied = File::open(path).and_then(|mut file| io::copy(&mut file, &mut parcel));
                (copied.map(drop), name, LocalResourceKind::File)
            };
            packed.with_context(|| format!("cannot send {path:?}"))?;
            resources
                .push((name, LocalResource::uploaded(offset, parcel.bytes.len() - offset, file_name, kind)));
        }
        Ok((parcel.bytes, resources))
    }

    /// After a refused submission. The RMs would drop the files by themselves a little later.
    pub(super) async fn withdraw(&self, cluster: &Cluster, id: ApplicationId) {
        if !self.paths.is_empty() {
            let _ = put(cluster, id, 0, 0, &[]).await;
        }
    }
}

async fn put(cluster: &Cluster, id: ApplicationId, total: u64, offset: usize, piece: &[u8]) -> Result<()> {
    let path = format!("/api/v1/apps/{id}/upload?total={total}&offset={offset}");
    cluster.exchange("PUT", &path, Some(piece.to_vec()), PIECE_TIMEOUT).await.map(drop)
}

struct Parcel {
    bytes: Vec<u8>,
    limit: u64,
}

impl Write for Parcel {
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
