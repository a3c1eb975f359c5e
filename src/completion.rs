//! Completion in shells. clap's script knows the commands and options, and first asks `heddle complete` for the
//! cluster's applications and queues.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{ArgMatches, Command};
use clap_complete::Shell;
use client::Cluster;
use model::calls::{GetApplications, ListScope};
use model::records::ApplicationState;
use tokio::time::timeout;

use crate::{connect, output, short_ids};

/// A cluster that does not answer must not freeze the shell.
const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_APPLICATIONS: usize = 200;
/// Stands for the word that is being completed, to find out which argument gets it.
const MARK: &str = "<completed>";
/// The commands that do nothing for an application that has ended.
const FOR_UNFINISHED: [&str; 9] =
    ["demote", "end", "exec", "kill", "move", "priority", "promote", "resize", "why"];

const CLAP_FUNCTION: &str = "_heddle() {";
const BASH_FUNCTION: &str = r#"_heddle() {
    mapfile -t COMPREPLY < <("${COMP_WORDS[0]}" complete -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
    [[ ${#COMPREPLY[@]} -gt 0 ]] || _heddle_options "$@"
}

_heddle_options() {"#;
const ZSH_FUNCTION: &str = r#"_heddle() {
    local -a found
    found=(${(f)"$($words[1] complete -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
    if (( $#found )); then compset -P '--*='; compadd -a found; else _heddle_options "$@"; fi
}

_heddle_options() {"#;
const FISH_RULE: &str = r#"function __heddle_found
    heddle complete -- (commandline -opc)[2..] (commandline -ct) 2>/dev/null | string match -r '.+'
end
complete -c heddle -n '__heddle_found >/dev/null' -f -a '(__heddle_found)'
complete -c heddle -n '__heddle_found >/dev/null' -l after -l queue -x -a '(__heddle_found)'
"#;

pub(crate) fn print_script(shell: Shell, mut heddle: Command) -> Result<()> {
    // The script goes into a buffer first, because the generator panics if it writes to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut heddle, "heddle", &mut script);
    let script = String::from_utf8(script)?;
    let script = match shell {
        Shell::Bash => script.replacen(CLAP_FUNCTION, BASH_FUNCTION, 1),
        Shell::Zsh => script.replacen(CLAP_FUNCTION, ZSH_FUNCTION, 1),
        Shell::Fish => script + FISH_RULE,
        _ => script,
    };
    output::stream(script.as_bytes())
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Wanted {
    Application,
    UnfinishedApplication,
    Queue,
}

/// Prints the ids or queues that the last of the words may become.
pub(crate) async fn print_candidates(words: Vec<String>, heddle: Command) -> Result<()> {
    let Some(Line { wanted, conf, kept, start }) = Line::read(words, heddle) else { return Ok(()) };
    let cluster = connect::find(conf.as_deref())?;
    let names = timeout(TIMEOUT, names(&cluster, wanted)).await??;
    // The shell inserts a candidate as it is, so a name that needs quotes is not offered.
    for name in names.iter().filter(|name| name.starts_with(&start) && output::shell_word(name) == **name) {
        output::print(format_args!("{kept}{name}"))?;
    }
    Ok(())
}

async fn names(cluster: &Cluster, wanted: Wanted) -> Result<Vec<String>> {
    if wanted == Wanted::Queue {
        let queues = cluster.queues().await?.queues.into_iter();
        return Ok(queues.flat_map(|queue| [queue.info.path, queue.info.name]).collect());
    }
    let states = ApplicationState::ALL.iter().copied();
    let states = states.filter(|state| wanted == Wanted::Application || !state.has_ended()).collect();
    let filter = GetApplications { states, scope: ListScope::Viewable, ..GetApplications::default() };
    let mut ids = Vec::from_iter(cluster.call(&filter).await?.iter().map(|report| report.id));
    ids.sort();
    Ok(ids.iter().rev().take(MAX_APPLICATIONS).map(ToString::to_string).collect())
}

/// A command line whose last word is an unfinished id or queue.
#[derive(Debug, PartialEq)]
struct Line {
    wanted: Wanted,
    conf: Option<PathBuf>,
    /// The earlier items of a list, with their commas.
    kept: String,
    start: String,
}

impl Line {
    fn read(mut words: Vec<String>, heddle: Command) -> Option<Self> {
        // bash makes three words of `--queue=etl`, and the other shells one.
        let last = words.pop()?;
        words.retain(|word| word != "=");
        let last = match last.split_once('=') {
            Some((option, value)) => {
                words.extend((!option.is_empty()).then(|| option.to_owned()));
                value
            }
            None => &last,
        };
        if last.starts_with('-') {
            return None;
        }
        let (kept, start) = last.split_at(last.rfind(',').map_or(0, |comma| comma + 1));
        let line = ["heddle".to_owned()].into_iter().chain(words).chain([MARK.to_owned()]);
        let matches = taking_any_text(heddle.clone()).ignore_errors(true).try_get_matches_from(line).ok()?;
        let conf = matches.get_raw("conf").and_then(|mut values| values.next()).map(PathBuf::from);
        Some(Self {
            wanted: wanted(&heddle, &matches)?,
            conf,
            kept: kept.to_owned(),
            start: start.to_owned(),
        })
    }
}

fn taking_any_text(command: Command) -> Command {
    let loosen = |argument: clap::Arg| match argument.get_action().takes_values() {
        true => argument.value_parser(clap::value_parser!(String)),
        false => argument,
    };
    command.mut_args(loosen).mut_subcommands(taking_any_text)
}

fn wanted(command: &Command, matches: &ArgMatches) -> Option<Wanted> {
    if let Some((name, inner)) = matches.subcommand() {
        return wanted(command.find_subcommand(name)?, inner);
    }
    let has_mark = |id: &str| matches.get_raw(id).is_some_and(|mut values| values.any(|value| value == MARK));
    let argument = command.get_arguments().find(|argument| has_mark(argument.get_id().as_str()))?;
    match short_ids::takes_id(argument) {
        true if FOR_UNFINISHED.contains(&command.get_name()) => Some(Wanted::UnfinishedApplication),
        true => Some(Wanted::Application),
        false => (argument.get_id() == "queue").then_some(Wanted::Queue),
    }
}
