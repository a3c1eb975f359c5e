//! A backup: the whole state as one checksummed file, and what it becomes when it is restored.

use std::collections::BTreeSet;
use std::sync::Arc;

use model::records::{ApplicationId, SigningKey, Timestamp};
use schema::Format;

use super::ClusterState;
use crate::records::{ClusterIdentity, KeySource, Uploads};

/// A backup file consists of these bytes, a snapshot with its format byte, and the CRC-32 of both.
const MAGIC: &[u8] = b"HDBK";

impl ClusterState {
    /// The keys for applications' tokens are blanked in a backup. A restore makes new ones anyway.
    pub fn to_backup(&self) -> Vec<u8> {
        let mut state = self.clone();
        if let Some(old) = &mut state.identity {
            let blank = |id| SigningKey { id, secret: [0; 32] };
            let key_id = old.unused_key_id();
            *old = ClusterIdentity::new(self.format, old.cluster_timestamp, key_id, blank, old.rolled);
        }
        let mut bytes = [MAGIC, &state.to_snapshot()].concat();
        bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
        bytes
    }

    /// Drops the uploads that a backup leaves out. A restore kills every unfinished application but the schedules.
    pub fn drop_uploads_except_schedules(&mut self) {
        let registry = &mut self.application_registry;
        let uploads = std::mem::take(&mut registry.uploads).0.into_iter();
        registry.uploads = Uploads(uploads.filter(|(id, _)| registry.schedules.contains_key(id)).collect());
        registry.kept.uploads = Uploads::default();
    }

    pub fn format_of_backup(bytes: &[u8]) -> Format {
        super::format_of(bytes.strip_prefix(MAGIC).unwrap_or_default())
    }

    pub fn from_backup(bytes: &[u8]) -> Result<Self, String> {
        let sealed = bytes
            .split_last_chunk()
            .and_then(|(covered, sum)| Some((covered, covered.strip_prefix(MAGIC)?, sum)));
        let (covered, snapshot, checksum) = sealed.ok_or("the file is not one that `heddle backup` wrote")?;
        if crc32fast::hash(covered) != u32::from_be_bytes(*checksum) {
            return Err("the backup is damaged or cut short: its checksum does not match; use another copy"
                .to_owned());
        }
        Self::from_snapshot(snapshot)
    }

    /// The state that results from restoring this backup over `present`. Both clusters have issued ids and tokens
    /// that the backup does not know of, so the result has a later cluster timestamp than either, and new keys.
    pub fn restored_over(
        mut self,
        present: &Self,
        keeps_tokens: bool,
        now: Timestamp,
        new_key: KeySource,
    ) -> Self {
        let identities = [&self.identity, &present.identity];
        let known = || identities.into_iter().flatten();
        let cluster_timestamp =
            known().map(|old| old.cluster_timestamp.saturating_add(1)).fold(now, Timestamp::max);
        let key_id = known().map(ClusterIdentity::unused_key_id).fold(1, u32::max);
        if present.format >= Format(2) {
            let of_backup = self.applications.keys().map(|id| (id.cluster_timestamp, id.number));
            let of_present =
                present.cluster_timestamp().map(|it| (it, present.application_registry.reserved_through));
            let earlier = present.former_timestamps.iter().map(|(timestamp, number)| (*timestamp, *number));
            for (timestamp, number) in of_backup.chain(of_present).chain(earlier) {
                let highest = self.former_timestamps.entry(timestamp).or_insert(number);
                *highest = number.max(*highest);
            }
        }
        let continued = self.continue_schedules(present, now);
        self.tokens = self.tokens.restored_over(&present.tokens, keeps_tokens);
        self.identity = Some(ClusterIdentity::new(present.format, cluster_timestamp, key_id, new_key, now));
        self.application_registry.reserved_through = 0;
        // The backup's own cluster may still run the applications that hold these tokens, so none may be cancelled.
        self.renewal = self.renewal.never_cancelled_of(&continued);
        self.node_registry = self.node_registry.restored_over(&present.node_registry);
        let unfinished = self.applications.iter().filter(|(_, record)| !record.phase.has_ended());
        self.killed_by_restore = unfinished.map(|(id, _)| *id).filter(|id| !continued.contains(id)).collect();
        self
    }

    /// Returns the schedules that go on. Each does so with its next run after `now`, because the cluster that made
    /// the backup may have made the earlier ones. A restore must not undo a revocation, so a schedule that the present
    /// cluster once had, and has ended, does not go on.
    fn continue_schedules(&mut self, present: &Self, now: Timestamp) -> BTreeSet<ApplicationId> {
        let is_same_cluster = self.cluster_timestamp() == present.cluster_timestamp();
        let mut continued = BTreeSet::new();
        for (id, mut schedule) in self.application_registry.schedules.clone() {
            let highest_known = present.former_timestamps.get(&id.cluster_timestamp);
            let was_known = is_same_cluster || highest_known.is_some_and(|highest| id.number <= *highest);
            if !was_known || present.application_registry.schedules.contains_key(&id) {
                continued.insert(id);
            }
            if schedule.next.is_some_and(|next| next <= now) {
                Arc::make_mut(&mut schedule).next = Some(schedule.timetable().time_after(now));
                self.application_registry.schedules.insert(id, schedule);
            }
        }
        continued
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::{ApplicationRecord, RenewalRecord, TokenHolder};
    use crate::testing::{accepted, submission};

    #[test]
    fn a_flipped_or_missing_byte_anywhere_is_refused() {
        let backup = ClusterState::default()
            .restored_over(&ClusterState::default(), false, 7, SigningKey::generate)
            .to_backup();
        assert!(ClusterState::from_backup(&backup).is_ok());
        for index in 0..backup.len() {
            let mut flipped = backup.clone();
            flipped[index] ^= 1;
            assert!(
                ClusterState::from_backup(&flipped).is_err()
                    && ClusterState::from_backup(&backup[..index]).is_err()
            );
        }
    }

    #[test]
    fn a_restore_leaves_the_delegation_tokens_of_the_backups_applications_alone() {
        let mut backup = ClusterState::default();
        let holder = TokenHolder {
            user: "ann".into(),
            has_started: true,
            cancels_at_end: true,
            submitted: [1].into(),
            new_tokens: Default::default(),
            nodes: Default::default(),
            uploads: None,
        };
        backup.renewal.holders.insert(ApplicationId::new(1, 1), Arc::new(holder));
        let restored = backup.restored_over(&ClusterState::default(), true, 7, SigningKey::generate);
        assert_eq!(restored.renewal, RenewalRecord::default());
    }

    #[test]
    fn a_backup_holds_no_key_of_applications_tokens() {
        let state =
            ClusterState::default().restored_over(&ClusterState::default(), false, 7, SigningKey::generate);
        let ClusterIdentity { master_keys, node_keys, .. } = state.identity.clone().unwrap();
        for key in [master_keys.current, node_keys.current, node_keys.upcoming.unwrap()] {
            let is_in = |bytes: Vec<u8>| bytes.windows(32).any(|part| part == key.secret);
            assert!(is_in(state.to_snapshot()) && !is_in(state.to_backup()));
        }
    }

    #[test]
    fn a_restore_claims_the_ids_of_the_present_cluster_and_not_those_that_the_other_may_still_issue() {
        let founded_at = |now| {
            let empty = ClusterState::default();
            let mut state = empty.clone().restored_over(&empty, false, now, SigningKey::generate);
            state.format = Format(2);
            state.application_registry.reserved_through = 1000;
            state
        };
        let mut backup = founded_at(100);
        for id in [7, 3].map(|number| ApplicationId::new(100, number)) {
            backup.applications.insert(id, Arc::new(ApplicationRecord::new(accepted(submission(id), 1))));
        }
        for (present, expected) in [(100, vec![(100, 1000)]), (200, vec![(100, 7), (200, 1000)])] {
            let restored =
                backup.clone().restored_over(&founded_at(present), false, 300, SigningKey::generate);
            assert_eq!(Vec::from_iter(restored.former_timestamps), expected);
        }
    }

    #[test]
    fn the_cluster_timestamp_rises_even_if_the_clock_has_gone_back() {
        let founded_at = |now| {
            ClusterState::default().restored_over(&ClusterState::default(), false, now, SigningKey::generate)
        };
        for (backup, present) in [(500, 100), (100, 500)] {
            let restored =
                founded_at(backup).restored_over(&founded_at(present), false, 50, SigningKey::generate);
            assert_eq!(restored.identity.unwrap().cluster_timestamp, 501);
        }
    }
}
