//! What application masters ask of the node. The driver has checked the signatures of their tokens.

use std::sync::Arc;

use model::link::MasterLaunch;
use model::records::{Container, ContainerClaim, ContainerId, ExitStatus, Refusal, RefusalKind, Signal};

use super::services::SERVICES_SINCE;
use super::{Effect, Node, Step};
use crate::state::{ExitReason, JournalRecord, LaunchRequest, MasterDetails};

fn invalid(message: String) -> Refusal {
    Refusal::new(RefusalKind::InvalidContainer, message)
}

fn check_expiry(claim: &ContainerClaim, step: &Step) -> Result<(), Refusal> {
    let id = claim.container.id;
    let late_ms = step.now.saturating_sub(claim.expires);
    if late_ms <= 0 {
        return Ok(());
    }
    Err(Refusal::general(format!(
        "Unauthorized request for {id}. This token is expired, since {late_ms} ms by this node's clock; \
         use a token sooner, and check that the hosts' clocks agree"
    )))
}

impl Node {
    /// An AM starts a container. An identical repeat succeeds, and starts nothing.
    ///
    /// A container that is refused an auxiliary service also ends, so that the RM learns the cause and can show it.
    pub fn start(
        &mut self,
        claim: ContainerClaim,
        mut launch: LaunchRequest,
        step: &mut Step,
    ) -> Result<(), Refusal> {
        let Container { id, version, .. } = claim.container;
        let fingerprint = launch.fingerprint();
        match self.containers.used_ids.get(&id).map(|used| used.fingerprint) {
            Some(Some(first)) if first == fingerprint => return Ok(()),
            Some(Some(_)) => {
                return Err(invalid(format!("Attempt to relaunch the same container with id {id}")));
            }
            Some(None) => return Err(invalid(format!("{id} has been ended by the resource manager"))),
            None => {}
        }
        if self.containers.finished.contains_key(&id.application()) {
            return Err(invalid(format!("{id} belongs to an application that has ended")));
        }
        if self.is_leaving {
            return Err(Refusal::general(format!("{id} cannot start, because the node is shutting down")));
        }
        if let Some((newest, _)) =
            self.containers.early_updates.get(&id).filter(|(newest, _)| *newest > version)
        {
            return Err(invalid(format!("The token for {id} has version {version}; use that of {newest}")));
        }
        // An AM is started by an order of the RM, so its token may have expired.
        if launch.master.is_none() {
            check_expiry(&claim, step)?;
        }
        // The launch goes into the journal, and has no use for the services' secrets.
        let mut service_data = std::mem::take(&mut launch.context.service_data);
        if launch.master.is_some() && self.format < SERVICES_SINCE {
            // The release with the first format starts an AM whatever services it names.
            service_data.clear();
        }
        let services = self.read_service_data(&claim, &service_data);
        let launch = Arc::new(launch);
        let used_until = claim.expires.max(self.last_token_expiry(step));
        let needs_files = !launch.context.resources.is_empty();
        self.record(JournalRecord::Accepted { claim: claim.clone(), launch, fingerprint, used_until }, step);
        step.effects.push(Effect::Accepted(claim));
        match services {
            Ok(services) => self.keep_secrets(id.application(), services, step),
            Err(refusal) => {
                self.finish(id, ExitReason::new(ExitStatus::SERVICE_REFUSED, &*refusal.message), None, step);
                return Err(refusal);
            }
        }
        if needs_files {
            step.effects.push(Effect::Localize(id));
        } else {
            self.localized(id, step);
        }
        Ok(())
    }

    pub(super) fn start_master(&mut self, master: MasterLaunch, step: &mut Step) {
        let MasterLaunch { claim, launch: context, token, submitted, max_attempts } = master;
        let master = Some(MasterDetails { token, submitted, max_attempts });
        // A refusal needs no answer. It means that the RM knows of the container, has ended it, or is about to hear
        // of its end or that this node is leaving.
        let _ = self.start(claim, LaunchRequest { context, master }, step);
    }

    /// An AM brings the token for a container's next version.
    pub fn update(&mut self, claim: ContainerClaim, step: &mut Step) -> Result<(), Refusal> {
        check_expiry(&claim, step)?;
        let Container { id, version, .. } = claim.container;
        let live = self.containers.live.get(&id).filter(|live| live.stop.is_none());
        let held = live.ok_or_else(|| self.not_here(id))?.claim.container.version;
        if version <= held {
            return Err(invalid(format!(
                "The update of {id} has version {version}, and the node holds {held}"
            )));
        }
        self.apply_update(claim.container, step);
        Ok(())
    }

    pub fn stop_for_master(&mut self, id: ContainerId, step: &mut Step) -> Result<(), Refusal> {
        if !self.has_known(id) {
            return Err(self.not_here(id));
        }
        let reason =
            ExitReason::new(ExitStatus::KILLED_BY_MASTER, "Container killed by the ApplicationMaster.");
        self.stop(id, reason, step);
        Ok(())
    }

    pub fn signal(&self, id: ContainerId, signal: Signal, step: &mut Step) -> Result<(), Refusal> {
        self.containers.live.get(&id).ok_or_else(|| self.not_here(id))?;
        step.effects.push(Effect::Signal(id, signal));
        Ok(())
    }

    fn has_known(&self, id: ContainerId) -> bool {
        self.containers.used_ids.contains_key(&id)
            || self.containers.finished.contains_key(&id.application())
            || self.containers.recent.iter().any(|(_, completion)| completion.id == id)
    }

    /// The refusal for a container that is not live. Hadoop's clients match on both phrases.
    pub(super) fn not_here(&self, id: ContainerId) -> Refusal {
        Refusal::general(if self.has_known(id) {
            format!("Container {id} was recently stopped on node manager")
        } else {
            format!("Container {id} is not handled by this NodeManager")
        })
    }
}
