//! Sends a session's calls over Hadoop RPC.

use std::time::Duration;

use hadoop::rpc::Client;

use super::session::{MasterCall, MasterReply};
use crate::error::Result;

/// This is well above the longest poll. It is also the longest that a frozen RM can delay the AM.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(15);

impl MasterCall {
    /// The client repeats the call, at any RM, until one answers or its patience ends.
    pub async fn send(&self, rpc: &Client) -> Result<MasterReply> {
        Ok(match self {
            Self::Register(call) => MasterReply::Register(rpc.call(call).await?),
            Self::Allocate(call) => MasterReply::Allocate(rpc.call(call).await?),
            Self::Finish(call) => MasterReply::Finish(rpc.call(call).await?),
        })
    }
}
