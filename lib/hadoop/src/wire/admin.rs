//! The calls with which an admin changes nodes and checks a resource manager's status.

use std::collections::BTreeMap;

use model::calls::{Decommission, NodeSize, RefreshNodes, ServiceStatus};
use model::records::NodeId;

use super::ids::NodeIdProto;
use super::resources::ResourcesProto;
use super::shapes::{Many, Number, One, Pair};
use super::{Carries, Decoded, java_int, need, or_else, pack, some, unpack_all};

const ACTIVE: i32 = 1;
const STANDBY: i32 = 2;
const REQUEST_BY_USER: i32 = 0;

pub(super) type NodeSizesProto = Many<Pair<NodeIdProto, NodeSizeProto>>;
pub(super) type TransitionProto = One<Number>;

codes! {
    Decommission { Normal = 1, Graceful = 2, Forceful = 3 }
}

mapped_messages! {
    struct RefreshNodesProto for RefreshNodes {
        1 (int32, optional) manner: Option<i32> => or_else(|| Decommission::Normal),
        2 (int32, optional) timeout_seconds: Option<i32>,
    }
}

messages! {
    struct NodeSizeProto {
        1 (message, optional) capacity: Option<ResourcesProto>,
        2 (int32, optional) overcommit_ms: Option<i32>,
    }

    struct ServiceStatusProto {
        1 (int32, required) state: i32,
        2 (bool, required) is_ready: bool,
        3 (string, optional) not_ready: Option<String>,
    }
}

impl Carries<NodeSize> for NodeSizeProto {
    fn pack(size: &NodeSize) -> Self {
        Self { capacity: some(&size.capacity), overcommit_ms: Some(size.overcommit_ms.map_or(-1, java_int)) }
    }

    fn unpack(self) -> Decoded<NodeSize> {
        Ok(NodeSize {
            capacity: need(self.capacity, "the node's new size")?,
            overcommit_ms: self.overcommit_ms.and_then(|millis| millis.try_into().ok()),
        })
    }
}

impl Carries<BTreeMap<NodeId, NodeSize>> for Vec<Pair<NodeIdProto, NodeSizeProto>> {
    fn pack(sizes: &BTreeMap<NodeId, NodeSize>) -> Self {
        sizes.iter().map(|(id, size)| Pair { first: some(id), second: some(size) }).collect()
    }

    fn unpack(self) -> Decoded<BTreeMap<NodeId, NodeSize>> {
        unpack_all::<_, (NodeId, NodeSize), _>(self)
    }
}

impl Carries<ServiceStatus> for ServiceStatusProto {
    fn pack(status: &ServiceStatus) -> Self {
        Self {
            state: if status.is_active { ACTIVE } else { STANDBY },
            is_ready: status.not_ready.is_none(),
            not_ready: status.not_ready.clone(),
        }
    }

    fn unpack(self) -> Decoded<ServiceStatus> {
        let not_ready = (!self.is_ready).then(|| self.not_ready.unwrap_or_default());
        Ok(ServiceStatus { is_active: self.state == ACTIVE, not_ready })
    }
}

/// Hadoop requires the source of a transition. Heddle treats all sources alike.
impl Carries<()> for Number {
    fn pack((): &()) -> Self {
        pack(&REQUEST_BY_USER)
    }

    fn unpack(self) -> Decoded<()> {
        Ok(())
    }
}
