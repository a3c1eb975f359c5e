use std::collections::BTreeMap;

use model::delegation::DelegationToken;
use model::records::ApplicationId;

use super::world::{FOREIGN, MAX_AGE, RENEWAL_INTERVAL, SECOND, World, service_of};
use crate::events::{Machine, RenewalEvent, SubmittedTokens, TokenCall};
use crate::records::{NodeNumber, NodeSet};
use crate::testing::at;

const PROXY: (&str, &str) = ("yarn.resourcemanager.proxy-user-privileges.enabled", "true");
const ALWAYS_CANCEL: (&str, &str) = ("yarn.resourcemanager.delegation-token.always-cancel", "true");
const FOUR_CALLS: (&str, &str) = ("yarn.resourcemanager.delegation-token-renewer.thread-count", "4");
const NODE_EXPIRY: (&str, &str) = ("yarn.nm.liveness-monitor.expiry-interval-ms", "200000");

fn to_get(service: &str) -> SubmittedTokens {
    SubmittedTokens { to_get: [service.to_owned()].into(), ..SubmittedTokens::default() }
}

#[test]
fn a_failed_renewal_rejects_the_submission_and_leaves_its_tokens_alone() {
    let mut world = World::new(&[]);
    let [good, bad, unreachable] = ["a", "a", "b"].map(|service| world.issue(service));
    world.expiries[1] = None;
    world.down.insert("b");
    let [first, second] = [&bad, &unreachable].map(|other| world.submit(&[&good, other], true));
    world.run_for(59 * SECOND);
    let expected = "Failed to renew token: HDFS_DELEGATION_TOKEN 1 for a: it is unknown";
    assert_eq!(world.verdicts, [(first, Err(expected.to_owned()))].into());
    assert!(world.warnings(second).ends_with("2 for b: it is down"));

    world.run_for(SECOND);
    let text = world.verdicts[&second].clone().unwrap_err();
    assert!(text.contains("gave up after 60s") && text.ends_with("it is down"), "{text}");
    assert!(world.is_valid(&good) && world.state.renewal.tokens.is_empty());
}

#[test]
fn the_first_holder_decides_whether_the_last_one_cancels() {
    for (settings, first_cancels, expected) in
        [(&[][..], true, true), (&[], false, false), (&[ALWAYS_CANCEL], false, true)]
    {
        let mut world = World::new(settings);
        let token = world.issue("a");
        let mut for_web = token.clone();
        for_web.token.service = "web".to_owned();
        let first = world.submit(&[&token], first_cancels);
        world.answer_all();
        let second = world.submit(&[&for_web], !first_cancels);
        world.end(first);
        world.run_for(3 * RENEWAL_INTERVAL);
        assert!(world.is_valid(&token));
        world.end(second);
        world.fail_over();
        world.answer_all();
        assert_eq!(world.is_cancelled(&token), expected);
    }
}

#[test]
fn a_first_holder_that_keeps_its_token_decides_even_if_another_starts_sooner() {
    let mut world = World::new(&[]);
    let [shared, slow] = ["a", "b"].map(|service| world.issue(service));
    world.down.insert("b");
    let first = world.submit(&[&shared, &slow], false);
    let second = world.submit(&[&shared], true);
    world.run_for(SECOND);
    world.down.clear();
    world.run_for(10 * SECOND);
    world.end(first);
    world.end(second);
    world.answer_all();
    assert!(world.is_valid(&shared) && world.state.renewal.tokens.is_empty());
}

#[test]
fn a_shared_token_is_renewed_once_a_holder_names_a_known_service() {
    let mut world = World::new(&[]);
    let token = world.issue("a");
    let mut under_alias = token.clone();
    under_alias.token.service = FOREIGN.to_owned();
    let first = world.submit(&[&under_alias], true);
    world.answer_all();
    world.submit(&[&token], true);
    world.run_for(3 * RENEWAL_INTERVAL);
    assert!(world.is_valid(&token));
    assert_eq!(world.warnings(first), "");
}

#[test]
fn a_new_token_that_has_become_invalid_is_replaced() {
    let mut world = World::new(&[PROXY]);
    let id = world.submit_with(to_get("a"), true);
    world.answer_all();
    world.expiries[0] = None;
    world.run_for(2 * RENEWAL_INTERVAL);
    assert!(world.is_valid(&world.new_tokens(id)[0]));
    assert_eq!(world.warnings(id), "");
}

#[test]
fn a_warning_comes_before_the_expiry_and_goes_with_its_cause() {
    let mut world = World::new(&[]);
    let [token, foreign] = ["a", FOREIGN].map(|service| world.issue(service));
    let [id, other] = [&token, &foreign].map(|token| world.submit(&[token], true));
    world.answer_all();
    assert_eq!((&world.verdicts[&other], world.warnings(id)), (&Ok(()), ""));
    assert!(world.warnings(other).ends_with("it is not configured"));

    world.down.insert("a");
    world.run_for(RENEWAL_INTERVAL - 10 * SECOND);
    assert!(world.is_valid(&token) && world.warnings(id).contains("which expires at"));
    world.down.clear();
    world.fail_over();
    world.answer_all();
    assert_eq!(world.warnings(id), "");

    world.run_for(MAX_AGE - RENEWAL_INTERVAL);
    assert!(world.is_valid(&token) && world.warnings(id).contains("the end of its maximum age"));
}

#[test]
fn tokens_last_while_nodes_upload_logs() {
    let nodes = [NodeNumber::default(), NodeNumber::default().next()];
    let mut both = NodeSet::default();
    nodes.into_iter().for_each(|node| both.insert(node));
    // What each node reports: nothing, that it is uploading, or that its upload is over.
    for (reports, cancelled_after_seconds) in
        [([Some(true), Some(true)], 0), ([Some(true), None], 200), ([Some(true), Some(false)], 600)]
    {
        let mut world = World::new(&[NODE_EXPIRY]);
        let token = world.issue("a");
        let id = world.submit(&[&token], true);
        world.answer_all();
        world.on(RenewalEvent::Ended(id, both.clone()));
        world.fail_over();
        for (node, is_over) in nodes.into_iter().zip(reports).filter_map(|(node, it)| Some((node, it?))) {
            world.on(RenewalEvent::LogUploadReported { id, node, is_over });
        }
        for _ in 0..cancelled_after_seconds {
            assert!(world.is_valid(&token));
            world.run_for(SECOND);
        }
        if reports[1] == Some(false) {
            world.on(RenewalEvent::LogUploadReported { id, node: nodes[1], is_over: true });
        }
        world.answer_all();
        assert!(world.is_cancelled(&token), "{reports:?}");
    }
}

#[test]
fn a_silent_namenode_delays_only_those_who_need_it_and_submissions_go_first() {
    let mut world = World::new(&[FOUR_CALLS]);
    for _ in 0..10 {
        let token = world.issue("a");
        world.submit(&[&token], true);
    }
    world.answer_all();
    world.fail_over();
    let [late, other] =
        ["a", "b"].map(|service| world.issue(service)).map(|token| world.submit(&[&token], true));
    assert_eq!(Vec::from_iter(world.calls.iter().map(service_of)), ["a", "a", "b"]);
    world.answer(2);
    assert!(world.verdicts.contains_key(&other) && !world.verdicts.contains_key(&late));
    world.answer(0);
    world.answer(1);
    assert!(world.verdicts.contains_key(&late));
}

#[test]
fn an_application_starts_without_the_new_token_that_cannot_be_got() {
    let mut world = World::new(&[PROXY]);
    world.down.insert("a");
    let id = world.submit_with(to_get("a"), false);
    world.answer_all();
    assert_eq!(
        (&world.verdicts[&id], world.warnings(id)),
        (&Ok(()), "Cannot get a token of ann for a: it is down")
    );
    world.down.clear();
    world.run_for(SECOND);
    let [token] = world.new_tokens(id).try_into().unwrap();
    assert_eq!(world.warnings(id), "");
    world.end(id);
    world.answer_all();
    assert!(world.is_cancelled(&token));
}

/// The service `steady` is always up. The service `flaky` comes and goes.
fn random_run(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let is_proxy = random.bool();
    let mut world = World::new(&[FOUR_CALLS, (PROXY.0, if is_proxy { "true" } else { "false" })]);
    let mut tokens: Vec<(DelegationToken, bool)> = Vec::new();
    let mut live: BTreeMap<ApplicationId, Vec<DelegationToken>> = BTreeMap::new();
    let mut used = Vec::new();
    let mut cancelling = Vec::new();
    for _ in 0..3 * MAX_AGE / SECOND {
        match random.u32(..400) {
            0..4 => {
                let service = ["steady", "steady", "flaky", FOREIGN][random.usize(..4)];
                tokens.push((world.issue(service), random.bool()));
            }
            4..14 if !tokens.is_empty() => {
                let cancels = random.bool();
                let recent = tokens.iter().rev().take(4).filter(|(_, it)| *it == cancels && random.bool());
                let chosen = Vec::from_iter(recent.map(|(token, _)| token));
                let id = match &chosen[..] {
                    [] if is_proxy => world.submit_with(to_get("steady"), cancels),
                    [] => continue,
                    chosen => world.submit(chosen, cancels),
                };
                live.insert(id, chosen.into_iter().cloned().collect());
            }
            14..20 if !live.is_empty() => {
                // The later ones end sooner, so that some outlive their tokens.
                let place = random.usize(..live.len()).max(random.usize(..live.len()));
                let id = *live.keys().nth(place).unwrap();
                live.remove(&id);
                world.end(id);
            }
            20..24 if !world.down.remove("flaky") => drop(world.down.insert("flaky")),
            24..28 => {
                for call in std::mem::take(&mut world.calls).into_iter().filter(|_| random.bool()) {
                    world.serve(call);
                }
                world.fail_over();
            }
            _ => {}
        }
        for _ in 0..world.calls.len() * 2 {
            if !world.calls.is_empty() && random.bool() {
                world.answer(random.usize(..world.calls.len()));
            }
        }
        world.tick();
        live.retain(|id, _| !matches!(world.verdicts.get(id), Some(Err(_))));

        assert!(world.calls.len() <= 4);
        cancelling.clear();
        for call in &world.calls {
            if let TokenCall::Cancel(_, token) = call {
                cancelling.push(token.sequence);
            }
        }
        for (id, own) in live.iter().filter(|(id, _)| world.verdicts.contains_key(id)) {
            for token in own {
                assert!(
                    !world.is_cancelled(token) && !cancelling.contains(&token.sequence),
                    "{token} is in use"
                );
                let is_steady = token.token.service == "steady";
                let is_named = world.warnings(*id).contains(&format!("{token}"));
                assert!(world.is_valid(token) || is_named, "{token} has expired without a warning");
                assert!(world.is_valid(token) || !is_steady || world.wall() >= token.last_expiry);
                if !used.contains(token) {
                    used.push(token.clone());
                }
            }
            let mut for_nodes = own.clone();
            for_nodes.extend(world.new_tokens(*id));
            for_nodes.retain(|token| token.token.service == "steady");
            assert!(!is_proxy || for_nodes.is_empty() || for_nodes.iter().any(|token| world.is_valid(token)));
        }
    }

    world.down.clear();
    live.into_keys().for_each(|id| world.end(id));
    world.run_for(RENEWAL_INTERVAL);
    for (token, cancels) in tokens.iter().filter(|(token, _)| token.token.service != FOREIGN) {
        let is_over = world.is_cancelled(token) || world.wall() >= token.last_expiry;
        assert!(
            if *cancels { is_over || !used.contains(token) } else { !world.is_cancelled(token) },
            "{token}"
        );
    }
    let machine = &world.machine;
    assert!(machine.record.tokens.is_empty() && machine.record.holders.is_empty());
    assert!(machine.statuses.is_empty() && machine.by_secret.is_empty() && machine.failures.is_empty());
    assert!(machine.submissions.is_empty() && machine.next_wake(at(0)).is_none());
}

#[test]
fn tokens_stay_valid_while_they_are_used_and_are_cancelled_afterwards() {
    for seed in 0..30 {
        println!("seed {seed}");
        random_run(seed);
    }
}
