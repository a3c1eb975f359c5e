//! `heddle queue`, with the files in `fixtures/`.

mod offline;

use protocol::config::{Configuration, QUEUE_PREFIX};

/// A queue file. Keys leave out `yarn.scheduler.capacity.`, and the first is on line 3.
fn xml(keys: &[(&str, &str)]) -> String {
    let mut conf = Configuration::default();
    keys.iter().for_each(|(key, value)| conf.set(&format!("{QUEUE_PREFIX}{key}"), value));
    conf.to_xml()
}
