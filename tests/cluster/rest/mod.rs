//! YARN's REST API, on managers and on nodes.

mod applications;
mod bad_input;
mod cluster;
mod node;
mod python_client;
mod queues;

use serde_json::{Value, json};
use ureq::http::{HeaderMap, Request};

use crate::harness::{Cluster, PATIENCE, assert_contains, wait_for};

const JSON: &str = "application/json";
const XML: &str = "application/xml";

/// A client of the routes under one prefix.
#[derive(Clone)]
pub(crate) struct Web {
    base: String,
    accept: &'static str,
    user: Option<String>,
    cookie: String,
}

pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) text: String,
    headers: HeaderMap,
}

impl Web {
    pub(crate) fn at(base: String) -> Self {
        Self { base, accept: JSON, user: None, cookie: String::new() }
    }

    /// `/ws/v1/cluster` on a follower if there is one, since a call to it passes through the leader too.
    pub(crate) fn of(cluster: &Cluster) -> Self {
        let leader = cluster.leader();
        let manager =
            cluster.managers().into_iter().find(|manager| manager.id != leader.id).unwrap_or(leader);
        Self::at(format!("{}/ws/v1/cluster", manager.web()))
    }

    pub(crate) fn in_xml(&self) -> Self {
        Self { accept: XML, ..self.clone() }
    }

    /// `name` goes into the URL as it is.
    pub(crate) fn as_user(&self, name: &str) -> Self {
        Self { user: Some(name.to_owned()), ..self.clone() }
    }

    /// As Hadoop's Java clients do: the name goes into one OPTIONS request, and later requests carry a cookie.
    #[track_caller]
    pub(crate) fn signed_in(&self, name: &str) -> Self {
        let answer = self.as_user(name).send("OPTIONS", "/apps", "");
        answer.expect(200);
        Self { cookie: answer.header("Set-Cookie").split(';').next().unwrap().to_owned(), ..self.clone() }
    }

    #[track_caller]
    pub(crate) fn request(&self, method: &str, path: &str, content_type: &str, body: &str) -> Answer {
        let joint = if path.contains('?') { '&' } else { '?' };
        let user = self.user.as_ref().map(|name| format!("{joint}user.name={name}")).unwrap_or_default();
        let request = Request::builder().method(method).uri(format!("{}{path}{user}", self.base));
        let request = request.header("Accept", self.accept).header("Content-Type", content_type);
        let request = request.header("Cookie", &self.cookie);
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.timeout_global(Some(PATIENCE)).build().new_agent();
        let response = match method {
            "GET" | "DELETE" | "OPTIONS" => agent.run(request.body(()).unwrap()),
            _ => agent.run(request.body(body).unwrap()),
        };
        let (head, mut body) = response.unwrap().into_parts();
        Answer { status: head.status.as_u16(), text: body.read_to_string().unwrap(), headers: head.headers }
    }

    #[track_caller]
    pub(crate) fn fetch(&self, path: &str) -> Answer {
        self.send("GET", path, "")
    }

    /// The JSON of a request that must succeed.
    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Value {
        self.fetch(path).json(200)
    }

    /// The body is sent as XML if it starts like XML, and otherwise as JSON.
    #[track_caller]
    pub(crate) fn send(&self, method: &str, path: &str, body: impl ToString) -> Answer {
        let body = body.to_string();
        self.request(method, path, if body.starts_with('<') { XML } else { JSON }, &body)
    }

    #[track_caller]
    pub(crate) fn new_id(&self) -> String {
        self.send("POST", "/apps/new-application", "").json(200)["application-id"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// Submits an application whose master runs `command`. `fields` are added to the body.
    #[track_caller]
    pub(crate) fn submit(&self, command: &str, fields: Value) -> String {
        let id = self.new_id();
        let mut body = json!({
            "application-id": id,
            "max-app-attempts": 1,
            "resource": { "memory": 256, "vCores": 1 },
            "am-container-spec": { "commands": { "command": command } },
        });
        body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        self.send("POST", "/apps", body).expect(202);
        id
    }

    /// Waits until the value at `pointer` in the JSON of `path` is `expected`, and gives the whole.
    #[track_caller]
    pub(crate) fn wait_for(&self, path: &str, pointer: &str, expected: impl Into<Value>) -> Value {
        let expected = expected.into();
        wait_for(&format!("{pointer} of {path} to be {expected}"), || {
            let whole: Value = serde_json::from_str(&self.fetch(path).text).unwrap();
            (whole.pointer(pointer) == Some(&expected)).then_some(whole)
        })
    }
}

impl Answer {
    #[track_caller]
    pub(crate) fn expect(&self, status: u16) -> &str {
        assert_eq!(self.status, status, "{}", self.text);
        &self.text
    }

    #[track_caller]
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    #[track_caller]
    pub(crate) fn json(&self, status: u16) -> Value {
        let text = self.expect(status);
        assert_contains(self.header("Content-Type"), &[JSON]);
        serde_json::from_str(text).unwrap()
    }

    /// The text of each element at a path such as `apps/app/id`, which starts at the root.
    #[track_caller]
    pub(crate) fn xml(&self, path: &str) -> Vec<String> {
        assert_contains(self.header("Content-Type"), &[XML]);
        let document = roxmltree::Document::parse(&self.text).unwrap();
        let mut found = vec![document.root()];
        for name in path.split('/') {
            found = found
                .iter()
                .flat_map(|node| node.children())
                .filter(|node| node.has_tag_name(name))
                .collect();
        }
        found.iter().map(|node| node.text().unwrap_or_default().to_owned()).collect()
    }

    /// It must be a `RemoteException` with this status, whose message has `phrase`.
    #[track_caller]
    pub(crate) fn refused(&self, status: u16, phrase: &str) {
        let error = &self.json(status)["RemoteException"];
        let exception = match status {
            400 => "BadRequestException",
            403 => "ForbiddenException",
            404 => "NotFoundException",
            503 => "StandbyException",
            _ => "WebApplicationException",
        };
        assert_eq!(error["exception"], exception);
        assert_contains(error["javaClassName"].as_str().unwrap(), &[&format!(".{exception}")]);
        assert_contains(error["message"].as_str().unwrap(), &[phrase]);
    }
}

/// `actual` must have every field of `expected`, and may have more. Lists are compared item by item.
#[track_caller]
pub(crate) fn assert_has(actual: &Value, expected: Value) {
    fn has(actual: &Value, expected: &Value) -> bool {
        match (actual, expected) {
            (Value::Object(_), Value::Object(fields)) => {
                fields.iter().all(|(name, part)| has(&actual[name], part))
            }
            (Value::Array(items), Value::Array(parts)) => {
                items.len() == parts.len() && items.iter().zip(parts).all(|(item, part)| has(item, part))
            }
            _ => actual == expected,
        }
    }
    assert!(has(actual, &expected), "expected {expected:#}\nin {actual:#}");
}

/// Two queues, `default` with a quarter and `etl` with the rest, on a node of 4 GiB.
fn two_queues() -> crate::harness::Builder {
    let keys = [("root.queues", "default,etl"), ("root.default.capacity", "25"), ("root.etl.capacity", "75")];
    Cluster::builder().node_size(4096, 8).queues(&keys)
}
