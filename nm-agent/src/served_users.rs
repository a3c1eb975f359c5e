//! Whose containers this node runs.
//!
//! An agent that is not root starts containers as its own user, who can read its keys. So on a secure cluster it
//! serves only that user, and those whom an admin trusts with that account.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use config::{ConfigError, Configuration};
use model::text::shown;
use schema::Format;

use crate::users::Users;

const TRUSTED: &str = "heddle.nm.users.trusted";

#[derive(Clone, Debug)]
pub(crate) struct ServedUsers(Option<BTreeSet<String>>);

impl ServedUsers {
    pub(crate) fn read(conf: &Configuration, users: &Users) -> Result<Self, ConfigError> {
        let mut names = BTreeSet::from_iter(conf.list(TRUSTED)?);
        if !matches!(users, Users::Unprotected) {
            return Ok(Self(None));
        }
        names.insert(config::account::own_name());
        Ok(Self(Some(names)))
    }

    /// Logs whom the node serves, and gives them for its profile. `None` means everybody.
    pub(crate) fn announce(&self) -> Option<BTreeSet<String>> {
        let names = self.0.as_ref()?;
        tracing::warn!(
            "this agent is not root, so it runs only the containers of {}, all as its own user. Run it as root to \
             serve every user",
            Vec::from_iter(names.iter().map(String::as_str)).join(", ")
        );
        Some(names.clone())
    }

    /// In the first format the scheduler cannot know whom the node serves, so nobody is refused yet.
    pub(crate) fn check(&self, user: &str, format: Format) -> Result<()> {
        ensure!(
            format == Format::FIRST || self.0.as_ref().is_none_or(|names| names.contains(user)),
            "this node's agent is not root, so it runs no container of {}; run the agent as root, or see {TRUSTED}",
            shown(user)
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_that_is_not_root_refuses_other_users_once_the_upgrade_is_finished() {
        let mut conf = Configuration::default();
        conf.set(TRUSTED, "trusted");
        let served = ServedUsers::read(&conf, &Users::Unprotected).unwrap();
        let runs = |user: &str| served.check(user, Format::NEWEST).is_ok();
        assert_eq!([runs(&config::account::own_name()), runs("trusted"), runs("other")], [true, true, false]);
        assert!(served.check("other", Format::FIRST).is_ok());
        assert!(ServedUsers::read(&conf, &Users::Shared).unwrap().check("other", Format::NEWEST).is_ok());
    }
}
