//! Amounts of resources, and the types that a cluster declares.

use bytes::Bytes;
use model::records::{Refusal, RefusalKind, ResourceType, ResourceTypes, Resources, Unit, Utilization};

use super::shapes::{Many, Named};
use super::{Carries, Decoded, java_int, malformed};

const MEMORY: &str = "memory-mb";
const VCORES: &str = "vcores";
const COUNTABLE: i32 = 0;
const MAX_RESOURCE_TYPES: usize = 256;

pub(super) type ProfilesProto = Many<Named<ResourcesProto>>;

messages! {
    struct ResourcesProto {
        1 (int64, required) memory_mb: i64,
        2 (int32, required) vcores: i32,
        /// Java repeats memory and vcores in this list. Both Java and Heddle read them only from
        /// the fields above.
        3 (message, repeated) amounts: Vec<AmountProto>,
    }

    /// The texts are slices of the frame, so that skipping a repeat allocates nothing.
    struct AmountProto {
        1 (bytes = "bytes", required) name: Bytes,
        2 (int64, required) amount: i64,
        3 (bytes = "bytes", required) unit: Bytes,
        4 (int32, required) kind: i32,
    }

    struct ResourceTypeProto {
        1 (string, required) name: String,
        2 (string, required) unit: String,
        3 (int32, required) kind: i32,
    }

    struct UtilizationProto {
        1 (int32, required) memory_mb: i32,
        2 (int32, required) virtual_memory_mb: i32,
        3 (float, required) cores: f32,
    }
}

impl Carries<Resources> for ResourcesProto {
    fn pack(resources: &Resources) -> Self {
        let amounts = resources.custom().iter().map(|custom| AmountProto {
            name: Bytes::copy_from_slice(custom.name.as_bytes()),
            amount: custom.amount,
            unit: custom.unit.symbol().into(),
            kind: COUNTABLE,
        });
        Self {
            memory_mb: resources.memory_mb,
            vcores: java_int(resources.vcores),
            amounts: amounts.collect(),
        }
    }

    fn unpack(self) -> Decoded<Resources> {
        if self.amounts.len() > MAX_RESOURCE_TYPES {
            return Err(malformed(format!("a size names more than {MAX_RESOURCE_TYPES} resources")));
        }
        let mut resources = Resources::new(self.memory_mb, self.vcores.into());
        for AmountProto { name, amount, unit, .. } in self.amounts {
            let name = str::from_utf8(&name).map_err(|_| malformed("the name of a resource is not UTF-8"))?;
            if is_custom(name) {
                resources = resources.with(name, amount, parse_unit(&String::from_utf8_lossy(&unit), name)?);
            }
        }
        Ok(resources)
    }
}

impl Carries<ResourceTypes> for Vec<ResourceTypeProto> {
    fn pack(types: &ResourceTypes) -> Self {
        let custom = types.custom.iter().map(|custom| (&*custom.name, custom.unit));
        let all = [(MEMORY, Unit::Mebi), (VCORES, Unit::One)].into_iter().chain(custom);
        all.map(|(name, unit)| ResourceTypeProto {
            name: name.into(),
            unit: unit.symbol().into(),
            kind: COUNTABLE,
        })
        .collect()
    }

    fn unpack(self) -> Decoded<ResourceTypes> {
        let custom = self.into_iter().filter(|declared| is_custom(&declared.name)).map(|declared| {
            Ok(ResourceType { unit: parse_unit(&declared.unit, &declared.name)?, name: declared.name.into() })
        });
        Ok(ResourceTypes { custom: custom.collect::<Decoded<_>>()? })
    }
}

impl Carries<Utilization> for UtilizationProto {
    fn pack(used: &Utilization) -> Self {
        Self { memory_mb: java_int(used.memory_mb), virtual_memory_mb: 0, cores: used.cores }
    }

    fn unpack(self) -> Decoded<Utilization> {
        Ok(Utilization { memory_mb: self.memory_mb.into(), cores: self.cores })
    }
}

pub(super) fn is_custom(name: &str) -> bool {
    name != MEMORY && name != VCORES
}

fn parse_unit(symbol: &str, name: &str) -> Decoded<Unit> {
    symbol.parse().map_err(|error| {
        Refusal::new(
            RefusalKind::InvalidResourceRequest,
            format!("Unknown unit for the resource {name:?}: {error}"),
        )
    })
}
