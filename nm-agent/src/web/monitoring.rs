//! `/metrics`, `/health` and `/ready`.

use actix_web::HttpResponse;
use actix_web::web::{self, Data, ServiceConfig};
use model::link::Health;
use rest::monitoring::{health, readiness};
use tokio::sync::watch;

use crate::agent::{Agent, Standing};
use crate::metrics;

pub(super) fn routes(config: &mut ServiceConfig, standing: watch::Receiver<Standing>) {
    config
        .app_data(Data::new(standing))
        .configure(health)
        .route("/ready", web::get().to(ready))
        .route("/metrics", web::get().to(scrape));
}

async fn ready(agent: Data<Agent>, standing: Data<watch::Receiver<Standing>>) -> HttpResponse {
    let standing = standing.borrow().clone();
    readiness(match (standing, agent.health()) {
        (Standing::Connected, Health::Good | Health::Degraded(_)) => None,
        // The report is a script's own words, which are not for everyone.
        (Standing::Connected, _) => {
            Some("The node is unhealthy or full; `heddle node show` says why".to_owned())
        }
        (Standing::Searching, _) => {
            Some("The node is not connected to a leading resource manager".to_owned())
        }
        (Standing::Dismissed(_) | Standing::Leaving, _) => Some("The node is shutting down".to_owned()),
    })
}

async fn scrape(agent: Data<Agent>, standing: Data<watch::Receiver<Standing>>) -> HttpResponse {
    let is_connected = *standing.borrow() == Standing::Connected;
    metrics::scrape(&agent, is_connected).response()
}
