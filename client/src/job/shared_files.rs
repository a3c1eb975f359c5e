//! The files of `--shared-file` and `--shared-archive`, which each node fetches by itself.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use am_client::Launch;
use anyhow::{Context, Result, ensure};
use config::Configuration;
use hadoop::token::Credentials;
use job::Spec;
use model::records::{
    LaunchContext, LocalResource, LocalResourceKind, ResourceUrl, Timestamp, Visibility, wall_clock,
};
use percent_encoding::percent_decode_str;
use remote::web::{Authorities, CA_FILE};
use remote::{Client, Options, Settings, Version};
use url::Url;

use crate::upload::name_of;

/// How long this host tries to reach HDFS. The job can do without the answer.
const HDFS_TIMEOUT: Duration = Duration::from_secs(4);
/// A node tells an archive's format by these.
const ARCHIVE_SUFFIXES: [&str; 5] = [".tar.gz", ".tgz", ".tar", ".zip", ".jar"];

#[derive(clap::Args)]
pub(super) struct SharedOptions {
    /// Like --file, but the nodes read it from this same path, or from an hdfs, s3a or https URL, so it may be large
    #[arg(id = "shared_files", long = "shared-file", value_name = "PATH|URL")]
    pub(super) files: Vec<PathBuf>,
    /// Like --shared-file, but each node unpacks it once: env.tar.gz becomes the folder env, or NAME
    #[arg(long = "shared-archive", value_name = "PATH|URL[#NAME]")]
    shared_archives: Vec<PathBuf>,
}

/// One of the files.
struct Shared {
    /// Its name in the work folder.
    name: String,
    kind: LocalResourceKind,
    source: Source,
}

enum Source {
    Path(PathBuf),
    Web(ResourceUrl),
    /// On HDFS or S3.
    Remote(ResourceUrl),
}

impl Source {
    fn of(given: &Path) -> Result<Self> {
        let text = given.to_str().unwrap_or_default();
        if let Some(url) = remote::parse_url(text) {
            return Ok(Self::Remote(url));
        }
        let scheme = text.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        let Some(scheme) = scheme.filter(|scheme| scheme == "http" || scheme == "https") else {
            return Ok(Self::Path(given.to_owned()));
        };
        // A password or a query can be a secret, so these errors do not quote the URL.
        let url =
            Url::parse(text).with_context(|| format!("cannot read the {scheme} URL of a shared file"))?;
        ensure!(
            url.query().is_none() && url.username().is_empty() && url.password().is_none(),
            "the {scheme} URL of a shared file has a query or a password, which nodes cannot send; give a plain URL"
        );
        let path = percent_decode_str(url.path()).decode_utf8().context("the URL's path is not UTF-8")?;
        let host = url.host_str().map(str::to_owned);
        Ok(Self::Web(ResourceUrl { scheme, host, port: url.port(), path: path.into_owned() }))
    }

    fn file_name(&self) -> Result<&str> {
        match self {
            Self::Path(path) => name_of(path),
            Self::Web(url) | Self::Remote(url) => {
                let name = name_of(url.path.as_ref());
                name.with_context(|| {
                    format!("the {} URL must end in the name of a file or folder", url.scheme)
                })
            }
        }
    }
}

impl Shared {
    fn file(given: &Path) -> Result<Self> {
        let source = Source::of(given)?;
        Ok(Self { name: source.file_name()?.to_owned(), kind: LocalResourceKind::File, source })
    }

    fn archive(given: &Path) -> Result<Self> {
        let named =
            given.to_str().and_then(|text| text.rsplit_once('#')).filter(|(_, name)| stem(name).is_none());
        let source = Source::of(named.map_or(given, |(source, _)| source.as_ref()))?;
        let file_name = source.file_name()?;
        let stem = stem(file_name).with_context(|| {
            format!(
                "cannot unpack {file_name:?}: an archive's name must end in one of {}",
                ARCHIVE_SUFFIXES.join(", ")
            )
        })?;
        let name = named.map_or(stem, |(_, name)| name);
        ensure!(
            name_of(name.as_ref()).is_ok_and(|last| last == name),
            "cannot unpack {file_name:?} as {name:?}; put the name of a folder after a `#`, as in {file_name}#env"
        );
        Ok(Self { name: name.to_owned(), kind: LocalResourceKind::Archive, source })
    }

    /// A node keeps an unpacked archive for the user's later jobs, if it has an exact time by which to tell versions apart.
    fn visibility(&self) -> Visibility {
        if self.kind == LocalResourceKind::Archive { Visibility::Private } else { Visibility::Application }
    }

    fn resource(&self, url: &ResourceUrl, version: Version) -> LocalResource {
        let (kind, visibility, modified) = (self.kind, self.visibility(), version.timestamp());
        LocalResource { url: url.clone(), kind, visibility, size: 0, modified, pattern: None }
    }
}

/// An archive's name without its suffix.
fn stem(name: &str) -> Option<&str> {
    let lower = name.to_ascii_lowercase();
    ARCHIVE_SUFFIXES.iter().find_map(|suffix| lower.strip_suffix(suffix)).map(|stem| &name[..stem.len()])
}

impl SharedOptions {
    fn all(&self) -> impl Iterator<Item = Result<Shared>> {
        let archives = self.shared_archives.iter().map(|archive| Shared::archive(archive));
        self.files.iter().map(|file| Shared::file(file)).chain(archives)
    }

    pub(super) fn has_archives(&self) -> bool {
        !self.shared_archives.is_empty()
    }

    pub(super) fn has_name(&self, name: &OsStr) -> bool {
        self.all().flatten().any(|shared| name == shared.name.as_str())
    }

    /// Those on HDFS and S3.
    pub(super) fn remote_urls(&self) -> Vec<ResourceUrl> {
        let url = |shared: Shared| if let Source::Remote(url) = shared.source { Some(url) } else { None };
        self.all().flatten().filter_map(url).collect()
    }

    /// Checks all the files, and adds those that are not on HDFS or S3.
    pub(super) fn add_paths(&self, spec: &mut Spec) -> Result<()> {
        for shared in self.all() {
            let shared = shared?;
            match &shared.source {
                Source::Path(path) => {
                    let examined = LaunchContext::from(Launch::shell("").file(&shared.name, path)?);
                    for (name, found) in examined.resources {
                        let (kind, visibility) = (shared.kind, shared.visibility());
                        spec.add_resource(&name, LocalResource { kind, visibility, ..found })?;
                    }
                }
                Source::Web(url) => spec.add_resource(&shared.name, shared.resource(url, Version::Any))?,
                Source::Remote(_) => {}
            }
        }
        Ok(())
    }

    /// Adds the files on HDFS and S3. Each states the version that is there now, so that no task gets another.
    pub(super) async fn add_urls(
        &self,
        spec: &mut Spec,
        conf_dir: &Path,
        tokens: &Credentials,
    ) -> Result<()> {
        for shared in self.all().collect::<Result<Vec<_>>>()? {
            let Source::Remote(url) = &shared.source else { continue };
            let (source, conf_dir, tokens) = (url.clone(), conf_dir.to_owned(), tokens.clone());
            let modified =
                tokio::task::spawn_blocking(move || time_on_hdfs(&source, &conf_dir, &tokens)).await?;
            let version = modified.map_or_else(|| Version::UnchangedSince(wall_clock()), Version::ModifiedAt);
            spec.add_resource(&shared.name, shared.resource(url, version))?;
        }
        Ok(())
    }
}

/// The source's modification time, if this host can learn it. No failure is reported, because the nodes may have a
/// route that this host lacks. S3 is not asked, because only the nodes have its keys.
fn time_on_hdfs(url: &ResourceUrl, conf_dir: &Path, tokens: &Credentials) -> Option<Timestamp> {
    let conf = Configuration::load_dir(conf_dir).ok()?;
    let settings = Settings::read(&conf, conf_dir).ok()?;
    let location = settings.locate(url).ok()?.filter(|location| !location.is_on_s3())?;
    let options = Options {
        user: &hadoop::user::name(),
        tokens,
        authorities: &Authorities::read(conf.path(CA_FILE).ok()?.as_deref()),
        timeout: HDFS_TIMEOUT,
        on_retry: |_| (),
    };
    let status = Client::new(&settings, &location, &options).ok()?.stat(&location.path).ok()?;
    status.modified.filter(|&time| time > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_archive_is_named_by_its_stem_or_after_a_hash() {
        let name = |given: &str| Shared::archive(given.as_ref()).map(|shared| shared.name);
        for (given, expected) in [
            ("/data/env.tar.gz", "env"),
            ("hdfs://main/envs/v1.2.ZIP", "v1.2"),
            ("s3a://bucket/a.tgz#venv", "venv"),
            ("https://host:8443/my%20env.tar", "my env"),
            ("run#2/env.tar", "env"),
        ] {
            assert_eq!(name(given).unwrap(), expected);
        }
        for given in ["env.tar.xz", ".tar", "a.tar#", "a.tar#..", "a.tar#b/c", "https://host/"] {
            assert!(name(given).is_err(), "{given}");
        }
        for given in ["https://host/a.tar?key=secret", "https://me:secret@host/a.tar"] {
            assert!(!format!("{:#}", name(given).unwrap_err()).contains("secret"));
        }
    }
}
