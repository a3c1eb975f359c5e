//! The routes under `/api/v1` for nodes' certificates.

use actix_web::web::{Path, Query};
use rest::Api;
use serde::Deserialize;
use utoipa::IntoParams;

use super::replies::answer;
use crate::service::{AllowHost, ListCertificates, RevokeCertificates};

#[derive(Deserialize, IntoParams)]
struct RevokeOptions {
    /// Also end the key of the configuration folder that the host joined with.
    #[serde(default)]
    folder: bool,
}

pub(super) fn routes(api: &mut Api) {
    let list = |caller| answer(caller, ListCertificates {});
    let revoke = |caller, host: Path<String>, options: Query<RevokeOptions>| {
        answer(caller, RevokeCertificates { name: host.into_inner(), with_folders: options.folder })
    };
    let allow = |caller, host: Path<String>| answer(caller, AllowHost { name: host.into_inner() });
    api.get("/certificates", "listCertificates", "Each node's certificate", list);
    let summary = "Revoke the certificates of a host or a node";
    api.delete("/certificates/{host}", "revokeCertificates", summary, revoke);
    let summary = "Let a revoked host or node join with a new key";
    api.post("/certificates/{host}/allow", "allowHost", summary, allow);
}
