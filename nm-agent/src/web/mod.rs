//! The agent's web server.

mod log_stream;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;

use actix_web::dev::Server;
use actix_web::{App, HttpServer, web};

use crate::agent::Agent;

const MAX_CONNECTIONS: usize = 4096;
const MAX_READING_THREADS: usize = 16;

pub(crate) fn serve(agent: Arc<Agent>, listener: TcpListener) -> io::Result<Server> {
    let agent = web::Data::from(agent);
    let app = move || {
        App::new()
            .app_data(agent.clone())
            .route("/api/v1/apps/{application}/logs", web::get().to(log_stream::get))
    };
    let server = HttpServer::new(app).workers(1).worker_max_blocking_threads(MAX_READING_THREADS);
    Ok(server.max_connections(MAX_CONNECTIONS).tcp_nodelay(true).disable_signals().listen(listener)?.run())
}
