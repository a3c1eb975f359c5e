//! Recognises scripts that were saved with DOS line ends, for which the kernel and shells give misleading errors.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use model::text::shown;
use rustix::fs::OFlags;

/// The kernel reads no more of a `#!` line.
const FIRST_LINE_BYTES: u64 = 256;

/// The first line of a plain file, if it ends in a carriage return and a line feed.
pub fn dos_first_line(path: &Path) -> Option<Vec<u8>> {
    if !path.is_file() {
        return None;
    }
    // Open without blocking, because a pipe may have replaced the file since the check.
    let file =
        File::options().read(true).custom_flags(OFlags::NONBLOCK.bits().cast_signed()).open(path).ok()?;
    let mut start = Vec::new();
    file.take(FIRST_LINE_BYTES).read_to_end(&mut start).ok()?;
    start.truncate(start.iter().position(|&byte| byte == b'\n')?);
    start.ends_with(b"\r").then_some(start)
}

pub fn dos_line_ends_message(name: &str) -> String {
    format!(
        "The script `{}` has DOS line ends, so the last word of each line ends in a carriage return; \
         convert the file with dos2unix",
        shown(name)
    )
}
