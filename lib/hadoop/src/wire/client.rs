//! The calls of the client protocol that name or list applications and containers.

use std::ops::RangeInclusive;

use model::calls::{
    GetApplications, KillApplication, ListScope, MoveApplication, NewApplication, SignalContainer,
    UpdateLifetime, UpdatePriority,
};
use model::date;
use model::records::{ApplicationId, Refusal, RefusalKind, Timestamp};

use super::ids::{ApplicationIdProto, ContainerIdProto};
use super::resources::ResourcesProto;
use super::shapes::Number;
use super::submission::LIFETIME;
use super::{Carries, Decoded, maybe, need, pack, pack_all, some, unpack_all};

codes! {
    ListScope { All = 0, Viewable = 1, Own = 2 }
}

mapped_messages! {
    struct NewApplicationProto for NewApplication {
        1 (message, optional) id: Option<ApplicationIdProto> => need("the new application id"),
        2 (message, optional) maximum_allocation: Option<ResourcesProto> => need("the maximum allocation"),
    }

    struct KillProto for KillApplication {
        1 (message, optional) id: Option<ApplicationIdProto> => application,
        2 (string, optional) reason: Option<String>,
    }

    struct MoveProto for MoveApplication {
        1 (message, optional) id: Option<ApplicationIdProto> => application,
        2 (string, required) queue: String,
    }

    struct UpdatePriorityProto for UpdatePriority {
        1 (message, optional) id: Option<ApplicationIdProto> => application,
        2 (message, optional) priority: Option<Number> => need("the new priority"),
    }

    struct UpdateLifetimeProto for UpdateLifetime {
        1 (message, optional) id: Option<ApplicationIdProto> => application,
        2 (message, repeated) deadlines as expires: Vec<ExpiryProto>,
    }

    struct SignalProto for SignalContainer {
        1 (message, optional) id: Option<ContainerIdProto> => need("the container to signal"),
        2 (int32, optional) signal: Option<i32> => need("the signal"),
    }
}

messages! {
    /// A call whose only argument is an application.
    struct ApplicationCallProto {
        1 (message, optional) id: Option<ApplicationIdProto>,
    }

    struct ExpiryProto {
        1 (int32, required) kind: i32,
        2 (string, required) expires: String,
    }

    struct GetApplicationsProto {
        1 (string, repeated) kinds: Vec<String>,
        2 (int32, repeated, packed = "false") states: Vec<i32>,
        3 (string, repeated) users: Vec<String>,
        4 (string, repeated) queues: Vec<String>,
        5 (int64, optional) limit: Option<i64>,
        6 (int64, optional) started_from: Option<i64>,
        7 (int64, optional) started_until: Option<i64>,
        8 (int64, optional) finished_from: Option<i64>,
        9 (int64, optional) finished_until: Option<i64>,
        10 (string, repeated) tags: Vec<String>,
        11 (int32, required) scope: i32,
        12 (string, optional) name: Option<String>,
    }
}

/// As in Hadoop, a call that names no application is about one that cannot be found.
fn application(id: Option<ApplicationIdProto>) -> Decoded<ApplicationId> {
    maybe(id)?.ok_or_else(|| Refusal::new(RefusalKind::ApplicationNotFound, "Invalid application id: null"))
}

impl Carries<ApplicationId> for ApplicationCallProto {
    fn pack(id: &ApplicationId) -> Self {
        Self { id: some(id) }
    }

    fn unpack(self) -> Decoded<ApplicationId> {
        application(self.id)
    }
}

impl Carries<Timestamp> for Vec<ExpiryProto> {
    fn pack(expires: &Timestamp) -> Self {
        vec![ExpiryProto { kind: LIFETIME, expires: date::format(*expires) }]
    }

    fn unpack(self) -> Decoded<Timestamp> {
        let entry = self.iter().rfind(|entry| entry.kind == LIFETIME);
        let missing = || Refusal::general("At least one ApplicationTimeoutType is needed; give a LIFETIME");
        date::parse_deadline(&entry.ok_or_else(missing)?.expires)
    }
}

impl Carries<GetApplications> for GetApplicationsProto {
    fn pack(call: &GetApplications) -> Self {
        let (started_from, started_until) = call.started.clone().map(RangeInclusive::into_inner).unzip();
        let (finished_from, finished_until) = call.finished.clone().map(RangeInclusive::into_inner).unzip();
        Self {
            kinds: pack(&call.kinds),
            states: pack_all(&call.states),
            users: pack(&call.users),
            queues: pack(&call.queues),
            limit: call.limit.map(|limit| limit.try_into().unwrap_or(i64::MAX)),
            started_from,
            started_until,
            finished_from,
            finished_until,
            tags: pack(&call.tags),
            scope: pack(&call.scope),
            name: call.name.clone(),
        }
    }

    fn unpack(self) -> Decoded<GetApplications> {
        Ok(GetApplications {
            kinds: self.kinds.into_iter().collect(),
            states: unpack_all(self.states)?,
            users: self.users.into_iter().collect(),
            queues: self.queues.into_iter().collect(),
            tags: self.tags.into_iter().collect(),
            name: self.name,
            started: period(self.started_from, self.started_until),
            finished: period(self.finished_from, self.finished_until),
            scope: self.scope.unpack()?,
            // Java sends the largest number when no limit was set.
            limit: self.limit.filter(|limit| *limit != i64::MAX).map(|limit| limit.try_into().unwrap_or(0)),
        })
    }
}

fn period(from: Option<Timestamp>, until: Option<Timestamp>) -> Option<RangeInclusive<Timestamp>> {
    from.or(until).map(|_| from.unwrap_or(0)..=until.unwrap_or(Timestamp::MAX))
}
