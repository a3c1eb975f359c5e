//! Limits and their changes: with cgroups where this machine allows them, and by watching.

use std::fs;
use std::path::PathBuf;

use model::records::ContainerPhase::{Paused, Running};
use model::records::ExecutionType::{Guaranteed, Opportunistic};
use model::records::{ContainerStatus, LaunchContext, MEMORY_CEILING_VARIABLE, MemoryUse};

use crate::rig::{Rig, assert_ended, eventually, exact, is_alive, shell};

/// An agent with the best enforcement that it can have here, and one that only watches.
async fn both(settings: &[(&str, &str)]) -> [Rig; 2] {
    let watching = [settings, &[("heddle.nm.enforcement", "watch")]].concat();
    let rigs = [Rig::start(settings).await, Rig::start_unprivileged(&watching).await];
    assert!(rigs[1].hello().profile.enforcement.starts_with("watching"));
    rigs
}

/// `touch(MB)` gives memory that is really used, and `gate(NAME)` waits for [`Rig::open`].
fn python(rig: &Rig, program: &str) -> LaunchContext {
    let prelude = "import mmap, os, sys, time\n\
        def touch(mb): return bytearray(b'x') * (mb << 20)\n\
        def gate(name):\n while not os.path.exists(sys.argv[1] + '/' + name): time.sleep(0.02)\n";
    exact(&["python3", "-c", &format!("{prelude}{program}"), rig.folder.path().to_str().unwrap()])
}

fn elastic(mut context: LaunchContext, ceiling_mb: i64) -> LaunchContext {
    context.environment.insert(MEMORY_CEILING_VARIABLE.to_owned(), ceiling_mb.to_string());
    context
}

fn memory(status: &ContainerStatus) -> MemoryUse {
    status.memory.unwrap_or_default()
}

/// The file of a process's cgroup that holds a setting, by its names under v1 and v2.
fn cgroup_file(pid: i32, v1: &str, v2: &str) -> PathBuf {
    let controller = v1.split('.').next().unwrap();
    let groups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let files = groups.lines().filter(|line| line.contains("container_")).map(|line| {
        match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", path] => format!("/sys/fs/cgroup{path}/{v2}"),
            [.., path] => format!("/sys/fs/cgroup/{controller}{path}/{v1}"),
            [] => unreachable!(),
        }
    });
    files.map(PathBuf::from).find(|file| file.exists()).unwrap()
}

async fn becomes(file: &PathBuf, values: &[&str]) {
    let matches = || values.contains(&fs::read_to_string(file).unwrap().trim());
    eventually(&format!("{file:?} to hold one of {values:?}"), matches).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn ff_14_only_real_memory_counts() {
    for rig in both(&[]).await {
        let mapper =
            rig.launch(python(&rig, "a = mmap.mmap(-1, 1126 << 20); b = touch(88); gate('go')")).await;
        rig.status_when(mapper, |status| memory(status).present_mb >= 88).await;
        eventually("its use to be reported", || {
            rig.leader().heard().utilization.get(&mapper).is_some_and(|it| it.memory_mb >= 88)
        })
        .await;
        rig.open("go");
        let finished = rig.completion(mapper).await;
        assert!(
            finished.exit.0 == 0 && (88..256).contains(&finished.cost.unwrap().peak_memory_mb),
            "{finished:?}"
        );

        let killed = rig.run(python(&rig, "a = touch(400); gate('never')")).await;
        assert_ended(&killed, -104, &["peak ", "limit 256 MiB", "Try 512 MiB"]);
        assert!(killed.cost.unwrap().peak_memory_mb >= 256);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_memory_kill_of_any_process_ends_the_container_and_shared_pages_count_once() {
    for rig in both(&[]).await {
        let child = rig.run(python(&rig, "a = os.fork() or touch(400); gate('never')")).await;
        assert_ended(&child, -104, &["limit 256 MiB"]);
        let forks = rig
            .launch(python(
                &rig,
                "a = touch(100); os.fork(); os.fork(); os.write(1, b'%d\\n' % os.getpid()); gate('go')",
            ))
            .await;
        rig.numbers(forks, 4).await;
        let beats = rig.leader().heard().interval_beats;
        eventually("more samples", || rig.leader().heard().interval_beats > beats + 6).await;
        rig.open("go");
        assert_ended(&rig.completion(forks).await, 0, &[]);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_update_changes_what_the_kernel_enforces_and_keeps_the_process() {
    let strict = "yarn.nodemanager.linux-container-executor.cgroups.strict-resource-usage";
    let rig = Rig::start(&[(strict, "true"), ("yarn.nodemanager.resource.cpu-vcores", "10")]).await;
    let mut claim = rig.grant(256, Opportunistic);
    let id = rig.launch_as(&claim, shell("echo $$; exec sleep 600")).await;
    let pid = rig.numbers(id, 1).await[0];
    let score = format!("/proc/{pid}/oom_score_adj").into();
    let own_score = fs::read_to_string("/proc/self/oom_score_adj").unwrap();
    let has_cgroups = rig.hello().profile.enforcement.contains("(memory, cpu");
    if !has_cgroups {
        eprintln!("this user has no cgroups here, so only the out-of-memory score is read from the kernel");
    }
    for (execution, memory_mb, vcores, weights) in [
        (Opportunistic, 512, 1, ["2", "1"]),
        (Guaranteed, 512, 2, ["2048", "200"]),
        (Opportunistic, 128, 2, ["2", "1"]),
    ] {
        rig.update(&mut claim, |it| {
            it.execution = execution;
            it.size.memory_mb = memory_mb;
            it.size.vcores = vcores;
        })
        .await;
        becomes(&score, &[if execution == Opportunistic { "1000" } else { own_score.trim() }]).await;
        rig.status_when(id, |status| memory(status).limit_mb == memory_mb).await;
        eventually("the RM to hear", || rig.leader().heard().held[&id].version == claim.container.version)
            .await;
        if has_cgroups {
            let quota = std::thread::available_parallelism().unwrap().get() as i64 * 10_000 * vcores;
            becomes(
                &cgroup_file(pid, "memory.limit_in_bytes", "memory.max"),
                &[&(memory_mb << 20).to_string()],
            )
            .await;
            becomes(&cgroup_file(pid, "cpu.shares", "cpu.weight"), &weights).await;
            becomes(
                &cgroup_file(pid, "cpu.cfs_quota_us", "cpu.max"),
                &[&quota.to_string(), &format!("{quota} 100000")],
            )
            .await;
        }
    }
    let group = has_cgroups.then(|| cgroup_file(pid, "memory.stat", "memory.stat"));
    rig.stop(id).await;
    drop(rig);
    assert!(
        group.is_none_or(|file| !file.ancestors().nth(2).unwrap().exists()),
        "the agent leaves no cgroup"
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn shrinking_below_the_present_use_waits_for_the_container() {
    for rig in both(&[]).await {
        let mut claim = rig.grant(512, Guaranteed);
        let id =
            rig.launch_as(&claim, python(&rig, "a = touch(200); gate('free'); del a; gate('never')")).await;
        rig.status_when(id, |status| memory(status).present_mb > 200).await;
        rig.update(&mut claim, |container| container.size.memory_mb = 64).await;
        let status = rig.status_when(id, |status| (200..256).contains(&memory(status).limit_mb)).await;
        assert!(status.size.memory_mb == 64 && status.diagnostics.contains("must give memory back"));
        rig.open("free");
        rig.status_when(id, |status| status.phase == Running && memory(status).limit_mb == 64).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_elastic_container_is_held_until_it_grows_and_killed_only_at_its_ceiling() {
    for rig in both(&[]).await {
        // Without cgroups a task runs on while it is held. So each one waits at a gate until it has grown.
        // In the first, the kernel touches the memory, and not the program.
        let reader = format!(
            "dd if=/dev/zero bs=600M count=1 iflag=fullblock | ({}; test $(wc -c) = {})",
            rig.gate("read"),
            600 << 20
        );
        for (context, gate, ceiling_mb, exit) in [
            (shell(&reader), "read", 2048, 0),
            (python(&rig, "a = touch(600); gate('touched')"), "touched", 2048, 0),
            (python(&rig, "a = touch(180); gate('more'); b = touch(600); gate('never')"), "more", 256, -104),
        ] {
            let mut claim = rig.grant(128, Guaranteed);
            let id = rig.launch_as(&claim, elastic(context, ceiling_mb)).await;
            let held = rig.status_when(id, |status| memory(status).held_at_limit).await;
            assert!(held.diagnostics.contains("Held at its limit of 128 MiB"));
            rig.update(&mut claim, |container| container.size.memory_mb = ceiling_mb.min(1024)).await;
            rig.open(gate);
            assert_ended(&rig.completion(id).await, exit, &[]);
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn holding_an_elastic_container_does_not_cut_a_system_call_short() {
    for rig in both(&[]).await {
        let mut claim = rig.grant(128, Guaranteed);
        let reader = shell(&format!("dd if=/dev/zero bs=600M count=1 | wc -c; {}", rig.gate("go")));
        let id = rig.launch_as(&claim, elastic(reader, 1024)).await;
        rig.status_when(id, |status| memory(status).held_at_limit).await;
        rig.update(&mut claim, |container| container.size.memory_mb = 1024).await;
        assert_eq!(rig.numbers(id, 1).await, [600 << 20]);
        rig.open("go");
        assert_ended(&rig.completion(id).await, 0, &[]);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_paused_container_stands_still_and_can_resume_or_be_stopped() {
    for rig in both(&[("yarn.nodemanager.opportunistic-containers-use-pause-for-preemption", "true")]).await {
        let mut victims = Vec::new();
        for _ in 0..2 {
            let counter = shell("echo $$; while sleep 0.01; do echo; done");
            victims.push(rig.launch_as(&rig.grant(1024, Opportunistic), counter).await);
        }
        let [resumed, stopped] = victims[..] else { unreachable!() };
        let pids = [rig.numbers(resumed, 1).await[0], rig.numbers(stopped, 1).await[0]];
        let large = rig.launch_as(&rig.grant(4096, Guaranteed), shell(&rig.gate("go"))).await;
        rig.status_when(resumed, |status| {
            status.phase == Paused && status.diagnostics.contains("Paused to make room")
        })
        .await;
        crate::rig::until("the output to stand still", async || {
            let before = rig.output(resumed);
            let beats = rig.leader().heard().interval_beats;
            eventually("heartbeats", || rig.leader().heard().interval_beats > beats + 4).await;
            (rig.output(resumed) == before).then_some(())
        })
        .await;
        assert_eq!(rig.leader().heard().queued, 2);
        rig.stop(stopped).await;
        assert_ended(&rig.completion(stopped).await, -105, &[]);

        let before = rig.output(resumed);
        rig.open("go");
        assert_ended(&rig.completion(large).await, 0, &[]);
        eventually("more output", || rig.output(resumed) != before).await;
        assert_eq!(pids.map(is_alive), [true, false]);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn endless_forks_or_output_cost_only_their_own_container() {
    let log_limit = ("yarn.nodemanager.container-log-monitor.dir-size-limit-bytes", "100000");
    let log_monitor = ("yarn.nodemanager.container-log-monitor.enable", "true");
    for rig in both(&[("heddle.nm.container.max-processes", "20"), log_monitor, log_limit]).await {
        let neighbour = rig.launch(shell(&format!("{}; echo fine", rig.gate("go")))).await;
        let forker = python(
            &rig,
            "for _ in range(60):\n if os.fork() == 0: os.setsid(); time.sleep(600)\ngate('never')",
        );
        let forker = rig.run(forker).await;
        let phrases = ["BlockingIOError", "max-processes is 20"];
        assert!(phrases.iter().any(|phrase| forker.diagnostics.contains(phrase)), "{forker:?}");
        assert_ended(&rig.run(shell("while seq 10000; do sleep 0.01; done")).await, -109, &["is 100000"]);
        rig.open("go");
        assert_ended(&rig.completion(neighbour).await, 0, &[]);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn limits_hold_in_a_cgroup_that_follows_a_short_container() {
    let rig = Rig::start(&[]).await;
    let run = async |memory_mb, context| {
        rig.completion(rig.launch_as(&rig.grant(memory_mb, Guaranteed), context).await).await
    };
    let hungry = python(&rig, "a = touch(100); time.sleep(0.3)");
    let fitting = || run(256, hungry.clone());
    let starved = || run(64, python(&rig, "a = touch(100); gate('never')"));
    assert_ended(&run(64, exact(&["true"])).await, 0, &[]);
    assert_ended(&starved().await, -104, &["limit 64 MiB"]);
    assert_ended(&run(64, exact(&["true"])).await, 0, &[]);
    assert_ended(&fitting().await, 0, &[]);
    assert_ended(&starved().await, -104, &["limit 64 MiB"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn heartbeats_carry_the_cpu_in_use() {
    for rig in both(&[]).await {
        let id = rig.launch(shell("while :; do :; done")).await;
        eventually("CPU use", || rig.leader().heard().utilization.get(&id).is_some_and(|it| it.cores > 0.0))
            .await;
        rig.stop(id).await;
    }
}
