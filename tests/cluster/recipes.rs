//! Runs the shell commands of `docs/recipes.md`.

use std::path::Path;
use std::process::Command;

use crate::harness::{Cluster, HEDDLE, Outcome, assert_contains};

const PAGE: &str = include_str!("../../docs/recipes.md");
const TORCH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/.tools/peers/torch");

/// The standard output of the commands under this heading, which must all succeed.
#[track_caller]
fn output_of(heading: &str, cluster: &Cluster) -> String {
    let (_, section) = PAGE.split_once(&format!("\n## {heading}\n")).unwrap();
    let (script, _) = section.split_once("```sh\n").unwrap().1.split_once("```").unwrap();
    let path =
        format!("{}:{}", Path::new(HEDDLE).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut bash = cluster.program("bash");
    bash.env("PATH", path).env("INTERFACE", "lo");
    Outcome::of(bash.args(["-euo", "pipefail", "-c", script])).succeeded().to_owned()
}

#[test]
fn the_recipes_work_as_they_are_written() {
    let cluster = Cluster::builder().secure().nodes(2).start();
    assert_eq!(output_of("A sweep", &cluster), "rate 0.1, seed 1\nrate 0.01, seed 2\nrate 0.001, seed 3\n");
    let repeated = output_of("Repeating the tasks that failed", &cluster);
    assert!(repeated.ends_with("[2] attempted\nit still fails\n") && repeated.contains("\n2 "), "{repeated}");
    assert_contains(&output_of("A pipeline", &cluster), &["SUCCEEDED", "reported\n"]);
    assert_eq!(cluster.read("models/3/model.txt"), "3\n");
    let debugged = output_of("Debugging", &cluster);
    assert!(debugged.starts_with("loading\n") && debugged.ends_with("\n3\n"), "{debugged}");
}

#[test]
#[ignore = "slow; tests/slow runs it"]
fn the_recipe_for_training_works_as_it_is_written() {
    let cluster = Cluster::builder().nodes(2).start();
    let pack = ["-cf", &cluster.path("env.tar"), "--exclude=include", "-C", TORCH, "."];
    Outcome::of(Command::new("tar").args(pack)).succeeded();
    assert_contains(&output_of("Training", &cluster), &["[0] sum 6", "[1] sum 6", "[2] sum 6"]);
}
