//! A container's variables, which come from four sources.
//!
//! 1. Those that the agent passes on from its own environment, unless another source sets them.
//! 2. The application's.
//! 3. The node's own, such as `CONTAINER_ID`. They replace the application's.
//! 4. The admin's. As in Hadoop, each is added to the application's value of the same name, after a colon.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use model::records::NODE_VARIABLES;

use super::script::{in_order_of_use, is_identifier, is_word};
use crate::settings::{EnvironmentSettings, HOME, Variables};

pub(super) struct Environment {
    pub(super) settings: EnvironmentSettings,
    /// The names of the admin's variables. Each comes after those that its value mentions.
    admin_order: Vec<String>,
}

/// How the application's values will be read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Syntax {
    Literal,
    /// By bash, inside double quotes.
    Bash,
}

impl Environment {
    pub(super) fn new(settings: EnvironmentSettings) -> Self {
        let values = settings.admin.iter().map(|(name, value)| (name.as_str(), value.clone())).collect();
        let admin_order = in_order_of_use(&values).into_iter().map(str::to_owned).collect();
        Self { settings, admin_order }
    }

    pub(super) fn mentions_home(&self) -> bool {
        self.settings.admin.values().any(|value| value.contains("$HOME") || value.contains("${HOME}"))
    }

    /// The application's variables with the admin's added, and without those that the node sets itself.
    pub(super) fn merge(
        &self,
        mut given: Variables,
        own: &Variables,
        syntax: Syntax,
        log_dir: &str,
    ) -> Variables {
        given.retain(|name, _| !own.contains_key(name) && !NODE_VARIABLES.contains(&name.as_str()));
        let EnvironmentSettings { agent, admin, .. } = &self.settings;
        for name in &self.admin_order {
            let text = &admin[name];
            // The admin may choose the home folder, and no other of the node's values.
            if own.contains_key(name) && name != HOME {
                continue;
            }
            let look_up = |mentioned: &str| match given.get(mentioned) {
                Some(value) => Some(value.clone()),
                None => own.get(mentioned).or(agent.get(mentioned)).map(|value| syntax.quote(value)),
            };
            // `NAME=$NAME` passes one of the agent's variables on, so it sets none that the agent lacks.
            if text.strip_prefix('$') == Some(name) && look_up(name).is_none() {
                continue;
            }
            let added = substitute(&text.replace("<LOG_DIR>", log_dir), look_up);
            let value = given.entry(name.clone()).or_default();
            // The value is not added twice. An AM may pass its own variables on to its containers, and the admin's
            // value is among them.
            if *value != added {
                if !value.is_empty() {
                    value.push(":");
                }
                value.push(added);
            }
        }
        given
    }
}

impl Syntax {
    fn quote(self, value: &OsStr) -> OsString {
        let mut quoted = Vec::new();
        for &byte in value.as_bytes() {
            if self == Self::Bash && b"$`\"\\".contains(&byte) {
                quoted.push(b'\\');
            }
            quoted.push(byte);
        }
        OsString::from_vec(quoted)
    }
}

/// Replaces each `$NAME` and `${NAME}`. A name that has no value stands for nothing.
fn substitute(text: &str, look_up: impl Fn(&str) -> Option<OsString>) -> OsString {
    let mut pieces = text.split('$');
    let mut result = OsString::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let braced = piece.strip_prefix('{').and_then(|inner| inner.split_once('}'));
        let (name, rest) =
            braced.unwrap_or_else(|| piece.split_at(piece.find(|c| !is_word(c)).unwrap_or(piece.len())));
        if is_identifier(name) {
            result.push(look_up(name).unwrap_or_default());
            result.push(rest);
        } else {
            result.push("$");
            result.push(piece);
        }
    }
    result
}
