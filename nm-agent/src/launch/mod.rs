//! Turns a launch context into a program, its variables and its files.

mod environment;
mod script;
mod task_files;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::IpAddr;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hadoop::token::{Credentials, MASTER_TOKEN_KIND};
use model::exec::INPUT_VARIABLE;
use model::records::{ContainerClaim, LaunchContext, NodeId, TOKEN_FILE};
use nm_core::{LaunchRequest, RunLocation};

use self::environment::{Environment, Syntax};
use self::script::{Script, appending_to_logs, expand_markers, is_identifier};
use crate::keeper::{Program, SCRIPT_FILE};
use crate::settings::{EnvironmentSettings, HOME, Variables};
use crate::system::folders::{application_in, conf_in, user_in};

/// What is the same for every container of a node.
pub(crate) struct Launcher {
    environment: Environment,
    own: Variables,
}

/// What the node has chosen for one container.
pub(crate) struct Placement<'a> {
    pub(crate) location: &'a RunLocation,
    /// Whether an earlier process of the container has written logs.
    pub(crate) is_later_run: bool,
    /// The local folder that holds its work folder.
    pub(crate) local: &'a Path,
    /// All local folders that it may use.
    pub(crate) usable: &'a [PathBuf],
    /// The folder in which it finds Heddle's programs.
    pub(crate) programs: PathBuf,
    /// The home folder of the container's account, if [`Launcher::needs_home`].
    pub(crate) home: Option<PathBuf>,
}

impl Launcher {
    pub(crate) fn new(settings: EnvironmentSettings, node: &NodeId, bound: IpAddr, web_port: u16) -> Self {
        let own = [
            ("NM_HOST", (*node.host).into()),
            ("NM_PORT", node.port.to_string().into()),
            ("NM_HTTP_PORT", web_port.to_string().into()),
            ("HEDDLE_BIND_ADDRESS", bound.to_string().into()),
        ];
        let own = own.map(|(name, value)| (name.to_owned(), value)).into();
        Self { environment: Environment::new(settings), own }
    }

    /// Gives every container what the auxiliary services tell AMs.
    pub(crate) fn with_services(mut self, metadata: &BTreeMap<String, Vec<u8>>) -> Self {
        for (name, bytes) in metadata {
            self.own.insert(format!("NM_AUX_SERVICE_{name}"), BASE64_STANDARD.encode(bytes).into());
        }
        self
    }

    /// Whether the admin's variables mention a home folder that differs from user to user.
    pub(crate) fn needs_home(&self) -> bool {
        self.environment.settings.home.is_none() && self.environment.mentions_home()
    }

    pub(crate) fn program(
        &self,
        claim: &ContainerClaim,
        launch: &LaunchRequest,
        placement: &Placement,
    ) -> Result<Program> {
        let context = &launch.context;
        let mut given = given_variables(context)?;
        let input = given.remove(INPUT_VARIABLE).map(|text| serde_json::from_slice(text.as_encoded_bytes()));
        let input =
            input.transpose().with_context(|| format!("{INPUT_VARIABLE} is invalid; do not set it"))?;
        let application = claim.container.id.application();
        let mut folders: Vec<_> =
            placement.usable.iter().map(|local| application_in(local, application)).collect();
        let user_folders: Vec<_> = placement.usable.iter().map(|local| user_in(local, &claim.user)).collect();
        let mut own = self.own_variables(claim, launch, placement);
        own.insert("LOCAL_DIRS".to_owned(), comma_list(&folders));
        own.insert("LOCAL_USER_DIRS".to_owned(), comma_list(&user_folders));
        folders.extend(user_folders);
        let (start_folder, results) = task_files::take(claim.container.task, &mut given, &mut own)?;

        let log_dir = placement.location.logs.to_string_lossy();
        let syntax = if context.exact.is_some() { Syntax::Literal } else { Syntax::Bash };
        let given = self.environment.merge(given, &own, syntax, &log_dir);
        let mut program = Program {
            environment: self.environment.settings.inherited.clone().into_iter().chain(own).collect(),
            folders,
            start_folder,
            results,
            input: input.unwrap_or_default(),
            ..Program::default()
        };
        program.work_files.files.push((TOKEN_FILE.to_owned(), token_file(launch)?));
        match &context.exact {
            Some(exact) => {
                program.arguments = exact.arguments.iter().cloned().map(OsString::from_vec).collect();
                program.environment.extend(given);
            }
            None => {
                let command = context.commands.join(" ");
                let command = if placement.is_later_run { appending_to_logs(&command) } else { command };
                run_in_bash(&mut program, &command, &given, &log_dir)?;
            }
        }
        Ok(program)
    }

    fn own_variables(
        &self,
        claim: &ContainerClaim,
        launch: &LaunchRequest,
        Placement { location, local, programs, home, .. }: &Placement,
    ) -> Variables {
        let id = claim.container.id;
        let mut variables = self.own.clone();
        let mut set = |name: &str, value: OsString| drop(variables.insert(name.to_owned(), value));
        set("CONTAINER_ID", id.to_string().into());
        set("LOG_DIRS", location.logs.clone().into());
        set("USER", (*claim.user).into());
        set("LOGNAME", (*claim.user).into());
        set("PWD", location.work.clone().into());
        set("HADOOP_TOKEN_FILE_LOCATION", location.work.join(TOKEN_FILE).into());
        set("HEDDLE_CONF_DIR", conf_in(local).into());
        set("HEDDLE_EXECUTABLE_DIR", programs.into());
        if let Some(home) = self.environment.settings.home.clone().or(home.clone().map(OsString::from)) {
            set(HOME, home);
        }
        if let Some(master) = &launch.master {
            set("APP_SUBMIT_TIME_ENV", master.submitted.to_string().into());
            set("APPLICATION_WEB_PROXY_BASE", format!("/proxy/{}", id.application()).into());
            set("MAX_APP_ATTEMPTS", master.max_attempts.to_string().into());
        }
        variables
    }
}

fn given_variables(context: &LaunchContext) -> Result<Variables> {
    let mut given: Variables =
        context.environment.iter().map(|(name, value)| (name.clone(), value.into())).collect();
    for (name, value) in context.exact.iter().flat_map(|exact| &exact.environment) {
        given.insert(name.clone(), OsString::from_vec(value.clone()));
    }
    if let Some(name) = given.keys().find(|name| name.is_empty() || name.contains(['=', '\0'])) {
        bail!("{name:?} cannot be the name of a variable");
    }
    Ok(given)
}

fn run_in_bash(program: &mut Program, command: &str, given: &Variables, log_dir: &str) -> Result<()> {
    if command.trim().is_empty() {
        bail!("its command is empty");
    }
    let mut script = Script { variables: BTreeMap::new(), command: expand_markers(command, log_dir) };
    for (name, value) in given {
        let value = expand_markers(&value.to_string_lossy(), log_dir);
        if is_identifier(name) {
            script.variables.insert(name, value);
        } else {
            // A shell cannot set a variable of such a name, but passes it on from its own environment.
            program.environment.push((name.clone(), value.into()));
        }
    }
    if let Some(command) = script.literal_command() {
        let variables = script.variables.into_iter().map(|(name, value)| (name.to_owned(), value.into()));
        program.environment.extend(variables);
        program.arguments = vec!["bash".into(), "-c".into(), command.into()];
    } else {
        program.work_files.files.push((SCRIPT_FILE.to_owned(), script.write().into_bytes()));
        program.arguments = vec!["bash".into(), SCRIPT_FILE.into()];
    }
    Ok(())
}

fn comma_list(folders: &[PathBuf]) -> OsString {
    folders.iter().map(|folder| folder.as_os_str()).collect::<Vec<_>>().join(",".as_ref())
}

fn token_file(launch: &LaunchRequest) -> Result<Vec<u8>> {
    let mut credentials = Credentials::parse(&launch.context.tokens).context("its tokens cannot be read")?;
    if let Some(master) = &launch.master {
        credentials.remove(MASTER_TOKEN_KIND);
        credentials.add("", master.token.clone());
    }
    Ok(credentials.to_bytes())
}
