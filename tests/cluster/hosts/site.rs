//! A cluster that is set up and run as `heddle init` and docs/operations.md say, with the test in systemd's place.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Mutex;

use model::records::wall_clock;
use serde_json::Value;

use super::network::{Host, Network};
use crate::harness::{Outcome, Running, wait_for, wait_until};

/// Each daemon's host. The fourth manager comes later.
const MANAGERS: [(&str, &str); 4] = [("rm1", "a"), ("rm2", "b"), ("rm3", "c"), ("rm4", "d")];
pub(super) const NODES: [&str; 3] = ["n1", "n2", "n3"];
/// The host on which the admin and the user run their commands.
const DESK: &str = "desk";
const KIT: &str = "/root/cluster";

/// A daemon is named by a manager's id, or by a node's host.
pub(super) struct Site {
    daemons: Mutex<BTreeMap<String, Running>>,
    pub(super) network: Network,
}

impl Site {
    /// No daemon is started yet.
    pub(super) fn install() -> Option<Self> {
        let names = [&[DESK][..], &MANAGERS.map(|(_, host)| host), &NODES].concat();
        let site = Self { daemons: Mutex::default(), network: Network::of(&names)? };
        site.init(
            "--rms a.test,b.test,c.test --admin ops --set yarn.resourcemanager.nodemanagers.heartbeat-interval-ms=200 \
             --set yarn.nodemanager.resource.memory-mb=8192 --set yarn.nodemanager.resource.cpu-vcores=100",
        );
        for daemon in ["rm1", "rm2", "rm3"].iter().chain(&NODES) {
            site.copy_folder(daemon);
        }
        Some(site)
    }

    pub(super) fn desk(&self) -> &Host {
        self.network.host(DESK)
    }

    pub(super) fn host(&self, daemon: &str) -> &Host {
        self.network.host(MANAGERS.iter().find(|(id, _)| *id == daemon).map_or(daemon, |(_, host)| host))
    }

    pub(super) fn init(&self, arguments: &str) {
        self.desk().shell(&format!("heddle init --dir {KIT} {arguments}"));
    }

    pub(super) fn copy_folder(&self, daemon: &str) {
        let folder = if NODES.contains(&daemon) { "node" } else { daemon };
        self.desk().send(&format!("{KIT}/{folder}"), self.host(daemon), "/etc/heddle");
    }

    /// Gives ann the clients' folder and a token.
    pub(super) fn admit_user(&self) {
        self.desk().shell(&format!("mkdir /home/ann && cp -r {KIT}/conf /home/ann"));
        self.admin("token create --user ann --out /home/ann/token").succeeded();
        self.desk().shell("chown -R ann /home/ann");
    }

    /// Does what the daemon's unit says.
    pub(super) fn start(&self, daemon: &str) {
        let host = self.host(daemon);
        let name = if NODES.contains(&daemon) { "heddle-nm" } else { "heddle-rm@" };
        let unit = host.read(&format!("/etc/heddle/{name}.service")).replace("%i", daemon);
        let value = |key: &str| unit.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
        let user = value("User").unwrap_or("root");
        let state = value("StateDirectory").unwrap();
        let mode = value("StateDirectoryMode").unwrap_or("0755");
        host.shell(&format!("install -d -o {user} -m {mode} /var/lib/{state}; rm -f /tmp/pid"));
        value("ExecStartPre").map(|command| host.shell(command.strip_prefix('+').unwrap()));
        // nsenter would stop along with a child of its own, so a shell stands between them. In a session of its
        // own, as under systemd, the daemon need not share its processor time with the tests.
        let command = value("ExecStart").unwrap().strip_prefix("/usr/bin/").unwrap();
        let script = format!("setsid {command} & echo $! >/tmp/pid; wait $!");
        let running = Running::start(host.enter(user).args(["sh", "-c", &script]));
        wait_until("the daemon's process id", || host.read("/tmp/pid").ends_with('\n'));
        assert!(self.daemons.lock().unwrap().insert(daemon.to_owned(), running).is_none());
    }

    pub(super) fn signal(&self, daemon: &str, signal: &str) {
        self.host(daemon).shell(&format!("kill -{signal} $(cat /tmp/pid)"));
    }

    /// Sends the signal, and waits for the end.
    pub(super) fn stop(&self, daemon: &str, signal: &str) -> Outcome {
        self.signal(daemon, signal);
        let running = self.daemons.lock().unwrap().remove(daemon).unwrap();
        running.finish()
    }

    fn at_desk(&self, user: &str, [conf, token]: [&str; 2]) -> Command {
        let mut command = self.desk().enter(user);
        command.env("HADOOP_CONF_DIR", conf).env("HADOOP_TOKEN_FILE_LOCATION", token);
        command
    }

    /// `heddle ARGUMENTS`, with the admin's token.
    pub(super) fn admin(&self, arguments: &str) -> Outcome {
        let files = [format!("{KIT}/conf"), format!("{KIT}/admin.token")];
        Outcome::of(
            self.at_desk("root", files.each_ref().map(String::as_str))
                .arg("heddle")
                .args(arguments.split(' ')),
        )
    }

    /// A command of ann's, whose configuration stays as it was at the start. The program is still to be added.
    pub(super) fn as_user(&self) -> Command {
        self.at_desk("ann", ["/home/ann/conf", "/home/ann/token"])
    }

    /// `heddle ARGUMENTS` as ann.
    pub(super) fn user(&self, arguments: &[&str]) -> Outcome {
        Outcome::of(self.as_user().arg("heddle").args(arguments))
    }

    /// The items of `heddle ARGUMENTS --json`, or none if it fails.
    pub(super) fn list(&self, arguments: &str) -> Vec<Value> {
        let outcome = self.admin(&format!("{arguments} --json"));
        if outcome.code == 0 { outcome.json().as_array().unwrap().clone() } else { Vec::new() }
    }

    pub(super) fn leader(&self) -> String {
        wait_for("a leader", || {
            let leader = self.list("member list").into_iter().find(|member| member["role"] == "leader")?;
            Some(leader["id"].as_str()?.to_owned())
        })
    }

    /// The id by which the cluster knows the node.
    pub(super) fn node_id(&self, node: &str) -> String {
        format!("{}:8041", self.host(node).address)
    }

    pub(super) fn is_in_state(&self, node: &str, state: &str) -> bool {
        let id = self.node_id(node);
        self.list("node list --state running,lost")
            .iter()
            .any(|node| node["id"] == id && node["state"] == state)
    }

    /// Waits until three managers have the whole log, and every node has been heard anew.
    pub(super) fn settle(&self) {
        wait_until("the managers to catch up", || {
            let is_current = |member: &&Value| {
                member["lag_entries"] == 0 && member["silent_ms"].as_u64().is_some_and(|ms| ms < 200)
            };
            self.list("member list").iter().filter(is_current).count() == 3
        });
        let began = wall_clock();
        wait_until("the nodes to be heard", || {
            let is_heard =
                |node: &&Value| node["state"] == "RUNNING" && node["last_heard"].as_i64() >= Some(began);
            self.list("node list").iter().filter(is_heard).count() == NODES.len()
        });
    }
}
