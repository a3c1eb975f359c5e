//! The node's rack: as configured, or from the site's topology table or script.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use config::{ConfigError, Origin, read_text};
use model::records::{DEFAULT_RACK, Manager};
use model::text::shown;
use tokio::process::Command;
use tokio::time::timeout;

use crate::settings::{RackSource, addresses};
use crate::system::blocking;

const SCRIPT_TIMEOUT: Duration = Duration::from_secs(30);

/// The rack of the node that goes by `host`.
pub(crate) async fn rack_of(
    source: &Result<RackSource, ConfigError>,
    host: &str,
    managers: &[Manager],
) -> String {
    let found = match source {
        Ok(RackSource::Given(rack)) => return rack.clone(),
        Ok(RackSource::Table(path)) => in_table(path, &names(host, managers).await),
        Ok(RackSource::Script(path)) => by_script(path, &names(host, managers).await).await,
        Err(error) => Err(error.clone().into()),
    };
    found.unwrap_or_else(|error| {
        tracing::warn!("this node is in {DEFAULT_RACK} until that is mended and it restarts: {error:#}");
        DEFAULT_RACK.to_owned()
    })
}

/// The address and the name of the host. The address comes first, because Hadoop looks a host up by its address.
async fn names(host: &str, managers: &[Manager]) -> Vec<String> {
    let host = host.trim_matches(['[', ']']).to_owned();
    let managers = managers.to_vec();
    blocking(move || {
        let address = addresses::address_of(&host, &managers).map(|address| address.to_string());
        let mut names: Vec<String> = address.into_iter().chain([host]).collect();
        names.dedup();
        names
    })
    .await
}

/// A table has a host and its rack on each line. Of two lines for one host, the last counts.
fn in_table(path: &Path, names: &[String]) -> Result<String> {
    let text = read_text(path)?;
    let mut rows = Vec::new();
    for (line, row) in (1..).zip(text.lines()) {
        match row.split_whitespace().take_while(|word| !word.starts_with('#')).collect::<Vec<_>>()[..] {
            [] => {}
            [host, rack] => rows.push((host, rack)),
            _ => {
                let message = format!("`{}` is skipped; expected a host, blanks and a rack", shown(row));
                tracing::warn!("{}", ConfigError::new(Origin { line, ..Origin::file(path) }, message));
            }
        }
    }
    let row = names.iter().find_map(|name| rows.iter().rfind(|(host, _)| host.eq_ignore_ascii_case(name)));
    let (_, rack) =
        row.with_context(|| format!("{} does not list {}", path.display(), names.join(" or ")))?;
    Ok(normalised(rack))
}

/// A script is given a host, and prints its rack. It is tried with each of `names`, because a script that knows only
/// host names may fail on an address.
async fn by_script(path: &Path, names: &[String]) -> Result<String> {
    let mut outcome = Ok(DEFAULT_RACK.to_owned());
    for name in names {
        outcome = run(path, name).await.with_context(|| format!("cannot use `{} {name}`", path.display()));
        if outcome.as_ref().is_ok_and(|rack| rack != DEFAULT_RACK) {
            break;
        }
    }
    outcome
}

async fn run(path: &Path, name: &str) -> Result<String> {
    let path = std::path::absolute(path)?;
    let mut command = Command::new(&path);
    // Many such scripts read a table that lies beside them.
    command.arg(name).current_dir(path.parent().unwrap_or(&path)).stdin(Stdio::null()).kill_on_drop(true);
    let output = timeout(SCRIPT_TIMEOUT, command.output()).await;
    let output = output.with_context(|| format!("it did not end within {SCRIPT_TIMEOUT:?}"))??;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "it ended with {}: {}", output.status, shown(complaint.trim()));
    let answer = String::from_utf8_lossy(&output.stdout);
    let words: Vec<_> = answer.split_whitespace().collect();
    ensure!(words.len() == 1, "it printed `{}`; expected one rack, such as /rack1", shown(answer.trim()));
    Ok(normalised(words[0]))
}

fn normalised(rack: &str) -> String {
    format!("/{}", rack.trim_matches('/'))
}
