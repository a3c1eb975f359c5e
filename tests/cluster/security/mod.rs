//! Who may do what on a secure cluster.

mod audit;
mod certificates;
mod daemons;
mod groups;
mod keys;
mod limits;
mod log_tickets;
mod methods;
mod proxy_users;
mod routes;
mod rules;
mod service_acls;
mod sessions;
mod tokens;
mod unprivileged;

use hadoop::rpc::{CallError, Client, ClientOptions, Identity, Method};
use hadoop::token::TokenText;
use model::calls::{CancelToken, CreateToken, GetClusterMetrics, GetNewReservation, SubmitReservation};
use model::records::{
    Grant, Interpreter, RefusalKind, ReservationDefinition, ReservationId, Resources, Stage, Token,
    wall_clock,
};
use ureq::Body;
use ureq::http::{Request, Response};

use crate::harness::{
    Builder, Cluster, Daemon, HEDDLE, Kdc, Master, Outcome, PATIENCE, assert_contains, block_on, wait_until,
};

/// Every host has this account, so its containers can start under an agent that runs as root.
const OWNER: &str = "nobody";
const STRANGER: &str = "bob";
const HOUR_MS: u64 = 3_600_000;

fn secure() -> Builder {
    Cluster::builder().secure()
}

fn admin_token(cluster: &Cluster) -> Token {
    Token::read_file(cluster.admin_token_file().as_ref()).unwrap()
}

/// Made by the cluster's admin.
#[track_caller]
fn issue(cluster: &Cluster, user: &str, lifetime_ms: u64) -> Token {
    let call = CreateToken {
        user: Some(user.into()),
        lifetime_ms: Some(lifetime_ms),
        renewer: user.into(),
        note: String::new(),
    };
    cluster.call(&call).token
}

/// `heddle ARGUMENTS` with the token in `file`, or with none if that is empty.
fn holding(cluster: &Cluster, file: &str, arguments: &[&str]) -> Outcome {
    Outcome::of(cluster.program(HEDDLE).env("HADOOP_TOKEN_FILE_LOCATION", file).args(arguments))
}

fn client_of(address: &str, identity: Identity) -> Client {
    Client::new(
        vec![address.to_owned()],
        identity,
        ClientOptions { patience: PATIENCE, ..ClientOptions::default() },
    )
}

/// The client of a proxy user.
fn acting_for(address: &str, identity: Identity, user: &str) -> Client {
    let options =
        ClientOptions { patience: PATIENCE, acting_for: Some(user.into()), ..ClientOptions::default() };
    Client::new(vec![address.to_owned()], identity, options)
}

/// Changes a key in the files that all the managers share, and starts any daemon that is not running.
#[track_caller]
fn edit(cluster: &Cluster, key: &str, value: &str) {
    cluster.heddle(&["up", "--dir", &cluster.dir, "--set", &format!("{key}={value}")]).succeeded();
}

#[track_caller]
fn refresh(cluster: &Cluster, what: &str) {
    cluster.heddle(&["admin", "refresh", what]).succeeded();
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T, CallError>, phrases: &[&str]) {
    match outcome {
        Err(CallError::Refused(refusal)) => assert_contains(&refusal.message, phrases),
        other => panic!("{:?} is no refusal", other.map(drop)),
    }
}

/// The kind of refusal, if it is one.
#[track_caller]
fn refusal<T>(outcome: Result<T, CallError>) -> Option<RefusalKind> {
    match outcome {
        Ok(_) => None,
        Err(CallError::Refused(refusal)) => Some(refusal.kind),
        Err(other) => panic!("{other}"),
    }
}

#[track_caller]
fn call_as<M: Method>(cluster: &Cluster, token: &Token, request: &M) -> Result<M::Reply, CallError> {
    block_on(cluster.client(Identity::Token(token.clone())).call(request))
}

fn is_taken(cluster: &Cluster, token: &Token) -> bool {
    refusal(call_as(cluster, token, &GetClusterMetrics {})).is_none()
}

fn web_agent() -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
    config.timeout_global(Some(PATIENCE)).build().new_agent()
}

#[track_caller]
fn get(url: &str, token: &Token) -> Response<Body> {
    let request = Request::get(url).header("Authorization", format!("Bearer {}", token.to_text()));
    web_agent().run(request.body(()).unwrap()).unwrap()
}

/// A user with a running container and a reservation, and all the callers who might want to touch them.
struct Scene {
    cluster: Cluster,
    /// Every call to an RM goes to this one, and so through the link between RMs.
    follower: Daemon,
    node: Daemon,
    admin: Token,
    owner: Token,
    stranger: Token,
    /// These three are the owner's too. The last is for the calls that name a token.
    expired: Token,
    revoked: Token,
    spare: Token,
    /// It connected with `revoked` while that was good.
    lingering: Client,
    master: Master,
    grant: Grant,
    strangers_master: Master,
    reservation: ReservationId,
    definition: ReservationDefinition,
}

/// The caches of the scene's users.
struct Tickets {
    admin: String,
    owner: String,
    stranger: String,
    proxy: String,
}

impl Scene {
    fn new() -> Self {
        Self::on(secure())
    }

    /// The scene on a cluster that also takes tickets, and where `oozie` may act for every user.
    fn with_kerberos(kdc: &Kdc) -> (Self, Tickets) {
        let builder = secure().kerberos(kdc).set("hadoop.proxyuser.oozie.users", "*");
        let scene = Self::on(builder.set("hadoop.proxyuser.oozie.hosts", "127.0.0.1"));
        let [admin, owner, stranger, proxy] = [&scene.cluster.user(), OWNER, STRANGER, "oozie"].map(|user| {
            kdc.add_principal(user, user);
            kdc.kinit(user)
        });
        (scene, Tickets { admin, owner, stranger, proxy })
    }

    fn on(builder: Builder) -> Self {
        // Hadoop's defaults, which make everybody an admin.
        let queues = [
            ("root.acl_administer_queue", "*"),
            ("root.queues", "default,plan"),
            ("root.default.capacity", "50"),
            ("root.plan.capacity", "50"),
            ("root.plan.reservable", "true"),
        ];
        let builder = builder.steady_managers().node_size(8192, 8).queues(&queues).set("yarn.admin.acl", "*");
        let builder = builder.set("heddle.nm.users.trusted", format!("{OWNER},{STRANGER}"));
        let cluster = builder.set("yarn.acl.enable", false).set("heddle.nm.users.allowed", OWNER).start();
        let leader = cluster.leader();
        let follower = cluster.managers().into_iter().find(|manager| manager.id != leader.id).unwrap();
        let [owner, stranger, revoked, spare] =
            [OWNER, STRANGER, OWNER, OWNER].map(|user| issue(&cluster, user, HOUR_MS));
        let expired = issue(&cluster, OWNER, 1);

        let lingering = client_of(follower.address(), Identity::Token(revoked.clone()));
        methods::open_every_protocol(&lingering);
        cluster.call(&CancelToken { token: revoked.clone() });
        wait_until("the follower to learn of the revocation", || {
            refusal(block_on(lingering.call(&model::calls::MonitorHealth {}))).is_some()
        });

        let [mut master, mut strangers_master] =
            [&owner, &stranger].map(|token| Master::register_as(&cluster, Identity::Token(token.clone())));
        strangers_master.obtain(1, 128);
        let grant = master.obtain(1, 128).remove(0);
        master.launch(&grant, "echo private > <LOG_DIR>/stdout; sleep 600");

        let reservation = call_as(&cluster, &owner, &GetNewReservation {}).unwrap();
        let arrival = wall_clock() + 3_600_000;
        let definition = ReservationDefinition {
            name: "nightly".into(),
            arrival,
            deadline: arrival + 600_000,
            interpreter: Interpreter::All,
            stages: vec![Stage {
                size: Resources::new(1024, 1),
                containers: 1,
                gang: 1,
                duration_ms: 60_000,
            }],
            recurrence: "0".into(),
            priority: None,
        };
        let booking =
            SubmitReservation { id: reservation, queue: "plan".into(), definition: definition.clone() };
        call_as(&cluster, &owner, &booking).unwrap();
        Self {
            node: cluster.nodes().remove(0),
            admin: admin_token(&cluster),
            cluster,
            follower,
            owner,
            stranger,
            expired,
            revoked,
            spare,
            lingering,
            master,
            grant,
            strangers_master,
            reservation,
            definition,
        }
    }
}
