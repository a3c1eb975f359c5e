//! YARN's REST API, under `/ws/v1/cluster`.
//!
//! A route turns its request into a call, and the reply into a document. Every rule is in the service layer.

mod applications;
mod attempts;
mod cluster;
mod control;
mod labels;
mod nodes;
mod queue_conf;
mod queues;
mod reservations;
mod submit;
mod tokens;

use actix_web::http::header::{HeaderName, LOCATION};
use actix_web::web::{ServiceConfig, resource};
use actix_web::{HttpRequest, HttpResponse};
use model::records::ApplicationId;
use rest::Failure;

/// The result of a route that sets its own status or headers, or sends no document.
type RawReply = Result<HttpResponse, Failure>;

const PREFIX: &str = "/ws/v1/cluster";

pub(super) fn routes(config: &mut ServiceConfig) {
    rest::mount(config, PREFIX, |config| {
        config
            .service(resource(["", "/info"]).get(cluster::info))
            .service(resource("/metrics").get(cluster::metrics))
            .service(resource("/scheduler").get(queues::tree))
            .service(resource("/scheduler-conf").get(queue_conf::show).put(queue_conf::change))
            .service(resource("/scheduler-conf/validate").post(queue_conf::validate))
            .service(resource("/scheduler-conf/version").get(queue_conf::version))
            .service(resource("/appstatistics").get(applications::statistics))
            .service(resource("/apps").get(applications::list).post(submit::submit))
            .service(resource("/apps/new-application").post(submit::new_application))
            .service(resource("/apps/{id}").get(applications::show))
            .service(resource("/apps/{id}/state").get(control::state).put(control::kill))
            .service(resource("/apps/{id}/queue").get(control::queue).put(control::move_to_queue))
            .service(resource("/apps/{id}/priority").get(control::priority).put(control::prioritise))
            .service(resource("/apps/{id}/timeout").put(control::set_timeout))
            .service(resource("/apps/{id}/timeouts").get(control::timeouts))
            .service(resource("/apps/{id}/timeouts/{type}").get(control::timeout))
            .service(resource("/apps/{id}/appattempts").get(attempts::list))
            .service(resource("/apps/{id}/appattempts/{attempt}").get(attempts::show))
            .service(resource("/apps/{id}/appattempts/{attempt}/containers").get(attempts::containers))
            .service(
                resource("/apps/{id}/appattempts/{attempt}/containers/{container}").get(attempts::container),
            )
            .service(resource("/containers/{id}/signal/{command}").post(control::signal))
            .service(resource("/delegation-token").post(tokens::create).delete(tokens::cancel))
            .service(resource("/delegation-token/expiration").post(tokens::renew))
            .service(resource("/reservation/new-reservation").post(reservations::new_id))
            .service(resource("/reservation/submit").post(reservations::submit))
            .service(resource("/reservation/update").post(reservations::update))
            .service(resource("/reservation/delete").post(reservations::delete))
            .service(resource("/reservation/list").get(reservations::list))
            .service(resource("/nodes").get(nodes::list))
            .service(resource("/nodes/{id}").get(nodes::show))
            .service(resource("/nodes/{id}/resource").post(nodes::resize))
            .service(resource("/nodes/{id}/get-labels").get(labels::of_node))
            .service(resource("/nodes/{id}/replace-labels").post(labels::replace_on_node))
            .service(resource(["/get-node-labels", "/get-rm-node-labels"]).get(labels::list))
            .service(resource("/get-node-to-labels").get(labels::by_node))
            .service(resource("/label-mappings").get(labels::by_label))
            .service(resource("/add-node-labels").post(labels::add))
            .service(resource("/remove-node-labels").post(labels::remove))
            .service(resource("/replace-node-to-labels").post(labels::replace));
    });
}

fn application_id(text: &str) -> Result<ApplicationId, Failure> {
    rest::parse("application id", text)
}

/// Where the outcome of an accepted request can be read, at the address that the client used.
fn location(request: &HttpRequest, path: &str) -> (HeaderName, String) {
    let connection = request.connection_info();
    (LOCATION, format!("{}://{}{PREFIX}/{path}", connection.scheme(), connection.host()))
}
