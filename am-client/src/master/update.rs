//! A change to the size or execution type of a granted container.

use model::records::ExecutionType::{Guaranteed, Opportunistic};
use model::records::{Resources, UpdateKind, UpdateRequest};

use crate::container::Container;
use crate::error::{Error, Result};

/// What [`Master::update`](crate::Master::update) can ask for. The container's processes keep running.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Update {
    /// Grow to this size, once the container's node has room.
    Increase(Resources),
    /// Shrink to this size. This also cancels an increase that is waiting for room.
    Decrease(Resources),
    /// Become guaranteed, once the node and the queue have room.
    Promote,
    /// Become opportunistic.
    Demote,
}

impl Update {
    /// Builds the request for the RM, or returns an error if the change does not apply to this container.
    pub(super) fn to_request(&self, container: &Container) -> Result<UpdateRequest> {
        let id = container.id();
        let present = container.size();
        let is_valid = |size: &Resources| !size.is_zero() && !size.has_negative();
        let (kind, size, execution) = match self {
            Self::Increase(size) => (UpdateKind::Increase, Some(size.clone()), None),
            Self::Decrease(size) => (UpdateKind::Decrease, Some(size.clone()), None),
            Self::Promote => (UpdateKind::Promote, None, Some(Guaranteed)),
            Self::Demote => (UpdateKind::Demote, None, Some(Opportunistic)),
        };
        let problem = match self {
            Self::Increase(size) if !is_valid(size) || !present.fits_in(size) => {
                format!("target {size} must be more than Original {present}")
            }
            Self::Decrease(size) if !is_valid(size) || !size.fits_in(present) => {
                format!("target {size} must fit in Original {present} and be above zero")
            }
            Self::Promote if container.execution() == Guaranteed => {
                "target should be GUARANTEED and original should be OPPORTUNISTIC".to_owned()
            }
            Self::Demote if container.execution() == Opportunistic => {
                "target should be OPPORTUNISTIC and original should be GUARANTEED".to_owned()
            }
            _ => return Ok(UpdateRequest { id, version: container.version(), kind, size, execution }),
        };
        Err(Error::InvalidArgument(format!("cannot update {id}: {problem}")))
    }
}
