//! HDFS, through its REST API.

use std::cell::Cell;
use std::net::ToSocketAddrs;
use std::time::Duration;

use hadoop::token::{Credentials, TokenText};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::http::{Response, StatusCode};
use ureq::{Agent, Body};

use crate::error::{Error, Result};
use crate::file_system::{FileSystem, Listing, Sink, Status, add_name};
use crate::location::{Location, Protocol};
use crate::settings::Settings;
use crate::web::{self, Authorities};

pub(crate) const TOKEN_KIND: &str = "WEBHDFS delegation";
pub(crate) const TLS_TOKEN_KIND: &str = "SWEBHDFS delegation";
const MAX_JSON_BYTES: u64 = 64 << 20;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_');

pub(crate) struct WebHdfs {
    agent: Agent,
    /// `http://HOST:PORT` of each NameNode. There is at least one.
    namenodes: Vec<String>,
    /// The place in `namenodes` of the one that is asked first.
    active: Cell<usize>,
    caller: Caller,
}

enum Caller {
    Name(String),
    Token(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct OneStatus {
    file_status: FileStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Folder {
    file_statuses: Statuses,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Statuses {
    file_status: Vec<FileStatus>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FileStatus {
    #[serde(default)]
    path_suffix: String,
    #[serde(rename = "type")]
    kind: String,
    length: u64,
    modification_time: i64,
    /// In octal.
    permission: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Failure {
    remote_exception: Exception,
}

#[derive(Deserialize)]
struct Exception {
    exception: String,
    message: Option<String>,
}

impl WebHdfs {
    pub(crate) fn new(
        settings: &Settings,
        location: &Location,
        user: &str,
        tokens: &Credentials,
        authorities: &Authorities,
        silence: Duration,
    ) -> Result<Self> {
        let has_tls = location.protocol == Protocol::SecureWebHdfs;
        let (scheme, default_port, kind) =
            if has_tls { ("https", 9871, TLS_TOKEN_KIND) } else { ("http", 9870, TOKEN_KIND) };
        let host = &location.host;
        let ids = settings.namenode_ids(host);
        let (addresses, services) = if ids.is_empty() {
            let address = format!("{host}:{}", location.port.unwrap_or(default_port));
            // A token's service has either the host's name or its IP address.
            let resolved = address.to_socket_addrs().into_iter().flatten().map(|it| it.to_string());
            (vec![address.clone()], resolved.chain([address]).collect())
        } else {
            let address = |id: &&str| {
                let key = format!("dfs.namenode.{scheme}-address.{host}.{id}");
                let unset = || Error::Permanent(format!("this node's configuration lacks {key}"));
                settings.get(&key).map(str::to_owned).ok_or_else(unset)
            };
            let service = format!("ha-{}:{host}", location.protocol.scheme());
            (ids.iter().map(address).collect::<Result<_>>()?, vec![service])
        };
        let token = tokens.tokens().find(|token| token.kind == kind && services.contains(&token.service));
        Ok(Self {
            agent: web::agent(web::configure(authorities, has_tls, None)?.https_only(has_tls), silence),
            namenodes: addresses.iter().map(|address| format!("{scheme}://{address}")).collect(),
            active: Cell::new(0),
            caller: token.map_or_else(|| Caller::Name(user.to_owned()), |it| Caller::Token(it.to_text())),
        })
    }

    /// Asks each NameNode once, until one gives an answer that is not a transient failure.
    fn get(&self, path: &str, query: &str) -> Result<Body> {
        let mut left = self.namenodes.len();
        loop {
            left -= 1;
            let result = self.get_from(&self.namenodes[self.active.get()], path, query);
            let is_transient = matches!(result, Err(Error::Transient(_)));
            if is_transient {
                self.active.set((self.active.get() + 1) % self.namenodes.len());
            }
            if !is_transient || left == 0 {
                return result;
            }
        }
    }

    fn get_from(&self, namenode: &str, path: &str, query: &str) -> Result<Body> {
        let caller = match &self.caller {
            Caller::Name(name) => format!("user.name={}", utf8_percent_encode(name, ESCAPED)),
            Caller::Token(text) => format!("delegation={text}"),
        };
        let url = format!("{namenode}/webhdfs/v1{}?{query}&{caller}", utf8_percent_encode(path, ESCAPED));
        let error = match self.agent.get(url).call() {
            Ok(response) if response.status() == StatusCode::OK => return Ok(response.into_body()),
            Ok(response) => refusal(response),
            Err(error) => error.into(),
        };
        // Some errors quote the URL.
        Err(match &self.caller {
            Caller::Name(_) => error,
            Caller::Token(token) => error.map_text(|text| text.replace(token, "TOKEN")),
        })
    }
}

fn json<T: DeserializeOwned>(mut body: Body) -> Result<T> {
    let bytes = body.with_config().limit(MAX_JSON_BYTES).read_to_vec()?;
    // The parser's own message could quote the answer of a server that the user has no right to read.
    serde_json::from_slice(&bytes)
        .map_err(|_| Error::Permanent("the answer is not one of WebHDFS".to_owned()))
}

fn refusal(response: Response<Body>) -> Error {
    let status = response.status();
    match json(response.into_body()) {
        Ok(Failure { remote_exception: Exception { exception, message } }) => {
            let message = message.unwrap_or_default();
            // A standby wraps its exception in another when it cannot check a token.
            let is_standby = exception == "SecurityException" && message.ends_with("StandbyException");
            match Error::from_exception(&exception, &message) {
                Error::Permanent(text) if is_standby => Error::Transient(text),
                Error::Permanent(text) => web::status_error(status, text),
                error => error,
            }
        }
        Err(_) if status == StatusCode::UNAUTHORIZED => Error::Permanent(format!(
            "the server answered {status}. A node does not use Kerberos, so the container needs a valid token for \
             this file system"
        )),
        Err(_) => web::status_error(status, format!("the server answered {status}")),
    }
}

impl FileStatus {
    fn status(&self) -> Result<Status> {
        if !matches!(self.kind.as_str(), "FILE" | "DIRECTORY") {
            return Err(Error::Permanent(format!("{:?} is neither a file nor a folder", self.path_suffix)));
        }
        Ok(Status {
            is_folder: self.kind == "DIRECTORY",
            length: self.length,
            modified: Some(self.modification_time),
            mode: Some(u16::from_str_radix(&self.permission, 8).unwrap_or(0)),
            version: None,
        })
    }
}

impl FileSystem for WebHdfs {
    fn stat(&self, path: &str) -> Result<Status> {
        json::<OneStatus>(self.get(path, "op=GETFILESTATUS")?)?.file_status.status()
    }

    fn list(&self, path: &str) -> Result<Listing> {
        let mut listing = Listing::new();
        for entry in json::<Folder>(self.get(path, "op=LISTSTATUS")?)?.file_statuses.file_status {
            add_name(&mut listing, &entry.path_suffix, entry.status()?)?;
        }
        Ok(listing)
    }

    fn read(&self, path: &str, offset: u64, sink: Sink) -> Result<()> {
        web::chunks(self.get(path, &format!("op=OPEN&offset={offset}"))?).try_for_each(|chunk| sink(&chunk?))
    }
}
