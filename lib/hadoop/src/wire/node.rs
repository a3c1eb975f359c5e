//! Reports of nodes, and their counts.

use std::collections::{BTreeMap, BTreeSet};

use model::records::{NodeAddress, NodeChange, NodeReport, NodeState};

use super::attributes::AttributeProto;
use super::ids::NodeIdProto;
use super::resources::{ResourcesProto, UtilizationProto};
use super::shapes::texts;
use super::{
    Carries, Decoded, in_range, java_int, maybe, need, or_default, pack, pack_all, some, unpack_all,
};

codes! {
    NodeState {
        New = 1, Running = 2, Unhealthy = 3, Decommissioned = 4, Lost = 5, Rebooted = 6, Decommissioning = 7,
        Shutdown = 8,
    }
    NodeChange { Usable = 0, Unusable = 1, Decommissioning = 2 }
}

messages! {
    struct NodeReportProto {
        1 (message, optional) id: Option<NodeIdProto>,
        2 (string, required) web: String,
        3 (string, required) rack: String,
        4 (message, optional) used: Option<ResourcesProto>,
        5 (message, optional) capacity: Option<ResourcesProto>,
        6 (int32, required) containers: i32,
        7 (int32, required) state: i32,
        8 (string, required) health_report: String,
        9 (int64, required) last_heard: i64,
        10 (string, repeated) labels: Vec<String>,
        11 (message, optional) utilization: Option<UtilizationProto>,
        13 (uint32, optional) decommissioning_timeout_seconds: Option<u32>,
        14 (int32, optional) change: Option<i32>,
        15 (message, repeated) attributes: Vec<AttributeProto>,
        1000 (uint32, required) pid: u32,
        1001 (string, required) enforcement: String,
    }

    struct NodeAddressProto {
        1 (message, optional) id: Option<NodeIdProto>,
        2 (string, required) web: String,
    }

    struct NodeStatesProto {
        1 (int32, repeated, packed = "false") states: Vec<i32>,
    }

    struct NodeCountsProto {
        1 (int32, required) live: i32,
        2 (int32, required) decommissioned: i32,
        3 (int32, required) running: i32,
        4 (int32, required) lost: i32,
        5 (int32, required) unhealthy: i32,
        6 (int32, required) rebooted: i32,
        7 (int32, required) decommissioning: i32,
        8 (int32, required) shutdown: i32,
    }
}

impl Carries<NodeReport> for NodeReportProto {
    fn pack(report: &NodeReport) -> Self {
        // An excluded host that never registered has no port.
        let port = if report.id.port == 0 { -1 } else { report.id.port.into() };
        Self {
            id: Some(NodeIdProto { port, ..pack(&report.id) }),
            web: report.web.clone(),
            rack: report.rack.clone(),
            used: some(&report.used),
            capacity: some(&report.capacity),
            containers: java_int(report.containers),
            state: pack(&report.state),
            health_report: report.health_report.clone(),
            last_heard: report.last_heard,
            labels: texts(&report.labels),
            attributes: pack(&report.attributes),
            utilization: some(&report.utilization),
            decommissioning_timeout_seconds: report.decommissioning_timeout_seconds.map(i32::cast_unsigned),
            change: report.change.as_ref().map(pack),
            pid: report.pid,
            enforcement: report.enforcement.clone(),
        }
    }

    fn unpack(self) -> Decoded<NodeReport> {
        Ok(NodeReport {
            id: need(self.id, "the id in a node report")?,
            state: self.state.unpack()?,
            web: self.web,
            rack: self.rack,
            capacity: or_default(self.capacity)?,
            used: or_default(self.used)?,
            containers: in_range(self.containers, "a number of containers")?,
            labels: self.labels.into_iter().collect(),
            attributes: self.attributes.unpack()?,
            health_report: self.health_report,
            last_heard: self.last_heard,
            utilization: or_default(self.utilization)?,
            decommissioning_timeout_seconds: self.decommissioning_timeout_seconds.map(u32::cast_signed),
            change: maybe(self.change)?,
            pid: self.pid,
            enforcement: self.enforcement,
        })
    }
}

impl Carries<NodeAddress> for NodeAddressProto {
    fn pack(address: &NodeAddress) -> Self {
        Self { id: some(&address.id), web: address.web.clone() }
    }

    fn unpack(self) -> Decoded<NodeAddress> {
        Ok(NodeAddress { id: need(self.id, "the id in a node address")?, web: self.web })
    }
}

impl Carries<BTreeSet<NodeState>> for NodeStatesProto {
    fn pack(states: &BTreeSet<NodeState>) -> Self {
        Self { states: pack_all(states) }
    }

    fn unpack(self) -> Decoded<BTreeSet<NodeState>> {
        unpack_all(self.states)
    }
}

impl Carries<BTreeMap<NodeState, u32>> for NodeCountsProto {
    fn pack(counts: &BTreeMap<NodeState, u32>) -> Self {
        let count = |state| java_int(counts.get(&state).copied().unwrap_or(0));
        let live = counts.iter().filter(|(state, _)| state.is_live()).map(|(_, count)| i64::from(*count));
        Self {
            live: java_int(live.sum::<i64>()),
            decommissioned: count(NodeState::Decommissioned),
            running: count(NodeState::Running),
            lost: count(NodeState::Lost),
            unhealthy: count(NodeState::Unhealthy),
            rebooted: count(NodeState::Rebooted),
            decommissioning: count(NodeState::Decommissioning),
            shutdown: count(NodeState::Shutdown),
        }
    }

    /// Leaves out the states that no node is in.
    fn unpack(self) -> Decoded<BTreeMap<NodeState, u32>> {
        let counts = [
            (NodeState::Decommissioned, self.decommissioned),
            (NodeState::Running, self.running),
            (NodeState::Lost, self.lost),
            (NodeState::Unhealthy, self.unhealthy),
            (NodeState::Rebooted, self.rebooted),
            (NodeState::Decommissioning, self.decommissioning),
            (NodeState::Shutdown, self.shutdown),
        ];
        let occupied = counts.into_iter().filter(|(_, count)| *count > 0);
        Ok(occupied.map(|(state, count)| (state, count.unsigned_abs())).collect())
    }
}
