//! Writes a daemon's log from a thread of its own, so that a disk or a pipe that hangs does not stop the daemon.

use std::io::{self, Write};
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::thread;
use std::time::Duration;

const MAX_QUEUED_LINES: usize = 1024;
/// A caller waits this long for its line to be written, so that an exit right afterwards does not lose it.
const WRITE_TIMEOUT: Duration = Duration::from_secs(1);

/// The writer that tracing calls. tracing writes each event in one call.
pub(super) struct Relay {
    lines: SyncSender<Vec<u8>>,
    /// The thread sends one message here for each line that it has finished.
    acknowledgements: Receiver<()>,
    unwritten: usize,
}

impl Relay {
    pub(super) fn start(mut write: impl FnMut(&[u8]) -> io::Result<()> + Send + 'static) -> io::Result<Self> {
        let (lines, queue) = sync_channel::<Vec<u8>>(MAX_QUEUED_LINES);
        let (acknowledge, acknowledgements) = channel();
        thread::Builder::new().name("log".to_owned()).spawn(move || {
            for line in queue {
                // There is no other place in which to report that the log cannot be written.
                let _ = write(&line);
                let _ = acknowledge.send(());
            }
        })?;
        Ok(Self { lines, acknowledgements, unwritten: 0 })
    }
}

impl Write for Relay {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.unwritten -= self.acknowledgements.try_iter().count();
        if self.lines.try_send(line.to_vec()).is_ok() {
            self.unwritten += 1;
        }
        // Wait only for a lone line. If an earlier line is still unwritten, the output is hanging.
        if self.unwritten == 1 && self.acknowledgements.recv_timeout(WRITE_TIMEOUT).is_ok() {
            self.unwritten = 0;
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn an_output_that_hangs_holds_up_no_caller_and_gets_the_lines_later() {
        let (mut reader, mut writer) = io::pipe().unwrap();
        let mut relay = Relay::start(move |line| writer.write_all(line)).unwrap();
        // Each is more than a pipe holds.
        for byte in [b'a', b'b', b'c'] {
            relay.write_all(&vec![byte; 2 << 20]).unwrap();
        }
        drop(relay);
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).unwrap();
        assert!(bytes.len() == 6 << 20 && bytes.is_sorted());
    }
}
