//! Internal to Heddle: the connection between a user's command and a running task, which is called a session.
//!
//! ```text
//! caller                              node's RPC port                 RM
//!   MAGIC                       -->
//!                               <--   Greeting, with a challenge
//!   the challenge and the request  ------------------------------>    checks access, and audits
//!                                  <------------------------------    a permit: a signature and a key
//!   Opening, with the request   -->   derives the same two
//!                               <--   whether it accepts the permit
//!   encrypted Messages          <->   encrypted Messages
//! ```
//!
//! Only the RMs and that one node can derive a permit. So the key also proves to the caller that it has reached the node.

mod channel;
mod frames;
mod handshake;
mod message;
mod permit;
#[cfg(test)]
mod tests;

pub use channel::{Channel, Queue, queue};
pub use handshake::{Admitted, Greeting, MAGIC, Opening, admit, ask, greet};
pub use message::{Ending, MAX_DATA_BYTES, Message, Obstacle, Stream};
pub use permit::issue_permit;
