//! `--cluster-size`: the size of a cluster that need not exist.

use anyhow::{Context, Result};
use config::amount;
use model::records::{ResourceTypes, Resources};
use model::text::shown;

use crate::units::parse_size_mb;

#[derive(Clone, Debug)]
pub(crate) struct ClusterSize {
    standard: Resources,
    /// The other resources as they were typed, because their units are known only once the site files have been read.
    custom: Vec<(String, String)>,
}

impl ClusterSize {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        const EXPECTED: &str = "expected memory and vcores, such as memory=100g,vcores=100";
        let mut memory_mb = None;
        let mut vcores = None;
        let mut custom = Vec::new();
        for pair in text.trim().trim_start_matches('[').trim_end_matches(']').split(',') {
            let (name, value) = pair.split_once('=').ok_or(EXPECTED)?;
            match name.trim() {
                "memory" | "memory-mb" => memory_mb = Some(parse_size_mb(value)?),
                "vcores" => {
                    let count = value.trim().parse::<u32>();
                    vcores = Some(count.map_err(|_| "expected a whole number of vcores")?);
                }
                name => custom.push((name.to_owned(), value.trim().to_owned())),
            }
        }
        let (memory_mb, vcores) = memory_mb.zip(vcores).ok_or(EXPECTED)?;
        Ok(Self { standard: Resources::new(memory_mb, vcores.into()), custom })
    }

    pub(super) fn resources(&self, types: &ResourceTypes) -> Result<Resources> {
        let mut total = self.standard.clone();
        for (name, text) in &self.custom {
            let declared = types.get(name).with_context(|| {
                format!("--cluster-size names `{}`, which yarn.resource-types does not declare", shown(name))
            })?;
            let amount = amount(text, declared.unit).with_context(|| {
                format!("--cluster-size gives {name} as `{}`; expected a whole number", shown(text))
            })?;
            total = total.with(declared.name.clone(), amount, declared.unit);
        }
        Ok(total)
    }
}

#[cfg(test)]
mod tests {
    use model::records::{ResourceType, Unit};

    use super::*;

    #[test]
    fn a_size_has_memory_vcores_and_declared_resources() {
        let types = ResourceTypes { custom: vec![ResourceType { name: "gpu".into(), unit: Unit::One }] };
        let read = |text| ClusterSize::parse(text).ok()?.resources(&types).ok();
        assert_eq!(
            read("vcores=8, memory=2g,gpu=4"),
            Some(Resources::new(2048, 8).with("gpu", 4, Unit::One))
        );
        for text in [
            "",
            "100",
            "memory=1",
            "memory=1,vcores=-1",
            "memory=1,vcores=1,fpga=1",
            "memory=1,vcores=1,gpu=x",
        ] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
