//! Uploads logs that are in memory to a folder, and reads them back.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fs, io};

use config::Configuration;
use fastrand::Rng;
use model::calls::{ArchivePosition, LogFrame, LogPosition, LogSource, ResultFrame, RunResults};
use model::records::UploadOccasion::{ApplicationEnded, NodeLeaving, Rolling};
use model::records::{
    ApplicationAcls, ApplicationId, ContainerId, ExitStatus, LogAggregationContext, NodeId, Timestamp,
    UploadOccasion,
};
use tempfile::TempDir;

use super::*;
use crate::tfile::{find_block, java_text, put_number, take_bytes, take_number};

const ID: ApplicationId = ApplicationId { cluster_timestamp: 77, number: 12_345 };
const FOLDER: &str = "ada/bucket-logs-tfile/2345/application_77_12345";
const ROLLS: (&str, &str) = ("yarn.nodemanager.log-aggregation.roll-monitoring-interval-seconds", "3600");
const MAX_FILES: &str = "yarn.nodemanager.log-aggregation.num-log-files-per-app";

/// The bytes of each file, by its container's number and its name.
type Contents = BTreeMap<(i64, String), Vec<u8>>;

/// A node's logs, and a store.
struct Site {
    root: TempDir,
    store: Store,
    context: LogAggregationContext,
    contents: Contents,
    /// A file that is not here has an identity that follows from its name.
    identities: BTreeMap<String, u64>,
    exits: BTreeMap<i64, i32>,
    archives: BTreeMap<i64, Vec<u8>>,
    clock: RefCell<Timestamp>,
}

fn container(number: i64) -> ContainerId {
    ID.attempt(1).container(number)
}

fn node() -> NodeId {
    NodeId::new("host", 8041)
}

fn settings(keys: &[(&str, &str)]) -> Settings {
    let mut conf = Configuration::default();
    for (key, value) in [(ENABLED, "true")].iter().chain(keys) {
        conf.set(key, value);
    }
    Settings::read(&conf, Path::new("/nonexistent")).unwrap().unwrap()
}

impl LocalLogs for Site {
    fn containers(&self) -> Vec<LocalContainer> {
        let numbers: BTreeSet<i64> = self.contents.keys().map(|(number, _)| *number).collect();
        let describe = |number| LocalContainer {
            source: LogSource { container: container(number), task: None, is_master: number == 1 },
            end: self.exits.get(&number).map(|exit| ContainerEnd { exit: ExitStatus(*exit), cost: None }),
        };
        numbers.into_iter().map(describe).collect()
    }

    fn files(&self, id: ContainerId) -> io::Result<Vec<LocalFile>> {
        let describe = |((_, name), bytes): (&(i64, String), &Vec<u8>)| LocalFile {
            name: name.clone(),
            identity: self.identities.get(name).copied().unwrap_or(crc32fast::hash(name.as_bytes()).into()),
            length: bytes.len() as u64,
        };
        Ok(self.contents.iter().filter(|((number, _), _)| *number == id.number).map(describe).collect())
    }

    fn losses(&self, _: ContainerId) -> Vec<Loss> {
        Vec::new()
    }

    fn read(&self, id: ContainerId, file: &LocalFile, range: Range<u64>) -> io::Result<Vec<u8>> {
        Ok(self.contents[&(id.number, file.name.clone())][range.start as usize..range.end as usize].to_vec())
    }

    fn results(&self, id: ContainerId) -> Option<RunResults> {
        Some(RunResults::Kept { length: self.archives.get(&id.number)?.len() as u64 })
    }

    fn read_results(&self, id: ContainerId, range: Range<u64>) -> io::Result<Vec<u8>> {
        Ok(self.archives[&id.number][range.start as usize..range.end as usize].to_vec())
    }
}

impl Site {
    fn new(keys: &[(&str, &str)]) -> Self {
        let root = TempDir::new().unwrap();
        let settings = settings(&[&[(ROOT, root.path().to_str().unwrap())], keys].concat());
        Self {
            store: Store::open_as_daemon(settings).unwrap(),
            root,
            context: LogAggregationContext::default(),
            contents: Contents::new(),
            identities: BTreeMap::new(),
            exits: BTreeMap::new(),
            archives: BTreeMap::new(),
            clock: 1000.into(),
        }
    }

    fn append(&mut self, number: i64, name: &str, bytes: impl AsRef<[u8]>) {
        self.contents.entry((number, name.to_owned())).or_default().extend(bytes.as_ref());
    }

    fn try_upload(&self, occasion: UploadOccasion) -> anyhow::Result<bool> {
        let upload = Upload {
            store: &self.store,
            logs: self,
            selection: &Selection::new(&self.context, &self.store.settings)?,
            node: &node(),
            application: ID,
            user: "ada",
            acls: &ApplicationAcls { view: Some("bob".to_owned()), modify: None },
            occasion,
            // The clock stands still or goes back.
            now: self.clock.replace_with(|now| *now - 1),
        };
        upload.run()
    }

    fn upload(&self, occasion: UploadOccasion) -> bool {
        self.try_upload(occasion).unwrap()
    }

    fn paths(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.root.path().join(FOLDER)).into_iter().flatten();
        BTreeSet::from_iter(entries.map(|entry| entry.unwrap().path())).into_iter().collect()
    }

    fn frames(&self, resume: &[LogPosition]) -> Vec<LogFrame> {
        let mut frames = Vec::new();
        let collect = |frame| {
            frames.push(frame);
            Ok(())
        };
        self.store.logs_of("ada", ID, &node()).unwrap().stream(None, resume, collect).unwrap();
        frames
    }

    /// What Heddle's reader gets. Each file's bytes must come in order, and each once.
    fn streamed(&self) -> Contents {
        let mut contents = Contents::new();
        for frame in self.frames(&[]) {
            if let LogFrame::Part { source, file, offset, bytes, .. } = frame {
                let known = contents.entry((source.container.number, file)).or_default();
                assert_eq!(offset, known.len() as u64);
                known.extend(bytes);
            }
        }
        contents
    }

    /// What Hadoop's reader gets, in the order of the files' names.
    fn printed(&self) -> Contents {
        let mut contents = Contents::new();
        for (key, value) in
            self.paths().iter().flat_map(|path| records(&fs::read(path).unwrap()).split_off(3))
        {
            let number = key.parse::<ContainerId>().unwrap().number;
            let mut value = &value[..];
            while !value.is_empty() {
                let name = take_text(&mut value);
                let length: usize = take_text(&mut value).parse().unwrap();
                contents.entry((number, name)).or_default().extend(value.split_off(..length).unwrap());
            }
        }
        contents
    }

    fn with_output(&self) -> Contents {
        self.contents.clone().into_iter().filter(|(_, bytes)| !bytes.is_empty()).collect()
    }

    /// Each loss as `CONTAINER/FILE`.
    fn lost(&self) -> Vec<String> {
        let describe = |frame: LogFrame| match frame {
            LogFrame::Lost { source, file, .. } => {
                Some(format!("{}/{}", source?.container.number, file.unwrap_or_default()))
            }
            _ => None,
        };
        self.frames(&[]).into_iter().filter_map(describe).collect()
    }

    fn names(&self) -> Vec<String> {
        self.streamed().into_keys().map(|(number, name)| format!("{number}/{name}")).collect()
    }
}

fn take_text(input: &mut &[u8]) -> String {
    let length = u16::from_be_bytes(input.split_off(..2).unwrap().try_into().unwrap());
    String::from_utf8(input.split_off(..length.into()).unwrap().to_vec()).unwrap()
}

/// Reads a TFile as Hadoop does, by its indexes of blocks and keys.
fn records(file: &[u8]) -> Vec<(String, Vec<u8>)> {
    let block = |name: &str| {
        let region = find_block(file, 0, name.as_bytes()).unwrap();
        &file[region.start as usize..region.end as usize]
    };
    let (mut regions, mut keys) = (block("data:BCFile.index"), block("data:TFile.index"));
    assert_eq!(take_bytes(&mut regions).unwrap(), b"none");
    assert_eq!(take_bytes(&mut take_bytes(&mut keys).unwrap()).unwrap(), java_text("VERSION"));
    let mut records = Vec::new();
    for _ in 0..take_number(&mut regions).unwrap() {
        let [start, size, _] = [(); 3].map(|()| take_number(&mut regions).unwrap() as usize);
        let (mut data, mut entry) = (&file[start..start + size], take_bytes(&mut keys).unwrap());
        let last_key = take_text(&mut take_bytes(&mut entry).unwrap());
        for _ in 0..take_number(&mut entry).unwrap() {
            let key = take_text(&mut take_bytes(&mut data).unwrap());
            let mut value = Vec::new();
            loop {
                let length = take_number(&mut data).unwrap();
                value.extend(data.split_off(..length.unsigned_abs() as usize).unwrap());
                if length >= 0 {
                    break;
                }
            }
            records.push((key, value));
        }
        assert_eq!((data.len(), &records.last().unwrap().0), (0, &last_key));
    }
    assert_eq!(take_number(&mut &block("data:TFile.meta")[4..]), Some(records.len() as i64));
    assert_eq!(records[1].1, [java_text("VIEW_APP"), java_text("bob")].concat());
    records
}

#[test]
fn numbers_and_texts_have_hadoops_encodings() {
    let encoded = |number| {
        let mut out = Vec::new();
        put_number(&mut out, number);
        out
    };
    for (number, bytes) in [
        (-32, &[0xe0][..]),
        (128, &[0xcc, 0x80]),
        (-5120, &[0xb8, 0]),
        (5120, &[0xa8, 0x14, 0]),
        (1 << 20, &[0x90, 0x10, 0, 0]),
        (1 << 27, &[0x83, 8, 0, 0, 0]),
        (1 << 31, &[0x84, 0, 0x80, 0, 0, 0]),
    ] {
        assert_eq!(encoded(number), bytes, "{number}");
    }
    for number in (0..64).flat_map(|bits| [-1, 0, 1].map(|step| (1_i64 << bits).wrapping_add(step))) {
        for number in [number, number.wrapping_neg()] {
            assert_eq!(take_number(&mut &encoded(number)[..]), Some(number));
        }
    }
    assert_eq!(java_text("aé\0😀"), b"\0\x0ba\xc3\xa9\xc0\x80\xed\xa0\xbd\xed\xb8\x80");
}

/// Containers write, end, and have their logs uploaded, in a random order.
fn random_site(random: &mut Rng, keys: &[(&str, &str)], largest: usize) -> Site {
    let mut site = Site::new(keys);
    site.append(1, "stdout", "first\n");
    for _ in 0..random.usize(1..30) {
        let number = random.i64(1..6);
        match random.u8(..10) {
            0 | 1 if keys.contains(&ROLLS) => _ = site.upload(Rolling),
            2 => _ = site.exits.insert(number, 0),
            _ if site.exits.contains_key(&number) => {}
            _ => {
                let most = random.choice([0, 40, 6000, largest]).unwrap();
                let mut bytes = vec![0; random.usize(..=most)];
                random.fill(&mut bytes);
                site.append(number, random.choice(["stdout", "stderr", "é b.log"]).unwrap(), bytes);
            }
        }
    }
    site
}

#[test]
fn both_readers_get_each_byte_once_however_the_uploads_fall() {
    for seed in 0..60 {
        let random = &mut Rng::with_seed(seed);
        let site = random_site(random, &[ROLLS][..seed as usize % 2], 400_000);
        if random.bool() {
            site.upload(NodeLeaving);
        }
        // The second stands for an agent that died before it had recorded the first.
        assert!(site.upload(ApplicationEnded) && site.upload(ApplicationEnded));
        assert!(site.streamed() == site.with_output() && site.printed() == site.contents, "seed {seed}");

        let logs = site.store.logs_of("ada", ID, &node()).unwrap();
        let file = &logs.containers[&container(1)].files[0];
        let whole = &site.contents[&(1, "stdout".to_owned())];
        let start = random.usize(..whole.len());
        let end = random.usize(start..=whole.len());
        assert!(logs.read(file, start as u64..end as u64).unwrap() == whole[start..end], "seed {seed}");
    }
}

#[test]
fn a_damaged_file_is_reported_and_uploaded_again() {
    for seed in 0..150 {
        let random = &mut Rng::with_seed(seed);
        let site = random_site(random, &[], 40);
        site.upload(ApplicationEnded);
        let path = &site.paths()[0];
        let mut bytes = fs::read(path).unwrap();
        let index = find_block(&bytes, 0, b"data:Heddle.index").unwrap();
        let place = random.usize(index.start as usize..bytes.len());
        match seed % 4 {
            0 => bytes.truncate(random.usize(..bytes.len())),
            1 => bytes[place] ^= 1 << random.u8(..8),
            2 => random.fill(&mut bytes[place..]),
            _ => bytes.insert(random.usize(..place), 0),
        }
        fs::write(path, bytes).unwrap();
        // The reader does not use every byte of the list of blocks.
        let is_reported = !site.store.logs_of("ada", ID, &node()).unwrap().damage.is_empty();
        assert!(
            site.streamed() == if is_reported { Contents::new() } else { site.with_output() },
            "seed {seed}"
        );
        site.upload(ApplicationEnded);
        assert!(site.streamed() == site.with_output(), "seed {seed}");
    }
}

#[test]
fn a_rolling_upload_takes_whole_lines_and_follows_renamed_and_truncated_logs() {
    let mut site = Site::new(&[ROLLS]);
    site.append(1, "renamed.log", "one\ntw");
    site.append(1, "copied.log", "a\n");
    site.upload(Rolling);
    assert_eq!(site.printed()[&(1, "renamed.log".to_owned())], b"one\n");
    site.upload(Rolling);
    assert_eq!(site.paths().len(), 1, "nothing was new");

    site.contents.clear();
    site.identities.insert("renamed.log.1".to_owned(), crc32fast::hash(b"renamed.log").into());
    site.identities.insert("renamed.log".to_owned(), 5);
    for (name, text) in [
        ("renamed.log.1", "one\ntwo\n"),
        ("renamed.log", "three\n"),
        ("copied.log.1", "a\nb\n"),
        ("copied.log", "c\nd\n"),
    ] {
        site.append(1, name, text);
    }
    site.upload(ApplicationEnded);
    assert_eq!(site.streamed(), site.contents);
    let total = |contents: Contents| contents.values().map(Vec::len).sum::<usize>();
    assert_eq!(total(site.printed()), total(site.contents.clone()));
}

#[test]
fn a_node_keeps_its_last_files_and_the_last_upload_makes_up_for_the_others() {
    let mut site = Site::new(&[ROLLS, (MAX_FILES, "2")]);
    for line in ["a\n", "b\n", "c\n", "d\n"] {
        site.append(1, "stdout", line);
        site.upload(Rolling);
    }
    assert_eq!(site.printed()[&(1, "stdout".to_owned())], b"c\nd\n");
    assert!(matches!(&site.frames(&[])[0], LogFrame::Lost { reason, .. } if reason.starts_with("4 bytes")));
    let resume =
        LogPosition { container: container(1), identity: crc32fast::hash(b"stdout").into(), offset: 5 };
    assert!(matches!(&site.frames(&[resume])[0], LogFrame::Part { offset: 5, bytes, .. } if bytes == "\n"));

    site.upload(ApplicationEnded);
    assert_eq!((site.streamed(), site.paths().len()), (site.contents.clone(), 2));
}

#[test]
fn the_files_name_a_node_that_the_managers_have_forgotten() {
    let mut site = Site::new(&[ROLLS]);
    for line in ["a\n", "b\n"] {
        site.append(1, "stdout", line);
        site.upload(Rolling);
    }
    fs::write(site.root.path().join(FOLDER).join("yarn_8041"), "another program's").unwrap();
    let others = |known: &[NodeId]| Vec::from_iter(site.store.other_nodes("ada", ID, known).unwrap());
    assert_eq!(others(&[NodeId::new("host", 80)]), [node()]);
    assert_eq!(others(&[node()]), []);
}

#[test]
fn the_last_file_says_that_it_is_the_last_and_names_the_others() {
    let mut site = Site::new(&[ROLLS]);
    site.append(1, "stdout", "line\n");
    site.exits.insert(1, 0);
    site.upload(Rolling);
    assert!(site.upload(ApplicationEnded) && site.upload(ApplicationEnded));
    let logs = || site.store.logs_of("ada", ID, &node()).unwrap();
    assert_eq!((logs().latest, logs().damage.len(), site.paths().len()), (Some(ApplicationEnded), 0, 2));
    fs::remove_file(&site.paths()[0]).unwrap();
    assert!(logs().damage.concat().ends_with("lacks 1 of the node's files"));
}

#[test]
fn only_so_many_of_a_nodes_files_and_so_much_of_their_indexes_are_read() {
    let mut site = Site::new(&[]);
    site.append(1, "stdout", "line\n");
    site.upload(ApplicationEnded);
    let first = site.paths().remove(0);
    for time in 1..crate::store::MAX_INDEXES + 20 {
        fs::hard_link(&first, format!("{}_{time}", first.display())).unwrap();
    }
    let damage = site.store.logs_of("ada", ID, &node()).unwrap().damage;
    assert!(matches!(&damage[..], [only] if only.contains("host_8041_19 and any older")), "{damage:?}");

    let length = first.metadata().unwrap().len();
    let bytes_left = (length * 3 / 2).into();
    let read = || site.store.read_index_within(first.to_str().unwrap(), length, &bytes_left).is_ok();
    assert_eq!([read(), read()], [true, false]);
}

#[test]
fn a_folder_counts_as_shared_if_most_managers_have_marked_it() {
    let site = Site::new(&[]);
    let managers = ["rm1", "rm2", "rm3"].map(str::to_owned);
    fs::remove_dir(site.root.path()).unwrap();
    assert!(site.store.check_shared(&managers).is_err());
    for (manager, is_shared) in [("rm1", false), ("rm1", false), ("another", false), ("rm3", true)] {
        site.store.mark_root(manager).unwrap();
        assert_eq!(site.store.check_shared(&managers).is_ok(), is_shared, "{manager}");
    }
}

#[test]
fn patterns_choose_the_files() {
    for (patterns, while_running, at_end) in [
        (["", "", "", ""], "a.log b.log out", "a.log b.log out"),
        (["log", "^b", "", ""], "a.log", "a.log"),
        ([r"(?<!b)\.log", "", "", ""], "a.log", "a.log"),
        (["out", "", r"\Q.log\E$", "b"], "a.log", "a.log out"),
    ] {
        let mut site = Site::new(&[ROLLS]);
        let [include, exclude, rolled_include, rolled_exclude] = patterns.map(str::to_owned);
        site.context =
            LogAggregationContext { include, exclude, rolled_include, rolled_exclude, ..site.context };
        ["a.log", "b.log", "out"].into_iter().for_each(|name| site.append(1, name, "line\n"));
        site.upload(Rolling);
        assert_eq!(site.names().join(" ").replace("1/", ""), while_running);
        assert!(site.lost().is_empty(), "a later upload may take the others");
        assert_eq!(site.upload(ApplicationEnded), at_end == "a.log b.log out");
        assert_eq!(site.names().join(" ").replace("1/", ""), at_end);
        let all = BTreeSet::from_iter(site.names().into_iter().chain(site.lost()));
        assert_eq!((all.len(), site.names().len() + site.lost().len()), (3, 3));
    }
    let mut site = Site::new(&[]);
    site.context.exclude = "(open".to_owned();
    assert!(format!("{:#}", site.try_upload(ApplicationEnded).unwrap_err()).contains("`(open`"));
}

#[test]
fn policies_choose_the_containers() {
    for (policy, parameters, expected) in [
        ("AllContainer", "", "1234567"),
        ("NoneContainer", "", ""),
        ("AMOnly", "", "1"),
        ("AMOrFailedContainer", "", "124"),
        ("FailedContainer", "", "24"),
        ("FailedOrKilledContainer", "", "234"),
        ("LimitSizeContainer", "", "123567"),
        ("SampleContainer", "SR:0.5,MIN:1", "12346"),
        ("Unknown", "", "1"),
    ] {
        let mut site =
            Site::new(&[("yarn.nodemanager.log-aggregation.policy.class", "x.AMOnlyLogAggregationPolicy")]);
        site.context.policy = format!("org.apache.hadoop.{policy}LogAggregationPolicy");
        site.context.policy_parameters = parameters.to_owned();
        for (number, exit) in (1..).zip([0, 1, -105, -109, 0, 0, 0]) {
            site.append(number, "stdout", "line\n");
            site.exits.insert(number, exit);
        }
        site.upload(ApplicationEnded);
        assert_eq!(site.names().concat().replace("/stdout", ""), expected, "{policy}");
        let counts = if expected.is_empty() { (0, 0) } else { (1, 7 - expected.len()) };
        assert_eq!((site.paths().len(), site.lost().len()), counts, "{policy}");
    }
}

#[test]
fn no_link_below_the_root_folder_is_followed() {
    let mut site = Site::new(&[]);
    site.append(1, "stdout", "line\n");
    site.upload(ApplicationEnded);
    let elsewhere = TempDir::new().unwrap();
    fs::rename(site.root.path().join("ada"), elsewhere.path().join("ada")).unwrap();
    std::os::unix::fs::symlink(elsewhere.path().join("ada"), site.root.path().join("ada")).unwrap();
    assert!(site.try_upload(ApplicationEnded).is_err() && site.store.logs_of("ada", ID, &node()).is_err());
    let expiry =
        Expiry { cutoff: Timestamp::MAX, highest_numbers: [(77, i32::MAX)].into(), live: BTreeSet::new() };
    assert_eq!(site.store.expire(&expiry, |error| panic!("{error}")).unwrap(), 0);
}

#[test]
fn only_old_files_of_this_cluster_expire() {
    let mut site = Site::new(&[ROLLS]);
    for line in ["a\n", "b\n"] {
        site.append(1, "stdout", line);
        site.upload(Rolling);
    }
    let folder = site.root.path().join(FOLDER);
    fs::write(folder.join("dead_1.tmp"), "cut short").unwrap();
    fs::write(folder.join("yarn_8041"), "another program's").unwrap();
    for path in site.paths().iter().filter(|path| !path.ends_with("host_8041_1001")) {
        fs::File::open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    let expire = |cutoff, timestamp, is_live: bool| {
        let live = is_live.then_some(ID).into_iter().collect();
        let expiry = Expiry { cutoff, highest_numbers: [(timestamp, ID.number)].into(), live };
        site.store.expire(&expiry, |error| panic!("{error}")).unwrap()
    };
    assert_eq!(expire(Timestamp::MAX, 78, false), 0, "it is another cluster's application");
    let highest_numbers = [(77, ID.number - 1)].into();
    let restored = Expiry { cutoff: Timestamp::MAX, highest_numbers, live: BTreeSet::new() };
    assert_eq!(
        site.store.expire(&restored, |error| panic!("{error}")).unwrap(),
        0,
        "it ran after the backup"
    );
    assert_eq!(expire(1000, 77, false), 0, "one of its files is new");
    assert_eq!(expire(1000, 77, true), 2);
    assert_eq!(expire(Timestamp::MAX, 77, false), 1);
    assert_eq!(site.paths(), [folder.join("yarn_8041")]);
}

#[test]
fn the_keys_give_the_root_folder() {
    let hdfs = ("fs.defaultFS", "hdfs://127.0.0.1:1");
    let root = |keys: &[(&str, &str)]| {
        let settings = settings(keys);
        let url =
            Store::open_as_daemon(settings.clone()).map_or("refused".to_owned(), |store| store.root_url());
        (url, settings.removes_local_logs())
    };
    assert_eq!(root(&[]), ("/tmp/logs".to_owned(), false));
    assert_eq!(root(&[hdfs]), ("hdfs://127.0.0.1:1/tmp/logs".to_owned(), true));
    assert_eq!(root(&[hdfs, (ROOT, "file:///a/")]), ("/a".to_owned(), true));
    for keys in [(ROOT, "gs://bucket/logs"), (ROOT, "relative"), ("fs.defaultFS", "abfs://other")] {
        assert_eq!(root(&[keys]).0, "refused");
    }
}

#[test]
fn archives_are_uploaded_once_and_read_back_from_any_offset() {
    let mut random = Rng::with_seed(3);
    let mut site = Site::new(&[ROLLS]);
    for number in 2..12 {
        site.append(number, "stdout", "line\n");
        site.exits.insert(number, 0);
        let length = random.choice([1, 300, 70_000, 1_500_000]).unwrap();
        let mut archive = vec![0; length];
        random.fill(&mut archive);
        site.archives.insert(number, archive);
        if number % 4 == 0 {
            site.upload(Rolling);
        }
    }
    assert!(site.upload(ApplicationEnded) && site.upload(ApplicationEnded));
    let stored: u64 = site.paths().iter().map(|path| path.metadata().unwrap().len()).sum();
    assert!(stored < site.archives.values().map(|archive| archive.len() as u64).sum::<u64>() + 20_000);

    let logs = site.store.logs_of("ada", ID, &node()).unwrap();
    for _ in 0..10 {
        let mut expected = BTreeMap::new();
        let mut positions = vec![ArchivePosition { container: container(99), offset: 0 }];
        for (number, archive) in &site.archives {
            let offset = if random.bool() { 0 } else { random.usize(..archive.len()) };
            positions.push(ArchivePosition { container: container(*number), offset: offset as u64 });
            expected.insert(*number, archive[offset..].to_vec());
        }
        if random.bool() {
            random.shuffle(&mut positions);
        }
        let mut received = BTreeMap::<i64, Vec<u8>>::new();
        let mut unreadable = Vec::new();
        let take = |frame| {
            match frame {
                ResultFrame::Bytes { container, offset, bytes } => {
                    assert!(site.archives[&container.number][offset as usize..].starts_with(&bytes));
                    received.entry(container.number).or_default().extend_from_slice(&bytes);
                }
                ResultFrame::Unreadable { container, .. } => unreadable.push(container.number),
                other => panic!("{other:?}"),
            }
            Ok(())
        };
        logs.stream_archives(&positions, take).unwrap();
        assert!(received == expected && unreadable == [99]);
    }
}

#[test]
fn results_that_do_not_fit_stay_on_the_node_and_the_others_are_uploaded() {
    let results =
        [(2, 60), (3, 50), (4, 40)].map(|(number, length)| (container(number), RunResults::Kept { length }));
    let mut plan = crate::plan::Plan { results: results.into(), ..Default::default() };
    plan.limit_results(100);
    let kept = plan.results.values().map(|results| matches!(results, RunResults::Kept { .. }));
    assert!(kept.eq([true, false, true]) && plan.leaves_output);
}
