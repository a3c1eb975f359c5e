//! The routes under `/api/v1` for members and upgrades.

use actix_web::web::{Json, Path};
use model::records::Manager;
use rest::Api;

use super::replies::answer;
use crate::service::{AddMember, FinishUpgrade, GetUpgradeStatus, HandOver, ListMembers, RemoveMember};

pub(super) fn routes(api: &mut Api) {
    let list = |caller| answer(caller, ListMembers {});
    let add = |caller, Json(manager): Json<Manager>| answer(caller, AddMember { manager });
    let remove = |caller, id: Path<String>| answer(caller, RemoveMember { id: id.into_inner() });
    let lead =
        |caller, id: Path<String>| answer(caller, HandOver { manager: id.into_inner(), should_lead: true });
    api.get("/members", "listMembers", "The resource managers, as the leader sees them", list);
    api.post("/members", "addMember", "Add a resource manager", add);
    api.delete("/members/{id}", "removeMember", "Remove a resource manager", remove);
    api.post("/members/{id}/lead", "handOver", "Make a resource manager the leader", lead);
    api.get("/upgrade", "getUpgradeStatus", "The cluster's format, and each daemon's release", |caller| {
        answer(caller, GetUpgradeStatus {})
    });
    api.post("/upgrade/finish", "finishUpgrade", "Raise the cluster's format to the newest", |caller| {
        answer(caller, FinishUpgrade {})
    });
}
