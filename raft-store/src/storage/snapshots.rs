//! The snapshot file. A lagging member is sent the same bytes that are on the disk.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use schema::Format;
use serde::{Deserialize, Serialize};

use super::envelope::{self, EnvelopeError, Magic};
use super::folder::{Folder, SNAPSHOT_FILE};
use super::machine::Signals;
use crate::StartError;
use crate::records::{LogPosition, Membership};
use crate::types::{SnapshotMeta, StoredMembership, Types};

pub(crate) type Snapshot = openraft::type_config::alias::SnapshotOf<Types, SnapshotData>;

pub(crate) const MAGIC: Magic = *b"HDSN";

#[derive(Serialize, Deserialize)]
pub(crate) struct SnapshotHeader {
    last: Option<LogPosition>,
    membership_at: Option<LogPosition>,
    membership: Membership,
}

/// A verified snapshot in memory. Its body is `header length | header | application state`.
pub(crate) struct Image {
    pub(crate) meta: SnapshotMeta,
    format: Format,
    pub(crate) file_bytes: Bytes,
    pub(super) state: Bytes,
}

impl Image {
    pub(crate) fn new(meta: SnapshotMeta, format: Format, state: &[u8]) -> io::Result<Self> {
        let header = SnapshotHeader {
            last: meta.last_log_id.map(Into::into),
            membership_at: meta.last_membership.log_id().map(Into::into),
            membership: meta.last_membership.membership().into(),
        };
        let header = schema::encode(format, &header).map_err(io::Error::other)?;
        let length = (header.len() as u32).to_be_bytes();
        let file_bytes = Bytes::from(envelope::wrap(MAGIC, format, &[&length, &header, state]));
        let end = file_bytes.len() - size_of::<u32>();
        Ok(Self { meta, format, state: file_bytes.slice(end - state.len()..end), file_bytes })
    }

    pub(crate) fn parse(file_bytes: Bytes) -> Result<Self, EnvelopeError> {
        let (format, body) = envelope::unwrap(MAGIC, &file_bytes)?;
        let (header, state) = body
            .split_first_chunk()
            .and_then(|(length, rest)| rest.split_at_checked(u32::from_be_bytes(*length) as usize))
            .ok_or_else(|| EnvelopeError::Damaged("its header is cut short".to_owned()))?;
        let SnapshotHeader { last, membership_at, membership } = schema::decode(format, header)?;
        let last_membership = StoredMembership::new(membership_at.map(Into::into), membership.into());
        let meta = SnapshotMeta { last_log_id: last.map(Into::into), last_membership };
        Ok(Self { meta, format, state: file_bytes.slice_ref(state), file_bytes })
    }

    pub(crate) fn into_snapshot(self) -> Snapshot {
        Snapshot { meta: self.meta.clone(), snapshot: SnapshotData::Loaded(Box::new(self)) }
    }
}

pub(crate) enum SnapshotData {
    /// An open file stays readable when a newer snapshot takes its name.
    Stored(Arc<File>, Arc<Signals>),
    Loaded(Box<Image>),
}

impl SnapshotData {
    /// Reads and verifies the snapshot. Blocks on the disk.
    pub(crate) fn load(self) -> io::Result<Image> {
        let (file, signals) = match self {
            Self::Stored(file, signals) => (file, signals),
            Self::Loaded(image) => return Ok(*image),
        };
        match read(&file).and_then(|bytes| Image::parse(bytes).map_err(io::Error::other)) {
            Ok(image) => Ok(image),
            Err(error) => {
                // The state in memory is intact, so a new snapshot repairs the file.
                signals.snapshot_due.notify_one();
                Err(io::Error::other(format!("the snapshot file is damaged, so a new one is taken: {error}")))
            }
        }
    }
}

fn read(file: &File) -> io::Result<Bytes> {
    let mut bytes = vec![0; file.metadata()?.len() as usize];
    file.read_exact_at(&mut bytes, 0)?;
    Ok(bytes.into())
}

pub(super) struct Snapshots {
    current: Mutex<Option<(SnapshotMeta, Arc<File>)>>,
    /// Held while writing, since a snapshot can arrive while another is being built.
    folder: Mutex<Arc<Folder>>,
    pub(super) format_of: fn(&[u8]) -> Format,
    /// The size of the current snapshot.
    pub(super) bytes: AtomicU64,
    pub(super) signals: Arc<Signals>,
}

impl Snapshots {
    pub(super) fn open(folder: Arc<Folder>) -> Result<(Self, Option<Image>), StartError> {
        let path = folder.dir.join(SNAPSHOT_FILE);
        let (current, image) = match File::open(&path) {
            Ok(file) => {
                let bytes = read(&file).map_err(StartError::disk(&path))?;
                let image = Image::parse(bytes).map_err(|error| error.in_file(&path))?;
                (Some((image.meta.clone(), Arc::new(file))), Some(image))
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => (None, None),
            Err(error) => return Err(StartError::disk(&path)(error)),
        };
        let bytes = AtomicU64::new(image.as_ref().map_or(0, |image| image.file_bytes.len() as u64));
        let format_of = folder.format_of;
        let current = Mutex::new(current);
        let folder = Mutex::new(folder);
        Ok((Self { current, folder, format_of, bytes, signals: Arc::default() }, image))
    }

    pub(super) fn current(&self) -> Option<Snapshot> {
        let (meta, file) = self.current.lock().expect("no thread panics while it holds this lock").clone()?;
        Some(Snapshot { meta, snapshot: SnapshotData::Stored(file, self.signals.clone()) })
    }

    /// Makes `image` the current snapshot, unless a later one already is. Waits for the disk.
    pub(super) fn save(&self, image: &Image) -> io::Result<()> {
        let folder = self.folder.lock().expect("no thread panics while it holds this lock");
        if self.current().is_some_and(|current| current.meta.last_log_id > image.meta.last_log_id) {
            return Ok(());
        }
        folder.raise_format(image.format)?;
        let path = folder.dir.join(SNAPSHOT_FILE);
        let file = durable::replace_in_own_folder(&path, 0o600, &image.file_bytes[..])
            .map_err(|error| super::explain(&path, &error))?;
        self.bytes.store(image.file_bytes.len() as u64, Ordering::Relaxed);
        let new = (image.meta.clone(), Arc::new(file));
        let replaced = self.current.lock().expect("no thread panics while it holds this lock").replace(new);
        // Closing the old file frees its blocks, which is too slow to do under the lock.
        drop(replaced);
        Ok(())
    }
}
