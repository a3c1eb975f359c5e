//! Trees are written as `PATH KEY=VALUE ...` lines, with paths that leave out `root.`.

mod access;
mod creation;
mod parsing;
mod refresh;
mod shares;
mod validation;

use model::records::Resources;

use super::*;

pub(crate) const T2: &str = "
    . queues=a,b
    a 10/15 queues=a1,a2;  a.a1 30/45;  a.a2 70/85
    b 90 queues=b1,b2,b3;  b.b1 50/85;  b.b2 30/35;  b.b3 20/35";
const T1: &[&str] = &[
    T2,
    ". queues=a,b,c;  b 20
    c 70/70 queues=c1,c2,c3,c4;  c.c2 10/25;  c.c3 35/38;  c.c4 5/5
    c.c1 50/55 queues=c11,c12,c13;  c.c1.c11 15/30;  c.c1.c12 45/70;  c.c1.c13 40/40",
];
pub(crate) const T3: &[&str] = &[
    T2,
    ". red:100 blue:100
    a {red,blue} red:50/50 blue:50;  a.a1 red:50 blue:100;  a.a2 {red} red:50/60
    b {red,blue} red:50 blue:50;  b.b1 red:50 blue:50;  b.b2 red:25 blue:25;  b.b3 red:25 blue:25",
];
pub(crate) const T7: &str = ". queues=a,b;  a 50;  b 50";

/// `.` is root and `!` a global key. `30/45` is a capacity and its maximum, `red:30/45` the same for a
/// label, and `{red}` the accessible labels. In a value, `~` is a space. Later keys win.
pub(crate) fn source(texts: &[&str]) -> QueueSource {
    let mut pairs = Vec::new();
    for line in texts.iter().flat_map(|text| text.split(['\n', ';'])) {
        let mut words = line.split_whitespace();
        let prefix = match words.next() {
            None => continue,
            Some("!") => String::new(),
            Some(".") => "root.".to_owned(),
            Some(path) => format!("root.{path}."),
        };
        pairs.extend(
            words.flat_map(settings).map(|(key, value)| (format!("{prefix}{key}"), value.replace('~', " "))),
        );
    }
    QueueSource::from_pairs(pairs)
}

fn settings(word: &str) -> Vec<(String, &str)> {
    if let Some(labels) = word.strip_prefix('{') {
        return vec![("accessible-node-labels".to_owned(), labels.trim_end_matches('}'))];
    }
    if let Some((key, value)) = word.split_once('=').filter(|(key, _)| !key.contains('[')) {
        return vec![(key.to_owned(), value)];
    }
    let (label, figures) = word.split_once(':').unwrap_or(("", word));
    ["capacity", "maximum-capacity"]
        .map(|key| queue::in_partition(label, key))
        .into_iter()
        .zip(figures.split('/'))
        .collect()
}

fn plus<'a>(fixture: &[&'a str], more: &'a str) -> Vec<&'a str> {
    [fixture, &[more]].concat()
}

#[track_caller]
fn tree(texts: &[&str]) -> QueueTree {
    QueueTree::parse(&source(texts)).unwrap_or_else(|problems| panic!("{}", describe(&problems)))
}

#[track_caller]
pub(crate) fn assert_says(text: &str, phrase: &str) {
    assert!(text.contains(phrase), "`{phrase}` is not in: {text}");
}

#[track_caller]
fn assert_refused(texts: &[&str], phrase: &str) {
    assert_says(&describe(&QueueTree::parse(&source(texts)).map(drop).unwrap_err()), phrase);
}

fn share(tree: &QueueTree, queue: &str, partition: &str, memory_mb: i64) -> Share {
    tree.shares(partition, &Resources::new(memory_mb, 100))[&tree.find(queue).unwrap().id].clone()
}

/// Each row is a queue, its absolute capacity and its absolute maximum.
#[track_caller]
fn assert_fractions(tree: &QueueTree, partition: &str, rows: &[(&str, f64, f64)]) {
    for &(queue, capacity, maximum) in rows {
        let found = share(tree, queue, partition, 8192);
        let error =
            (found.absolute_capacity - capacity).abs() + (found.absolute_maximum_capacity - maximum).abs();
        assert!(error < 1e-6, "{queue} in `{partition}`: {found:?}");
    }
}

fn guarantees<const N: usize>(tree: &QueueTree, memory_mb: i64, queues: [&str; N]) -> [i64; N] {
    queues.map(|queue| share(tree, queue, "", memory_mb).guaranteed.memory_mb)
}

fn labels<const N: usize>(tree: &QueueTree, queues: [&str; N]) -> [String; N] {
    queues.map(|queue| tree.find(queue).unwrap().labels.names().join(","))
}

fn children<'a>(tree: &'a QueueTree, queue: &str) -> Vec<&'a str> {
    tree.children(tree.find(queue).unwrap()).map(Queue::name).collect()
}

#[track_caller]
fn assert_t1(tree: &QueueTree) {
    assert_fractions(tree, "", &[("a", 0.10, 0.15), ("b1", 0.10, 0.85), ("c12", 0.1575, 0.2695)]);
}

#[track_caller]
fn assert_t3(tree: &QueueTree) {
    assert_eq!(
        labels(tree, ["a", "a1", "b", "b2", "a2"]),
        ["blue,red", "blue,red", "blue,red", "blue,red", "red"]
    );
    assert_eq!(["", "red"].map(|partition| share(tree, "a2", partition, 8192).capacity), [0.7, 0.5]);
    assert_fractions(tree, "", &[("a2", 0.07, 0.1275), ("b3", 0.18, 0.35)]);
    assert_fractions(tree, "red", &[("a2", 0.25, 0.30), ("b3", 0.125, 1.0)]);
}
