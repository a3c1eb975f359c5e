//! The agent's web server.

mod browsers;
mod log_files;
mod log_stream;
mod monitoring;
mod viewer;
mod ws;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;

use actix_web::dev::Server;
use actix_web::middleware::{NormalizePath, from_fn};
use actix_web::{App, web};
use model::calls::NodeStatus;
use model::records::wall_clock;
use schema::Version;
use tokio::sync::watch;

use crate::agent::{Agent, Standing};

/// `address` is the `host:port` by which others know the listener.
pub(crate) fn serve(
    agent: Arc<Agent>,
    standing: watch::Receiver<Standing>,
    listener: TcpListener,
    address: Arc<str>,
) -> io::Result<Server> {
    let port = agent.settings.web_port.clone();
    let agent = web::Data::from(agent);
    let facts = web::Data::new(ws::Server { address, started: wall_clock() });
    let app = move || {
        App::new()
            .wrap(from_fn(viewer::demand_token))
            .wrap(from_fn(browsers::redirect))
            .wrap(NormalizePath::trim())
            .app_data(agent.clone())
            .app_data(facts.clone())
            .configure(ws::routes)
            .configure(|config| monitoring::routes(config, standing.clone()))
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
    api.get("/status", "getStatus", "Which program this agent runs", async |_: web::Data<Agent>| {
        let Version { release, newest_format } = Version::own();
        web::Json(NodeStatus { release, newest_format: newest_format.0 })
    });
    api.finish()
}
