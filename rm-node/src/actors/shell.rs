//! The actix actor around a state machine. It is the same for all machines, and decides nothing itself.

use std::rc::Rc;
use std::time::Duration;

use actix::{Actor, ActorContext, Context, Handler};
use model::records::Now;
use rm_core::events::{Address, Child, Machine, Message};

use super::roots::Roots;
use super::wave::{TimerChange, Wave};

/// What differs between the kinds of actor: the machine, and the addresses that the actor holds.
pub(super) trait Role: Sized + Unpin + 'static {
    type Machine: Machine;

    /// Sends a message directly if this actor has the recipient's address, and otherwise through the recipient's
    /// registry.
    fn send(&mut self, message: Message, roots: &Rc<Roots>, wave: &Wave) {
        roots.send(message, wave);
    }

    fn start_child(&mut self, _child: Child, _roots: &Rc<Roots>, _own: &Context<Shell<Self>>) {
        unreachable!("this kind of machine asks for no child");
    }

    /// Tells the parent that this actor's machine has finished.
    fn tell_parent(&self, _finished: Finished, _roots: &Roots) {}

    /// Drops the address of an actor whose machine has finished.
    fn forget(&mut self, _address: &Address) {}

    fn stop_children(&self) {}
}

pub(super) struct Shell<R: Role> {
    pub(super) machine: R::Machine,
    pub(super) role: R,
    roots: Rc<Roots>,
    /// Set when the machine has finished. The actor then only returns late mail to its parent, and it stops
    /// when the last copy of its address is dropped.
    has_finished: bool,
    /// The deadline that this actor last gave to the epoch's timers.
    wake_at: Duration,
}

/// An event for the actor's own machine.
pub(super) struct Mail<M: Machine>(pub(super) M::Event, pub(super) Wave);

/// Messages that the actor is to pass on to its descendants.
pub(super) struct Forward<I>(pub(super) I, pub(super) Wave);

/// An actor tells its parent and the scheduler that its machine has finished.
pub(super) struct Finished(pub(super) Address);

/// The epoch is over. Parents and children hold each other's addresses, so they would not stop by themselves.
pub(super) struct Stop;

impl<R: Role> Shell<R> {
    pub(super) fn new(machine: R::Machine, role: R, roots: &Rc<Roots>) -> Self {
        Self { machine, role, roots: roots.clone(), has_finished: false, wake_at: Duration::ZERO }
    }

    /// Tells those who hold this actor's address to drop it, and cancels the actor's timer.
    fn finish(&mut self) -> TimerChange {
        self.has_finished = true;
        self.role.tell_parent(Finished(self.machine.address()), &self.roots);
        self.roots.scheduler.do_send(Finished(self.machine.address()));
        (self.machine.address(), None)
    }

    /// A pending deadline is replaced only by an earlier one. Most deadlines only move later, and an early wake
    /// is harmless.
    fn timer_change(&mut self, now: Now) -> Option<TimerChange> {
        let deadline = self.machine.next_wake(now)?;
        if now.elapsed < self.wake_at && self.wake_at <= deadline {
            return None;
        }
        self.wake_at = deadline;
        Some((self.machine.address(), Some(deadline)))
    }
}

impl<R: Role> Actor for Shell<R> {
    type Context = Context<Self>;
}

impl<R: Role> Handler<Mail<R::Machine>> for Shell<R> {
    type Result = ();

    fn handle(&mut self, Mail(event, wave): Mail<R::Machine>, context: &mut Context<Self>) {
        if self.has_finished {
            // The parent has had `Finished` by now, so it treats this like any mail for an actor that is gone.
            return self.role.send(self.machine.addressed(event), &self.roots, &wave);
        }
        let mut step = wave.new_step();
        self.machine.on(event, &mut step);
        let timer =
            if self.machine.has_finished() { Some(self.finish()) } else { self.timer_change(step.now) };
        wave.collect(&mut step, timer);
        for child in step.children {
            self.role.start_child(child, &self.roots, context);
        }
        for message in step.messages {
            self.role.send(message, &self.roots, &wave);
        }
    }
}

impl<R: Role, I: IntoIterator<Item = Message>> Handler<Forward<I>> for Shell<R> {
    type Result = ();

    fn handle(&mut self, Forward(messages, wave): Forward<I>, _: &mut Context<Self>) {
        for message in messages {
            self.role.send(message, &self.roots, &wave);
        }
    }
}

impl<R: Role> Handler<Finished> for Shell<R> {
    type Result = ();

    fn handle(&mut self, Finished(address): Finished, _: &mut Context<Self>) {
        self.role.forget(&address);
    }
}

impl<R: Role> Handler<Stop> for Shell<R> {
    type Result = ();

    fn handle(&mut self, _: Stop, context: &mut Context<Self>) {
        self.role.stop_children();
        context.stop();
    }
}

impl<M: Machine> actix::Message for Mail<M> {
    type Result = ();
}

impl<I> actix::Message for Forward<I> {
    type Result = ();
}

impl actix::Message for Finished {
    type Result = ();
}

impl actix::Message for Stop {
    type Result = ();
}
