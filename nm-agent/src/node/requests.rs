//! What application masters ask of the node. The signatures of their tokens have been checked.

use std::sync::Arc;

use model::link::MasterLaunch;
use model::records::{ContainerClaim, ContainerId, ExitStatus, Refusal, RefusalKind, Signal};

use super::{Effect, Ending, Launch, MasterFacts, Node, Record, Step};

fn invalid(message: String) -> Refusal {
    Refusal::new(RefusalKind::InvalidContainer, message)
}

fn check_expiry(claim: &ContainerClaim, step: &Step) -> Result<(), Refusal> {
    let (id, late_ms) = (claim.container.id, step.now.saturating_sub(claim.expires));
    if late_ms <= 0 {
        return Ok(());
    }
    Err(Refusal::general(format!(
        "Unauthorized request for {id}. This token is expired, since {late_ms} ms by this node's clock; \
         use a token sooner, and check that the hosts' clocks agree"
    )))
}

impl Node {
    /// An identical repeat succeeds, and starts nothing.
    pub(crate) fn start(
        &mut self,
        claim: ContainerClaim,
        launch: Launch,
        step: &mut Step,
    ) -> Result<(), Refusal> {
        let (id, version, fingerprint) = (claim.container.id, claim.container.version, launch.fingerprint());
        match self.ledger.barred.get(&id).map(|bar| bar.fingerprint) {
            Some(Some(first)) if first == fingerprint => return Ok(()),
            Some(Some(_)) => {
                return Err(invalid(format!("Attempt to relaunch the same container with id {id}")));
            }
            Some(None) => return Err(invalid(format!("{id} has been ended by the resource manager"))),
            None => {}
        }
        if self.ledger.finished.contains_key(&id.application()) {
            return Err(invalid(format!("{id} belongs to an application that has ended")));
        }
        if self.is_leaving {
            return Err(Refusal::general(format!("{id} cannot start, because the node is shutting down")));
        }
        if let Some((newest, _)) = self.ledger.foretold.get(&id).filter(|(newest, _)| *newest > version) {
            return Err(invalid(format!("The token for {id} has version {version}; use that of {newest}")));
        }
        // The RM's own order needs no token to be valid.
        if launch.master.is_none() {
            check_expiry(&claim, step)?;
        }
        let (launch, barred_until) = (Arc::new(launch), claim.expires.max(self.token_horizon(step)));
        let needs_files = !launch.context.resources.is_empty();
        self.record(Record::Accepted { claim: claim.clone(), launch, fingerprint, barred_until }, step);
        step.effects.push(Effect::Accepted(claim));
        if needs_files {
            step.effects.push(Effect::Localize(id));
        } else {
            self.localized(id, step);
        }
        Ok(())
    }

    pub(super) fn start_master(&mut self, master: MasterLaunch, step: &mut Step) {
        let MasterLaunch { claim, launch: context, token, submitted, max_attempts } = master;
        let master = Some(MasterFacts { token, submitted, max_attempts });
        // An id is refused only if the RM has heard of it, has ended it, or is about to hear this node leave.
        let _ = self.start(claim, Launch { context, master }, step);
    }

    pub(crate) fn update(&mut self, claim: ContainerClaim, step: &mut Step) -> Result<(), Refusal> {
        check_expiry(&claim, step)?;
        let (id, version) = (claim.container.id, claim.container.version);
        let live = self.ledger.live.get(&id).filter(|live| live.stop.is_none());
        let held = live.ok_or_else(|| self.not_here(id))?.claim.container.version;
        if version <= held {
            return Err(invalid(format!(
                "The update of {id} has version {version}, and the node holds {held}"
            )));
        }
        self.change(claim.container, step);
        Ok(())
    }

    pub(crate) fn stop_for_master(&mut self, id: ContainerId, step: &mut Step) -> Result<(), Refusal> {
        if !self.has_known(id) {
            return Err(self.not_here(id));
        }
        let ending = Ending::new(ExitStatus::KILLED_BY_MASTER, "Container killed by the ApplicationMaster.");
        self.stop(id, ending, step);
        Ok(())
    }

    pub(crate) fn signal(&self, id: ContainerId, signal: Signal, step: &mut Step) -> Result<(), Refusal> {
        self.ledger.live.get(&id).ok_or_else(|| self.not_here(id))?;
        step.effects.push(Effect::Signal(id, signal));
        Ok(())
    }

    fn has_known(&self, id: ContainerId) -> bool {
        self.ledger.barred.contains_key(&id)
            || self.ledger.finished.contains_key(&id.application())
            || self.ledger.recent.iter().any(|(_, completion)| completion.id == id)
    }

    /// Clients match on both phrases.
    pub(super) fn not_here(&self, id: ContainerId) -> Refusal {
        Refusal::general(if self.has_known(id) {
            format!("Container {id} was recently stopped on node manager")
        } else {
            format!("Container {id} is not handled by this NodeManager")
        })
    }
}
