//! What a client submits.

use model::records::Submission;

use super::ask::AskProto;
use super::ids::{ApplicationIdProto, ReservationIdProto};
use super::launch::LaunchProto;
use super::resources::ResourcesProto;
use super::shapes::{Number, texts};
use super::{Carries, Decoded, maybe, need, or_default, pack, pack_all, some, unpack_all};

/// The only kind of timeout that Hadoop has.
pub(super) const LIFETIME: i32 = 1;

messages! {
    struct SubmissionProto {
        1 (message, optional) id: Option<ApplicationIdProto>,
        2 (string, required, default = "N/A") name: String,
        3 (string, required, default = "default") queue: String,
        4 (message, optional) priority: Option<Number>,
        5 (message, optional) master_launch: Option<LaunchProto>,
        7 (bool, required) unmanaged: bool,
        8 (int32, required) max_attempts: i32,
        9 (message, optional) master_size: Option<ResourcesProto>,
        10 (string, required, default = "YARN") kind: String,
        11 (bool, required) keep_containers: bool,
        12 (string, repeated) tags: Vec<String>,
        13 (int64, required, default = "-1") failure_validity_ms: i64,
        15 (message, optional) reservation: Option<ReservationIdProto>,
        16 (string, optional) label: Option<String>,
        17 (message, repeated) master_asks: Vec<AskProto>,
        18 (message, repeated) timeouts: Vec<TimeoutProto>,
    }

    struct TimeoutProto {
        1 (int32, required) kind: i32,
        2 (int64, required) seconds: i64,
    }
}

impl Carries<Submission> for SubmissionProto {
    fn pack(submission: &Submission) -> Self {
        let lifetime = submission.lifetime_seconds.map(|seconds| TimeoutProto { kind: LIFETIME, seconds });
        Self {
            id: some(&submission.id),
            name: submission.name.clone(),
            queue: submission.queue.clone(),
            priority: submission.priority.as_ref().map(pack),
            master_launch: some(&submission.master_launch),
            unmanaged: submission.unmanaged,
            max_attempts: submission.max_attempts,
            master_size: submission.master_size.as_ref().map(pack),
            kind: submission.kind.clone(),
            keep_containers: submission.keep_containers,
            tags: texts(&submission.tags),
            failure_validity_ms: submission.failure_validity_ms,
            reservation: submission.reservation.as_ref().map(pack),
            label: submission.label.clone(),
            master_asks: pack_all(&submission.master_asks),
            timeouts: lifetime.into_iter().collect(),
        }
    }

    fn unpack(self) -> Decoded<Submission> {
        let lifetime = self.timeouts.iter().rfind(|timeout| timeout.kind == LIFETIME);
        Ok(Submission {
            id: need(self.id, "the application id of a submission")?,
            name: self.name,
            kind: self.kind,
            queue: self.queue,
            priority: maybe(self.priority)?,
            tags: self.tags.into_iter().collect(),
            label: self.label,
            unmanaged: self.unmanaged,
            master_size: maybe(self.master_size)?,
            master_asks: unpack_all(self.master_asks)?,
            master_launch: or_default(self.master_launch)?,
            max_attempts: self.max_attempts,
            failure_validity_ms: self.failure_validity_ms,
            keep_containers: self.keep_containers,
            lifetime_seconds: lifetime.map(|timeout| timeout.seconds),
            reservation: maybe(self.reservation)?,
        })
    }
}
