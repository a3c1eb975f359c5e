//! What the manager checks and changes in a submission.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;
use std::time::{Duration, SystemTime};

use model::calls::{AddLabels, GetApplications};
use model::records::{NodeLabel, RefusalKind, Submission};

use super::{User, assert_refused, set_of, with_queues, without_nodes};
use crate::harness::{Outcome, Sandbox, assert_contains, wait_for};

#[test]
fn cs_1_defaults_apply_a_repeat_changes_nothing_and_types_match_in_any_case() {
    let cluster = with_queues(without_nodes(), &["default", "other"]).start();
    let user = User::owner(&cluster);
    let x = user.report(user.submit(user.draft("default")));
    assert_eq!((&*x.name, &*x.queue, &*x.kind), ("N/A", "root.default", "YARN"));

    let y = Submission { name: "y".into(), kind: "matchType".into(), ..user.draft("other") };
    user.submit(y.clone());
    let id = user.submit(Submission { name: "again".into(), lifetime_seconds: Some(0), ..y });
    let y = user.report(id);
    assert_eq!((&*y.name, &*y.queue, &*y.kind), ("y", "root.other", "matchType"));

    let of_kind = |kinds| user.list(GetApplications { kinds: set_of(kinds), ..GetApplications::default() });
    assert_eq!(
        [of_kind(&[]), of_kind(&["matchType"]), of_kind(&["MATCHTYPE"])],
        [vec![x.id, id], vec![id], vec![id]]
    );
    let long = user.submit(Submission { kind: "é".repeat(25), ..user.draft("default") });
    assert_eq!(user.report(long).kind, "é".repeat(20));
}

#[test]
fn cs_2_tags_and_sizes_past_their_limits_are_refused_and_leave_nothing() {
    let cluster = without_nodes()
        .set("yarn.resourcemanager.application.max-tags", 3)
        .set("yarn.resourcemanager.application.max-tag.length", 5)
        .start();
    let user = User::owner(&cluster);
    let draft = user.draft("default");
    let tagged = |tags| Submission { tags: set_of(tags), ..draft.clone() };
    let mut bulky = draft.clone();
    bulky.master_launch.environment.insert("BULK".into(), "x".repeat(2 << 20));
    let applied = || cluster.leader().status["applied_index"].clone();

    let before = applied();
    for (submission, phrases) in [
        (tagged(&["Tag1", "Tag2", "Tag3", "Tag4"]), &["Too many applicationTags", "3"][..]),
        (tagged(&["ApplicationTag1", "ApplicationTag2"]), &["Tag applicationtag1 is too long", "5"]),
        (tagged(&["tãg1", "tag2#"]), &["Invalid tag - tãg1"]),
        (Submission { lifetime_seconds: Some(0), ..draft.clone() }, &["Invalid application timeout"]),
        (Submission { name: "x".repeat(9000), ..draft.clone() }, &["name", "8192 bytes"]),
        (bulky, &["the limit is 1048576 bytes"]),
    ] {
        assert_refused(user.try_submit(submission), RefusalKind::General, phrases);
    }
    let sizeless = Submission { master_size: None, ..draft };
    assert_refused(user.try_submit(sizeless), RefusalKind::InvalidResourceRequest, &[]);
    assert!(before.is_u64());
    assert_eq!((user.list(GetApplications::default()), applied()), (vec![], before));
}

#[test]
fn cs_3_cs_4_the_preprocessor_follows_its_file_and_a_held_submit_blocks_no_other() {
    let files = Sandbox::default();
    let rules = files.write("rules", "127.0.0.1 Q=bar NL=foo TA=Cluster:one\n* Q=default");
    let cluster = with_queues(without_nodes(), &["default", "bar", "hello"])
        .set("yarn.resourcemanager.submission-preprocessor.enabled", true)
        .set("yarn.resourcemanager.submission-preprocessor.file-path", &rules)
        .set("yarn.resourcemanager.submission-preprocessor.file-refresh-interval-ms", 1)
        .start();
    let user = User::owner(&cluster);
    cluster.call(&AddLabels { labels: vec![NodeLabel { name: "foo".into(), exclusive: true }] });
    let submit = || user.report(user.submit(Submission { tags: set_of(&["mine"]), ..user.draft("default") }));
    let first = submit();
    assert_eq!(
        (&*first.queue, &*first.label, &first.tags),
        ("root.bar", "foo", &set_of(&["cluster:one", "mine"]))
    );

    fs::write(&rules, "127.0.0.1 Q=hello WRONG=key").unwrap();
    assert_eq!(submit().queue, "root.bar");

    // A pipe in place of the file holds the submission that reads it, as a stalled file server would.
    fs::remove_file(&rules).unwrap();
    Outcome::of(Command::new("mkfifo").arg(&rules)).succeeded();
    let later = SystemTime::now() + Duration::from_secs(60);
    File::options().read(true).write(true).open(&rules).unwrap().set_modified(later).unwrap();
    std::thread::scope(|scope| {
        let held = scope.spawn(submit);
        let mut pipe = wait_for("the manager to open the pipe", || {
            let without_waiting = rustix::fs::OFlags::NONBLOCK.bits().cast_signed();
            File::options().write(true).custom_flags(without_waiting).open(&rules).ok()
        });
        assert_eq!(submit().queue, "root.bar");
        assert!(!held.is_finished());
        pipe.write_all(b"127.0.0.1 Q=hello").unwrap();
        drop(pipe);
        assert_eq!(held.join().unwrap().queue, "root.hello");
    });
}

#[test]
fn a_preprocessor_file_that_is_missing_or_faulty_stops_the_start() {
    const PATH_KEY: &str = "yarn.resourcemanager.submission-preprocessor.file-path";
    let files = Sandbox::default();
    for path in [files.path("absent"), files.write("faulty", "* WRONG=key")] {
        let builder = without_nodes().set("yarn.resourcemanager.submission-preprocessor.enabled", true);
        let (_cluster, outcome) = builder.set(PATH_KEY, &path).try_start();
        assert_contains(outcome.failed(), &[PATH_KEY, &path]);
    }
}
