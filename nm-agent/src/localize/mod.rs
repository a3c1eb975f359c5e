//! Fetches the files that containers need, once for all who may share them.

mod download;
mod entry;
mod fetch;
mod fetcher;
mod permits;
mod remote_copy;
mod unpack;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow, bail};
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use model::records::{
    ApplicationId, ContainerClaim, LaunchContext, LocalResource, LocalResourceKind, ResourceUrl, TOKEN_FILE,
    Timestamp, Visibility, wall_clock,
};
use model::text::shown;
use model::upload::UPLOAD_SCHEME;
use tokio::sync::OnceCell;

pub(crate) use self::download::Downloader;
pub(crate) use self::entry::CacheEntry;
pub(crate) use self::fetcher::{FETCHER, serve};
use self::permits::Permits;
use crate::disks::{Disk, Disks};
use crate::settings::{FetchSettings, Settings, Users};
use crate::system::folders::cache_in;
use crate::system::lock;

const FETCHES_PER_CONTAINER: usize = 4;
const MAX_ENTRIES: usize = 8192;

/// A container's resources, each under its name in the work folder.
pub(crate) type Localized = Vec<(PathBuf, Arc<CacheEntry>)>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    scope: Scope,
    url: ResourceUrl,
    /// The size of an uploaded resource, because its URL gives only its offset in the upload.
    size: Option<i64>,
    modified: Timestamp,
    kind: LocalResourceKind,
    pattern: Option<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Everyone,
    User(Arc<str>),
    Application(ApplicationId),
}

/// If the container that is filling a slot fails or is stopped, the next one that waits takes over.
type Slot = Arc<OnceCell<Arc<CacheEntry>>>;

pub(crate) struct Cache {
    settings: FetchSettings,
    remote: remote::Settings,
    users: Users,
    downloader: Downloader,
    disks: Arc<Disks>,
    permits: Permits,
    /// Each slot has the value that `uses` had when it was last used.
    slots: Mutex<BTreeMap<Key, (u64, Slot)>>,
    uses: AtomicU64,
}

impl Cache {
    pub(crate) fn new(settings: &Settings, downloader: Downloader, disks: Arc<Disks>) -> Self {
        if let Some(problem) = settings.remote.problem() {
            tracing::warn!("this node cannot fetch files from HDFS or S3: {problem}");
        }
        Self {
            settings: settings.fetching.clone(),
            remote: settings.remote.clone(),
            users: settings.users.clone(),
            downloader,
            disks,
            permits: Permits::new(),
            slots: Mutex::default(),
            uses: AtomicU64::new(0),
        }
    }

    /// New entries go onto `disk`. Dropping the future abandons its fetches.
    pub(crate) async fn localize(
        &self,
        claim: &ContainerClaim,
        LaunchContext { resources, tokens, .. }: &LaunchContext,
        disk: &Disk,
    ) -> Result<Localized> {
        let names = link_names(resources.keys())?;
        let one = |(name, resource): (PathBuf, LocalResource)| async move {
            let url = || fetcher::url_text(&self.remote.qualify(&resource.url));
            let context = || format!("Cannot localise {name:?} from {}", shown(&url()));
            let entry = self.entry(claim, tokens, &resource, disk).await.with_context(context)?;
            anyhow::Ok((name, entry))
        };
        let fetches: Vec<_> = names.into_iter().zip(resources.values().cloned()).map(one).collect();
        stream::iter(fetches).buffer_unordered(FETCHES_PER_CONTAINER).try_collect().await
    }

    async fn entry(
        &self,
        claim: &ContainerClaim,
        tokens: &[u8],
        resource: &LocalResource,
        disk: &Disk,
    ) -> Result<Arc<CacheEntry>> {
        let application = claim.container.id.application();
        let is_uploaded = resource.url.scheme == UPLOAD_SCHEME;
        let scope = match resource.visibility {
            // Without the exact time, nothing tells one version of the source from the next.
            _ if resource.modified <= 0 || is_uploaded => Scope::Application(application),
            // When users are kept apart, a public resource is private too: one user fetched it with their own rights,
            // and can still change it.
            Visibility::Public if !self.users.are_separate() => Scope::Everyone,
            Visibility::Public | Visibility::Private => Scope::User(claim.user.clone()),
            Visibility::Application => Scope::Application(application),
        };
        let LocalResource { url, modified, kind, pattern, size, .. } = resource.clone();
        let size = is_uploaded.then_some(size);
        let count = self.uses.fetch_add(1, Ordering::Relaxed);
        let slot = {
            let mut slots = lock(&self.slots);
            let (last_use, slot) =
                slots.entry(Key { scope, url, size, modified, kind, pattern }).or_default();
            *last_use = count;
            slot.clone()
        };
        let folder = cache_in(&disk.folder).join(format!("{}-{count}", wall_clock()));
        let is_new = !slot.initialized();
        let fetch = || self.fetch(resource.clone(), claim, tokens, disk, folder);
        let entry = slot.get_or_try_init(fetch).await?.clone();
        if is_new {
            self.trim();
        }
        Ok(entry)
    }

    /// Returns whether the files are all still as they were fetched. An entry that is not is dropped, and so is fetched
    /// again.
    pub(crate) async fn check(&self, files: &Localized) -> bool {
        let answers = join_all(files.iter().map(|(_, entry)| entry.is_intact())).await;
        for ((_, entry), _) in files.iter().zip(&answers).filter(|(_, is_intact)| !**is_intact) {
            tracing::info!("{} has been removed or changed, so it is fetched again", entry.target.display());
            lock(&self.slots)
                .retain(|_, (_, slot)| slot.get().is_none_or(|cached| !Arc::ptr_eq(cached, entry)));
        }
        !answers.contains(&false)
    }

    /// Drops entries that no container holds, the least recently used first, until the cache is within bounds.
    pub(crate) fn trim(&self) {
        let mut slots = lock(&self.slots);
        slots.retain(|_, (_, slot)| slot.initialized() || Arc::strong_count(slot) > 1);
        let mut bytes: u64 = slots.values().filter_map(|(_, slot)| slot.get()).map(|entry| entry.bytes).sum();
        while bytes > self.settings.cache_bytes || slots.len() > MAX_ENTRIES {
            let unheld = slots.iter().filter_map(|(key, (last_use, slot))| {
                let entry = slot.get().filter(|entry| Arc::strong_count(entry) == 1)?;
                Some((*last_use, entry.bytes, key))
            });
            let Some((_, freed, key)) = unheld.min() else { return };
            let key = key.clone();
            slots.remove(&key);
            bytes -= freed;
        }
    }

    pub(crate) fn forget(&self, application: ApplicationId) {
        lock(&self.slots).retain(|key, _| key.scope != Scope::Application(application));
    }
}

/// `name` without its `.` parts, if it stays below the folder that it is joined to.
fn enclosed(name: &Path) -> Option<PathBuf> {
    let parts = name.components().filter(|part| *part != Component::CurDir);
    parts.map(|part| matches!(part, Component::Normal(_)).then_some(part)).collect()
}

fn link_names<'a>(names: impl Iterator<Item = &'a String>) -> Result<Vec<PathBuf>> {
    let check = |name: &String| {
        let path =
            enclosed(Path::new(name)).filter(|path| path.file_name().is_some() && !name.contains('\0'));
        path.ok_or_else(|| anyhow!("The resource name `{}` would leave the work folder", shown(name)))
    };
    let paths = names.map(check).collect::<Result<Vec<_>>>()?;
    if paths.iter().any(|path| path.starts_with(TOKEN_FILE)) {
        bail!(
            "A resource cannot be named {TOKEN_FILE}, since the node writes the container's tokens there; rename it"
        );
    }
    let all: BTreeSet<&Path> = paths.iter().map(PathBuf::as_path).collect();
    // A name may not lie inside another resource, because the outer name is a link into the cache that other containers
    // share.
    if let Some(inner) = paths.iter().find(|path| path.ancestors().skip(1).any(|outer| all.contains(outer))) {
        bail!("The resource name {inner:?} lies inside another resource, and so would leave the work folder");
    }
    Ok(paths)
}
