//! The log stream, and how long logs are kept.

use std::collections::BTreeMap;

use model::calls::LogFrame;
use model::link::Order;
use model::records::ContainerId;
use model::records::ExecutionType::Guaranteed;
use tokio::sync::mpsc::Receiver;

use crate::rig::{APPLICATION, Rig, assert_ended, eventually, shell};

#[derive(Debug, Default, PartialEq)]
struct Read {
    files: BTreeMap<(ContainerId, String), String>,
    exits: BTreeMap<ContainerId, i32>,
    has_caught_up: bool,
}

impl Read {
    /// Takes frames until `is_enough`, or to the end.
    async fn on(&mut self, stream: &mut Receiver<LogFrame>, is_enough: impl Fn(&Self) -> bool) {
        while !is_enough(self) {
            match stream.recv().await {
                Some(LogFrame::Output { source, file, offset, bytes }) => {
                    let text = self.files.entry((source.container, file)).or_default();
                    assert!(offset == text.len() as u64 && !self.exits.contains_key(&source.container));
                    assert_eq!(source.task, Some(source.container.number as u32));
                    text.push_str(str::from_utf8(&bytes).unwrap());
                }
                Some(LogFrame::Ended { source, exit, .. }) => {
                    assert!(self.exits.insert(source.container, exit.0).is_none())
                }
                Some(LogFrame::CaughtUp) => self.has_caught_up = true,
                Some(other) => panic!("{other:?} is no frame of format 1"),
                None => return,
            }
        }
    }

    async fn whole(rig: &Rig, query: &str) -> Self {
        let mut read = Self::default();
        read.on(&mut rig.log_stream(query), |_| false).await;
        read
    }

    fn text(&self, id: ContainerId, file: &str) -> &str {
        self.files.get(&(id, file.to_owned())).map_or("", String::as_str)
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_follower_gets_all_output_until_the_application_is_cleaned_up() {
    let rig = Rig::start(&[]).await;
    let mut read = Read::default();
    let mut stream = rig.log_stream("follow=true");
    read.on(&mut stream, |read| read.has_caught_up).await;

    let mut claim = rig.grant(256, Guaranteed);
    claim.is_master = true;
    let master = rig.launch_as(&claim, shell("echo master; sleep 600")).await;
    let script = "ln -s /etc/passwd $LOG_DIRS/link; mkfifo $LOG_DIRS/pipe; echo first >&2";
    let task = rig.launch(shell(&format!("{script}; {}; seq 200000; exit 2", rig.gate("go")))).await;
    read.on(&mut stream, |read| read.files.len() == 2).await;
    assert_eq!((read.text(master, "stdout"), read.text(task, "stderr")), ("master\n", "first\n"));
    assert_eq!(Read::whole(&rig, "").await, read);

    rig.open("go");
    let alone = Read::whole(&rig, &format!("follow=true&container={task}")).await;
    assert!(alone.text(task, "stdout") == rig.output(task) && alone.exits == [(task, 2)].into());
    assert!(Read::whole(&rig, "tasks_only=true").await == alone);

    rig.leader().order(Order::CleanUp(APPLICATION));
    assert_ended(&rig.completion(master).await, -107, &[]);
    read.on(&mut stream, |_| false).await;
    assert_eq!((read.files.len(), &read.exits), (3, &[(master, -107), (task, 2)].into()));
    assert!(Read::whole(&rig, "follow=true").await == read);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn logs_go_when_their_time_is_up_but_never_before_the_application_ends() {
    let rig = Rig::start(&[("yarn.nodemanager.log.retain-seconds", "0")]).await;
    let id = rig.run(shell("echo kept")).await.id;
    let beats = rig.leader().heard().interval_beats;
    eventually("a sweep", || rig.leader().heard().interval_beats > beats + 45).await;
    assert_eq!(rig.output(id), "kept\n");
    rig.leader().order(Order::CleanUp(APPLICATION));
    eventually("the logs to go", || !rig.path(&format!("logs/{APPLICATION}")).exists()).await;
    let mut stream = rig.log_stream("follow=true&format=2");
    let Some(LogFrame::Lost { source: None, reason, .. }) = stream.recv().await else { panic!("no loss") };
    assert!(reason.contains("were removed at 20") && reason.contains("log.retain-seconds"), "{reason}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_reader_is_told_of_output_that_was_rolled_and_removed_before_it_came() {
    let rig = Rig::start(&[]).await;
    let print = "cd $LOG_DIRS; echo first; until [ -s stdout ]; do sleep 0.01; done";
    for (roll, is_lost) in [
        ("mv stdout stdout.1; touch stdout; rm stdout.1", true),
        ("cp stdout stdout.1; : > stdout; rm stdout.1", true),
        ("cp stdout stdout.1; : > stdout", false),
        ("mv stdout stdout.1; touch stdout", false),
        ("mv stdout stdout.1; echo replacement > stdout", false),
        ("mv stdout stdout.1; echo replacement > stdout; rm stdout.1", true),
        ("mv stdout other; touch stdout", true),
        ("mv stdout other; echo replacement > stdout", true),
    ] {
        let id = rig.run(shell(&format!("{print}; {roll}"))).await.id;
        let mut stream = rig.log_stream(&format!("format=2&container={id}"));
        let mut losses = Vec::new();
        while let Some(frame) = stream.recv().await {
            if let LogFrame::Lost { file, reason, .. } = frame {
                losses.push(format!("{}: {reason}", file.unwrap()));
            }
        }
        let expected =
            is_lost.then_some("stdout: 6 bytes of it were removed or truncated before they were read");
        assert_eq!(losses, Vec::from_iter(expected), "{roll}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_standard_stream_keeps_its_name_when_it_is_renamed_and_then_truncated() {
    let rig = Rig::start(&[]).await;
    let script =
        format!("cd $LOG_DIRS; echo first; {}; mv stdout other; : > other; echo end", rig.gate("go"));
    let id = rig.launch(shell(&script)).await;
    let mut stream = rig.log_stream(&format!("format=2&follow=true&container={id}"));
    let mut parts = Vec::new();
    while let Some(frame) = stream.recv().await {
        match frame {
            LogFrame::Part { file, bytes, .. } => {
                parts.push(format!("{file} {}", str::from_utf8(&bytes).unwrap()));
                rig.open("go");
            }
            LogFrame::Lost { .. } => panic!("{frame:?}"),
            _ => {}
        }
    }
    assert_eq!(parts, ["stdout first\n", "stdout end\n"]);
}
