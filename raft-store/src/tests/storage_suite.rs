//! The store alone, called as openraft calls it.

use openraft::StorageError;
use openraft::storage::{RaftLogReader, RaftLogStorage, RaftLogStorageExt};
use openraft::testing::log::{StoreBuilder, Suite};

use super::cluster::{Cluster, Journal};
use crate::records::{Floor, LogPosition, Origin, StoredEntry, StoredPayload};
use crate::storage::folder;
use crate::storage::log::LogStore;
use crate::storage::machine::Machine;
use crate::types::{Name, Types};

impl From<u64> for Name {
    fn from(number: u64) -> Self {
        Self::new(&number.to_string())
    }
}

struct EmptyFolders;

impl StoreBuilder<Types, LogStore, Machine, Cluster> for EmptyFolders {
    async fn build(&self) -> Result<(Cluster, LogStore, Machine), StorageError<Types>> {
        let cluster = Cluster::new(1);
        let mut folder = folder::check(&cluster.config("rm1"), Box::new(Journal::default())).unwrap();
        // The suite wants a log without the founding entry.
        folder.origin =
            Some(Origin { consent: None, initial_members: cluster.members.clone(), floor: Floor::default() });
        let identity = crate::records::MemberIdentity {
            member: "rm1".to_owned(),
            initial_members: cluster.members.clone(),
        };
        let (log, machine) = folder.open(&identity, Floor::default(), None).unwrap();
        Ok((cluster, LogStore::new(log), machine))
    }
}

#[tokio::test]
async fn the_store_passes_openrafts_suite() {
    Suite::test_all(EmptyFolders).await.unwrap();
}

#[tokio::test]
async fn a_batch_for_a_follower_never_skips_purged_entries() {
    let (_folders, mut log, _) = EmptyFolders.build().await.unwrap();
    let at = |index| LogPosition { term: 1, index };
    let blank = |index| StoredEntry { position: at(index), payload: StoredPayload::Blank }.into();
    log.blocking_append((0..5).map(blank)).await.unwrap();
    log.purge(at(2).into()).await.unwrap();
    assert_eq!(log.limited_get_log_entries(1, 5).await.unwrap().len(), 0);
    assert_eq!(log.limited_get_log_entries(3, 5).await.unwrap().len(), 2);
}
