//! The agent's folders in each `tests/format-N`, which every later release must open.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use config::Configuration;
use model::calls::{LogFrame, ResultFrame};
use model::records::ContainerPhase::{Completing, Done, Paused};
use model::records::ExecutionType::{Guaranteed as G, Opportunistic as O};
use model::records::{ApplicationId, Completion, ExitStatus, Manager};
use nm_core::{Effect, JournalRecord, Node, NodeContainers, QueuePolicy, ReportSource, Step};
use schema::Format;
use support::{assert_layouts, copy_folder, fixtures};

use super::world::{APPLICATION, World, claim, eventful, id, launch, policy};
use crate::agent::Journal;
use crate::disks::Disks;
use crate::keeper::{Outcome, ToKeeper, ToRelay};
use crate::link::Managers;
use crate::logs::{Follower, IndexLine, Selection, append_to_index};
use crate::settings::Settings;
use crate::system::programs::Programs;

const PORT: u16 = 8041;

fn settings(root: &Path) -> Settings {
    let mut conf = Configuration::default();
    for (key, folder) in [("recovery.dir", "state"), ("local-dirs", "local"), ("log-dirs", "logs")] {
        conf.set(&format!("yarn.nodemanager.{key}"), root.join(folder).to_str().unwrap());
    }
    Settings::read(&conf, root, 1024).unwrap()
}

fn application_logs(settings: &Settings) -> PathBuf {
    settings.folders.logs[0].join(APPLICATION.to_string())
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

fn open(settings: &Settings, format: Format) -> Arc<Disks> {
    let programs = Programs::InPlace("/usr/bin".into());
    let disks = Disks::new(&settings.folders, settings.disks, false, programs).unwrap();
    block_on(disks.open(format)).unwrap();
    Arc::new(disks)
}

fn outcome() -> Outcome {
    let diagnostics = "it exited with 3".to_owned();
    Outcome { exit: ExitStatus(3), diagnostics, duration_ms: Some(1500), peak_mb: 12, killed_at_mb: None }
}

fn write(root: &Path) {
    let settings = settings(root);
    let world = eventful();
    let folders = &settings.folders;
    let disks = open(&settings, Format::NEWEST);

    let (early, late) = world.records.split_at(world.records.len() / 2);
    let mut containers = NodeContainers { port: PORT, ..NodeContainers::default() };
    for record in early {
        containers.apply(record.clone());
    }
    Journal::create(folders.journal(), Format::NEWEST, containers).unwrap().append(late).unwrap();
    outcome().write(&Outcome::path(&folders.exits(), id(3), 0)).unwrap();

    let joined =
        Manager { id: "rm4".into(), tracker: "127.0.0.1:4031".into(), ..settings.managers[0].clone() };
    Managers::new(&settings, disks.clone()).learn(&[settings.managers[0].clone(), joined], "rm1");
    block_on(disks.state.check());

    let end = Completion::new(id(1), ExitStatus::SUCCESS, "");
    for line in [IndexLine::accepted(&claim(1, G, 1, 0)), IndexLine::Ended(end)] {
        append_to_index(&application_logs(&settings), &[line]).unwrap();
    }
    fs::create_dir(application_logs(&settings).join(id(1).to_string())).unwrap();
    fs::write(application_logs(&settings).join(id(1).to_string()).join("stdout"), "hello\n").unwrap();
}

#[test]
fn the_folders_give_the_containers_their_ends_the_managers_and_the_logs() {
    for (format, fixture) in fixtures("agent", write) {
        assert_opens(&fixture, format);
    }
}

fn assert_opens(fixture: &Path, format: Format) {
    let root = tempfile::tempdir().unwrap();
    copy_folder(fixture, root.path());
    let settings = settings(root.path());
    let folders = &settings.folders;
    let disks = open(&settings, format);

    let mut world = World::new(QueuePolicy::ByLength(3), true);
    let (stored, found) = Journal::read(&folders.journal()).unwrap();
    assert_eq!(found, format);
    Journal::create(folders.journal(), format, stored.clone())
        .unwrap()
        .rewrite(Format::NEWEST, stored.clone())
        .unwrap();
    assert_eq!(Journal::read(&folders.journal()).unwrap(), (stored.clone(), Format::NEWEST));
    world.node = Node::new(policy(QueuePolicy::ByLength(3), true), stored);
    let mut step = Step::at(0);
    world.node.recover(&mut step);
    let expected =
        [Effect::Adopt(id(2)), Effect::Adopt(id(3)), Effect::Localize(id(4)), Effect::Adopt(id(5))];
    assert_eq!(step.effects, expected);
    assert_eq!(world.node.heartbeat(0..=0, false).queued, 1, "the paused container waits for room");
    assert_eq!([Done, Paused, Completing].map(|phase| world.those(phase)), [[1], [2], [5]]);
    let containers = world.node.containers();
    assert_eq!(
        (containers.port, containers.used_ids.len(), containers.early_updates[&id(9)].0),
        (PORT, 5, 1)
    );
    assert_eq!(Vec::from_iter(containers.finished.keys()), [&ApplicationId::new(1, 2)]);
    assert_eq!(containers.live[&id(3)].claim, claim(3, G, 3, 1));
    assert_eq!(containers.live[&id(3)].location.as_ref().unwrap().cached, [Path::new("/cached")]);
    assert_eq!(containers.live[&id(4)].launch.as_deref(), Some(&launch("run")));
    assert!(world.start(claim(4, O, 4, 0), "run").is_ok(), "a repeat is known by its stored fingerprint");
    assert!(world.start(claim(4, O, 4, 0), "another").is_err());

    assert_eq!(Outcome::read(&Outcome::path(&folders.exits(), id(3), 0)), Some(outcome()));
    assert_eq!(Managers::new(&settings, disks).tracker_of("rm4").unwrap(), "127.0.0.1:4031");

    let all = Selection { container: None, tasks_only: false, follow: false };
    let (frames, _) = Follower::new(vec![application_logs(&settings)], all).next_batch(true, true);
    assert!(
        matches!(&frames[..], [LogFrame::Part { bytes, .. }, LogFrame::Ended { exit, .. }, ..]
            if bytes == "hello\n" && *exit == ExitStatus::SUCCESS),
        "{frames:?}"
    );
}

#[test]
fn the_journal_the_other_files_and_the_log_stream_keep_the_layout_of_each_format() {
    assert_layouts("agent.layout", |layout| layout.add::<JournalRecord>());
    assert_layouts("agent-files.layout", |layout| {
        layout.add::<(Outcome, IndexLine, Manager, LogFrame)>();
        if layout.format >= Format(2) {
            layout.add::<(ResultFrame, job::archive::Record)>();
            layout.add::<(exec::Greeting, exec::Opening, exec::Message, ToKeeper, ToRelay)>();
        }
    });
}
