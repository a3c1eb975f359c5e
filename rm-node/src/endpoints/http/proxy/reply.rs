//! The proxy's responses, and the headers that keep an application's pages apart from the console.

use std::convert::Infallible;

use actix_web::body::SizedStream;
use actix_web::http::StatusCode;
use actix_web::http::header::{self, ContentType, HeaderValue};
use actix_web::{HttpResponse, ResponseError};
use bytes::Bytes;
use futures_util::stream;
use model::records::ApplicationId;
use rest::Failure;

use super::fetch::Document;
use super::limiter::Permit;

/// Without `allow-same-origin`, a page has an origin of its own that equals no other.
const SANDBOX: &str = "sandbox allow-scripts allow-forms allow-modals allow-downloads allow-popups \
                       allow-popups-to-escape-sandbox; frame-ancestors 'none'";
const GET_TICKET_POLICY: &str =
    "default-src 'none'; script-src 'unsafe-inline'; connect-src 'self'; frame-ancestors 'none'";
const CHUNK_BYTES: usize = 64 << 10;

/// Every response passes through here.
pub(super) fn add_security_headers(response: &mut HttpResponse, has_ticket: bool) {
    let headers = response.headers_mut();
    if !headers.contains_key(header::CONTENT_SECURITY_POLICY) {
        headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(SANDBOX));
    }
    let always = [
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    let for_any_origin =
        [(header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"), (header::ACCESS_CONTROL_ALLOW_HEADERS, "*")];
    for (name, value) in always.into_iter().chain(for_any_origin.into_iter().filter(|_| has_ticket)) {
        headers.insert(name, HeaderValue::from_static(value));
    }
}

/// Streams a document. The permit is held until the client has read the body, which bounds the memory that bodies take.
pub(super) fn document(document: Document, permit: Permit) -> HttpResponse {
    let Document { status, content_type, disposition, body } = document;
    let mut response = HttpResponse::build(status);
    response.content_type(content_type.as_deref().unwrap_or("application/octet-stream"));
    if let Some(disposition) = disposition {
        response.insert_header((header::CONTENT_DISPOSITION, disposition));
    }
    let size = body.len() as u64;
    let chunks = stream::unfold((Bytes::from(body), permit), async |(mut body, permit)| {
        let chunk = body.split_to(body.len().min(CHUNK_BYTES));
        (!chunk.is_empty()).then_some((Ok::<_, Infallible>(chunk), (body, permit)))
    });
    response.body(SizedStream::new(size, chunks))
}

pub(super) fn redirect(path: &str) -> HttpResponse {
    HttpResponse::Found().insert_header((header::LOCATION, path)).finish()
}

pub(super) fn to_console(id: ApplicationId) -> HttpResponse {
    let path = format!("/cluster/app/{id}");
    let text = format!("{id} has no pages of its own to show now. See {path}\n");
    HttpResponse::Found()
        .insert_header((header::LOCATION, path))
        .content_type(ContentType::plaintext())
        .body(text)
}

/// The page that exchanges the console's token for a ticket. It is the proxy's only page with the console's origin, and
/// it is the same for every request.
pub(super) fn get_ticket_page() -> HttpResponse {
    HttpResponse::Ok()
        .insert_header((header::CONTENT_SECURITY_POLICY, GET_TICKET_POLICY))
        .content_type(ContentType::html())
        .body(include_str!("get-ticket.html"))
}

pub(super) fn refusal(failure: &Failure) -> HttpResponse {
    let mut response = HttpResponse::build(failure.status_code());
    match failure.status_code() {
        StatusCode::UNAUTHORIZED => {
            response.insert_header((header::WWW_AUTHENTICATE, "Bearer realm=\"Heddle\""))
        }
        StatusCode::METHOD_NOT_ALLOWED => response.insert_header((header::ALLOW, "GET")),
        _ => &mut response,
    };
    response.content_type(ContentType::plaintext()).body(format!("{failure}\n"))
}
