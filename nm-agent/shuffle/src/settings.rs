//! The configuration keys of the services.

use std::path::{Path, PathBuf};
use std::time::Duration;

use config::{ConfigError, Configuration};

pub const SERVICES: &str = "yarn.nodemanager.aux-services";
pub const SHARED_DIR: &str = "heddle.nm.shuffle.shared-dir";

const SPARK_FILE: &str = "spark-shuffle-site.xml";

type Read<T> = Result<T, ConfigError>;

/// The services that Heddle has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    MapReduce,
    Tez,
    Spark,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::MapReduce, Self::Tez, Self::Spark];

    fn usual_name(self) -> &'static str {
        match self {
            Self::MapReduce => "mapreduce_shuffle",
            Self::Tez => "tez_shuffle",
            Self::Spark => "spark_shuffle",
        }
    }

    /// The Java class that the service replaces.
    pub fn class(self) -> &'static str {
        match self {
            Self::MapReduce => "org.apache.hadoop.mapred.ShuffleHandler",
            Self::Tez => "org.apache.tez.auxservices.ShuffleHandler",
            Self::Spark => "org.apache.spark.network.yarn.YarnShuffleService",
        }
    }

    pub fn port_key(self) -> &'static str {
        match self {
            Self::MapReduce => "mapreduce.shuffle.port",
            Self::Tez => "tez.shuffle.port",
            Self::Spark => "spark.shuffle.service.port",
        }
    }

    fn default_port(self) -> u16 {
        match self {
            Self::MapReduce => 13_562,
            Self::Tez => 13_563,
            Self::Spark => 7337,
        }
    }

    pub(crate) fn tls_key(self) -> &'static str {
        match self {
            Self::MapReduce => "mapreduce.shuffle.ssl.enabled",
            Self::Tez => "tez.shuffle.ssl.enabled",
            Self::Spark => "spark.ssl.rpc.enabled",
        }
    }

    /// What the service of this name is. Its class decides, or else its name.
    pub fn of(conf: &Configuration, name: &str) -> Read<Option<Self>> {
        let class = conf.text(&format!("{SERVICES}.{name}.class"))?;
        let is_it = |kind: &Self| class.as_ref().map_or(name == kind.usual_name(), |it| it == kind.class());
        Ok(Self::ALL.into_iter().find(is_it))
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// Each listed name, with its settings or the reason why it cannot run.
    pub(crate) services: Vec<(String, Result<ServiceSettings, String>)>,
    pub(crate) shared_dir: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ServiceSettings {
    pub(crate) kind: Kind,
    /// 0 picks a free port.
    pub(crate) port: u16,
    pub(crate) wants_tls: bool,
    pub(crate) http: HttpSettings,
}

/// Spark's service has no use for these.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct HttpSettings {
    /// 0 means no limit.
    pub(crate) max_connections: usize,
    pub(crate) always_keeps_alive: bool,
    pub(crate) keep_alive_timeout: Duration,
}

impl Settings {
    /// `dir` is the configuration folder. A mistake in one service's keys is no error here, because it must not stop a
    /// node whose jobs have no use for that service.
    pub fn read(conf: &Configuration, dir: &Path) -> Read<Self> {
        let mut services: Vec<(String, _)> = Vec::new();
        for name in conf.list(SERVICES)? {
            if services.iter().all(|(listed, _)| *listed != name) {
                let settings = ServiceSettings::of(conf, dir, &name);
                services.push((name, settings));
            }
        }
        Ok(Self { services, shared_dir: conf.path(SHARED_DIR)? })
    }
}

/// Sites also keep a service's keys in files that Heddle reads for nothing else.
fn keys_of(conf: &Configuration, dir: &Path, name: &str, kind: Kind) -> Read<Configuration> {
    let file = match kind {
        Kind::MapReduce => "mapred-site.xml",
        Kind::Tez => "tez-site.xml",
        Kind::Spark => SPARK_FILE,
    };
    let mut keys = Configuration::default();
    if dir.join(file).is_file() {
        keys.load_file(&dir.join(file))?;
    }
    keys.overlay(conf);
    if kind == Kind::Spark {
        // This is how each of several instances gets its own port.
        let class_path = conf.text(&format!("{SERVICES}.{name}.classpath"))?.unwrap_or_default();
        let mut files = class_path.split([':', ',']).map(|entry| Path::new(entry.trim()).join(SPARK_FILE));
        if let Some(own) = files.find(|path| path.is_absolute() && path.is_file()) {
            keys.load_file(&own)?;
        }
    }
    Ok(keys)
}

impl ServiceSettings {
    fn of(conf: &Configuration, dir: &Path, name: &str) -> Result<Self, String> {
        if !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(conf
                .invalid(SERVICES, "names of letters, digits and _, separated by commas")
                .to_string());
        }
        let Some(kind) = Kind::of(conf, name).map_err(|error| error.to_string())? else {
            return Err(format!(
                "Heddle has only the shuffle services of MapReduce, Tez and Spark; check {SERVICES}.{name}.class"
            ));
        };
        keys_of(conf, dir, name, kind)
            .and_then(|keys| Self::read(&keys, kind))
            .map_err(|error| error.to_string())
    }

    fn read(conf: &Configuration, kind: Kind) -> Read<Self> {
        let http = match kind {
            Kind::MapReduce => HttpSettings::read(conf, "mapreduce.shuffle")?,
            Kind::Tez => HttpSettings::read(conf, "tez.shuffle")?,
            Kind::Spark => HttpSettings::default(),
        };
        let port = conf.number(kind.port_key(), kind.default_port())?;
        Ok(Self { kind, port, wants_tls: conf.access_flag(kind.tls_key())?, http })
    }
}

impl HttpSettings {
    fn read(conf: &Configuration, prefix: &str) -> Read<Self> {
        let max_connections: i32 = conf.number(&format!("{prefix}.max.connections"), 0)?;
        let seconds: u32 = conf.number(&format!("{prefix}.connection-keep-alive.timeout"), 5)?;
        Ok(Self {
            max_connections: max_connections.try_into().unwrap_or(0),
            always_keeps_alive: conf.flag(&format!("{prefix}.connection-keep-alive.enable"), false)?,
            keep_alive_timeout: Duration::from_secs(seconds.max(1).into()),
        })
    }
}
