//! Who is calling over HTTP.

use std::future::{Ready, ready};

use actix_web::dev::Payload;
use actix_web::web::Data;
use actix_web::{FromRequest, HttpRequest};
use protocol::records::Refusal;
use protocol::rpc::Caller;
use rest::Failure;

use crate::service::{Serve, Service};

/// The user that the request names, or else the user who runs the RM.
pub(super) struct Visitor {
    caller: Caller,
    service: Data<Service>,
}

impl Visitor {
    pub(super) async fn call<C: Serve>(&self, call: C) -> Result<C::Reply, Refusal> {
        self.service.call(&self.caller, call).await
    }
}

impl FromRequest for Visitor {
    type Error = Failure;
    type Future = Ready<Result<Self, Failure>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let own = request.app_data::<Data<Caller>>().expect("the server is given its own user");
        let service = request.app_data::<Data<Service>>().expect("the server is given the service").clone();
        ready(rest::claimed_user(request).map(|named| {
            let user = named.unwrap_or_else(|| own.user.clone());
            let address = request.peer_addr().unwrap_or(own.address);
            Self { caller: Caller { user, claim: None, key_id: None, address }, service }
        }))
    }
}
