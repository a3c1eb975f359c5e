//! A node on the host of a cluster's only manager.

use super::network::Network;
use crate::harness::{Outcome, Running, wait_until};

#[test]
fn a_node_beside_the_only_manager_is_known_by_a_name_that_other_hosts_reach() {
    let Some(network) = Network::of(&["a", "desk"]) else { return };
    let server = network.host("a");
    let desk = network.host("desk");
    desk.shell("heddle init --dir /root/kit --rms a.test --admin ann");
    for folder in &["/root/kit/rm1", "/root/kit/node"] {
        desk.send(folder, server, "/etc/heddle");
    }
    let _daemons = [&["rm", "--id", "rm1"][..], &["nm"]].map(|daemon| {
        Running::start(server.enter("root").arg("heddle").args(daemon).args(["--conf", "/etc/heddle"]))
    });
    let heddle = |arguments: &[&str]| {
        let mut command = desk.enter("root");
        command.env("HADOOP_TOKEN_FILE_LOCATION", "/root/kit/admin.token");
        Outcome::of(command.args(["heddle", "--conf", "/root/kit/conf"]).args(arguments))
    };
    wait_until("the node to register", || heddle(&["node", "list"]).stdout.contains("RUNNING"));
    assert_eq!(heddle(&["run", "--", "printenv", "NM_HOST"]).succeeded(), "a.test\n");
}
