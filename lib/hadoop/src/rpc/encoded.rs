//! Calls and replies in encoded form.

use std::fmt;

use bytes::Bytes;
use model::records::Refusal;
use serde::{Deserialize, Serialize};

use crate::wire::{Method, Protocol};

/// A call as it arrived, with its arguments still encoded.
#[derive(Clone, Serialize, Deserialize)]
pub struct Request {
    pub(super) protocol: Protocol,
    pub(super) method: String,
    pub(super) body: Bytes,
}

impl Request {
    pub fn of<M: Method>(request: &M) -> Self {
        Self { protocol: M::PROTOCOL, method: M::NAME.to_owned(), body: request.encode_request().into() }
    }

    /// A call of any method, with every argument left out.
    pub fn bare(protocol: Protocol, method: &str) -> Self {
        Self { protocol, method: method.to_owned(), body: Bytes::new() }
    }

    /// Sends the call under another protocol, for a method that two protocols have.
    #[must_use]
    pub fn on(self, protocol: Protocol) -> Self {
        Self { protocol, ..self }
    }

    pub fn protocol(&self) -> Protocol {
        self.protocol
    }

    /// The method's name. It is always a short run of ASCII letters and digits, so it is safe to log.
    pub fn method(&self) -> &str {
        &self.method
    }

    /// The encoded size of the arguments.
    pub fn size_bytes(&self) -> usize {
        self.body.len()
    }

    pub fn is<M: Method>(&self) -> bool {
        (self.protocol == M::PROTOCOL || Some(self.protocol) == M::ALSO_ON) && self.method == M::NAME
    }

    pub fn decode<M: Method>(&self) -> Result<M, Refusal> {
        M::decode_request(self.body.clone())
    }

    /// The refusal of a method that Heddle does not serve. It is not Hadoop's no-such-method error,
    /// because that would make a client with several addresses fail over without end.
    pub fn not_served(&self) -> Refusal {
        let is_about = |words: &[&str]| words.iter().any(|word| self.method.contains(word));
        let reason = if is_about(&["Federation", "SubCluster"]) {
            ": it belongs to the router of a YARN federation, and Heddle is one cluster"
        } else if is_about(&["ServiceAcls"]) {
            ": Service Authorization is not enabled. Use yarn.admin.acl and the queues' ACLs"
        } else if is_about(&["Observer"]) {
            ": every follower takes calls already"
        } else {
            ""
        };
        let method = &self.method;
        let protocol = self.protocol.class_name();
        Refusal::general(format!("Heddle does not serve {method} of {protocol} here{reason}"))
    }
}

/// Leaves out the arguments, which may hold tokens.
impl fmt::Debug for Request {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Request({:?} {}, {} bytes)", self.protocol, self.method, self.body.len())
    }
}

/// An encoded reply.
#[derive(Clone, Serialize, Deserialize)]
pub struct Response(pub(super) Bytes);

impl Response {
    pub fn of<M: Method>(reply: M::Reply) -> Self {
        Self(M::encode_reply(&reply).into())
    }

    pub fn decode<M: Method>(self) -> Result<M::Reply, Refusal> {
        M::decode_reply(self.0)
    }
}

impl fmt::Debug for Response {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Response({} bytes)", self.0.len())
    }
}
