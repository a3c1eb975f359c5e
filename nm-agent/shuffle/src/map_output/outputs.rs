//! Finds what a map wrote for the reducers of a request.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::PathBuf;

use hadoop::token::write_number;
use model::records::ApplicationId;

use super::index;
use super::request::Fetch;
use crate::files::{Disk, OpenFile, Part};
use crate::shared_file::IndexEntry;

const DATA_FILE: &str = "file.out";
const INDEX_FILE: &str = "file.out.index";

/// One map's share of a reply.
pub(super) struct MapOutput<'a> {
    /// The headers that go before the bytes.
    pub(super) head: Vec<u8>,
    disk: &'a Disk,
    application_folder: PathBuf,
    inner: PathBuf,
    range: Range<u64>,
}

pub(super) fn dag_folder(dag: u32) -> String {
    format!("dag_{dag}")
}

impl<'a> MapOutput<'a> {
    /// The index and the data may be on different disks. It also returns the data, which is open.
    pub(super) async fn find(
        disks: &[&'a Disk],
        application: ApplicationId,
        fetch: &Fetch,
        map: &str,
    ) -> io::Result<(Self, Part<'a>)> {
        let inner = PathBuf::from(fetch.dag.map(dag_folder).unwrap_or_default()).join("output").join(map);
        let mut entries = None;
        let mut data: Option<(&Disk, PathBuf, OpenFile)> = None;
        let mut fault = io::Error::new(ErrorKind::NotFound, "no local folder has its files");
        for &disk in disks {
            let application_folder = disk.parent.join(application.to_string());
            let look = disk.read(|source| {
                let open = |name| disk.open(&application_folder, &inner, name, source);
                if data.is_none() {
                    data = if_present(open(DATA_FILE))?.map(|file| (disk, application_folder.clone(), file));
                }
                if entries.is_none() {
                    entries = Some(index::look_up(&open(INDEX_FILE)?, &fetch.reducers)?);
                }
                Ok(())
            });
            if let Err(error) = if_present(look.await) {
                fault = error;
            }
            if entries.is_some() && data.is_some() {
                break;
            }
        }
        let (entries, (disk, application_folder, file)) = entries.zip(data).ok_or(fault)?;
        let range = index::run_of(&entries)?;
        let part = file.part(disk, range.clone())?;
        Ok((Self { head: head(fetch, map, &entries), disk, application_folder, inner, range }, part))
    }

    pub(super) fn length(&self) -> u64 {
        self.head.len() as u64 + (self.range.end - self.range.start)
    }

    pub(super) async fn reopen(&self) -> io::Result<Part<'a>> {
        let open = |source| self.disk.open(&self.application_folder, &self.inner, DATA_FILE, source);
        self.disk.read(open).await?.part(self.disk, self.range.clone())
    }
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn head(fetch: &Fetch, map: &str, entries: &[IndexEntry]) -> Vec<u8> {
    let mut head = Vec::new();
    if fetch.dag.is_some() {
        write_number(&mut head, entries.len());
    }
    for (reducer, entry) in fetch.reducers.clone().zip(entries) {
        write_number(&mut head, map.len());
        head.extend(map.as_bytes());
        for number in [entry.stored_length, entry.raw_length, reducer.into()] {
            write_number(&mut head, number as usize);
        }
    }
    head
}
