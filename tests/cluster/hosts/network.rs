//! Hosts with their own addresses, files, accounts and processes, on a switch that leads nowhere else.
//!
//! No namespace has a name or a file. Each lasts as long as a pipe from this process, so even a test that is
//! killed leaves nothing behind.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use crate::harness::{HEDDLE, Outcome};

const BOOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/hosts/boot");
const PATH: &str = "/opt/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const ACCOUNTS: [(&str, u32); 3] = [("root", 0), ("heddle", 990), ("ann", 1500)];

pub(super) struct Network {
    hosts: Vec<Host>,
    _switch: Host,
}

impl Network {
    /// `None`, with a note, where hosts cannot be made.
    pub(super) fn of(names: &[&'static str]) -> Option<Self> {
        let trial = "ip link add switch type bridge && ip link add type veth && nft add table inet trial";
        let mut unshare = Command::new("unshare");
        unshare.args(["--net", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-c", trial]);
        if !unshare.env("PATH", PATH).output().is_ok_and(|output| output.status.success()) {
            eprintln!("skipped: several hosts need root, namespaces, iproute2 and nftables");
            return None;
        }
        let switch = Host::boot("switch", String::new());
        switch.shell("ip link add switch up type bridge");
        let hosts: Vec<_> =
            (1..).zip(names).map(|(number, name)| Host::boot(name, format!("192.0.2.{number}"))).collect();
        for host @ Host { name, address, pid, .. } in &hosts {
            // The switch's own /proc does not show the other hosts, so only its network is entered.
            let cable = format!("link add to-{name} up master switch type veth peer name eth0 netns {pid}");
            let mut enter = Command::new("nsenter");
            enter.args(["--net", "--target", &switch.pid.to_string(), "ip"]).args(cable.split(' '));
            Outcome::of(enter.env("PATH", PATH)).succeeded();
            host.shell(&format!("ip address add {address}/24 dev eth0 && ip link set eth0 up"));

            // As on Debian, a host's own name leads to loopback.
            let entry = |other: &Host| {
                let address = if other.name == *name { "127.0.1.1" } else { &other.address };
                format!("{address} {}.test\n", other.name)
            };
            host.write("/etc/hosts", &hosts.iter().map(entry).collect::<String>());
        }
        Some(Self { hosts, _switch: switch })
    }

    pub(super) fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    #[track_caller]
    pub(super) fn host(&self, name: &str) -> &Host {
        self.hosts.iter().find(|host| host.name == name).unwrap()
    }
}

pub(super) struct Host {
    pub(super) name: &'static str,
    pub(super) address: String,
    /// The pid of the host's first process.
    pid: u32,
    holder: Child,
}

impl Host {
    fn boot(name: &'static str, address: String) -> Self {
        let mut command = Command::new("unshare");
        command.args(["--net", "--mount", "--pid", "--fork", "--kill-child", BOOT, HEDDLE]).env("PATH", PATH);
        let mut holder =
            command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        let host = Self { name, address, pid: line.expect("a host").unwrap().parse().unwrap(), holder };
        host.write("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n");
        host.write(
            "/etc/passwd",
            &ACCOUNTS.map(|(user, id)| format!("{user}:x:{id}:{id}::/:/bin/sh\n")).concat(),
        );
        host.write("/etc/group", &ACCOUNTS.map(|(user, id)| format!("{user}:x:{id}:\n")).concat());
        host
    }

    /// A command on this host. The program and its arguments are still to be added.
    pub(super) fn enter(&self, user: &str) -> Command {
        let id = ACCOUNTS.iter().find(|(name, _)| *name == user).unwrap().1.to_string();
        let mut command = Command::new("nsenter");
        command.args(["--net", "--mount", "--pid", "--root", "--wd", "--target", &self.pid.to_string()]);
        command.args(["--setuid", &id, "--setgid", &id, "--"]).env_clear().env("PATH", PATH);
        command
    }

    /// Runs the script as root, and gives its output. It must succeed.
    #[track_caller]
    pub(super) fn shell(&self, script: &str) -> String {
        Outcome::of(self.enter("root").args(["sh", "-ec", script])).succeeded().to_owned()
    }

    /// Where the test finds a file of this host's.
    pub(super) fn path(&self, path: &str) -> String {
        format!("/proc/{}/root{path}", self.pid)
    }

    /// Empty if the file is missing.
    pub(super) fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_default()
    }

    pub(super) fn write(&self, path: &str, text: &str) {
        fs::write(self.path(path), text).unwrap();
    }

    /// As `rsync -rp FOLDER/ HOST:PLACE/` would.
    #[track_caller]
    pub(super) fn send(&self, folder: &str, to: &Host, place: &str) {
        let from = self.path(&format!("{folder}/."));
        let to = to.path(place);
        Outcome::of(Command::new("cp").args(["-r", "--preserve=mode", &from, &to])).succeeded();
    }

    /// Loses every packet that arrives from those hosts. What this host sends still reaches them.
    pub(super) fn ignore<'a>(&self, others: impl IntoIterator<Item = &'a Host>) {
        self.drop_packets("input", "saddr", others);
    }

    /// Loses every packet to or from those hosts.
    pub(super) fn cut_from<'a>(&self, others: impl IntoIterator<Item = &'a Host> + Clone) {
        self.drop_packets("input", "saddr", others.clone());
        self.drop_packets("output", "daddr", others);
    }

    fn drop_packets<'a>(&self, hook: &str, end: &str, others: impl IntoIterator<Item = &'a Host>) {
        let others = others.into_iter().filter(|other| other.name != self.name);
        let addresses = others.map(|other| &*other.address).collect::<Vec<_>>().join(",");
        let chain = format!("type filter hook {hook} priority 0; ip {end} {{ {addresses} }} drop;");
        self.shell(&format!("echo 'table inet cut {{ chain {hook} {{ {chain} }}; }}' | nft -f -"));
    }

    pub(super) fn reconnect(&self) {
        self.shell("nft delete table inet cut");
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // `wait` first closes the pipe.
        let _ = self.holder.wait();
    }
}
