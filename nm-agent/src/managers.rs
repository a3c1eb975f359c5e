//! The RMs that the agent dials: those of its configuration at first, and then those that the leader names.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use model::records::Manager;
use tokio::sync::watch;

use crate::disks::Disks;
use crate::folders::MANAGERS_FILE;
use crate::public::PublicConf;
use crate::settings::Settings;

/// Whether a leader has ever welcomed an agent that had this state folder.
pub fn has_joined_a_cluster(state: &Path) -> bool {
    state.join(MANAGERS_FILE).exists()
}

pub(crate) struct Managers {
    configured: Vec<Manager>,
    /// The state folder keeps the list, so that a restarted agent finds a cluster whose RMs have all been replaced.
    disks: Arc<Disks>,
    /// Names the same RMs to AMs.
    public: PublicConf,
    has_met_a_leader: AtomicBool,
    dialled: watch::Sender<Vec<Manager>>,
}

impl Managers {
    pub(crate) fn new(settings: &Settings, disks: Arc<Disks>) -> Self {
        let stored = disks.keep_state_file(MANAGERS_FILE).unwrap_or_default();
        // Without the list the agent still has the RMs of its configuration.
        let learned: Vec<Manager> = serde_json::from_slice(&stored).unwrap_or_default();
        let managers = Self {
            configured: settings.managers.clone(),
            disks,
            public: settings.public_conf.clone(),
            has_met_a_leader: AtomicBool::new(!learned.is_empty()),
            dialled: watch::Sender::default(),
        };
        let is_new = |manager: &&Manager| managers.configured(&manager.id).is_none();
        managers.dial(managers.configured.iter().chain(learned.iter().filter(is_new)));
        managers
    }

    fn configured(&self, id: &str) -> Option<&Manager> {
        self.configured.iter().find(|manager| manager.id == id)
    }

    fn dial<'a>(&self, managers: impl Iterator<Item = &'a Manager>) {
        let managers: Vec<_> = managers.collect();
        let conf = self.public.to_xml(&managers);
        self.disks.change_contents(|contents| contents.public_conf = conf.into_bytes().into());
        self.dialled.send_replace(managers.into_iter().cloned().collect());
    }

    /// Whether any leader has ever welcomed an agent on these folders.
    pub(crate) fn has_met_a_leader(&self) -> bool {
        self.has_met_a_leader.load(Ordering::Relaxed)
    }

    pub(crate) fn tracker_of(&self, id: &str) -> Option<String> {
        self.dialled.borrow().iter().find(|manager| manager.id == id).map(|manager| manager.tracker.clone())
    }

    pub(crate) fn all(&self) -> Vec<Manager> {
        self.dialled.borrow().clone()
    }

    /// The leader says who the members are. The agent's own configuration has the last word on where.
    pub(crate) fn learn(&self, members: Vec<Manager>, leader: &str) {
        self.has_met_a_leader.store(true, Ordering::Relaxed);
        if members.is_empty() {
            return;
        }
        // An AM tries them in order, and a host that is down would cost each new one a timeout.
        let mut in_order: Vec<_> = members.iter().collect();
        in_order.sort_by_key(|member| member.id != leader);
        self.dial(in_order.into_iter().map(|member| self.configured(&member.id).unwrap_or(member)));
        if let Ok(json) = serde_json::to_vec(&members) {
            self.disks
                .change_contents(|contents| drop(contents.state_files.insert(MANAGERS_FILE, json.into())));
        }
    }
}
