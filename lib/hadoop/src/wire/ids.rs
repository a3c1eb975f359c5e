//! Identifiers and tokens.

use model::records::{ApplicationId, AttemptId, ContainerId, NodeId, ReservationId, Token};

use super::{Carries, Decoded, in_range, malformed, need, some};

messages! {
    struct ApplicationIdProto {
        1 (int32, required) number: i32,
        2 (int64, required) cluster_timestamp: i64,
    }

    struct AttemptIdProto {
        1 (message, optional) application: Option<ApplicationIdProto>,
        2 (int32, required) number: i32,
    }

    struct ContainerIdProto {
        2 (message, optional) attempt: Option<AttemptIdProto>,
        3 (int64, required) number: i64,
    }

    struct NodeIdProto {
        1 (string, required) host: String,
        2 (int32, required) port: i32,
    }

    struct ReservationIdProto {
        1 (int64, required) number: i64,
        2 (int64, required) cluster_timestamp: i64,
    }

    struct TokenProto {
        1 (bytes = "vec", required) identifier: Vec<u8>,
        2 (bytes = "vec", required) password: Vec<u8>,
        3 (string, required) kind: String,
        4 (string, required) service: String,
    }
}

same_fields!(ApplicationIdProto, ApplicationId { number, cluster_timestamp });
same_fields!(ReservationIdProto, ReservationId { number, cluster_timestamp });
same_fields!(TokenProto, Token { identifier, password, kind, service });

impl Carries<AttemptId> for AttemptIdProto {
    fn pack(id: &AttemptId) -> Self {
        Self { application: some(&id.application), number: id.number }
    }

    fn unpack(self) -> Decoded<AttemptId> {
        Ok(AttemptId {
            application: need(self.application, "the application of an attempt id")?,
            number: self.number,
        })
    }
}

impl Carries<ContainerId> for ContainerIdProto {
    fn pack(id: &ContainerId) -> Self {
        Self { attempt: some(&id.attempt), number: id.number }
    }

    fn unpack(self) -> Decoded<ContainerId> {
        Ok(ContainerId { attempt: need(self.attempt, "the attempt of a container id")?, number: self.number })
    }
}

impl Carries<NodeId> for NodeIdProto {
    fn pack(id: &NodeId) -> Self {
        Self { host: (*id.host).to_owned(), port: id.port.into() }
    }

    fn unpack(self) -> Decoded<NodeId> {
        if self.host.is_empty() {
            return Err(malformed("the host of a node id is missing"));
        }
        // Apache YARN gives port -1 to an excluded host that never registered.
        let port = if self.port == -1 { 0 } else { in_range(self.port, "the port of a node id")? };
        Ok(NodeId::new(&self.host, port))
    }
}
