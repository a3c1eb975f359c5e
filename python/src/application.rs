//! The submission of an application whose AM is the user's own.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use client::Cluster;
use client::upload::Upload;
use job::Spec;
use model::calls::GetNewApplication;
use model::records::{LaunchContext, LocalResource, Resources, Submission};
use pyo3::prelude::*;

/// Tells a managed AM where its application's uploaded files are, so that it can give them to its containers.
pub(crate) const FILES_VARIABLE: &str = "HEDDLE_UPLOADED_FILES";

/// Each uploaded file, by its name in a work folder.
pub(crate) type Files = BTreeMap<String, LocalResource>;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Application {
    name: String,
    queue: Option<String>,
    label: Option<String>,
    priority: Option<i32>,
    tags: Vec<String>,
    pub(crate) files: Vec<PathBuf>,
}

/// An AM that the cluster starts in a container.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct ManagedMaster {
    command: Vec<OsString>,
    env: BTreeMap<String, OsString>,
    pub(crate) memory: String,
    pub(crate) vcores: i64,
    max_attempts: u16,
    keep_containers: bool,
}

impl Application {
    /// Gets an id and uploads the files. The submission is that of an unmanaged AM.
    pub(crate) async fn prepare(
        &self,
        cluster: &Cluster,
        upload: &Upload<'_>,
    ) -> Result<(Submission, Files)> {
        let id = cluster.call(&GetNewApplication {}).await?.id;
        let mut spec = Spec::new(LaunchContext::default());
        upload.send(cluster, id, &mut spec).await?;
        let mut submission = Submission {
            name: self.name.clone(),
            label: self.label.clone(),
            priority: self.priority,
            tags: BTreeSet::from_iter(self.tags.iter().cloned()),
            unmanaged: true,
            ..Submission::new(id)
        };
        if let Some(queue) = &self.queue {
            submission.queue.clone_from(queue);
        }
        Ok((submission, spec.launch(0).resources))
    }
}

impl ManagedMaster {
    pub(crate) fn add_to(self, submission: Submission, size: Resources, files: Files) -> Result<Submission> {
        let mut master_launch = launch(self.command, self.env, files);
        master_launch.set_variable(FILES_VARIABLE, serde_json::to_string(&master_launch.resources)?);
        Ok(Submission {
            unmanaged: false,
            master_launch,
            master_size: Some(size),
            max_attempts: self.max_attempts.into(),
            keep_containers: self.keep_containers,
            ..submission
        })
    }
}

pub(crate) fn launch(command: Vec<OsString>, env: BTreeMap<String, OsString>, files: Files) -> LaunchContext {
    let mut launch = LaunchContext { resources: files, ..LaunchContext::exact(command) };
    for (name, value) in env {
        launch.set_variable(name, value);
    }
    launch
}
