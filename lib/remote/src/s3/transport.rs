//! Sends the requests that `object_store` has signed, with the HTTP client that Heddle already has.

use async_trait::async_trait;
use futures_util::stream;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody,
    HttpService,
};
use ureq::http::{Request, Response};
use ureq::{Agent, Body};

use crate::error::Error;
use crate::web;

const MAX_ERROR_BYTES: u64 = 64 << 10;

/// Its calls block, which delays nothing: the runtime has no task but the one call.
#[derive(Clone, Debug)]
pub(super) struct Transport(pub(super) Agent);

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let sent = if body.is_empty() {
            self.0.run(Request::from_parts(head, ()))
        } else {
            self.0.run(Request::from_parts(head, &body[..]))
        };
        let response = sent.map_err(|error| wrap(error.into()))?;
        if !response.status().is_success() {
            return Err(wrap(refusal(response)));
        }
        Ok(response.map(|body| {
            let frames = web::chunks(body).map(|chunk| chunk.map(Frame::data).map_err(wrap));
            HttpResponseBody::new(StreamBody::new(stream::iter(frames)))
        }))
    }
}

fn wrap(error: Error) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, error)
}

/// Keeps only the code of S3's answer, because the rest may repeat the access key and the session token.
fn refusal(mut response: Response<Body>) -> Error {
    let status = response.status();
    let body = response.body_mut().with_config().limit(MAX_ERROR_BYTES).read_to_string().unwrap_or_default();
    let mut text = format!("S3 answered {status}");
    if let Some((code, _)) = body.split_once("<Code>").and_then(|(_, rest)| rest.split_once("</Code>")) {
        text += &format!(" ({code})");
    }
    let region = response.headers().get("x-amz-bucket-region").and_then(|value| value.to_str().ok());
    match (status.as_u16(), region) {
        (301 | 307 | 400, Some(region)) => {
            text += &format!("; the bucket is in {region}, so check this node's fs.s3a.endpoint.region");
        }
        (403, _) => text += "; check this node's keys and their right to the bucket",
        _ => {}
    }
    web::status_error(status, text)
}
