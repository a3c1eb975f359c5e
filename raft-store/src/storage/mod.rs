//! The data folder: who owns it, the log, and the snapshot.

pub(crate) mod envelope;
pub(crate) mod folder;
mod frame;
pub(crate) mod inspect;
pub(crate) mod log;
pub(crate) mod machine;
pub(crate) mod snapshots;

use std::io;
use std::path::Path;

/// Adds the file's path and the remedy to an error that stops a running member.
fn explain(path: &Path, error: &io::Error) -> io::Error {
    let repair = match error.kind() {
        io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => {
            "it is damaged; move this member's data folder aside and start it again, to copy the others' state"
        }
        _ => "check the disk's free space and health, and start this member again",
    };
    io::Error::new(error.kind(), format!("{}: {error}; {repair}", path.display()))
}
