//! Applications' delegation tokens, with a real KDC and an HDFS that demands Kerberos.

mod faults;
mod frameworks;
mod submissions;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Duration;

use am_client::Launch;
use config::Configuration;
use hadoop::rpc::Client;
use hadoop::token::{Credentials, TokenText};
use job::Spec;
use model::calls::{GetNewApplication, SubmitApplication};
use model::delegation::HDFS_TOKEN_KIND;
use model::records::{Submission, Timestamp, Token, wall_clock};
use serde_json::Value;
use tokio::net::TcpSocket;

use crate::harness::{
    Builder, Cluster, Java, Kdc, Outcome, Peer, TokenTimes, assert_contains, block_on, wait_for, wait_until,
};

const TIMES: TokenTimes =
    TokenTimes { renew_interval: Duration::from_secs(6), max_age: Duration::from_secs(3600) };
const NAME_SERVICE: &str = "ha-hdfs:main";

/// A Kerberos site, and a user who has only run `kinit`. The default file system is a name service whose first
/// NameNode is dead. It has the file `/private`, which only the user may read.
struct Site {
    cluster: Cluster,
    hdfs: Peer,
    kdc: Kdc,
    user: String,
    times: TokenTimes,
    /// The user's tickets.
    cache: String,
    /// `HOST:PORT` of the NameNode's web server.
    web: String,
    /// It does not listen, so it refuses every connection.
    _dead_namenode: TcpSocket,
}

impl Site {
    fn start(builder: Builder, times: TokenTimes) -> Self {
        let user = if rustix::process::geteuid().is_root() {
            "nobody".to_owned()
        } else {
            config::account::own_name()
        };
        Self::start_as(user, builder, times)
    }

    fn start_as(user: String, builder: Builder, times: TokenTimes) -> Self {
        let kdc = Kdc::start();
        kdc.add_principal(&user, &user);
        let hdfs = kdc.start_hdfs(
            times,
            &["hadoop.proxyuser.rm.hosts=*", &format!("hadoop.proxyuser.rm.users={user}")],
        );
        let mut conf = Configuration::default();
        conf.load_file(&hdfs.path("conf/hdfs-site.xml")).unwrap();
        let web = conf.text("dfs.namenode.http-address").unwrap().unwrap().replace("127.0.0.1", "localhost");
        call_webhdfs(&kdc, &web, &kdc.kinit("alice"), "/?op=SETPERMISSION&permission=1777", &["-X", "PUT"]);
        let dead = TcpSocket::new_v4().unwrap();
        dead.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let cluster = builder
            .kerberos(&kdc)
            .set("fs.defaultFS", "hdfs://main")
            .set("dfs.nameservices", "main")
            .set("dfs.ha.namenodes.main", "first,second")
            .set("dfs.namenode.rpc-address.main.first", dead.local_addr().unwrap())
            .set("dfs.namenode.rpc-address.main.second", hdfs.url.strip_prefix("hdfs://").unwrap())
            .set("dfs.namenode.http-address.main.first", dead.local_addr().unwrap())
            .set("dfs.namenode.http-address.main.second", &web)
            .set(
                "dfs.client.failover.proxy.provider.main",
                "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider",
            )
            .set("dfs.namenode.kerberos.principal", format!("hdfs/localhost@{}", Kdc::REALM))
            .set("dfs.data.transfer.protection", "authentication")
            .set("hadoop.rpc.protection", "authentication")
            .set("yarn.nodemanager.principal", format!("nm/_HOST@{}", Kdc::REALM))
            .set("yarn.nodemanager.keytab", kdc.keytab("service"))
            .set("dfs.replication", 1)
            .set("yarn.log-aggregation-enable", true)
            .start();
        fs::set_permissions(cluster.path(""), Permissions::from_mode(0o1777)).unwrap();
        let site =
            Self { cache: kdc.kinit(&user), cluster, hdfs, kdc, user, times, web, _dead_namenode: dead };
        let file = site.cluster.write("private", "for the user alone\n");
        site.call_hdfs(&site.cache, "/private?op=CREATE&permission=600", &["--upload-file", &file]);
        site
    }

    /// Calls WebHDFS with the tickets in `cache`.
    #[track_caller]
    fn call_hdfs(&self, cache: &str, path_and_query: &str, options: &[&str]) -> String {
        call_webhdfs(&self.kdc, &self.web, cache, path_and_query, options)
    }

    /// A token of the user's for the name service.
    fn issue(&self, renewer: &str) -> Token {
        let answer = self.call_hdfs(&self.cache, &format!("/?op=GETDELEGATIONTOKEN&renewer={renewer}"), &[]);
        let answer: Value = serde_json::from_str(&answer).unwrap();
        let token = Token::from_text(answer["Token"]["urlString"].as_str().unwrap()).unwrap();
        Token { kind: HDFS_TOKEN_KIND.to_owned(), service: NAME_SERVICE.to_owned(), ..token }
    }

    fn cancel(&self, token: &Token) {
        self.call_hdfs(
            &self.cache,
            &format!("/?op=CANCELDELEGATIONTOKEN&token={}", token.to_text()),
            &["-X", "PUT"],
        );
    }

    /// What the NameNode answers a caller who has only this token.
    fn answer_to(&self, token: &Token) -> String {
        self.call_hdfs("MEMORY:", &format!("/private?op=GETFILESTATUS&delegation={}", token.to_text()), &[])
    }

    fn is_cancelled(&self, token: &Token) -> bool {
        self.answer_to(token).contains("can't be found in cache")
    }

    /// Waits until the tokens would have expired without a renewal after now, and then until they are seen to be valid.
    #[track_caller]
    fn assert_renewed(&self, tokens: &[&Token]) {
        wait_until_time(wall_clock() + self.times.renew_interval.as_millis() as Timestamp);
        for token in tokens {
            wait_until("a token to be renewed", || self.answer_to(token).contains("FileStatus"));
        }
    }

    #[track_caller]
    fn heddle(&self, arguments: &[&str]) -> Outcome {
        self.cluster.heddle_with(&self.cache, arguments)
    }

    /// Starts a job that prints `/private`, and ends once the file `gate` exists. Gives its id and its HDFS token.
    #[track_caller]
    fn run_until(&self, gate: &str) -> (String, Token) {
        let copy = self.cluster.path(&format!("{gate}.tokens"));
        let script = format!(
            "cat private && cp container_tokens {copy}.new && mv {copy}.new {copy} && {}",
            self.cluster.gate(gate)
        );
        let outcome =
            self.heddle(&["run", "--detach", "--shared-file", "hdfs:/private", "--", "sh", "-c", &script]);
        let id = outcome.succeeded().trim().to_owned();
        assert_eq!(outcome.stderr, "");
        let tokens = wait_for("the task to start", || {
            assert_eq!(
                self.cluster.application(&id)["final_status"],
                "UNDEFINED",
                "{}",
                self.diagnostics(&id)
            );
            Credentials::read_file(copy.as_ref()).ok()
        });
        (id, tokens.find(HDFS_TOKEN_KIND).unwrap().clone())
    }

    fn client(&self) -> Client {
        self.cluster.client(self.cluster.ticket(&self.kdc, &self.cache))
    }

    /// Submits a job of the user's that has these tokens, and runs `script`.
    fn submit(&self, tokens: &[&Token], script: &str, change: impl FnOnce(&mut Submission)) -> String {
        let mut credentials = Credentials::default();
        for (alias, token) in tokens.iter().enumerate() {
            credentials.add(alias.to_string(), Token::clone(token));
        }
        let mut spec = Spec::new(Launch::exact(["sh", "-c", script]));
        spec.set_tokens(&credentials);
        let client = self.client();
        let id = block_on(client.call(&GetNewApplication {})).unwrap().id;
        let mut submission = spec.submission(id, "holder").unwrap();
        change(&mut submission);
        block_on(client.call(&SubmitApplication { submission })).unwrap();
        id.to_string()
    }

    fn diagnostics(&self, id: &str) -> String {
        self.cluster.application(id)["diagnostics"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    fn wait_for_diagnostics(&self, id: &str, phrase: &str) -> String {
        wait_for(phrase, || Some(self.diagnostics(id)).filter(|text| text.contains(phrase)))
    }

    #[track_caller]
    fn assert_succeeds(&self, id: &str) {
        assert_eq!(self.cluster.heddle(&["app", "wait", id]).code, 0, "{}", self.diagnostics(id));
    }

    #[track_caller]
    fn assert_logs_are_uploaded(&self, id: &str) {
        let application = wait_for("the end of the upload", || {
            let application = self.cluster.application(id);
            let status = &application["log_aggregation_status"];
            (status != "NOT_START" && status != "RUNNING").then_some(application)
        });
        assert_eq!(application["log_aggregation_status"], "SUCCEEDED", "{application}");
    }
}

#[track_caller]
fn call_webhdfs(kdc: &Kdc, web: &str, cache: &str, path_and_query: &str, options: &[&str]) -> String {
    let mut curl = Command::new("curl");
    curl.env("KRB5_CONFIG", kdc.conf()).env("KRB5CCNAME", cache);
    curl.args(["-sSL", "--noproxy", "*", "--negotiate", "-u", ":"]).args(options);
    Outcome::of(curl.arg(format!("http://{web}/webhdfs/v1{path_and_query}"))).succeeded().to_owned()
}

fn wait_until_time(time: Timestamp) {
    wait_until("a time to pass", || wall_clock() > time);
}

#[test]
fn the_leader_looks_after_applications_tokens() {
    let _turn = Java::take_turn();
    let site = Site::start(Cluster::builder().steady_managers(), TIMES);
    submissions::a_token_that_cannot_be_renewed_fails_the_application(&site);
    let others = submissions::Holders::start(&site);

    let (id, token) = site.run_until("end");
    site.cluster.kill_leader();
    site.assert_renewed(&[&token]);
    assert_eq!(site.diagnostics(&id), "");
    others.check_and_end(&site);
    site.cluster.write("end", "");
    site.assert_succeeds(&id);
    site.assert_logs_are_uploaded(&id);
    wait_until("the token to be cancelled", || site.is_cancelled(&token));
    assert_contains(site.heddle(&["app", "logs", &id]).succeeded(), &["for the user alone"]);
}
