//! Unpacks archives that a node could send, into real folders.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};

use job::archive::{FileInfo, Omissions, PART_BYTES, Record};
use model::calls::{ResultFrame, RunResults};
use model::records::{ApplicationId, NodeId};
use tempfile::TempDir;

use super::catalog::Wanted;
use super::folder::{Destination, Folder, folder_name};
use super::transfer::{Shared, Transfer, lock};

fn file(path: &str, content: &[u8]) -> Vec<Record> {
    let file = FileInfo {
        path: path.to_owned().into(),
        mode: 0o644,
        length: content.len() as u64,
        modified: (9, 0),
    };
    let part = |offset: usize| {
        let bytes = content[offset..content.len().min(offset + PART_BYTES)].to_vec().into();
        Record::Part { file: file.clone(), offset: offset as u64, bytes }
    };
    (0..content.len().max(1)).step_by(PART_BYTES).map(part).collect()
}

fn link(path: &str, target: &str) -> Vec<Record> {
    vec![Record::Link { path: path.to_owned().into(), target: target.to_owned().into() }]
}

fn archive(entries: &[Vec<Record>]) -> Vec<u8> {
    let mut archive = Vec::new();
    for record in entries.concat().iter().chain([&Record::End(Omissions::default())]) {
        record.append_to(&mut archive);
    }
    archive
}

struct Attempt {
    /// Where it asked to start, unless it needed nothing.
    offset: Option<u64>,
    losses: Vec<String>,
}

/// Fetches task 0, which ran in this container of this job. The stream breaks off after `most_bytes`.
fn fetch(folder: &Path, (job, container): (i32, i64), archive: &[u8], most_bytes: usize) -> Attempt {
    let container = ApplicationId::new(1, job).attempt(1).container(container);
    let results = RunResults::Kept { length: archive.len() as u64 };
    let folder = Mutex::new(Folder::new(Destination::Given(folder.to_owned())));
    let shared = Arc::new(Shared { folder, findings: Mutex::default() });
    let wanted = Wanted { task: 0, container, node: NodeId::new("host", 1), results };
    let mut transfer = Transfer::new(shared.clone(), vec![wanted]);
    let offset = transfer.next_request().first().map(|position| position.offset);
    let start = offset.map_or(archive.len(), |offset| offset as usize);
    let end = archive.len().min(start.saturating_add(most_bytes));
    for offset in (start..end).step_by(100_000) {
        let bytes = archive[offset..end.min(offset + 100_000)].to_vec().into();
        transfer.take(ResultFrame::Bytes { container, offset: offset as u64, bytes });
    }
    if end == archive.len() {
        transfer.take(ResultFrame::End { is_complete: true });
    }
    let mut losses = lock(&shared.findings).losses.clone();
    losses.extend(transfer.failed.into_iter().map(|(_, reason)| reason));
    Attempt { offset, losses }
}

/// Each file's content and each link's target, by its path.
fn contents(root: &Path) -> BTreeMap<String, String> {
    let mut all = BTreeMap::new();
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let name = path.strip_prefix(root).unwrap().to_str().unwrap().to_owned();
            match fs::read_link(&path) {
                Ok(target) => _ = all.insert(name, format!("-> {}", target.display())),
                Err(_) if path.is_dir() => folders.push(path),
                Err(_) => _ = all.insert(name, fs::read_to_string(path).unwrap()),
            }
        }
    }
    all
}

fn owned<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs.map(|(path, content)| (path.to_owned(), content.to_owned())).into()
}

#[test]
fn no_archive_writes_outside_its_tasks_folder() {
    let root = TempDir::new().unwrap();
    let outside = root.path().join("outside");
    let hostile = archive(&[
        file("../../outside", b"x"),
        file(outside.to_str().unwrap(), b"x"),
        link("up", "../.."),
        link("absolute", root.path().to_str().unwrap()),
        link("a/here", ".."),
        link("a/out", "here/.."),
        link("a/here/deeper", "../.."),
        file("a/here/through", b"x"),
        link("alias", "good"),
        file("alias", b"x"),
        file("good", b"kept"),
    ]);
    let attempt = fetch(&root.path().join("out"), (1, 2), &hostile, usize::MAX);
    assert_eq!(attempt.losses.len(), 8, "{:?}", attempt.losses);
    assert_eq!(
        contents(root.path()),
        owned([("out/0/a/here", "-> .."), ("out/0/alias", "-> good"), ("out/0/good", "kept")])
    );
}

#[test]
fn a_fetch_resumes_within_a_file_and_shows_nothing_before_its_end() {
    let root = TempDir::new().unwrap();
    let mut large = vec![0; 11 << 20];
    fastrand::Rng::with_seed(1).fill(&mut large);
    let archive =
        archive(&[file("first", b"1"), link("l", "first"), file("d/large", &large), file("empty", b"")]);
    let mut offsets = Vec::new();
    while !root.path().join("0").exists() {
        let attempt = fetch(root.path(), (1, 2), &archive, 5 << 20);
        assert!(attempt.losses.is_empty() && offsets.len() < 3);
        offsets.push(attempt.offset.unwrap() >> 20);
    }
    assert_eq!(offsets, [0, 4, 8]);
    assert!(fs::read(root.path().join("0/d/large")).unwrap() == large);
    fs::remove_file(root.path().join("0/d/large")).unwrap();
    assert_eq!(contents(root.path()), owned([("0/empty", ""), ("0/first", "1"), ("0/l", "-> first")]));
}

#[test]
fn a_damaged_archive_gives_no_files() {
    let root = TempDir::new().unwrap();
    let whole = archive(&[file("a", b"one"), file("b", b"two")]);
    let mut changed = whole.clone();
    changed[whole.len() / 2] ^= 1;
    for damaged in [&whole[..whole.len() - 3], &changed] {
        assert_eq!(fetch(root.path(), (1, 2), damaged, usize::MAX).losses, ["their archive is damaged"]);
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 0);
    }
}

#[test]
fn what_is_in_the_way_is_moved_aside_and_the_rest_stays() {
    let root = TempDir::new().unwrap();
    let out = root.path().join("out");
    fs::create_dir_all(out.join("0")).unwrap();
    fs::create_dir(root.path().join("elsewhere")).unwrap();
    std::os::unix::fs::symlink("../../elsewhere", out.join("0/plots")).unwrap();
    for (name, content) in [("notes", "mine"), ("result", "old"), ("same", "same")] {
        fs::write(out.join("0").join(name), content).unwrap();
    }
    let archive = archive(&[file("result", b"new"), file("same", b"same"), file("plots/a", b"a")]);
    let expected = owned([
        ("out/.heddle-replaced/1/0/plots", "-> ../../elsewhere"),
        ("out/.heddle-replaced/1/0/result", "old"),
        ("out/0/notes", "mine"),
        ("out/0/plots/a", "a"),
        ("out/0/result", "new"),
        ("out/0/same", "same"),
    ]);
    assert!(fetch(&out, (1, 2), &archive, usize::MAX).losses.is_empty());
    assert_eq!(contents(root.path()), expected);

    fs::remove_file(out.join("0/result")).unwrap();
    assert_eq!(fetch(&out, (1, 2), &archive, usize::MAX).offset, Some(0));
    assert_eq!(contents(root.path()), expected);
}

#[test]
fn a_later_run_takes_the_place_of_an_earlier_one() {
    let root = TempDir::new().unwrap();
    if rustix::fs::setxattr(root.path(), "user.test", b"", rustix::fs::XattrFlags::empty()).is_err() {
        return eprintln!("skipped: the temporary folder has no extended attributes");
    }
    let [first, second] =
        [("partial", b"1"), ("final", b"2")].map(|(path, content)| archive(&[file(path, content)]));
    fetch(root.path(), (1, 2), &first, usize::MAX);
    fetch(root.path(), (1, 3), &second, usize::MAX);
    assert_eq!(fetch(root.path(), (1, 3), &second, usize::MAX).offset, None);
    assert_eq!(fetch(root.path(), (1, 2), &first, usize::MAX).offset, None);
    assert_eq!(contents(root.path()), owned([(".heddle-replaced/1/0/partial", "1"), ("0/final", "2")]));
}

#[test]
fn any_job_name_gives_a_plain_folder_name() {
    for (job, folder) in [
        ("fit", "fit"),
        ("python3 fit.py --lr 0.1", "python3-fit.py-lr-0.1"),
        ("../../etc/x", "etc-x"),
        ("-rf *", "rf"),
        (".git", "git"),
        ("Größe\n1", "Größe-1"),
        ("..", "results"),
        ("", "results"),
    ] {
        assert_eq!(folder_name(job), folder);
    }
    assert!(folder_name(&"𠀀".repeat(500)).len() < 230);
}
