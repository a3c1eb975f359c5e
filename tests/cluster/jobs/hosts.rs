//! Jobs that need nothing from the submitting host, and that only the right people control.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::fs::symlink;

use am_client::Launch;
use job::Spec;
use model::calls::{GetApplicationReport, GetNewApplication, SubmitApplication};
use model::records::{LocalResource, LocalResourceKind};
use serde_json::{Value, json};

use super::task_when;
use crate::harness::{Cluster, HEDDLE, Outcome, assert_contains, kill, wait_until};

#[test]
fn uploaded_files_outlive_their_source_and_the_leader_and_go_with_their_job() {
    let cluster = Cluster::builder().managers(3).set("heddle.rm.uploads.user-mb", 4).start();
    let data: String = (0..400_000).map(|line| format!("{line}\n")).collect();
    let large = cluster.write("sent/large", &data);
    let copy = cluster.write("copy", &data);
    let empty = cluster.write("sent/empty", "");
    let tool = cluster.write("sent/kit/bin/a tool", "#!/bin/sh\necho ran");
    symlink("bin/a tool", cluster.path("sent/kit/link")).unwrap();
    let script =
        format!("cmp large {copy} && test -f empty -a ! -s empty && kit/link && {}", cluster.gate("go"));

    kill(cluster.nodes()[0].pid);
    let kit = tool.strip_suffix("bin/a tool").unwrap();
    let id = cluster.submit(&["--file", &empty, "--file", &large, "--file", kit, "--", "sh", "-c", &script]);
    fs::remove_dir_all(cluster.path("sent")).unwrap();
    cluster.kill_leader();
    cluster.leader();
    cluster.up();
    wait_until("the task's output", || {
        cluster.heddle(&["app", "logs", &id, "--task", "0", "--raw"]).stdout == "ran\n"
    });

    // The same place means nothing to another application.
    let mut spec = Spec::new(Launch::exact(["cat", "taken"]));
    spec.add_resource("taken", LocalResource::uploaded(0, 10, "large", LocalResourceKind::File)).unwrap();
    let other = cluster.call(&GetNewApplication {}).id;
    cluster.call(&SubmitApplication { submission: spec.submission(other, "other").unwrap() });
    cluster.heddle(&["app", "wait", &other.to_string()]).failed();
    assert_contains(
        cluster.application(other)["diagnostics"].as_str().unwrap(),
        &["has uploaded no such file"],
    );

    let is_accepted = |file: &str| cluster.heddle(&["run", "--file", file, "--", "true"]).code == 0;
    assert_contains(
        cluster.heddle(&["run", "--file", &copy, "--", "true"]).failed(),
        &["No room for an upload of 3 MiB", "heddle.rm.uploads.user-mb", "hold 3 MiB", "--shared-file"],
    );
    cluster.write("go", "");
    cluster.heddle(&["app", "wait", &id]).succeeded();
    wait_until("its files to be dropped", || is_accepted(&copy));
    let refused = cluster.heddle(&["run", "--queue", "absent", "--file", &copy, "--", "true"]);
    assert_contains(refused.failed(), &["absent"]);
    wait_until("a refused job's files to be dropped", || is_accepted(&copy));
    let shared = cluster.heddle(&["run", "--shared-file", &copy, "--", "tail", "-n1", "copy"]);
    assert_eq!(shared.succeeded(), "399999\n");
}

#[test]
fn a_jobs_master_obeys_only_those_who_may_modify_the_job() {
    let cluster = Cluster::builder()
        .set("yarn.acl.enable", true)
        .set("yarn.admin.acl", "boss")
        .queues(&[("root.acl_administer_queue", "boss")])
        .start();
    let id = cluster.submit(&["--", "sleep", "600"]);
    task_when(&cluster, &id, 0, |task| task["state"] == "RUNNING");
    let list_as =
        |user| Outcome::of(cluster.program(HEDDLE).args(["task", "list", &id]).env("HADOOP_USER_NAME", user));
    assert_contains(list_as("boss").succeeded(), &["RUNNING"]);
    assert_contains(list_as("eve").failed(), &["may not"]);

    let report = cluster.call(&GetApplicationReport { id: id.parse().unwrap() });
    let connect = || {
        let mut stream = BufReader::new(TcpStream::connect((&*report.host, report.rpc_port as u16)).unwrap());
        (read_json(&mut stream)["challenge"].clone(), stream)
    };
    let web = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
    let permit = |user: &str, challenge: &Value, order: &str| {
        let url = format!("{}/api/v1/apps/{id}/permit?user.name={user}", cluster.leader().web());
        let body = json!({"challenge": challenge, "order": order}).to_string();
        let mut reply = web.post(url).content_type("application/json").send(body).unwrap();
        (reply.status().as_u16(), read_json(&mut BufReader::new(reply.body_mut().as_reader())))
    };
    let give = |mut stream: BufReader<TcpStream>, order: &str, permit: &Value| {
        writeln!(stream.get_mut(), "{}", json!({"order": order, "permit": permit})).unwrap();
        read_json(&mut stream)
    };
    let list = r#""List""#;
    let demote = r#"{"Change":[0,"Demote"]}"#;
    let (challenge, stream) = connect();
    assert_eq!(permit("eve", &challenge, list).0, 403);
    let (_, granted) = permit("boss", &challenge, list);
    assert_eq!(give(stream, list, &granted)["Ok"]["tasks"], 1);
    let (challenge, stream) = connect();
    for answer in [
        give(stream, demote, &permit("boss", &challenge, list).1),
        give(connect().1, list, &granted),
        give(connect().1, demote, &json!("")),
    ] {
        assert_contains(answer["Err"].as_str().unwrap(), &["no resource manager has permitted it"]);
    }

    let _silent: Vec<_> = (0..100).map(|_| connect()).collect();
    assert_eq!(cluster.json(&["task", "list", &id])[0]["execution_type"], "GUARANTEED");
}

fn read_json(stream: &mut impl BufRead) -> Value {
    serde_json::from_str(&stream.lines().next().unwrap().unwrap()).unwrap()
}
