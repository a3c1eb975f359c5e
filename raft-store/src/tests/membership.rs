use std::sync::Arc;
use std::time::Duration;

use openraft::storage::RaftLogStorageExt;

use super::cluster::{Cluster, Journal, soon, until};
use super::tcp::Tcp;
use crate::peer::client::Dialer;
use crate::peer::messages::{AppendEntries, PeerReply, PeerRequest, RequestVote};
use crate::records::{Floor, LogPosition, MemberIdentity, Membership, StoredEntry, StoredPayload, Vote};
use crate::storage::folder;
use crate::storage::log::LogStore;
use crate::types::{Name, RaftMembership};
use crate::{MembershipError, Replica};

/// Asks each leader in turn, as a client would on a machine so loaded that they change.
async fn change(
    cluster: &Cluster,
    change: impl AsyncFn(&Replica) -> Result<(), MembershipError>,
) -> Result<(), MembershipError> {
    loop {
        match soon("a change", change(cluster.replica(&cluster.leader().await.0))).await {
            Err(MembershipError::NotLeader) => {}
            outcome => return outcome,
        }
    }
}

fn voters(cluster: &Cluster, id: &str) -> Vec<String> {
    let members = cluster.replica(id).view().borrow().members.clone();
    members.into_iter().filter(|(_, member)| member.voter).map(|(id, _)| id).collect()
}

#[tokio::test]
async fn one_member_grows_to_three_and_is_itself_replaced() {
    let mut cluster = Cluster::new(3);
    cluster.compaction.after_entries = 3;
    cluster.compaction.keep_entries = 0;
    let all = cluster.members.clone();
    cluster.members.retain(|id, _| id == "rm1");
    cluster.start_all().await;
    for number in 0..10 {
        cluster.commit(format!("entry {number}")).await;
    }
    let absent = change(&cluster, async |leader| leader.add_member("rm2", &all["rm2"]).await).await;
    assert!(matches!(absent, Err(MembershipError::Unreachable { .. })), "{absent:?}");
    let last = change(&cluster, async |leader| leader.remove_member("rm1").await).await;
    assert_eq!(last, Err(MembershipError::WouldLoseQuorum("rm1".to_owned())));

    cluster.members = all.clone();
    for id in ["rm2", "rm3"] {
        cluster.start(id).await;
        assert_eq!(change(&cluster, async |leader| leader.add_member(id, &all[id]).await).await, Ok(()));
    }
    let removal = loop {
        cluster.make_leader("rm3").await;
        match change(&cluster, async |leader| leader.remove_member("rm1").await).await {
            Err(MembershipError::IsLeader) => {}
            outcome => break outcome,
        }
    };
    // A leader that was deposed while it removed the member leaves its successor nothing to do.
    assert!(matches!(removal, Ok(()) | Err(MembershipError::Unknown(_))), "{removal:?}");
    cluster.stop_all().await;

    cluster.start_these(&cluster.others("rm1")).await;
    cluster.commit("after the change").await;
    cluster.converge().await;
    assert_eq!([voters(&cluster, "rm2"), voters(&cluster, "rm3")], [["rm2", "rm3"], ["rm2", "rm3"]]);
    cluster.stop_all().await;
}

#[tokio::test]
async fn a_dead_member_can_be_removed_but_not_one_that_the_quorum_needs() {
    let mut cluster = Cluster::new(3);
    cluster.start_all().await;
    cluster.stop("rm3").await;
    let (leader, _) = cluster.leader().await;
    until("rm3 to count as silent", || {
        cluster
            .replica(&leader)
            .progress()
            .followers
            .get("rm3")
            .is_none_or(|rm3| rm3.silent_ms.is_none_or(|ms| ms > 1000))
    })
    .await;
    for (id, outcome) in [
        ("rm9", Err(MembershipError::Unknown("rm9".to_owned()))),
        ("rm2", Err(MembershipError::WouldLoseQuorum("rm2".to_owned()))),
        ("rm3", Ok(())),
    ] {
        assert_eq!(change(&cluster, async |leader| leader.remove_member(id).await).await, outcome);
    }
    cluster.commit("entry").await;
    cluster.stop_all().await;
}

#[tokio::test]
async fn a_member_that_lost_its_disk_does_not_contradict_its_forgotten_votes() {
    let mut cluster = Cluster::new(3);
    cluster.start_all().await;
    cluster.commit("acknowledged").await;
    cluster.converge().await;
    let reached = cluster.replica("rm2").progress();
    cluster.stop_all().await;
    std::fs::remove_dir_all(cluster.dir("rm1")).unwrap();

    // The others answer, but are too slow to elect anybody, so rm1 never catches up.
    let mut others = Vec::new();
    for id in ["rm2", "rm3"] {
        let mut config = cluster.config(id);
        config.timing.election_max = Duration::from_secs(3000);
        others.push(Replica::start(config, Box::new(Journal::default()), Arc::new(Tcp)).await.unwrap());
    }
    let identity =
        Arc::new(MemberIdentity { member: "rm2".to_owned(), initial_members: cluster.members.clone() });
    let (_, format) = tokio::sync::watch::channel(schema::Format::FIRST);
    let dialer = Dialer { format, transport: Arc::new(Tcp), identity, configured: Arc::default() };
    let mut client = dialer.client(&Name::new("rm1"), &cluster.members["rm1"]);
    let mut call = async |request| client.call(&request, Duration::from_secs(60)).await;
    let vote_request = |term, last| {
        PeerRequest::Vote(RequestVote {
            term,
            candidate: Name::new("rm2"),
            last: Some(last),
            handed_over: true,
        })
    };
    let behind = LogPosition { term: 1, index: 1 };
    let ahead = LogPosition { term: 99, index: 99 };

    for _restart in 0..2 {
        cluster.start("rm1").await;
        assert!(matches!(call(vote_request(reached.term, ahead)).await, Ok(PeerReply::No)));
        assert!(matches!(call(vote_request(100, behind)).await, Ok(PeerReply::No)));
        let leader = Vote { term: reached.term - 1, elected: true, candidate: Name::new("rm3") };
        let append = AppendEntries { leader, previous: None, entries: Vec::new(), committed: None };
        let reply = call(PeerRequest::AppendEntries(append)).await;
        assert!(matches!(reply, Ok(PeerReply::CurrentVote(vote)) if vote.term >= reached.term));
        cluster.stop("rm1").await;
    }
    cluster.start("rm1").await;
    assert!(matches!(call(vote_request(100, ahead)).await, Ok(PeerReply::Voted { granted: true, .. })));
    cluster.stop_all().await;
    for replica in others {
        replica.shutdown().await;
    }
}

#[tokio::test]
async fn a_term_that_only_a_removed_member_has_seen_does_not_shut_out_one_that_lost_its_disk() {
    let mut cluster = Cluster::new(3);
    cluster.start_all().await;
    cluster.make_leader("rm1").await;
    while change(&cluster, async |leader| leader.remove_member("rm3").await).await.is_err() {
        cluster.make_leader("rm1").await;
    }
    cluster.commit("before").await;
    cluster.stop("rm3").await;
    cluster.stop("rm2").await;
    std::fs::remove_dir_all(cluster.dir("rm2")).unwrap();
    // Discovery finds this floor if rm3 campaigned while it was cut off.
    let floor = Floor { term: 99, last: None };
    let identity = MemberIdentity { member: "rm2".to_owned(), initial_members: cluster.members.clone() };
    let folder = folder::check(&cluster.config("rm2"), Box::new(Journal::default())).unwrap();
    let released = folder.released.clone();
    drop(folder.open(&identity, floor, None).unwrap());
    released.cancelled().await;
    cluster.start("rm2").await;
    cluster.commit("after").await;
    cluster.converge().await;
    cluster.stop_all().await;
}

#[tokio::test]
async fn a_leader_undoes_its_own_half_done_removal_and_stays_a_voter() {
    let mut cluster = Cluster::new(3);
    let whole = RaftMembership::from(Membership::initial(&cluster.members));
    let sets =
        [&["rm1", "rm2", "rm3"][..], &["rm1", "rm2"]].map(|ids| ids.iter().map(|id| Name::new(id)).collect());
    let nodes: std::collections::BTreeMap<_, _> =
        whole.nodes().map(|(name, node)| (name.clone(), node.clone())).collect();
    let half_done = StoredEntry {
        position: LogPosition { term: 0, index: 1 },
        payload: StoredPayload::Membership((&RaftMembership::new(sets.into(), nodes).unwrap()).into()),
    };
    for id in cluster.members.keys() {
        let identity = MemberIdentity { member: id.clone(), initial_members: cluster.members.clone() };
        let folder = folder::check(&cluster.config(id), Box::new(Journal::default())).unwrap();
        let released = folder.released.clone();
        let (log, _) = folder.open(&identity, Floor::default(), None).unwrap();
        LogStore::new(log).blocking_append([half_done.clone().into()]).await.unwrap();
        released.cancelled().await;
    }
    cluster.start_all().await;
    let outcome = loop {
        cluster.make_leader("rm3").await;
        match cluster.replica("rm3").remove_member("rm3").await {
            Err(MembershipError::NotLeader | MembershipError::WouldLoseQuorum(_)) => {}
            outcome => break outcome,
        }
    };
    assert_eq!(outcome, Err(MembershipError::IsLeader));
    assert_eq!(voters(&cluster, "rm3"), ["rm1", "rm2", "rm3"]);
    cluster.commit("after").await;
    cluster.converge().await;
    cluster.stop_all().await;
}
