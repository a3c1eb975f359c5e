//! Containers of different users on a secure cluster. The accounts exist only in the daemons' mount namespace.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;
use std::process::Command;

use am_client::Launch;
use hadoop::rpc::Identity;
use hadoop::token::TokenText;
use job::Spec;
use model::calls::{
    GetLocalizationStatuses, GetNewApplication, Localize, ReinitializeContainer, SubmitApplication,
};
use model::records::{
    LaunchContext, LocalResource, LocalResourceKind, LocalizationState, ResourceUrl, Token, Visibility,
};

use crate::harness::{
    Cluster, HEDDLE, Master, Outcome, assert_contains, block_on, files_under, wait_for, wait_until,
};

const ACCOUNTS: &str = "root:x:0:0::/root:/bin/sh\nprinter:x:7:7::/:/bin/sh\n\
    ann:x:61001:61001::/home/ann:/bin/sh\nbo:x:61002:61002::/home/bo:/bin/sh\n";
const GROUPS: &str = "root:x:0:\nann:x:61001:\nbo:x:61002:\nlab:x:61100:ann\n";
const LAB: u32 = 61_100;

struct Site {
    cluster: Cluster,
    admin_token: String,
}

impl Site {
    fn start() -> Option<Self> {
        let may_mount =
            Command::new("unshare").args(["--mount", "true"]).status().is_ok_and(|it| it.success());
        if !rustix::process::geteuid().is_root() || !may_mount {
            eprintln!("skipped: running containers as their users needs root, and a mount namespace");
            return None;
        }
        let cluster = Cluster::empty();
        set_mode(cluster.path(""), 0o755);
        cluster.write("passwd", ACCOUNTS);
        cluster.write("group", GROUPS);
        // The program lies where only root can go, and the daemons inherit a descriptor and a variable.
        fs::create_dir(cluster.path("closed")).unwrap();
        set_mode(cluster.path("closed"), 0o700);
        let program = cluster.path("closed/heddle");
        fs::hard_link(HEDDLE, &program).or_else(|_| fs::copy(HEDDLE, &program).map(drop)).unwrap();
        let script =
            "mount --bind passwd /etc/passwd && mount --bind group /etc/group && exec \"$@\" 7<passwd";
        let mut up = cluster.program("unshare");
        up.args([
            "--mount", "sh", "-c", script, "sh", &program, "up", "--secure", "--rms", "1", "--nodes", "1",
        ]);
        Outcome::of(up.args(["--dir", &cluster.dir]).env("AGENTS_SECRET", "x")).succeeded();
        let exports = cluster.heddle(&["env", "--dir", &cluster.dir]).stdout;
        let print = format!("{exports}\nprintf %s \"$HADOOP_TOKEN_FILE_LOCATION\"");
        let site =
            Self { admin_token: Outcome::of(cluster.program("sh").args(["-c", &print])).stdout, cluster };
        for user in ["ann", "bo", "printer", "stranger"] {
            site.heddle("root", &["token", "create", "--user", user, "--out", &site.token(user)]).succeeded();
        }
        Some(site)
    }

    fn token(&self, user: &str) -> String {
        if user == "root" { self.admin_token.clone() } else { self.cluster.path(&format!("{user}.token")) }
    }

    fn heddle(&self, user: &str, arguments: &[&str]) -> Outcome {
        Outcome::of(
            self.cluster.program(HEDDLE).args(arguments).env("HADOOP_TOKEN_FILE_LOCATION", self.token(user)),
        )
    }

    fn shell(&self, user: &str, script: &str) -> Outcome {
        self.heddle(user, &["run", "--", "sh", "-c", script])
    }

    /// The diagnostics of a job whose task reads `path` as a public resource.
    fn read_as_public(&self, user: &str, path: &str) -> String {
        let mut spec = Spec::new(Launch::exact(["cat", "source"]));
        spec.add_resource("source", public_file(path)).unwrap();
        let client =
            self.cluster.client(Identity::Token(Token::read_file(self.token(user).as_ref()).unwrap()));
        let id = block_on(client.call(&GetNewApplication {})).unwrap().id;
        block_on(client.call(&SubmitApplication { submission: spec.submission(id, "reader").unwrap() }))
            .unwrap();
        self.heddle(user, &["app", "wait", &id.to_string()]);
        self.heddle(user, &["app", "show", &id.to_string(), "--json"]).json()["diagnostics"].to_string()
    }
}

fn set_mode(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
fn a_root_agent_keeps_users_apart() {
    let Some(site) = Site::start() else { return };
    each_container_is_its_users(&site);
    sources_are_read_with_the_users_rights(&site);
    nothing_of_the_agents_or_another_users_can_be_reached(&site);
    the_agent_follows_no_link_of_a_containers(&site);
    a_running_container_is_changed_with_its_users_rights(&site);
    results_are_read_with_the_users_rights(&site);
}

fn results_are_read_with_the_users_rights(site: &Site) {
    let Site { cluster, .. } = site;
    let [secret, readable] = [("closed/key", 0o600), ("closed/readable", 0o644)].map(|(name, mode)| {
        let path = cluster.write(name, "root's own");
        set_mode(&path, mode);
        path
    });
    let script = format!(
        "echo mine > mine; ln -s {secret} link; ln -s {} door; pwd; {}",
        cluster.path("closed"),
        cluster.gate("planted")
    );
    let id = site.heddle("bo", &["run", "--detach", "--", "sh", "-c", &script]).succeeded().trim().to_owned();
    let work = wait_for("bo's task", || {
        Some(site.heddle("bo", &["app", "logs", &id, "--raw"]).stdout.strip_suffix('\n')?.to_owned())
    });
    // A user can make such links where `fs.protected_hardlinks` is off.
    fs::hard_link(&secret, format!("{work}/secret")).unwrap();
    fs::hard_link(&readable, format!("{work}/readable")).unwrap();
    cluster.write("planted", "");
    site.heddle("bo", &["app", "wait", &id]).succeeded();
    let fetch = site.heddle("bo", &["app", "fetch", &id, "of-bo"]);
    assert_contains(
        fetch.failed(),
        &["secret of task 0", "readable of task 0", "link of task 0", "door of task 0"],
    );
    assert_eq!(files_under(cluster.path("of-bo").as_ref()), [Path::new(&cluster.path("of-bo/0/mine"))]);
    assert_eq!([cluster.read("closed/key"), cluster.read("closed/readable")], ["root's own"; 2]);
    site.heddle("ann", &["app", "fetch", &id, "of-ann"]).failed();
    assert!(!Path::new(&cluster.path("of-ann")).exists());
}

fn a_running_container_is_changed_with_its_users_rights(site: &Site) {
    let token = Token::read_file(site.token("ann").as_ref()).unwrap();
    let mut master = Master::register_as(&site.cluster, Identity::Token(token));
    let grant = master.obtain(1, 256).remove(0);
    let id = grant.container.id;
    let node = master.node(&grant.container.node);
    master.launch(&grant, "sleep 600");

    let resource = |name: &str, mode| {
        let path = site.cluster.write(name, name);
        set_mode(&path, mode);
        (format!("added/{name}"), public_file(&path))
    };
    let call = Localize { id, resources: [resource("for-all", 0o644), resource("for-root", 0o600)].into() };
    wait_until("the container to run", || block_on(node.call(&call)).is_ok());
    let statuses = wait_for("both fetches", || {
        let found =
            block_on(node.call(&GetLocalizationStatuses { ids: vec![id] })).unwrap().succeeded.remove(0);
        found.resources.iter().all(|it| it.state != LocalizationState::Pending).then_some(found.resources)
    });
    assert_eq!(statuses[0].state, LocalizationState::Completed, "{statuses:?}");
    assert_contains(statuses[1].diagnostics.as_deref().unwrap(), &["for-root", "Permission denied"]);

    let command = "id -u; stat -c %u added added/* .heddle-keep; cat added/*; exit 3";
    let launch = LaunchContext { commands: vec![command.to_owned()], ..LaunchContext::default() };
    block_on(node.call(&ReinitializeContainer { id, launch: Some(launch), auto_commit: true })).unwrap();
    let end = wait_for("the container's end", || master.heartbeat().completed.pop());
    assert_contains(&end.diagnostics, &["61001\n61001\n61001\n61001\nfor-all"]);
}

fn public_file(path: &str) -> LocalResource {
    let file = fs::metadata(path).unwrap();
    LocalResource {
        url: ResourceUrl { scheme: "file".to_owned(), path: path.to_owned(), ..ResourceUrl::default() },
        kind: LocalResourceKind::File,
        visibility: Visibility::Public,
        size: 0,
        modified: file.mtime() * 1000 + file.mtime_nsec() / 1_000_000,
        pattern: None,
    }
}

fn each_container_is_its_users(site: &Site) {
    let script = "grep -E '^([UG]id|Groups|CapPrm)' /proc/self/status | xargs; echo $HOME $USER $AGENTS_SECRET; \
        ls /proc/self/fd | xargs";
    assert_eq!(
        site.shell("ann", script).succeeded(),
        "Uid: 61001 61001 61001 61001 Gid: 61001 61001 61001 61001 Groups: 61001 61100 CapPrm: 0000000000000000\n\
         /home/ann ann\n0 1 2 3\n"
    );
    assert_eq!(site.shell("ann", "echo one; echo two > /dev/stdout").succeeded(), "one\ntwo\n");
    assert_eq!(site.shell("bo", "id -G").succeeded(), "61002\n");
    assert_eq!(site.shell("root", "id -u").succeeded(), "0\n", "`heddle up` allows its own user");
    assert_contains(
        site.shell("printer", "true").failed(),
        &["system account (uid 7)", "heddle.nm.users.allowed"],
    );
    assert_contains(site.shell("stranger", "true").failed(), &["stranger has no account on this node"]);
    assert_contains(site.heddle("ann", &["run", "--", "no-such-program"]).failed(), &["command not found"]);
}

fn sources_are_read_with_the_users_rights(site: &Site) {
    let of_lab = site.cluster.write("of-lab", "results");
    chown(&of_lab, None, Some(LAB)).unwrap();
    set_mode(&of_lab, 0o640);
    assert_contains(&site.read_as_public("ann", &of_lab), &["succeeded"]);
    assert_contains(&site.read_as_public("bo", &of_lab), &["Permission denied"]);
    assert_contains(&site.read_as_public("bo", &site.admin_token), &["Permission denied"]);
}

fn nothing_of_the_agents_or_another_users_can_be_reached(site: &Site) {
    let Site { cluster, .. } = site;
    let sent = cluster.write("sent", "ann's own");
    let script =
        format!("cat sent; cp sent $LOCAL_DIRS; cp sent .sent; echo; echo $$; {}", cluster.gate("go"));
    let id = site.heddle("ann", &["run", "--detach", "--file", &sent, "--", "sh", "-c", &script]).stdout;
    let pid: u32 = wait_for("ann's task", || {
        let output = site.heddle("ann", &["app", "logs", id.trim(), "--task", "0", "--raw"]).stdout;
        output.strip_prefix("ann's own\n")?.trim().parse().ok()
    });
    assert_contains(site.heddle("ann", &["task", "list", id.trim()]).succeeded(), &["RUNNING"]);
    site.heddle("bo", &["task", "demote", id.trim(), "0"]).failed();

    let is_secret = |path: &str| {
        let is_bos = fs::symlink_metadata(path).is_ok_and(|file| file.uid() == 61_002);
        let names = ["/application_", "/cache/", "/journal", ".key", ".token"];
        !is_bos && names.iter().any(|name| path.contains(name))
    };
    let files = files_under(cluster.dir.as_ref()).into_iter().map(|path| path.to_str().unwrap().to_owned());
    let mut secrets: Vec<_> = files.filter(|path| is_secret(path)).collect();
    assert_contains(
        &secrets.join(" "),
        &["/container_tokens", "/stdout", "/.sent", "/cache/", "/journal", ".key"],
    );
    secrets.extend(["environ", "cwd/sent", "fd/1"].map(|name| format!("/proc/{pid}/{name}")));
    let script = format!(
        "for file; do test -r \"$file\" -o -w \"$file\" && echo $file; done; kill -0 {pid} && echo task; \
         kill -0 $PPID && echo keeper; find /sys/fs/cgroup -path '*/heddle-*' -writable; echo looked"
    );
    let mut arguments = vec!["run", "--", "sh", "-c", &script, "sh"];
    arguments.extend(secrets.iter().map(String::as_str));
    assert_eq!(site.heddle("bo", &arguments).succeeded(), "looked\n");
    cluster.write("go", "");
    site.heddle("ann", &["app", "wait", id.trim()]).succeeded();
}

fn the_agent_follows_no_link_of_a_containers(site: &Site) {
    let Site { cluster, .. } = site;
    let vault = cluster.path("closed");
    let secret = cluster.write("closed/secret", "root's own");
    // Each later container of the job finds a link where its work folder should be.
    let script = format!(
        "ln -sf {secret} $LOG_DIRS/stderr; ln -s {vault} door; ln -s {vault} $LOG_DIRS/door; \
         for n in 3 4; do ln -s {vault} $LOCAL_DIRS/${{CONTAINER_ID%?}}$n; done; echo $LOG_DIRS; {}; exit 1",
        cluster.gate("linked")
    );
    let id = site.heddle("bo", &["run", "--detach", "--retries", "1", "--", "sh", "-c", &script]).stdout;
    let logs = || site.heddle("bo", &["app", "logs", id.trim(), "--raw"]).stdout;
    let folder =
        wait_for("bo's task", || logs().lines().find(|line| line.starts_with('/')).map(str::to_owned));
    // A user can make such a link where `fs.protected_hardlinks` is off.
    fs::hard_link(&secret, format!("{folder}/stdout.1")).unwrap();
    cluster.write("linked", "");
    site.heddle("bo", &["app", "wait", id.trim()]).failed();
    let report = site.heddle("bo", &["app", "show", id.trim()]).stdout;
    assert_contains(&report, &["Cannot prepare the container"]);
    assert!(!(logs() + &report).contains("root's own"));
    let is_left = |path: &Path| path.to_str().unwrap().contains(&format!("/apps/{}", id.trim()));
    wait_until("the job's folders to go", || {
        !files_under(cluster.dir.as_ref()).iter().any(|path| is_left(path))
    });
    assert_eq!(files_under(vault.as_ref()), [Path::new(&vault).join("heddle"), secret.into()]);
}

#[test]
fn an_agent_that_is_not_root_says_whom_it_serves() {
    let cluster = Cluster::empty();
    let mut up = cluster.program("env");
    let program = cluster.path("heddle");
    fs::hard_link(HEDDLE, &program).or_else(|_| fs::copy(HEDDLE, &program).map(drop)).unwrap();
    if rustix::process::geteuid().is_root() {
        const NOBODY: u32 = 65_534;
        for folder in [&cluster.dir, &cluster.path(""), &cluster.path("tmp")] {
            chown(folder, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        std::os::unix::process::CommandExt::uid(&mut up, NOBODY).env("XDG_STATE_HOME", cluster.path("state"));
    }
    Outcome::of(up.args([&program, "up", "--secure", "--rms", "1", "--nodes", "1", "--dir", &cluster.dir]))
        .succeeded();
    assert_contains(
        &cluster.log("node1"),
        &["is not root, so it runs only the containers of", "Run it as root"],
    );
}
