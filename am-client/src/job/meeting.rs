//! The variables by which the tasks of a gang find each other.

use std::collections::BTreeMap;

use model::records::LaunchContext;

/// Linux refuses to start a program that has a variable of more than 128 KiB.
const MAX_HOSTS_BYTES: usize = 100 << 10;

pub(super) struct Meeting {
    /// The host of each task.
    hosts: Vec<String>,
    /// Absent if it is too long.
    host_list: Option<String>,
    /// For each task, how many tasks with a lower index are on its host.
    local_indexes: Vec<u32>,
    tasks_on_host: BTreeMap<String, u32>,
    port: Option<i32>,
    restarts: u32,
}

impl Meeting {
    pub(super) fn new(hosts: Vec<String>, port: Option<i32>, restarts: u32) -> Self {
        let mut tasks_on_host = BTreeMap::new();
        let mut local_indexes = Vec::new();
        for host in &hosts {
            let count = tasks_on_host.entry(host.clone()).or_insert(0);
            local_indexes.push(*count);
            *count += 1;
        }
        let host_list = Some(hosts.join(",")).filter(|list| list.len() <= MAX_HOSTS_BYTES);
        Self { hosts, host_list, local_indexes, tasks_on_host, port, restarts }
    }

    /// About how many bytes the variables add to each task's launch.
    pub(super) fn bytes(&self) -> usize {
        self.host_list.as_ref().map_or(0, String::len)
    }

    pub(super) fn add_to(&self, launch: &mut LaunchContext, task: u32) {
        let address = Some(self.hosts[0].clone());
        let port = self.port.map(|port| port.to_string());
        let local_index = Some(self.local_indexes[task as usize].to_string());
        for (name, value) in [
            ("HEDDLE_GANG_ADDRESS", &address),
            ("HEDDLE_GANG_PORT", &port),
            ("HEDDLE_GANG_HOSTS", &self.host_list),
            ("HEDDLE_GANG_RESTARTS", &Some(self.restarts.to_string())),
            ("HEDDLE_LOCAL_INDEX", &local_index),
        ] {
            if let Some(value) = value {
                launch.set_variable(name, value);
            }
        }
        // These are PyTorch's names, so the user's own values count.
        for (name, value) in [
            ("MASTER_ADDR", address),
            ("MASTER_PORT", port),
            ("RANK", Some(task.to_string())),
            ("WORLD_SIZE", Some(self.hosts.len().to_string())),
            ("LOCAL_RANK", local_index),
            ("LOCAL_WORLD_SIZE", Some(self.tasks_on_host[&self.hosts[task as usize]].to_string())),
        ] {
            if let Some(value) = value.filter(|_| launch.variable(name).is_none()) {
                launch.set_variable(name, value);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_learns_its_place_and_keeps_the_users_values() {
        let meeting = Meeting::new(["a", "b", "a", "a"].map(str::to_owned).into(), Some(20_001), 0);
        let mut launch = LaunchContext::exact(["true"]);
        launch.set_variable("MASTER_PORT", "29500");
        meeting.add_to(&mut launch, 2);
        for (name, value) in [
            ("HEDDLE_GANG_ADDRESS", "a"),
            ("HEDDLE_GANG_PORT", "20001"),
            ("HEDDLE_GANG_HOSTS", "a,b,a,a"),
            ("HEDDLE_LOCAL_INDEX", "1"),
            ("MASTER_ADDR", "a"),
            ("MASTER_PORT", "29500"),
            ("RANK", "2"),
            ("WORLD_SIZE", "4"),
            ("LOCAL_RANK", "1"),
            ("LOCAL_WORLD_SIZE", "3"),
        ] {
            assert_eq!(launch.variable(name), Some(value.as_bytes()), "{name}");
        }
    }
}
