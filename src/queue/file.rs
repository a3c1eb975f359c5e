//! A queue file that has been read, and not yet validated.

use std::path::{Path, PathBuf};

use config::{ConfigError, Configuration, YARN_SITE, ineffective_keys};
use model::text::shown;
use scheduler::queues::QueueSource;

pub(super) struct QueueFile {
    pub(super) source: QueueSource,
    /// The warnings that can be given without building the tree of queues.
    pub(super) warnings: Vec<String>,
    /// The keys of the file alone, without those of the site files.
    own: Configuration,
}

impl QueueFile {
    /// Reads `file` on top of the files of the configuration folder `site`, or else on top of the defaults.
    pub(super) fn read(file: &Path, site: Option<&Path>) -> Result<Self, ConfigError> {
        let mut conf = site.map(Configuration::load_dir).transpose()?.unwrap_or_default();
        let own = conf.load_queue_file(file)?;
        let mut warnings = config::markup_warnings(file)?;
        warnings.extend(ineffective_keys(&own).iter().map(ToString::to_string));
        Ok(Self { source: QueueSource::of(&conf)?, warnings, own })
    }

    /// Takes the cluster-wide keys from those in force, since a client's `yarn-site.xml` may say anything.
    pub(super) fn for_cluster(mut self, in_force: &QueueSource) -> Self {
        let source = self.source.with_site_of(in_force);
        let kept: Vec<_> = source.iter().collect();
        let is_overruled =
            |pair: &(&str, &str)| self.own.contains(pair.0) && kept.binary_search(pair).is_err();
        for (key, _) in self.source.iter().filter(is_overruled) {
            let message =
                format!("{} is not applied with the queues; set it in the managers' {YARN_SITE}", shown(key));
            self.warnings.push(ConfigError::new(self.own.origin(key), message).to_string());
        }
        Self { source, ..self }
    }
}

/// Chooses the folder whose `yarn-site.xml` goes with `file` when no cluster is asked. It is the first of these: the
/// folder of `--conf`, the file's own folder, and the folder that the environment names.
pub(super) fn site_of(file: &Path, conf: Option<&Path>) -> Option<PathBuf> {
    let beside = std::path::absolute(file).ok().and_then(|file| Some(file.parent()?.to_owned()));
    let mut folders = beside.into_iter().chain(config::named_folder(None).map(|(_, folder)| folder));
    conf.map(Path::to_owned).or_else(|| folders.find(|folder| folder.join(YARN_SITE).is_file()))
}
