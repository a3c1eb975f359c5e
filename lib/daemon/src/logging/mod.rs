//! A daemon's own log: its level, its format and where it goes.

mod file;
mod relay;

use std::fmt::Display;
use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Mutex, OnceLock};

use config::{ConfigError, Configuration, split_list};
pub use file::LogFile;
use model::text::shown;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use self::relay::Relay;

const FORMAT: &str = "heddle.log.format";
const LEVEL: &str = "heddle.log.level";
const MAX_MIB: &str = "heddle.log.max-mb";
const LEVEL_VARIABLE: &str = "HEDDLE_LOG";
const LEVELS: &str = "off, error, warn, info, debug or trace, or a list such as warn,nm_agent=debug";

/// The levels of these libraries apply unless the setting names the library.
const LIBRARY_LEVELS: [(&str, LevelFilter); 5] = [
    ("actix_http", LevelFilter::WARN),
    ("actix_server", LevelFilter::WARN),
    ("chunked_wal", LevelFilter::ERROR),
    ("openraft", LevelFilter::OFF),
    ("raft_log", LevelFilter::ERROR),
];

static DESTINATION: OnceLock<Destination> = OnceLock::new();

#[derive(Debug, thiserror::Error)]
pub enum LoggingError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("cannot write the log {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("cannot start the thread that writes the log: {0}")]
    Thread(io::Error),
}

struct Settings {
    is_json: bool,
    filter: Targets,
    space_bytes: u64,
}

struct Destination {
    is_json: bool,
    file: Option<PathBuf>,
}

impl Settings {
    fn read(conf: &Configuration) -> Result<Self, ConfigError> {
        let is_json = match conf.text(FORMAT)?.map(|text| text.to_ascii_lowercase()).as_deref() {
            None | Some("text") => false,
            Some("json") => true,
            Some(_) => return Err(conf.invalid(FORMAT, "text or json")),
        };
        let filter =
            filter(&conf.text(LEVEL)?.unwrap_or_default()).ok_or_else(|| conf.invalid(LEVEL, LEVELS))?;
        Ok(Self { is_json, filter, space_bytes: LogFile::space(conf, MAX_MIB)? })
    }
}

fn default_filter() -> Targets {
    Targets::new().with_default(LevelFilter::INFO).with_targets(LIBRARY_LEVELS)
}

/// Parses a level setting. This is stricter than the parser of `Targets`, which would take a
/// misspelt level for a module's name and log nothing.
fn filter(levels: &str) -> Option<Targets> {
    split_list(levels).try_fold(default_filter(), |filter, part| match part.split_once('=') {
        Some((module, level)) => {
            Some(filter.with_target(module.trim(), level.trim().parse::<LevelFilter>().ok()?))
        }
        None => Some(filter.with_default(part.parse::<LevelFilter>().ok()?)),
    })
}

/// Checks the settings as [`start`] does, without starting the log.
pub fn check(conf: &Configuration) -> Result<(), ConfigError> {
    Settings::read(conf).map(drop)
}

/// Starts a daemon's log, in `file` or else on standard error.
pub fn start(conf: &Configuration, file: Option<&Path>) -> Result<(), LoggingError> {
    let Settings { is_json, filter, space_bytes } = Settings::read(conf)?;
    let mut log = file.map(|path| LogFile::new(path.to_owned(), space_bytes));
    if let Some(log) = &mut log {
        log.append(b"").map_err(|cause| LoggingError::File { path: log.path().to_owned(), cause })?;
    }
    let has_colour = log.is_none() && io::stderr().is_terminal();
    let relay = match log {
        Some(mut log) => Relay::start(move |line| log.append(line)),
        None => Relay::start(|line| io::stderr().write_all(line)),
    };
    let writer = BoxMakeWriter::new(Mutex::new(relay.map_err(LoggingError::Thread)?));
    subscribe(is_json, filter, writer, has_colour);
    DESTINATION.get_or_init(|| Destination { is_json, file: file.map(Path::to_owned) });
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        log_fatal(panic);
        report(panic);
    }));
    Ok(())
}

/// Logs text to standard error, for a program that has no configuration.
pub fn start_plain() {
    subscribe(false, default_filter(), BoxMakeWriter::new(io::stderr), io::stderr().is_terminal());
}

fn subscribe(is_json: bool, configured: Targets, writer: BoxMakeWriter, has_colour: bool) {
    let wanted = std::env::var(LEVEL_VARIABLE).ok().filter(|text| !text.is_empty());
    let overriding = wanted.as_deref().and_then(filter);
    let misspelt = wanted.filter(|_| overriding.is_none());
    // Otherwise a full disk would be reported for each line on standard error, whose size has no limit.
    let output = tracing_subscriber::fmt::layer().with_writer(writer).log_internal_errors(false);
    let output = if is_json {
        output.json().flatten_event(true).boxed()
    } else {
        output.with_ansi(has_colour).boxed()
    };
    // A second call, as in tests, leaves the first subscriber in place.
    let _ = tracing_subscriber::registry().with(output).with(overriding.unwrap_or(configured)).try_init();
    if let Some(text) = misspelt {
        tracing::warn!("{LEVEL_VARIABLE}={} is ignored; it takes {LEVELS}", shown(&text));
    }
}

/// Turns a daemon's outcome into its exit status. An error is written to standard error and to the
/// log, but only once if those are the same file.
pub fn log_exit(outcome: Result<(), impl Display>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if !log_fatal(&format_args!("{error:#}")) {
        let _ = writeln!(io::stderr(), "error: {error:#}");
    }
    ExitCode::FAILURE
}

/// Logs a fatal error, unless the log is plain text on standard error. Returns true if the logged
/// line went to standard error.
fn log_fatal(error: &dyn Display) -> bool {
    let Some(Destination { is_json, file }) = DESTINATION.get() else { return false };
    let is_on_stderr =
        file.as_ref().is_none_or(|path| match (fs::metadata(path), fs::metadata("/dev/stderr")) {
            (Ok(log), Ok(stderr)) => file::is_same(&log, &stderr),
            _ => false,
        });
    let is_logged = (*is_json || !is_on_stderr) && tracing::enabled!(tracing::Level::ERROR);
    if is_logged {
        tracing::error!("{error}");
    }
    is_logged && is_on_stderr
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    #[test]
    fn a_level_leaves_libraries_quiet_unless_they_are_named() {
        for (levels, module, level, is_logged) in [
            ("", "rm_node", Level::INFO, true),
            ("", "rm_node", Level::DEBUG, false),
            ("DEBUG", "rm_node::epoch", Level::DEBUG, true),
            ("debug", "openraft", Level::ERROR, false),
            ("warn, openraft = debug", "openraft::core", Level::DEBUG, true),
            ("warn, openraft = debug", "rm_node", Level::INFO, false),
        ] {
            assert_eq!(filter(levels).unwrap().would_enable(module, &level), is_logged, "{levels} {module}");
        }
    }

    #[test]
    fn a_bad_setting_is_refused_by_its_key() {
        for (key, value) in [(FORMAT, "xml"), (LEVEL, "verbose"), (LEVEL, "rm_node=loud"), (MAX_MIB, "0")] {
            let mut conf = Configuration::default();
            conf.set(key, value);
            assert!(check(&conf).unwrap_err().to_string().contains(key), "{key}={value}");
        }
    }
}
