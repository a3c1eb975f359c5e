//! The protocol between an application master and a node agent.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::calls;
use crate::records::{
    ContainerId, ContainerStatus, LaunchContext, LocalResource, LocalizationStatus, Refusal, Token,
};

calls! {
    "startContainers": pub struct StartContainers { pub starts: Vec<(Token, LaunchContext)> } -> Started;

    "stopContainers": pub struct StopContainers { pub ids: Vec<ContainerId> } -> Outcomes<ContainerId>;

    "getContainerStatuses": pub struct GetContainerStatuses { pub ids: Vec<ContainerId> } -> Outcomes<ContainerStatus>;

    /// Each token carries the next version of one container.
    "updateContainer": pub struct UpdateContainers { pub tokens: Vec<Token> } -> Outcomes<ContainerId>;

    /// Adds resources to the work folder of a running container.
    "localize": pub struct Localize { pub id: ContainerId, pub resources: BTreeMap<String, LocalResource> } -> ();

    "getLocalizationStatuses": pub struct GetLocalizationStatuses { pub ids: Vec<ContainerId> }
        -> Outcomes<ContainerLocalization>;

    /// Replaces a running container's process. Without a launch context it is a restart.
    "reInitializeContainer": pub struct ReinitializeContainer {
        pub id: ContainerId,
        pub launch: Option<LaunchContext>,
        pub auto_commit: bool,
    } -> ();

    "restartContainer": pub struct RestartContainer { pub id: ContainerId } -> ();

    "rollbackLastReInitialization": pub struct RollbackReinitialization { pub id: ContainerId } -> ();

    "commitLastReInitialization": pub struct CommitReinitialization { pub id: ContainerId } -> ();

    /// Extension: a TCP port that is free on the node's host, for this container to listen on.
    "getFreePort": pub struct GetFreePort { pub id: ContainerId } -> i32;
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ContainerLocalization {
    pub id: ContainerId,
    pub resources: Vec<LocalizationStatus>,
}
