//! `--env`, `--env-file`, `--shared-archive`, and the hint about a virtualenv.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;
use std::{fs, thread};

use super::newest;
use crate::harness::{Cluster, HEDDLE, Outcome, assert_contains};

#[test]
fn variables_come_from_files_and_from_the_caller() {
    let cluster = Cluster::builder().start();
    cluster.write("first.env", "\u{feff}# keys\r\nexport A='$(id) #'\r\nB=file\r\nC=first\r\n");
    cluster.write("second.env", "C = \"two\\nlines\" # note");
    let run = |options: &str, command: &[&str]| {
        let mut heddle = cluster.program(HEDDLE);
        heddle.arg("run").args(options.split_whitespace()).arg("--").args(command);
        Outcome::of(heddle.env("B", "caller's").env("VIRTUAL_ENV", "/opt/venv"))
    };
    let options = "--env B --env-file first.env --env-file second.env";
    let outcome = run(options, &["printenv", "A", "B", "C", "HEDDLE_APP_ID"]);
    assert_eq!(outcome.succeeded(), format!("$(id) #\ncaller's\ntwo\nlines\n{}\n", newest(&cluster)));
    assert!(!outcome.stderr.contains("virtualenv"));
    assert_contains(run("--env ABSENT", &["true"]).failed(), &["--env ABSENT", "no such variable"]);
    assert_contains(run("", &["false"]).failed(), &["hint: ", "virtualenv", "/opt/venv/bin/python"]);
    assert!(!run("--env PATH", &["false"]).failed().contains("virtualenv"));
}

/// Serves the bytes for one request, whose first line it reports. Then it refuses connections.
fn serve_once(body: Vec<u8>) -> (u16, mpsc::Receiver<String>) {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let (sender, requests) = mpsc::channel();
    thread::spawn(move || {
        let (mut stream, _) = server.accept().unwrap();
        let head = BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        sender.send(Vec::from_iter(head).remove(0)).unwrap();
        write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
        stream.write_all(&body).unwrap();
    });
    (port, requests)
}

#[test]
fn an_archive_is_unpacked_once_on_a_node_and_is_no_upload() {
    let cluster = Cluster::builder().set("heddle.rm.uploads.application-mb", 1).start();
    cluster.write("env/bin/tool", "#!/bin/sh\nrealpath \"$0\"");
    cluster.write("env/lib/large", vec![0; 3 << 20]);
    Outcome::of(cluster.program("tar").args(["-cf", "env.tar", "-C", "env", "."])).succeeded();
    // The tasks must run the archive's program, although this folder has one at the same path.
    let places = |source: &str| {
        let outcome = cluster.heddle(&["run", "-n", "3", "--shared-archive", source, "--", "env/bin/tool"]);
        let places = BTreeSet::from_iter(outcome.succeeded().lines().map(|line| line[4..].to_owned()));
        assert!(places.len() == 1 && !places.contains(&cluster.path("env/bin/tool")), "{outcome}");
        places
    };
    assert_eq!(places("env.tar"), places("env.tar"), "a later job uses the same copy");

    let (port, requests) = serve_once(fs::read(cluster.path("env.tar")).unwrap());
    places(&format!("http://127.0.0.1:{port}/my%20packed.tar#env"));
    assert_eq!(requests.recv().unwrap(), "GET /my%20packed.tar HTTP/1.1");
}
