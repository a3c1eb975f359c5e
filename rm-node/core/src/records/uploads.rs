//! The files that users send ahead of a submission. One application's files form one run of bytes, which is
//! replicated like the rest of the state until the application ends.

use std::sync::Arc;

use bytes::Bytes;
use imbl::{OrdMap, Vector};
use model::records::{ApplicationId, Timestamp};
use schema::Since;
use serde::{Deserialize, Serialize};

/// One upload request. Without bytes it only asks whether `total` would fit. A `total` of 0 withdraws the upload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UploadPiece {
    pub id: ApplicationId,
    pub total: u64,
    pub offset: u64,
    pub bytes: Bytes,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Uploads(pub(crate) OrdMap<ApplicationId, StoredUpload>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredUpload {
    pub(crate) owner: Arc<str>,
    /// The upload's final size, which counts against the limits from the first piece on.
    pub(crate) total: u64,
    pub(crate) received: u64,
    pieces: Vector<Bytes>,
    pub(crate) touched: Timestamp,
    /// For a rerun or a scheduled run: the application that uploaded these bytes.
    #[serde(with = "Since::<2>")]
    pub(crate) copy_of: Option<ApplicationId>,
}

/// Stored in the log: add variants only at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum UploadChange {
    Added { id: ApplicationId, owner: Arc<str>, total: u64, bytes: Bytes, at: Timestamp },
    Dropped(ApplicationId),
}

impl Uploads {
    pub(crate) fn apply(&mut self, change: &UploadChange) {
        match *change {
            UploadChange::Added { id, ref owner, total, ref bytes, at } => {
                let pieces = Vector::new();
                let new = || StoredUpload {
                    owner: owner.clone(),
                    total,
                    received: 0,
                    pieces,
                    touched: at,
                    copy_of: None,
                };
                let upload = self.0.entry(id).or_insert_with(new);
                upload.received += bytes.len() as u64;
                upload.touched = at;
                upload.pieces.push_back(bytes.clone());
            }
            UploadChange::Dropped(id) => drop(self.0.remove(&id)),
        }
    }

    /// Returns a range of an upload's bytes, or `None` unless the upload is complete and has that range.
    pub fn read(&self, id: ApplicationId, offset: u64, length: u64) -> Option<Vec<Bytes>> {
        let end = offset.checked_add(length)?;
        let upload =
            self.0.get(&id).filter(|upload| upload.received == upload.total && end <= upload.total)?;
        let mut start = 0;
        let mut parts = Vec::new();
        for piece in &upload.pieces {
            let within = |at: u64| at.saturating_sub(start).min(piece.len() as u64) as usize;
            let part = piece.slice(within(offset)..within(end));
            if !part.is_empty() {
                parts.push(part);
            }
            start += piece.len() as u64;
        }
        Some(parts)
    }
}
