//! Who may upload how much ahead of a submission, and when an unused upload is dropped.

use std::sync::Arc;

use model::records::{ApplicationId, ErrorCode, Refusal, RefusalKind, Timestamp};
use model::text::shown;

use crate::policy::{APPLICATION_LIMIT, TOTAL_LIMIT, USER_LIMIT, UploadLimits};
use crate::records::{StoredUpload, UploadChange, UploadPiece, Uploads};

/// Every upload counts as at least this many bytes, and every piece but the last must have at least this many.
/// So the limits on bytes also bound the numbers of uploads and of pieces.
const UNIT_BYTES: u64 = 16 << 10;
/// How long an upload waits for its next piece, or for its submission.
const IDLE_LIMIT_MS: Timestamp = 120_000;

impl Uploads {
    pub(super) fn has(&self, id: ApplicationId) -> bool {
        self.0.contains_key(&id)
    }

    /// Checks a piece for an application that has not been submitted, and returns the change to log. A repeated
    /// piece changes nothing.
    pub(super) fn receive(
        &self,
        UploadPiece { id, total, offset, bytes }: UploadPiece,
        user: Arc<str>,
        limits: UploadLimits,
        now: Timestamp,
    ) -> Result<Option<UploadChange>, Refusal> {
        let known = self.owned(id, &user)?;
        let end = offset.saturating_add(bytes.len() as u64);
        let received = match known {
            _ if total == 0 && end == 0 => return Ok(known.map(|_| UploadChange::Dropped(id))),
            Some(upload) if upload.total == total => upload.received,
            Some(StoredUpload { total, .. }) => {
                return Err(Refusal::general(format!("The upload for {id} has {total} bytes in all")));
            }
            None => self.check_room(&user, total, limits).map(|()| 0)?,
        };
        if end <= received {
            return Ok(None);
        }
        if offset != received || end > total || (end < total && end - offset < UNIT_BYTES) {
            return Err(Refusal::general(format!(
                "The upload for {id} holds {received} of {total} bytes, and bytes {offset} to {end} cannot come \
                 next. Send the pieces in order, each but the last of at least {UNIT_BYTES} bytes"
            )));
        }
        Ok(Some(UploadChange::Added { id, owner: user, total, bytes, at: now }))
    }

    fn owned(&self, id: ApplicationId, user: &str) -> Result<Option<&StoredUpload>, Refusal> {
        match self.0.get(&id) {
            Some(upload) if *upload.owner != *user => Err(Refusal::new(
                RefusalKind::AccessControl,
                format!("Another user has uploaded files for {id}; ask for a new id"),
            )),
            own => Ok(own),
        }
    }

    pub(super) fn check_room(&self, user: &str, total: u64, limits: UploadLimits) -> Result<(), Refusal> {
        let charge = |upload: &StoredUpload| upload.total.max(UNIT_BYTES);
        let own = self.0.values().filter(|upload| *upload.owner == *user);
        for (held, limit, holder, key) in [
            (0, limits.application, "one application".to_owned(), APPLICATION_LIMIT),
            (own.map(charge).sum(), limits.user, format!("the user {}", shown(user)), USER_LIMIT),
            (self.0.values().map(charge).sum(), limits.total, "the cluster".to_owned(), TOTAL_LIMIT),
        ] {
            if total.max(UNIT_BYTES).saturating_add(held) > limit {
                let mib = |bytes: u64| bytes.div_ceil(1 << 20);
                let in_use = if held > 0 {
                    format!(", and unfinished jobs hold {} MiB", mib(held))
                } else {
                    String::new()
                };
                return Err(Refusal::general(format!(
                    "No room for an upload of {} MiB: {holder} may have {} MiB ({key}){in_use}",
                    mib(total),
                    mib(limit)
                ))
                .with_code(ErrorCode::NoRoomForUpload));
            }
        }
        Ok(())
    }

    /// Checks that `user` may submit `id`, which lets the application read the upload.
    pub(super) fn check_submission(&self, id: ApplicationId, user: &str) -> Result<(), Refusal> {
        match self.owned(id, user)? {
            Some(StoredUpload { received, total, .. }) if received < total => {
                Err(Refusal::general(format!("The upload for {id} holds only {received} of {total} bytes")))
            }
            _ => Ok(()),
        }
    }

    /// The uploads that have had no new piece for too long. They are dropped unless their application is live.
    pub(super) fn idle(&self, now: Timestamp) -> impl Iterator<Item = ApplicationId> {
        let is_idle = move |upload: &StoredUpload| now.abs_diff(upload.touched) > IDLE_LIMIT_MS as u64;
        self.0.iter().filter(move |(_, upload)| is_idle(upload)).map(|(id, _)| *id)
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    const UNIT: usize = UNIT_BYTES as usize;
    const LIMITS: UploadLimits = UploadLimits { application: 2 << 20, user: 3 << 20, total: 4 << 20 };

    fn id(number: i32) -> ApplicationId {
        ApplicationId::new(1, number)
    }

    fn send(
        uploads: &mut Uploads,
        (number, user): (i32, &str),
        total: usize,
        offset: usize,
        bytes: &[u8],
    ) -> Result<(), String> {
        let bytes = Bytes::copy_from_slice(bytes);
        let piece = UploadPiece { id: id(number), total: total as u64, offset: offset as u64, bytes };
        if let Some(change) =
            uploads.receive(piece, user.into(), LIMITS, 0).map_err(|refusal| refusal.message)?
        {
            uploads.apply(&change);
        }
        Ok(())
    }

    #[test]
    fn pieces_come_in_order_from_one_user_and_may_be_repeated() {
        let uploads = &mut Uploads::default();
        let ann = (1, "ann");
        let total = UNIT + 2;
        assert!(
            send(uploads, ann, total, UNIT, b"yz").is_err() && send(uploads, ann, total, 0, b"x").is_err()
        );
        for _ in 0..2 {
            send(uploads, ann, total, 0, &[b'x'; UNIT]).unwrap();
        }
        assert!(uploads.check_submission(id(1), "ann").is_err() && uploads.read(id(1), 0, 1).is_none());
        assert!(
            send(uploads, (1, "bo"), total, UNIT, b"yz").is_err()
                && send(uploads, (1, "bo"), 0, 0, b"").is_err()
        );
        assert!(
            send(uploads, ann, total, UNIT, b"yz!").is_err()
                && send(uploads, ann, total + 1, UNIT, b"yz!").is_err()
        );
        send(uploads, ann, total, UNIT, b"yz").unwrap();
        assert!(
            uploads.check_submission(id(1), "ann").is_ok() && uploads.check_submission(id(1), "bo").is_err()
        );
        assert_eq!(uploads.read(id(1), UNIT_BYTES - 1, 2).unwrap().concat(), b"xy");
        assert!(uploads.read(id(1), UNIT_BYTES, 3).is_none() && uploads.read(id(1), 1, u64::MAX).is_none());
        assert_eq!([IDLE_LIMIT_MS, IDLE_LIMIT_MS + 1].map(|now| uploads.idle(now).count()), [0, 1]);
        send(uploads, ann, 0, 0, b"").unwrap();
        assert_eq!(*uploads, Uploads::default());
    }

    #[test]
    fn an_upload_past_a_limit_is_refused_before_its_first_byte() {
        let uploads = &mut Uploads::default();
        for (who, mib, limit) in [
            ((1, "ann"), 3, Some(APPLICATION_LIMIT)),
            ((1, "ann"), 2, None),
            ((2, "ann"), 2, Some(USER_LIMIT)),
            ((2, "bo"), 2, None),
            ((3, "cy"), 1, Some(TOTAL_LIMIT)),
        ] {
            let answer = send(uploads, who, mib << 20, 0, b"");
            assert!(!uploads.has(id(who.0)));
            match limit {
                Some(key) => assert!(answer.unwrap_err().contains(key)),
                None => answer.and(send(uploads, who, mib << 20, 0, &[0; UNIT])).unwrap(),
            }
        }
    }
}
