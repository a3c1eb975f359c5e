//! The agent's web server.

mod log_files;
mod log_stream;
mod viewer;
mod ws;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;

use actix_web::dev::Server;
use actix_web::middleware::NormalizePath;
use actix_web::{App, HttpServer, web};
use protocol::records::wall_clock;

use crate::agent::Agent;

const MAX_CONNECTIONS: usize = 4096;
const MAX_READING_THREADS: usize = 16;

/// `address` is the `host:port` by which others know the listener.
pub(crate) fn serve(agent: Arc<Agent>, listener: TcpListener, address: Arc<str>) -> io::Result<Server> {
    let agent = web::Data::from(agent);
    let facts = web::Data::new(ws::Server { address: address.clone(), started: wall_clock() });
    let app = move || {
        App::new()
            .wrap(NormalizePath::trim())
            .app_data(agent.clone())
            .app_data(facts.clone())
            .configure(|config| rest::refuse_foreign_pages(config, address.clone()))
            .configure(ws::routes)
            .route("/api/v1/apps/{application}/logs", web::get().to(log_stream::get))
    };
    let server = HttpServer::new(app).workers(1).worker_max_blocking_threads(MAX_READING_THREADS);
    Ok(server.max_connections(MAX_CONNECTIONS).tcp_nodelay(true).disable_signals().listen(listener)?.run())
}
