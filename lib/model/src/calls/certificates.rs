//! The JSON bodies of the routes for nodes' certificates.

use serde::{Deserialize, Serialize};

use crate::records::{NodeId, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct CertificateReport {
    pub host: String,
    pub node: NodeId,
    pub state: CertificateState,
    /// The SHA-256 of the node's public key. This and the times are absent if the node has no
    /// certificate of its own.
    pub fingerprint: Option<String>,
    /// Milliseconds since 1970.
    #[schema(value_type = Option<i64>)]
    pub issued: Option<Timestamp>,
    /// Milliseconds since 1970.
    #[schema(value_type = Option<i64>)]
    pub expires: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum CertificateState {
    Valid,
    Expired,
    Revoked,
    /// The node has no certificate of its own, and uses the one in its configuration folder.
    Shared,
}
