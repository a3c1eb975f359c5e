//! The queue tree in one partition, its users, and what waits in it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use minijinja::{Value, context};
use model::records::{QueueReport, Resources};
use serde::{Deserialize, Serialize};

use crate::templates::value;
use crate::{Found, Frame, PAGE_ROWS, Paging, View};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueFilter {
    /// Empty for the default partition.
    pub partition: String,
    /// The full path of the queue whose users and waits are shown, or empty for all.
    pub queue: String,
    pub page: usize,
}

pub struct QueuesPage {
    pub filter: QueueFilter,
    pub queues: Vec<QueueReport>,
    /// The size of each partition.
    pub sizes: BTreeMap<String, Resources>,
    pub waiting: Found,
}

impl View for QueuesPage {
    const TEMPLATE: &str = "queues.html";

    fn context(&self, _: &Frame) -> Value {
        let QueueFilter { partition, queue: chosen, page } = &self.filter;
        let mut tree: Vec<_> =
            self.queues.iter().filter(|queue| queue.info.partitions.contains_key(partition)).collect();
        tree.sort_by(|a, b| a.info.path.split('.').cmp(b.info.path.split('.')));
        let paging = Paging::new(*page, 2 * PAGE_ROWS, tree.len());
        let row = |queue: &QueueReport| {
            context! {
                depth => queue.info.path.matches('.').count().min(6),
                portion => value(queue.info.partitions.get(partition)),
                fraction => queue.absolute_use.get(partition).copied().unwrap_or(0.0),
                masters => value(queue.partitions.get(partition).map(|it| [&it.master_used, &it.master_limit])),
                ..value(queue)
            }
        };

        let mut users = Vec::new();
        for queue in tree.iter().filter(|queue| is_within(&queue.info.path, chosen)) {
            let own = queue.partitions.get(partition).into_iter().flat_map(|report| &report.users);
            users.extend(own.map(|user| (&queue.info.path, user)));
        }
        users.sort_by_key(|(_, user)| Reverse(user.used.memory_mb));
        context! {
            filter => value(&self.filter),
            sizes => value(&self.sizes),
            rows => Value::from_iter(tree[paging.range()].iter().map(|queue| row(queue))),
            paging => value(paging),
            chosen => tree.iter().find(|queue| queue.info.path == *chosen).map(|queue| row(queue)),
            users => value(&users[..users.len().min(PAGE_ROWS)]),
            user_count => users.len(),
            waiting => value(&self.waiting),
        }
    }
}

/// Whether `path` is the queue `ancestor` or below it. Every queue is within the empty path.
pub fn is_within(path: &str, ancestor: &str) -> bool {
    ancestor.is_empty()
        || path.strip_prefix(ancestor).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
