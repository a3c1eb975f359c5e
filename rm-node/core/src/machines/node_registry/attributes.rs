//! The attributes that an admin gives to hosts.

use std::sync::Arc;

use model::calls::MapAttributes;
use model::records::{AttributeKey, AttributeOperation, Attributes, Refusal};
use model::text::shown;

use super::NodeRegistry;
use crate::events::Step;
use crate::records::NodeRegistryChange;

const MAX_HOSTS: usize = 100_000;
const MAX_HOST_BYTES: usize = 255;

impl NodeRegistry {
    /// Carries out the whole call, or none of it.
    pub(super) fn map_attributes(&mut self, call: MapAttributes, step: &mut Step) -> Result<(), Refusal> {
        for change in self.attribute_changes(call)? {
            self.decide(change, step);
        }
        Ok(())
    }

    fn attribute_changes(&self, call: MapAttributes) -> Result<Vec<NodeRegistryChange>, Refusal> {
        let mut changes = Vec::new();
        let mut hosts = self.record.attributes.len();
        for (host, given) in call.hosts {
            if call.fail_on_unknown_nodes && !self.knows_host(&host) {
                return Err(Refusal::general(format!("Following nodes does not exist : [{}]", shown(&host))));
            }
            let refuse = |reason| {
                Refusal::general(format!("Invalid Attribute Mapping for the node {}. {reason}", shown(&host)))
            };
            check(&host, &given).map_err(refuse)?;
            let before = self.record.attributes.get(&host).map(|held| (**held).clone()).unwrap_or_default();
            let mut after = before.clone();
            match call.operation {
                AttributeOperation::Replace => after = given,
                AttributeOperation::Add => after.extend(given),
                AttributeOperation::Remove => after.retain(|key, _| !given.contains_key(key)),
            }
            hosts += usize::from(before.is_empty() && !after.is_empty());
            if after.len() > AttributeKey::MAX_PER_HOST || hosts > MAX_HOSTS {
                let most = AttributeKey::MAX_PER_HOST;
                return Err(refuse(format!("The limit is {most} attributes on each of {MAX_HOSTS} hosts")));
            }
            if after != before {
                changes.push(NodeRegistryChange::Attributes(host, Arc::new(after)));
            }
        }
        Ok(changes)
    }
}

fn check(host: &str, attributes: &Attributes) -> Result<(), String> {
    if !(1..=MAX_HOST_BYTES).contains(&host.len()) || !host.chars().all(|c| c.is_ascii_graphic()) {
        return Err(format!("A host's name is 1 to {MAX_HOST_BYTES} ASCII characters with no blanks"));
    }
    for (key, value) in attributes {
        let name = || shown(&key.to_string());
        if key.prefix != AttributeKey::CENTRAL {
            return Err(format!("Prefix should be {}, which {} lacks", AttributeKey::CENTRAL, name()));
        }
        key.check(value).map_err(|expected| format!("{}={} needs {expected}", name(), shown(value)))?;
    }
    Ok(())
}
