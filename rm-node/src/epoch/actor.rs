//! The actix actor around a state machine. It is the same for all of them.

use std::cell::RefCell;
use std::rc::Weak;
use std::time::Duration;

use actix::{Actor, Addr, Context, Handler};

use super::switchboard::Switchboard;
use crate::machine::{Machine, Step};

pub(super) struct Shell<M> {
    pub(super) machine: M,
    is_retired: bool,
    /// It is woken by this time, unless that has passed.
    armed: Duration,
    /// Gone once the epoch is over.
    switchboard: Weak<RefCell<Switchboard>>,
}

pub(super) struct Mail<M: Machine>(pub(super) M::Event);

impl<M: Machine> actix::Message for Mail<M> {
    type Result = ();
}

impl<M: Machine> Shell<M> {
    /// The actor stops when its address is dropped.
    pub(super) fn spawn(machine: M, switchboard: Weak<RefCell<Switchboard>>) -> Addr<Self> {
        Self { machine, is_retired: false, armed: Duration::ZERO, switchboard }.start()
    }
}

impl<M: Machine> Actor for Shell<M> {
    type Context = Context<Self>;
}

impl<M: Machine> Handler<Mail<M>> for Shell<M> {
    type Result = ();

    fn handle(&mut self, Mail(event): Mail<M>, _: &mut Context<Self>) {
        let Some(switchboard) = self.switchboard.upgrade() else { return };
        let mut switchboard = switchboard.borrow_mut();
        let mut step = Step::new(switchboard.now, switchboard.format);
        if self.is_retired {
            // It was in the mailbox when the machine ended, and gets what later mail gets.
            step.send(self.machine.addressed(event));
        } else {
            self.machine.on(event, &mut step);
            self.is_retired = self.machine.is_spent();
            if self.is_retired {
                switchboard.retire(&self.machine.address());
            } else if let Some(deadline) = self.machine.next_wake(step.now)
                && (deadline < self.armed || self.armed <= step.now.elapsed)
            {
                self.armed = switchboard.timers.wake_by(self.machine.address(), deadline);
            }
        }
        switchboard.handled(step);
    }
}
