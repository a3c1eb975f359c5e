//! Asks, blacklists and numbered tasks.

use std::collections::BTreeMap;

use model::records::{
    ANYWHERE, Ask, BlacklistChange, ExecutionType, GangRestarts, Refusal, RefusalKind, Resources,
    TaskHistory, TaskNotes, TaskSet,
};

use super::resources::ResourcesProto;
use super::shapes::Number;
use super::{Carries, Decoded, java_count, malformed, or_default, or_else, pack, unless_empty};

mapped_messages! {
    struct AskProto for Ask {
        1 (message, optional) priority: Option<Number> => or_default,
        2 (string, optional) location: Option<String> => or_else(|| ANYWHERE.to_owned()),
        3 (message, optional) size: Option<ResourcesProto> => asked_size,
        5 (bool, required, default = "true") relax_locality: bool,
        6 (string, optional) label: Option<String>,
        7 (message, optional) execution: Option<ExecutionRequestProto> => or_default,
        4 (int32, required) count: i32 => asked_count written by java_count,
        8 (int64, required, default = "-1") request_id: i64,
        1000 (message, optional) tasks: Option<TaskSetProto>,
    }

    struct BlacklistProto for BlacklistChange {
        1 (string, repeated) additions: Vec<String>,
        2 (string, repeated) removals: Vec<String>,
    }

    struct TaskHistoryProto for TaskHistory {
        1 (message, optional) succeeded: Option<TaskSetProto> => or_default,
        2 (btree_map = "uint32, uint32") failures: BTreeMap<u32, u32>,
        3 (message, optional) notes: Option<TaskNotesProto> => or_default written by unless_empty,
    }

    struct TaskNotesProto for TaskNotes {
        1 (message, optional) killed: Option<TaskSetProto> => or_default,
        2 (message, optional) gang: Option<GangRestartsProto> => or_default,
    }

    struct GangRestartsProto for GangRestarts {
        1 (uint32) count: u32,
        2 (uint32) retries: u32,
    }
}

messages! {
    struct ExecutionRequestProto {
        1 (int32, required, default = "1") execution: i32,
        /// Without this flag, Apache YARN may grant the other execution type.
        2 (bool, required) enforce: bool,
    }

    struct TaskSetProto {
        /// The start and the exclusive end of each range, in turn.
        1 (uint32, repeated) bounds: Vec<u32>,
    }
}

fn asked_size(size: Option<ResourcesProto>) -> Decoded<Resources> {
    size.ok_or_else(|| invalid_ask("no size (capability) is given"))?.unpack()
}

fn asked_count(count: i32) -> Decoded<u32> {
    count.try_into().map_err(|_| invalid_ask(&format!("the number of containers is {count}")))
}

fn invalid_ask(reason: &str) -> Refusal {
    Refusal::new(RefusalKind::InvalidResourceRequest, format!("Invalid resource request, {reason}"))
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
