//! What `fuzz/` runs. Any input may be refused, but none may cause a panic.

use schema::Format;

use crate::membership::survey::Introduction;
use crate::peer::messages::{Opening, Reply, Request};
use crate::storage::inspect::Findings;
use crate::storage::sealed::seal;
use crate::storage::snapshots::{self, Image};
use crate::types::RaftEntry;

/// The messages between members, a log file, and a snapshot whose checksum is right.
pub fn raft(bytes: &[u8]) {
    for format in Format::all() {
        let _ = schema::decode::<Opening>(format, bytes);
        let _ = schema::decode::<Result<Introduction, String>>(format, bytes);
        let _ = schema::decode::<Reply>(format, bytes);
        if let Ok(Request::Append(append)) = schema::decode(format, bytes)
            && append.is_well_formed()
        {
            append.entries.into_iter().for_each(|entry| drop(RaftEntry::from(entry)));
        }
        let _ = Image::parse(seal(snapshots::MAGIC, format, &[bytes]).into());
    }
    assert!(Findings::default().read(bytes).unwrap_or(0) <= bytes.len());
}

#[test]
fn the_kept_inputs_pass() {
    support::replay("raft", raft);
}
