//! Draws the faults, and undoes each after a while.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use turmoil::Sim;

use super::FAULTS_END;
use super::manager::{Command, Managers};
use super::network::manager_id;

/// Every member has a folder by then, so that one can be lost.
const FAULTS_BEGIN: Duration = Duration::from_millis(600);

enum Cure {
    Restart(usize),
    Repair(String, String),
    Release(String, String),
    Resume(usize),
    Add(usize),
}

pub(super) struct Nemesis {
    random: Rng,
    managers: Managers,
    hosts: Vec<String>,
    next_fault: Duration,
    cures: Vec<(Duration, Cure)>,
    down: BTreeSet<usize>,
    /// A second disk, lost before the first is refilled, could really hold the last copy of an entry.
    has_lost_disk: bool,
}

impl Nemesis {
    pub(super) fn new(random: Rng, managers: Managers, other_hosts: Vec<String>) -> Self {
        let hosts = (0..managers.count()).map(manager_id).chain(other_hosts).collect();
        Self {
            random,
            managers,
            hosts,
            next_fault: FAULTS_BEGIN,
            cures: Vec::new(),
            down: BTreeSet::new(),
            has_lost_disk: false,
        }
    }

    pub(super) fn act(&mut self, sim: &mut Sim) {
        let now = sim.elapsed();
        for (_, cure) in self.cures.extract_if(.., |(due, _)| *due <= now).collect::<Vec<_>>() {
            match cure {
                Cure::Restart(index) => {
                    self.down.remove(&index);
                    sim.bounce(manager_id(index));
                }
                Cure::Repair(one, other) => sim.repair(one, other),
                Cure::Release(one, other) => sim.release(one, other),
                Cure::Resume(index) => self.managers.pause(index, false),
                Cure::Add(index) => self.managers.command(Command::Add(index)),
            }
        }
        if self.next_fault <= now && now < FAULTS_END {
            self.next_fault = now + Duration::from_millis(self.random.u64(..900));
            let due = now + Duration::from_millis(self.random.u64(..2000));
            let cures = self.strike(sim);
            self.cures.extend(cures.into_iter().map(|cure| (due, cure)));
        }
    }

    fn strike(&mut self, sim: &mut Sim) -> Vec<Cure> {
        let anyone = self.random.usize(..self.managers.count());
        let victim = if self.random.bool() { self.managers.last_leader() } else { anyone };
        let fault = self.random.u8(..15);
        tracing::info!(at = ?sim.elapsed(), fault, victim, anyone, "striking");
        match fault {
            0..=2 => self.crash(sim, victim).into_iter().collect(),
            3 => (0..self.managers.count()).filter_map(|index| self.crash(sim, index)).collect(),
            4 if !self.has_lost_disk => {
                self.has_lost_disk = true;
                let cure = self.crash(sim, victim);
                self.managers.lose_disk(victim);
                cure.into_iter().collect()
            }
            4..=6 => {
                let host = if self.random.bool() { victim } else { self.random.usize(..self.hosts.len()) };
                let direction = self.random.u8(..4);
                let cut = |(one, other): (String, String)| {
                    match direction {
                        0 => sim.partition_oneway(one.as_str(), other.as_str()),
                        1 => sim.partition_oneway(other.as_str(), one.as_str()),
                        _ => sim.partition(one.as_str(), other.as_str()),
                    }
                    Cure::Repair(one, other)
                };
                self.links_of(host).into_iter().map(cut).collect()
            }
            7 => self.delay(sim, victim),
            8 | 9 => {
                self.managers.pause(victim, true);
                let mut cures = if self.random.bool() { self.delay(sim, victim) } else { Vec::new() };
                cures.push(Cure::Resume(victim));
                cures
            }
            10 => self.command(Command::HandOver(anyone), None),
            11 | 12 => self.command(Command::Remove(anyone), Some(Cure::Add(anyone))),
            _ => self.command(Command::RepeatEntry, None),
        }
    }

    fn command(&self, command: Command, cure: Option<Cure>) -> Vec<Cure> {
        self.managers.command(command);
        cure.into_iter().collect()
    }

    fn crash(&mut self, sim: &mut Sim, index: usize) -> Option<Cure> {
        self.down.insert(index).then(|| {
            self.managers.crash(sim, index, &mut self.random);
            Cure::Restart(index)
        })
    }

    fn delay(&mut self, sim: &Sim, host: usize) -> Vec<Cure> {
        let hold = |(one, other): (String, String)| {
            sim.hold(one.as_str(), other.as_str());
            Cure::Release(one, other)
        };
        self.links_of(host).into_iter().map(hold).collect()
    }

    /// All of a host's links, or some.
    fn links_of(&mut self, host: usize) -> Vec<(String, String)> {
        let is_whole = self.random.bool();
        let others =
            self.hosts.iter().filter(|other| **other != self.hosts[host] && (is_whole || self.random.bool()));
        others.map(|other| (self.hosts[host].clone(), other.clone())).collect()
    }
}
