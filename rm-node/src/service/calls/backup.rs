//! Saving the whole state, and bringing it back.

use bytes::Bytes;
use hadoop::rpc::Caller;
use model::calls;
use model::records::Refusal;
use rm_core::state::ClusterState;
use schema::Since;

use crate::epoch::{Leader, run_blocking};
use crate::service::Serve;

calls! {
    "backUp": pub(crate) struct BackUp {} -> Bytes;

    /// The reply is the number of applications in the backup, and how many of them had not ended.
    "restore": pub(crate) struct Restore { pub(crate) backup: Bytes, pub(crate) force: bool, #[serde(with = "Since::<2>")] pub(crate) keeps_tokens: bool } -> (usize, usize);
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
        if !self.force && !present.applications.is_empty() {
            return Err(Refusal::general(format!(
                "This cluster holds {} applications, which a restore would stop and forget. Add --force to do so",
                present.applications.len()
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
        leader.replace_state(restored).await.map(|()| counts)
    }
}
