//! The events of the application registry.

use std::sync::Arc;

use model::records::{ApplicationId, NodeChange, NodeId, Refusal, Submission, Timestamp};
use scheduler::Admission;

use super::Responder;
use crate::records::UploadPiece;

pub enum ApplicationRegistryEvent {
    NewId(Responder<ApplicationId>),
    /// The scheduler has checked the submission, with `verdict` as the result.
    Submit {
        submission: Box<Submission>,
        verdict: Result<Admission, Refusal>,
        reply: Responder<()>,
    },
    Upload {
        piece: UploadPiece,
        user: Arc<str>,
        reply: Responder<()>,
    },
    ApplicationEnded(ApplicationId),
    NodeChanged(NodeId, NodeChange),
    /// The first leader has chosen this cluster timestamp.
    Founded(Timestamp),
    /// At least one node has new keys, so AMs need new NM tokens.
    NodeTokensOutdated,
    Wake,
}
