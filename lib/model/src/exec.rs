//! Sessions with a running task: what `heddle task exec` and `heddle run -i` ask for, and an RM's permit for it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::records::ContainerId;

/// The limit on a command: its arguments, and one more byte for each.
pub const MAX_COMMAND_BYTES: usize = 32 << 10;
/// The limit on the value of `TERM`.
pub const MAX_TERMINAL_NAME_BYTES: usize = 64;

/// A launch context that sets this variable to a [`StandardInput`] in JSON gets that input. The node does not pass the
/// variable on to the container.
pub const INPUT_VARIABLE: &str = "HEDDLE_STANDARD_INPUT";

/// What a process's standard input is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum StandardInput {
    /// `/dev/null`.
    #[default]
    Null,
    Pipe,
    /// A pseudo-terminal, which is also the process's standard output and error.
    Terminal(Terminal),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Terminal {
    /// The value of `TERM`.
    pub name: String,
    pub size: WindowSize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

/// What a caller wants of a task's container.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SessionRequest {
    pub container: ContainerId,
    pub action: SessionAction,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum SessionAction {
    /// Take over the standard input or the terminal of the task's own process.
    Attach,
    /// Start another process. The command is the program and then its arguments, each as bytes.
    Exec { command: Vec<Vec<u8>>, input: StandardInput },
}

impl SessionAction {
    /// Refuses what no node could start, or what exceeds a limit.
    pub fn check(&self) -> Result<(), String> {
        let Self::Exec { command, input } = self else { return Ok(()) };
        let bytes: usize = command.iter().map(|argument| argument.len() + 1).sum();
        match input {
            _ if command.is_empty() => Err("The command is empty".to_owned()),
            _ if bytes > MAX_COMMAND_BYTES => Err(format!(
                "The command is {bytes} bytes long, and the limit is {MAX_COMMAND_BYTES} bytes. Send a long script as \
                 the input of `heddle task exec -i ID TASK -- sh`"
            )),
            StandardInput::Terminal(terminal) if terminal.name.len() > MAX_TERMINAL_NAME_BYTES => {
                Err(format!("The value of TERM is longer than {MAX_TERMINAL_NAME_BYTES} bytes"))
            }
            _ => Ok(()),
        }
    }
}

/// The body that asks an RM for a [`SessionPermit`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SessionPermitRequest {
    /// What the container's node sent on the caller's connection.
    pub challenge: [u8; 16],
    pub request: SessionRequest,
}

/// An RM's consent to one request on one connection. It is a secret, so it has no `Debug`.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct SessionPermit {
    /// Which of the node's keys has signed.
    pub key_id: u32,
    /// A random value, so that two permits for one challenge have different keys.
    pub salt: [u8; 16],
    /// The signature of the challenge, the salt and the request.
    pub signature: Vec<u8>,
    /// The key that encrypts the session. The caller never sends it to the node.
    pub key: Vec<u8>,
}
