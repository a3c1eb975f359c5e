//! The web console's endpoint. The `console` crate renders the pages, from service calls that are made in the caller's
//! name. The routes here are only for the console's own script, and are not a public API.

mod actions;
mod logs;
mod shell;
mod views;

use std::sync::Arc;

use actix_web::web::{self, ServiceConfig};
pub(super) use shell::{intercept, is_from_a_console, needs_a_session};

use self::views::page;
use crate::recent_history::Samples;
use crate::settings::Settings;

pub(in crate::endpoints) struct Console {
    samples: Arc<Samples>,
    relay: logs::Relay,
}

impl Console {
    pub(in crate::endpoints) fn new(settings: &Settings, samples: Arc<Samples>) -> Self {
        Self { samples, relay: logs::Relay::new(settings) }
    }
}

pub(super) fn routes(config: &mut ServiceConfig) {
    config.service(
        web::scope("/console")
            .route("", web::get().to(page(views::overview)))
            .route("/apps", web::get().to(page(views::applications)))
            .route("/app/{id}", web::get().to(page(views::application)))
            .route("/app/{id}/kill", web::post().to(actions::kill))
            .route("/app/{id}/move", web::post().to(actions::move_to_queue))
            .route("/app/{id}/priority", web::post().to(actions::prioritise))
            .route("/log/{id}", web::get().to(logs::piece))
            .route("/queues", web::get().to(page(views::queues)))
            .route("/nodes", web::get().to(page(views::nodes)))
            .route("/node/{id}", web::get().to(page(views::node)))
            .route("/node/{id}/drain", web::post().to(actions::drain))
            .route("/node/{id}/resume", web::post().to(actions::resume))
            .route("/sign-in", web::post().to(actions::sign_in))
            .route("/sign-out", web::post().to(actions::sign_out))
            .route("/reservations", web::get().to(page(views::reservations)))
            .default_service(web::to(page(views::unknown))),
    );
}
