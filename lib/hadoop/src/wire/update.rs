//! Changes to running containers: asked for, granted and refused.

use model::records::{Grant, UpdateError, UpdateFault, UpdateKind, UpdateRequest};

use super::container::GrantProto;
use super::ids::ContainerIdProto;
use super::resources::ResourcesProto;
use super::{Carries, Decoded, malformed, need, pack, some};

codes! {
    UpdateKind { Increase = 0, Decrease = 1, Promote = 2, Demote = 3 }
}

mapped_messages! {
    struct UpdateRequestProto for UpdateRequest {
        1 (int32, required) version: i32,
        2 (message, optional) id: Option<ContainerIdProto> => need("the container of an update"),
        3 (int32, optional) kind: Option<i32> => need("the type of an update"),
        4 (message, optional) size: Option<ResourcesProto>,
        5 (int32, optional) execution: Option<i32>,
    }

    struct UpdateErrorProto for UpdateError {
        1 (string, required) fault: String,
        2 (message, optional) request: Option<UpdateRequestProto> => need("the request in an update error"),
        3 (int32, required, default = "-1") current_version: i32,
    }
}

messages! {
    struct UpdatedProto {
        1 (int32, required) kind: i32,
        2 (message, optional) grant: Option<GrantProto>,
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

impl Carries<UpdateFault> for String {
    fn pack(fault: &UpdateFault) -> Self {
        fault.name().into()
    }

    fn unpack(self) -> Decoded<UpdateFault> {
        self.parse().map_err(malformed)
    }
}
