//! The history: ended applications, their tasks and their usage, through every way in which managers lose them.

mod tasks;
mod usage;

use std::fs;

use serde_json::Value;

use crate::harness::{Builder, Cluster, HEDDLE, Outcome, assert_contains, kill, wait_until};
use crate::rest::Web;

/// Managers that remember one ended application, and that soon drop their log.
fn forgetful() -> Builder {
    Cluster::builder()
        .set("yarn.resourcemanager.max-completed-applications", 1)
        .set("heddle.rm.snapshot.after-entries", 10)
        .set("heddle.rm.snapshot.keep-entries", 1)
}

/// Runs a job of two tasks, of which the second fails.
fn run_job(cluster: &Cluster) -> String {
    let id = cluster.submit(&[
        "-n",
        "2",
        "--",
        "sh",
        "-c",
        "echo line $HEDDLE_TASK_INDEX; exit $HEDDLE_TASK_INDEX",
    ]);
    cluster.heddle(&["app", "wait", &id]).failed();
    wait_until("its AM to exit", || cluster.queue_use("default").vcores == 0);
    id
}

fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

/// What the leader says about the ended jobs, apart from its own address.
#[track_caller]
fn everything(cluster: &Cluster) -> Vec<Value> {
    let list = cluster.heddle(&["app", "list", "--json"]);
    assert_eq!(list.stderr, "");
    let ids = column(&list.json(), "id");
    let mut all = vec![ids.clone(), cluster.json(&["usage"])];
    for id in ids.as_array().unwrap().iter().map(|id| id.as_str().unwrap()) {
        all.push(cluster.application(id)["diagnostics"].clone());
        all.push(cluster.json(&["app", "history", id]));
        all.push(cluster.json(&["task", "list", id]));
    }
    all
}

fn lead(cluster: &Cluster, id: &str) {
    wait_until("the hand-over", || {
        cluster.heddle(&["member", "lead", id]).code == 0 && cluster.leader().id == id
    });
}

fn kill_manager(cluster: &Cluster, id: &str) {
    kill(cluster.managers().iter().find(|manager| manager.id == id).unwrap().pid);
}

#[test]
fn every_manager_has_the_same_history_after_lagging_a_lost_disk_and_a_restart_of_all() {
    let cluster = forgetful().secure().managers(3).start();
    let first = run_job(&cluster);
    kill_manager(&cluster, "rm3");
    let ids = vec![first.clone(), run_job(&cluster), run_job(&cluster), run_job(&cluster)];
    let expected = everything(&cluster);
    assert_eq!(expected[0], Value::from(ids));

    cluster.up();
    wait_until("rm3 to fill its gap", || cluster.log("rm3").contains("copied the history"));
    kill_manager(&cluster, "rm2");
    fs::remove_dir_all(format!("{}/managers/rm2", cluster.dir)).unwrap();
    cluster.up();
    wait_until("rm2 to copy it all", || cluster.log("rm2").contains("copied the history"));
    for manager in cluster.managers() {
        kill(manager.pid);
    }
    cluster.up();
    for id in ["rm1", "rm2", "rm3"] {
        lead(&cluster, id);
        assert_eq!(everything(&cluster), expected, "{id}");
    }
    let logs = cluster.heddle(&["app", "logs", &first, "--task", "1", "--raw"]);
    assert_eq!(logs.succeeded(), "line 1\n");
}

#[test]
fn a_backup_brings_the_history_to_every_manager_of_another_cluster() {
    let old = forgetful().start();
    for _ in 0..3 {
        run_job(&old);
    }
    let file = old.path("backup");
    old.heddle(&["backup", &file]).succeeded();
    let expected = everything(&old);
    let whole = fs::read(&file).unwrap();
    let cut = old.write("cut", &whole[..whole.len() - 20]);
    assert_contains(old.heddle(&["restore", "--force", &cut]).failed(), &["damaged or cut short"]);
    assert_eq!(everything(&old), expected);

    let new = forgetful().managers(3).start();
    run_job(&new);
    run_job(&new);
    new.heddle(&["restore", "--force", &file]).succeeded();
    assert_eq!(everything(&new), expected);
    new.kill_leader();
    assert_eq!(everything(&new), expected);
}

#[test]
fn a_forgotten_application_is_listed_and_shown_only_to_those_who_may_view_it() {
    let cluster = forgetful()
        .set("yarn.acl.enable", true)
        .set("yarn.admin.acl", "boss")
        .set("yarn.webapp.filter-entity-list-by-user", true)
        .queues(&[("root.acl_administer_queue", "warden")])
        .start();
    let ids = [(); 3].map(|()| run_job(&cluster));
    let run_as = |user, arguments: &[&str]| {
        Outcome::of(cluster.program(HEDDLE).args(arguments).arg("--json").env("HADOOP_USER_NAME", user))
    };
    for user in ["boss", "warden"] {
        assert_eq!(column(&run_as(user, &["app", "list"]).json(), "id"), Value::from(ids.to_vec()));
        assert_eq!(run_as(user, &["usage"]).json()[0]["applications"], 3);
    }
    for command in [&["app", "list"][..], &["usage"]] {
        assert_eq!(run_as("eve", command).json(), Value::Array(Vec::new()));
    }
    for command in [["app", "show"], ["app", "history"], ["app", "logs"], ["task", "list"]] {
        run_as("warden", &[command[0], command[1], &ids[0]]).succeeded();
        run_as("eve", &[command[0], command[1], &ids[0]]).failed();
    }

    let list = |filters: &[&str]| column(&cluster.json(&[&["app", "list"], filters].concat()), "id");
    assert_eq!(list(&["--limit", "2"]), Value::from(&ids[1..]));
    assert_eq!(list(&["--state", "failed", "--queue", "root", "--since", "1w"]), Value::from(ids.to_vec()));
    assert_eq!(list(&["--until", "2001-01-01"]), Value::Array(Vec::new()));
    let web = Web::at(cluster.leader().web().to_owned()).as_user("boss");
    let mut paged = Vec::new();
    let mut search = serde_json::json!({ "limit": 1 });
    loop {
        let page = web.send("POST", "/api/v1/apps/search", &search).json(200);
        paged.extend(page["applications"].as_array().unwrap().iter().map(|report| report["id"].clone()));
        search["after"] = page["next"].clone();
        if page["next"].is_null() {
            break;
        }
    }
    paged.reverse();
    assert_eq!(Value::from(paged), Value::from(ids.to_vec()));
    assert_eq!(web.get(&format!("/ws/v1/cluster/apps/{}", ids[0]))["app"]["finalStatus"], "FAILED");
    assert_contains(web.fetch(&format!("/console/app/{}", ids[0])).expect(200), &["Task 0", "Task 1"]);
    assert_contains(cluster.heddle(&["app", "kill", &ids[0]]).succeeded(), &["had already ended"]);
    let mut dependent = cluster.program(HEDDLE);
    dependent.args(["run", "--after", &ids[0], "--", "true"]).env("HADOOP_USER_NAME", "warden");
    assert_contains(Outcome::of(&mut dependent).failed(), &["did not run", "FAILED"]);
}

#[test]
fn a_query_that_reaches_past_what_is_kept_says_so_and_the_totals_stay() {
    let cluster = forgetful().set("heddle.rm.history.retain-seconds", 1).start();
    let [old, new] = [(); 2].map(|()| run_job(&cluster));
    wait_until("the expiry", || cluster.heddle(&["app", "show", &old]).code != 0);
    assert_contains(
        cluster.heddle(&["app", "show", &old]).failed(),
        &["The history has those that ended since"],
    );
    let list = cluster.heddle(&["app", "list", "--json"]);
    assert_eq!(column(&list.json(), "id"), Value::from(vec![new]));
    assert_contains(&list.stderr, &["no longer kept"]);
    let usage = cluster.json(&["usage"]);
    assert_eq!((&usage[0]["applications"], &usage[0]["failed_containers"]), (&2.into(), &2.into()));
}

#[test]
fn what_the_last_release_remembered_is_in_the_history() {
    let cluster = crate::upgrade::stored::cluster_of_format_1();
    let stored = column(&cluster.json(&["app", "list"]), "id");
    assert_contains(&cluster.heddle(&["app", "list"]).stderr, &["no longer kept"]);
    cluster.down();
    let site = format!("{}/yarn-site.xml", cluster.conf());
    let key =
        "<property><name>yarn.resourcemanager.max-completed-applications</name><value>0</value></property>";
    let text =
        fs::read_to_string(&site).unwrap().replace("</configuration>", &format!("{key}</configuration>"));
    fs::write(&site, text).unwrap();
    let _manager = cluster.spawn(&["rm", "--conf", &cluster.conf(), "--id", "rm1"]);
    let web = Web::at(cluster.leader().web().to_owned());
    for running in column(&cluster.json(&["app", "list", "--state", "running"]), "id").as_array().unwrap() {
        cluster.heddle(&["app", "kill", running.as_str().unwrap()]).succeeded();
    }
    let id = cluster.submit(&["--", "true"]);
    cluster.heddle(&["app", "kill", &id]).succeeded();
    assert!(web.get("/ws/v1/cluster/apps")["apps"]["app"].as_array().is_none_or(Vec::is_empty));
    let listed = column(&cluster.json(&["app", "list"]), "id");
    assert_eq!(listed.as_array().unwrap().len(), 7);
    assert!(stored.as_array().unwrap().iter().all(|id| listed.as_array().unwrap().contains(id)), "{listed}");
    assert_eq!(cluster.status()["format"], 1);
}
