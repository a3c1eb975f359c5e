//! What `heddle run --file` and `--env` give a task, and what they refuse at once.

use std::fs::File;
use std::os::unix::fs::symlink;
use std::time::{Duration, UNIX_EPOCH};

use crate::harness::{Cluster, assert_contains};

#[test]
fn sent_files_keep_their_times_and_bring_the_files_that_they_link_to() {
    let cluster = Cluster::builder().start();
    let single = cluster.write("sent/single", "");
    for path in
        [&single, &cluster.write("sent/kit/lib/own", "own "), &cluster.write("sent/common/data", "data ")]
    {
        File::open(path).unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(1_234_567_890)).unwrap();
    }
    symlink("../common/data", cluster.path("sent/kit/outer")).unwrap();
    symlink("../common", cluster.path("sent/kit/all")).unwrap();
    symlink("lib/own", cluster.path("sent/kit/inner")).unwrap();
    let script = "stat -L -c %Y single kit/lib/own kit/outer; cat kit/inner kit/outer kit/all/data; readlink kit/inner";
    let kit = cluster.path("sent/kit");
    let outcome = cluster.heddle(&["run", "--file", &single, "--file", &kit, "--", "sh", "-c", script]);
    assert_eq!(outcome.succeeded(), "1234567890\n".repeat(3) + "own data data lib/own\n");

    let tokens = cluster.write("sent/container_tokens", "");
    let dos = cluster.write("sent/kit/run", "#!/usr/bin/env bash\r\ntrue\r\n");
    for (arguments, cause) in [
        (["--file", &tokens, "--", "true"], "a task's tokens"),
        (["--shared-file", &tokens, "--", "true"], "a task's tokens"),
        (["--file", &dos, "--", "./run"], "DOS line ends"),
        (["--file", &kit, "--", "kit/run"], "DOS line ends"),
    ] {
        assert_contains(cluster.heddle(&[&["run"], &arguments[..]].concat()).failed(), &[cause]);
    }
    assert_eq!(cluster.json(&["app", "list", "--state", "failed"]), serde_json::json!([]));
}

#[test]
fn a_variable_that_the_node_would_replace_is_named() {
    let cluster = Cluster::builder().start();
    let outcome = cluster.heddle(&["run", "--env", "CONTAINER_ID=mine", "--", "printenv", "CONTAINER_ID"]);
    assert!(outcome.succeeded().starts_with("container_"));
    assert_contains(&outcome.stderr, &["nodes set CONTAINER_ID themselves"]);
}
