//! Saving the whole state, and bringing it back.

use bytes::Bytes;
use hadoop::rpc::Caller;
use history::{Cursor, Rows};
use model::calls;
use model::records::Refusal;
use rm_core::events::{ApplicationRegistryEvent, Message};
use rm_core::state::ClusterState;
use schema::{Format, Since};

use crate::epoch::{Leader, run_blocking, unreadable_history};
use crate::service::Serve;

calls! {
    "backUp": pub(crate) struct BackUp {} -> Bytes;

    /// The reply is the number of applications in the backup, and how many of them had not ended.
    "restore": pub(crate) struct Restore { pub(crate) backup: Bytes, pub(crate) force: bool, #[serde(with = "Since::<2>")] pub(crate) keeps_tokens: bool, #[serde(with = "Since::<2>")] pub(crate) has_history: bool } -> (usize, usize);

    /// The reply is some of the history's rows, and the cursor for the next call unless they are the last.
    "backUpHistory": pub(crate) struct BackUpHistory { pub(crate) cursor: Cursor } -> (Bytes, Option<Cursor>);

    /// Adds rows from [`BackUpHistory`] to the history of every RM.
    "restoreHistory": pub(crate) struct RestoreHistory { pub(crate) rows: Bytes } -> ();
}

impl Serve for BackUp {
    const IS_FOR_ADMINS: bool = true;

    fn change(&self) -> Option<String> {
        Some("take a backup, which holds the secrets of unfinished applications and kept jobs".to_owned())
    }

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<Bytes, Refusal> {
        let mut state = ClusterState::clone(&*leader.read().await?);
        state.drop_uploads_except_schedules();
        run_blocking(move || state.to_backup().into()).await
    }
}

impl Serve for Restore {
    const IS_FOR_ADMINS: bool = true;
    const MAY_REPEAT: bool = false;

    fn change(&self) -> Option<String> {
        let tokens = if self.keeps_tokens { ", with its tokens" } else { "" };
        Some(format!("replace the whole state by a backup of {} bytes{tokens}", self.backup.len()))
    }

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<Self::Reply, Refusal> {
        let backup =
            run_blocking(move || ClusterState::from_backup(&self.backup)).await?.map_err(Refusal::general)?;
        if backup.format > leader.format {
            return Err(Refusal::upgrade_not_finished("This backup", backup.format, leader.format));
        }
        let present = leader.read().await?;
        let held = present.applications.len() as u64 + present.forgotten.values().sum::<u64>();
        if !self.force && held > 0 {
            return Err(Refusal::general(format!(
                "This cluster holds {held} applications, which a restore would stop and forget. Add --force to do so"
            )));
        }
        if self.keeps_tokens && present.tokens.has_issued_any() {
            return Err(Refusal::general(
                "This cluster has issued tokens of its own, and they stay in force. Leave out --keep-tokens",
            ));
        }
        let settings = &leader.settings;
        let restored =
            backup.restored_over(&present, self.keeps_tokens, settings.now(), settings.outside.new_key);
        let counts = (restored.applications.len(), restored.killed_by_restore.len());
        leader.replace_state(restored, self.has_history).await.map(|()| counts)
    }
}

impl Serve for BackUpHistory {
    const IS_FOR_ADMINS: bool = true;
    const SINCE: Format = Format(2);

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<Self::Reply, Refusal> {
        let reader = leader.read_history().await?;
        if reader.progress.gap.is_some() {
            return Err(Refusal::general(
                "The leader has yet to copy a part of the history from another resource manager. Start those that are \
                 down, or remove any that are gone for good with `heddle member remove`, and try again in a while",
            ));
        }
        let read = move || {
            let page = reader.page(self.cursor).map_err(unreadable_history)?;
            let next = (!page.is_last).then_some(page.next);
            Ok((history::encode(&page.rows), next))
        };
        run_blocking(read).await?
    }
}

impl Serve for RestoreHistory {
    const IS_FOR_ADMINS: bool = true;
    const SINCE: Format = Format(2);

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<(), Refusal> {
        // Rows that cannot be decoded would stop every RM.
        let rows = self.rows.clone();
        let checked = run_blocking(move || history::decode::<Rows>(&rows).map(drop)).await?;
        checked
            .map_err(|error| Refusal::general(format!("The backup's history cannot be read: {error:#}")))?;
        let restore = |reply| ApplicationRegistryEvent::RestoreHistory(self.rows, reply);
        leader.ask(|reply| Message::ApplicationRegistry(restore(reply))).await
    }
}
