//! What a node learns of those who read logs from it.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use hadoop::rpc::Identity;
use hadoop::token::{LogTicket, TokenText};
use model::calls::{CancelToken, FilterViewable, GetApplications};
use model::claims::LogClaim;
use model::records::{RefusalKind, Token};
use serde_json::Value;

use super::{HOUR_MS, admin_token, call_as, get, issue, refusal, secure, web_agent};
use crate::harness::{Master, PATIENCE, kill, wait_until};

#[test]
fn a_ticket_shows_one_applications_logs_and_nothing_else() {
    let cluster = &secure().start();
    let manager = cluster.leader();
    let node = cluster.nodes().remove(0);
    let token = issue(cluster, &cluster.user(), HOUR_MS);
    let [mut master, other] = [(); 2].map(|()| Master::register_as(cluster, Identity::Token(token.clone())));
    let grant = master.obtain(1, 128).remove(0);
    master.launch(&grant, "echo private > <LOG_DIR>/stdout; sleep 600");
    let id = master.id;
    let container = grant.container.id;
    let ticket_of = |token: &Token| {
        let request = web_agent().post(format!("{}/api/v1/apps/{id}/log-ticket", manager.web()));
        let reply =
            request.header("Authorization", format!("Bearer {}", token.to_text())).send_empty().unwrap();
        let reply: Value = serde_json::from_reader(reply.into_body().into_reader()).unwrap();
        Token::from_text(reply["ticket"].as_str().unwrap()).unwrap()
    };
    let ticket = ticket_of(&token);
    let logs = format!("{}/ws/v1/node/containers/{container}/logs/stdout", node.web());
    wait_until("the output", || get(&logs, &ticket).body_mut().read_to_string().unwrap().contains("private"));
    assert_eq!(get(&logs, &token).status(), 200);
    assert_eq!(get(&logs, &ticket_of(&issue(cluster, "bob", HOUR_MS))).status(), 403);

    for path in [&format!("/api/v1/apps/{}/logs", other.id), "/ws/v1/node/apps", "/metrics"] {
        assert_eq!(get(&format!("{}{path}", node.web()), &ticket).status(), 403, "{path}");
    }
    assert_eq!(get(&format!("{}/ws/v1/cluster/apps", manager.web()), &ticket).status(), 401);
    assert_eq!(
        refusal(call_as(cluster, &ticket, &GetApplications::default())),
        Some(RefusalKind::AccessControl)
    );
    assert_eq!(
        call_as(cluster, &ticket, &FilterViewable { applications: vec![id, other.id] }).unwrap(),
        [id]
    );
    let relabelled = Token { identifier: token.identifier.clone(), ..ticket.clone() };
    assert_eq!(get(&logs, &relabelled).status(), 401);

    cluster.call(&CancelToken { token });
    assert_eq!(get(&logs, &ticket).status(), 401);
}

#[test]
fn the_command_and_the_console_show_a_node_only_a_ticket() {
    let cluster = &secure().start();
    let manager = cluster.leader();
    let node = cluster.nodes().remove(0);
    let id = cluster.submit(&["--", "echo", "hello"]);
    cluster.heddle(&["app", "wait", &id]).succeeded();
    assert_eq!(cluster.heddle(&["app", "logs", &id, "--raw"]).succeeded(), "hello\n");

    // A mock takes the place of the node's web server, and notes what each request shows.
    kill(node.pid);
    let listener = TcpListener::bind(node.web().trim_start_matches("http://")).unwrap();
    let (sender, shown) = mpsc::channel();
    let mock = std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten().take(2) {
            let lines = BufReader::new(&socket).lines().map_while(Result::ok);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let bearer = head.iter().find_map(|line| Some(line.split_once("Bearer ")?.1.to_owned()));
            socket
                .write_all(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
                .unwrap();
            sender.send(bearer).unwrap();
        }
    });
    let container = format!("{}_01_000001", id.replace("application", "container"));
    get(&format!("{}/console/log/{container}?node={}", manager.web(), node.id), &admin_token(cluster));
    let _reader = cluster.spawn(&["app", "logs", &id]);
    for caller in ["the console", "the command"] {
        let token = Token::from_text(&shown.recv_timeout(PATIENCE).unwrap().unwrap()).unwrap();
        assert_eq!(LogClaim::read(&token.identifier).unwrap().application.to_string(), id, "{caller}");
        assert_ne!(token.password, admin_token(cluster).password, "{caller}");
    }
    mock.join().unwrap();
}
