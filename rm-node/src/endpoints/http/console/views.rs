//! Gathers what each page shows.

use std::collections::{BTreeMap, BTreeSet};

use actix_web::http::StatusCode;
use actix_web::http::header::ContentType;
use actix_web::web::{self, Data, Path, Query};
use actix_web::{FromRequest, Handler, HttpRequest, HttpResponse, ResponseError};
use console::{
    ApplicationPage, ApplicationsPage, ContainerEvents, Frame, LogChoice, NodesPage, Overview, PAGE_ROWS,
    Problem, QueueFilter, QueuesPage, ReservationsPage, Search, Span, Status, View,
};
use model::calls::{GetApplicationReport, GetClusterMetrics, GetNodes, ListReservations};
use model::records::{ApplicationId, ContainerId, NodeId, QueueState, RefusalKind, wall_clock};
use model::text::shown;
use rest::Failure;
use schema::Format;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Console;
use crate::endpoints::http::caller::HttpCaller;
use crate::recent_history::sample;
use crate::service::{
    DescribeApplication, DescribeNode, GetContainerEvents, GetTotals, GetViewer, ListMembers, ListQueues,
    SearchApplications, Service,
};

/// The number of rows in a list that is only part of a page.
const FEW_ROWS: usize = 6;

/// What a page shows, or why it cannot be shown.
type Page<V> = Result<V, Failure>;

/// Makes a route's handler from a function that gathers what a page shows.
pub(super) fn page<Inputs: FromRequest + 'static, V: View + Send + 'static>(
    gather: impl Handler<Inputs, Output = Page<V>>,
) -> impl Handler<(HttpRequest,), Output = HttpResponse> {
    move |request| show(request, gather.clone())
}

/// Renders what `gather` gives, or why it gave nothing.
async fn show<Inputs: FromRequest, V: View + Send + 'static>(
    request: HttpRequest,
    gather: impl Handler<Inputs, Output = Page<V>>,
) -> HttpResponse {
    let service = request.app_data::<Data<Service>>().expect("the server is given the service");
    let mut viewer = None;
    let outcome = async {
        let caller = HttpCaller::of(&request).await?;
        viewer = Some(caller.call(GetViewer {}).await?);
        let inputs = Inputs::extract(&request).await.map_err(|error| Failure::bad_request(error.into()))?;
        gather.call(inputs).await
    };
    let outcome = match outcome.await {
        Err(failure) if failure.is_unauthenticated() => {
            return rest::api::error(failure.status_code(), &failure.to_string());
        }
        outcome => outcome,
    };
    let status = outcome.as_ref().map_or_else(Failure::status_code, |_| StatusCode::OK);
    let manager = service.settings.own.id.clone();
    let now = wall_clock();
    let frame = Frame { address: address(&request), now, manager, viewer };
    let render = move || match outcome {
        Ok(view) => console::render(&view, &frame),
        Err(failure) => {
            console::render(&Problem { status: status.as_u16(), message: failure.to_string() }, &frame)
        }
    };
    match web::block(render).await {
        Ok(Ok(html)) => HttpResponse::build(status).content_type(ContentType::html()).body(html),
        Ok(Err(error)) => {
            let text = format!("This page cannot be drawn: {error:#}.");
            rest::api::error(StatusCode::INTERNAL_SERVER_ERROR, &text)
        }
        Err(stopping) => stopping.error_response(),
    }
}

/// The page's address as the browser shows it.
fn address(request: &HttpRequest) -> String {
    format!("{}?{}", request.path().replacen("console", "cluster", 1), request.query_string())
}

fn parameters<T: DeserializeOwned>(request: &HttpRequest) -> Result<T, Failure> {
    let query = request.query_string();
    Query::from_query(query).map(Query::into_inner).map_err(|error| {
        // Every parameter is optional, so each can be tried alone.
        let faulty = query.split('&').find(|pair| Query::<T>::from_query(pair).is_err()).unwrap_or(query);
        let cause = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
        Failure::bad_request(format!("Change or remove `{}`: {cause}.", shown(faulty)))
    })
}

fn waiting_in(queue: &str) -> SearchApplications {
    let search = Search { status: Some(Status::Waiting), queue: queue.to_owned(), ..Search::default() };
    SearchApplications { search, rows: FEW_ROWS }
}

#[derive(Deserialize)]
struct Period {
    span: Option<Span>,
}

pub(super) async fn overview(
    caller: HttpCaller,
    request: HttpRequest,
    console: Data<Console>,
    service: Data<Service>,
) -> Page<Overview> {
    let span = parameters::<Period>(&request)?.span.unwrap_or(Span::Quarter);
    let present = sample(&caller.call(GetTotals {}).await?);
    let mut samples = console.samples.between(present.at - span.ms(), present.at);
    samples.push(present);
    Ok(Overview {
        span,
        samples,
        nodes: caller.call(GetClusterMetrics {}).await?,
        members: caller.call(ListMembers {}).await?,
        is_upgrade_pending: service.applied().format < Format::NEWEST,
        waiting: caller.call(waiting_in("")).await?,
        latest: caller.call(SearchApplications { search: Search::default(), rows: FEW_ROWS }).await?,
    })
}

pub(super) async fn applications(caller: HttpCaller, request: HttpRequest) -> Page<ApplicationsPage> {
    let search: Search = parameters(&request)?;
    let found = caller.call(SearchApplications { search: search.clone(), rows: PAGE_ROWS }).await?;
    Ok(ApplicationsPage { search, found })
}

#[derive(Deserialize)]
struct ApplicationQuery {
    container: Option<ContainerId>,
    node: Option<NodeId>,
    #[serde(default)]
    page: usize,
}

pub(super) async fn application(
    caller: HttpCaller,
    request: HttpRequest,
    id: Path<String>,
    service: Data<Service>,
) -> Page<ApplicationPage> {
    let id: ApplicationId = id.parse().map_err(Failure::bad_request)?;
    let ApplicationQuery { container, node, page } = parameters(&request)?;
    let application = caller.call(DescribeApplication { id }).await.map_err(|refusal| match refusal.kind {
            RefusalKind::ApplicationNotFound => Failure::not_found(format!(
                "This cluster has no application {id}. Either it was never submitted here, or it ended so long \
                 ago that it has been forgotten."
            )),
            _ => refusal.into(),
        })?;
    let mut names = BTreeMap::new();
    let holders = BTreeSet::from_iter(application.listed.waits.iter().flat_map(|wait| &wait.holders));
    for &id in holders.into_iter().take(FEW_ROWS) {
        names.extend(caller.call(GetApplicationReport { id }).await.map(|report| (id, report.name)));
    }
    let mut leaves = Vec::new();
    if application.may_modify && !application.listed.report.state.has_ended() {
        let queues = caller.call(ListQueues {}).await?.queues.into_iter();
        let open = queues.filter(|queue| queue.is_leaf && queue.info.state == QueueState::Running);
        leaves.extend(open.map(|queue| queue.info.path));
    }
    let log = container.filter(|container| container.application() == id).zip(node);
    let log = log.map(|(container, node)| LogChoice { container, node });
    let events = match caller.call(GetContainerEvents { id }).await {
        // The leader may run a release that keeps no history.
        Err(_) if service.applied().format == Format::FIRST => ContainerEvents::default(),
        events => events?,
    };
    Ok(ApplicationPage { application, events, names, leaves, log, page })
}

pub(super) async fn queues(caller: HttpCaller, request: HttpRequest) -> Page<QueuesPage> {
    let filter: QueueFilter = parameters(&request)?;
    let all = caller.call(ListQueues {}).await?;
    let waiting = caller.call(waiting_in(&filter.queue)).await?;
    Ok(QueuesPage { filter, queues: all.queues, sizes: all.cluster_size, waiting })
}

pub(super) async fn nodes(caller: HttpCaller, request: HttpRequest) -> Page<NodesPage> {
    let filter = parameters(&request)?;
    Ok(NodesPage { filter, nodes: caller.call(GetNodes { states: BTreeSet::new() }).await? })
}

pub(super) async fn node(caller: HttpCaller, id: Path<String>) -> Page<console::Node> {
    let node = caller.call(DescribeNode { id: id.parse().map_err(Failure::bad_request)? }).await?;
    node.ok_or_else(|| {
        Failure::not_found(format!("No node {} has registered with this cluster.", shown(&id)))
    })
}

pub(super) async fn reservations(caller: HttpCaller, request: HttpRequest) -> Page<ReservationsPage> {
    let all = ListReservations { queue: None, id: None, start: -1, end: -1, with_allotments: true };
    Ok(ReservationsPage {
        span: parameters::<Period>(&request)?.span,
        reservations: caller.call(all).await?,
        queues: caller.call(ListQueues {}).await?.queues,
    })
}

pub(super) async fn unknown(request: HttpRequest) -> Page<Problem> {
    let text = format!("The console has no route to {}.", shown(address(&request).trim_end_matches('?')));
    Err(Failure::not_found(text))
}
