//! A user's line to the RM.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use config::{Configuration, managers};
use hadoop::rpc::{Client, ClientOptions, Protection};
use hadoop::token::Credentials;
use model::calls::{GetApplicationReport, GetNewApplication, KillApplication, SubmitApplication};
use model::records::{ApplicationId, ApplicationReport, Manager, Submission, Token};

use crate::{Application, Error, MasterBuilder, Result};

const FOLDER_VARIABLES: [&str; 3] = ["HEDDLE_CONF_DIR", "YARN_CONF_DIR", "HADOOP_CONF_DIR"];
const PROTECTION: &str = "hadoop.rpc.protection";
/// YARN's client protocol has no call that waits, so reports are read at pauses that grow between these.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// A cluster, as its Hadoop configuration folder describes it. Clones share their connection.
///
/// A call goes to whichever RM answers, and gives up after 30 seconds without one.
#[derive(Clone, Debug)]
pub struct Cluster {
    conf: Arc<Configuration>,
    managers: Arc<[Manager]>,
    options: ClientOptions,
    rpc: Client,
}

impl Cluster {
    /// The cluster of the node that started this program, else that of `YARN_CONF_DIR` or `HADOOP_CONF_DIR`.
    pub fn from_env() -> Result<Self> {
        let folder = FOLDER_VARIABLES.iter().filter_map(env::var_os).find(|folder| !folder.is_empty());
        let unnamed = "no cluster is named; set YARN_CONF_DIR, as `eval \"$(heddle env)\"` does";
        Self::open(folder.ok_or_else(|| Error::Setup(unnamed.into()))?)
    }

    /// Reads a configuration folder. Nothing is contacted before the first call, which is made with the
    /// token in `HADOOP_TOKEN_FILE_LOCATION`, else as `HADOOP_USER_NAME`, else as the user of this process.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let conf = Configuration::load_dir(folder.as_ref())?;
        let managers: Arc<[Manager]> = managers(&conf)?.into();
        let mut options =
            ClientOptions { connect_timeout: Duration::from_secs(3), ..ClientOptions::default() };
        if let Some(levels) = conf.text(PROTECTION)? {
            let invalid = |_| conf.invalid(PROTECTION, "authentication, integrity or privacy");
            options.protection = Protection::parse_list(&levels).map_err(invalid)?;
        }
        let addresses = managers.iter().map(|manager| manager.client.clone()).collect();
        let identity = hadoop::user::identity(&conf).map_err(Error::Setup)?;
        let rpc = Client::new(addresses, identity, options.clone());
        Ok(Self { conf: Arc::new(conf), managers, options, rpc })
    }

    /// Returns once the RMs have stored the application.
    pub async fn submit(&self, Application(submission): Application) -> Result<ApplicationId> {
        let id = self.rpc.call(&GetNewApplication {}).await?.id;
        self.rpc.call(&SubmitApplication { submission: Submission { id, ..submission } }).await?;
        Ok(id)
    }

    /// The application as it stands now.
    pub async fn report(&self, id: ApplicationId) -> Result<ApplicationReport> {
        Ok(self.rpc.call(&GetApplicationReport { id }).await?)
    }

    /// Waits for the application to end, through any outage of the RMs.
    pub async fn wait(&self, id: ApplicationId) -> Result<ApplicationReport> {
        self.wait_until(id, |report| report.state.has_ended()).await
    }

    /// Returns once the application has ended.
    pub async fn kill(&self, id: ApplicationId) -> Result<()> {
        while !self.rpc.call(&KillApplication { id, reason: None }).await? {
            tokio::time::sleep(FIRST_PAUSE).await;
        }
        Ok(())
    }

    /// Waits until the AM of an [unmanaged](Application::unmanaged) application may register, and gives
    /// what it needs for [`MasterBuilder::token`].
    pub async fn master_token(&self, id: ApplicationId) -> Result<Token> {
        let is_settled = |report: &ApplicationReport| {
            report.master_token.is_some() || report.state.has_ended() || !report.unmanaged
        };
        let ApplicationReport { master_token, state, diagnostics, unmanaged, .. } =
            self.wait_until(id, is_settled).await?;
        master_token.ok_or_else(|| {
            Error::InvalidArgument(match unmanaged {
                true => format!("{id} has ended as {state}: {diagnostics}"),
                false => format!("{id} is not unmanaged; its AM gets its token from its node"),
            })
        })
    }

    /// The first step of an AM.
    pub fn master(&self) -> MasterBuilder {
        MasterBuilder::new(self.clone())
    }

    async fn wait_until(
        &self,
        id: ApplicationId,
        is_reached: impl Fn(&ApplicationReport) -> bool,
    ) -> Result<ApplicationReport> {
        let mut pause = FIRST_PAUSE;
        loop {
            match self.report(id).await {
                Ok(report) if is_reached(&report) => return Ok(report),
                Ok(_) | Err(Error::Unreachable(_)) => tokio::time::sleep(pause).await,
                Err(error) => return Err(error),
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    pub(crate) fn conf(&self) -> &Configuration {
        &self.conf
    }

    pub(crate) fn options(&self) -> &ClientOptions {
        &self.options
    }

    pub(crate) fn scheduler_addresses(&self) -> Vec<String> {
        self.managers.iter().map(|manager| manager.scheduler.clone()).collect()
    }
}

/// What the node gave this container. Empty outside one.
pub(crate) fn credentials_from_env() -> Result<Credentials> {
    let Some(path) = env::var_os("HADOOP_TOKEN_FILE_LOCATION") else { return Ok(Credentials::default()) };
    let unusable =
        |why: String| Error::Setup(format!("cannot use {path:?} (HADOOP_TOKEN_FILE_LOCATION): {why}"));
    let bytes = fs::read(&path).map_err(|error| unusable(error.to_string()))?;
    Credentials::parse(&bytes).map_err(|error| unusable(error.to_string()))
}
