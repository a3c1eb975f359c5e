use futures_util::future::join_all;

use super::cluster::{Cluster, soon, until};
use crate::{Compaction, HandOverError, LeadershipLost, MAX_ENTRY_BYTES, Role};

#[tokio::test]
async fn one_three_and_five_members_keep_what_they_acknowledged_through_a_restart() {
    for size in [1, 3, 5] {
        let mut cluster = Cluster::new(size);
        cluster.start_all().await;
        for number in 0..10 {
            cluster.commit(format!("entry {number}")).await;
        }
        cluster.converge().await;
        cluster.stop_all().await;
        cluster.start_all().await;
        // Nothing is proposed after the restart.
        cluster.converge().await;
        cluster.stop_all().await;
    }
}

#[tokio::test]
async fn members_may_start_in_any_order_and_agree_on_the_view() {
    let mut cluster = Cluster::new(3);
    cluster.bootstrap().await;
    cluster.start("rm3").await;
    assert_eq!(cluster.replica("rm3").view().borrow().role, Role::Candidate);
    cluster.start("rm2").await;
    cluster.commit("before rm1").await;
    cluster.start("rm1").await;
    cluster.converge().await;
    until("one leader that all know", || {
        let views: Vec<_> =
            cluster.members.keys().map(|id| cluster.replica(id).view().borrow().clone()).collect();
        let count = |role| views.iter().filter(|view| view.role == role).count();
        (count(Role::Leader), count(Role::Follower)) == (1, 2)
            && views.iter().all(|view| (&view.leader, view.term) == (&views[0].leader, views[0].term))
    })
    .await;
    assert_eq!(cluster.replica("rm1").view().borrow().members["rm2"].address, cluster.members["rm2"]);
    cluster.stop_all().await;
}

#[tokio::test]
async fn entries_are_applied_in_call_order_and_return_the_verdict() {
    let mut cluster = Cluster::new(1);
    cluster.start_all().await;
    let (_, leadership) = cluster.leader().await;
    let entries: Vec<_> = (0..500).map(|number| format!("{number}").into_bytes()).collect();
    let proposals: Vec<_> = entries.iter().map(|entry| leadership.propose(entry.clone())).collect();
    assert!(join_all(proposals.into_iter().rev()).await.iter().all(|verdict| *verdict == Ok(true)));
    assert_eq!(leadership.propose(b"#fenced".to_vec()).await, Ok(false));
    assert_eq!(cluster.entries("rm1"), entries);

    assert_eq!(leadership.propose(vec![0; MAX_ENTRY_BYTES + 1]).await, Err(LeadershipLost));
    assert_eq!(leadership.propose(b"after a gap".to_vec()).await, Err(LeadershipLost));
    assert_eq!(cluster.leader().await.1.term(), leadership.term());
    assert_eq!(cluster.entries("rm1"), entries);
    cluster.stop_all().await;
}

#[tokio::test]
async fn another_member_takes_over_from_a_stopped_leader() {
    let mut cluster = Cluster::new(3);
    cluster.start_all().await;
    for round in 0..3 {
        cluster.commit(format!("before {round}")).await;
        let (leader, leadership) = cluster.leader().await;
        cluster.stop(&leader).await;
        assert!(!leadership.holds_lease() && !leadership.confirm().await);
        assert_eq!(leadership.propose(b"late".to_vec()).await, Err(LeadershipLost));
        cluster.commit(format!("after {round}")).await;
        cluster.start(&leader).await;
        cluster.converge().await;
    }
    cluster.stop_all().await;
}

#[tokio::test]
async fn a_minority_commits_nothing_and_its_lease_lapses() {
    let mut cluster = Cluster::new(3);
    cluster.start_all().await;
    let (leader, leadership) = cluster.leader().await;
    for id in cluster.others(&leader) {
        cluster.stop(&id).await;
    }
    assert_eq!(soon("a refusal", leadership.propose(b"alone".to_vec())).await, Err(LeadershipLost));
    assert!(!leadership.holds_lease() && !leadership.confirm().await);
    assert!(cluster.entries(&leader).is_empty());
    let mut view = cluster.replica(&leader).view();
    soon("the view", view.wait_for(|view| view.role == Role::Candidate && view.leader.is_none()))
        .await
        .unwrap();

    cluster.start(&cluster.others(&leader)[0]).await;
    cluster.commit("with a quorum").await;
    cluster.converge().await;
    cluster.stop_all().await;
}

#[tokio::test]
async fn a_leader_that_is_cut_off_loses_its_lease_before_another_gains_one() {
    // The old leader still reaches one member, without which the others are no quorum.
    let mut cluster = Cluster::cuttable(5);
    cluster.start_all().await;
    let (old, leadership) = cluster.leader().await;
    let mut others = cluster.others(&old);
    let down = others.pop().unwrap();
    cluster.stop(&down).await;
    for other in others[1..].iter() {
        cluster.cut(&old, other);
    }
    cluster.leader_among(&others).await;
    assert!(!leadership.holds_lease());
    soon("the loss", leadership.lost()).await;
    cluster.heal();
    cluster.commit("healed").await;
    cluster.converge().await;
    cluster.stop_all().await;
}

#[tokio::test]
async fn what_a_cut_off_leader_logged_alone_is_replaced() {
    let mut cluster = Cluster::cuttable(3);
    cluster.start_all().await;
    let (old, leadership) = cluster.leader().await;
    let others = cluster.others(&old);
    for other in others.iter() {
        cluster.cut(&old, other);
    }
    let orphan = leadership.propose(b"orphan".to_vec());
    cluster.leader_among(&others).await;
    assert!(!leadership.holds_lease());
    cluster.commit("kept").await;
    assert_eq!(soon("a refusal", orphan).await, Err(LeadershipLost));
    cluster.heal();
    cluster.converge().await;
    cluster.stop(&old).await;
    cluster.start(&old).await;
    cluster.converge().await;
    assert!(cluster.entries(&old).iter().all(|entry| entry == "kept"));
    cluster.stop_all().await;
}

#[tokio::test]
async fn a_member_that_cannot_win_does_not_raise_its_term() {
    let mut cluster = Cluster::new(3);
    cluster.bootstrap().await;
    cluster.start("rm1").await;
    // Nothing is meant to happen, so there is no condition to wait on.
    tokio::time::sleep(crate::Timing::default().election_max * 5).await;
    assert_eq!(cluster.replica("rm1").progress().term, 0);
    cluster.stop_all().await;
}

#[tokio::test]
async fn a_member_that_missed_a_compaction_catches_up_from_a_snapshot_and_leads() {
    let by_entries = Compaction { after_entries: 8, keep_entries: 2, ..Compaction::default() };
    let by_bytes = Compaction { after_bytes: 500_000, ..Compaction::default() };
    for compaction in [by_entries, by_bytes] {
        let mut cluster = Cluster::new(3);
        cluster.compaction = compaction;
        cluster.start_all().await;
        cluster.commit("first").await;
        cluster.converge().await;
        cluster.stop("rm3").await;
        // Enough for a snapshot of several chunks, and then until both logs have lost their start.
        let compacted = |cluster: &Cluster, id| cluster.replica(id).progress().first_index > 10;
        for number in 0..u8::MAX {
            cluster.commit(vec![number | 0x80; 100_000]).await;
            if number > 25 && compacted(&cluster, "rm1") && compacted(&cluster, "rm2") {
                break;
            }
        }
        cluster.start("rm3").await;
        cluster.converge().await;
        until("an installed snapshot", || cluster.replica("rm3").progress().snapshots_installed > 0).await;
        cluster.make_leader("rm3").await;
        cluster.commit("led by rm3").await;
        cluster.stop_all().await;
        cluster.start_all().await;
        cluster.converge().await;
        cluster.stop_all().await;
    }
}

#[tokio::test]
async fn a_member_whose_folder_was_moved_aside_copies_the_state() {
    let mut cluster = Cluster::new(3);
    cluster.start_all().await;
    cluster.commit("entry").await;
    cluster.converge().await;
    let follower = cluster.others(&cluster.leader().await.0).remove(0);
    cluster.stop(&follower).await;
    std::fs::rename(cluster.dir(&follower), cluster.dir("aside")).unwrap();
    cluster.start(&follower).await;
    cluster.converge().await;
    cluster.stop_all().await;
}

#[tokio::test]
async fn a_hand_over_ends_the_lease_and_moves_the_leadership() {
    let mut cluster = Cluster::new(3);
    cluster.start_all().await;
    cluster.commit("before").await;
    for successor in ["rm2", "rm3", "rm1"] {
        let (leader, leadership) = cluster.leader().await;
        cluster.make_leader(successor).await;
        assert!(leader == successor || !leadership.holds_lease());
        cluster.commit(successor).await;
    }
    soon("a hand-over to anyone", async {
        loop {
            let (leader, leadership) = cluster.leader().await;
            if cluster.replica(&leader).hand_over(None).await.is_ok() {
                assert_eq!(leadership.propose(b"late".to_vec()).await, Err(LeadershipLost));
                break;
            }
        }
    })
    .await;
    cluster.converge().await;
    cluster.stop_all().await;
}

#[tokio::test]
async fn a_hand_over_that_cannot_work_is_refused() {
    let mut alone = Cluster::new(1);
    alone.start_all().await;
    let (_, leadership) = alone.leader().await;
    let unknown = "rm9".to_owned();
    assert_eq!(alone.replica("rm1").hand_over(None).await, Err(HandOverError::NoSuccessor));
    assert_eq!(
        alone.replica("rm1").hand_over(Some(unknown.clone())).await,
        Err(HandOverError::NotAVoter(unknown))
    );
    assert!(leadership.holds_lease());
    alone.stop_all().await;

    let mut cluster = Cluster::new(3);
    cluster.bootstrap().await;
    cluster.start("rm1").await;
    assert_eq!(cluster.replica("rm1").hand_over(None).await, Err(HandOverError::NotLeader));
    cluster.start("rm2").await;
    let refusal = loop {
        match cluster.replica(&cluster.leader().await.0).hand_over(Some("rm3".to_owned())).await {
            Err(HandOverError::NotLeader) => {}
            outcome => break outcome,
        }
    };
    assert_eq!(refusal, Err(HandOverError::NotReady("rm3".to_owned())));
    cluster.stop_all().await;
}

#[tokio::test]
async fn entries_of_sixteen_mebibytes_replicate_and_survive_a_restart() {
    let mut cluster = Cluster::new(3);
    cluster.start_all().await;
    cluster.commit(vec![b'a'; 16 << 20]).await;
    cluster.commit("small").await;
    cluster.stop_all().await;
    cluster.start_all().await;
    cluster.converge().await;
    cluster.stop_all().await;
}

#[tokio::test]
async fn an_entry_that_cannot_be_applied_stops_the_member_with_the_reason() {
    let mut cluster = Cluster::new(1);
    cluster.start_all().await;
    let (_, leadership) = cluster.leader().await;
    assert_eq!(soon("a refusal", leadership.propose(b"!".to_vec())).await, Err(LeadershipLost));
    let reason = soon("the failure", cluster.replica("rm1").failed()).await;
    assert!(reason.contains("log entry 2 cannot be applied: no such decision"), "{reason}");
    cluster.stop_all().await;
}

#[tokio::test]
async fn a_snapshot_that_cannot_be_written_stops_the_member_and_loses_nothing() {
    let mut cluster = Cluster::new(1);
    cluster.compaction.after_bytes = 1;
    cluster.start_all().await;
    let obstacle = cluster.dir("rm1").join("snapshot.new");
    std::fs::create_dir(&obstacle).unwrap();
    cluster.commit("entry").await;
    let reason = soon("the failure", cluster.replica("rm1").failed()).await;
    assert!(reason.contains("rm1/snapshot"), "{reason}");
    cluster.stop_all().await;
    std::fs::remove_dir(obstacle).unwrap();
    cluster.start_all().await;
    cluster.converge().await;
    cluster.stop_all().await;
}
