//! The name by which the cluster knows a node.

use super::network::{Host, Network};
use crate::harness::{Outcome, Running, wait_for};

/// Runs a daemon on a host to which the kernel gives this name. It ends with the test's network.
fn start(host: &Host, machine: &str, arguments: &str) -> Running {
    let script =
        format!("echo {machine} >/proc/sys/kernel/hostname; heddle {arguments} & echo $! >/tmp/pid; wait");
    Running::start(host.enter("root").args(["unshare", "--uts", "sh", "-c", &script]))
}

#[test]
fn a_new_node_goes_by_its_canonical_name_and_an_old_one_keeps_its_id() {
    let Some(network) = Network::of(&["a", "n1", "n2"]) else { return };
    let [manager, new, old] = ["a", "n1", "n2"].map(|name| network.host(name));
    manager.write("/tmp/included", &format!("n1.test {}", old.address));
    manager.shell(
        "heddle init --dir /root/kit --rms a.test --set heddle.nm.enforcement=watch \
         --set yarn.resourcemanager.nodes.include-path=/tmp/included",
    );
    let _manager = start(manager, "a", "rm --conf /root/kit/rm1 --id rm1");

    // Runs an agent until it has registered, and gives its id.
    let id_of = |host: &Host, arguments: &str| {
        let agent = start(host, host.name, &format!("nm --conf /etc/heddle {arguments}"));
        let id = wait_for("the node to register", || {
            assert!(!agent.has_ended());
            let mut list = manager.enter("root");
            list.args(["heddle", "--conf", "/root/kit/conf", "node", "list", "--state", "running", "--json"]);
            let list = Outcome::of(list.env("HADOOP_TOKEN_FILE_LOCATION", "/root/kit/admin.token"));
            let nodes = (list.code == 0).then(|| list.json())?;
            let pid: u64 = host.read("/tmp/pid").trim().parse().ok()?;
            let node = nodes.as_array()?.iter().find(|node| node["pid"] == pid)?;
            Some(node["id"].as_str()?.to_owned())
        });
        host.shell("kill $(cat /tmp/pid); rm /tmp/pid");
        agent.finish();
        id
    };
    let name_hosts =
        |host: &Host, own: &str| host.write("/etc/hosts", &format!("{} a.test\n{own}\n", manager.address));
    for host in [new, old] {
        manager.send("/root/kit/node", host, "/etc/heddle");
        name_hosts(host, &format!("{0} {1}.test {1}", host.address, host.name));
    }

    assert_eq!(id_of(new, ""), "n1.test:8041");
    name_hosts(new, "# The name service is down.");
    assert_eq!(id_of(new, ""), "n1.test:8041");

    // This leaves the state folder as the first release did.
    let by_address = format!("{}:8041", old.address);
    assert_eq!(id_of(old, "--set heddle.nm.named-by-address=true"), by_address);
    assert_eq!(id_of(old, ""), by_address);
}
