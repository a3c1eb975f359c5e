//! Heddle's own routes, under `/api/v1`.
//!
//! One call both mounts a route and describes it in OpenAPI, from the types that its handler takes and
//! gives. So the description at `/api/v1/openapi.json` can neither lack a route nor differ from it.

use actix_web::error::{InternalError, JsonPayloadError};
use actix_web::http::header::ContentType;
use actix_web::http::{Method, StatusCode};
use actix_web::web::{self, Bytes, Data, Json, JsonConfig, Path, Payload, Query};
use actix_web::{FromRequest, Handler, HttpRequest, HttpResponse, Responder, ResponseError, Route, Scope};
use config::MAX_FILE_BYTES;
use model::calls::ApiError;
use model::records::{ErrorCode, Refusal};
use utoipa::openapi::path::{Operation, ParameterBuilder, ParameterIn};
use utoipa::openapi::request_body::RequestBodyBuilder;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{
    Components, Content, HttpMethod, Info, OpenApi, Paths, Ref, RefOr, Required, ResponseBuilder, Schema,
};
use utoipa::{IntoParams, PartialSchema, ToSchema};

const PREFIX: &str = "/api/v1";
const JSON: &str = "application/json";
const BYTES: &str = "application/octet-stream";
const TOKEN: &str = "token";

pub struct Api {
    title: &'static str,
    routes: Vec<(&'static str, Route)>,
    paths: Paths,
    components: Components,
}

macro_rules! methods {
    ($($function:ident: $method:ident, $described:ident;)+) => {$(
        /// `name` is the operation's id, which generated clients keep as a function's name.
        pub fn $function<F, Inputs>(&mut self, path: &'static str, name: &str, summary: &str, handler: F)
        where
            F: Handler<Inputs, Output: Responder + Output + 'static>,
            Inputs: FromRequest + Input + 'static,
        {
            let mut operation = Description::new(path, name, summary);
            Inputs::describe(&mut operation);
            <F::Output as Output>::describe(&mut operation);
            self.add(path, HttpMethod::$described, operation, web::method(Method::$method).to(handler));
        }
    )+};
}

impl Api {
    pub fn new(title: &'static str) -> Self {
        let mut components = Components::new();
        components.add_security_scheme(TOKEN, SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
        Self { title, routes: Vec::new(), paths: Paths::new(), components }
    }

    methods! {
        get: GET, Get;
        post: POST, Post;
        put: PUT, Put;
        delete: DELETE, Delete;
    }

    fn add(&mut self, path: &'static str, method: HttpMethod, described: Description, route: Route) {
        self.components.schemas.extend(described.schemas);
        self.paths.add_path_operation(format!("{PREFIX}{path}"), vec![method], described.operation);
        self.routes.push((path, route));
    }

    /// The routes and their description. Nothing else can be served under the prefix.
    pub fn finish(self) -> Scope {
        let mut document = OpenApi::new(Info::new(self.title, env!("CARGO_PKG_VERSION")), self.paths);
        document.components = Some(self.components);
        let document =
            Bytes::from(document.to_pretty_json().expect("the description has only text for keys"));
        let describe = move || {
            std::future::ready(HttpResponse::Ok().content_type(ContentType::json()).body(document.clone()))
        };
        let bodies =
            JsonConfig::default().limit(2 * MAX_FILE_BYTES).error_handler(|cause, _| refuse_body(cause));
        let scope = web::scope(PREFIX)
            .app_data(bodies)
            .app_data(web::PathConfig::default().error_handler(|cause, _| refuse(cause)))
            .app_data(web::QueryConfig::default().error_handler(|cause, _| refuse(cause)))
            .route("/openapi.json", web::get().to(describe))
            .default_service(web::to(async || {
                error(StatusCode::NOT_FOUND, "no such route, or not with this method")
            }));
        self.routes.into_iter().fold(scope, |scope, (path, route)| scope.route(path, route))
    }
}

/// The one shape of an error under `/api/v1`.
pub fn error(status: StatusCode, text: &str) -> HttpResponse {
    refusal(status, &Refusal::general(text))
}

/// Like [`error`], with the refusal's code.
pub fn refusal(status: StatusCode, refusal: &Refusal) -> HttpResponse {
    HttpResponse::build(status).json(ApiError { error: refusal.message.clone(), code: refusal.code })
}

fn refuse(cause: impl ResponseError + 'static) -> actix_web::Error {
    let response = error(cause.status_code(), &cause.to_string());
    InternalError::from_response(cause, response).into()
}

fn refuse_body(cause: JsonPayloadError) -> actix_web::Error {
    if !matches!(cause, JsonPayloadError::ContentType) {
        return refuse(cause);
    }
    let response =
        error(cause.status_code(), "Send the body as JSON, with the header `Content-Type: application/json`");
    InternalError::from_response(cause, response).into()
}

/// One operation, and the named schemas that it refers to.
pub struct Description {
    operation: Operation,
    schemas: Vec<(String, RefOr<Schema>)>,
}

impl Description {
    fn new(path: &str, name: &str, summary: &str) -> Self {
        let mut operation = Operation::new();
        operation.operation_id = Some(name.to_owned());
        operation.summary = Some(summary.to_owned());
        let mut description = Self {
            operation,
            schemas: vec![
                (ApiError::name().into(), ApiError::schema()),
                (ErrorCode::name().into(), ErrorCode::schema()),
            ],
        };
        for name in path.split('/').filter_map(|step| step.strip_prefix('{')?.strip_suffix('}')) {
            let parameter = ParameterBuilder::new().name(name).parameter_in(ParameterIn::Path);
            let parameter = parameter.required(Required::True).schema(Some(String::schema())).build();
            description.operation.parameters.get_or_insert_default().push(RefOr::T(parameter));
        }
        let refusal = Content::new(Some(Ref::from_schema_name(ApiError::name())));
        description.gives("default", "The request was refused, or no leader could serve it", JSON, refusal);
        description
    }

    /// Marks the route as needing a caller. A secure cluster requires a bearer token, and other
    /// clusters trust the name that the caller gives.
    pub fn needs_a_caller(&mut self) {
        let with_token = SecurityRequirement::new(TOKEN, Vec::<String>::new());
        self.operation.security = Some(vec![with_token, SecurityRequirement::default()]);
    }

    fn json<T: ToSchema>(&mut self) -> Content {
        T::schemas(&mut self.schemas);
        Content::new(Some(T::schema()))
    }

    fn takes(&mut self, media_type: &str, content: Content) {
        let body = RequestBodyBuilder::new().required(Some(Required::True)).content(media_type, content);
        self.operation.request_body = Some(RefOr::T(body.build()));
    }

    fn gives(&mut self, status: &str, meaning: &str, media_type: &str, content: Content) {
        let response = ResponseBuilder::new().description(meaning).content(media_type, content);
        self.operation.responses.responses.insert(status.to_owned(), response.into());
    }
}

/// A handler's argument. The default adds nothing to the description, which suits arguments that a
/// caller does not see or that are in the path.
pub trait Input {
    fn describe(_: &mut Description) {}
}

impl Input for HttpRequest {}
impl<T: ?Sized> Input for Data<T> {}
impl<T> Input for Path<T> {}

impl<T: IntoParams> Input for Query<T> {
    fn describe(description: &mut Description) {
        let parameters = T::into_params(|| Some(ParameterIn::Query)).into_iter().map(RefOr::T);
        description.operation.parameters.get_or_insert_default().extend(parameters);
    }
}

impl<T: ToSchema> Input for Json<T> {
    fn describe(description: &mut Description) {
        let content = description.json::<T>();
        description.takes(JSON, content);
    }
}

impl Input for Payload {
    fn describe(description: &mut Description) {
        description.takes(BYTES, Content::default());
    }
}

macro_rules! inputs {
    ($(($($input:ident),+))+) => {$(
        impl<$($input: Input),+> Input for ($($input,)+) {
            fn describe(description: &mut Description) {
                $($input::describe(description);)+
            }
        }
    )+};
}

inputs!((A)(A, B)(A, B, C)(A, B, C, D)(A, B, C, D, E));

/// A handler's result.
pub trait Output {
    fn describe(description: &mut Description);
}

impl<T: ToSchema> Output for Json<T> {
    fn describe(description: &mut Description) {
        let content = description.json::<T>();
        description.gives("200", "Done", JSON, content);
    }
}

/// Use this only for raw bytes. Return JSON as [`Json`], so that it is described.
impl Output for HttpResponse {
    fn describe(description: &mut Description) {
        description.gives("200", "Done", "*/*", Content::default());
    }
}

impl<T: Output, E> Output for Result<T, E> {
    fn describe(description: &mut Description) {
        T::describe(description);
    }
}
