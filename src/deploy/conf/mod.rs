//! The files of a cluster's configuration folder, held in memory while they are read, changed and saved.

mod changes;
pub(crate) mod generated;
mod import;
mod named_files;
mod others;
mod report;
mod unserved;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
pub(crate) use changes::Changes;
use config::{
    ConfigError, Configuration, QUEUE_FILE, QUEUE_PREFIX, SITE_FILES, YARN_SITE, ineffective_keys,
    present_name,
};
use scheduler::queues::{self, QueueSource, QueueTree};

pub(crate) use self::import::{Import, Purpose};
use self::others::Others;
pub(crate) use self::report::{REPORT_FILE, Report};

pub(crate) const ADMIN_ENV: &str = "yarn.nodemanager.admin-env";
const CORE_SITE: &str = SITE_FILES[0];

/// The files that Heddle reads, lowest layer first.
fn layer_names() -> impl DoubleEndedIterator<Item = &'static str> {
    SITE_FILES.into_iter().chain([QUEUE_FILE])
}

pub(crate) fn split_setting(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').unwrap_or_default();
    let key = present_name(key.trim());
    if key.is_empty() || key.contains(char::is_whitespace) {
        return Err("expected KEY=VALUE, such as yarn.nodemanager.resource.memory-mb=4096".to_owned());
    }
    if text.contains(|c: char| c.is_control() && !matches!(c, '\t' | '\n' | '\r')) {
        return Err("an XML file cannot hold its control characters".to_owned());
    }
    Ok((key.to_owned(), value.to_owned()))
}

#[derive(Clone, Default)]
pub(crate) struct Files {
    layers: BTreeMap<&'static str, Layer>,
    others: Others,
    /// What the user should know about the way in which these files were put together.
    pub(crate) report: Report,
}

#[derive(Clone, Default)]
struct Layer {
    keys: Configuration,
    /// The file that it was read from, for as long as its keys are unchanged. Copying that keeps its comments.
    file: Option<PathBuf>,
}

impl Files {
    pub(crate) fn of(settings: Vec<(String, String)>) -> Self {
        let mut files = Self::default();
        files.set_all(settings);
        files
    }

    /// Everything that a copy of the folder needs, apart from the authority's certificate.
    pub(crate) fn read_all(dir: &Path) -> Result<Self> {
        let mut files = Self::read(dir)?;
        for layer in files.layers.values_mut() {
            // What a file includes may lie outside the folder, so it is written out in full.
            layer.file.take_if(|file| {
                layer.keys.iter().any(|(key, _)| Path::new(&*layer.keys.origin(key).file) != file)
            });
        }
        let subfolders = named_files::subfolders(&files.merged(), dir);
        files.others = Others::read(dir, &subfolders, &mut files.report)?;
        Ok(files)
    }

    pub(crate) fn read(dir: &Path) -> Result<Self> {
        let mut files = Self::default();
        let paths = layer_names().map(|name| (name, dir.join(name)));
        // A broken link is no absent file, so it fails to load.
        for (name, path) in paths.filter(|(_, path)| path.symlink_metadata().is_ok()) {
            let mut keys = Configuration::default();
            keys.load_file(&path)?;
            files.layers.insert(name, Layer { keys, file: Some(path) });
        }
        Ok(files)
    }

    pub(crate) fn replace_queues(&mut self, queues: &Configuration, settings: &[(String, String)]) {
        self.layers.insert(QUEUE_FILE, Layer { keys: queues.clone(), file: None });
        self.set_all(settings.iter().cloned());
    }

    pub(crate) fn set_all(&mut self, settings: impl IntoIterator<Item = (String, String)>) {
        let settings = Vec::from_iter(settings);
        // A new topology file must not be hidden by the copy of an imported one.
        for copy in settings.iter().filter_map(|(key, _)| named_files::key_of_copy(key)) {
            self.set(copy, "");
        }
        settings.iter().for_each(|(key, value)| self.set(key, value));
    }

    /// Changes the key in each file that has it, so that no other layer can overrule it.
    pub(crate) fn set(&mut self, key: &str, value: &str) {
        if !value.is_empty() && !self.layers.values().any(|layer| layer.keys.contains(key)) {
            self.layers.entry(home_of(key)).or_default().change(key, value);
        }
        let holders = self.layers.values_mut().filter(|layer| layer.keys.contains(key));
        holders.for_each(|layer| layer.change(key, value));
    }

    /// Earlier releases of `heddle up` put `SPARK_LOCAL_IP` in `admin-env`. An agent joins a value from there to the
    /// job's own value with a colon, which gives no usable address.
    pub(crate) fn remove_generated_spark_address(&mut self) -> Result<()> {
        let mut variables = self.merged().list(ADMIN_ENV)?;
        if let Some(index) = variables.iter().position(|entry| entry == "SPARK_LOCAL_IP=127.0.0.1") {
            variables.remove(index);
            self.set(ADMIN_ENV, &variables.join(","));
        }
        Ok(())
    }

    pub(crate) fn merged(&self) -> Configuration {
        let mut merged = Configuration::default();
        layer_names().filter_map(|name| self.layers.get(name)).for_each(|layer| merged.overlay(&layer.keys));
        merged
    }

    /// Adds each of the user's settings that does nothing here to the report, and gives the report.
    pub(crate) fn check(&self) -> Result<Report> {
        let conf = self.merged();
        let unserved = unserved::find(&conf)?;
        let mut ineffective = ineffective_keys(&conf);
        ineffective.retain(|it| !unserved.iter().any(|setting| setting.key == it.key));
        let (misspelt, ineffective): (Vec<_>, Vec<_>) =
            ineffective.into_iter().partition(|it| it.meant.is_some());
        // Only a manager knows whether a bad queue file matters: the replicated queues may stand in for it.
        let tree = QueueSource::of(&conf).ok().and_then(|source| QueueTree::parse(&source).ok());

        let mut report = Report::default();
        unserved.iter().for_each(|setting| report.warn(setting));
        misspelt.iter().for_each(|key| report.warn(key));
        report.append(self.report.clone());
        tree.iter().flat_map(QueueTree::warnings).for_each(|warning| report.warn(warning));
        report.ineffective = ineffective;
        Ok(report)
    }

    /// Leaves out the files that look like secrets, since every user will be able to read the folder.
    pub(crate) fn withhold_secrets(&mut self) {
        self.others.withhold_secrets(&mut self.report);
        for (key, _) in self.merged().iter() {
            if ["password", "secret", "secret.key"].iter().any(|end| key.ends_with(end)) {
                self.report.warn(format!("{key} looks secret, and every user will be able to read it"));
            }
        }
    }

    /// Like [`check`](Self::check), for the files of a new cluster that go to every host and user.
    pub(crate) fn check_shareable(&mut self) -> Result<Report> {
        self.check_queues()?;
        self.withhold_secrets();
        self.check()
    }

    /// A fault is named where the user wrote it, which a manager could not do from a rewritten copy.
    pub(crate) fn check_queues(&self) -> Result<()> {
        let queues = QueueSource::of(&self.merged())?;
        QueueTree::parse(&queues).map(drop).map_err(|problems| anyhow!(queues::describe(&problems)))
    }

    /// Gives the names of the files that it changed.
    pub(crate) fn save(&self, conf: &Path, changes: &mut Changes) -> Result<Vec<String>> {
        let mut changed = Vec::new();
        for (name, source) in self.others.iter() {
            if changes.copy(source, &conf.join(name))? {
                changed.push(name.to_owned());
            }
        }
        for (name, Layer { keys, file }) in &self.layers {
            let has_changed = match file {
                Some(source) => changes.copy(source, &conf.join(name))?,
                None => changes.write(&conf.join(name), keys.to_xml().as_bytes())?,
            };
            if has_changed {
                changed.push((*name).to_owned());
            }
        }
        Ok(changed)
    }

    /// Daemons name places in the saved copies, which a failed start takes back. This gives the message with
    /// the places where the user wrote those values.
    pub(crate) fn trace_back(&self, conf: &Path, message: &str) -> String {
        let place = |origin| ConfigError::new(origin, "").to_string();
        let mut places = Vec::new();
        for (name, saved) in Self::read(conf).unwrap_or_default().layers {
            let Some(Layer { keys, .. }) = self.layers.get(name) else { continue };
            places
                .extend(keys.iter().map(|(key, _)| (place(saved.keys.origin(key)), place(keys.origin(key)))));
        }
        // One pass, since a file that was edited in place is on both sides.
        let trace = |line: &str| {
            let found = places.iter().find(|(copy, _)| !copy.is_empty() && line.contains(copy));
            found.map_or_else(|| line.to_owned(), |(copy, source)| line.replacen(copy, source, 1))
        };
        let mut message = message.lines().map(trace).collect::<Vec<_>>().join("\n");
        for (name, source) in self.others.iter() {
            message = message.replace(&*conf.join(name).to_string_lossy(), &source.to_string_lossy());
        }
        message
    }
}

impl Layer {
    fn change(&mut self, key: &str, value: &str) {
        if !self.keys.iter().any(|pair| pair == (key, value)) {
            self.keys.set(key, value);
            self.file = None;
        }
    }
}

/// The file in which Hadoop's clients look for a key.
fn home_of(key: &str) -> &'static str {
    match key.split('.').next() {
        _ if key.starts_with(QUEUE_PREFIX) => QUEUE_FILE,
        _ if key.starts_with("yarn.resource-types") => "resource-types.xml",
        Some("fs" | "hadoop" | "io" | "ipc" | "net") => CORE_SITE,
        _ => YARN_SITE,
    }
}
