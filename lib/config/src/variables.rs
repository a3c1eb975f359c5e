//! `${name}` in values.

use std::env;
use std::ops::Range;

use super::{Configuration, MAX_FILE_BYTES};

const MAX_EXPANSIONS: usize = 20;

/// Expands variables from left to right, and stops at the first unknown name. An error describes
/// what was expected.
pub(super) fn expand(conf: &Configuration, written: &str) -> Result<String, &'static str> {
    let mut text = written.to_owned();
    for _ in 0..MAX_EXPANSIONS {
        let Some(span) = first_variable(&text) else { return Ok(text) };
        let Some(value) = look_up(conf, &text[span.start + 2..span.end - 1]) else { return Ok(text) };
        if value.contains(&text[span.clone()]) {
            return Ok(written.to_owned());
        }
        text.replace_range(span, &value);
        if text.len() > MAX_FILE_BYTES {
            return Err("variables that expand to at most 16 MiB");
        }
    }
    Err("fewer than 20 variable expansions; look for a cycle of variables that refer to each other")
}

/// The first `${name}` with no other variable inside it.
fn first_variable(text: &str) -> Option<Range<usize>> {
    text.match_indices("${").find_map(|(start, _)| {
        let rest = &text[start + 2..];
        let length = rest.find(['}', '$', ' '])?;
        (length > 0 && rest[length..].starts_with('}')).then_some(start..start + length + 3)
    })
}

fn look_up(conf: &Configuration, name: &str) -> Option<String> {
    let outside = match name.strip_prefix("env.") {
        Some(variable) => environment(variable),
        None => system_property(name),
    };
    let written = || conf.written(name).or_else(|| built_in(name)).map(str::to_owned);
    outside.or_else(written).or_else(|| script_property(name))
}

/// The system properties that Hadoop's start scripts set from the environment.
fn script_property(name: &str) -> Option<String> {
    let home = || env::var("HADOOP_HOME").ok();
    match name {
        "hadoop.home.dir" => home(),
        "yarn.home.dir" => env::var("HADOOP_YARN_HOME").ok().or_else(home),
        "hadoop.log.dir" | "yarn.log.dir" => {
            env::var("HADOOP_LOG_DIR").ok().or_else(|| Some(home()? + "/logs"))
        }
        _ => None,
    }
}

fn environment(variable: &str) -> Option<String> {
    let Some((name, default)) = variable.split_once('-') else { return env::var(variable).ok() };
    let value = match name.strip_suffix(':') {
        Some(name) => env::var(name).ok().filter(|value| !value.is_empty()),
        None => env::var(name).ok(),
    };
    value.or_else(|| Some(default.to_owned()))
}

/// The Java system properties that files commonly name.
fn system_property(name: &str) -> Option<String> {
    match name {
        "user.name" => Some(crate::account::own_name()),
        "user.home" => env::var("HOME").ok(),
        "java.io.tmpdir" => env::temp_dir().into_os_string().into_string().ok(),
        _ => None,
    }
}

/// Hadoop's defaults for the keys that other values commonly refer to.
fn built_in(name: &str) -> Option<&'static str> {
    match name {
        "hadoop.tmp.dir" => Some("/tmp/hadoop-${user.name}"),
        "yarn.resourcemanager.hostname" | "yarn.nodemanager.hostname" => Some(super::managers::DEFAULT_HOST),
        _ => None,
    }
}
