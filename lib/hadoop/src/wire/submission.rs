//! What a client submits.

use std::sync::Arc;

use model::records::{LogAggregationContext, StartConditions, Submission};

use super::ask::AskProto;
use super::ids::{ApplicationIdProto, ReservationIdProto};
use super::launch::LaunchProto;
use super::resources::ResourcesProto;
use super::shapes::Number;
use super::{Carries, Decoded, need, or_default};

/// The only kind of timeout that Hadoop has.
pub(super) const LIFETIME: i32 = 1;

mapped_messages! {
    struct SubmissionProto for Submission {
        1 (message, optional) id: Option<ApplicationIdProto> => need("the application id of a submission"),
        2 (string, required, default = "N/A") name: String,
        3 (string, required, default = "default") queue: String,
        4 (message, optional) priority: Option<Number>,
        6 (bool, optional) cancels_tokens as keeps_tokens: Option<bool> => is_false written by false_if,
        7 (bool, required) unmanaged: bool,
        8 (int32, required) max_attempts: i32,
        9 (message, optional) master_size: Option<ResourcesProto>,
        10 (string, required, default = "YARN") kind: String,
        11 (bool, required) keep_containers: bool,
        12 (string, repeated) tags: Vec<String>,
        13 (int64, required, default = "-1") failure_validity_ms: i64,
        14 (message, optional) log_aggregation: Option<LogAggregationProto>,
        15 (message, optional) reservation: Option<ReservationIdProto>,
        16 (string, optional) label: Option<String>,
        17 (message, repeated) master_asks: Vec<AskProto>,
        5 (message, optional) master_launch: Option<LaunchProto> => or_default,
        18 (message, repeated) timeouts as lifetime_seconds: Vec<TimeoutProto>,
        1000 (message, optional) conditions: Option<ConditionsProto>,
    }

    struct ConditionsProto for StartConditions {
        1 (message, repeated) after: Vec<ApplicationIdProto>,
        2 (int64, optional) start: Option<i64>,
        3 (int64, optional) every_ms: Option<i64>,
        4 (string, required) time_zone: String,
    }

    struct LogAggregationProto for LogAggregationContext {
        1 (string, required) include: String,
        2 (string, required) exclude: String,
        3 (string, required) rolled_include: String,
        4 (string, required) rolled_exclude: String,
        5 (string, required) policy: String,
        6 (string, required) policy_parameters: String,
    }
}

impl Carries<Arc<LogAggregationContext>> for LogAggregationProto {
    fn pack(context: &Arc<LogAggregationContext>) -> Self {
        super::pack::<Self, LogAggregationContext>(context)
    }

    fn unpack(self) -> Decoded<Arc<LogAggregationContext>> {
        Carries::<LogAggregationContext>::unpack(self).map(Arc::new)
    }
}

impl Carries<Arc<StartConditions>> for ConditionsProto {
    fn pack(conditions: &Arc<StartConditions>) -> Self {
        super::pack::<Self, StartConditions>(conditions)
    }

    fn unpack(self) -> Decoded<Arc<StartConditions>> {
        Carries::<StartConditions>::unpack(self).map(Arc::new)
    }
}

fn is_false(field: Option<bool>) -> Decoded<bool> {
    Ok(field == Some(false))
}

fn false_if(condition: &bool) -> Option<bool> {
    condition.then_some(false)
}

messages! {
    struct TimeoutProto {
        1 (int32, required) kind: i32,
        2 (int64, required) seconds: i64,
    }
}

impl Carries<Option<i64>> for Vec<TimeoutProto> {
    fn pack(lifetime_seconds: &Option<i64>) -> Self {
        lifetime_seconds.iter().map(|&seconds| TimeoutProto { kind: LIFETIME, seconds }).collect()
    }

    fn unpack(self) -> Decoded<Option<i64>> {
        Ok(self.iter().rfind(|timeout| timeout.kind == LIFETIME).map(|timeout| timeout.seconds))
    }
}
