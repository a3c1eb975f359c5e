//! The fuzz target that `fuzz/` runs. Any input may be refused, but none may cause a panic.

use schema::Format;

use crate::peer::messages::{DiscoveryReply, PeerHello, PeerReply, PeerRequest};
use crate::storage::envelope::wrap;
use crate::storage::inspect::LogSummary;
use crate::storage::snapshots::{self, Image};
use crate::types::RaftEntry;

/// Decodes the bytes as each message between members, as a log file, and as a snapshot with a valid checksum.
pub fn raft(bytes: &[u8]) {
    for format in Format::all() {
        let _ = schema::decode::<PeerHello>(format, bytes);
        let _ = schema::decode::<Result<DiscoveryReply, String>>(format, bytes);
        let _ = schema::decode::<PeerReply>(format, bytes);
        if let Ok(PeerRequest::AppendEntries(append)) = schema::decode(format, bytes)
            && append.is_well_formed()
        {
            for entry in append.entries {
                drop(RaftEntry::from(entry));
            }
        }
        let _ = Image::parse(wrap(snapshots::MAGIC, format, &[bytes]).into());
    }
    assert!(LogSummary::default().read(bytes).unwrap_or(0) <= bytes.len());
}

#[test]
fn the_kept_inputs_pass() {
    support::replay("raft", raft);
}
