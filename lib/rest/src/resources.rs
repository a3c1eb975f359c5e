//! An amount of resources, in replies and in bodies.

use model::records::{Resources, Unit};

use crate::{Failure, Field, Value, object};

/// This limit bounds the work, because adding each custom resource costs a pass over the others.
const MAX_KINDS: usize = 256;

impl From<&Resources> for Value {
    fn from(size: &Resources) -> Self {
        let standard = [("memory-mb", Unit::Mebi, size.memory_mb), ("vcores", Unit::One, size.vcores)];
        let custom = size.custom().iter().map(|custom| (&*custom.name, custom.unit, custom.amount));
        let each = standard.into_iter().chain(custom).map(|(name, unit, amount)| {
            object! { "name": name, "resourceType": "COUNTABLE", "units": unit.symbol(), "value": amount }
        });
        object! {
            "memory": size.memory_mb,
            "vCores": size.vcores,
            "resourceInformations": object! { "resourceInformation": Self::list(each) },
        }
    }
}

impl Field<'_> {
    /// `memory` and `vCores` win over the same amounts in `resourceInformations`. An amount not given is 0.
    pub fn resources(&self) -> Result<Resources, Failure> {
        let mut size = Resources::ZERO;
        for item in self.get("resourceInformations")?.get("resourceInformation")?.items() {
            let name: String = item.get("name")?.need()?;
            let amount: i64 = item.get("value")?.need()?;
            match name.as_str() {
                "memory-mb" => size.memory_mb = amount,
                "vcores" => size.vcores = amount,
                _ if size.custom().len() >= MAX_KINDS => {
                    return Err(self.invalid(format!("it names more than {MAX_KINDS} resources")));
                }
                _ => size = size.with(name, amount, item.get("units")?.parse()?.unwrap_or_default()),
            }
        }
        size.memory_mb = self.get("memory")?.parse()?.unwrap_or(size.memory_mb);
        size.vcores = self.get("vCores")?.parse()?.unwrap_or(size.vcores);
        Ok(size)
    }
}
