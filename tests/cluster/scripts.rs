//! What scripts and shells use: short ids, waiting for several jobs, tags, priorities and completion.

use serde_json::json;

use crate::harness::{Cluster, HEDDLE, Outcome, assert_contains};

fn number(id: &str) -> &str {
    id.rsplit('_').next().unwrap().trim_start_matches('0')
}

#[test]
fn a_script_waits_for_several_jobs_by_their_short_ids() {
    let cluster = Cluster::builder().secure().start();
    let gate = cluster.gate("go");
    let good = cluster.submit(&["--tag", "night", "--tag", "b", "--priority", "7", "--", "sh", "-c", &gate]);
    let bad = cluster.submit(&["--", "sh", "-c", "exit 3"]);
    let shown = cluster.json(&["app", "show", number(&good)]);
    assert_eq!(
        [&shown["id"], &shown["tags"], &shown["priority"]],
        [&json!(good), &json!(["b", "night"]), &json!(7)]
    );
    assert_contains(cluster.heddle(&["app", "wait", number(&good), "999999"]).failed(), &["_999999"]);
    let late = cluster.heddle(&["app", "wait", &bad, number(&good), "--timeout", "100ms"]);
    assert_contains(late.failed(), &[&format!("{good} is still")]);

    cluster.write("go", "");
    let both = cluster.heddle(&["app", "wait", number(&good), number(&bad), "--conf", &cluster.conf()]);
    assert_contains(both.failed(), &[&format!("{bad} did not succeed")]);
    assert_eq!(both.stdout, format!("{good} SUCCEEDED\n{bad} FAILED\n"));
    assert_eq!(cluster.json(&["app", "wait", &good, &good])[1]["id"], json!(good));
}

#[test]
fn bash_completes_the_ids_and_queues_of_the_cluster() {
    let cluster = Cluster::builder().start();
    let ended = cluster.submit(&["--", "true"]);
    cluster.heddle(&["app", "wait", &ended]).succeeded();
    let live = cluster.submit(&["--", "sleep", "600"]);
    cluster.write("heddle.bash", cluster.heddle(&["completions", "bash"]).succeeded());
    let script = r#"source heddle.bash; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
                    _heddle "$1" "${@: -1}" "${@: -2:1}"; echo -n "${COMPREPLY[@]}""#;
    for (words, expected) in [
        (&["app", "kill", ""][..], live.clone()),
        (&["app", "logs", "-f", "app"], format!("{live} {ended}")),
        (&["app", "move", "1", "de"], "default".to_owned()),
        (&["run", "-n", "3", "--queue", "=", "root.d"], "root.default".to_owned()),
        (&["app", "list", "--queue", "a,de"], "a,default".to_owned()),
        (&["app", "kill", "--rea"], "--reason".to_owned()),
    ] {
        let mut bash = cluster.program("bash");
        assert_eq!(Outcome::of(bash.args(["-c", script, "-", HEDDLE]).args(words)).succeeded(), expected);
    }
}

#[test]
fn json_is_all_of_standard_output_and_quiet_leaves_only_the_tasks_output() {
    let cluster = Cluster::builder().start();
    let run =
        |flags: &[&str], script| cluster.heddle(&[&["run"], flags, &["--", "sh", "-c", script]].concat());
    let quiet = run(&["--quiet"], "echo out; echo err >&2; touch file");
    assert_eq!((quiet.succeeded(), quiet.stderr.as_str()), ("out\n", "err\n"));
    assert_contains(run(&["-q"], "exit 3").failed(), &["error: ", "failed"]);

    let failed = run(&["--json", "--name", "trial"], "echo out; echo 7 > file; exit 3");
    assert_contains(failed.failed(), &["out\n"]);
    let report = failed.json();
    assert_eq!([&report["final_status"], &report["results"]], ["FAILED", "trial"]);
    assert_eq!(cluster.read("trial/0/file"), "7\n");

    let detached = run(&["--json", "--detach"], "true").json();
    let id = detached["id"].as_str().unwrap();
    cluster.heddle(&["app", "wait", id]).succeeded();
    assert_eq!(cluster.json(&["app", "rerun", id, "--failed"]), json!(null));
    let again = cluster.json(&["app", "rerun", id]);
    assert!(
        again["id"] != id && again["final_status"] == "SUCCEEDED" && again["results"].is_null(),
        "{again}"
    );
}
