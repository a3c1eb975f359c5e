//! Fetches the tickets that nodes are shown in place of the user's token.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use model::calls::LogTicket;
use ureq::Body;
use ureq::http::{Response, StatusCode};

use super::http::Target;

/// How long a ticket is reused. A ticket is valid for much longer.
const REUSE_TIME: Duration = Duration::from_secs(60);
const TIMEOUT: Duration = Duration::from_secs(4);

/// The tickets for one application's logs, which all its nodes share.
pub(super) struct LogTickets(Mutex<State>);

struct State {
    /// The ticket route of each manager. A manager that does not answer moves to the back.
    managers: VecDeque<Target>,
    latest: Option<(Instant, Option<String>)>,
}

pub(super) enum Answer {
    /// `None` if the managers issue no tickets, which is the case until an upgrade from release 0.1 is finished.
    Ticket(Option<String>),
    Refused(Box<Response<Body>>),
}

impl LogTickets {
    pub(super) fn new(managers: VecDeque<Target>) -> Self {
        Self(Mutex::new(State { managers, latest: None }))
    }

    /// Blocks while it asks the managers.
    pub(super) fn get(&self) -> Result<Answer, ureq::Error> {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, ticket)) = state.latest.as_ref().filter(|(since, _)| since.elapsed() < REUSE_TIME) {
            return Ok(Answer::Ticket(ticket.clone()));
        }
        let mut faults = Vec::new();
        for _ in 0..state.managers.len() {
            match ask(&state.managers[0]) {
                Ok(Answer::Ticket(ticket)) => {
                    state.latest = Some((Instant::now(), ticket.clone()));
                    return Ok(Answer::Ticket(ticket));
                }
                Ok(refused) => return Ok(refused),
                Err(fault) => faults.push(fault.to_string()),
            }
            state.managers.rotate_left(1);
        }
        let text = format!("no resource manager gives a ticket for the logs: {}", faults.join("; "));
        Err(std::io::Error::other(text).into())
    }
}

fn ask(manager: &Target) -> Result<Answer, ureq::Error> {
    let mut response = manager.open("POST", Some(Vec::new()), Some(TIMEOUT))?;
    match response.status() {
        StatusCode::OK => {
            let reply = serde_json::from_slice::<LogTicket>(&response.body_mut().read_to_vec()?);
            Ok(Answer::Ticket(reply.map_err(std::io::Error::other)?.ticket))
        }
        StatusCode::NOT_FOUND => Ok(Answer::Ticket(None)),
        status if status.is_server_error() => Err(ureq::Error::StatusCode(status.as_u16())),
        _ => Ok(Answer::Refused(Box::new(response))),
    }
}
