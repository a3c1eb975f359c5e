//! The protocol between an application master and a node agent.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::calls;
use crate::records::{ContainerId, ContainerStatus, LaunchContext, Refusal, Token};

calls! {
    "startContainers": pub struct StartContainers { pub starts: Vec<(Token, LaunchContext)> } -> Started;

    "stopContainers": pub struct StopContainers { pub ids: Vec<ContainerId> } -> Outcomes<ContainerId>;

    "getContainerStatuses": pub struct GetContainerStatuses { pub ids: Vec<ContainerId> } -> Outcomes<ContainerStatus>;

    /// Each token carries the next version of one container.
    "updateContainer": pub struct UpdateContainers { pub tokens: Vec<Token> } -> Outcomes<ContainerId>;
}

/// The result of a call about several containers, each of which succeeds or fails alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcomes<T> {
    pub succeeded: Vec<T>,
    pub failed: Vec<(ContainerId, Refusal)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Started {
    pub outcomes: Outcomes<ContainerId>,
    pub service_metadata: BTreeMap<String, Vec<u8>>,
}
