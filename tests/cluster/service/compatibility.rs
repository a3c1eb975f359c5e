//! Holds `docs/compatibility.md` against Hadoop's jars and a running cluster.

use std::collections::{BTreeMap, BTreeSet};

use config::{Configuration, ineffective_keys};
use hadoop::rpc::{CallError, Client, Identity, Protocol, Request};

use super::yarn::Yarn;
use crate::harness::{Java, Master, assert_contains, block_on};

const PAGE: &str = include_str!("../../../docs/compatibility.md");

/// For each row of the tables below a heading: the quoted words of its first cell, and its second cell.
fn rows(heading: &str) -> Vec<(Vec<&'static str>, &'static str)> {
    let (_, section) =
        PAGE.split_once(&format!("# {heading}\n")).unwrap_or_else(|| panic!("no heading {heading}"));
    let lines =
        section.lines().take_while(|line| !line.starts_with('#')).filter(|line| line.starts_with("| `"));
    let row = |line: &'static str| {
        let cells: Vec<_> = line.split('|').collect();
        (cells[1].split('`').skip(1).step_by(2).collect(), cells[2].trim())
    };
    lines.map(row).collect()
}

#[test]
fn the_page_lists_each_of_hadoops_methods_and_keys_as_it_is_served() {
    let java = Java::take_turn();
    let cluster = java.cluster().start();
    let mut yarn = Yarn::start(&java, &cluster);
    assert_keys(
        &yarn.prints("keys", &[]).split(' ').filter(|key| key.starts_with("yarn.")).collect::<Vec<_>>(),
    );

    let mut master = Master::register(&cluster, "default");
    let node = master.obtain(1, 128).remove(0).container.node;
    let user = || cluster.client(Identity::User(cluster.user()));
    for (heading, protocol, client) in [
        ("Client protocol", Protocol::Client, user()),
        ("Admin protocol", Protocol::Admin, user()),
        ("High-availability protocol", Protocol::HighAvailability, user()),
        ("Container protocol", Protocol::Container, master.node(&node)),
        (
            "Application master protocol",
            Protocol::Master,
            cluster.client(Identity::Token(master.token.clone())),
        ),
    ] {
        let in_hadoop = yarn.prints(&format!("methods {}", protocol.class_name()), &[]);
        let served: BTreeMap<_, _> = in_hadoop
            .split(' ')
            .map(|method| (method, refusal(&client, protocol, method).is_none()))
            .collect();
        let mut documented = BTreeMap::new();
        for (methods, status) in rows(heading) {
            assert!(["served", "differs", "not served"].contains(&status), "{status}");
            documented.extend(methods.into_iter().map(|method| (method, status != "not served")));
        }
        assert_eq!(documented, served, "{heading}");
    }
    assert_contains(&refusal(&user(), Protocol::Admin, "deregisterSubCluster").unwrap(), &["federation"]);
}

/// The answer if the method is not served. One that is may still refuse a call with no arguments.
fn refusal(client: &Client, protocol: Protocol, method: &str) -> Option<String> {
    match block_on(client.send(&Request::bare(protocol, method))) {
        Ok(_) => None,
        Err(CallError::Refused(refusal)) => {
            Some(refusal.message).filter(|text| text.contains("does not serve"))
        }
        Err(other) => panic!("{method}: {other}"),
    }
}

fn has_effect(key: &str) -> bool {
    let mut conf = Configuration::default();
    conf.set(key, "1");
    let ineffective = ineffective_keys(&conf);
    assert!(
        ineffective.iter().all(|it| it.meant.is_none()),
        "Hadoop's own key is taken for a misspelling: {key}"
    );
    ineffective.is_empty()
}

fn assert_keys(in_hadoop: &[&str]) {
    for key in rows("Keys with a difference").into_iter().flat_map(|(keys, _)| keys) {
        assert!(has_effect(key), "{key} is not served");
    }
    let mut unserved = BTreeSet::new();
    for prefix in ["yarn.resourcemanager.", "yarn.nodemanager.", "yarn."] {
        for name in rows(&format!("Not served, below `{prefix}`")).into_iter().flat_map(|(names, _)| names) {
            let pattern = format!("{prefix}{name}");
            let matches = |key: &&&str| match pattern.split_once('*') {
                Some((start, end)) => key.starts_with(start) && key.ends_with(end),
                None => **key == pattern,
            };
            assert!(in_hadoop.iter().any(|key| matches(&key)), "Hadoop has no {pattern}");
            unserved.extend(in_hadoop.iter().filter(matches).copied());
        }
    }
    let wrong: Vec<_> = in_hadoop.iter().filter(|key| has_effect(key) == unserved.contains(*key)).collect();
    assert!(wrong.is_empty(), "these are served but listed as not, or the other way round: {wrong:#?}");
}
