//! The files of `--shared-file`, which each node fetches by itself.

use std::path::{Path, PathBuf};
use std::time::Duration;

use am_client::Launch;
use anyhow::{Result, ensure};
use config::Configuration;
use hadoop::token::Credentials;
use job::Spec;
use model::records::{LocalResource, LocalResourceKind, ResourceUrl, Timestamp, Visibility, wall_clock};
use remote::web::{Authorities, CA_FILE};
use remote::{Client, Options, Settings, Version};

use crate::upload::name_of;

/// How long this host tries to reach HDFS. The job can do without the answer.
const HDFS_TIMEOUT: Duration = Duration::from_secs(4);

pub(super) fn url_of(file: &Path) -> Option<ResourceUrl> {
    file.to_str().and_then(remote::parse_url)
}

/// Adds those of the files that are paths, and checks the URLs among them.
pub(super) fn add_paths(mut launch: Launch, files: &[PathBuf]) -> Result<Launch> {
    for file in files {
        match url_of(file) {
            Some(url) => ensure!(
                Path::new(&url.path).file_name().is_some(),
                "{file:?} must end in the name of a file or folder"
            ),
            None => launch = launch.file(name_of(file)?, file)?,
        }
    }
    Ok(launch)
}

/// Adds those of the files that are URLs. Each states the version that is there now, so that no task gets another.
pub(super) async fn add_urls(
    spec: &mut Spec,
    files: &[PathBuf],
    conf_dir: &Path,
    tokens: &Credentials,
) -> Result<()> {
    for (file, url) in files.iter().filter_map(|file| Some((file, url_of(file)?))) {
        let (source, conf_dir, tokens) = (url.clone(), conf_dir.to_owned(), tokens.clone());
        let modified = tokio::task::spawn_blocking(move || time_on_hdfs(&source, &conf_dir, &tokens)).await?;
        let version = modified.map_or_else(|| Version::UnchangedSince(wall_clock()), Version::ModifiedAt);
        let resource = LocalResource {
            url,
            kind: LocalResourceKind::File,
            visibility: Visibility::Application,
            size: 0,
            modified: version.timestamp(),
            pattern: None,
        };
        spec.add_resource(name_of(file)?, resource)?;
    }
    Ok(())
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
