//! The agent's side of a fetch. Each has a process of its own, which can take on a user's rights, and can be
//! ended even if a file call hangs.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use model::records::{ApplicationId, LocalResource};
use model::upload::UPLOAD_SCHEME;
use tokio::time::timeout;

use super::fetcher::{self, FETCHER, Report, Request};
use super::{Cache, CacheEntry};
use crate::disks::Disk;
use crate::settings::FETCH_TIMEOUT;
use crate::system::accounts::RunAs;
use crate::system::helper::Helper;

/// Added to the first wait, in which the process has yet to start.
const START_ALLOWANCE: Duration = Duration::from_secs(1);

impl Cache {
    pub(super) async fn fetch(
        &self,
        resource: LocalResource,
        application: ApplicationId,
        run_as: Option<RunAs>,
        disk: &Disk,
        folder: PathBuf,
    ) -> Result<Arc<CacheEntry>> {
        let is_uploaded = resource.url.scheme == UPLOAD_SCHEME;
        let place = is_uploaded.then(|| resource.place_in_upload().context("expected upload:/OFFSET/NAME"));
        let place = place.transpose()?;
        let _permit = self.fetchers.acquire().await?;
        // From here on, a failure removes the folder, after it has ended the process.
        let mut entry =
            CacheEntry::new(folder.clone(), fetcher::target(&resource, &folder), self.disks.clone());
        let mut helper = Helper::start(FETCHER, None, true).context("cannot start a process to fetch it")?;
        helper.send(&Request { resource, folder, run_as, settings: self.settings.clone() }).await;
        if let Some(place) = place {
            // The fetcher reports seldom, so its pipe has room for the reports that it sends during the copy.
            self.downloader.copy(application, place, &mut helper.input).await?;
        }
        let mut patience = self.settings.timeout.saturating_add(START_ALLOWANCE);
        loop {
            match timeout(patience, helper.next()).await {
                Ok(Some(Report::Progress)) => patience = self.settings.timeout,
                Ok(Some(Report::Done(result))) => {
                    entry.bytes = result.map_err(|why| anyhow!(why))?;
                    entry.record_contents(disk).await?;
                    return Ok(Arc::new(entry));
                }
                Ok(None) => bail!("the process that was fetching it has died"),
                Err(_) => {
                    bail!("timed out with nothing received for {:?} ({FETCH_TIMEOUT})", self.settings.timeout)
                }
            }
        }
    }
}
