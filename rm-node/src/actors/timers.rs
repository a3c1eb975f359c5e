//! When each actor next wants to be woken.

use std::collections::BTreeSet;
use std::time::Duration;

use rm_core::events::Address;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub(super) struct Timers {
    deadlines: FxHashMap<Address, Duration>,
    in_order: BTreeSet<(Duration, Address)>,
}

impl Timers {
    /// Replaces the actor's deadline, or cancels it.
    pub(super) fn set(&mut self, address: Address, deadline: Option<Duration>) {
        if let Some((address, old)) = self.deadlines.remove_entry(&address) {
            self.in_order.remove(&(old, address));
        }
        if let Some(deadline) = deadline {
            self.deadlines.insert(address.clone(), deadline);
            self.in_order.insert((deadline, address));
        }
    }

    pub(super) fn earliest(&self) -> Option<Duration> {
        self.in_order.first().map(|(deadline, _)| *deadline)
    }

    pub(super) fn take_due(&mut self, now: Duration) -> Option<Address> {
        if self.earliest()? > now {
            return None;
        }
        let (_, address) = self.in_order.pop_first()?;
        self.deadlines.remove(&address);
        Some(address)
    }
}
