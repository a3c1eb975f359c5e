//! A `--shared-file` that is replaced while its job runs. The server is a stand-in, so the test sets the file's time.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};

use chrono::DateTime;
use model::records::{Timestamp, wall_clock};

use crate::harness::{Cluster, Master, assert_contains};

const HOUR_MS: Timestamp = 3_600_000;

/// Answers as WebHDFS and as S3 about any path, with the file's present text and modification time.
fn serve(file: Arc<Mutex<(&'static str, Timestamp)>>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let lines = BufReader::new(&socket).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
            let (text, time) = *file.lock().unwrap();
            let status = serde_json::json!({ "FileStatus": {
                "pathSuffix": "", "type": "FILE", "length": text.len(), "modificationTime": time, "permission": "644"
            }});
            let body = if head.contains("GETFILESTATUS") { status.to_string() } else { text.to_owned() };
            let _ = write!(
                socket,
                "HTTP/1.1 200 OK\r\nConnection: close\r\nETag: \"{time}\"\r\nLast-Modified: {}\r\n\
                 Content-Length: {}\r\n\r\n{}",
                DateTime::from_timestamp_millis(time).unwrap().format("%a, %d %b %Y %H:%M:%S GMT"),
                body.len(),
                if head.starts_with("HEAD") { "" } else { &body },
            );
        }
    });
    address
}

#[test]
fn a_task_gets_the_version_that_was_there_when_its_job_was_submitted_or_fails() {
    let file = Arc::new(Mutex::new(("", 0)));
    let server = serve(file.clone());
    let cluster = Cluster::builder()
        .nodes(1)
        .node_size(1024, 4)
        .set("fs.s3a.endpoint", format!("http://{server}"))
        .set("fs.s3a.access.key", "access")
        .set("fs.s3a.secret.key", "secret")
        .start();
    let now = wall_clock();
    // A file that is renamed into place on HDFS keeps its older time.
    for (url, replaced_at) in
        [(format!("webhdfs://{server}/file"), now - 3 * HOUR_MS), ("s3a://bucket/file".into(), now + HOUR_MS)]
    {
        for version in [("first", now - 2 * HOUR_MS), ("second", now - HOUR_MS)] {
            *file.lock().unwrap() = version;
            assert_eq!(
                cluster.heddle(&["run", "--shared-file", &url, "--", "cat", "file"]).succeeded(),
                version.0
            );
        }

        // The job cannot start while this container fills the node.
        let mut master = Master::register(&cluster, "default");
        master.obtain(1, 1024);
        let submitted = cluster.heddle(&["run", "--detach", "--shared-file", &url, "--", "true"]);
        let id = submitted.succeeded().trim();
        *file.lock().unwrap() = ("third", replaced_at);
        cluster.heddle(&["app", "kill", &master.id.to_string()]).succeeded();
        cluster.heddle(&["app", "wait", id]).failed();
        let report = cluster.application(id);
        assert_contains(report["diagnostics"].as_str().unwrap(), &[&url, "changed on src filesystem"]);
    }
}
