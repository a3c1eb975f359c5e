//! What is uploaded to a shared folder, who may read it, and when it expires.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::sync::Arc;

use am_client::Launch;
use job::Spec;
use model::calls::{GetApplications, GetNewApplication, SubmitApplication};
use model::records::{LogAggregationContext, Submission};
use tempfile::TempDir;

use super::*;
use crate::harness::{HEDDLE, Java, assert_contains, kill};

#[test]
fn an_ended_jobs_logs_outlive_their_node_and_hadoop_prints_them() {
    let root = TempDir::new().unwrap();
    let logs = root.path().join("made/by/heddle");
    let cluster = aggregating(logs.display()).start();
    let id = submit(&cluster, "seq 100000; echo oops >&2; echo é > $LOG_DIRS/own.log");
    wait_for_status(&cluster, &id, "SUCCEEDED");
    let report = get_json(&format!("{}/ws/v1/cluster/apps/{id}", cluster.leader().web()));
    assert_eq!(report["app"]["logAggregationStatus"], "SUCCEEDED");
    assert_contains(cluster.heddle(&["app", "show", &id]).succeeded(), &["Log upload", "SUCCEEDED"]);

    let node = cluster.nodes().remove(0);
    let file =
        logs.join(format!("{}/bucket-logs-tfile/0001/{id}/{}", cluster.user(), node.id.replace(':', "_")));
    assert_eq!(files_of(&logs, &id), std::slice::from_ref(&file));
    let modes = [&*logs, file.parent().unwrap(), &file].map(|path| path.metadata().unwrap().mode() & 0o7777);
    assert_eq!(modes, [0o1777, 0o770, 0o640]);

    let before = cluster.heddle(&["app", "logs", &id]).succeeded().to_owned();
    wait_until("the removal of the local logs", || !has_local_logs(&cluster, &id));
    for is_dead in [false, true] {
        if is_dead {
            kill(node.pid);
        }
        assert!(cluster.heddle(&["app", "logs", &id, "-f"]).succeeded() == before);
        assert!(output(&cluster, &id).succeeded() == numbers(1..=100_000));
        assert!(in_console(&cluster, &id, &node.id)["text"].as_str().unwrap().ends_with("99999\n100000\n"));
    }

    let _turn = Java::take_turn();
    let printed = yarn_logs(&cluster, &["-applicationId", &id]);
    let container = format!("Container: {} on", first_task(&id));
    assert_contains(printed.succeeded(), &[&container, "AGGREGATED", "LogType:own.log", "oops\n"]);
    assert!(printed.succeeded().contains(&numbers(1..=100_000)));
}

fn submit_with(cluster: &Cluster, context: LogAggregationContext) -> String {
    let id = cluster.call(&GetNewApplication {}).id;
    let script = "echo public; echo secret > $LOG_DIRS/keys.log";
    let submission = Spec::new(Launch::exact(["sh", "-c", script])).submission(id, "patterns").unwrap();
    cluster.call(&SubmitApplication {
        submission: Submission { log_aggregation: Some(Arc::new(context)), ..submission },
    });
    id.to_string()
}

#[test]
fn what_patterns_and_policies_leave_out_stays_on_its_node() {
    let root = TempDir::new().unwrap();
    let cluster = aggregating(root.path().display()).start();
    let excluding =
        |exclude: &str| LogAggregationContext { exclude: exclude.to_owned(), ..Default::default() };
    let partial = submit_with(&cluster, excluding(r"^keys\."));
    let unreadable = submit_with(&cluster, excluding("(open"));
    let policy = "org.apache.hadoop.yarn.server.nodemanager.containermanager.logaggregation.AMOnlyLogAggregationPolicy";
    let master_only =
        submit_with(&cluster, LogAggregationContext { policy: policy.to_owned(), ..Default::default() });
    let uploaded = |id: &str| {
        wait_for_status(&cluster, id, "SUCCEEDED");
        let bytes = fs::read(&files_of(root.path(), id)[0]).unwrap();
        ["public\n", "secret\n"].map(|text| String::from_utf8_lossy(&bytes).contains(text))
    };
    assert_eq!([uploaded(&partial), uploaded(&master_only)], [[true, false], [false, false]]);
    let failed = wait_for_status(&cluster, &unreadable, "FAILED");
    assert_contains(failed["log_aggregation_diagnostics"].as_str().unwrap(), &["`(open`"]);

    // The sweep that removes a later job's logs leaves these.
    let whole = submit_with(&cluster, LogAggregationContext::default());
    assert_eq!(uploaded(&whole), [true, true]);
    wait_until("the removal of the local logs", || !has_local_logs(&cluster, &whole));
    for id in [&partial, &unreadable, &master_only] {
        assert_contains(cluster.heddle(&["app", "logs", id]).succeeded(), &["public", "secret"]);
    }

    kill(cluster.nodes()[0].pid);
    assert_eq!(output(&cluster, &partial).succeeded(), "public\n");
    assert_contains(cluster.heddle(&["app", "logs", &partial]).failed(), &["keys.log of task 0", "patterns"]);
    assert_contains(output(&cluster, &master_only).failed(), &["task 0", "policy"]);
}

#[test]
fn retention_outlasts_the_application_and_its_node_and_spares_what_is_not_this_clusters() {
    let root = TempDir::new().unwrap();
    let builder =
        aggregating(root.path().display()).set("yarn.resourcemanager.max-completed-applications", 1);
    let cluster = builder.set("yarn.log-aggregation.retain-seconds", 3600);
    let cluster = cluster.set("yarn.log-aggregation.retain-check-interval-seconds", 1).start();
    let [old, new] = [(); 2].map(|()| {
        let id = submit(&cluster, "echo line");
        wait_for_status(&cluster, &id, "SUCCEEDED");
        id
    });
    assert!(cluster.call(&GetApplications::default()).iter().all(|report| report.id.to_string() != old));
    kill(cluster.nodes()[0].pid);

    let file = files_of(root.path(), &old).remove(0);
    let folder = file.parent().unwrap();
    let foreign = folder.with_file_name("application_1500000000000_0001").join("yarn_8041");
    fs::create_dir(foreign.parent().unwrap()).unwrap();
    fs::copy(&file, &foreign).unwrap();
    for path in [&foreign, &file] {
        fs::File::open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    wait_until("the expiry", || cluster.log("rm1").contains("removed 1 files of aggregated logs"));
    assert_eq!([folder.exists(), foreign.exists()], [false, true]);
    assert_eq!(output(&cluster, &new).succeeded(), "line\n");
}

#[test]
fn logs_are_uploaded_as_their_user_and_shown_only_to_those_who_may_view_them() {
    let root = TempDir::new().unwrap();
    fs::set_permissions(root.path(), Permissions::from_mode(0o755)).unwrap();
    let logs = root.path().join("logs");
    let cluster = aggregating(logs.display()).secure().start();
    fs::set_permissions(cluster.path(""), Permissions::from_mode(0o755)).unwrap();
    let is_root = rustix::process::geteuid().is_root();
    let user = if is_root { "nobody".to_owned() } else { cluster.user() };
    for name in [&*user, "stranger"] {
        cluster.heddle(&["token", "create", "--user", name, "--out", &cluster.path(name)]).succeeded();
    }
    let run_as = |name: &str, arguments: &[&str]| {
        Outcome::of(
            cluster.program(HEDDLE).args(arguments).env("HADOOP_TOKEN_FILE_LOCATION", cluster.path(name)),
        )
    };
    let private = cluster.write("private", "only the agent may read this");
    fs::set_permissions(&private, Permissions::from_mode(0o600)).unwrap();
    if is_root {
        // A third user has made this user's folder.
        wait_until("the root folder", || logs.exists());
        fs::create_dir(logs.join(&user)).unwrap();
        fs::set_permissions(logs.join(&user), Permissions::from_mode(0o777)).unwrap();
        std::os::unix::fs::chown(logs.join(&user), Some(4242), None).unwrap();
    }
    let script = format!(
        "id -u; ln -s {private} $LOG_DIRS/link; mkfifo $LOG_DIRS/pipe; touch $LOG_DIRS/closed; chmod 0 $LOG_DIRS/closed"
    );
    let id = run_as(&user, &["run", "--detach", "--", "sh", "-c", &script]).succeeded().trim().to_owned();
    if is_root {
        let failing = wait_for_status(&cluster, &id, "RUNNING_WITH_FAILURE");
        assert_contains(
            failing["log_aggregation_diagnostics"].as_str().unwrap(),
            &["belongs to another user"],
        );
        fs::rename(logs.join(&user), root.path().join("taken")).unwrap();
    }
    wait_for_status(&cluster, &id, "SUCCEEDED");
    let node = cluster.nodes().remove(0);
    kill(node.pid);

    let file = files_of(&logs, &id).remove(0);
    assert!(!String::from_utf8_lossy(&fs::read(&file).unwrap()).contains("only the agent"));
    let printed = run_as(&user, &["app", "logs", &id, "--task", "0", "--raw"]);
    let [file, logs] = [file, logs].map(|path| path.metadata().unwrap());
    assert_eq!((printed.succeeded().trim(), file.gid()), (&*file.uid().to_string(), logs.gid()));
    assert_contains(run_as("stranger", &["app", "logs", &id]).failed(), &["does not have privilege"]);
}
