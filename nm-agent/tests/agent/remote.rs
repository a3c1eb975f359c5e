//! Sources on servers that fail, stall or lie, which a real HDFS or S3 cannot be made to do on demand.

use std::fs;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use config::Configuration;
use hadoop::token::{Credentials, TokenText};
use model::records::{Completion, ContainerPhase, LaunchContext, LocalResource, LocalResourceKind, Token};
use tokio::net::TcpSocket;

use crate::localizing::{NEW_CERTIFICATE, file_server, on_loopback};
use crate::rig::{Rig, assert_ended, eventually, local, shell, with};

const TIMEOUT: &str = "heddle.nm.localization.timeout-ms";

/// An HTTP server on loopback.
struct Server {
    port: u16,
    /// The head of each request.
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// `answer` gets the head of a request, and gives the whole reply.
    fn start(answer: impl Fn(&str) -> String + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), requests: Arc::default() };
        let requests = server.requests.clone();
        let serve = move |mut socket: TcpStream| loop {
            let lines = BufReader::new(&socket).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
            requests.lock().unwrap().push(head.clone());
            let _ = socket.write_all(answer(&head).as_bytes());
            // After CONNECT, the same connection brings the request itself.
            if !head.starts_with("CONNECT") {
                break;
            }
        };
        std::thread::spawn(move || listener.incoming().flatten().for_each(serve));
        server
    }

    fn count(&self, text: &str) -> usize {
        self.requests.lock().unwrap().iter().filter(|head| head.contains(text)).count()
    }

    fn webhdfs(&self, path: &str) -> LocalResource {
        on_loopback("webhdfs", self.port, path)
    }
}

/// A port of `host` that refuses every connection while the socket lasts.
fn closed_port(host: [u8; 4]) -> (TcpSocket, u16) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((host, 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, port)
}

/// If `body` is shorter than `length`, the reply is cut short.
fn reply_of_length(status: &str, length: usize, body: &str) -> String {
    format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}")
}

fn reply(status: &str, body: &str) -> String {
    reply_of_length(status, body.len(), body)
}

fn status_json(name: &str, kind: &str, length: usize, time: usize) -> serde_json::Value {
    serde_json::json!({
        "pathSuffix": name, "type": kind, "length": length, "modificationTime": time, "permission": "755"
    })
}

fn stat_reply(kind: &str, length: usize, time: usize) -> String {
    reply("200 OK", &serde_json::json!({ "FileStatus": status_json("", kind, length, time) }).to_string())
}

fn exception(status: &str, name: &str, message: &str) -> String {
    reply(
        status,
        &serde_json::json!({ "RemoteException": { "exception": name, "message": message } }).to_string(),
    )
}

fn at(url: &str) -> LocalResource {
    LocalResource { url: remote::parse_url(url).unwrap(), ..on_loopback("", 0, "") }
}

fn reading(resource: LocalResource) -> LaunchContext {
    with(shell("cat got"), "got", resource)
}

#[track_caller]
fn assert_read(rig: &Rig, completion: &Completion, text: &str) {
    assert_ended(completion, 0, &[]);
    assert_eq!(rig.output(completion.id), text);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_read_outlasts_a_standby_and_resumes_where_it_was_cut() {
    let standby = Server::start(|_| exception("403 Forbidden", "StandbyException", "not now"));
    let calls = AtomicUsize::new(0);
    let active = Server::start(move |head| match calls.fetch_add(1, Ordering::Relaxed) {
        0 => exception("403 Forbidden", "RetriableException", "still starting"),
        _ if head.contains("GETFILESTATUS") => stat_reply("FILE", 6, 5),
        _ if head.contains("offset=0") => reply_of_length("200 OK", 6, "ser"),
        _ if head.contains("offset=3") => reply("200 OK", "ved"),
        _ => reply("400 Bad Request", ""),
    });
    let mut rig = Rig::prepare(&[]).await;
    let mut hdfs_site = Configuration::default();
    hdfs_site.set("dfs.ha.namenodes.main", "a,b");
    hdfs_site.set("dfs.namenode.http-address.main.a", &format!("127.0.0.1:{}", standby.port));
    hdfs_site.set("dfs.namenode.http-address.main.b", &format!("127.0.0.1:{}", active.port));
    fs::write(rig.path("hdfs-site.xml"), hdfs_site.to_xml()).unwrap();
    rig.start_agent().await;
    assert_read(&rig, &rig.run(reading(at("webhdfs://main/a b+%?"))).await, "served");
    assert!(standby.count("/webhdfs/v1/a%20b%2B%25%3F?op=GETFILESTATUS") > 0);
    assert_eq!(active.count("user.name=ada"), active.count(""));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_source_that_is_not_what_it_claims_fails_and_writes_nothing_outside() {
    let rig = Rig::start(&[("heddle.nm.localization.max-resource-mb", "1")]).await;
    let outside = rig.path("outside");
    let names = ["../../../../outside", outside.to_str().unwrap(), "..", ""].map(str::to_owned);
    let clock = AtomicUsize::new(1);
    let server = Server::start(move |head| {
        let path = head.split(['?', ' ']).nth(1).unwrap().strip_prefix("/webhdfs/v1/").unwrap();
        let is_stat = head.contains("GETFILESTATUS");
        let listing = |name: &str, kind| {
            let list =
                serde_json::json!({ "FileStatuses": { "FileStatus": [status_json(name, kind, 0, 1)] } });
            reply("200 OK", &list.to_string())
        };
        match path {
            "changing" if is_stat => stat_reply("FILE", 4, clock.fetch_add(1, Ordering::Relaxed)),
            "longer" if is_stat => stat_reply("FILE", 3, 1),
            "huge" if is_stat => stat_reply("FILE", 2 << 20, 1),
            "link" => stat_reply("SYMLINK", 0, 1),
            "changing" | "longer" | "other" => reply("200 OK", "text"),
            _ if is_stat => stat_reply("DIRECTORY", 0, 1),
            _ if path.starts_with("endless") => listing("d", "DIRECTORY"),
            number => listing(&names[number.parse::<usize>().unwrap()], "FILE"),
        }
    });
    for (path, phrase) in [
        ("/0", "would leave the folder"),
        ("/1", "would leave the folder"),
        ("/2", "would leave the folder"),
        ("/3", "would leave the folder"),
        ("/changing", "changed on src filesystem"),
        ("/longer", "changed on src filesystem"),
        ("/huge", "larger than 1 MiB"),
        ("/endless", "larger than 1 MiB"),
        ("/link", "neither a file nor a folder"),
        ("/other", "not one of WebHDFS"),
    ] {
        let url = format!("webhdfs://127.0.0.1:{}{path}", server.port);
        assert_ended(&rig.run(reading(server.webhdfs(path))).await, -1000, &[&url, phrase]);
    }
    assert!(!outside.exists());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_failure_that_lasts_is_retried_only_within_the_timeout() {
    let rig = Rig::start(&[(TIMEOUT, "3000")]).await;
    let server = Server::start(|head| {
        if head.contains("GETFILESTATUS") { stat_reply("FILE", 6, 5) } else { reply("200 OK", "") }
    });
    let (_socket, port) = closed_port([127, 0, 0, 1]);
    let [truncated, dead] = [server.webhdfs("/file"), on_loopback("hdfs", port, "/file")].map(reading);
    let (truncated, dead) = tokio::join!(rig.run(truncated), rig.run(dead));
    assert_ended(&truncated, -1000, &["/file", "only 0 of its 6 bytes arrived"]);
    assert_ended(&dead, -1000, &[&format!("hdfs://127.0.0.1:{port}/file"), "Connection refused"]);
    assert!(server.count("OPEN") > 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_namenode_that_hangs_delays_only_those_who_need_it() {
    let rig = Rig::start(&[(TIMEOUT, "3600000")]).await;
    let namenode = TcpListener::bind("127.0.0.1:0").unwrap();
    namenode.set_nonblocking(true).unwrap();
    let source = on_loopback("hdfs", namenode.local_addr().unwrap().port(), "/file");
    let stalled = rig.launch(reading(source)).await;
    let connections = Mutex::new(Vec::new());
    eventually("the fetcher's call", || {
        namenode.accept().map(|it| connections.lock().unwrap().push(it)).is_ok()
    })
    .await;
    let (served, _) = file_server();
    assert_read(&rig, &rig.run(reading(served("/a file"))).await, "served");
    assert_eq!(rig.status(stalled).await.unwrap().phase, ContainerPhase::Scheduled);
    rig.stop(stalled).await;
    assert_ended(&rig.completion(stalled).await, -105, &[]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_token_goes_only_to_its_own_server_and_into_no_diagnostics() {
    let rig = Rig::start(&[]).await;
    let [own, other] =
        [(); 2].map(|()| Server::start(|head| exception("403 Forbidden", "InvalidToken", head)));
    let token = Token {
        identifier: b"identifier".to_vec(),
        password: b"password".to_vec(),
        kind: "WEBHDFS delegation".to_owned(),
        service: format!("127.0.0.1:{}", own.port),
    };
    let mut tokens = Credentials::default();
    tokens.add("", token.clone());
    for (server, caller, sent) in [(own, "delegation=TOKEN", 1), (other, "user.name=ada", 0)] {
        let context = LaunchContext { tokens: tokens.to_bytes(), ..reading(server.webhdfs("/file")) };
        assert_ended(&rig.run(context).await, -1000, &["InvalidToken", caller]);
        assert_eq!(server.count(&token.to_text()), sent);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn swebhdfs_needs_a_trusted_certificate_and_follows_no_redirect_to_plain_http() {
    const SERVER: &str = r#"
import http.server, json, ssl
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        status = dict(type='FILE', length=6, modificationTime=1, permission='644')
        is_open = 'op=OPEN' in self.path
        self.send_response(307 if is_open and 'plain' in self.path else 200)
        body = b'served' if is_open else json.dumps(dict(FileStatus=status)).encode()
        self.send_header('Location', f'http://127.0.0.1:{server.server_port}/')
        self.send_header('Content-Length', len(body))
        self.send_header('Connection', 'close')
        self.end_headers()
        self.wfile.write(body)
server, tls = http.server.HTTPServer(('127.0.0.1', 0), Handler), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain('certificate', 'key')
server.socket = tls.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()"#;
    let rig = Rig::start(&[("heddle.nm.localization.ca-file", "certificate")]).await;
    let made = Command::new("openssl").args(NEW_CERTIFICATE.split(' ')).current_dir(&rig.folder).output();
    assert!(made.unwrap().status.success());
    fs::write(rig.path("server.py"), SERVER).unwrap();
    let server = shell(&format!("cd {} && exec python3 server.py", rig.folder.path().display()));
    let port = rig.numbers(rig.launch(server).await, 1).await[0] as u16;

    let [good, plain] = ["/file", "/plain"].map(|path| reading(on_loopback("swebhdfs", port, path)));
    assert_read(&rig, &rig.run(good.clone()).await, "served");
    assert_ended(&rig.run(plain).await, -1000, &["https only"]);
    assert_ended(&Rig::start(&[]).await.run(good).await, -1000, &["swebhdfs://127.0.0.1", "certificate"]);
}

fn object_reply(status: &str, headers: &str, length: usize, body: &str) -> String {
    let status = format!("{status}\r\nETag: \"1\"\r\nLast-Modified: Thu, 01 Jan 2026 00:00:00 GMT{headers}");
    reply_of_length(&status, length, body)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn s3_is_retried_and_resumed_and_its_keys_stay_out_of_diagnostics() {
    let calls = AtomicUsize::new(0);
    let server = Server::start(move |head| match calls.fetch_add(1, Ordering::Relaxed) {
        0 => reply("503 Slow Down", ""),
        _ if head.starts_with("HEAD /bucket/folder") => reply("404 Not Found", ""),
        _ if head.contains("list-type") => reply(
            "200 OK",
            "<ListBucketResult><Contents><Key>elsewhere/file</Key><Size>1</Size>\
             <LastModified>2026-01-01T00:00:00Z</LastModified></Contents></ListBucketResult>",
        ),
        _ if head.starts_with("HEAD") => object_reply("200 OK", "", 6, ""),
        _ if head.contains("/denied") => reply(
            "403 Forbidden",
            &format!("<Error><Code>ExpiredToken</Code><Request>{head}</Request></Error>"),
        ),
        _ if head.contains("bytes=3-") => {
            object_reply("206 Partial", "\r\nContent-Range: bytes 3-5/6", 3, "ved")
        }
        _ => object_reply("200 OK", "", 6, "ser"),
    });
    let rig = Rig::start(&[
        ("fs.s3a.endpoint", &format!("http://127.0.0.1:{}", server.port)),
        ("fs.s3a.access.key", "hidden-access"),
        ("fs.s3a.bucket.bucket.secret.key", "hidden-secret"),
        ("fs.s3a.session.token", "hidden-session"),
    ])
    .await;
    assert_read(&rig, &rig.run(reading(at("s3a://bucket/file"))).await, "served");
    for (url, phrase) in [
        ("s3a://bucket/denied", "403 Forbidden (ExpiredToken)"),
        ("s3a://bucket/folder", "would leave the folder"),
        ("s3a://other/file", "this node has no keys for the bucket"),
    ] {
        let completion = rig.run(reading(at(url))).await;
        assert_ended(&completion, -1000, &[url, phrase]);
        assert!(!completion.diagnostics.contains("hidden"), "{completion:?}");
    }
    assert_eq!([server.count("/other"), server.count("hidden-secret")], [0, 0]);
    assert_eq!(server.count("hidden-session"), server.count(""));
    assert_ended(&rig.run(shell("! { env; cat $HEDDLE_CONF_DIR/*; } | grep hidden")).await, 0, &[]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn without_keys_s3_is_refused_before_anything_connects() {
    let endpoint = TcpListener::bind("127.0.0.1:0").unwrap();
    endpoint.set_nonblocking(true).unwrap();
    let rig = Rig::start(&[
        ("fs.s3a.endpoint", &format!("http://{}", endpoint.local_addr().unwrap())),
        ("fs.s3a.bucket.half.access.key", "access"),
    ])
    .await;
    for url in ["s3a://none/file", "s3://none/file", "s3a://half/file"] {
        let phrases = [url, "this node has no keys for the bucket", "heddle.nm.s3.keys-file"];
        assert_ended(&rig.run(reading(at(url))).await, -1000, &phrases);
    }
    assert_eq!(endpoint.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_broken_hdfs_site_fails_only_the_remote_sources() {
    let mut rig = Rig::prepare(&[]).await;
    fs::write(rig.path("hdfs-site.xml"), "<configuration>").unwrap();
    rig.start_agent().await;
    let (served, _) = file_server();
    assert_read(&rig, &rig.run(reading(served("/a file"))).await, "served");
    let (_socket, port) = closed_port([127, 0, 0, 1]);
    assert_ended(&rig.run(reading(on_loopback("hdfs", port, "/file"))).await, -1000, &["hdfs-site.xml"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn sources_go_through_their_proxy_unless_their_host_is_excepted() {
    let proxy = Server::start(|head| match head.split(' ').next() {
        Some("CONNECT") => "HTTP/1.1 200 OK\r\n\r\n".to_owned(),
        Some("HEAD") => object_reply("200 OK", "", 7, ""),
        _ => object_reply("200 OK", "", 7, "proxied"),
    });
    let (_socket, port) = closed_port([127, 0, 0, 2]);
    let rig = Rig::start(&[
        ("heddle.nm.localization.proxy", &format!("http://user:pass%40word@127.0.0.1:{}", proxy.port)),
        ("heddle.nm.localization.no-proxy", "127.0.0.1"),
        ("fs.s3a.endpoint", &format!("http://127.0.0.2:{port}")),
        ("fs.s3a.access.key", "access"),
        ("fs.s3a.secret.key", "secret"),
        ("fs.s3a.proxy.host", "127.0.0.1"),
        ("fs.s3a.proxy.port", &proxy.port.to_string()),
    ])
    .await;
    let (served, _) = file_server();
    assert_read(&rig, &rig.run(reading(served("/a file"))).await, "served");
    assert_eq!(proxy.count(""), 0);

    let mut distant = on_loopback("http", port, "/file");
    distant.url.host = Some("127.0.0.2".to_owned());
    assert_read(&rig, &rig.run(reading(distant)).await, "proxied");
    assert_eq!([proxy.count("CONNECT 127.0.0.2:"), proxy.count("Basic dXNlcjpwYXNzQHdvcmQ=")], [1, 1]);
    assert_read(&rig, &rig.run(reading(at("s3a://bucket/file"))).await, "proxied");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_plain_path_is_on_the_default_file_system_unless_the_user_has_staged_it_on_the_node() {
    const TIME: u64 = 5000;
    let server = Server::start(|head| {
        if head.contains("GETFILESTATUS") {
            stat_reply("FILE", 6, TIME as usize)
        } else {
            reply("200 OK", "remote")
        }
    });
    let staged = |rig: &Rig, name: &str, time: u64| {
        let path = rig.path(name);
        fs::write(&path, "local").unwrap();
        fs::File::open(&path).unwrap().set_modified(UNIX_EPOCH + Duration::from_millis(time)).unwrap();
        let mut resource = local(&path, LocalResourceKind::File);
        resource.url.scheme.clear();
        reading(LocalResource { modified: TIME as i64, ..resource })
    };
    let rig = Rig::start(&[("fs.defaultFS", &format!("webhdfs://127.0.0.1:{}", server.port))]).await;
    assert_read(&rig, &rig.run(staged(&rig, "same", TIME)).await, "local");
    assert_eq!(server.count(""), 0);
    assert_read(&rig, &rig.run(staged(&rig, "other", TIME + 1)).await, "remote");
    let foreign = staged(&rig, "foreign", TIME);
    // Only root can give a file away.
    if std::os::unix::fs::chown(rig.path("foreign"), Some(65_533), None).is_ok() {
        assert_read(&rig, &rig.run(foreign).await, "remote");
    }

    let rig = Rig::start(&[("fs.defaultFS", "viewfs://site")]).await;
    assert_read(&rig, &rig.run(staged(&rig, "same", TIME)).await, "local");
    assert_ended(
        &rig.run(staged(&rig, "other", TIME + 1)).await,
        -1000,
        &["viewfs://site/", "no mount point"],
    );
}
