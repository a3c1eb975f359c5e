//! Changes to running containers: asked for, granted and refused.

use model::records::{Grant, UpdateError, UpdateKind, UpdateRequest};

use super::container::GrantProto;
use super::ids::ContainerIdProto;
use super::resources::ResourcesProto;
use super::{Carries, Decoded, malformed, maybe, need, pack, some};

codes! {
    UpdateKind { Increase = 0, Decrease = 1, Promote = 2, Demote = 3 }
}

messages! {
    struct UpdateRequestProto {
        1 (int32, required) version: i32,
        2 (message, optional) id: Option<ContainerIdProto>,
        3 (int32, optional) kind: Option<i32>,
        4 (message, optional) size: Option<ResourcesProto>,
        5 (int32, optional) execution: Option<i32>,
    }

    struct UpdatedProto {
        1 (int32, required) kind: i32,
        2 (message, optional) grant: Option<GrantProto>,
    }

    struct UpdateErrorProto {
        1 (string, required) fault: String,
        2 (message, optional) request: Option<UpdateRequestProto>,
        3 (int32, required, default = "-1") current_version: i32,
    }
}

impl Carries<UpdateRequest> for UpdateRequestProto {
    fn pack(update: &UpdateRequest) -> Self {
        Self {
            version: update.version,
            id: some(&update.id),
            kind: some(&update.kind),
            size: update.size.as_ref().map(pack),
            execution: update.execution.as_ref().map(pack),
        }
    }

    fn unpack(self) -> Decoded<UpdateRequest> {
        Ok(UpdateRequest {
            id: need(self.id, "the container of an update")?,
            version: self.version,
            kind: need(self.kind, "the type of an update")?,
            size: maybe(self.size)?,
            execution: maybe(self.execution)?,
        })
    }
}

impl Carries<(UpdateKind, Grant)> for UpdatedProto {
    fn pack((kind, grant): &(UpdateKind, Grant)) -> Self {
        Self { kind: pack(kind), grant: some(grant) }
    }

    fn unpack(self) -> Decoded<(UpdateKind, Grant)> {
        Ok((self.kind.unpack()?, need(self.grant, "the updated container")?))
    }
}

impl Carries<UpdateError> for UpdateErrorProto {
    fn pack(error: &UpdateError) -> Self {
        Self {
            fault: error.fault.name().into(),
            request: some(&error.request),
            current_version: error.current_version,
        }
    }

    fn unpack(self) -> Decoded<UpdateError> {
        Ok(UpdateError {
            fault: self.fault.parse().map_err(malformed)?,
            request: need(self.request, "the request in an update error")?,
            current_version: self.current_version,
        })
    }
}
