//! Limits the number and the size of one user's unfinished submissions.

use std::collections::HashMap;
use std::sync::Arc;

use model::records::{ApplicationId, Refusal, Submission};
use model::text::shown;

use crate::policy::{Amount, MAX_APPLICATIONS, MAX_MIB};

/// This is derived from the applications that have not ended, so it is not replicated.
#[derive(Default)]
pub(super) struct Quotas {
    users: HashMap<Arc<str>, Amount>,
    charges: HashMap<ApplicationId, (Arc<str>, usize)>,
}

impl Quotas {
    /// Counts an application against its user, unless that would pass `limit`.
    pub(super) fn admit(
        &mut self,
        submission: &Submission,
        user: &Arc<str>,
        limit: Amount,
    ) -> Result<(), Refusal> {
        let held = self.users.get(user).copied().unwrap_or_default();
        let bytes = size(submission);
        let problem = if held.applications >= limit.applications {
            format!(
                "has {} unfinished applications, which is the limit ({MAX_APPLICATIONS})",
                held.applications
            )
        } else if held.bytes + bytes > limit.bytes {
            format!("may have at most {} MiB of unfinished submissions ({MAX_MIB})", limit.bytes >> 20)
        } else {
            self.charge(submission.id, user, bytes);
            return Ok(());
        };
        Err(Refusal::general(format!("User {} {problem}. Wait for some to end, or kill some", shown(user))))
    }

    /// Counts an application that an earlier leader admitted, whatever the limit.
    pub(super) fn inherit(&mut self, submission: &Submission, user: &Arc<str>) {
        self.charge(submission.id, user, size(submission));
    }

    fn charge(&mut self, id: ApplicationId, user: &Arc<str>, bytes: usize) {
        let held = self.users.entry(user.clone()).or_default();
        held.applications += 1;
        held.bytes += bytes;
        self.charges.insert(id, (user.clone(), bytes));
    }

    pub(super) fn release(&mut self, id: ApplicationId) {
        let Some((user, bytes)) = self.charges.remove(&id) else { return };
        let Some(held) = self.users.get_mut(&user) else { return };
        held.applications -= 1;
        held.bytes -= bytes;
        if held.applications == 0 {
            self.users.remove(&user);
        }
    }
}

fn size(submission: &Submission) -> usize {
    schema::encode_newest(submission).len()
}
