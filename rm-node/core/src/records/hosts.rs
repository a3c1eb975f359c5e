//! The include and exclude lists.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use model::records::NodeId;
use serde::{Deserialize, Serialize};

/// All names in the lists are in lower case.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostLists {
    /// An empty list allows every host.
    pub included: BTreeSet<String>,
    /// Each host may have its own timeout for a graceful decommission, in seconds.
    pub excluded: BTreeMap<String, Option<i32>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostVerdict {
    Allowed,
    Barred { timeout_seconds: Option<i32> },
}

impl HostLists {
    /// The names by which a list can refer to a node, the most exact first. No name is looked up in DNS.
    pub fn names(id: &NodeId, address: Option<IpAddr>) -> Vec<String> {
        let mut names = vec![id.to_string().to_lowercase(), id.host.to_lowercase()];
        names.extend(address.map(|address| address.to_canonical().to_string()));
        if matches!(&*id.host, "127.0.0.1" | "::1") {
            names.push("localhost".to_owned());
        }
        names
    }

    pub fn judge(&self, id: &NodeId, address: Option<IpAddr>) -> HostVerdict {
        let names = Self::names(id, address);
        let is_included = self.included.is_empty() || names.iter().any(|name| self.included.contains(name));
        match names.iter().find_map(|name| self.excluded.get(name)) {
            None if is_included => HostVerdict::Allowed,
            entry => HostVerdict::Barred { timeout_seconds: entry.copied().flatten() },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_must_be_included_and_not_excluded() {
        for (included, excluded, is_allowed) in [
            ("", "", true),
            ("worker", "", true),
            ("192.0.2.7", "other", true),
            ("other", "", false),
            ("worker", "worker", false),
            ("", "192.0.2.7", false),
            ("", "worker:1", false),
            ("", "worker:2 localhost", true),
        ] {
            let lists = HostLists {
                included: included.split_whitespace().map(str::to_owned).collect(),
                excluded: excluded.split_whitespace().map(|name| (name.to_owned(), None)).collect(),
            };
            let verdict = lists.judge(&NodeId::new("Worker", 1), "192.0.2.7".parse().ok());
            assert_eq!(verdict == HostVerdict::Allowed, is_allowed, "{included:?} {excluded:?}");
        }
    }
}
