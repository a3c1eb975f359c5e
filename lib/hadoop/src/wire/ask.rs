//! Asks, blacklists and numbered tasks.

use std::collections::BTreeMap;

use model::records::{
    ANYWHERE, Ask, BlacklistChange, ExecutionType, Refusal, RefusalKind, TaskHistory, TaskSet,
};

use super::resources::ResourcesProto;
use super::shapes::Number;
use super::{Carries, Decoded, java_int, malformed, maybe, or_default, pack, some};

messages! {
    struct AskProto {
        1 (message, optional) priority: Option<Number>,
        2 (string, optional) location: Option<String>,
        3 (message, optional) size: Option<ResourcesProto>,
        4 (int32, required) count: i32,
        5 (bool, required, default = "true") relax_locality: bool,
        6 (string, optional) label: Option<String>,
        7 (message, optional) execution: Option<ExecutionRequestProto>,
        8 (int64, required, default = "-1") request_id: i64,
        1000 (message, optional) tasks: Option<TaskSetProto>,
    }

    struct ExecutionRequestProto {
        1 (int32, required, default = "1") execution: i32,
        /// Without this flag, Apache YARN may grant the other execution type.
        2 (bool, required) enforce: bool,
    }

    struct BlacklistProto {
        1 (string, repeated) additions: Vec<String>,
        2 (string, repeated) removals: Vec<String>,
    }

    struct TaskSetProto {
        /// The start and the exclusive end of each range, in turn.
        1 (uint32, repeated) bounds: Vec<u32>,
    }

    struct TaskHistoryProto {
        1 (message, optional) succeeded: Option<TaskSetProto>,
        2 (btree_map = "uint32, uint32") failures: BTreeMap<u32, u32>,
    }
}

same_fields!(BlacklistProto, BlacklistChange { additions, removals });

impl Carries<Ask> for AskProto {
    fn pack(ask: &Ask) -> Self {
        Self {
            priority: some(&ask.priority),
            location: Some(ask.location.clone()),
            size: some(&ask.size),
            count: java_int(ask.count),
            relax_locality: ask.relax_locality,
            label: ask.label.clone(),
            execution: some(&ask.execution),
            request_id: ask.request_id,
            tasks: ask.tasks.as_ref().map(pack),
        }
    }

    fn unpack(self) -> Decoded<Ask> {
        let invalid = |reason: &str| {
            Refusal::new(RefusalKind::InvalidResourceRequest, format!("Invalid resource request, {reason}"))
        };
        let count = self.count;
        Ok(Ask {
            priority: or_default(self.priority)?,
            request_id: self.request_id,
            location: self.location.unwrap_or_else(|| ANYWHERE.to_owned()),
            size: maybe(self.size)?.ok_or_else(|| invalid("no size (capability) is given"))?,
            execution: or_default(self.execution)?,
            count: count.try_into().map_err(|_| invalid(&format!("the number of containers is {count}")))?,
            relax_locality: self.relax_locality,
            label: self.label,
            tasks: maybe(self.tasks)?,
        })
    }
}

impl Carries<ExecutionType> for ExecutionRequestProto {
    fn pack(execution: &ExecutionType) -> Self {
        Self { execution: pack(execution), enforce: *execution == ExecutionType::Opportunistic }
    }

    fn unpack(self) -> Decoded<ExecutionType> {
        self.execution.unpack()
    }
}

impl Carries<TaskSet> for TaskSetProto {
    fn pack(tasks: &TaskSet) -> Self {
        Self { bounds: tasks.ranges().flat_map(|range| [range.start, range.end]).collect() }
    }

    fn unpack(self) -> Decoded<TaskSet> {
        let range = |bounds: &[u32]| match *bounds {
            [start, end] if start <= end => Ok(start..end),
            _ => Err(malformed(format!("{bounds:?} is not a range of tasks"))),
        };
        self.bounds.chunks(2).map(range).collect()
    }
}

impl Carries<TaskHistory> for TaskHistoryProto {
    fn pack(history: &TaskHistory) -> Self {
        Self { succeeded: some(&history.succeeded), failures: history.failures.clone() }
    }

    fn unpack(self) -> Decoded<TaskHistory> {
        Ok(TaskHistory { succeeded: or_default(self.succeeded)?, failures: self.failures })
    }
}
