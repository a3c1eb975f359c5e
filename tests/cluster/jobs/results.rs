//! The files that tasks leave: what is kept, where it goes, and what is said when some is missing.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;

use super::newest;
use crate::harness::{
    Cluster, HEDDLE, Outcome, Sandbox, assert_contains, files_under, kill, restart_agent, signal, wait_until,
};

/// The paths of the files and links below a folder of the sandbox.
fn names(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    let root = sandbox.path(folder);
    let name = |path: &Path| path.strip_prefix(&root).unwrap().to_string_lossy().into_owned();
    files_under(root.as_ref()).iter().map(|path| name(path)).collect()
}

fn run(sandbox: &Sandbox, options: &[&str], script: &str) -> Outcome {
    sandbox.heddle(&[&["run"], options, &["--", "sh", "-ec", script]].concat())
}

#[test]
fn results_arrive_as_the_tasks_left_them() {
    let cluster = Cluster::builder().nodes(2).start();
    every_kind_of_file_is_kept_or_named(&cluster);
    a_default_folder_is_new_and_is_made_only_for_results(&cluster);
    only_the_last_run_counts_even_if_it_failed(&cluster);
    patterns_narrow_the_results_and_must_match(&cluster);
    files_of_others_in_the_folder_are_not_lost(&cluster);
    many_tasks_share_their_requests(&cluster);
    a_task_can_start_in_a_shared_folder(&cluster);
}

fn every_kind_of_file_is_kept_or_named(cluster: &Cluster) {
    cluster.write("sent.txt", "sent");
    cluster.write("edited.txt", "before");
    let deep = "d/".repeat(300);
    let script = format!(
        "echo $HEDDLE_TASK_INDEX > index; : > empty; echo x > \"$(printf 'caf\\351')\"; echo x > tmp/scratch; \
         mkdir -p {deep} hollow sub/tmp; echo deep > {deep}file; echo x > sub/tmp/kept; \
         echo true > tool; chmod 4755 tool; echo key > private; chmod 600 private; touch -d @1000000000 index; \
         ln index twin; ln -s index relative; ln -s $PWD/index sub/absolute; ln -s /etc/passwd outside; mkfifo pipe; cp -r sent.txt copied; \
         sed -i s/before/after/ edited.txt; truncate -s 5G sparse; echo end >> sparse"
    );
    let options = ["-n", "2", "--file", "sent.txt", "--file", "edited.txt", "--output-dir", "all/kinds"];
    let outcome = run(cluster, &options, &script);
    outcome.succeeded();
    assert_contains(
        &outcome.stderr,
        &["results of 2 tasks are in all/kinds", "pipe of task 1", "outside of task 0", "copied of task 0"],
    );
    let deep_file = format!("{deep}file");
    let expected = [
        "caf\u{fffd}",
        &deep_file,
        "edited.txt",
        "empty",
        "index",
        "private",
        "relative",
        "sparse",
        "sub/absolute",
        "sub/tmp/kept",
        "tool",
        "twin",
    ];
    assert_eq!(names(cluster, "all/kinds/1"), expected);
    assert_eq!(fs::read_dir(cluster.path("all/kinds")).unwrap().count(), 2);
    let read = |name: &str| cluster.read(&format!("all/kinds/1/{name}"));
    assert_eq!(["index", "twin", "relative", "sub/absolute"].map(read), ["1\n"; 4]);
    assert_eq!([read("edited.txt"), read(&deep_file)], ["after", "deep\n"]);
    let folder = Path::new(&cluster.path("all/kinds/1")).to_owned();
    assert!(folder.join(OsStr::from_bytes(b"caf\xe9")).is_file() && folder.join("hollow").is_dir());
    let about = |name: &str| folder.join(name).metadata().unwrap();
    assert_eq!([about("tool").mode() & 0o7700, about("private").mode() & 0o777], [0o700, 0o600]);
    assert_eq!(about("index").mtime(), 1_000_000_000);
    let mut end = [1; 5];
    fs::File::open(folder.join("sparse")).unwrap().read_exact_at(&mut end, (5 << 30) - 1).unwrap();
    assert_eq!((&end, about("sparse").len()), (b"\0end\n", (5 << 30) + 4));
    assert_eq!(cluster.heddle(&["app", "logs", &newest(cluster), "--task", "0"]).succeeded(), "");
}

fn a_default_folder_is_new_and_is_made_only_for_results(cluster: &Cluster) {
    let name = ["--name", "../my sweep"];
    run(cluster, &name, "mkdir nothing; echo x > tmp/x").succeeded();
    run(cluster, &["--output-dir", "unused"], "mkfifo pipe").succeeded();
    assert!(["my-sweep", "unused"].iter().all(|folder| !Path::new(&cluster.path(folder)).exists()));
    for text in ["first", "second"] {
        run(cluster, &name, &format!("printf {text} > out")).succeeded();
    }
    assert_eq!([cluster.read("my-sweep/0/out"), cluster.read("my-sweep-2/0/out")], ["first", "second"]);
}

fn only_the_last_run_counts_even_if_it_failed(cluster: &Cluster) {
    // Task 0 succeeds at its second run, task 1 never does, and the second run of task 2 leaves nothing.
    let script = format!(
        "i=$HEDDLE_TASK_INDEX; if mkdir {}$i; then touch first; exit 1; fi; [ $i = 2 ] || touch second; [ $i != 1 ]",
        cluster.path("ran")
    );
    run(cluster, &["-n", "3", "--retries", "1", "--output-dir", "retried"], &script).failed();
    cluster.heddle(&["app", "fetch", &newest(cluster), "retried-again"]).succeeded();
    for folder in ["retried", "retried-again"] {
        assert_eq!(names(cluster, folder), ["0/second", "1/second"]);
    }
    let one = cluster.json(&["app", "fetch", &newest(cluster), "one", "--task", "1"]);
    assert_eq!(
        (names(cluster, "one"), one["tasks"].to_string()),
        (vec!["1/second".to_owned()], "[1]".to_owned())
    );
    assert_contains(
        cluster.heddle(&["app", "fetch", &newest(cluster), "one", "--task", "7"]).failed(),
        &["task 7"],
    );
}

fn patterns_narrow_the_results_and_must_match(cluster: &Cluster) {
    let script = "mkdir -p plots/a; touch a.csv b.log plots/a/c.png; ln -s /etc/passwd link; env | grep -c TASK_FILES || true";
    let options = ["--output", "*.csv", "--output", "plots/", "--name", "narrow"];
    assert_eq!(run(cluster, &options, script).succeeded(), "0\n");
    assert_eq!(names(cluster, "narrow"), ["0/a.csv", "0/plots/a/c.png"]);
    let options = ["--output", "*.log", "--output", "*.pt", "--output", "link", "--name", "typo"];
    assert_contains(
        run(cluster, &options, script).failed(),
        &["'*.pt' matches", "link of task 0 was not kept"],
    );
    assert_eq!(names(cluster, "typo"), ["0/b.log"]);
    for options in
        [&["--output", "../x"][..], &["--output", "x", "--chdir", "."], &["--output-dir", "x", "--detach"]]
    {
        assert_eq!(run(cluster, options, "true").code, 2, "{options:?}");
    }
    assert_contains(
        run(cluster, &["--output-dir", "sent.txt/x"], "true").failed(),
        &["sent.txt is not a folder"],
    );
}

fn files_of_others_in_the_folder_are_not_lost(cluster: &Cluster) {
    cluster.write("shared/0/out", "mine");
    cluster.write("shared/0/notes", "notes");
    let outcome = run(cluster, &["--output-dir", "shared"], "printf new > out");
    outcome.succeeded();
    assert_contains(&outcome.stderr, &["moved to shared/.heddle-replaced/1"]);
    let read = |name: &str| cluster.read(&format!("shared/{name}"));
    assert_eq!(["0/out", "0/notes", ".heddle-replaced/1/0/out"].map(read), ["new", "notes", "mine"]);
}

fn many_tasks_share_their_requests(cluster: &Cluster) {
    let id = cluster.submit(&["-n", "1100", "--", "sh", "-c", "echo $HEDDLE_TASK_INDEX > out"]);
    cluster.heddle(&["app", "wait", &id]).succeeded();
    for _ in 0..2 {
        assert_contains(cluster.heddle(&["app", "fetch", &id, "many"]).succeeded(), &["1100 tasks"]);
        assert!((0..1100).all(|task| cluster.read(&format!("many/{task}/out")) == format!("{task}\n")));
        assert_eq!(names(cluster, "many").len(), 1100);
        fs::remove_file(cluster.path("many/7/out")).unwrap();
    }
}

fn a_task_can_start_in_a_shared_folder(cluster: &Cluster) {
    cluster.write("project/input", "input ");
    let options = ["--chdir", "project", "--file", "sent.txt", "--name", "elsewhere"];
    let outcome = run(cluster, &options, "cat input $HEDDLE_WORK_DIR/sent.txt > output; printenv PWD");
    assert_eq!(outcome.succeeded().trim(), cluster.path("project"));
    assert_eq!(cluster.read("project/output"), "input sent");
    assert!(!Path::new(&cluster.path("elsewhere")).exists());
    assert_contains(
        run(cluster, &["--chdir", "absent"], "true").failed(),
        &["cannot enter", "absent", "--chdir"],
    );
}

#[test]
fn a_temporary_cluster_hands_over_the_results_of_an_interrupted_job() {
    let sandbox = Sandbox::default();
    let script = "trap 'echo saved > checkpoint; exit 1' TERM; echo started; sleep 1000 & wait";
    let job = sandbox.spawn(&["run", "--name", "train", "--", "sh", "-c", script]);
    wait_until("the task's output", || job.stdout() == "started\n");
    signal(job.pid(), Signal::INT);
    assert_contains(job.finish().failed(), &["interrupted", "are in train"]);
    assert_eq!(sandbox.read("train/0/checkpoint"), "saved\n");
}

#[test]
fn results_outlast_an_agent_and_a_missing_one_is_named() {
    let cluster = Cluster::builder().set("yarn.nm.liveness-monitor.expiry-interval-ms", 3000).start();
    let script = format!(
        "echo $HEDDLE_TASK_INDEX > out; echo began; [ $HEDDLE_TASK_INDEX = 0 ] || {}; touch {}$HEDDLE_TASK_INDEX",
        cluster.gate("go"),
        cluster.path("ended")
    );
    let job = cluster.spawn(&["run", "-n", "2", "--output-dir", "out", "--", "sh", "-c", &script]);
    wait_until("the first result", || {
        cluster.read("out/0/out") == "0\n" && job.stdout().lines().count() == 2
    });
    let id = newest(&cluster);
    assert_contains(&cluster.heddle(&["app", "fetch", &id, "early"]).stderr, &["has not ended"]);
    assert_eq!(names(&cluster, "early"), ["0/out"]);
    kill(cluster.nodes()[0].pid);
    cluster.write("go", "");
    wait_until("the last task's end", || Path::new(&cluster.path("ended1")).exists());
    cluster.up();
    job.finish().succeeded();
    assert_eq!(cluster.read("out/1/out"), "1\n");

    let mut archives = files_under(cluster.dir.as_ref());
    archives.retain(|path| path.extension() == Some(OsStr::new("results")));
    fs::write(&archives[1], "\0\0\0\x01 something else").unwrap();
    let failure = cluster.heddle(&["app", "fetch", &id, "damaged"]);
    assert_contains(failure.failed(), &["task 1", "damaged"]);
    assert_eq!(names(&cluster, "damaged"), ["0/out"]);

    // As after a power cut, the index of the logs lacks its last lines.
    let index = archives[1].with_file_name("containers.jsonl");
    let last = archives[1].file_stem().unwrap().to_str().unwrap();
    let lines = fs::read_to_string(&index).unwrap();
    fs::write(&index, &lines[..lines.rfind(&format!("{{\"results\":{{\"container\":\"{last}")).unwrap()])
        .unwrap();
    assert_contains(cluster.heddle(&["app", "fetch", &id, "cut"]).failed(), &["task 1", "no record"]);

    let node = cluster.nodes().remove(0);
    kill(node.pid);
    assert_contains(
        cluster.heddle(&["app", "fetch", &id, "lost"]).failed(),
        &[&node.id, "tasks 0-1", "LOST", "tries again"],
    );
}

#[test]
fn a_lost_node_does_not_matter_once_its_tasks_have_run_elsewhere() {
    let builder = Cluster::builder().nodes(2).node_size(1024, 4);
    let cluster = builder.set("yarn.nm.liveness-monitor.expiry-interval-ms", 3000).start();
    let script =
        format!("echo $NM_PORT > port; echo $NM_PORT >> {}; {}", cluster.path("ports"), cluster.gate("go"));
    let id = cluster.submit(&["-n", "2", "--memory", "640m", "--", "sh", "-c", &script]);
    wait_until("a task on each node", || cluster.read("ports").lines().count() == 2);
    let [lost, other] = <[_; 2]>::try_from(cluster.nodes()).unwrap();
    kill(lost.pid);
    cluster.write("go", "");
    cluster.heddle(&["app", "wait", &id]).succeeded();
    cluster.heddle(&["app", "fetch", &id, "out"]).succeeded();
    for task in 0..2 {
        let port = cluster.read(&format!("out/{task}/port"));
        assert!(other.id.ends_with(&format!(":{}", port.trim())), "{port}");
    }
}

#[test]
fn a_full_disk_costs_only_the_files_that_do_not_fit() {
    if !Command::new("unshare").args(["-m", "true"]).output().is_ok_and(|it| it.status.success()) {
        return eprintln!("skipped: a small disk needs the right to mount");
    }
    let cluster = Cluster::builder().start();
    let disk = cluster.path("disk");
    fs::create_dir(&disk).unwrap();
    let mount = |size: &str| format!("mount -t tmpfs -o size={size} tmpfs '{disk}' && exec \"$@\"");
    let settings = [
        format!("yarn.nodemanager.log-dirs={disk}"),
        "yarn.nodemanager.disk-health-checker.min-free-space-per-disk-mb=0".to_owned(),
    ];
    let _agent = restart_agent(&cluster, &["unshare", "-m", "sh", "-c", &mount("24m"), "sh"], &settings);

    let script = "yes | head -c 30000000 > huge; yes | head -c 9000000 > large; echo x > small";
    let outcome = run(&cluster, &["--name", "full"], script);
    outcome.succeeded();
    assert_contains(&outcome.stderr, &["huge of task 0 was not kept", "No space left"]);
    assert_eq!(names(&cluster, "full"), ["0/large", "0/small"]);
    assert!(cluster.read("full/0/large") == "y\n".repeat(4_500_000));

    let fetch = ["-m", "sh", "-c", &mount("1m"), "sh", HEDDLE, "app", "fetch", &newest(&cluster), &disk];
    assert_contains(
        Outcome::of(cluster.program("unshare").args(fetch)).failed(),
        &["task 0", "No space left"],
    );
    cluster.down();
}

#[test]
fn a_limit_on_the_archive_costs_only_its_last_files() {
    let cluster = Cluster::builder().start();
    // A keeper inherits the limit, which acts as a quota does.
    let limited = ["sh", "-c", "trap '' XFSZ; exec prlimit --fsize=400000 \"$@\"", "sh"];
    let _agent = restart_agent(&cluster, &limited, &[]);
    let outcome =
        run(&cluster, &["--output-dir", "out"], "for i in $(seq 100); do yes | head -c 10000 > $i; done");
    let lost = outcome.failed().matches("was not kept").count();
    let kept = names(&cluster, "out");
    assert!(kept.len() > 30 && kept.len() + lost == 100, "{outcome}");
    assert!(kept.iter().all(|name| cluster.read(&format!("out/{name}")).len() == 10_000));
    cluster.down();
}

#[test]
fn an_evicted_task_gives_up_large_results() {
    let cluster = Cluster::builder().node_size(1024, 4).start();
    let script =
        format!("trap '' TERM; yes | head -c 5000000 > large; touch {}; sleep 1000", cluster.path("ready"));
    let id = cluster.submit(&["--opportunistic", "--memory", "512m", "--", "sh", "-c", &script]);
    wait_until("the large file", || Path::new(&cluster.path("ready")).exists());
    wait_until("the demotion", || cluster.heddle(&["task", "demote", &id, "0"]).code == 0);
    cluster.submit(&["--memory", "768m", "--", "sleep", "1000"]);
    wait_until("the eviction", || {
        cluster.heddle(&["app", "logs", &id, "--am"]).stdout.contains("lost its container")
    });
    assert!(
        files_under(cluster.dir.as_ref()).iter().all(|path| path.extension() != Some(OsStr::new("results")))
    );
}

#[test]
fn a_temporary_cluster_is_kept_if_its_results_cannot_be_written() {
    let sandbox = Sandbox::default();
    // The task puts a file where its results should go.
    let outcome = run(
        &sandbox,
        &["--output-dir", "out"],
        &format!("printf kept > result; touch {}", sandbox.path("out")),
    );
    let after = |start: &str| outcome.failed().split(start).nth(1).unwrap().split([' ', '`']).next().unwrap();
    let (id, folder) = (after("heddle app fetch "), after("heddle up --dir "));
    sandbox.heddle(&["up", "--dir", folder]).succeeded();
    let fetch = sandbox.heddle(&["app", "fetch", id, "later", "--conf", &format!("{folder}/conf")]);
    sandbox.heddle(&["down", "--dir", folder]).succeeded();
    fetch.succeeded();
    assert_eq!(sandbox.read("later/0/result"), "kept");
}

#[test]
#[ignore = "slow; tests/slow runs it"]
fn a_large_file_and_very_many_small_ones_arrive_through_a_killed_fetch() {
    let cluster = Cluster::builder().start();
    let script = "seq 300000000 > large; cksum large; mkdir many; cd many; seq 100000 | xargs touch";
    let id = cluster.submit(&["--", "sh", "-ec", script]);
    cluster.spawn(&["app", "wait", &id]).finish_within(std::time::Duration::from_secs(600)).succeeded();
    let fetch = cluster.spawn(&["app", "fetch", &id, "out"]);
    let has_checkpoint = || fs::read_dir(cluster.path("out")).is_ok_and(|entries| entries.count() == 2);
    wait_until("a part to arrive", has_checkpoint);
    kill(fetch.pid());
    cluster
        .spawn(&["app", "fetch", &id, "out"])
        .finish_within(std::time::Duration::from_secs(600))
        .succeeded();
    assert_eq!(names(&cluster, "out").len(), 100_001);
    let checksum = Outcome::of(cluster.program("cksum").arg("large").current_dir(cluster.path("out/0")));
    assert_eq!(checksum.succeeded(), cluster.heddle(&["app", "logs", &id, "--raw"]).succeeded());
}
