//! Identifiers and tokens.

use model::records::{ApplicationId, AttemptId, ContainerId, NodeId, ReservationId, Token};

use super::{Carries, Decoded, in_range, malformed, need};

mapped_messages! {
    struct ApplicationIdProto for ApplicationId {
        1 (int32, required) number: i32,
        2 (int64, required) cluster_timestamp: i64,
    }

    struct AttemptIdProto for AttemptId {
        1 (message, optional) application: Option<ApplicationIdProto>
            => need("the application of an attempt id"),
        2 (int32, required) number: i32,
    }

    struct ContainerIdProto for ContainerId {
        2 (message, optional) attempt: Option<AttemptIdProto> => need("the attempt of a container id"),
        3 (int64, required) number: i64,
    }

    struct ReservationIdProto for ReservationId {
        1 (int64, required) number: i64,
        2 (int64, required) cluster_timestamp: i64,
    }

    struct TokenProto for Token {
        1 (bytes = "vec", required) identifier: Vec<u8>,
        2 (bytes = "vec", required) password: Vec<u8>,
        3 (string, required) kind: String,
        4 (string, required) service: String,
    }
}

messages! {
    struct NodeIdProto {
        1 (string, required) host: String,
        2 (int32, required) port: i32,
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
