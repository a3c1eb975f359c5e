//! The calls of the application master protocol.

use std::collections::BTreeSet;

use model::calls::{Allocate, Allocation, FinishMaster, RegisterMaster, Registration};
use model::records::{ContainerId, Refusal};

use super::ask::{AskProto, BlacklistProto, TaskHistoryProto};
use super::container::{GrantProto, StatusProto};
use super::ids::{ContainerIdProto, NodeIdProto, TokenProto};
use super::launch::AclProto;
use super::node::NodeReportProto;
use super::resources::{ProfilesProto, ResourceTypeProto, ResourcesProto};
use super::shapes::{Many, Number, One, Pair};
use super::update::{UpdateErrorProto, UpdateRequestProto, UpdatedProto};
use super::{
    Carries, Decoded, in_range, java_int, maybe, need, or_default, pack, pack_all, some, unpack_all,
};

/// What a scheduler may say that it counts.
const MEMORY: i32 = 0;
const CPU: i32 = 1;

type NodeTokenProto = Pair<NodeIdProto, TokenProto>;

messages! {
    struct RegisterProto {
        1 (string, required) host: String,
        2 (int32, required) rpc_port: i32,
        3 (string, required) tracking_url: String,
        4 (message, optional) placement_constraints: Option<()>,
    }

    struct RegistrationProto {
        1 (message, optional) maximum_allocation: Option<ResourcesProto>,
        3 (message, repeated) acls: Vec<AclProto>,
        4 (message, repeated) survivors: Vec<GrantProto>,
        5 (string, required) queue: String,
        6 (message, repeated) node_tokens: Vec<NodeTokenProto>,
        7 (int32, repeated, packed = "false") counted: Vec<i32>,
        8 (message, optional) profiles: Option<ProfilesProto>,
        9 (message, repeated) resource_types: Vec<ResourceTypeProto>,
        1000 (message, optional) tasks: Option<TaskHistoryProto>,
    }

    struct AllocateProto {
        1 (message, repeated) asks: Vec<AskProto>,
        2 (message, repeated) releases: Vec<ContainerIdProto>,
        3 (message, optional) blacklist: Option<BlacklistProto>,
        4 (int32, required) response_id: i32,
        5 (float, required) progress: f32,
        7 (message, repeated) updates: Vec<UpdateRequestProto>,
        10 (message, optional) scheduling_requests: Option<()>,
        11 (string, optional) tracking_url: Option<String>,
        1000 (uint32) long_poll_ms: u32,
    }

    struct AllocationProto {
        2 (int32, required) response_id: i32,
        3 (message, repeated) granted: Vec<GrantProto>,
        4 (message, repeated) completed: Vec<StatusProto>,
        5 (message, optional) headroom: Option<ResourcesProto>,
        6 (message, repeated) node_changes: Vec<NodeReportProto>,
        7 (int32, required) cluster_nodes: i32,
        8 (message, optional) preempting: Option<PreemptionProto>,
        9 (message, repeated) node_tokens: Vec<NodeTokenProto>,
        12 (message, optional) master_token: Option<TokenProto>,
        13 (message, optional) priority: Option<Number>,
        15 (message, repeated) update_errors: Vec<UpdateErrorProto>,
        16 (message, repeated) updated: Vec<UpdatedProto>,
        1000 (bool) was_held: bool,
    }

    struct PreemptionProto {
        1 (message, required) strict: Many<One<ContainerIdProto>>,
        2 (message, required) negotiable: ContractProto,
    }

    struct ContractProto {
        2 (message, repeated) containers: Vec<One<ContainerIdProto>>,
    }

    struct FinishProto {
        1 (string, required) diagnostics: String,
        2 (string, required) tracking_url: String,
        3 (int32, required) status: i32,
    }
}

/// Refuses placement constraints. Ignoring them would leave the AM waiting for containers that never come.
fn refuse_constraints(field: Option<()>) -> Decoded<()> {
    let message =
        "Heddle does not serve placement constraints or SchedulingRequests; ask with ResourceRequests";
    field.map_or(Ok(()), |()| Err(Refusal::general(message)))
}

impl Carries<RegisterMaster> for RegisterProto {
    fn pack(call: &RegisterMaster) -> Self {
        let RegisterMaster { host, rpc_port, tracking_url } = call.clone();
        Self { host, rpc_port, tracking_url, placement_constraints: None }
    }

    fn unpack(self) -> Decoded<RegisterMaster> {
        refuse_constraints(self.placement_constraints)?;
        Ok(RegisterMaster { host: self.host, rpc_port: self.rpc_port, tracking_url: self.tracking_url })
    }
}

impl Carries<Registration> for RegistrationProto {
    fn pack(reply: &Registration) -> Self {
        Self {
            maximum_allocation: some(&reply.maximum_allocation),
            acls: pack(&reply.acls),
            survivors: pack_all(&reply.survivors),
            queue: reply.queue.clone(),
            node_tokens: pack_all(&reply.node_tokens),
            counted: if reply.counts_vcores { vec![MEMORY, CPU] } else { vec![MEMORY] },
            profiles: (!reply.profiles.is_empty()).then(|| pack(&reply.profiles)),
            resource_types: pack(&reply.resource_types),
            tasks: some(&reply.tasks),
        }
    }

    fn unpack(self) -> Decoded<Registration> {
        Ok(Registration {
            queue: self.queue,
            maximum_allocation: need(self.maximum_allocation, "the maximum allocation")?,
            counts_vcores: self.counted.contains(&CPU),
            acls: self.acls.unpack()?,
            resource_types: self.resource_types.unpack()?,
            profiles: or_default(self.profiles)?,
            survivors: unpack_all(self.survivors)?,
            node_tokens: unpack_all(self.node_tokens)?,
            tasks: or_default(self.tasks)?,
        })
    }
}

impl Carries<Allocate> for AllocateProto {
    fn pack(call: &Allocate) -> Self {
        Self {
            asks: pack_all(&call.asks),
            releases: pack_all(&call.releases),
            blacklist: (!call.blacklist.is_empty()).then(|| pack(&call.blacklist)),
            response_id: call.response_id,
            progress: call.progress,
            updates: pack_all(&call.updates),
            scheduling_requests: None,
            tracking_url: call.tracking_url.clone(),
            long_poll_ms: call.long_poll_ms,
        }
    }

    fn unpack(self) -> Decoded<Allocate> {
        refuse_constraints(self.scheduling_requests)?;
        Ok(Allocate {
            response_id: self.response_id,
            progress: self.progress,
            asks: unpack_all(self.asks)?,
            releases: unpack_all(self.releases)?,
            blacklist: or_default(self.blacklist)?,
            updates: unpack_all(self.updates)?,
            tracking_url: self.tracking_url,
            long_poll_ms: self.long_poll_ms,
        })
    }
}

impl Carries<Allocation> for AllocationProto {
    fn pack(reply: &Allocation) -> Self {
        Self {
            response_id: reply.response_id,
            granted: pack_all(&reply.granted),
            completed: pack_all(&reply.completed),
            headroom: some(&reply.headroom),
            node_changes: pack_all(&reply.node_changes),
            cluster_nodes: java_int(reply.cluster_nodes),
            preempting: (!reply.preempting.is_empty()).then(|| pack(&reply.preempting)),
            node_tokens: pack_all(&reply.node_tokens),
            master_token: reply.master_token.as_ref().map(pack),
            priority: some(&reply.priority),
            update_errors: pack_all(&reply.update_errors),
            updated: pack_all(&reply.updated),
            was_held: reply.was_held,
        }
    }

    fn unpack(self) -> Decoded<Allocation> {
        Ok(Allocation {
            response_id: self.response_id,
            granted: unpack_all(self.granted)?,
            completed: unpack_all(self.completed)?,
            updated: unpack_all(self.updated)?,
            update_errors: unpack_all(self.update_errors)?,
            node_changes: unpack_all(self.node_changes)?,
            node_tokens: unpack_all(self.node_tokens)?,
            headroom: or_default(self.headroom)?,
            cluster_nodes: in_range(self.cluster_nodes, "the number of nodes")?,
            preempting: or_default(self.preempting)?,
            priority: or_default(self.priority)?,
            master_token: maybe(self.master_token)?,
            was_held: self.was_held,
        })
    }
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

impl Carries<FinishMaster> for FinishProto {
    fn pack(call: &FinishMaster) -> Self {
        let FinishMaster { status, diagnostics, tracking_url } = call.clone();
        Self { diagnostics, tracking_url, status: pack(&status) }
    }

    fn unpack(self) -> Decoded<FinishMaster> {
        let status = self.status.unpack()?;
        Ok(FinishMaster { status, diagnostics: self.diagnostics, tracking_url: self.tracking_url })
    }
}
