//! A node agent that runs nothing and speaks only when told to, so that it can be any host in any state.

use config::{Configuration, managers};
use daemon::channel::NODE_LINK;
use model::link::{Health, Heartbeat, Hello, NodeHello, NodeProfile, Order, Report};
use model::records::{Attributes, DEFAULT_RACK, NodeId, Resources};
use tokio::net::TcpStream;

use crate::harness::{Cluster, PATIENCE, block_on};

pub(super) struct Agent {
    pub(super) id: NodeId,
    /// The manager's answer to its hello.
    pub(super) first_order: Order,
    sender: daemon::channel::Sender,
    receiver: daemon::channel::Receiver,
}

impl Agent {
    /// For a cluster with one manager.
    pub(super) fn join(cluster: &Cluster, id: &str) -> Self {
        Self::join_as(cluster, id, Resources::new(1024, 1), Attributes::new())
    }

    pub(super) fn join_as(cluster: &Cluster, id: &str, capacity: Resources, attributes: Attributes) -> Self {
        let id: NodeId = id.parse().unwrap();
        let web = format!("{}:1", id.host).into();
        let rack = DEFAULT_RACK.to_owned();
        let enforcement = String::new();
        let profile = NodeProfile {
            web,
            rack,
            capacity,
            queue_limit: 0,
            pid: 1,
            enforcement,
            attributes,
            instance: None,
            only_users: None,
        };
        let (heartbeat, applications) = Default::default();
        let hello = Hello::Node(Box::new(NodeHello {
            has_joined: false,
            id: id.clone(),
            sequence: 1,
            profile,
            heartbeat,
            applications,
        }));
        let tracker =
            managers(&Configuration::load_dir(cluster.conf().as_ref()).unwrap()).unwrap().remove(0).tracker;
        block_on(async {
            let connect = || TcpStream::connect(&tracker);
            let (mut sender, mut receiver) =
                daemon::channel::dial(connect, NODE_LINK, schema::Format::FIRST).await.unwrap();
            sender.send(&hello).await.unwrap();
            Self { id, first_order: next_order(&mut receiver).await, sender, receiver }
        })
    }

    pub(super) fn heartbeat(&mut self, health: Health) {
        block_on(self.sender.send(&Report::Heartbeat(Heartbeat { health, ..Heartbeat::default() }))).unwrap();
    }

    pub(super) fn say_goodbye(&mut self) {
        block_on(self.sender.send(&Report::Goodbye)).unwrap();
    }

    pub(super) fn next_order(&mut self) -> Order {
        block_on(next_order(&mut self.receiver))
    }
}

async fn next_order(receiver: &mut daemon::channel::Receiver) -> Order {
    tokio::time::timeout(PATIENCE, receiver.receive()).await.unwrap().unwrap()
}
