//! The limits on a node's sessions. They count those that this run of the agent has begun.

use std::sync::{Arc, Mutex, Weak};

use exec::Obstacle;
use model::exec::SessionAction;

use crate::system::lock;

const MAX_SESSIONS: usize = 1024;
const MAX_SESSIONS_OF_USER: usize = 256;

#[derive(Default)]
pub(super) struct Slots(Mutex<Vec<(Arc<str>, Weak<()>)>>);

impl Slots {
    /// `user` owns the task. The session counts until the result is dropped.
    pub(super) fn take(&self, user: Arc<str>, action: &SessionAction) -> Result<Arc<()>, Obstacle> {
        let mut taken = lock(&self.0);
        taken.retain(|(_, slot)| slot.strong_count() > 0);
        let full =
            |what| Obstacle::Other(format!("its node has {what}, which is the limit; end one, or try later"));
        // A task dies without its input, which other users must not be able to cause. The node's size limits such tasks.
        if taken.len() >= MAX_SESSIONS && *action != SessionAction::Attach {
            return Err(full(format!("{MAX_SESSIONS} sessions")));
        }
        if taken.iter().filter(|(other, _)| *other == user).count() >= MAX_SESSIONS_OF_USER {
            return Err(full(format!("{MAX_SESSIONS_OF_USER} sessions with this user's tasks")));
        }
        let slot = Arc::new(());
        taken.push((user, Arc::downgrade(&slot)));
        Ok(slot)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_user_cannot_take_all_slots_and_an_ended_session_frees_its_own() {
        let slots = Slots::default();
        let exec = &SessionAction::Exec { command: Vec::new(), input: Default::default() };
        let mut taken = Vec::new();
        for (user, count) in [("a", 256), ("b", 256), ("c", 256), ("d", 256), ("e", 0)] {
            let own: Vec<_> = std::iter::from_fn(|| slots.take(user.into(), exec).ok()).collect();
            assert_eq!(own.len(), count, "{user}");
            taken.extend(own);
        }
        assert!(slots.take("e".into(), &SessionAction::Attach).is_ok());
        taken.pop();
        assert!(slots.take("a".into(), exec).is_err() && slots.take("e".into(), exec).is_ok());
    }
}
