//! The fuzz targets that `fuzz/` runs. Any input may be refused, but none may cause a panic. An
//! accepted input must give the same value after it is written and read again.

use std::fs;

use model::date;
use model::records::{ApplicationId, AttemptId, ContainerId, NodeId, ReservationId, Unit};

use crate::Configuration;

/// Loads the bytes as an XML file, and reads each value as each type.
pub fn configuration(bytes: &[u8]) {
    // A run must not depend on the machine's other files.
    let text = String::from_utf8_lossy(bytes);
    let mut links = text.split("href").skip(1).filter_map(|rest| rest.split('>').next());
    if links.any(|link| link.trim_end_matches('/').contains(['/', '&'])) {
        return;
    }
    let folder = std::env::temp_dir().join(format!("heddle-fuzz-{}", std::process::id()));
    let load = |bytes: &[u8]| {
        fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join(crate::YARN_SITE), bytes)).unwrap();
        let loaded = Configuration::load_dir(&folder);
        fs::remove_dir_all(&folder).unwrap();
        loaded.map_err(|error| error.to_string())
    };
    let Ok(conf) = load(bytes) else { return };
    for (key, _) in conf.iter() {
        let _ = (conf.number(key, 0i32), conf.number(key, 0.0), conf.millis(key, 0), conf.list(key));
    }
    let _ = (crate::managers(&conf), crate::resource_types(&conf), crate::node_attributes(&conf));
    crate::ineffective_keys(&conf);
    assert!(load(conf.to_xml().as_bytes()).unwrap().iter().eq(conf.iter()));
}

/// Parses the bytes as ids, dates and amounts.
pub fn words(bytes: &[u8]) {
    fn id<T: std::str::FromStr + std::fmt::Display + PartialEq>(text: &str) {
        if let Ok(id) = text.parse::<T>() {
            assert!(id.to_string().parse::<T>().is_ok_and(|again| again == id), "{id}");
        }
    }
    let Ok(text) = str::from_utf8(bytes) else { return };
    for read in [id::<ApplicationId>, id::<AttemptId>, id::<ContainerId>, id::<ReservationId>, id::<NodeId>] {
        read(text);
    }
    let _ = (date::parse(text).map(date::format), date::parse_deadline(text), text.parse().map(date::format));
    let (amount, unit) = text.split_once(' ').unwrap_or((text, ""));
    let _ = unit.parse::<Unit>().map(|unit| crate::amount(amount, unit));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kept_inputs_pass() {
        support::replay("configuration", configuration);
        support::replay("words", words);
    }
}
