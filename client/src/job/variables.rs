//! `--env` and `--env-file`.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use am_client::Launch;
use anyhow::{Context, Result, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use model::records::NODE_VARIABLES;
use model::text::shown;

use super::{Warn, env_file};

const MAX_FILE_BYTES: usize = 1 << 20;
/// Linux's limit for `NAME=VALUE` and the NUL after it.
const MAX_VARIABLE_BYTES: usize = 128 << 10;

#[derive(clap::Args)]
pub(super) struct VariableOptions {
    /// Set a variable for each task. NAME alone passes on the value that it has here
    #[arg(long = "env", value_name = "NAME[=VALUE]", value_parser = OsStringValueParser::new().try_map(parse_variable))]
    variables: Vec<(String, Option<OsString>)>,
    /// Set the variables of a file of NAME=VALUE lines, such as .env
    #[arg(long = "env-file", value_name = "FILE")]
    env_files: Vec<PathBuf>,
}

impl VariableOptions {
    /// Whether `--env` names the variable.
    pub(super) fn sets(&self, name: &str) -> bool {
        self.variables.iter().any(|(other, _)| other == name)
    }

    /// A later file wins over an earlier one, and `--env` over all files.
    pub(super) fn add_to(&self, mut launch: Launch, warn: Warn) -> Result<Launch> {
        let mut variables = BTreeMap::new();
        for path in &self.env_files {
            let (text, origin) = config::read_data(path, MAX_FILE_BYTES)?;
            variables.extend(env_file::parse(&text, &origin, &mut |warning| warn(warning))?);
        }
        for (name, value) in &self.variables {
            let value = value.clone().or_else(|| std::env::var_os(name)).with_context(|| {
                let name = shown(name);
                format!("--env {name}: no such variable is set here; export it, or write --env {name}=VALUE")
            })?;
            variables.insert(name.clone(), value);
        }
        for (name, value) in variables {
            ensure!(
                name.len() + value.len() + 2 <= MAX_VARIABLE_BYTES,
                "the variable {} is larger than Linux's limit of 128 KiB; send its value with --file",
                shown(&name)
            );
            if NODE_VARIABLES.contains(&name.as_str()) {
                warn(format!(
                    "nodes set {name} themselves, so --env does not change it; start the command with `env {name}=VALUE`"
                ));
            }
            launch = launch.env(name, value);
        }
        Ok(launch)
    }
}

fn parse_variable(text: OsString) -> Result<(String, Option<OsString>), &'static str> {
    let mut parts = text.as_bytes().splitn(2, |byte| *byte == b'=');
    match parts.next().map(str::from_utf8) {
        Some(Ok(name)) if !name.is_empty() => {
            Ok((name.to_owned(), parts.next().map(|value| OsStr::from_bytes(value).to_owned())))
        }
        _ => Err("expected NAME=VALUE or NAME"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_is_split_at_its_first_equals_sign() {
        assert_eq!(parse_variable("A=b=c".into()), Ok(("A".to_owned(), Some("b=c".into()))));
        assert_eq!(parse_variable("A=".into()), Ok(("A".to_owned(), Some(OsString::new()))));
        assert_eq!(parse_variable("A".into()), Ok(("A".to_owned(), None)));
        assert!(parse_variable("".into()).is_err() && parse_variable("=b".into()).is_err());
    }
}
