//! Both ends of the call with which an RM fills a gap in its history from another RM's. It needs no leader.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use history::{CopyMode, Cursor, Gap, Page, Progress};
use model::records::Refusal;
use raft_store::View;
use tokio::time::{sleep, timeout};

use super::Service;
use super::forwarding::{Forwarded, Outcome, connect};
use crate::epoch::{run_blocking, unreadable_history};
use crate::settings::AccessRules;

/// Its body is a [`Cursor`], and its reply a [`Page`].
pub(super) const CALL: &str = "copyHistory";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// How often the last page is asked for again, until the other RM has come as far in the log as this one.
const MAX_LAST_PAGES: usize = 100;
const LAST_PAGE_PAUSE: Duration = Duration::from_millis(20);

pub(super) async fn answer(service: &Service, body: &[u8]) -> Result<Bytes, Refusal> {
    let cursor = history::decode(body).map_err(unreadable_history)?;
    let reader = service.settings.history.read_at_once(&service.applied).await.map_err(unreadable_history)?;
    let page = run_blocking(move || reader.page(cursor).map(|page| history::encode(&page))).await?;
    page.map_err(unreadable_history)
}

/// A connection to another RM, and how far its history had come when it was opened.
struct Source {
    id: String,
    sender: daemon::channel::Sender,
    receiver: daemon::channel::Receiver,
    progress: Progress,
}

impl Source {
    async fn page(&mut self, cursor: Cursor) -> Result<Page> {
        let call = Forwarded {
            caller: AccessRules::own_caller(),
            name: CALL.to_owned(),
            body: history::encode(&cursor),
        };
        self.sender.send(&(0u64, call)).await?;
        let (_, outcome): (u64, Outcome) = timeout(PAGE_TIMEOUT, self.receiver.receive()).await??;
        history::decode(&outcome.context("it has no history yet")??)
    }
}

impl Service {
    /// Runs for as long as the RM does.
    pub(crate) async fn fill_gaps_in_history(self: Arc<Self>) {
        let history = &self.settings.history;
        loop {
            history.gap_found().await;
            if let Err(error) = self.fill_gap().await {
                tracing::debug!("the history still has a gap: {error:#}");
                drop(history.abandon_copy().await);
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    async fn fill_gap(&self) -> Result<()> {
        let history = &self.settings.history;
        let Some(gap) = history.read_at_once(&self.applied).await?.progress.gap else { return Ok(()) };
        let own = &self.settings.own.id;
        let View { members, leader, .. } = self.view.borrow().clone();
        let others = members.keys().filter(|id| *id != own);
        let mut openings: FuturesUnordered<_> = others.map(|id| self.open_source(id)).collect();
        let mut incomplete = Vec::new();
        // A snapshot has the members of its own time, which may be before the leader joined.
        let is_outdated = members.is_empty() || leader.is_some_and(|leader| !members.contains_key(&leader));
        let mut obstacle = is_outdated.then(|| anyhow::anyhow!("the members are not known yet"));
        while let Some(opened) = openings.next().await {
            match opened {
                Ok(source) if source.progress.gap.is_some() => incomplete.push(source),
                Ok(source) if source.progress.position >= gap.resumed => {
                    return self.copy(source, gap, CopyMode::Fill).await;
                }
                Ok(source) => obstacle = Some(anyhow::anyhow!("{} is behind", source.id)),
                Err(error) => obstacle = Some(error),
            }
        }
        if let Some(error) = obstacle {
            return Err(error);
        }
        // Every RM has a gap, as after the upgrade from a release without history. The one that has missed least
        // takes what the others have, and they then copy from it.
        let rank = |gap: Gap, id: &str| (gap.after, -gap.resumed, std::cmp::Reverse(id.to_owned()));
        let is_better =
            |other: &&Source| other.progress.gap.map(|gap| rank(gap, &other.id)) > Some(rank(gap, own));
        if let Some(better) = incomplete.iter().find(is_better) {
            bail!("{} has missed less", better.id);
        }
        for source in incomplete {
            self.copy(source, gap, CopyMode::Merge).await?;
        }
        tracing::info!(
            "no resource manager has the history from before the last snapshot; going on without it"
        );
        history.accept_gap().await
    }

    async fn open_source(&self, id: &str) -> Result<Source> {
        let address = self.settings.manager(id, &self.applied()).map(|manager| manager.tracker.clone());
        let address = address.with_context(|| format!("the address of {id} is not known"))?;
        let opening = async {
            let (sender, receiver) = connect(&*self.settings.outside.transport, &address).await?;
            let mut source = Source { id: id.to_owned(), sender, receiver, progress: Progress::default() };
            source.progress = source.page(Cursor::after(i64::MAX)).await?.progress;
            anyhow::Ok(source)
        };
        timeout(CONNECT_TIMEOUT, opening).await?.with_context(|| format!("cannot read the history of {id}"))
    }

    async fn copy(&self, mut source: Source, gap: Gap, mode: CopyMode) -> Result<()> {
        let mut cursor = Cursor::after(gap.after);
        let mut last_pages = 0;
        while last_pages < MAX_LAST_PAGES {
            let page = source.page(cursor).await?;
            if mode == CopyMode::Fill && page.progress.gap.is_some() {
                bail!("the history of {} has a gap now", source.id);
            }
            cursor = page.next;
            let is_last = page.is_last;
            if self.settings.history.copy(page, mode).await? {
                tracing::info!(from = source.id, "copied the history");
                return Ok(());
            }
            if is_last {
                last_pages += 1;
                sleep(LAST_PAGE_PAUSE).await;
            }
        }
        bail!("{} stays behind", source.id)
    }
}
