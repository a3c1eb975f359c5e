//! Reads applications and containers. Every method blocks on the disk.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use model::records::{ApplicationId, Timestamp};
use rm_core::records::ApplicationRecord;
use rm_core::state::ClusterState;
use rusqlite::{Connection, OptionalExtension, params};
use tokio::sync::OwnedSemaphorePermit;

use crate::application::EndedApplication;
use crate::containers::{ContainerEnd, ContainerUpdate, Pack};
use crate::database::{Progress, blob, decode};

/// One page of a list decodes at most this many applications, however few of them match.
const MAX_DECODED: usize = 5000;
/// An application's page shows this many of its first containers, of its failed ones, and of its last ones.
const FIRST_SHOWN: usize = 50;
const FAILED_SHOWN: usize = 100;
const LAST_SHOWN: usize = 150;
const UPDATES_SHOWN: usize = 200;

/// The time of an application's submission, and its id. Lists are in this order.
pub type ListKey = (Timestamp, ApplicationId);

/// The applications that a list may have. It need not be exact.
pub struct Selection<'a> {
    pub since: Timestamp,
    pub before: ListKey,
    /// An empty set stands for all users.
    pub users: &'a BTreeSet<String>,
    pub name: Option<&'a str>,
    /// A user who may not view everything, and the queues that this user administers.
    pub viewer: Option<(&'a str, &'a BTreeSet<String>)>,
}

/// The replicated state and the store, as of one log entry.
pub struct Reader {
    pub state: Arc<ClusterState>,
    pub progress: Progress,
    pub(crate) connection: Connection,
    pub(crate) _permit: OwnedSemaphorePermit,
}

impl Reader {
    pub fn application(&self, id: ApplicationId) -> Result<Option<EndedApplication>> {
        let query = "SELECT body FROM applications WHERE cluster = ? AND number = ?";
        let body =
            self.connection.query_row(query, params![id.cluster_timestamp, id.number], |row| blob(row, 0));
        body.optional()?.map(|body| decode(&body)).transpose()
    }

    /// Every queue that has been used.
    pub fn queues(&self) -> Result<BTreeSet<String>> {
        let mut query = self.connection.prepare("SELECT name FROM queues")?;
        let mut queues: BTreeSet<String> =
            query.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
        queues.extend(self.state.applications.values().map(|record| record.queue.clone()));
        Ok(queues)
    }

    /// Returns up to `limit` matching applications that the state has forgotten, the newest first. If there may be
    /// more, it also returns the key of the last application that it has looked at.
    pub fn forgotten_applications(
        &self,
        selection: &Selection,
        limit: usize,
        matches: impl Fn(&ApplicationRecord) -> bool,
    ) -> Result<(Vec<EndedApplication>, Option<ListKey>)> {
        let Selection { since, before: (before, before_id), users, name, viewer } = *selection;
        let (viewer, queues) = viewer.unzip();
        let mut query = self.connection.prepare(
            "SELECT submitted, cluster, number, body FROM applications INDEXED BY applications_by_submission
             WHERE submitted >= ?1 AND (submitted, cluster, number) < (?2, ?3, ?4)
                 AND (?5 = '[]' OR user IN (SELECT value FROM json_each(?5)))
                 AND (?6 IS NULL OR name = ?6)
                 AND (?7 IS NULL OR user = ?7 OR has_view_acl OR queue IN (SELECT value FROM json_each(?8)))
             ORDER BY submitted DESC, cluster DESC, number DESC",
        )?;
        let [users, queues] = [serde_json::to_string(users)?, serde_json::to_string(&queues)?];
        let ApplicationId { cluster_timestamp, number } = before_id;
        let mut rows =
            query.query(params![since, before, cluster_timestamp, number, users, name, viewer, queues])?;
        let mut found = Vec::new();
        let mut decoded = 0;
        while let Some(row) = rows.next()? {
            let id = ApplicationId::new(row.get(1)?, row.get(2)?);
            if self.state.applications.contains_key(&id) {
                continue;
            }
            let application: EndedApplication = decode(row.get_ref(3)?.as_blob()?)?;
            decoded += 1;
            if matches(&application.record) {
                found.push(application);
            }
            if found.len() >= limit || decoded >= MAX_DECODED {
                return Ok((found, Some((row.get(0)?, id))));
            }
        }
        Ok((found, None))
    }

    /// Calls `visit` with those of the application's packs that the SQL selects, until it returns false.
    pub(crate) fn visit_packs(
        &self,
        id: ApplicationId,
        condition_and_order: &str,
        mut visit: impl FnMut(Pack) -> bool,
    ) -> Result<()> {
        let query = format!("SELECT body FROM packs WHERE cluster = ? AND number = ? {condition_and_order}");
        let mut query = self.connection.prepare(&query)?;
        let mut rows = query.query(params![id.cluster_timestamp, id.number])?;
        while let Some(row) = rows.next()?
            && visit(decode(row.get_ref(0)?.as_blob()?)?)
        {}
        Ok(())
    }

    /// An application's first, failed and last ended containers, and their last updates. The first ones stay the same
    /// while it runs, so that the log which its page opens does not keep changing.
    pub fn some_containers(&self, id: ApplicationId) -> Result<(Vec<ContainerEnd>, Vec<ContainerUpdate>)> {
        let mut ends = BTreeMap::new();
        let mut updates = Vec::new();
        for (count, only_failed, is_from_the_end, selection) in [
            (FIRST_SHOWN, false, false, "ORDER BY block, latest"),
            (FAILED_SHOWN, true, false, "AND has_failure ORDER BY block, latest"),
            (LAST_SHOWN, false, true, "ORDER BY block DESC, latest DESC"),
        ] {
            let mut left = count;
            let mut packs_left = count + UPDATES_SHOWN;
            self.visit_packs(id, selection, |mut pack| {
                if is_from_the_end {
                    pack.ends.reverse();
                    let room = UPDATES_SHOWN - updates.len();
                    updates.extend(pack.updates.into_iter().rev().take(room));
                }
                for end in pack.ends.into_iter().filter(|end| !only_failed || end.has_failed()).take(left) {
                    ends.insert(end.key, end);
                    left -= 1;
                }
                packs_left -= 1;
                left > 0 && packs_left > 0
            })?;
        }
        updates.sort_by_key(|update: &ContainerUpdate| (update.at, update.key));
        updates.dedup();
        Ok((ends.into_values().collect(), updates))
    }
}
