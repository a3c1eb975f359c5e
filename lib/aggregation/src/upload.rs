//! Uploads what the store lacks of an application's logs on one node, as one new file.

use anyhow::{Context, Result, ensure};
use model::calls::RunResults;
use model::records::{ApplicationAcls, ApplicationId, ContainerId, NodeId, Timestamp, UploadOccasion};

use crate::index::{Index, IndexedContainer, Part, StoredResults};
use crate::plan::{LocalContainer, LocalLogs, Missing, Plan, Planner, sample};
use crate::selection::Selection;
use crate::store::{Store, StoredFile, TEMPORARY_SUFFIX, file_name, is_outage};
use crate::tfile::{MAX_CHUNK_BYTES, Writer, java_text};

const FOLDER_MODE: u16 = 0o770;
const FILE_MODE: u16 = 0o640;
/// An object holds 430 GiB, and the logs must fit too.
const MAX_RESULT_BYTES_ON_S3: u64 = 400 << 30;
const COPY_BYTES: u64 = 256 << 10;

pub struct Upload<'a> {
    pub store: &'a Store,
    pub logs: &'a dyn LocalLogs,
    pub selection: &'a Selection,
    pub node: &'a NodeId,
    pub application: ApplicationId,
    pub user: &'a str,
    pub acls: &'a ApplicationAcls,
    pub occasion: UploadOccasion,
    pub now: Timestamp,
}

impl Upload<'_> {
    /// Returns whether the store can then take the place of the local logs.
    pub fn run(&self) -> Result<bool> {
        let store = self.store;
        let folder = store.application_folder(self.user, self.application)?;
        // Most uploads are their node's only one, and need not list a folder that may have thousands of files.
        let is_only_one = store.settings.roll_interval.is_none()
            && store.find(&format!("{folder}/{}", file_name(self.node, None)))?.is_none();
        let listing = if is_only_one { Vec::new() } else { store.list(&folder)? };
        let mut earlier = store.files_of(self.node, self.application, &folder, &listing);
        // A name is never used twice, even if the clock has gone back.
        let time = earlier.last().map_or(self.now, |last| self.now.max(last.time.saturating_add(1)));
        // A damaged file counts as absent, so its bytes are uploaded again.
        for file in earlier.extract_if(.., |file| file.index.is_err()) {
            if let Some(error) = file.index.err().filter(is_outage) {
                return Err(error);
            }
        }

        let is_rolling = self.occasion == UploadOccasion::Rolling;
        let planner = Planner { logs: self.logs, selection: self.selection, is_rolling };
        let mut plan = planner.plan(&indexes(&earlier))?;
        // Readers go by the last file, which must say that it is the last, and what was left out. A node of whose
        // containers the policy takes none writes no file at all.
        let is_outdated = |last: &&Index| last.occasion != self.occasion || !plan.containers.is_empty();
        let needs_last_file = !is_rolling && indexes(&earlier).last().is_some_and(is_outdated);
        if !plan.takes_any && !needs_last_file {
            return Ok(!plan.leaves_output && !earlier.is_empty());
        }
        let (surplus, kept) = earlier.split_at((earlier.len() + 1).saturating_sub(store.settings.max_files));
        if !is_rolling && !surplus.is_empty() {
            // The local logs are about to go, so this upload also takes what only the surplus files have.
            plan = planner.plan(&indexes(kept))?;
        }
        if store.is_s3 {
            plan.limit_results(MAX_RESULT_BYTES_ON_S3);
        }
        self.make_folder(&folder)?;
        let path = format!("{folder}/{}", file_name(self.node, (!is_only_one).then_some(time)));
        self.write_file(&folder, &path, &plan, kept)
            .with_context(|| format!("cannot write {}", store.url(&path)))?;
        for file in surplus {
            store.remove(&file.path)?;
        }
        Ok(!plan.leaves_output)
    }

    /// Makes each missing folder by itself, because HDFS would give the upper ones another mode.
    fn make_folder(&self, path: &str) -> Result<()> {
        let store = self.store;
        if store.is_s3 || path.len() <= store.root.len() || store.find(path)?.is_some() {
            return Ok(());
        }
        self.make_folder(path.rsplit_once('/').map_or("", |(parent, _)| parent))?;
        store
            .client
            .make_folder(path, FOLDER_MODE)
            .with_context(|| format!("cannot create {}", store.url(path)))
    }

    fn write_file(&self, folder: &str, path: &str, plan: &Plan, kept: &[StoredFile]) -> Result<()> {
        let Store { client, is_s3, .. } = self.store;
        if *is_s3 {
            // An object appears only once it is whole.
            return self.fill(client.create(path, FILE_MODE)?, plan, kept);
        }
        let temporary = format!("{folder}/{}{TEMPORARY_SUFFIX}", file_name(self.node, None));
        self.store.remove(&temporary)?;
        let file = client.create(&temporary, FILE_MODE)?;
        let written = self.check_owner(&temporary).and_then(|()| self.fill(file, plan, kept));
        if written.as_ref().is_err_and(|error| !is_outage(error)) {
            let _ = client.remove(&temporary);
        }
        written?;
        Ok(client.rename(&temporary, path)?)
    }

    /// Anybody may make a folder in the root folder. Whoever made this user's could read or remove the logs in it.
    fn check_owner(&self, own_file: &str) -> Result<()> {
        let store = self.store;
        let folder = store.user_folder(self.user)?;
        let owner = |path: &str| store.client.stat(path).map(|status| status.owner);
        let found = owner(&folder)?;
        ensure!(
            found == owner(own_file)? || found == owner(store.root_path())?,
            "{} belongs to another user ({}); give it to {}, or remove it",
            store.url(&folder),
            found.unwrap_or_default(),
            self.user
        );
        Ok(())
    }

    fn fill(&self, mut file: Box<dyn remote::NewFile + '_>, plan: &Plan, kept: &[StoredFile]) -> Result<()> {
        let mut buffer = Vec::new();
        let mut writer = Writer::new(|bytes: &[u8]| {
            buffer.extend_from_slice(bytes);
            if buffer.len() as u64 >= COPY_BYTES {
                file.write(&buffer)?;
                buffer.clear();
            }
            Ok(())
        })?;
        writer.record("VERSION", &1_u32.to_be_bytes())?;
        let acls = [("VIEW_APP", &self.acls.view), ("MODIFY_APP", &self.acls.modify)];
        let pairs =
            acls.into_iter().filter_map(|(kind, acl)| Some([java_text(kind), java_text(acl.as_ref()?)]));
        writer.record("APPLICATION_ACL", &pairs.flatten().flatten().collect::<Vec<u8>>())?;
        writer.record("APPLICATION_OWNER", &java_text(self.user))?;
        let mut containers = Vec::new();
        for (container, missing, losses) in &plan.containers {
            let parts = self.write_container(&mut writer, container.source.container, missing)?;
            let losses = losses.clone();
            let LocalContainer { source, end } = *container;
            containers.push(IndexedContainer { source, end, parts, losses, results: None });
        }
        for container in &mut containers {
            let id = container.source.container;
            if let Some(results) = plan.results.get(&id) {
                container.results = Some(self.write_results(&mut writer, id, results)?);
            }
        }
        let Self { application, node, occasion, .. } = *self;
        let earlier_files = kept.iter().map(|file| file.time).collect();
        writer.finish(&Index { application, node: node.clone(), occasion, containers, earlier_files })?;
        file.write(&buffer)?;
        Ok(file.finish()?)
    }

    fn write_results(
        &self,
        writer: &mut Writer<impl FnMut(&[u8]) -> Result<()>>,
        id: ContainerId,
        results: &RunResults,
    ) -> Result<StoredResults> {
        let position = writer.position();
        if let RunResults::Kept { length } = *results {
            for start in (0..length).step_by(COPY_BYTES as usize) {
                let bytes = self.logs.read_results(id, start..length.min(start + COPY_BYTES));
                writer.write(&bytes.with_context(|| format!("cannot read the results of {id}"))?)?;
            }
        }
        Ok(StoredResults { results: results.clone(), position })
    }

    fn write_container(
        &self,
        writer: &mut Writer<impl FnMut(&[u8]) -> Result<()>>,
        id: ContainerId,
        missing: &[Missing],
    ) -> Result<Vec<Part>> {
        let mut parts = Vec::new();
        if missing.is_empty() {
            return Ok(parts);
        }
        writer.begin_record(&id.to_string())?;
        for Missing { file, identity, range } in missing {
            let unreadable = || format!("cannot read {} of {id}", file.name);
            let heading = [java_text(&file.name), java_text(&(range.end - range.start).to_string())].concat();
            writer.begin_chunk(heading.len() as u64)?;
            writer.write(&heading)?;
            // An empty file has a part too.
            for offset in (range.start..range.end.max(range.start + 1)).step_by(MAX_CHUNK_BYTES as usize) {
                let end = range.end.min(offset + MAX_CHUNK_BYTES);
                let sample = sample(self.logs, id, file, end).with_context(unreadable)?;
                let position = if offset < end { writer.begin_chunk(end - offset)? } else { 0 };
                for start in (offset..end).step_by(COPY_BYTES as usize) {
                    let bytes = self.logs.read(id, file, start..end.min(start + COPY_BYTES));
                    writer.write(&bytes.with_context(unreadable)?)?;
                }
                let name = file.name.clone();
                parts.push(Part {
                    name,
                    identity: *identity,
                    offset,
                    length: end - offset,
                    position,
                    sample,
                });
            }
        }
        writer.end_record(&[])?;
        Ok(parts)
    }
}

fn indexes(files: &[StoredFile]) -> Vec<&Index> {
    files.iter().filter_map(|file| file.index.as_ref().ok()).collect()
}
