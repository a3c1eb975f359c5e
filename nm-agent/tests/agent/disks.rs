//! Folders that hang, fail or are emptied under a running agent.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use model::calls::LogFrame;
use model::link::Health;
use model::records::ExecutionType::{Guaranteed, Opportunistic};
use model::records::LocalResourceKind::File as Plain;
use model::records::{ApplicationId, ContainerPhase};
use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::{Pid, Signal, kill_process};

use crate::rig::{APPLICATION, Rig, assert_ended, eventually, local, shell, with};

const SHORT_TIMEOUT: (&str, &str) = ("heddle.nm.disk.timeout-ms", "1000");
const TWO_LOCAL: (&str, &str) =
    ("yarn.nodemanager.local-dirs", "${hadoop.tmp.dir}/one,${hadoop.tmp.dir}/two");
const TWO_LOGS: (&str, &str) = ("yarn.nodemanager.log-dirs", "${hadoop.tmp.dir}/logs,${hadoop.tmp.dir}/more");

/// A named pipe in a file's place. Whoever opens it hangs, as on a disk that has stalled, until this is dropped.
struct Stall(PathBuf);

impl Stall {
    fn at(path: PathBuf) -> Self {
        let pipe = path.with_file_name("pipe");
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
        fs::rename(pipe, &path).unwrap();
        Self(path)
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        let _both_ends = File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(&self.0);
        let _ = fs::remove_file(&self.0);
    }
}

fn index_in(rig: &Rig, logs: &str) -> PathBuf {
    rig.path(&format!("{logs}/{APPLICATION}/containers.jsonl"))
}

async fn health_becomes(rig: &Rig, check: impl Fn(&Health) -> bool) {
    eventually("the node's health", || check(&rig.leader().heard().health)).await;
}

async fn heartbeats_go_on(rig: &Rig) {
    let beats = rig.leader().heard().interval_beats;
    eventually("heartbeats", || rig.leader().heard().interval_beats > beats + 2).await;
}

fn remove(path: &Path) {
    assert!(Command::new("rm").arg("-rf").arg(path).status().unwrap().success());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_stalled_log_disk_or_state_disk_stops_only_new_containers() {
    for file in [&format!("logs/{APPLICATION}/containers.jsonl"), "state/managers.json"] {
        let mut rig =
            Rig::prepare(&[SHORT_TIMEOUT, ("yarn.nodemanager.disk-health-checker.interval-ms", "20")]).await;
        fs::create_dir(rig.path("state")).unwrap();
        fs::write(rig.path("state/managers.json"), "[]").unwrap();
        rig.start_agent().await;
        let ends = rig.launch(shell(&format!("echo $$; {}", rig.gate("go")))).await;
        let stopped = rig.launch(shell("echo $$; sleep 600")).await;
        rig.numbers(ends, 1).await;
        rig.numbers(stopped, 1).await;

        let stall = Stall::at(rig.path(file));
        let complaint = format!("{} has not answered", file.split('/').next().unwrap());
        let is_full = |health: &Health| matches!(health, Health::Full(why) if why.contains(&complaint));
        if file.starts_with("state") {
            health_becomes(&rig, is_full).await;
        }
        let refused = rig.run(shell(&format!("touch {}", rig.path("ran").display()))).await;
        assert_ended(&refused, -101, &[&complaint]);
        health_becomes(&rig, is_full).await;
        heartbeats_go_on(&rig).await;
        rig.open("go");
        rig.stop(stopped).await;
        assert_ended(&rig.completion(ends).await, 0, &[]);
        assert_ended(&rig.completion(stopped).await, -105, &[]);

        drop(stall);
        health_becomes(&rig, |health| *health == Health::Good).await;
        assert_ended(&rig.run(shell("true")).await, 0, &[]);
        assert!(!rig.path("ran").exists());
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn containers_move_to_the_disks_that_answer() {
    let rig = Rig::start(&[SHORT_TIMEOUT, TWO_LOCAL, TWO_LOGS]).await;
    fs::write(rig.path("data"), "data").unwrap();
    let context = with(shell("cat data; echo \" $LOCAL_DIRS\""), "data", local(&rig.path("data"), Plain));
    // The first container is meant for `two`, and the application's logs for `more`.
    let _stalls = [Stall::at(index_in(&rig, "more")), Stall::at(rig.path("two/public/conf/yarn-site.xml"))];
    for _ in 0..2 {
        let completion = rig.run(context.clone()).await;
        assert_ended(&completion, 0, &[]);
        assert_eq!(
            rig.output(completion.id),
            format!("data {}/apps/{APPLICATION}\n", rig.path("one").display())
        );
    }
    let mut frames = rig.log_stream("follow=false");
    let mut ends = 0;
    while let Some(frame) = frames.recv().await {
        ends += usize::from(matches!(frame, LogFrame::Ended { .. }));
    }
    assert_eq!(ends, 2);
    let names_both =
        |why: &str| why.contains("two has not answered") && why.contains("more has not answered");
    health_becomes(&rig, |health| matches!(health, Health::Degraded(why) if names_both(why))).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_agent_starts_without_its_bad_folders_and_its_health_script_and_takes_them_up_later() {
    let mut rig = Rig::prepare(&[
        SHORT_TIMEOUT,
        (
            "yarn.nodemanager.local-dirs",
            "${hadoop.tmp.dir}/one,${hadoop.tmp.dir}/two,${hadoop.tmp.dir}/three,${hadoop.tmp.dir}/four",
        ),
        TWO_LOGS,
        ("yarn.nodemanager.health-checker.script.path", "${hadoop.tmp.dir}/check"),
        ("yarn.nodemanager.health-checker.interval-ms", "50"),
    ])
    .await;
    for name in ["one", "more"] {
        fs::write(rig.path(name), "a file in the folder's place").unwrap();
    }
    fs::create_dir(rig.path("three")).unwrap();
    fs::write(rig.path("three/heddle-format"), "garbage").unwrap();
    let stall = Stall::at(rig.path("four/heddle-format"));
    rig.start_agent().await;
    let complaints = [
        "one cannot be written",
        "more cannot be written",
        "damaged",
        "four has not answered",
        "health script",
    ];
    health_becomes(&rig, |health| {
        matches!(health, Health::Degraded(why) if complaints.iter().all(|complaint| why.contains(complaint)))
    })
    .await;
    for _ in 0..2 {
        let id = rig.run(shell("test -f $HEDDLE_CONF_DIR/yarn-site.xml && pwd")).await.id;
        assert!(rig.output(id).contains("/two/apps/"));
    }

    drop(stall);
    for name in ["one", "more", "three/heddle-format"] {
        fs::remove_file(rig.path(name)).unwrap();
    }
    std::os::unix::fs::symlink("/bin/true", rig.path("check")).unwrap();
    health_becomes(&rig, |health| *health == Health::Good).await;

    remove(&rig.path("one/apps"));
    fs::write(rig.path("one/apps"), "a file in the folder's place").unwrap();
    health_becomes(&rig, |health| matches!(health, Health::Degraded(why) if why.contains("its folder apps")))
        .await;
    assert_ended(&rig.run(shell("true")).await, 0, &[]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn whatever_a_cleaner_removes_is_made_or_fetched_again() {
    for mut rig in [Rig::start(&[]).await, Rig::start_unprivileged(&[]).await] {
        fs::create_dir_all(rig.path("kit/lib")).unwrap();
        fs::write(rig.path("kit/lib/code"), "code").unwrap();
        let script = "test -f $HEDDLE_CONF_DIR/yarn-site.xml && cat kit/lib/code && touch kit/lib/compiled";
        let context = with(shell(script), "kit", local(&rig.path("kit"), Plain));
        let cached = || fs::read_dir(rig.path("local/cache")).unwrap().map(|entry| entry.unwrap().path());
        let assert_runs = async || {
            let completion = rig.run(context.clone()).await;
            assert_ended(&completion, 0, &[]);
            assert_eq!(rig.output(completion.id), "code");
        };
        assert_runs().await;
        let first: Vec<_> = cached().collect();
        assert_runs().await;
        assert_eq!(cached().collect::<Vec<_>>(), first, "a file that a container adds is no damage");

        remove(&first[0].join("kit/lib/code"));
        assert_runs().await;
        for folder in ["local/public", "local/apps", "local/cache", "logs", "local"] {
            // Until then a keeper may still be moving its work folder aside.
            let application = rig.path(&format!("local/apps/{APPLICATION}"));
            let is_spare = |entry: fs::DirEntry| entry.file_name().to_string_lossy().starts_with("spare");
            eventually("the clean-up", || fs::read_dir(&application).unwrap().flatten().all(is_spare)).await;
            remove(&rig.path(folder));
            assert_runs().await;
        }
        assert!(rig.path("local/heddle-format").exists());

        let ahead = rig.launch_as(&rig.grant(4096, Guaranteed), shell(&rig.gate("go"))).await;
        let queued = rig.launch_as(&rig.grant(256, Opportunistic), context.clone()).await;
        eventually("the container to be queued", || rig.leader().heard().queued == 1).await;
        remove(&rig.path("local/cache"));
        remove(&rig.path("state/journal"));
        eventually("a new journal", || rig.path("state/journal").exists()).await;
        rig.open("go");
        assert_ended(&rig.completion(ahead).await, 0, &[]);
        assert_ended(&rig.completion(queued).await, 0, &[]);

        rig.end_agent(Some(Signal::KILL)).await;
        rig.start_agent().await;
        assert_eq!(rig.status(ahead).await.unwrap().exit.0, 0);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn each_file_that_the_agent_replaces_is_synced_before_its_rename_and_its_folder_after() {
    let rig = Rig::prepare(&[]).await;
    let agent = rig.command();
    let mut strace = Command::new("strace");
    strace.args(["-ff", "-y", "-e", "trace=fsync,/^rename", "-o"]).arg(rig.path("trace"));
    strace
        .arg(agent.get_program())
        .args(agent.get_args())
        .stderr(File::create(rig.path("agent.log")).unwrap());
    let mut strace = strace.spawn().unwrap();
    eventually("the agent's hello", || !rig.leader().heard().hellos.is_empty()).await;
    let pid = rig.leader().heard().hellos[0].profile.pid;
    kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), Signal::TERM).unwrap();
    strace.wait().unwrap();

    let mut replaced = Vec::new();
    for file in fs::read_dir(&rig.folder).unwrap().flatten() {
        if !file.file_name().to_string_lossy().starts_with("trace.") {
            continue;
        }
        let text = fs::read_to_string(file.path()).unwrap();
        let calls: Vec<&str> = text.lines().filter(|line| !line.starts_with("---")).collect();
        for around in
            calls.windows(3).filter(|around| around[1].starts_with("rename") && around[1].contains(".new"))
        {
            let paths: Vec<&Path> = around[1].split('"').skip(1).step_by(2).map(Path::new).collect();
            let syncs = |call: &str, path: &Path| call.contains(&format!("<{}>", path.display()));
            assert!(syncs(around[0], paths[0]) && syncs(around[2], paths[1].parent().unwrap()), "{around:?}");
            replaced.push(paths[1].to_owned());
        }
    }
    assert!(
        ["state/journal", "local/heddle-format"].iter().all(|name| replaced.contains(&rig.path(name))),
        "{replaced:?}"
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn readers_that_hang_on_one_log_disk_hold_up_no_reader_of_another() {
    let rig = Rig::start(&[SHORT_TIMEOUT, TWO_LOGS]).await;
    let running = rig.launch(shell("sleep 600")).await;
    rig.status_when(running, |status| status.phase == ContainerPhase::Running).await;
    let other = ApplicationId::new(1, 2).attempt(1).container(1);
    let folder = rig.path(&format!("logs/{}/{other}", other.application()));
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("stdout"), "still here").unwrap();

    let _stall = Stall::at(index_in(&rig, "more"));
    let config = ureq::Agent::config_builder().proxy(None).timeout_global(Some(Duration::from_secs(30)));
    let web = ureq::Agent::new_with_config(config.build());
    let get = |path: &str| web.get(format!("http://{}{path}", rig.hello().profile.web)).call().unwrap();
    let _hanging: Vec<_> = (0..40).map(|_| get(&format!("/api/v1/apps/{APPLICATION}/logs"))).collect();
    let text = |path: &str| get(path).into_body().read_to_string().unwrap();
    assert_eq!(text(&format!("/node/containerlogs/{other}/ada/stdout")), "still here");
    assert!(text("/ws/v1/node/containers").contains(&running.to_string()));
    heartbeats_go_on(&rig).await;
}
