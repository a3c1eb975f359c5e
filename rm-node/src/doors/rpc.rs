//! Hadoop RPC, for clients, application masters and admins.

use std::sync::Arc;

use protocol::records::Refusal;
use protocol::rpc::{self, Caller, Handler, Request, Response, ServerOptions};
use protocol::token::Authenticated;
use tokio::net::TcpListener;

use crate::service::Service;

struct Door {
    service: Arc<Service>,
    own: Caller,
}

impl Handler for Door {
    async fn authenticate(&self, identifier: &[u8]) -> Result<Authenticated, Refusal> {
        self.service.authenticate(identifier, &self.own).await
    }

    async fn handle(&self, caller: &Caller, request: Request) -> Result<Response, Refusal> {
        self.service.answer_rpc(caller, request).await
    }
}

pub(super) async fn serve(listener: TcpListener, service: Arc<Service>) {
    let options =
        ServerOptions { protection: service.settings.protection.clone(), ..ServerOptions::default() };
    rpc::serve(listener, Arc::new(Door { service, own: super::own_caller() }), options).await;
}
