//! Files that nodes fetch from a real HDFS and a real S3 server.

mod hdfs;
mod s3;
mod versions;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use am_client::Launch;
use hadoop::rpc::Identity;
use hadoop::token::{Credentials, TokenText};
use job::Spec;
use model::calls::{GetNewApplication, SubmitApplication};
use model::records::{LocalResource, LocalResourceKind, Token, Visibility};

use crate::harness::{Builder, Cluster, HEDDLE, Outcome, assert_contains, block_on};

/// A secure cluster and one of its users. If the tests run as root, the user's fetchers have another uid than the agent.
struct Site {
    cluster: Cluster,
    user: String,
    token_file: String,
}

impl Site {
    fn start(builder: Builder) -> Self {
        let cluster = builder.secure().start();
        fs::set_permissions(cluster.path(""), Permissions::from_mode(0o755)).unwrap();
        let user = if rustix::process::geteuid().is_root() { "nobody".to_owned() } else { cluster.user() };
        let token_file = cluster.path("user.token");
        cluster.heddle(&["token", "create", "--user", &user, "--out", &token_file]).succeeded();
        Self { cluster, user, token_file }
    }

    /// Writes `tree`, which has a large, a small and an empty file, and the archive `tree.tgz`.
    fn write_tree(&self) {
        let mut random = fastrand::Rng::with_seed(1);
        self.cluster.write("tree/large", Vec::from_iter((0..3_000_000).map(|_| random.u8(..))));
        self.cluster.write("tree/inner/small", "small");
        self.cluster.write("tree/empty", "");
        let script = "chmod -R a+rX tree && tar -czf tree.tgz -C tree .";
        Outcome::of(self.cluster.program("sh").args(["-c", script])).succeeded();
    }

    /// A shell command that succeeds if `name` in the work folder is the same as `original` in the sandbox.
    fn same(&self, name: &str, original: &str) -> String {
        format!("diff -r {name} {}", self.cluster.path(original))
    }

    /// `heddle run --shared-file URL` as the user.
    fn run_shared(&self, url: &str, script: &str) -> Outcome {
        let mut command = self.cluster.program(HEDDLE);
        command.args(["run", "--shared-file", url, "--", "sh", "-c", script]);
        Outcome::of(command.env("HADOOP_TOKEN_FILE_LOCATION", &self.token_file))
    }

    /// Submits a job of the user's, whose task gets `resource` under the name `got`.
    fn submit(&self, resource: LocalResource, tokens: &Credentials, script: &str) -> String {
        let mut spec = Spec::new(Launch::exact(["sh", "-c", script]));
        spec.add_resource("got", resource).unwrap();
        spec.set_tokens(tokens);
        let client =
            self.cluster.client(Identity::Token(Token::read_file(Path::new(&self.token_file)).unwrap()));
        let id = block_on(client.call(&GetNewApplication {})).unwrap().id;
        block_on(client.call(&SubmitApplication { submission: spec.submission(id, "reader").unwrap() }))
            .unwrap();
        id.to_string()
    }

    #[track_caller]
    fn assert_succeeds(&self, id: &str) {
        let code = self.cluster.heddle(&["app", "wait", id]).code;
        assert_eq!(code, 0, "{}", self.cluster.application(id)["diagnostics"]);
    }

    #[track_caller]
    fn assert_fetched(&self, resource: LocalResource, original: &str) {
        self.assert_succeeds(&self.submit(resource, &Credentials::default(), &self.same("got", original)));
    }

    #[track_caller]
    fn assert_refused(&self, resource: LocalResource, phrases: &[&str]) {
        let path = resource.url.path.clone();
        let id = self.submit(resource, &Credentials::default(), "true");
        self.cluster.heddle(&["app", "wait", &id]).failed();
        let application = self.cluster.application(&id);
        assert_contains(application["diagnostics"].as_str().unwrap(), &[&[&*path], phrases].concat());
    }
}

fn resource(url: &str, modified: i64) -> LocalResource {
    LocalResource {
        url: remote::parse_url(url).unwrap(),
        kind: LocalResourceKind::Archive,
        visibility: Visibility::Application,
        size: 0,
        modified,
        pattern: None,
    }
}

fn public(resource: LocalResource) -> LocalResource {
    LocalResource { visibility: Visibility::Public, ..resource }
}
