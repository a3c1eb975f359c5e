//! Writes the folder of `heddle init`, or else leaves it as it was.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use hadoop::security::{AUTHORITY_FILE, BROWSER_CERTIFICATE_FILE, NODE_FOLDER, Role, host_of};
use model::records::Manager;

use super::hosts::files_of_node;
use crate::deploy::authority::{ADMIN_TOKEN, AUTHORITY_FOLDER, Authority, make_folder};
use crate::deploy::conf::{Changes, Files, REPORT_FILE, Report};
use crate::output;

pub(super) const CONF: &str = "conf";
/// Where a daemon looks unless it is told otherwise.
const SECRETS: &str = "secrets";
const NODE_PREFIX: &str = "node-";

type Unit = (&'static str, &'static str);
const MANAGER_UNITS: &[Unit] = &[("heddle-rm@.service", include_str!("units/heddle-rm@.service"))];
const NODE_UNITS: &[Unit] = &[
    ("heddle-nm.service", include_str!("units/heddle-nm.service")),
    ("heddle-containers.service", include_str!("units/heddle-containers.service")),
];

pub(super) struct Kit<'a> {
    pub(super) dir: &'a Path,
    pub(super) files: &'a Files,
    pub(super) managers: &'a [Manager],
    pub(super) is_new: bool,
    /// What became of the settings of an imported folder.
    pub(super) report: Option<&'a Report>,
}

/// The hosts that have been given new secrets, and whether older folders have changed.
#[derive(Default)]
pub(super) struct Made<'a> {
    pub(super) managers: Vec<&'a Manager>,
    /// Each folder's name, and its host unless it is for any.
    pub(super) nodes: Vec<(String, Option<&'a str>)>,
    pub(super) has_changed_files: bool,
}

/// The host of a node's folder, unless that is for any.
fn host_of_folder(folder: &Path) -> Option<&str> {
    folder.file_name()?.to_str()?.strip_prefix(NODE_PREFIX)
}

/// What to take back after a failure.
struct Work {
    changes: Changes,
    created: Vec<PathBuf>,
}

impl Work {
    fn claim(&mut self, path: PathBuf) -> Result<PathBuf> {
        ensure!(
            path.symlink_metadata().is_err(),
            "{} exists; choose a new folder, so that nothing is overwritten",
            path.display()
        );
        self.created.push(path.clone());
        Ok(path)
    }
}

impl<'a> Kit<'a> {
    pub(super) fn write(&self, admin: Option<&str>, nodes: &'a [String]) -> Result<Made<'a>> {
        let is_there = self.dir.exists();
        if !is_there {
            make_folder(self.dir, 0o755)?;
        }
        let lock = fs::File::open(self.dir).and_then(|folder| folder.lock().map(|()| folder));
        let _lock = lock.with_context(|| format!("cannot lock {}", self.dir.display()))?;
        let mut work = Work { changes: Changes::readable_by_all(), created: Vec::new() };
        self.try_write(admin, nodes, &mut work).map_err(|error| {
            let trace = |message: String, manager: &Manager| {
                self.files.trace_back(&self.dir.join(&manager.id), &message)
            };
            let message = self.managers.iter().fold(format!("{error:#}"), trace);
            work.changes.undo();
            for path in work.created {
                let _ = fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path));
            }
            if !is_there {
                let _ = fs::remove_dir(self.dir);
            }
            anyhow!(message)
        })
    }

    fn try_write(&self, admin: Option<&str>, nodes: &'a [String], work: &mut Work) -> Result<Made<'a>> {
        let token = self.dir.join(ADMIN_TOKEN);
        let authority = if self.is_new {
            for name in [AUTHORITY_FOLDER, ADMIN_TOKEN, CONF] {
                work.claim(self.dir.join(name))?;
            }
            Authority::create(self.dir)?
        } else {
            Authority::open(self.dir)?
        };
        let issue = || admin.map_or(Ok(()), |user| authority.issue_admin_token(user, self.managers, &token));
        // The first token makes the key that managers are given. A later one cannot be taken back.
        self.is_new.then(issue).transpose()?;
        let mut made = self.equip(&authority, nodes, work)?;

        let certified = self.certify_for_browsers(&authority, work)?;
        if let Some(report) = self.report {
            let path = work.claim(self.dir.join(REPORT_FILE))?;
            work.changes.write(&path, report.to_text().as_bytes())?;
        }
        let mut copy = |folder: &Path, units: &[Unit]| {
            make_folder(folder, 0o755)?;
            let changed = match host_of_folder(folder) {
                Some(host) => files_of_node(self.files, host)?.save(folder, &mut work.changes)?,
                None => self.files.save(folder, &mut work.changes)?,
            };
            work.changes.copy(&authority.certificate_file(), &folder.join(AUTHORITY_FILE))?;
            for (name, text) in units {
                work.changes.write(&folder.join(name), text.as_bytes())?;
            }
            anyhow::Ok(certified.iter().any(|it| it == folder) || !changed.is_empty())
        };
        let managers = self.managers.iter().map(|manager| (self.dir.join(&manager.id), MANAGER_UNITS));
        let nodes = self.node_folders()?.into_iter().map(|folder| (folder, NODE_UNITS));
        let new_folders = made.managers.len() + made.nodes.len();
        let mut changed_folders = 0;
        // `conf` goes last, since the others are copied from it.
        for (folder, units) in managers.chain(nodes).chain([(self.dir.join(CONF), &[][..])]) {
            changed_folders += usize::from(copy(&folder, units)?);
        }
        made.has_changed_files |= changed_folders > new_folders;

        self.managers
            .iter()
            .try_for_each(|manager| rm_node::check(&self.dir.join(&manager.id), &manager.id))?;
        // Only a warning, since a node has scripts and disks that this machine need not have.
        let trial = tempfile::tempdir_in(self.dir)?;
        copy(trial.path(), &[])?;
        authority.equip_node(&trial.path().join(SECRETS), Some("localhost"))?;
        if let Err(error) = nm_agent::check(trial.path()) {
            let reason = self.files.trace_back(trial.path(), &format!("{error:#}"));
            output::warn(format_args!("an agent would not start on this machine: {reason}"));
        }
        (!self.is_new).then(issue).transpose()?;
        Ok(made)
    }

    /// Makes the secrets of each host that has no folder yet.
    fn equip(&self, authority: &Authority, nodes: &'a [String], work: &mut Work) -> Result<Made<'a>> {
        let mut made = Made::default();
        for manager in self.managers.iter().filter(|it| self.is_new || !self.dir.join(&it.id).exists()) {
            authority.equip_manager(&work.claim(self.dir.join(&manager.id))?.join(SECRETS), manager)?;
            made.managers.push(manager);
        }
        for manager in self.managers {
            let secrets = self.dir.join(&manager.id).join(SECRETS);
            made.has_changed_files |= authority.add_missing_issuer(&secrets, manager)?;
        }
        let own = nodes
            .iter()
            .map(|host| (format!("{NODE_PREFIX}{}", host.trim_matches(['[', ']'])), Some(&**host)));
        let needs_shared = nodes.is_empty() && (self.is_new || self.node_folders()?.is_empty());
        let shared = needs_shared.then(|| (NODE_FOLDER.to_owned(), None));
        for (name, host) in own.chain(shared) {
            let folder = self.dir.join(&name);
            if !(folder.exists() && (!self.is_new || work.created.contains(&folder))) {
                authority.equip_node(&work.claim(folder)?.join(SECRETS), host)?;
                made.nodes.push((name, host));
            }
        }
        Ok(made)
    }

    /// Covers each folder that is for one host, and gives those that lacked a certificate for browsers.
    fn certify_for_browsers(&self, authority: &Authority, work: &mut Work) -> Result<Vec<PathBuf>> {
        let mut daemons: Vec<_> = (self.managers.iter())
            .map(|it| (self.dir.join(&it.id), it.id.as_str(), Role::Manager, host_of(&it.web).to_owned()))
            .collect();
        for folder in self.node_folders()? {
            if let Some(host) = host_of_folder(&folder).map(str::to_owned) {
                daemons.push((folder, NODE_FOLDER, Role::Node, host));
            }
        }
        let mut changed = Vec::new();
        for (folder, name, role, host) in daemons {
            let secrets = folder.join(SECRETS).join(name);
            if authority.add_missing_browser_certificate(&secrets, role, &host)? {
                work.created.push(secrets.join(BROWSER_CERTIFICATE_FILE));
                changed.push(folder);
            }
        }
        Ok(changed)
    }

    fn node_folders(&self) -> Result<Vec<PathBuf>> {
        let entries = fs::read_dir(self.dir)?.flatten().filter(|entry| {
            let name = entry.file_name();
            (name == NODE_FOLDER || name.to_string_lossy().starts_with(NODE_PREFIX))
                && entry.path().join(SECRETS).join(NODE_FOLDER).exists()
        });
        Ok(entries.map(|entry| entry.path()).collect())
    }
}
