//! Draws the faults, and undoes each after a while.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use turmoil::Sim;

use super::cluster::{Cluster, FAULTS_END, NODES};
use super::manager::{Command, Managers, Upgrade};
use super::network::{CLIENT_HOST, agent_host, manager_id};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fault {
    Crash,
    CrashOfAll,
    LostDisk,
    Partition,
    OneWayPartition,
    Delay,
    Pause,
    HandOver,
    Removal,
    RepeatedEntry,
    /// This is not drawn. It comes once the first RM has stored the entry that raises the format.
    CrashInUpgrade,
    /// This is not drawn. It has a schedule of its own, so that it does not make the other faults rarer.
    AgentCrash,
}

/// Each fault, with its weight in the draw.
pub(super) const FAULTS: [(Fault, usize); 12] = [
    (Fault::Crash, 3),
    (Fault::CrashOfAll, 1),
    (Fault::LostDisk, 2),
    (Fault::Partition, 2),
    (Fault::OneWayPartition, 2),
    (Fault::Delay, 1),
    (Fault::Pause, 2),
    (Fault::HandOver, 1),
    (Fault::Removal, 2),
    (Fault::RepeatedEntry, 2),
    (Fault::CrashInUpgrade, 0),
    (Fault::AgentCrash, 0),
];

/// How often each fault has been injected.
pub(super) type FaultCounts = BTreeMap<Fault, u64>;

enum Repair {
    Restart(usize),
    Reconnect(String, String),
    Release(String, String),
    Resume(usize),
    Add(usize),
}

pub(super) struct FaultInjector<'a> {
    random: Rng,
    managers: Managers,
    cluster: Rc<Cluster>,
    hosts: Vec<String>,
    next_fault: Duration,
    next_agent_crash: Duration,
    repairs: Vec<(Duration, Repair)>,
    down: BTreeSet<usize>,
    /// At most one disk is lost. A second one, lost before the first is refilled, could have the last copy of an entry.
    may_lose_disk: bool,
    /// This many members are never removed. If a disk may be lost, it must not be that of the only voter.
    lasting_members: usize,
    /// When an admin asks to finish the upgrade. It is `None` for a new cluster, and after the crash in the upgrade.
    upgrade_at: Option<Duration>,
    counts: &'a mut FaultCounts,
}

impl<'a> FaultInjector<'a> {
    pub(super) fn new(
        mut random: Rng,
        managers: Managers,
        cluster: Rc<Cluster>,
        has_upgrade: bool,
        counts: &'a mut FaultCounts,
    ) -> Self {
        let may_lose_disk = random.u8(..4) > 0;
        let upgrade_at =
            Some(Duration::from_millis(random.u64(..FAULTS_END.as_millis() as u64))).filter(|_| has_upgrade);
        if has_upgrade {
            managers.set_upgrade(Upgrade::NotAskedFor);
        }
        Self {
            upgrade_at,
            hosts: (0..managers.count())
                .map(manager_id)
                .chain([CLIENT_HOST.to_owned()])
                .chain((0..NODES).map(agent_host))
                .collect(),
            next_fault: Duration::from_millis(random.u64(..600)),
            next_agent_crash: Duration::from_millis(random.u64(..3000)),
            random,
            managers,
            cluster,
            repairs: Vec::new(),
            down: BTreeSet::new(),
            may_lose_disk,
            lasting_members: if may_lose_disk { 2 } else { 0 },
            counts,
        }
    }

    pub(super) fn act(&mut self, sim: &mut Sim) {
        let now = sim.elapsed();
        for (_, repair) in self.repairs.extract_if(.., |(due, _)| *due <= now).collect::<Vec<_>>() {
            match repair {
                Repair::Restart(index) => {
                    self.down.remove(&index);
                    sim.bounce(manager_id(index));
                }
                Repair::Reconnect(one, other) => sim.repair(one, other),
                Repair::Release(one, other) => sim.release(one, other),
                Repair::Resume(index) => self.managers.pause(index, false),
                Repair::Add(index) => self.managers.command(Command::Add(index)),
            }
        }
        if self.upgrade_at.is_some_and(|at| at <= now) {
            self.disturb_upgrade(sim);
        }
        if now >= FAULTS_END {
            self.managers.restore_members();
        } else if self.next_fault <= now {
            self.next_fault = now + Duration::from_millis(self.random.u64(..900));
            let fault = self.draw();
            self.inject(fault, sim);
        } else if self.next_agent_crash <= now {
            self.next_agent_crash = now + Duration::from_millis(self.random.u64(..2500));
            self.inject(Fault::AgentCrash, sim);
        }
    }

    fn inject(&mut self, fault: Fault, sim: &mut Sim) {
        let due = sim.elapsed() + Duration::from_millis(self.random.u64(..2000));
        let repairs = self.begin_fault(fault, sim);
        self.repairs.extend(repairs.into_iter().map(|repair| (due, repair)));
    }

    /// The crash comes a few steps after the first folder is raised, so over many seeds it
    /// hits every stage of that entry.
    fn disturb_upgrade(&mut self, sim: &mut Sim) {
        if self.managers.upgrade() == Upgrade::NotAskedFor {
            self.managers.set_upgrade(Upgrade::AskedFor);
        }
        if self.random.u8(..8) == 0 && !self.managers.with_raised_folders().is_empty() {
            self.upgrade_at = None;
            self.inject(Fault::CrashInUpgrade, sim);
        }
    }

    fn draw(&mut self) -> Fault {
        let may_lose_disk = self.may_lose_disk && self.managers.all_have_folders();
        let possible = FAULTS.into_iter().filter(|(fault, _)| *fault != Fault::LostDisk || may_lose_disk);
        let lots: Vec<_> = possible.flat_map(|(fault, weight)| std::iter::repeat_n(fault, weight)).collect();
        self.random.choice(lots).unwrap()
    }

    fn begin_fault(&mut self, fault: Fault, sim: &mut Sim) -> Vec<Repair> {
        let anyone = self.random.usize(..self.managers.count());
        let victim = if self.random.bool() { self.managers.last_leader() } else { anyone };
        *self.counts.entry(fault).or_default() += 1;
        tracing::info!(at = ?sim.elapsed(), ?fault, victim = manager_id(victim), "injecting a fault");
        match fault {
            Fault::Crash => self.crash(sim, [victim]),
            Fault::CrashOfAll => self.crash(sim, 0..self.managers.count()),
            Fault::CrashInUpgrade => {
                let victims = match self.random.u8(..3) {
                    0 => vec![victim],
                    1 => self.managers.with_raised_folders(),
                    _ => (0..self.managers.count()).collect(),
                };
                self.crash(sim, victims)
            }
            Fault::LostDisk => {
                self.may_lose_disk = false;
                let repairs = self.crash(sim, [victim]);
                self.managers.lose_disk(victim);
                repairs
            }
            Fault::Partition | Fault::OneWayPartition => {
                let host = if self.random.bool() { victim } else { self.random.usize(..self.hosts.len()) };
                let is_outward = self.random.bool();
                let mut repairs = Vec::new();
                for (one, other) in self.links_of(host) {
                    match fault {
                        Fault::Partition => sim.partition(one.as_str(), other.as_str()),
                        _ if is_outward => sim.partition_oneway(one.as_str(), other.as_str()),
                        _ => sim.partition_oneway(other.as_str(), one.as_str()),
                    }
                    repairs.push(Repair::Reconnect(one, other));
                }
                repairs
            }
            Fault::Delay => self.delay(sim, victim),
            Fault::Pause => {
                self.managers.pause(victim, true);
                let mut repairs = if self.random.bool() { self.delay(sim, victim) } else { Vec::new() };
                repairs.push(Repair::Resume(victim));
                repairs
            }
            Fault::HandOver => self.command(Command::HandOver(anyone), None),
            Fault::Removal => {
                let member = self.random.usize(self.lasting_members..self.managers.count());
                self.command(Command::Remove(member), Some(Repair::Add(member)))
            }
            Fault::AgentCrash => {
                self.cluster.hosts[self.random.usize(..NODES)].crashes.notify_one();
                Vec::new()
            }
            Fault::RepeatedEntry => self.command(Command::RepeatEntry, None),
        }
    }

    fn command(&self, command: Command, repair: Option<Repair>) -> Vec<Repair> {
        self.managers.command(command);
        repair.into_iter().collect()
    }

    fn crash(&mut self, sim: &mut Sim, victims: impl IntoIterator<Item = usize>) -> Vec<Repair> {
        let mut repairs = Vec::new();
        for index in victims {
            if self.down.insert(index) {
                self.managers.crash(sim, index, &mut self.random);
                repairs.push(Repair::Restart(index));
            }
        }
        repairs
    }

    fn delay(&mut self, sim: &Sim, host: usize) -> Vec<Repair> {
        let mut repairs = Vec::new();
        for (one, other) in self.links_of(host) {
            sim.hold(one.as_str(), other.as_str());
            repairs.push(Repair::Release(one, other));
        }
        repairs
    }

    /// All of a host's links, or some.
    fn links_of(&mut self, host: usize) -> Vec<(String, String)> {
        let is_whole = self.random.bool();
        let others =
            self.hosts.iter().filter(|other| **other != self.hosts[host] && (is_whole || self.random.bool()));
        others.map(|other| (self.hosts[host].clone(), other.clone())).collect()
    }
}
