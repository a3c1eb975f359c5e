//! The high-availability protocol. Each call is about the RM that was called, leader or not.

use serde::{Deserialize, Serialize};

use crate::calls;

calls! {
    "getServiceStatus": pub struct GetServiceStatus {} -> ServiceStatus;

    "monitorHealth": pub struct MonitorHealth {} -> ();

    "transitionToActive": pub struct BecomeActive {} -> ();

    "transitionToStandby": pub struct BecomeStandby {} -> ();
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServiceStatus {
    pub is_active: bool,
    /// Why this RM could not become active. `None` if it is ready.
    pub not_ready: Option<String>,
}
