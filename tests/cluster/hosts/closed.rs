//! A cluster without tokens, on a host that has other users and a network.

use super::network::Network;
use crate::harness::{Outcome, assert_contains};

#[test]
fn without_tokens_a_cluster_serves_only_its_owner_unless_one_key_opens_it() {
    let Some(network) = Network::of(&["a", "b"]) else { return };
    let host = network.host("a");
    let neighbour = network.host("b");
    let heddle =
        |user, arguments: &str| Outcome::of(host.enter(user).arg("heddle").args(arguments.split(' ')));
    let up = |name: &str, settings: &[&str]| {
        let settings: String = settings.iter().map(|setting| format!(" --set {setting}")).collect();
        heddle("ann", &format!("up --dir /tmp/{name} --rms 1 --nodes 1{settings}"))
    };

    up("own", &[]).succeeded();
    host.shell("cp -r /tmp/own/conf /tmp/conf; chmod -R a+rX /tmp/conf");
    // One goes by Hadoop RPC and the other by HTTP.
    for command in ["app list", "member list"] {
        let run_as = |user| heddle(user, &format!("--conf /tmp/conf {command}"));
        assert_contains(run_as("heddle").failed(), &["serves only uid 1500", "belongs to uid 990"]);
        for user in ["ann", "root"] {
            run_as(user).succeeded();
        }
    }
    heddle("ann", "down --dir /tmp/own").succeeded();

    let on_the_network = ["yarn.resourcemanager.bind-host=0.0.0.0", "yarn.nodemanager.bind-host=0.0.0.0"];
    for (name, setting) in ["manager", "node"].into_iter().zip(on_the_network) {
        assert_contains(up(name, &[setting]).failed(), &["only on loopback", "allow-unauthenticated"]);
    }
    up("open", &[on_the_network[0], "heddle.security.allow-unauthenticated=true"]).succeeded();
    assert_contains(&host.read("/tmp/open/logs/rm1.log"), &["WARN", "can run any command"]);
    let site = host.read("/tmp/open/conf/yarn-site.xml").replace("127.0.0.1", &host.address);
    neighbour.write("/tmp/yarn-site.xml", &site);
    assert_contains(&neighbour.shell("heddle --conf /tmp node list"), &["RUNNING"]);
}
