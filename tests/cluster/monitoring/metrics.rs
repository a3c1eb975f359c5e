//! `/metrics`, `/health` and `/ready`, and the dashboard and rules that rest on them.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::Value;

use crate::harness::{Cluster, Outcome, assert_contains, kill, wait_for, wait_until};
use crate::rest::Web;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const DASHBOARD: &str = include_str!("../../../monitoring/dashboard.json");
const RULES: &str = include_str!("../../../monitoring/alerts.yml");
const MANUAL: &str = include_str!("../../../docs/monitoring.md");

/// Runs `script` in the checkout, with `input` as `$1`.
#[track_caller]
fn promtool(script: &str, input: &str) {
    let script = format!(
        "source tests/packages.sh; has promtool || die 'promtool is missing; tests/run installs it'; {script}"
    );
    Outcome::of(Command::new("bash").current_dir(ROOT).args(["-c", &script, "promtool", input])).succeeded();
}

fn scrape(web: &Web) -> String {
    web.fetch("/metrics").expect(200).to_owned()
}

fn value(metrics: &str, series: &str) -> Option<f64> {
    metrics
        .lines()
        .find_map(|line| line.strip_prefix("heddle_")?.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

#[track_caller]
fn wait_for_value(web: &Web, series: &str, expected: f64) -> String {
    wait_for(&format!("{series} to be {expected}"), || {
        Some(scrape(web)).filter(|metrics| value(metrics, series) == Some(expected))
    })
}

fn names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("heddle_")).collect()
}

#[test]
fn promtool_accepts_the_rules_and_the_dashboards_queries() {
    promtool("promtool check rules monitoring/alerts.yml", "");
    promtool("promtool test rules tests/cluster/monitoring/alerts-test.yml", "");

    let dashboard: Value = serde_json::from_str(&DASHBOARD.replace("$__rate_interval", "5m")).unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().filter_map(|panel| panel["targets"].as_array());
    let rules: Vec<_> = (targets.flatten().enumerate())
        .map(|(index, target)| serde_json::json!({ "record": format!("query{index}"), "expr": target["expr"] }))
        .collect();
    assert!(rules.len() > 20);
    let file = serde_json::json!({ "groups": [{ "name": "dashboard", "rules": rules }] });
    promtool(r#"promtool check rules <(echo "$1")"#, &file.to_string());
}

#[test]
fn the_metrics_and_readiness_follow_work_a_failover_and_a_lost_quorum() {
    let cluster = Cluster::builder()
        .steady_managers()
        .node_size(2048, 8)
        .queues(&[
            ("root.queues", "default,people"),
            ("root.default.capacity", "1w"),
            ("root.people.capacity", "1w"),
            ("root.people.auto-queue-creation-v2.enabled", "true"),
        ])
        .start();
    let web = |daemon: &crate::harness::Daemon| Web::at(daemon.web().to_owned());
    let first = cluster.leader();
    let node = web(&cluster.nodes()[0]);
    let leader = web(&first);

    cluster.heddle(&["run", "-n", "2", "--memory", "256m", "--", "true"]).succeeded();
    wait_for_value(&leader, r#"applications_ended_total{state="FINISHED"}"#, 1.0);
    let gate = cluster.gate("go");
    cluster.submit(&["--queue", "root.people.alice", "-n", "2", "--memory", "1g", "--", "sh", "-c", &gate]);
    wait_for_value(&node, r#"node_containers{execution="GUARANTEED",stage="running"}"#, 2.0);
    let of_leader = wait_for("the limit that holds a task", || {
        Some(scrape(&leader)).filter(|metrics| metrics.contains("heddle_held_applications{limit="))
    });
    for (series, expected) in [
        ("leader", 1),
        ("containers_granted_total", 3),
        ("pending_containers", 1),
        ("auto_created_queues", 1),
        (r#"applications{state="RUNNING"}"#, 1),
        (r#"nodes{state="RUNNING"}"#, 1),
        (r#"cluster_capacity_memory_bytes{partition=""}"#, 2u32 << 30),
        (r#"queue_pending_memory_bytes{partition="",queue="root.people"}"#, 1 << 30),
        (r#"queue_containers{partition="",queue="root.people"}"#, 2),
    ] {
        assert_eq!(value(&of_leader, series), Some(expected.into()), "{series} in\n{of_leader}");
    }
    for series in ["grant_latency_seconds_count", "commit_latency_seconds_count"] {
        assert!(value(&of_leader, series).unwrap() > 0.0, "{series}");
    }

    let follower = cluster.managers().into_iter().find(|manager| manager.id != first.id).unwrap();
    let of_follower = scrape(&web(&follower));
    let of_node = scrape(&node);
    assert_eq!([value(&of_follower, "leader"), value(&of_follower, "has_leader")], [Some(0.0), Some(1.0)]);
    assert!(!of_follower.contains("heddle_queue_"));
    for metrics in [&of_leader, &of_follower, &of_node] {
        promtool(r#"printf %s "$1" | promtool check metrics"#, metrics);
        assert!(metrics.lines().all(|line| line.starts_with("heddle_") || line.starts_with('#')));
        assert!(
            !["alice", "application_1", "container_1"].iter().any(|unbounded| metrics.contains(unbounded))
        );
    }
    let served = &names(&of_leader) | &names(&of_node);
    let missing = &(&names(DASHBOARD) | &names(RULES)) - &served;
    assert!(missing.is_empty(), "the dashboard or the rules use {missing:?}");
    for line in of_leader.lines().chain(of_node.lines()).filter(|line| line.starts_with("# TYPE")) {
        let name = line.split(' ').nth(2).unwrap().trim_start_matches("heddle_");
        let family = name.trim_end_matches("_memory_bytes").trim_end_matches("_vcores");
        assert!(
            [format!("`{name}`"), format!("`{family}_*`")].iter().any(|row| MANUAL.contains(row)),
            "{name}"
        );
    }
    for ready in [&leader, &web(&follower), &node] {
        assert_eq!(ready.fetch("/ready").expect(200), "ok\n");
    }

    let elections = value(&of_follower, "elections_total").unwrap();
    kill(first.pid);
    let second = cluster.leader();
    let of_second = wait_for_value(&web(&second), r#"applications_ended_total{state="FINISHED"}"#, 1.0);
    assert_contains(
        &of_second,
        &[&format!(r#"heddle_follower_silence_seconds{{follower="{}"}} inf"#, first.id)],
    );
    promtool(r#"printf %s "$1" | promtool check metrics"#, &of_second);
    assert!(value(&of_second, &format!(r#"follower_lag_entries{{follower="{}"}}"#, first.id)).unwrap() > 0.0);
    wait_until("the election to count", || {
        value(&scrape(&web(&follower)), "elections_total") > Some(elections)
    });

    let last = web(&cluster.managers().into_iter().find(|manager| manager.id != second.id).unwrap());
    kill(second.pid);
    for (daemon, series, reason) in
        [(&last, "has_leader", "no leader"), (&node, "node_connected", "not connected")]
    {
        wait_for_value(daemon, series, 0.0);
        assert_contains(daemon.fetch("/ready").expect(503), &[reason]);
        daemon.fetch("/health").expect(200);
    }
}
