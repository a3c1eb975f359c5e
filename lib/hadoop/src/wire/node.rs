//! Reports of nodes, and their counts.

use std::collections::{BTreeMap, BTreeSet};

use model::records::{NodeAddress, NodeChange, NodeId, NodeReport, NodeState};

use super::attributes::AttributeProto;
use super::ids::NodeIdProto;
use super::resources::{ResourcesProto, UtilizationProto};
use super::{Carries, Decoded, in_range, java_count, java_int, need, or_default, pack, pack_all, unpack_all};

codes! {
    NodeState {
        New = 1, Running = 2, Unhealthy = 3, Decommissioned = 4, Lost = 5, Rebooted = 6, Decommissioning = 7,
        Shutdown = 8,
    }
    NodeChange { Usable = 0, Unusable = 1, Decommissioning = 2 }
}

mapped_messages! {
    struct NodeReportProto for NodeReport {
        1 (message, optional) id: Option<NodeIdProto>
            => need("the id in a node report") written by reported_id,
        7 (int32, required) state: i32,
        2 (string, required) web: String,
        3 (string, required) rack: String,
        5 (message, optional) capacity: Option<ResourcesProto> => or_default,
        4 (message, optional) used: Option<ResourcesProto> => or_default,
        6 (int32, required) containers: i32 => in_range("a number of containers") written by java_count,
        10 (string, repeated) labels: Vec<String>,
        15 (message, repeated) attributes: Vec<AttributeProto>,
        8 (string, required) health_report: String,
        9 (int64, required) last_heard: i64,
        11 (message, optional) utilization: Option<UtilizationProto> => or_default,
        13 (uint32, optional) decommissioning_timeout_seconds: Option<u32> => signed written by unsigned,
        14 (int32, optional) change: Option<i32>,
        1000 (uint32, required) pid: u32,
        1001 (string, required) enforcement: String,
    }

    struct NodeAddressProto for NodeAddress {
        1 (message, optional) id: Option<NodeIdProto> => need("the id in a node address"),
        2 (string, required) web: String,
    }
}

messages! {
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

/// An excluded host that never registered has no port.
fn reported_id(id: &NodeId) -> Option<NodeIdProto> {
    let port = if id.port == 0 { -1 } else { id.port.into() };
    Some(NodeIdProto { port, ..pack(id) })
}

/// Hadoop declares the timeout as unsigned, but sends -1 for no limit.
fn signed(seconds: Option<u32>) -> Decoded<Option<i32>> {
    Ok(seconds.map(u32::cast_signed))
}

fn unsigned(seconds: &Option<i32>) -> Option<u32> {
    seconds.map(i32::cast_unsigned)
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
