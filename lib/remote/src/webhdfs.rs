//! HDFS, through its REST API.

use std::cell::Cell;
use std::net::ToSocketAddrs;
use std::time::Duration;

use hadoop::token::{Credentials, TokenText};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::http::header::LOCATION;
use ureq::http::{Method, Request, Response, StatusCode};
use ureq::{Agent, Body};

use crate::error::{Error, Result};
use crate::file_system::{FileSystem, Listing, NewFile, Sink, Status, Writing, add_name};
use crate::location::{Location, Protocol};
use crate::settings::Settings;
use crate::web::{self, Authorities};

pub(crate) const TOKEN_KIND: &str = "WEBHDFS delegation";
pub(crate) const TLS_TOKEN_KIND: &str = "SWEBHDFS delegation";
const MAX_JSON_BYTES: u64 = 64 << 20;
/// A new file is sent in pieces of this size, each with a request of its own.
const APPEND_BYTES: usize = 8 << 20;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_');

pub(crate) struct WebHdfs {
    agent: Agent,
    /// `http://HOST:PORT` of each NameNode. There is at least one.
    namenodes: Vec<String>,
    /// The place in `namenodes` of the one that is asked first.
    active: Cell<usize>,
    caller: Caller,
}

type Answer = std::result::Result<Response<Body>, ureq::Error>;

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
    owner: Option<String>,
}

#[derive(Deserialize)]
struct Verdict {
    boolean: bool,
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

    fn get(&self, path: &str, query: &str) -> Result<Body> {
        self.call(path, query, |url| self.agent.get(url).call())
    }

    /// Makes a call that changes something. If the NameNode redirects it, `content` goes to that DataNode.
    fn change(&self, method: &Method, path: &str, query: &str, content: &[u8]) -> Result<Body> {
        let send = |url: &str, content| {
            let request =
                Request::builder().method(method).uri(url).header("Content-Type", "application/octet-stream");
            self.agent
                .run(self.agent.configure_request(request.body::<&[u8]>(content)?).max_redirects(0).build())
        };
        self.call(path, query, |url| {
            let response = send(url, &[])?;
            match response.headers().get(LOCATION).and_then(|value| value.to_str().ok()) {
                Some(datanode) if response.status().is_redirection() => send(datanode, content),
                _ => Ok(response),
            }
        })
    }

    /// Asks each NameNode once, until one gives an answer that is not a transient failure.
    fn call(&self, path: &str, query: &str, send: impl Fn(&str) -> Answer) -> Result<Body> {
        let mut left = self.namenodes.len();
        loop {
            left -= 1;
            let result = self.call_at(&self.namenodes[self.active.get()], path, query, &send);
            let is_transient = matches!(result, Err(Error::Transient(_)));
            if is_transient {
                self.active.set((self.active.get() + 1) % self.namenodes.len());
            }
            if !is_transient || left == 0 {
                return result;
            }
        }
    }

    fn call_at(
        &self,
        namenode: &str,
        path: &str,
        query: &str,
        send: impl Fn(&str) -> Answer,
    ) -> Result<Body> {
        let caller = match &self.caller {
            Caller::Name(name) => format!("user.name={}", utf8_percent_encode(name, ESCAPED)),
            Caller::Token(text) => format!("delegation={text}"),
        };
        let url = format!("{namenode}/webhdfs/v1{}?{query}&{caller}", utf8_percent_encode(path, ESCAPED));
        let error = match send(&url) {
            Ok(response) if matches!(response.status(), StatusCode::OK | StatusCode::CREATED) => {
                return Ok(response.into_body());
            }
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
            "the server answered {status}. Heddle does not use Kerberos for WebHDFS, so a container needs a valid token \
             for this file system, and a daemon needs an hdfs:// URL"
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
            owner: self.owner.clone(),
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

impl Writing for WebHdfs {
    fn make_folder(&self, path: &str, mode: u16) -> Result<()> {
        self.change(&Method::PUT, path, &format!("op=MKDIRS&permission={mode:o}"), &[])?;
        // Some versions of HDFS apply their umask to a new folder.
        self.change(&Method::PUT, path, &format!("op=SETPERMISSION&permission={mode:o}"), &[]).map(drop)
    }

    fn set_group(&self, path: &str, group: &str) -> Result<()> {
        let query = format!("op=SETOWNER&group={}", utf8_percent_encode(group, ESCAPED));
        self.change(&Method::PUT, path, &query, &[]).map(drop)
    }

    fn create(&self, path: &str, mode: u16) -> Result<Box<dyn NewFile + '_>> {
        self.change(&Method::PUT, path, &format!("op=CREATE&permission={mode:o}"), &[])?;
        Ok(Box::new(NewWebFile { server: self, path: path.to_owned(), buffer: Vec::new() }))
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        let query = format!("op=RENAME&destination={}", utf8_percent_encode(to, ESCAPED));
        let Verdict { boolean: is_renamed } = json(self.change(&Method::PUT, from, &query, &[])?)?;
        if is_renamed { Ok(()) } else { Err(Error::Permanent("the NameNode did not rename it".to_owned())) }
    }

    fn remove(&self, path: &str) -> Result<()> {
        self.change(&Method::DELETE, path, "op=DELETE&recursive=false", &[]).map(drop)
    }
}

struct NewWebFile<'a> {
    server: &'a WebHdfs,
    path: String,
    buffer: Vec<u8>,
}

impl NewWebFile<'_> {
    fn append(&mut self) -> Result<()> {
        let before = self.server.stat(&self.path)?.length;
        self.server.change(&Method::POST, &self.path, "op=APPEND", &self.buffer)?;
        // A call that was sent to a second NameNode may have been carried out twice.
        if self.server.stat(&self.path)?.length != before + self.buffer.len() as u64 {
            return Err(Error::Transient("the file does not have the length that was written".to_owned()));
        }
        self.buffer.clear();
        Ok(())
    }
}

impl NewFile for NewWebFile<'_> {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if self.buffer.len() >= APPEND_BYTES {
            self.append()?;
        }
        self.buffer.extend(bytes);
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.append()
    }
}
