//! The calls of the application master protocol.

use std::collections::BTreeSet;

use model::calls::{Allocate, Allocation, FinishMaster, RegisterMaster, Registration};
use model::records::{ContainerId, Refusal};

use super::ask::{AskProto, BlacklistProto, TaskHistoryProto, TaskNotesProto};
use super::container::{GrantProto, StatusProto};
use super::ids::{ContainerIdProto, NodeIdProto, TokenProto};
use super::launch::AclProto;
use super::node::NodeReportProto;
use super::resources::{ProfilesProto, ResourceTypeProto, ResourcesProto};
use super::shapes::{Many, Number, One, Pair};
use super::update::{UpdateErrorProto, UpdateRequestProto, UpdatedProto};
use super::{
    Carries, Decoded, in_range, java_count, need, or_default, pack, pack_all, unless_empty, unpack_all,
};

/// What a scheduler may say that it counts.
const MEMORY: i32 = 0;
const CPU: i32 = 1;

type NodeTokenProto = Pair<NodeIdProto, TokenProto>;

mapped_messages! {
    struct RegisterProto for RegisterMaster {
        1 (string, required) host: String,
        2 (int32, required) rpc_port: i32,
        3 (string, required) tracking_url: String,
    } wire only {
        4 (message, optional) placement_constraints: Option<()> = None => refuse_constraints,
    }

    struct RegistrationProto for Registration {
        5 (string, required) queue: String,
        1 (message, optional) maximum_allocation: Option<ResourcesProto> => need("the maximum allocation"),
        7 (int32, repeated, packed = "false") counted as counts_vcores: Vec<i32>
            => includes_cpu written by counted_resources,
        2 (bytes = "vec", optional) client_key: Option<Vec<u8>>,
        3 (message, repeated) acls: Vec<AclProto>,
        9 (message, repeated) resource_types: Vec<ResourceTypeProto>,
        8 (message, optional) profiles: Option<ProfilesProto> => or_default written by unless_empty,
        4 (message, repeated) survivors: Vec<GrantProto>,
        6 (message, repeated) node_tokens: Vec<NodeTokenProto>,
        1000 (message, optional) tasks: Option<TaskHistoryProto> => or_default,
    }

    struct AllocateProto for Allocate {
        1 (message, repeated) asks: Vec<AskProto>,
        2 (message, repeated) releases: Vec<ContainerIdProto>,
        3 (message, optional) blacklist: Option<BlacklistProto> => or_default written by unless_empty,
        4 (int32, required) response_id: i32,
        5 (float, required) progress: f32,
        7 (message, repeated) updates: Vec<UpdateRequestProto>,
        11 (string, optional) tracking_url: Option<String>,
        1000 (uint32) long_poll_ms: u32,
        1001 (message, optional) notes: Option<TaskNotesProto> => or_default written by unless_empty,
    } wire only {
        10 (message, optional) scheduling_requests: Option<()> = None => refuse_constraints,
    }

    struct AllocationProto for Allocation {
        2 (int32, required) response_id: i32,
        3 (message, repeated) granted: Vec<GrantProto>,
        4 (message, repeated) completed: Vec<StatusProto>,
        16 (message, repeated) updated: Vec<UpdatedProto>,
        15 (message, repeated) update_errors: Vec<UpdateErrorProto>,
        6 (message, repeated) node_changes: Vec<NodeReportProto>,
        9 (message, repeated) node_tokens: Vec<NodeTokenProto>,
        5 (message, optional) headroom: Option<ResourcesProto> => or_default,
        7 (int32, required) cluster_nodes: i32 => in_range("the number of nodes") written by java_count,
        8 (message, optional) preempting: Option<PreemptionProto> => or_default written by unless_empty,
        13 (message, optional) priority: Option<Number> => or_default,
        12 (message, optional) master_token: Option<TokenProto>,
        1000 (bool) was_held: bool,
    }

    struct FinishProto for FinishMaster {
        1 (string, required) diagnostics: String,
        2 (string, required) tracking_url: String,
        3 (int32, required) status: i32,
    }
}

messages! {
    struct PreemptionProto {
        1 (message, required) strict: Many<One<ContainerIdProto>>,
        2 (message, required) negotiable: ContractProto,
    }

    struct ContractProto {
        2 (message, repeated) containers: Vec<One<ContainerIdProto>>,
    }
}

/// Refuses placement constraints. Ignoring them would leave the AM waiting for containers that never come.
fn refuse_constraints(field: Option<()>) -> Decoded<()> {
    let message =
        "Heddle does not serve placement constraints or SchedulingRequests; ask with ResourceRequests";
    field.map_or(Ok(()), |()| Err(Refusal::general(message)))
}

fn includes_cpu(counted: Vec<i32>) -> Decoded<bool> {
    Ok(counted.contains(&CPU))
}

fn counted_resources(counts_vcores: &bool) -> Vec<i32> {
    if *counts_vcores { vec![MEMORY, CPU] } else { vec![MEMORY] }
}

/// Hadoop's capacity scheduler names its victims in the negotiable contract and its fair scheduler in the strict
/// one. AMs read either, so Heddle fills both.
impl Carries<Vec<ContainerId>> for PreemptionProto {
    fn pack(ids: &Vec<ContainerId>) -> Self {
        Self { strict: pack(ids), negotiable: ContractProto { containers: pack_all(ids) } }
    }

    fn unpack(self) -> Decoded<Vec<ContainerId>> {
        let named = self.strict.values.into_iter().chain(self.negotiable.containers);
        let ids: BTreeSet<ContainerId> = unpack_all(named.collect())?;
        Ok(ids.into_iter().collect())
    }
}
