//! The agent's web server.

mod browsers;
mod log_files;
mod log_stream;
mod monitoring;
mod results;
mod viewer;
mod ws;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;

use actix_web::dev::Server;
use actix_web::middleware::{NormalizePath, from_fn};
use actix_web::{App, web};
use model::calls::NodeStatus;
use model::records::{NodeId, Timestamp};
use schema::Version;

use crate::disks::Disks;
use crate::logs::LogStore;
use crate::mailbox::AgentHandle;
use crate::settings::WebSettings;

/// What every route may use.
pub(crate) struct WebState {
    pub(crate) id: NodeId,
    /// The `host:port` by which others know the web port.
    pub(crate) address: Arc<str>,
    pub(crate) started: Timestamp,
    pub(crate) settings: WebSettings,
    pub(crate) agent: AgentHandle,
    pub(crate) logs: Arc<LogStore>,
    pub(crate) disks: Arc<Disks>,
    pub(crate) unavailable_services: usize,
}

pub(crate) fn serve(state: WebState, listener: TcpListener) -> io::Result<Server> {
    let port = state.settings.port.clone();
    let state = web::Data::new(state);
    let app = move || {
        App::new()
            .wrap(from_fn(viewer::require_token))
            .wrap(from_fn(browsers::redirect))
            .wrap(NormalizePath::trim())
            .app_data(state.clone())
            .configure(ws::routes)
            .configure(monitoring::routes)
            .service(api())
    };
    rest::serve(listener, &port, app)
}

impl rest::api::Input for viewer::Viewer {
    fn describe(operation: &mut rest::api::Description) {
        operation.needs_a_caller();
    }
}

fn api() -> actix_web::Scope {
    let mut api = rest::Api::new("Heddle node agent");
    let summary = "Stream an application's logs on this node, in the frames that `heddle app logs` reads";
    api.get("/apps/{application}/logs", "streamLogs", summary, log_stream::get);
    let summary = "List or stream the results of a job's tasks on this node, in the frames that `heddle app fetch` reads";
    api.get("/apps/{application}/results", "streamResults", summary, results::get);
    api.get("/status", "getStatus", "Which program this agent runs", async |_: web::Data<WebState>| {
        let Version { release, newest_format } = Version::own();
        web::Json(NodeStatus { release, newest_format: newest_format.0 })
    });
    api.finish()
}
