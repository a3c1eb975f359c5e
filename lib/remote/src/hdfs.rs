//! HDFS, through its own RPC and data transfer protocols.

use std::collections::BTreeMap;
use std::net::ToSocketAddrs;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use hdfs_native::client::FileStatus;
use hdfs_native::file::FileWriter;
use hdfs_native::{ClientBuilder, HdfsError, WriteOptions};
use model::delegation::HDFS_TOKEN_KIND;
use tokio::runtime::Runtime;

use crate::error::{Error, Result};
use crate::file_system::{FileSystem, Listing, NewFile, Sink, Status, Writing, add_name, name_in};
use crate::location::Location;
use crate::runtime;
use crate::settings::{PRINCIPAL_PATTERN, S3_PREFIX, Settings};

/// The clients of one process share the tickets that its keytab gets, so the KDC is seldom asked.
const TICKET_CACHE: &str = "MEMORY:heddle-files";
pub(crate) const DEFAULT_PORT: u16 = 8020;
pub(crate) const SAME_KEYS: &str =
    "Check that hadoop.security.authentication and hadoop.rpc.protection are those of HDFS";
const TIMEOUTS: [&str; 3] =
    ["ipc.client.connect.timeout", "ipc.client.rpc-timeout.ms", "dfs.client.socket-timeout"];

pub(crate) struct Hdfs {
    client: hdfs_native::Client,
    runtime: Runtime,
    /// The principal and keytab of a daemon that uses Kerberos. A container's files are fetched with tokens.
    login: Option<(String, String)>,
}

impl Hdfs {
    pub(crate) fn new(
        settings: &Settings,
        location: &Location,
        user: &str,
        silence: Duration,
    ) -> Result<Self> {
        let host = &location.host;
        let url = match location.port {
            _ if !settings.namenode_ids(host).is_empty() => format!("hdfs://{host}"),
            Some(port) => format!("hdfs://{host}:{port}"),
            None if format!("{host}:{DEFAULT_PORT}").to_socket_addrs().is_ok() => {
                format!("hdfs://{host}:{DEFAULT_PORT}")
            }
            None => {
                return Err(Error::Permanent(format!(
                    "{host} is neither a known host nor a name service of this node (dfs.ha.namenodes.{host})"
                )));
            }
        };
        let runtime = runtime::new()?;
        let mut keys = client_keys(settings, host, silence);
        // With no folder named, the library would also read the one in HADOOP_CONF_DIR.
        let builder = ClientBuilder::new().with_url(url).with_config_dir("/dev/null");
        let login = settings.login.as_ref().filter(|_| settings.has_kerberos());
        let login =
            login.map(|(principal, keytab)| (principal.clone(), format!("FILE:{}", keytab.display())));
        let builder = match &login {
            Some((principal, keytab)) => {
                allow_kerberos(&mut keys, settings);
                builder
                    .with_kerberos_principal(principal)
                    .with_kerberos_keytab(keytab)
                    .with_kerberos_cache(TICKET_CACHE)
            }
            None => builder.with_user(user),
        };
        let builder = builder.with_config(keys);
        let client = builder.with_io_runtime(runtime.handle().clone()).build()?;
        Ok(Self { client, runtime, login })
    }

    fn call<T>(&self, call: impl Future<Output = hdfs_native::Result<T>>) -> Result<T> {
        self.runtime.block_on(call).map_err(|error| self.failure(error))
    }

    fn failure(&self, error: HdfsError) -> Error {
        match (&self.login, error) {
            (Some((principal, keytab)), HdfsError::NoSASLMechanism) => {
                Error::Transient(login_failure(principal, keytab, TICKET_CACHE))
            }
            (Some(_), error @ HdfsError::SASLError(_)) => Error::Permanent(format!("{error}. {SAME_KEYS}")),
            (_, error) => error.into(),
        }
    }
}

/// Why a daemon could not offer Kerberos to a NameNode, which `hdfs-native` does not say. It may block on the KDC.
pub(crate) fn login_failure(principal: &str, keytab: &str, ticket_cache: &str) -> String {
    hadoop::kerberos::login_problem(principal, keytab, ticket_cache).unwrap_or_else(|| {
        format!("Kerberos: {principal} can log in now, but did not get through to the NameNode. {SAME_KEYS}")
    })
}

pub(crate) fn client_keys(settings: &Settings, host: &str, silence: Duration) -> BTreeMap<String, String> {
    let mut keys = settings.keys.clone();
    keys.retain(|key, _| !key.starts_with(S3_PREFIX));
    // Hadoop's clients ignore this key without Kerberos, but `hdfs-native` would refuse to connect.
    if !settings.has_kerberos() {
        keys.remove("hadoop.security.authentication");
        keys.remove("hadoop.rpc.protection");
    }
    let mut set = |key: &str, value: String| keys.insert(key.to_owned(), value);
    // With no principal to expect, the client never tries Kerberos, and so cannot use a ticket of the agent's.
    set(PRINCIPAL_PATTERN, String::new());
    set("fs.permissions.umask-mode", "000".to_owned());
    for key in TIMEOUTS {
        let configured = settings.get(key).and_then(|text| text.parse().ok()).filter(|&millis| millis > 0);
        set(key, silence.as_millis().min(configured.unwrap_or(u128::MAX)).max(1).to_string());
    }
    let ids = settings.namenode_ids(host);
    set(&format!("dfs.ha.namenodes.{host}"), ids.join(","));
    set("dfs.client.failover.sleep.max.millis", "100".to_owned());
    // One attempt asks each NameNode once. If DNS lists them, their number is not known here.
    if settings.get(&format!("dfs.client.failover.resolve-needed.{host}")) != Some("true") {
        set("dfs.client.failover.max.attempts", ids.len().saturating_sub(1).to_string());
    }
    keys
}

/// As in Hadoop's client, a NameNode may have any principal unless a pattern is set.
pub(crate) fn allow_kerberos(keys: &mut BTreeMap<String, String>, settings: &Settings) {
    keys.insert(PRINCIPAL_PATTERN.to_owned(), settings.get(PRINCIPAL_PATTERN).unwrap_or("*").to_owned());
}

impl FileSystem for Hdfs {
    fn stat(&self, path: &str) -> Result<Status> {
        Ok(status(&self.call(self.client.get_file_info(path))?))
    }

    fn list(&self, path: &str) -> Result<Listing> {
        self.runtime.block_on(async {
            let entries = self.client.list_status_iter(path, false);
            let mut listing = Listing::new();
            while let Some(entry) = entries.next().await.transpose().map_err(|error| self.failure(error))? {
                add_name(&mut listing, name_in(path, &entry.path), status(&entry))?;
            }
            Ok(listing)
        })
    }

    fn read(&self, path: &str, offset: u64, sink: Sink) -> Result<()> {
        self.runtime.block_on(async {
            let file = self.client.read(path).await.map_err(|error| self.failure(error))?;
            let offset = file.file_length().min(offset as usize);
            let mut packets = pin!(file.read_range_stream(offset, file.file_length() - offset));
            while let Some(packet) = packets.next().await {
                sink(&packet?)?;
            }
            Ok(())
        })
    }
}

impl Writing for Hdfs {
    fn make_folder(&self, path: &str, mode: u16) -> Result<()> {
        self.call(self.client.mkdirs(path, mode.into(), true))?;
        // Some versions of HDFS drop the sticky bit from the mode of a new folder.
        if mode > 0o777 {
            self.call(self.client.set_permission(path, mode.into()))?;
        }
        Ok(())
    }

    fn set_group(&self, path: &str, group: &str) -> Result<()> {
        self.call(self.client.set_owner(path, None, Some(group)))
    }

    fn create(&self, path: &str, mode: u16) -> Result<Box<dyn NewFile + '_>> {
        let options = WriteOptions::default().permission(mode.into()).create_parent(false);
        let writer = self.call(self.client.create(path, options))?;
        Ok(Box::new(NewHdfsFile { writer, runtime: &self.runtime }))
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.call(self.client.rename(from, to, false))
    }

    fn remove(&self, path: &str) -> Result<()> {
        self.call(self.client.delete(path, false)).map(drop)
    }
}

struct NewHdfsFile<'a> {
    writer: FileWriter,
    runtime: &'a Runtime,
}

impl NewFile for NewHdfsFile<'_> {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.runtime.block_on(self.writer.write_bytes(Bytes::copy_from_slice(bytes))).map(drop)?)
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        Ok(self.runtime.block_on(self.writer.close())?)
    }
}

fn status(file: &FileStatus) -> Status {
    Status {
        is_folder: file.isdir,
        length: file.length as u64,
        modified: Some(file.modification_time as i64),
        mode: Some(file.permission),
        owner: Some(file.owner.clone()),
        version: None,
    }
}

impl From<HdfsError> for Error {
    fn from(error: HdfsError) -> Self {
        match error {
            HdfsError::FileNotFound(_) => Self::missing(),
            HdfsError::PermissionDenied(message) => Self::from_exception("AccessControlException", &message),
            HdfsError::RPCError(class, message) | HdfsError::FatalRPCError(class, message) => {
                Self::from_exception(&class, &message)
            }
            HdfsError::IOError(_)
            | HdfsError::DataTransferError(_)
            | HdfsError::ChecksumError
            | HdfsError::BlocksNotFound(_)
            | HdfsError::LookupError(_) => Self::Transient(error.to_string()),
            // The library's own text would advise setting up Kerberos.
            HdfsError::SASLError(_) | HdfsError::NoSASLMechanism => Self::Permanent(format!(
                "cannot authenticate. A node does not use Kerberos, so the container needs a valid {HDFS_TOKEN_KIND} \
                 for this file system. If it has one, check that this node's hadoop.security.authentication and \
                 hadoop.rpc.protection are those of HDFS"
            )),
            _ => Self::Permanent(error.to_string()),
        }
    }
}
