//! Helpers are this program again, started by the agent under another name. The two exchange messages over the
//! helper's standard input and output, each after its length. Both are always the same build, so the messages
//! can change freely.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::{env, fs};

use futures_util::StreamExt;
use schema::Format;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

/// Closes the descriptors and resets the signals that the helper has inherited. It also leaves the agent's session, so
/// that the agent's terminal cannot end a container.
#[expect(
    unsafe_code,
    reason = "users must not get the descriptors and ignored signals that the agent inherited"
)]
pub(crate) fn detach_from_agent(name: &str) {
    // SAFETY: the process has just started, so it has no handlers for these signals, and nothing in it owns a
    // descriptor above the standard three.
    unsafe {
        if libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, 0) != 0 {
            // Kernels before 5.9 lack that call.
            let open: Vec<_> = crate::system::folders::entries("/proc/self/fd".as_ref()).collect();
            let numbers = open.iter().filter_map(|path| path.file_name()?.to_str()?.parse().ok());
            for number in numbers.filter(|&number| number > 2) {
                _ = libc::close(number);
            }
        }
        let usual = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGCHLD];
        for signal in usual.into_iter().chain([libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU]) {
            libc::signal(signal, libc::SIG_DFL);
        }
    }
    let _ = rustix::process::setsid();
    let _ = fs::write("/proc/self/comm", name);
}

/// A helper process, as the agent holds it.
pub(crate) struct Helper {
    pub(crate) child: Child,
    pub(crate) input: ChildStdin,
    output: FramedRead<ChildStdout, LengthDelimitedCodec>,
}

impl Helper {
    pub(crate) fn start(name: &str, argument: Option<&OsStr>, ends_when_dropped: bool) -> io::Result<Self> {
        let mut command = command(name);
        command.args(argument).kill_on_drop(ends_when_dropped).stdout(Stdio::piped());
        let mut child = command.spawn()?;
        let input = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let output = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let codec = LengthDelimitedCodec::builder().max_frame_length(u32::MAX as usize).new_codec();
        Ok(Self { child, input, output: FramedRead::with_capacity(output, codec, 256) })
    }

    /// Starts a helper that gets one message, sends none, and has `output` as its standard output.
    pub(crate) async fn start_with_output(
        name: &str,
        output: OwnedFd,
        message: &impl Serialize,
    ) -> io::Result<Child> {
        let mut child = command(name).stdout(output).spawn()?;
        child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?.write_all(&framed(message)).await?;
        Ok(child)
    }

    /// A failed write is ignored: if the helper has died, the next read fails too.
    pub(crate) async fn send(&mut self, message: &impl Serialize) {
        let _ = self.input.write_all(&framed(message)).await;
    }

    /// `None` if the helper has died. Cancel safe.
    pub(crate) async fn next<T: DeserializeOwned>(&mut self) -> Option<T> {
        let body = self.output.next().await?.ok()?;
        schema::decode(Format::NEWEST, &body).ok()
    }
}

fn command(name: &str) -> Command {
    // This path is the running program even after an upgrade has replaced its file.
    let mut command = Command::new("/proc/self/exe");
    command.arg0(name).env_clear().current_dir("/").stdin(Stdio::piped()).stderr(Stdio::null());
    // The times in a zip archive are local times.
    command.envs(env::var_os("TZ").map(|zone| ("TZ", zone)));
    // An uploader may need the KDC.
    command.envs(env::var_os("KRB5_CONFIG").map(|file| ("KRB5_CONFIG", file)));
    command
}

fn framed(message: &impl Serialize) -> Vec<u8> {
    let body = schema::encode_newest(message);
    [&(body.len() as u32).to_be_bytes()[..], &body].concat()
}

/// In a helper, reads the agent's next message.
pub(crate) fn receive<T: DeserializeOwned>() -> io::Result<T> {
    let mut length = [0; 4];
    io::stdin().read_exact(&mut length)?;
    let mut body = vec![0; u32::from_be_bytes(length) as usize];
    io::stdin().read_exact(&mut body)?;
    schema::decode(Format::NEWEST, &body).map_err(io::Error::other)
}

/// In a helper, sends all the messages in one write, so that the agent wakes only once.
pub(crate) fn tell(messages: &[impl Serialize]) -> io::Result<()> {
    let bytes: Vec<u8> = messages.iter().flat_map(framed).collect();
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        // The standard library's `Stdout` would split the write at each line break.
        let count = rustix::io::retry_on_intr(|| rustix::io::write(io::stdout(), rest))?;
        rest = &rest[count..];
    }
    Ok(())
}
