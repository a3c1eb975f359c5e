//! Brings one resource into a folder. Each fetch has a thread of its own, since a file call can hang for ever.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use protocol::config::shown;
use protocol::records::{LocalResource, ResourceUrl, Visibility};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};

use super::{Entry, unpack};
use crate::folders::{size_bytes, visit};
use crate::settings::{FETCH_TIMEOUT, FetchSettings, MAX_RESOURCE};

const MAX_THREADS: usize = 512;
const MAX_DEPTH: usize = 64;

pub(super) struct Fetcher {
    web: ureq::Agent,
    threads: Arc<Semaphore>,
    timeout: Duration,
    max_bytes: u64,
}

/// A fetch's thread shows through this that it is getting on, and learns that nobody waits any more.
pub(super) struct Meter {
    progress: Arc<AtomicU64>,
    max_bytes: u64,
}

impl Meter {
    pub(super) fn step(&self) -> io::Result<()> {
        self.progress.fetch_add(1, Ordering::Relaxed);
        if Arc::strong_count(&self.progress) > 1 { Ok(()) } else { Err(io::Error::other("abandoned")) }
    }

    /// Adds to `total`, which may not pass the limit for one resource.
    pub(super) fn count(&self, total: &mut u64, bytes: u64) -> io::Result<()> {
        *total = total.saturating_add(bytes);
        if *total > self.max_bytes {
            return Err(io::Error::other(format!(
                "it is larger than {} MiB ({MAX_RESOURCE})",
                self.max_bytes >> 20
            )));
        }
        self.step()
    }

    pub(super) fn copy(&self, mut from: impl Read, to: &Path, total: &mut u64) -> io::Result<()> {
        let mut file = File::create_new(to)?;
        loop {
            match io::copy(&mut from.by_ref().take(64 << 10), &mut file)? {
                0 => return self.step(),
                bytes => self.count(total, bytes)?,
            }
        }
    }
}

impl Fetcher {
    pub(super) fn new(settings: &FetchSettings) -> Result<Self> {
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum key exchange, and is the provider that Heddle builds"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider);
        if let Some(pem) = &settings.authorities {
            let certificate = |item| if let Ok(PemItem::Certificate(it)) = item { Some(it) } else { None };
            let authorities: Vec<_> = parse_pem(pem.as_bytes()).filter_map(certificate).collect();
            ensure!(!authorities.is_empty(), "heddle.nm.localization.ca-file holds no PEM certificate");
            tls = tls.root_certs(RootCerts::new_with_certs(&authorities));
        }
        // These only free the thread. The container has been told by then, in plainer words.
        let limit = Some(settings.timeout.saturating_mul(3).min(Duration::from_secs(24 * 3600)));
        let web = ureq::Agent::config_builder().proxy(None).tls_config(tls.build()).max_idle_connections(0);
        let web = web.timeout_connect(limit).timeout_per_read(limit).timeout_per_write(limit).build().into();
        let threads = Arc::new(Semaphore::new(MAX_THREADS));
        Ok(Self { web, threads, timeout: settings.timeout, max_bytes: settings.max_resource_bytes })
    }

    pub(super) async fn fetch(&self, resource: LocalResource, folder: PathBuf) -> Result<Arc<Entry>> {
        let permit = self.threads.clone().acquire_owned().await?;
        let progress = Arc::new(AtomicU64::new(0));
        let (web, meter) =
            (self.web.clone(), Meter { progress: progress.clone(), max_bytes: self.max_bytes });
        let (sender, mut result) = oneshot::channel();
        std::thread::Builder::new().name("fetch".to_owned()).spawn(move || {
            let _ = sender.send(fill(&web, &resource, folder, &meter));
            drop(permit);
        })?;
        let mut seen = 0;
        loop {
            if let Ok(result) = timeout(self.timeout, &mut result).await {
                return result?.map(Arc::new);
            }
            let before = std::mem::replace(&mut seen, progress.load(Ordering::Relaxed));
            ensure!(
                seen > before,
                "timed out with nothing received for {:?} ({FETCH_TIMEOUT})",
                self.timeout
            );
        }
    }
}

fn fill(web: &ureq::Agent, resource: &LocalResource, folder: PathBuf, meter: &Meter) -> Result<Entry> {
    let url = &resource.url;
    let name = Path::new(&url.path).file_name().unwrap_or("resource".as_ref());
    // From here on, a failure removes the folder.
    let mut entry = Entry { target: folder.join(name), folder, bytes: 0 };
    fs::create_dir(&entry.folder).with_context(|| format!("cannot create {}", entry.folder.display()))?;
    match url.scheme.to_ascii_lowercase().as_str() {
        // Spark sends no scheme if its staging folder was given as a plain path.
        "file" | "" => copy_local(resource, &entry.target, meter)?,
        "http" | "https" => {
            let response = web.get(spelt(url)).call().map_err(|error| anyhow!("{error}"))?;
            meter.copy(response.into_body().into_reader(), &entry.target, &mut 0)?;
        }
        other => bail!("the scheme `{}` is not supported; use file, http or https", shown(other)),
    }
    unpack::in_place(resource, &entry.target, meter)?;
    let mode = if resource.visibility == Visibility::Public { 0o555 } else { 0o500 };
    let mut result = Ok(());
    visit(&entry.folder, |path, file| {
        if result.is_ok() && !file.is_symlink() {
            // A folder stays writable so that it can be removed.
            let permissions = Permissions::from_mode(if file.is_dir() { mode | 0o200 } else { mode });
            result = fs::set_permissions(path, permissions).and_then(|()| meter.step());
        }
    });
    result?;
    entry.bytes = size_bytes(&entry.folder);
    Ok(entry)
}

fn copy_local(resource: &LocalResource, target: &Path, meter: &Meter) -> Result<()> {
    let source = Path::new(&resource.url.path);
    ensure!(source.is_absolute(), "the path is not absolute");
    let check = || {
        let file = fs::metadata(source)?;
        let (found, expected) =
            (file.mtime().saturating_mul(1000) + file.mtime_nsec() / 1_000_000, resource.modified);
        ensure!(
            found == expected,
            "it changed on src filesystem: its modification time is {found}, and the application expects {expected}"
        );
        Ok(())
    };
    check()?;
    copy_tree(source, target, meter, &mut 0, 0)?;
    check()
}

fn copy_tree(source: &Path, target: &Path, meter: &Meter, total: &mut u64, depth: usize) -> Result<()> {
    let file = if depth == 0 { fs::metadata(source) } else { fs::symlink_metadata(source) }?;
    if file.is_file() {
        return Ok(meter.copy(File::open(source)?, target, total)?);
    }
    if file.is_symlink() {
        return Ok(symlink(fs::read_link(source)?, target)?);
    }
    ensure!(file.is_dir(), "{source:?} is neither a file nor a folder");
    ensure!(depth < MAX_DEPTH, "it has folders nested more than {MAX_DEPTH} deep");
    fs::create_dir(target)?;
    for child in fs::read_dir(source)? {
        let child = child?;
        copy_tree(&child.path(), &target.join(child.file_name()), meter, total, depth + 1)?;
    }
    Ok(meter.step()?)
}

pub(super) fn spelt(ResourceUrl { scheme, host, port, path }: &ResourceUrl) -> String {
    let port = port.map(|port| format!(":{port}")).unwrap_or_default();
    let scheme = if scheme.is_empty() { "file" } else { scheme };
    let mut text = format!("{scheme}://{}{port}", host.as_deref().unwrap_or_default());
    if !scheme.to_ascii_lowercase().starts_with("http") {
        return text + path;
    }
    text.push('/');
    for byte in path.strip_prefix('/').unwrap_or(path).bytes() {
        if byte.is_ascii_alphanumeric() || b"/-._~!$&'()*+,;=:@".contains(&byte) {
            text.push(byte.into());
        } else {
            text.push_str(&format!("%{byte:02X}"));
        }
    }
    text
}
