//! Connections between Heddle's daemons: a greeting that agrees on a format, and then typed messages.

mod frames;
mod greeting;

pub use frames::{ChannelError, Receiver, Sender};
pub use greeting::{Greeting, Stream, accept, dial};

/// The greeting on a manager's resource-tracker port, which carries the messages of `model::link`.
pub const NODE_LINK: Greeting = Greeting { magic: *b"HDLK", max_frame_bytes: 64 << 20 };
