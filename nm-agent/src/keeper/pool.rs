//! The agent's side of its keepers.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use model::records::{ApplicationId, ExecutionType, Resources};
use nm_core::{Cgroup, LiveContainer, Process};

use super::{Job, NAME, News};
use crate::enforce::{cgroup, processes};
use crate::helper::Helper;

/// How long a keeper waits for another container.
const MAX_IDLE: Duration = Duration::from_secs(3);

/// Containers that are alike in this can follow each other in one cgroup: the application, the size, the type, and
/// how far they may grow.
type Shape = (ApplicationId, Resources, ExecutionType, i64);

pub(crate) struct Keeper {
    pub(crate) process: Process,
    helper: Helper,
    /// Making and removing a cgroup costs more than a short task.
    group: Option<(Shape, Cgroup)>,
}

impl Keeper {
    /// The cgroup for its next container: the last one's if that will do, else a new one below `parent`.
    pub(crate) fn group_for(&mut self, live: &LiveContainer, parent: &Cgroup) -> Cgroup {
        let container = &live.claim.container;
        let shape =
            (container.id.application(), container.size.clone(), container.execution, live.ceiling_mb);
        self.group.take_if(|(last, _)| *last != shape);
        self.group.get_or_insert_with(|| (shape, parent.child(&container.id.to_string()))).1.clone()
    }

    pub(crate) fn forget_group(&mut self) {
        self.group = None;
    }

    /// If the keeper has died, the next read says so.
    pub(crate) async fn assign(&mut self, job: Job) {
        self.helper.send(&Some(job)).await;
    }

    /// `None` if the keeper has died. Cancel safe.
    pub(crate) async fn news(&mut self) -> Option<News> {
        self.helper.output.next().await
    }

    pub(crate) async fn dismiss(mut self) {
        self.helper.send(&None::<Job>).await;
        let _ = self.helper.child.wait().await;
    }
}

pub(crate) struct Pool {
    exits: PathBuf,
    /// The longest idle first.
    idle: Vec<(Instant, Keeper)>,
}

impl Pool {
    pub(crate) fn new(exits: PathBuf) -> Self {
        Self { exits, idle: Vec::new() }
    }

    pub(crate) fn take(&mut self) -> io::Result<Keeper> {
        while let Some((_, mut keeper)) = self.idle.pop() {
            if matches!(keeper.helper.child.try_wait(), Ok(None)) {
                return Ok(keeper);
            }
            if let Some((_, group)) = &keeper.group {
                cgroup::remove(group);
            }
        }
        let helper = Helper::start(NAME, Some(self.exits.as_ref()), false)?;
        let process = helper.child.id().and_then(processes::find);
        Ok(Keeper {
            process: process.ok_or_else(|| io::Error::other("/proc does not show it"))?,
            helper,
            group: None,
        })
    }

    pub(crate) fn give_back(&mut self, keeper: Keeper) {
        self.idle.push((Instant::now(), keeper));
    }

    /// Those to dismiss: the ones that have waited too long, or all.
    pub(crate) fn surplus(&mut self, all: bool) -> Vec<Keeper> {
        let count = self.idle.partition_point(|(since, _)| all || since.elapsed() > MAX_IDLE);
        self.idle.drain(..count).map(|(_, keeper)| keeper).collect()
    }
}
