//! Processes, as `/proc` shows them.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use daemon::procfs::{self, Stat};
use nm_core::Process;
use rustix::process::{Pid, Signal, getpgid, kill_process, kill_process_group};

use super::{Sample, field, whole_mb};
use crate::system::folders::entries;

static BOOT: LazyLock<u32> =
    LazyLock::new(|| crc32fast::hash(&fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default()));
/// Not every kernel is built with this file.
static LISTS_CHILDREN: LazyLock<bool> = LazyLock::new(|| Path::new("/proc/thread-self/children").exists());

pub(crate) fn find(pid: u32) -> Option<Process> {
    let stat = Stat::read(pid.try_into().ok()?)?;
    Some(Process { pid: stat.pid, started_ticks: stat.started_ticks, boot: *BOOT })
}

pub(crate) fn is_alive(process: &Process) -> bool {
    process.boot == *BOOT
        && Stat::read(process.pid)
            .is_some_and(|now| now.started_ticks == process.started_ticks && !now.is_dead)
}

/// How long ago the process started.
pub(crate) fn age(process: &Process) -> Option<Duration> {
    let uptime: f64 = fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
    let started = process.started_ticks as f64 / rustix::param::clock_ticks_per_second() as f64;
    Duration::try_from_secs_f64(uptime - started).ok()
}

fn below(roots: Vec<i32>, children: impl Fn(i32) -> Vec<i32>) -> BTreeSet<i32> {
    let mut found = BTreeSet::new();
    let mut pending = roots;
    while let Some(pid) = pending.pop() {
        for child in children(pid) {
            if found.insert(child) {
                pending.push(child);
            }
        }
    }
    found
}

fn children_in(table: &[Stat], parent: i32) -> Vec<i32> {
    table.iter().filter(|stat| stat.parent == parent).map(|stat| stat.pid).collect()
}

pub(super) fn descendants(pid: i32) -> BTreeSet<i32> {
    if !*LISTS_CHILDREN {
        let table = Stat::all().unwrap_or_default();
        return below(vec![pid], |parent| children_in(&table, parent));
    }
    below(vec![pid], |parent| {
        let threads = entries(Path::new(&format!("/proc/{parent}/task")));
        let lists: String =
            threads.filter_map(|thread| fs::read_to_string(thread.join("children")).ok()).collect();
        lists.split_whitespace().filter_map(|child| child.parse().ok()).collect()
    })
}

/// The processes that can still be traced to a container whose keeper has died: those of its session, and their
/// descendants.
pub(super) fn left_by(root: Process) -> BTreeSet<i32> {
    // Once the first process is gone, its pid may be reused as the id of an unrelated session.
    if !is_alive(&root) {
        return BTreeSet::new();
    }
    let table = Stat::all().unwrap_or_default();
    let session: Vec<i32> =
        table.iter().filter(|stat| stat.session == root.pid).map(|stat| stat.pid).collect();
    below(session.clone(), |parent| children_in(&table, parent)).into_iter().chain(session).collect()
}

pub(super) fn is_jvm(pid: i32) -> bool {
    procfs::read(pid, "comm").trim() == "java"
}

/// A process that has ended needs no signal, so failures do not matter.
pub(super) fn signal(pid: i32, signal: Signal) {
    if let Some(pid) = Pid::from_raw(pid.max(0)) {
        let _ = kill_process(pid, signal);
    }
}

/// If the process leads a process group, this kills the whole group, which no process can escape by forking.
pub(super) fn kill_with_group(pid: i32) {
    if let Some(leader) = Pid::from_raw(pid.max(0)).filter(|&pid| getpgid(Some(pid)) == Ok(pid)) {
        let _ = kill_process_group(leader, Signal::KILL);
    }
    signal(pid, Signal::KILL);
}

pub(super) fn sample(list: impl Fn() -> BTreeSet<i32>, limit_mb: i64) -> Sample {
    let pids = list();
    let stats: Vec<Stat> = pids.iter().filter_map(|&pid| Stat::read(pid)).collect();
    let ticks: u64 = stats.iter().map(|stat| stat.cpu_ticks + stat.children_cpu_ticks).sum();
    let mut memory_mb = whole_mb(pids.iter().map(|&pid| resident_bytes(pid)).sum());
    if memory_mb > limit_mb && pids.len() > 1 {
        // Forked processes share pages, and between fork and exec a child shows all of its parent's. So this waits a
        // moment, and then counts each page once.
        std::thread::sleep(Duration::from_millis(10));
        memory_mb = whole_mb(list().intersection(&pids).map(|&pid| proportional_bytes(pid)).sum());
    }
    Sample {
        memory_mb,
        cpu: Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()),
        threads: stats.iter().map(|stat| stat.threads).sum(),
        ..Sample::default()
    }
}

fn kibibytes(pid: i32, file: &str, names: [&str; 2]) -> Option<i64> {
    let text = procfs::read(pid, file);
    Some((field(&text, names[0])? + field(&text, names[1])?) * 1024)
}

fn resident_bytes(pid: i32) -> i64 {
    kibibytes(pid, "status", ["RssAnon:", "RssShmem:"]).unwrap_or(0)
}

fn proportional_bytes(pid: i32) -> i64 {
    kibibytes(pid, "smaps_rollup", ["Pss_Anon:", "Pss_Shmem:"]).unwrap_or_else(|| resident_bytes(pid))
}
