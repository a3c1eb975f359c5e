//! Containers: granted, running and ended.

use model::records::{
    Completion, Container, ContainerPhase, ContainerReport, ContainerStatus, ExecutionType, ExitStatus,
    Grant, MemoryUse, RunCost, Signal,
};

use super::ids::{ContainerIdProto, NodeIdProto, TokenProto};
use super::resources::{ResourcesProto, UtilizationProto};
use super::shapes::Number;
use super::{Carries, Decoded, maybe, need, or_default, pack, some};

/// Hadoop's container states, which are coarser than phases.
const RUNNING: i32 = 2;
const COMPLETE: i32 = 3;

codes! {
    ExecutionType { Guaranteed = 1, Opportunistic = 2 }
    ContainerPhase { Scheduled = 1, Running = 2, Paused = 3, Completing = 4, Done = 5 }
    Signal { ThreadDump = 1, Terminate = 2, Kill = 3 }
}

mapped_messages! {
    struct MemoryUseProto for MemoryUse {
        1 (int64, required) present_mb: i64,
        2 (int64, required) peak_mb: i64,
        3 (int64, required) limit_mb: i64,
        4 (bool, required) held_at_limit: bool,
    }

    struct RunCostProto for RunCost {
        1 (uint64, required) duration_ms: u64,
        2 (int64, required) peak_memory_mb: i64,
    }
}

messages! {
    struct GrantProto {
        1 (message, optional) id: Option<ContainerIdProto>,
        2 (message, optional) node: Option<NodeIdProto>,
        3 (string, required) node_web: String,
        4 (message, optional) size: Option<ResourcesProto>,
        5 (message, optional) priority: Option<Number>,
        6 (message, optional) token: Option<TokenProto>,
        7 (int32, required, default = "1") execution: i32,
        8 (int64, required, default = "-1") request_id: i64,
        9 (int32, required) version: i32,
        1000 (uint32, optional) task: Option<u32>,
    }

    /// Carries both a node's status of a container and the RM's report of its end.
    struct StatusProto {
        1 (message, optional) id: Option<ContainerIdProto>,
        2 (int32, required) state: i32,
        3 (string, required) diagnostics: String,
        4 (int32, required, default = "-1000") exit: i32,
        5 (message, optional) size: Option<ResourcesProto>,
        6 (int32, optional) execution: Option<i32>,
        8 (int32, optional) phase: Option<i32>,
        1000 (message, optional) cost: Option<RunCostProto>,
        1001 (message, optional) memory: Option<MemoryUseProto>,
    }

    struct ContainerReportProto {
        1 (message, optional) id: Option<ContainerIdProto>,
        2 (message, optional) size: Option<ResourcesProto>,
        3 (message, optional) node: Option<NodeIdProto>,
        4 (message, optional) priority: Option<Number>,
        5 (int64, required) created: i64,
        6 (int64, required) finished: i64,
        7 (string, required) diagnostics: String,
        8 (string, required) log_url: String,
        9 (int32, required) exit: i32,
        10 (int32, required) state: i32,
        11 (string, required) node_web: String,
        12 (int32, required, default = "1") execution: i32,
        1000 (uint32, optional) task: Option<u32>,
        1001 (int64, required, default = "-1") request_id: i64,
        1002 (int32, required) version: i32,
        1003 (message, optional) utilization: Option<UtilizationProto>,
    }
}

impl Carries<Grant> for GrantProto {
    fn pack(Grant { container, node_web, token }: &Grant) -> Self {
        Self {
            id: some(&container.id),
            node: some(&container.node),
            node_web: (**node_web).to_owned(),
            size: some(&container.size),
            priority: some(&container.priority),
            token: some(token),
            execution: pack(&container.execution),
            request_id: container.request_id,
            version: container.version,
            task: container.task,
        }
    }

    fn unpack(self) -> Decoded<Grant> {
        let container = Container {
            id: need(self.id, "the id of a container")?,
            node: need(self.node, "the node of a container")?,
            size: need(self.size, "the size of a container")?,
            priority: or_default(self.priority)?,
            request_id: self.request_id,
            execution: self.execution.unpack()?,
            version: self.version,
            task: self.task,
        };
        Ok(Grant {
            container,
            node_web: self.node_web.into(),
            token: need(self.token, "the token of a container")?,
        })
    }
}

impl Carries<Completion> for StatusProto {
    fn pack(completion: &Completion) -> Self {
        Self {
            id: some(&completion.id),
            state: COMPLETE,
            diagnostics: (*completion.diagnostics).to_owned(),
            exit: completion.exit.0,
            size: None,
            execution: None,
            phase: some(&ContainerPhase::Done),
            cost: pack(&completion.cost),
            memory: None,
        }
    }

    fn unpack(self) -> Decoded<Completion> {
        Ok(Completion {
            id: need(self.id, "the id of a completed container")?,
            exit: ExitStatus(self.exit),
            diagnostics: self.diagnostics.into(),
            cost: maybe(self.cost)?,
        })
    }
}

impl Carries<ContainerStatus> for StatusProto {
    fn pack(status: &ContainerStatus) -> Self {
        Self {
            id: some(&status.id),
            state: if status.phase == ContainerPhase::Done { COMPLETE } else { RUNNING },
            diagnostics: status.diagnostics.clone(),
            exit: status.exit.0,
            size: some(&status.size),
            execution: some(&status.execution),
            phase: some(&status.phase),
            cost: None,
            memory: pack(&status.memory),
        }
    }

    fn unpack(self) -> Decoded<ContainerStatus> {
        let by_state = if self.state == COMPLETE { ContainerPhase::Done } else { ContainerPhase::Running };
        Ok(ContainerStatus {
            id: need(self.id, "the id in a container status")?,
            phase: maybe(self.phase)?.unwrap_or(by_state),
            exit: ExitStatus(self.exit),
            diagnostics: self.diagnostics,
            size: or_default(self.size)?,
            execution: or_default(self.execution)?,
            memory: maybe(self.memory)?,
        })
    }
}

impl Carries<ContainerReport> for ContainerReportProto {
    fn pack(report: &ContainerReport) -> Self {
        let container = &report.container;
        Self {
            id: some(&container.id),
            size: some(&container.size),
            node: some(&container.node),
            priority: some(&container.priority),
            created: report.created,
            log_url: report.log_url.clone(),
            state: RUNNING,
            node_web: report.node_web.clone(),
            execution: pack(&container.execution),
            task: container.task,
            request_id: container.request_id,
            version: container.version,
            utilization: pack(&report.utilization),
            // Only live containers are reported, so the fields about the end stay at their defaults.
            ..Self::default()
        }
    }

    fn unpack(self) -> Decoded<ContainerReport> {
        let container = Container {
            id: need(self.id, "the id in a container report")?,
            node: need(self.node, "the node in a container report")?,
            size: or_default(self.size)?,
            priority: or_default(self.priority)?,
            request_id: self.request_id,
            execution: self.execution.unpack()?,
            version: self.version,
            task: self.task,
        };
        let Self { created, node_web, log_url, utilization, .. } = self;
        Ok(ContainerReport { container, created, node_web, log_url, utilization: maybe(utilization)? })
    }
}
