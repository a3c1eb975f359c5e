//! The RMs that the agent dials: those of its configuration at first, and then those that the leader names.

use std::path::Path;
use std::sync::Arc;

use model::records::Manager;
use tokio::sync::watch;

use crate::disks::Disks;
use crate::settings::{PublicConf, Settings};
use crate::system::folders::MANAGERS_FILE;

/// Whether a leader has ever welcomed an agent that had this state folder.
pub fn has_joined_a_cluster(state: &Path) -> bool {
    state.join(MANAGERS_FILE).exists()
}

pub(crate) struct Managers {
    configured: Vec<Manager>,
    /// The state folder keeps the list, so that a restarted agent finds a cluster whose RMs have all been replaced.
    disks: Arc<Disks>,
    /// The configuration for containers, which names the same RMs to AMs.
    public: PublicConf,
    /// Whether a leader has welcomed an earlier agent on these folders.
    pub(super) has_joined_before: bool,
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
            has_joined_before: !learned.is_empty(),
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

    pub(super) fn ids(&self) -> Vec<Arc<str>> {
        self.dialled.borrow().iter().map(|manager| manager.id.as_str().into()).collect()
    }

    /// A configured RM has an address even while it is no member, because it may be added again and become the leader.
    pub(crate) fn tracker_of(&self, id: &str) -> Option<String> {
        let dialled = self.dialled.borrow();
        let manager = dialled.iter().find(|manager| manager.id == id).or(self.configured(id));
        manager.map(|manager| manager.tracker.clone())
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Vec<Manager>> {
        self.dialled.subscribe()
    }

    /// Takes the leader's list of members. For an RM that the agent's own configuration names, the configured addresses
    /// win.
    pub(crate) fn learn(&self, members: &[Manager], leader: &str) {
        if members.is_empty() {
            return;
        }
        // The leader goes first, because an AM tries the RMs in order and each host that is down costs it a timeout.
        let mut in_order: Vec<_> = members.iter().collect();
        in_order.sort_by_key(|member| member.id != leader);
        self.dial(in_order.into_iter().map(|member| self.configured(&member.id).unwrap_or(member)));
        if let Ok(json) = serde_json::to_vec(members) {
            self.disks
                .change_contents(|contents| _ = contents.state_files.insert(MANAGERS_FILE, json.into()));
        }
    }
}
