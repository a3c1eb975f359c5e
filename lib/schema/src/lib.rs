//! Internal to Heddle, with no stable API: the binary encoding of stored data and of messages
//! between its own processes.
//!
//! The encoding is not self-describing. So every file and connection starts with a [`Format`], each
//! later field and variant is tagged with the format that added it, and decoding has a size limit.
//! CONTRIBUTING.md has the recipe for a change.

mod binary;
mod format;
mod since;

pub use binary::{DecodeError, NeedsFormat, decode, encode, encode_newest, encode_oldest, encoded_size};
pub use format::{Format, Version};
pub use since::{DroppedBefore, Since, VariantSince, in_format};
