//! What many calls do to the audit log.

use hadoop::rpc::Identity;
use model::calls::{GetAttempts, KillApplication};
use serde_json::Value;

use super::{HOUR_MS, issue, secure};
use crate::harness::{Master, Sandbox, assert_contains, block_on, wait_until};

#[test]
fn ten_thousand_refused_reads_are_summed_up_and_displace_no_change() {
    const READS: u64 = 10_000;
    let folder = Sandbox::default();
    let builder = secure().nodes(0).set("heddle.rm.audit.dir", folder.path("audit"));
    let cluster = builder.set("heddle.rm.audit.max-mb", 1).start();
    let master = Master::register(&cluster, "default");
    let stranger = cluster.client(Identity::Token(issue(&cluster, "bob", HOUR_MS)));
    for _ in 0..READS {
        block_on(stranger.call(&GetAttempts { id: master.id })).unwrap_err();
    }
    wait_until("every refusal to be counted", || {
        let text = folder.read("audit/rm1.log");
        let lines = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let refusals = lines.filter(|line| line["user"] == "bob" && line["outcome"] == "refused");
        refusals.map(|line| line["count"].as_u64().unwrap_or(1)).sum::<u64>() == READS
    });
    assert_contains(&folder.read("audit/rm1.log"), &["create a token for bob"]);
}

#[test]
fn a_users_many_changes_displace_no_change_of_an_admin() {
    let folder = Sandbox::default();
    let builder = secure().nodes(0).set("heddle.rm.audit.dir", folder.path("audit"));
    let cluster = builder.set("heddle.rm.audit.max-mb", 1).start();
    let bob = Identity::Token(issue(&cluster, "bob", HOUR_MS));
    cluster.heddle(&["admin", "refresh", "admins"]).succeeded();
    let id = Master::register_as(&cluster, bob.clone()).id;
    let client = cluster.client(bob);
    // These lines take more than the whole space.
    for _ in 0..7000 {
        block_on(client.call(&KillApplication { id, reason: None })).unwrap();
    }
    let kept = folder.read("audit/rm1.log.admin");
    assert_contains(&kept, &["create a token for bob", "apply yarn.admin.acl"]);
    assert!(!kept.contains("kill"), "{kept}");
}
