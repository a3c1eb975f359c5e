//! An unmanaged application master on the bare protocol, so that a test sees every reply as it was sent.

use std::collections::BTreeMap;

use hadoop::rpc::{CallError, Client, ClientOptions, Identity};
use model::calls::{
    Allocate, Allocation, GetApplicationReport, GetNewApplication, RegisterMaster, StartContainers,
    SubmitApplication,
};
use model::records::{
    ApplicationId, Ask, Completion, ContainerId, Grant, LaunchContext, NodeId, Resources, Submission, Token,
};

use super::{Cluster, block_on, wait_for, wait_until};

pub struct Master {
    pub id: ApplicationId,
    /// The master's first token.
    pub token: Token,
    /// Every grant and completion that any reply has held, repeats included.
    pub granted: Vec<Grant>,
    pub completed: Vec<Completion>,
    client: Client,
    response_id: i32,
    node_tokens: BTreeMap<NodeId, Token>,
}

impl Master {
    /// Submits an application to the queue, and registers as its master.
    #[track_caller]
    pub fn register(cluster: &Cluster, queue: &str) -> Self {
        let id = cluster.call(&GetNewApplication {}).id;
        Self::submit(cluster, Submission { unmanaged: true, queue: queue.to_owned(), ..Submission::new(id) })
    }

    /// Like `register`, in the default queue and for another user.
    #[track_caller]
    pub fn register_as(cluster: &Cluster, user: Identity) -> Self {
        let id = cluster.call(&GetNewApplication {}).id;
        Self::submit_as(cluster, user, Submission { unmanaged: true, ..Submission::new(id) })
    }

    /// Like `register`, for any submission with an unmanaged master.
    #[track_caller]
    pub fn submit(cluster: &Cluster, submission: Submission) -> Self {
        Self::submit_as(cluster, cluster.owner(), submission)
    }

    #[track_caller]
    fn submit_as(cluster: &Cluster, user: Identity, submission: Submission) -> Self {
        let id = submission.id;
        let user = cluster.client(user);
        block_on(user.call(&SubmitApplication { submission })).unwrap();
        let token = wait_for("the master's token", || {
            block_on(user.call(&GetApplicationReport { id })).unwrap().master_token
        });
        let client = cluster.client(Identity::Token(token.clone()));
        let register =
            RegisterMaster { host: "localhost".to_owned(), rpc_port: -1, tracking_url: String::new() };
        block_on(client.call(&register)).unwrap();
        let (granted, completed, node_tokens) = Default::default();
        Self { id, token, granted, completed, client, response_id: 0, node_tokens }
    }

    /// Fills in the response id, and records the reply.
    pub fn allocate(&mut self, request: Allocate) -> Result<Allocation, CallError> {
        let reply = block_on(self.client.call(&Allocate { response_id: self.response_id, ..request }))?;
        self.response_id = reply.response_id;
        self.granted.extend(reply.granted.iter().cloned());
        self.completed.extend(reply.completed.iter().cloned());
        self.node_tokens.extend(reply.node_tokens.iter().cloned());
        if let Some(token) = &reply.master_token {
            self.client.set_identity(Identity::Token(token.clone()));
        }
        Ok(reply)
    }

    #[track_caller]
    pub fn heartbeat(&mut self) -> Allocation {
        self.allocate(Allocate::default()).unwrap()
    }

    /// Asks for containers of one vcore, and waits for them all.
    #[track_caller]
    pub fn obtain(&mut self, count: u32, memory_mb: i64) -> Vec<Grant> {
        let before = self.granted.len();
        let asks = vec![Ask::anywhere(1, Resources::new(memory_mb, 1), count)];
        self.allocate(Allocate { asks, ..Allocate::default() }).unwrap();
        wait_until("the grants", || {
            self.heartbeat();
            self.granted.len() >= before + count as usize
        });
        self.granted[before..].to_vec()
    }

    pub fn node_token(&self, node: &NodeId) -> Token {
        self.node_tokens[node].clone()
    }

    /// A client of a node on which this master has been granted a container.
    pub fn node(&self, node: &NodeId) -> Client {
        let identity = Identity::Token(self.node_token(node));
        Client::new(vec![node.to_string()], identity, ClientOptions::default())
    }

    /// Starts a shell command in the container.
    #[track_caller]
    pub fn launch(&self, grant: &Grant, command: &str) {
        let launch = LaunchContext { commands: vec![command.to_owned()], ..LaunchContext::default() };
        let request = StartContainers { starts: vec![(grant.token.clone(), launch)] };
        let outcomes = block_on(self.node(&grant.container.node).call(&request)).unwrap().outcomes;
        assert_eq!((outcomes.succeeded, outcomes.failed), (vec![grant.container.id], vec![]));
    }

    /// Starts a process that exits 0 once the test writes the file `gate`, and gives its pid.
    #[track_caller]
    pub fn launch_gated(&self, cluster: &Cluster, grant: &Grant, gate: &str) -> u32 {
        let pid_file = format!("{}.pid", grant.container.id);
        self.launch(grant, &format!("echo $$ > '{}'; {}", cluster.path(&pid_file), cluster.gate(gate)));
        wait_for("a container's process", || cluster.read(&pid_file).strip_suffix('\n')?.parse().ok())
    }

    /// Heartbeats until the container has ended.
    #[track_caller]
    pub fn completion_of(&mut self, id: ContainerId) -> Completion {
        wait_for("a container's end", || {
            self.heartbeat();
            self.completed.iter().find(|completion| completion.id == id).cloned()
        })
    }
}
