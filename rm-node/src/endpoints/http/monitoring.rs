//! `/metrics`, `/health` and `/ready`. Each RM answers for itself, with or without a leader.

use actix_web::HttpResponse;
use actix_web::web::{self, Data, ServiceConfig};
use rest::monitoring::{health, readiness};

use crate::metrics;
use crate::service::Service;

pub(super) fn routes(config: &mut ServiceConfig) {
    config.configure(health).route("/ready", web::get().to(ready)).route("/metrics", web::get().to(scrape));
}

/// A follower serves every call too, by way of its leader.
async fn ready(service: Data<Service>) -> HttpResponse {
    readiness(service.missing_leader())
}

async fn scrape(service: Data<Service>) -> HttpResponse {
    metrics::scrape(&service).await.response()
}
