//! Every signing key changes under a running job.

use hadoop::rpc::Identity;
use hadoop::token::UserToken;
use model::calls::GetContainerStatuses;
use model::claims::UserClaim;
use model::records::{ContainerPhase, ExitStatus};

use super::{HOUR_MS, client_of, is_taken, issue, refusal, secure};
use crate::harness::{Master, block_on, wait_until};

#[test]
fn jobs_and_users_notice_nothing_when_the_keys_are_replaced() {
    let cluster = &(secure().set("yarn.am.liveness-monitor.expiry-interval-ms", 6000))
        .set("yarn.resourcemanager.rm.container-allocation.expiry-interval-ms", 9000)
        .set("yarn.resourcemanager.am-rm-tokens.master-key-rolling-interval-secs", 19)
        .set("yarn.resourcemanager.nm-tokens.master-key-rolling-interval-secs", 9)
        .set("yarn.resourcemanager.delegation.key.update-interval", 1000)
        .start();
    let early = issue(cluster, "alice", HOUR_MS);
    let script = cluster.gate("rolled");
    let job = cluster.spawn(&["run", "--retries", "0", "--", "sh", "-c", &script]);
    let mut master = Master::register(cluster, "default");
    let first = master.obtain(1, 128).remove(0);
    let id = first.container.id;
    let node = &first.container.node;
    master.launch(&first, &cluster.gate("rolled"));

    let old_master_token = master.token.clone();
    let old_node_token = master.node_token(node);
    let status = GetContainerStatuses { ids: vec![id] };
    wait_until("the first node key and master key to be retired", || {
        master.heartbeat();
        let statuses = block_on(master.node(node).call(&status)).unwrap().succeeded;
        assert_ne!(statuses[0].phase, ContainerPhase::Done);
        let to_node = client_of(&node.to_string(), Identity::Token(old_node_token.clone()));
        let to_manager = cluster.client(Identity::Token(old_master_token.clone()));
        refusal(block_on(to_node.call(&status))).is_some()
            && block_on(to_manager.call(&status)).unwrap_err().to_string().contains("Invalid AMRMToken")
    });

    let second = master.obtain(1, 128).remove(0);
    master.launch(&second, "true");
    cluster.write("rolled", "");
    assert_eq!([id, second.container.id].map(|id| master.completion_of(id).exit), [ExitStatus::SUCCESS; 2]);
    job.finish().succeeded();

    let late = issue(cluster, "alice", HOUR_MS);
    assert_eq!([&early, &late].map(|token| UserClaim::read(&token.identifier).unwrap().key_id), [1, 2]);
    assert!(is_taken(cluster, &early) && is_taken(cluster, &late));
}
