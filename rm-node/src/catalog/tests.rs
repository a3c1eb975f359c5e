use std::sync::Arc;

use model::records::RefusalKind;

use super::record::MAX_SPENT_IDS;
use super::tokens::{MAX_LIFETIME_MS, MAX_PER_USER, TokenBook};
use super::*;
use crate::attempt::NodeNotice;
use crate::testing::{at, charter, handle, handle_in, submission};

const HOUR: Timestamp = 3_600_000;
const DAY: Timestamp = 24 * HOUR;

/// A book, and a clock.
struct Desk {
    book: TokenBook,
    policy: TokenPolicy,
    now: Timestamp,
}

fn admin() -> Asker {
    Asker { user: "boss".into(), is_admin: true, token: None }
}

fn holder(claim: &UserClaim) -> Asker {
    Asker { user: claim.user.clone(), is_admin: false, token: Some(claim.clone()) }
}

fn lasting(user: &str, lifetime: Timestamp) -> CreateToken {
    CreateToken { user: Some(user.into()), lifetime_ms: Some(lifetime as u64), ..CreateToken::default() }
}

fn founding(issued: Timestamp) -> UserClaim {
    UserClaim {
        id: 0,
        user: "boss".into(),
        renewer: String::new(),
        issued,
        last_expiry: issued + 365 * DAY,
        key_id: 0,
    }
}

impl Desk {
    fn new() -> Self {
        Self { book: TokenBook::default(), policy: Policy::with(&[]).tokens.clone(), now: DAY }
    }

    fn apply<T>(&mut self, ruling: Ruling<T>) -> Result<T, Refusal> {
        let (answer, changes) = ruling?;
        changes.iter().for_each(|change| self.book.apply(change));
        Ok(answer)
    }

    fn create(&mut self, asker: &Asker, call: CreateToken) -> Result<UserClaim, Refusal> {
        let ruling = self.book.create(asker, call, &self.policy, SigningKey::generate, self.now);
        self.apply(ruling).map(|record| record.claim.clone())
    }

    fn issue(&mut self, user: &str, lifetime: Timestamp) -> UserClaim {
        self.create(&admin(), lasting(user, lifetime)).unwrap()
    }

    fn revoke(&mut self, asker: &Asker, target: Target) -> Result<Vec<u32>, Refusal> {
        self.apply(self.book.revoke(asker, &target, &Default::default(), self.now))
    }

    fn pass(&mut self, span: Timestamp) {
        self.now += span;
        self.book.sweep(self.now).iter().for_each(|change| self.book.apply(change));
    }

    fn takes(&self, claim: &UserClaim) -> bool {
        self.book.check(claim, self.now).is_ok()
    }
}

#[test]
fn a_token_makes_no_longer_one_and_none_for_another_unless_it_is_an_admins() {
    let mut desk = Desk::new();
    let alice = desk.issue("alice", HOUR);
    let child = desk.create(&holder(&alice), lasting("alice", DAY)).unwrap();
    assert_eq!(child.last_expiry, alice.last_expiry);
    assert_eq!(desk.create(&holder(&alice), lasting("bob", 1)).unwrap_err().kind, RefusalKind::AccessControl);
    let promoted = Asker { is_admin: true, ..holder(&alice) };
    assert_eq!(desk.create(&promoted, lasting("bob", DAY)).unwrap().last_expiry, desk.now + DAY);
}

#[test]
fn revoking_a_token_ends_those_made_from_it_and_no_other() {
    let mut desk = Desk::new();
    let [alice, spare, bob] = ["alice", "alice", "bob"].map(|user| desk.issue(user, HOUR));
    let child = desk.create(&holder(&alice), CreateToken::default()).unwrap();
    let grandchild = desk.create(&holder(&child), CreateToken::default()).unwrap();
    for target in [Target::Id(alice.id), Target::AllOf("alice".into()), Target::Shown(alice.clone())] {
        assert_eq!(desk.revoke(&holder(&bob), target).unwrap_err().kind, RefusalKind::AccessControl);
    }
    assert_eq!(
        desk.revoke(&holder(&spare), Target::Id(alice.id)),
        Ok(vec![alice.id, child.id, grandchild.id])
    );
    assert_eq!(
        [&alice, &grandchild, &spare, &bob].map(|claim| desk.takes(claim)),
        [false, false, true, true]
    );
    assert_eq!(
        desk.create(&holder(&child), CreateToken::default()).unwrap_err().kind,
        RefusalKind::InvalidToken
    );
    assert_eq!(desk.revoke(&admin(), Target::Id(alice.id)), Ok(vec![]));
    assert!(desk.revoke(&admin(), Target::Id(99)).is_err());
}

#[test]
fn only_its_renewer_renews_a_token_and_never_past_its_last_expiry() {
    let mut desk = Desk::new();
    let [alice, yarn] = ["alice", "yarn"].map(|user| desk.issue(user, 30 * DAY));
    let call = CreateToken { renewer: "yarn".into(), ..CreateToken::default() };
    let [kept, neglected] = [(); 2].map(|()| desk.create(&holder(&alice), call.clone()).unwrap());
    let renew =
        |desk: &mut Desk, by, claim| desk.apply(desk.book.renew(&holder(by), claim, &desk.policy, desk.now));
    assert_eq!(renew(&mut desk, &alice, &kept).unwrap_err().kind, RefusalKind::AccessControl);
    for _ in 0..13 {
        desk.pass(DAY / 2);
        assert_eq!(renew(&mut desk, &yarn, &kept), Ok((desk.now + DAY).min(kept.issued + 7 * DAY)));
    }
    assert_eq!(renew(&mut desk, &yarn, &neglected).unwrap_err().kind, RefusalKind::InvalidToken);
    desk.pass(DAY / 2);
    assert!(!desk.takes(&kept));
}

#[test]
fn a_key_signs_for_a_day_and_stays_as_long_as_its_tokens() {
    let mut desk = Desk::new();
    let key_ids = [30 * DAY, DAY, HOUR].map(|lifetime| {
        let ids = [(); 2].map(|()| desk.issue("alice", lifetime).key_id);
        desk.pass(DAY);
        ids
    });
    assert_eq!(key_ids, [[1, 1], [2, 2], [3, 3]]);
    assert_eq!((Vec::from_iter(desk.book.keys.keys().copied()), desk.book.live.len()), (vec![1, 3], 2));
}

#[test]
fn requests_past_a_limit_are_refused_until_tokens_end() {
    let mut desk = Desk::new();
    for call in [
        lasting("alice", 0),
        lasting("alice", MAX_LIFETIME_MS + 1),
        lasting("alice", -1),
        lasting("a\nb", 1),
        CreateToken { note: "x".repeat(257), ..CreateToken::default() },
        CreateToken { renewer: "x".repeat(257), ..CreateToken::default() },
    ] {
        assert!(desk.create(&admin(), call).is_err());
    }
    (0..MAX_PER_USER).for_each(|_| drop(desk.issue("alice", HOUR)));
    assert!(desk.create(&admin(), lasting("alice", HOUR)).unwrap_err().message.contains("the limit"));
    desk.issue("bob", HOUR);
    desk.now += HOUR;
    desk.issue("alice", HOUR);
}

#[test]
fn a_founding_token_ends_when_it_is_revoked_or_a_later_one_is_seen() {
    let mut desk = Desk::new();
    let [first, second, third, ahead] = [1, 2, 3, 3 * DAY].map(founding);
    desk.apply(desk.book.enrol(second.clone(), desk.now)).unwrap();
    assert_eq!([&first, &second, &third, &ahead].map(|claim| desk.takes(claim)), [false, true, true, false]);
    assert_eq!(desk.revoke(&admin(), Target::Id(0)), Ok(vec![0]));
    assert_eq!([&second, &third].map(|claim| desk.takes(claim)), [false, true]);
    desk.pass(365 * DAY);
    assert!(!desk.takes(&third));
}

#[test]
fn a_restore_undoes_no_revocation_and_brings_back_the_backups_tokens_only_when_asked() {
    let mut desk = Desk::new();
    desk.apply(desk.book.enrol(founding(5), desk.now)).unwrap();
    let alice = desk.issue("alice", HOUR);
    let backup = desk.book.clone();
    desk.revoke(&admin(), Target::Id(alice.id)).unwrap();
    desk.book = backup.clone().restored_over(&desk.book, false);
    assert!(!desk.takes(&alice));

    let mut fresh = Desk::new();
    fresh.apply(fresh.book.enrol(founding(1), fresh.now)).unwrap();
    assert_eq!(backup.clone().restored_over(&fresh.book, false), fresh.book);
    fresh.book = backup.restored_over(&fresh.book, true);
    assert!(fresh.takes(&alice) && fresh.takes(&founding(1)));
}

fn founded(settings: &[(&str, &str)]) -> Catalog {
    let mut catalog = Catalog::new(&ClusterState::default(), Policy::with(settings), SigningKey::generate);
    handle(&mut catalog, Event::Wake, at(0));
    catalog
}

#[test]
fn a_node_key_is_known_a_turn_before_it_signs_and_a_turn_after() {
    let mut catalog = founded(&[("yarn.resourcemanager.nm-tokens.master-key-rolling-interval-secs", "1")]);
    // The interval is too short, and gives way to one and a half times a master's expiry.
    let turn = 1_350_000;
    for (millis, known, signing, is_told) in [
        (turn - 1, [true, true, false, false], 1, false),
        (turn, [true, true, true, false], 2, true),
        (2 * turn, [false, true, true, true], 3, true),
    ] {
        let messages = handle(&mut catalog, Event::Wake, at(millis));
        let keys = &catalog.record.identity.as_ref().unwrap().node_keys;
        assert_eq!(([1, 2, 3, 4].map(|id| keys.find(id).is_some()), keys.current.id), (known, signing));
        assert_eq!(matches!(messages[..], [Message::Roster(roster::Event::NodeKeysRolled)]), is_told);
    }
}

fn new_id(catalog: &mut Catalog) -> ApplicationId {
    catalog.new_id(&mut Step::new(at(0), Format::NEWEST)).unwrap()
}

fn submit(catalog: &mut Catalog, user: &str, submission: Submission) -> Result<(), Refusal> {
    let admission = Admission { user: Arc::from(user), ..charter(submission.clone(), 1).admission.clone() };
    let (reply, mut answer) = Responder::new();
    handle(catalog, Event::Submit { submission: Box::new(submission), verdict: Ok(admission), reply }, at(0));
    answer.try_recv().unwrap()
}

#[test]
fn a_users_unfinished_submissions_are_bounded_in_number_and_in_size() {
    let catalog =
        &mut founded(&[("heddle.rm.user.max-applications", "2"), ("heddle.rm.user.max-submitted-mb", "1")]);
    let [first, second, third, fourth] = [(); 4].map(|()| new_id(catalog));
    let large = |id| Submission { name: "x".repeat(600_000), ..submission(id) };
    submit(catalog, "alice", large(first)).unwrap();
    assert!(submit(catalog, "alice", large(second)).unwrap_err().message.contains("max-submitted-mb"));
    submit(catalog, "alice", submission(second)).unwrap();
    assert!(submit(catalog, "alice", submission(third)).unwrap_err().message.contains("max-applications"));
    submit(catalog, "alice", submission(second)).unwrap();
    submit(catalog, "bob", large(fourth)).unwrap();
    handle(catalog, Event::ApplicationEnded(first), at(0));
    submit(catalog, "alice", large(third)).unwrap();
}

#[test]
fn in_format_1_a_flood_of_node_changes_reaches_every_application_at_a_pace_and_with_each_nodes_latest() {
    let catalog = &mut founded(&[]);
    for _ in 0..100 {
        let id = new_id(catalog);
        submit(catalog, "alice", submission(id)).unwrap();
    }
    let node = |port| NodeId::new("host", port);
    let changes = (0..200).map(|port| (port, NodeChange::Unusable)).chain([(199, NodeChange::Usable)]);
    let tell =
        |(port, change)| handle_in(Format::FIRST, catalog, Event::NodeChanged(node(port), change), at(0));
    let mut told: Vec<_> = changes.flat_map(tell).collect();
    assert_eq!(told.len(), 5000);
    for millis in [100, 200, 300] {
        assert_eq!(catalog.next_wake(at(millis - 100)), Some(at(millis).elapsed));
        told.extend(handle(catalog, Event::Wake, at(millis)));
    }
    assert_eq!((told.len(), catalog.node_news.next_wake()), (200 * 100, None));
    assert!(matches!(
        told.last(),
        Some(Message::Application(_, application::Event::NodesChanged(NodeNotice::Unlogged(last, NodeChange::Usable)))) if *last == node(199)
    ));
}

#[test]
fn on_a_secure_cluster_an_id_is_good_once_and_only_after_it_is_issued() {
    let keys =
        [("heddle.security.enabled", "true"), ("yarn.resourcemanager.max-completed-applications", "0")];
    let catalog = &mut founded(&keys);
    let (slow, id) = (new_id(catalog), new_id(catalog));
    for made_up in [ApplicationId { number: id.number + 1, ..id }, ApplicationId::new(1, 1)] {
        assert!(submit(catalog, "bob", submission(made_up)).is_err());
    }
    submit(catalog, "alice", submission(id)).unwrap();
    handle(catalog, Event::ApplicationEnded(id), at(0));
    assert!(submit(catalog, "bob", submission(id)).is_err() && catalog.check_id(slow).is_ok());
    for _ in 0..MAX_SPENT_IDS {
        let later = new_id(catalog);
        catalog.archive(later, &mut Step::new(at(0), Format::NEWEST));
    }
    assert!(catalog.check_id(id).is_err() && catalog.check_id(slow).is_err());
}

#[test]
fn after_an_upgrade_the_keys_that_every_agent_has_are_replaced_as_fast_as_jobs_allow() {
    let mut catalog = Catalog::new(&ClusterState::default(), Policy::with(&[]), SigningKey::generate);
    catalog.on(Event::Wake, &mut Step::new(at(0), schema::Format::FIRST));
    let known_to_agents = catalog.record.identity.clone().unwrap().node_keys;
    for (millis, signs_shared, honours_shared) in [
        (1, true, true),
        (20_000, true, true),
        (20_001, false, true),
        (1_370_000, false, true),
        (1_370_001, false, false),
    ] {
        handle(&mut catalog, Event::Wake, at(millis));
        let identity = catalog.record.identity.as_ref().unwrap();
        let keys = &identity.node_keys;
        assert_eq!(identity.is_shared(&keys.current), signs_shared, "{millis}");
        assert_eq!(keys.find(1) == Some(&known_to_agents.current), honours_shared, "{millis}");
        assert_ne!(keys.find(2), known_to_agents.upcoming.as_ref());
    }
}
