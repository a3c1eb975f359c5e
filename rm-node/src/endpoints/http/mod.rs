//! The web port.

mod aggregated_logs;
mod api;
mod backup;
mod caller;
mod certificates;
mod console;
mod history;
mod job_request;
mod jobs;
mod operations;
mod pipelines;
mod proxy;
mod replies;
mod tokens;
mod ws;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;

use actix_web::App;
use actix_web::middleware::{NormalizePath, from_fn};
use actix_web::web::Data;

pub(super) use self::console::Console;
use crate::service::Service;
use crate::settings::AccessRules;

pub(super) fn serve(
    listener: TcpListener,
    service: Arc<Service>,
    console: Console,
) -> io::Result<impl Future<Output = ()> + Send> {
    let spnego =
        service.settings.spnego.clone().map(|it| it.asking_for_no_ticket_on(console::needs_a_session));
    let port = service.settings.web_port.clone().with_spnego(spnego);
    let port =
        port.with_cross_origin(|request| proxy::has_ticket(request) || console::is_from_a_console(request));
    let console = Data::new(console);
    let limiter = Data::new(proxy::Limiter::default());
    let service = Data::from(service);
    let own = Data::new(AccessRules::own_caller());
    let routes = move || {
        App::new()
            .wrap(from_fn(caller::require_token))
            .wrap(from_fn(console::intercept))
            .wrap(NormalizePath::trim())
            .wrap(from_fn(proxy::intercept))
            .app_data(limiter.clone())
            .app_data(console.clone())
            .app_data(service.clone())
            .app_data(own.clone())
            .configure(api::routes)
            .configure(console::routes)
            .configure(ws::routes)
    };
    let server = rest::serve(listener, &port, routes)?;
    Ok(async move {
        if let Err(error) = server.await {
            tracing::error!("the web server stopped: {error}");
        }
    })
}
