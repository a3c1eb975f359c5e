//! `heddle task exec`.

use std::fs;
use std::time::Duration;

use am_client::Launch;
use job::Spec;
use model::calls::{GetNewApplication, SubmitApplication};
use model::exec::{SessionAction, SessionPermit, SessionRequest};
use model::records::{ApplicationAcls, ContainerId};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{pid_in, shell, write_random};
use crate::harness::{
    Cluster, HEDDLE, Outcome, Running, Terminal, assert_contains, block_on, is_alive, kill, signal, wait_for,
    wait_until, wait_within,
};

/// A job whose first task runs until the sandbox has a file named after the job.
struct Job<'a> {
    cluster: &'a Cluster,
    id: String,
    pid: u32,
}

impl<'a> Job<'a> {
    fn start(cluster: &'a Cluster, name: &str, options: &[&str]) -> Self {
        let pid_file = format!("{name}.pid");
        let script =
            format!("echo made >here; echo $$ >'{}'; {}", cluster.path(&pid_file), cluster.gate(name));
        let id = cluster.submit(&[options, &["--", "sh", "-c", &script]].concat());
        Self { cluster, id, pid: pid_in(cluster, &pid_file) }
    }

    fn spawn(&self, script: &str) -> Running {
        self.cluster.spawn(&["task", "exec", &self.id, "0", "--", "sh", "-c", script])
    }

    fn exec(&self, script: &str) -> Outcome {
        self.spawn(script).finish()
    }

    fn bash(&self) -> Terminal {
        let arguments = ["task", "exec", "-it", &self.id, "0", "--", "bash", "--norc"];
        let mut terminal = Terminal::start(self.cluster.program(HEDDLE).args(arguments));
        terminal.expect_shell();
        terminal
    }
}

#[test]
fn a_command_runs_inside_its_task() {
    let cluster = Cluster::builder().start();
    let job = Job::start(&cluster, "go", &["--env", "OWN=value"]);
    it_is_one_of_the_tasks_processes(&job);
    streams_and_status_are_its_own(&job);
    a_terminal_is_the_users_own(&job);
    a_dead_caller_leaves_nothing(&job);
    a_program_that_does_not_load_holds_nothing_up(&job);
    sessions_have_a_limit_and_end_with_the_task(&job);
    it_counts_against_the_tasks_memory(&cluster);

    let shared = fs::canonicalize(cluster.path("tmp")).unwrap().into_os_string().into_string().unwrap();
    let job = Job::start(&cluster, "elsewhere", &["--chdir", &shared]);
    assert_eq!(job.exec("pwd -P").succeeded().trim_end(), shared);
    a_task_that_has_just_ended_is_refused(&cluster);
}

#[test]
fn a_command_needs_no_cgroup() {
    let cluster = Cluster::builder().set("heddle.nm.enforcement", "watch").start();
    let job = Job::start(&cluster, "go", &["--env", "OWN=value"]);
    it_is_one_of_the_tasks_processes(&job);
    a_dead_caller_leaves_nothing(&job);
    it_counts_against_the_tasks_memory(&cluster);
}

fn it_is_one_of_the_tasks_processes(job: &Job) {
    let groups = fs::read_to_string(format!("/proc/{}/cgroup", job.pid)).unwrap();
    let outcome = job.exec("cat here /proc/self/cgroup; echo $OWN $HEDDLE_TASK_INDEX");
    assert_eq!(outcome.succeeded(), format!("made\n{groups}value 0\n"));
}

fn streams_and_status_are_its_own(job: &Job) {
    let Job { cluster, id, .. } = job;
    let outcome = job.exec("cat; echo out >/dev/stdout; echo err >&2; exit 7");
    assert_eq!((outcome.code, &*outcome.stdout, &*outcome.stderr), (7, "out\n", "err\n"));
    assert_eq!(job.exec("kill -TERM $$").code, 143);
    let absent = cluster.heddle(&["task", "exec", id, "0", "--", "no-such-program"]);
    assert_eq!(absent.code, 127);
    assert_contains(&absent.stderr, &["no-such-program", "command not found"]);
    assert_contains(job.exec(&"#".repeat(40_000)).failed(), &["the limit is 32768 bytes"]);

    write_random(cluster, "big", 12 << 20);
    let exec = format!("heddle task exec -i {id} 0 --");
    shell(cluster, &format!("cat big | {exec} cat | (sleep 0.5; cmp - big)")).finish().succeeded();
    assert_eq!(shell(cluster, &format!("{exec} head -n1 < <(yes)")).finish().succeeded(), "y\n");
    let unread = shell(cluster, &format!("{exec} yes | head -n1")).finish();
    assert_eq!((unread.failed(), &*unread.stdout), ("", "y\n"));

    assert_eq!(job.exec("(sleep 0.2; echo late) &").succeeded(), "late\n");
    let piped = shell(cluster, &format!("printf 'a\\003b' | heddle task exec -it {id} 0 -- cat")).finish();
    assert_eq!(piped.succeeded(), "a\x03b");
    assert_contains(&piped.stderr, &["-t is ignored"]);
    let sized = cluster.heddle(&["task", "exec", "-t", id, "0", "--", "stty", "size"]);
    assert_eq!(sized.succeeded(), "24 80\r\n");
}

fn a_terminal_is_the_users_own(job: &Job) {
    let mut terminal = job.bash();
    terminal.press("echo $TERM $(stty size)\r");
    terminal.expect("vt220 30 100");
    terminal.resize(41, 123);
    terminal.press("until [ \"$(stty size)\" = '41 123' ]; do sleep 0.1; done; echo sized-$?\r");
    terminal.expect("sized-0");
    for (key, status) in [("\x03", "status-130"), ("\x1a", "status-148")] {
        terminal.press("sh -c 'echo began-$?; exec sleep 600'\r");
        terminal.expect("began-0");
        terminal.press(key);
        terminal.expect(if key == "\x03" { "^C" } else { "Stopped" });
        terminal.press("echo status-$?\r");
        terminal.expect(status);
    }
    terminal.press("kill -9 %1; exec sh -c 'exit 5'\r");
    assert_eq!(terminal.finish(), 5);

    for fatal in [Signal::TERM, Signal::HUP] {
        let mut terminal = job.bash();
        signal(terminal.pid(), fatal);
        assert_eq!(terminal.finish(), 1);
    }
}

fn a_dead_caller_leaves_nothing(job: &Job) {
    let Job { cluster, id, .. } = job;
    // The caller has more input than the command takes, and the command must never see an end of it.
    let script = format!(
        "trap '' HUP; cd '{}'; setsid sleep 600 & echo $! >child; head -c 1000000 >/dev/null; echo $$ >parent; \
         until [ -e dead ]; do sleep 0.05; done; cat >/dev/null; echo >saw-end",
        cluster.path("")
    );
    cluster.write("script", script);
    let caller =
        shell(cluster, &format!("exec $0 task exec -i {id} 0 -- sh -c \"$(cat script)\" </dev/zero"));
    let pids = ["parent", "child"].map(|file| pid_in(cluster, file));
    kill(caller.pid());
    cluster.write("dead", "");
    wait_until("its processes to end", || !pids.into_iter().any(is_alive));
    assert!(cluster.read("saw-end").is_empty() && is_alive(job.pid));
}

/// While another process has a lease on a program, `execve` waits as it would for a file server that is down.
fn a_program_that_does_not_load_holds_nothing_up(job: &Job) {
    let Job { cluster, id, .. } = job;
    let program = cluster.path("leased");
    fs::copy("/bin/true", &program).unwrap();
    let script = "import fcntl, signal, sys, time\n\
        signal.signal(signal.SIGIO, lambda *_: print('asked', flush=True))\n\
        fcntl.fcntl(file := open(sys.argv[1]), fcntl.F_SETLEASE, fcntl.F_WRLCK)\n\
        print('held', flush=True)\n\
        time.sleep(600)";
    let holder = Running::start(cluster.program("python3").args(["-c", script, &program]));
    wait_until("the lease", || holder.stdout().contains("held"));
    let waiting = cluster.spawn(&["task", "exec", id, "0", "--", &program]);
    wait_until("the program to be opened", || holder.stdout().contains("asked"));
    assert_eq!(job.exec("echo other").succeeded(), "other\n");
    assert!(!waiting.has_ended());
    kill(holder.pid());
    waiting.finish().succeeded();
}

/// The keeper still waits for a process that the task has left behind.
fn a_task_that_has_just_ended_is_refused(cluster: &Cluster) {
    let [left, root] = ["left", "root"].map(|name| cluster.path(name));
    let id =
        cluster.submit(&["--", "sh", "-c", &format!("sleep 600 & echo $! >'{left}'; echo $$ >'{root}'")]);
    let [left, root] = ["left", "root"].map(|name| pid_in(cluster, name));
    wait_until("the task's end", || !is_alive(root));
    assert_contains(
        cluster.heddle(&["task", "exec", &id, "0", "--", "true"]).failed(),
        &["task 0 has ended"],
    );
    assert!(is_alive(left));
    wait_until("the node to log the refusal", || logged(cluster, "was refused"));
}

fn sessions_have_a_limit_and_end_with_the_task(job: &Job) {
    let Job { cluster, id, .. } = job;
    let callers: Vec<_> = (0..15).map(|_| job.spawn("trap '' TERM; echo $$; exec sleep 600")).collect();
    let pid_of = |caller: &Running| wait_for("a command", || caller.stdout().trim().parse().ok());
    let pids: Vec<u32> = callers.iter().map(pid_of).collect();
    let mut terminal = job.bash();
    assert_contains(job.exec("true").failed(), &["16 commands"]);

    cluster.write("go", "");
    cluster.heddle(&["app", "wait", id]).succeeded();
    assert!(!pids.into_iter().any(is_alive));
    assert_eq!(terminal.finish(), 137);
    for outcome in callers.into_iter().map(Running::finish) {
        assert_eq!(
            (outcome.code, &*outcome.stderr),
            (137, "error: task 0 has ended, so the command was killed\n")
        );
    }
    assert_contains(job.exec("true").failed(), &["has ended"]);
}

fn it_counts_against_the_tasks_memory(cluster: &Cluster) {
    let job = Job::start(cluster, "small", &["--memory", "128m"]);
    assert_ne!(job.exec("(head -c 300000000 /dev/zero; sleep 600) | tail -n1").code, 0);
    cluster.heddle(&["app", "wait", &job.id]).failed();
    assert_contains(cluster.application(&job.id)["diagnostics"].as_str().unwrap(), &["-104"]);
}

#[test]
fn only_those_who_may_modify_a_job_get_in_and_the_audit_log_has_their_commands() {
    let builder =
        Cluster::builder().node_size(512, 2).set("yarn.acl.enable", true).set("yarn.admin.acl", "boss");
    let cluster = builder.queues(&[("root.acl_administer_queue", "boss")]).start();
    let mut spec =
        Spec::new(Launch::exact(["sh", "-c", &format!("echo $$ >'{}'; sleep 600", cluster.path("pid"))]));
    spec.tasks = 2;
    let id = cluster.call(&GetNewApplication {}).id;
    let mut submission = spec.submission(id, "shared").unwrap();
    submission.master_launch.acls =
        ApplicationAcls { view: Some("viewer,editor".into()), modify: Some("editor".into()) };
    cluster.call(&SubmitApplication { submission });
    pid_in(&cluster, "pid");

    let script = format!("{}echo \"in\"", " ".repeat(1000));
    let exec_as = |user, task| {
        let arguments = ["task", "exec", &id.to_string(), task, "--", "sh", "-c", &script].map(str::to_owned);
        Outcome::of(cluster.program(HEDDLE).args(arguments).env("HADOOP_USER_NAME", user))
    };
    assert_eq!(exec_as("editor", "0").succeeded(), "in\n");
    assert_contains(exec_as("viewer", "0").failed(), &["MODIFY_APP"]);
    assert_contains(exec_as("eve", "0").failed(), &["may not"]);
    assert_contains(exec_as("editor", "1").failed(), &["task 1 is not running"]);
    assert_contains(exec_as("editor", "2").failed(), &["there is no task 2"]);

    let audit = fs::read_to_string(format!("{}/managers/audit/rm1.log", cluster.dir)).unwrap();
    let lines = audit.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let sessions: Vec<_> = lines.filter(|line| line["call"] == "permitSession").collect();
    let node = &cluster.json(&["node", "list"])[0]["id"];
    assert_eq!(sessions[0]["task"], json!({"user": cluster.user(), "index": 0, "node": node}));
    let command = json!(["sh", "-c", script]);
    assert_eq!(
        Vec::from_iter(sessions.iter().map(|line| json!([line["user"], line["outcome"], line["command"]]))),
        [json!(["editor", "done", command]), json!(["viewer", "refused", command])]
    );
    wait_until("the node to log the end", || logged(&cluster, "has ended"));
    assert!(logged(&cluster, &format!("of user {} begins", cluster.user())));
    a_false_permit_is_logged(&cluster, node.as_str().unwrap(), id.attempt(1).container(2));
}

fn a_false_permit_is_logged(cluster: &Cluster, node: &str, container: ContainerId) {
    let permit = SessionPermit { key_id: 0, salt: [0; 16], signature: Vec::new(), key: Vec::new() };
    let request = SessionRequest { container, action: SessionAction::Attach };
    block_on(async {
        let mut socket = tokio::net::TcpStream::connect(node).await.unwrap();
        exec::greet(&mut socket).await.unwrap();
        exec::ask(&mut socket, &permit, &request).await.unwrap().unwrap_err();
    });
    wait_until("the warning", || cluster.log("node1").contains("no resource manager has permitted"));
}

/// Whether the node has logged this of a session.
fn logged(cluster: &Cluster, event: &str) -> bool {
    cluster.log("node1").lines().any(|line| line.contains("the session of") && line.contains(event))
}

#[test]
#[ignore = "slow; tests/slow runs it"]
fn a_stopped_caller_does_not_keep_its_relay_after_the_job() {
    let cluster = Cluster::builder().start();
    let job = Job::start(&cluster, "go", &[]);
    let caller = job.spawn("echo in; sleep 600");
    wait_until("the command", || caller.stdout() == "in\n");
    signal(caller.pid(), Signal::STOP);
    cluster.heddle(&["app", "kill", &job.id]).succeeded();
    wait_within(Duration::from_secs(180), "the relay's end", || logged(&cluster, "has ended").then_some(()));
    signal(caller.pid(), Signal::CONT);
    assert_eq!(caller.finish().code, 137);
}

#[test]
#[ignore = "slow; tests/slow runs it"]
fn a_suspended_task_is_refused_and_its_sessions_go_on_with_it() {
    let builder = Cluster::builder().node_size(1024, 8).queues(&[("maximum-am-resource-percent", "1")]);
    let cluster =
        builder.set("yarn.nodemanager.opportunistic-containers-use-pause-for-preemption", true).start();
    let job = Job::start(&cluster, "small", &[]);
    let mut terminal = job.bash();
    cluster.heddle(&["task", "demote", &job.id, "0"]).succeeded();
    Job::start(&cluster, "large", &["--memory", "768m"]);
    assert_contains(job.exec("true").failed(), &["task 0 is suspended"]);
    cluster.write("large", "");
    terminal.expect_shell();
    job.exec("true").succeeded();
}
