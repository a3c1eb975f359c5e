//! What the `heddle` command says when it has no cluster to work with.

use crate::harness::{Cluster, Sandbox, assert_contains, files_under};

#[test]
fn with_no_cluster_a_command_says_how_to_start_one() {
    let sandbox = Sandbox::default();
    for command in [&["status"][..], &["app", "list"], &["node", "list"], &["env"]] {
        assert_contains(sandbox.heddle(command).failed(), &["no cluster", "heddle up"]);
    }
}

#[test]
fn bad_usage_exits_2_and_names_the_value() {
    let sandbox = Sandbox::default();
    for command in [
        &["up", "--rms", "2"][..],
        &["up", "--set", "no-equals-sign"],
        &["app", "show", "application_x"],
        &["app", "list", "--state", "sleeping"],
        &["app", "wait", "application_1_0001", "--timeout", "soon"],
    ] {
        let outcome = sandbox.heddle(command);
        assert_eq!(outcome.code, 2, "{outcome}");
        assert_contains(&outcome.stderr, &[command.last().unwrap()]);
    }
}

#[test]
fn a_malformed_configuration_file_is_named_with_its_line() {
    let source = Sandbox::default();
    let file =
        source.write("conf/yarn-site.xml", "<configuration>\n\n<property><name>a</nme>\n</configuration>");
    let (cluster, outcome) = Cluster::builder().files(source.path("conf")).try_start();
    assert_contains(outcome.failed(), &[&format!("{file}:3")]);
    assert_eq!(files_under(cluster.dir.as_ref()), [] as [std::path::PathBuf; 0]);
}
