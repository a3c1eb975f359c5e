//! Reports of applications and attempts.

use std::collections::BTreeMap;

use model::date;
use model::records::{
    ApplicationReport, ApplicationState, AttemptReport, AttemptState, FinalStatus, Lifetime, UsageReport,
};

use super::ids::{ApplicationIdProto, AttemptIdProto, ContainerIdProto, TokenProto};
use super::node::NodeAddressProto;
use super::resources::{ResourcesProto, is_custom};
use super::shapes::{Number, texts};
use super::submission::LIFETIME;
use super::{Carries, Decoded, maybe, need, or_default, pack, pack_all, some, unpack_all};

const LOG_AGGREGATION_DISABLED: i32 = 1;

codes! {
    ApplicationState {
        New = 1, NewSaving = 2, Submitted = 3, Accepted = 4, Running = 5, Finished = 6, Failed = 7, Killed = 8,
    }
    // Apache YARN reports 4 while it stores the allocation.
    AttemptState {
        New = 1, Submitted = 2, Scheduled = 3, Allocated = 5 | 4, Launched = 6, Failed = 7, Running = 8,
        Finishing = 9, Finished = 10, Killed = 11,
    }
    FinalStatus { Undefined = 0, Succeeded = 1, Failed = 2, Killed = 3, Ended = 4 }
}

messages! {
    struct ApplicationReportProto {
        1 (message, optional) id: Option<ApplicationIdProto>,
        2 (string, required) user: String,
        3 (string, required) queue: String,
        4 (string, required) name: String,
        5 (string, required) host: String,
        6 (int32, required) rpc_port: i32,
        8 (int32, required) state: i32,
        9 (string, required) tracking_url: String,
        10 (string, required) diagnostics: String,
        11 (int64, required) started: i64,
        12 (int64, required) finished: i64,
        13 (int32, required) final_status: i32,
        14 (message, optional) usage: Option<UsageProto>,
        15 (string, required) original_tracking_url: String,
        16 (message, optional) attempt: Option<AttemptIdProto>,
        17 (float, required) progress: f32,
        18 (string, required) kind: String,
        19 (message, optional) master_token: Option<TokenProto>,
        20 (string, repeated) tags: Vec<String>,
        21 (int32, required) log_aggregation: i32,
        22 (bool, required) unmanaged: bool,
        23 (message, optional) priority: Option<Number>,
        24 (string, required) label: String,
        25 (string, optional) master_label: Option<String>,
        26 (message, repeated) deadlines: Vec<DeadlineEntryProto>,
        27 (int64, required) launched: i64,
        28 (int64, required) submitted: i64,
        1000 (message, repeated) nodes: Vec<NodeAddressProto>,
    }

    struct DeadlineEntryProto {
        1 (int32, required) kind: i32,
        2 (message, required) deadline: DeadlineProto,
    }

    struct DeadlineProto {
        1 (int32, required) kind: i32,
        2 (string, required) expires: String,
        3 (int64, required) remaining_seconds: i64,
    }

    struct UsageProto {
        1 (int32, required) used_containers: i32,
        2 (int32, required) reserved_containers: i32,
        3 (message, optional) used: Option<ResourcesProto>,
        4 (message, optional) reserved: Option<ResourcesProto>,
        5 (message, optional) needed: Option<ResourcesProto>,
        6 (int64, required) memory_seconds: i64,
        7 (int64, required) vcore_seconds: i64,
        8 (float, required) queue_percent: f32,
        9 (float, required) cluster_percent: f32,
        10 (int64, required) preempted_memory_seconds: i64,
        11 (int64, required) preempted_vcore_seconds: i64,
        /// Java takes memory and vcores from the fields above.
        12 (message, repeated) custom_seconds: Vec<SecondsProto>,
        13 (message, repeated) preempted_custom_seconds: Vec<SecondsProto>,
    }

    struct SecondsProto {
        1 (string, required) resource: String,
        2 (int64, required) seconds: i64,
    }

    struct AttemptReportProto {
        1 (message, optional) id: Option<AttemptIdProto>,
        2 (string, required) host: String,
        3 (int32, required) rpc_port: i32,
        4 (string, required) tracking_url: String,
        5 (string, required) diagnostics: String,
        6 (int32, required) state: i32,
        7 (message, optional) master_container: Option<ContainerIdProto>,
        8 (string, required) original_tracking_url: String,
        9 (int64, required) started: i64,
        10 (int64, required) finished: i64,
    }
}

impl Carries<ApplicationReport> for ApplicationReportProto {
    fn pack(report: &ApplicationReport) -> Self {
        Self {
            id: some(&report.id),
            user: report.user.clone(),
            queue: report.queue.clone(),
            name: report.name.clone(),
            host: report.host.clone(),
            rpc_port: report.rpc_port,
            state: pack(&report.state),
            tracking_url: report.tracking_url.clone(),
            diagnostics: report.diagnostics.clone(),
            started: report.started,
            finished: report.finished,
            final_status: pack(&report.final_status),
            usage: some(&report.usage),
            original_tracking_url: report.original_tracking_url.clone(),
            attempt: some(&report.attempt),
            progress: report.progress,
            kind: report.kind.clone(),
            master_token: report.master_token.as_ref().map(pack),
            tags: texts(&report.tags),
            log_aggregation: LOG_AGGREGATION_DISABLED,
            unmanaged: report.unmanaged,
            priority: some(&report.priority),
            label: report.label.clone(),
            master_label: report.master_label.clone(),
            deadlines: pack(&report.lifetime),
            launched: report.launched,
            submitted: report.started,
            nodes: pack_all(&report.nodes),
        }
    }

    fn unpack(self) -> Decoded<ApplicationReport> {
        let id = need(self.id, "the id in an application report")?;
        Ok(ApplicationReport {
            id,
            name: self.name,
            kind: self.kind,
            user: self.user,
            queue: self.queue,
            priority: or_default(self.priority)?,
            tags: self.tags.into_iter().collect(),
            state: self.state.unpack()?,
            final_status: self.final_status.unpack()?,
            diagnostics: self.diagnostics,
            progress: self.progress,
            attempt: maybe(self.attempt)?.unwrap_or(id.attempt(-1)),
            host: self.host,
            rpc_port: self.rpc_port,
            tracking_url: self.tracking_url,
            original_tracking_url: self.original_tracking_url,
            started: self.started,
            launched: self.launched,
            finished: self.finished,
            usage: maybe(self.usage)?.unwrap_or_else(UsageReport::placeholder),
            unmanaged: self.unmanaged,
            master_token: maybe(self.master_token)?,
            label: self.label,
            master_label: self.master_label,
            lifetime: self.deadlines.unpack()?,
            nodes: unpack_all(self.nodes)?,
        })
    }
}

/// Clients expect the entry even when there is no limit.
impl Carries<Option<Lifetime>> for Vec<DeadlineEntryProto> {
    fn pack(lifetime: &Option<Lifetime>) -> Self {
        let (expires, remaining_seconds) = match lifetime {
            Some(lifetime) => (date::format(lifetime.expires), lifetime.remaining_seconds),
            None => ("UNLIMITED".to_owned(), -1),
        };
        let deadline = DeadlineProto { kind: LIFETIME, expires, remaining_seconds };
        vec![DeadlineEntryProto { kind: LIFETIME, deadline }]
    }

    fn unpack(self) -> Decoded<Option<Lifetime>> {
        let entry = self.into_iter().find(|entry| entry.kind == LIFETIME);
        Ok(entry.and_then(|DeadlineEntryProto { deadline, .. }| {
            Some(Lifetime {
                expires: date::parse(&deadline.expires)?,
                remaining_seconds: deadline.remaining_seconds,
            })
        }))
    }
}

impl Carries<UsageReport> for UsageProto {
    fn pack(usage: &UsageReport) -> Self {
        Self {
            used_containers: usage.used_containers,
            reserved_containers: usage.reserved_containers,
            used: some(&usage.used),
            reserved: some(&usage.reserved),
            needed: some(&usage.needed),
            memory_seconds: usage.memory_seconds,
            vcore_seconds: usage.vcore_seconds,
            queue_percent: usage.queue_percent,
            cluster_percent: usage.cluster_percent,
            preempted_memory_seconds: usage.preempted_memory_seconds,
            preempted_vcore_seconds: usage.preempted_vcore_seconds,
            custom_seconds: pack(&usage.custom_seconds),
            preempted_custom_seconds: pack(&usage.preempted_custom_seconds),
        }
    }

    fn unpack(self) -> Decoded<UsageReport> {
        Ok(UsageReport {
            used_containers: self.used_containers,
            reserved_containers: self.reserved_containers,
            used: or_default(self.used)?,
            reserved: or_default(self.reserved)?,
            needed: or_default(self.needed)?,
            memory_seconds: self.memory_seconds,
            vcore_seconds: self.vcore_seconds,
            preempted_memory_seconds: self.preempted_memory_seconds,
            preempted_vcore_seconds: self.preempted_vcore_seconds,
            custom_seconds: self.custom_seconds.unpack()?,
            preempted_custom_seconds: self.preempted_custom_seconds.unpack()?,
            queue_percent: self.queue_percent,
            cluster_percent: self.cluster_percent,
            ..UsageReport::default()
        })
    }
}

impl Carries<BTreeMap<String, i64>> for Vec<SecondsProto> {
    fn pack(seconds: &BTreeMap<String, i64>) -> Self {
        seconds.clone().into_iter().map(|(resource, seconds)| SecondsProto { resource, seconds }).collect()
    }

    fn unpack(self) -> Decoded<BTreeMap<String, i64>> {
        let custom = self.into_iter().filter(|entry| is_custom(&entry.resource));
        Ok(custom.map(|entry| (entry.resource, entry.seconds)).collect())
    }
}

impl Carries<AttemptReport> for AttemptReportProto {
    fn pack(report: &AttemptReport) -> Self {
        Self {
            id: some(&report.id),
            host: report.host.clone(),
            rpc_port: report.rpc_port,
            tracking_url: report.tracking_url.clone(),
            diagnostics: report.diagnostics.clone(),
            state: pack(&report.state),
            master_container: report.master_container.as_ref().map(pack),
            original_tracking_url: report.original_tracking_url.clone(),
            started: report.started,
            finished: report.finished,
        }
    }

    fn unpack(self) -> Decoded<AttemptReport> {
        Ok(AttemptReport {
            id: need(self.id, "the id in an attempt report")?,
            state: self.state.unpack()?,
            host: self.host,
            rpc_port: self.rpc_port,
            tracking_url: self.tracking_url,
            original_tracking_url: self.original_tracking_url,
            diagnostics: self.diagnostics,
            master_container: maybe(self.master_container)?,
            started: self.started,
            finished: self.finished,
        })
    }
}
