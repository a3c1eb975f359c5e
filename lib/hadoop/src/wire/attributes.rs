//! Node attributes, by host and by key.

use std::collections::BTreeMap;

use model::calls::MapAttributes;
use model::records::{AttributeKey, AttributeOperation, Attributes};

use super::{Carries, Decoded, or_else, pack};

/// The only type of attribute that Hadoop has.
const STRING: i32 = 1;

type ByHost = BTreeMap<String, Attributes>;
type ByKey = BTreeMap<AttributeKey, BTreeMap<String, String>>;

codes! {
    AttributeOperation { Replace = 1, Add = 2, Remove = 3 }
}

mapped_messages! {
    struct MapAttributesProto for MapAttributes {
        1 (int32, optional) operation: Option<i32> => or_else(|| AttributeOperation::Replace),
        2 (message, repeated) hosts: Vec<HostAttributesProto>,
        3 (bool, required) fail_on_unknown_nodes: bool,
    }
}

messages! {
    struct KeyProto {
        1 (string, required) prefix: String,
        2 (string, required) name: String,
    }

    struct KeyTypeProto {
        1 (message, required) key: KeyProto,
        2 (int32, required) kind: i32,
    }

    struct AttributeProto {
        1 (message, required) key: KeyProto,
        2 (int32, required) kind: i32,
        3 (string, required) value: String,
    }

    struct HostAttributesProto {
        1 (string, required) host: String,
        2 (message, repeated) attributes: Vec<AttributeProto>,
    }

    struct KeyHostsProto {
        1 (message, required) key: KeyProto,
        2 (message, repeated) hosts: Vec<HostValueProto>,
    }

    struct HostValueProto {
        1 (string, required) host: String,
        2 (string, required) value: String,
    }
}

impl Carries<AttributeKey> for KeyProto {
    fn pack(key: &AttributeKey) -> Self {
        Self { prefix: key.prefix.clone(), name: key.name.clone() }
    }

    fn unpack(self) -> Decoded<AttributeKey> {
        let prefix = if self.prefix.is_empty() { AttributeKey::CENTRAL } else { &self.prefix };
        Ok(AttributeKey::new(prefix, &self.name))
    }
}

impl Carries<AttributeKey> for KeyTypeProto {
    fn pack(key: &AttributeKey) -> Self {
        Self { key: pack(key), kind: STRING }
    }

    fn unpack(self) -> Decoded<AttributeKey> {
        self.key.unpack()
    }
}

impl Carries<Attributes> for Vec<AttributeProto> {
    fn pack(attributes: &Attributes) -> Self {
        let entry = |(key, value): (_, &String)| AttributeProto {
            key: pack(key),
            kind: STRING,
            value: value.clone(),
        };
        attributes.iter().map(entry).collect()
    }

    fn unpack(self) -> Decoded<Attributes> {
        self.into_iter().map(|attribute| Ok((attribute.key.unpack()?, attribute.value))).collect()
    }
}

impl Carries<ByHost> for Vec<HostAttributesProto> {
    fn pack(hosts: &ByHost) -> Self {
        let entry = |(host, attributes): (&String, _)| HostAttributesProto {
            host: host.clone(),
            attributes: pack(attributes),
        };
        hosts.iter().map(entry).collect()
    }

    fn unpack(self) -> Decoded<ByHost> {
        let mut hosts = ByHost::new();
        for HostAttributesProto { host, attributes } in self {
            hosts.entry(host).or_default().append(&mut attributes.unpack()?);
        }
        Ok(hosts)
    }
}

impl Carries<ByKey> for Vec<KeyHostsProto> {
    fn pack(keys: &ByKey) -> Self {
        let entry = |(key, hosts): (_, &BTreeMap<String, String>)| KeyHostsProto {
            key: pack(key),
            hosts: hosts.clone().into_iter().map(|(host, value)| HostValueProto { host, value }).collect(),
        };
        keys.iter().map(entry).collect()
    }

    fn unpack(self) -> Decoded<ByKey> {
        let entry = |KeyHostsProto { key, hosts }| {
            Ok((key.unpack()?, hosts.into_iter().map(|entry| (entry.host, entry.value)).collect()))
        };
        self.into_iter().map(entry).collect()
    }
}
