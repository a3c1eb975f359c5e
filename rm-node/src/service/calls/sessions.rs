//! The call behind `heddle task exec` and `heddle run -i`.

use hadoop::rpc::Caller;
use model::calls;
use model::exec::{SessionAction, SessionPermit, SessionPermitRequest, SessionRequest, StandardInput};
use model::records::{ErrorCode, Refusal, RefusalKind};
use model::text::shown;
use schema::Format;

use super::Found;
use crate::audit;
use crate::epoch::Leader;
use crate::service::{Serve, Signer};

calls! {
    /// The reply lets the caller make this one request of the node that runs a task.
    "permitSession": pub(crate) struct PermitSession { pub(crate) body: SessionPermitRequest } -> SessionPermit;
}

impl Serve for PermitSession {
    const SINCE: Format = Format(2);

    fn change(&self) -> Option<String> {
        let SessionRequest { container, action } = &self.body.request;
        let what = match action {
            SessionAction::Attach => "attach to the standard input of",
            SessionAction::Exec { input: StandardInput::Null, .. } => "run a command in",
            SessionAction::Exec { input: StandardInput::Pipe, .. } => "run a command with input in",
            SessionAction::Exec { input: StandardInput::Terminal(_), .. } => {
                "run a command with a terminal in"
            }
        };
        Some(format!("{what} {container}"))
    }

    fn command(&self) -> Option<&[Vec<u8>]> {
        match &self.body.request.action {
            action @ SessionAction::Exec { command, .. } if action.check().is_ok() => Some(command),
            _ => None,
        }
    }

    fn task(&self, leader: &Leader) -> Option<audit::Task> {
        let id = self.body.request.container;
        let state = leader.applied();
        let record = state.applications.get(&id.application())?;
        let container = state.scheduler.container(id).map(|live| live.container);
        Some(audit::Task {
            user: shown(&record.accepted.admission.user),
            index: container.as_ref().and_then(|container| container.task),
            node: container.map(|container| shown(&container.node.to_string())),
        })
    }

    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<SessionPermit, Refusal> {
        let SessionPermitRequest { challenge, request } = self.body;
        let id = request.container;
        let Found { state, record, rights } = Found::to_modify(id.application(), caller, leader).await?;
        // A session has the rights of the job's user, for whom the proxy user may have no right to act.
        if let Some(real_user) = caller.real_user.as_deref().filter(|_| !rights.owns(&record)) {
            let (real_user, user) = (shown(real_user), shown(&caller.user));
            let owner = shown(&record.accepted.admission.user);
            let text = format!(
                "While {real_user} acts for {user}, it can enter only the tasks of {user}. {} belongs to {owner}, so \
                 act for that user",
                id.application()
            );
            return Err(Refusal::new(RefusalKind::AccessControl, text));
        }
        request.action.check().map_err(Refusal::general)?;
        let live = state.scheduler.container(id).map(|live| live.container);
        let Some(container) = live.filter(|container| container.task.is_some()) else {
            let refusal = Refusal::general(format!("{id} has ended, or is not the container of a task"));
            return Err(refusal.with_code(ErrorCode::TaskNotRunning));
        };
        let keys = Signer::new(&state, leader)?.keys_of(&container.node);
        Ok(exec::issue_permit(&keys.current, challenge, &request))
    }
}
