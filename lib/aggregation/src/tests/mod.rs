//! Uploads logs that are in memory to a folder, and reads them back.

mod results;
mod selection;
mod store;
mod uploads;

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
