//! The addresses of a resource manager.

use serde::{Deserialize, Serialize};

/// One resource manager. Every address is `host:port`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Manager {
    pub id: String,
    pub client: String,
    pub scheduler: String,
    pub admin: String,
    /// Where node agents connect.
    pub tracker: String,
    pub web: String,
    /// Where the other managers connect.
    pub peer: String,
}
