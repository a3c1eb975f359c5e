//! Gives a local cluster's shuffle services ports that no other cluster on this machine has.

use anyhow::Result;
use shuffle::{Kind, SERVICES, SHARED_DIR};

use super::folder::{Folder, Plan};
use crate::deploy::conf::Files;

/// In files that are new, it replaces the ports of the cluster that they were imported from. A `--set` always stays.
pub(super) fn assign(files: &mut Files, folder: &Folder, plan: &Plan, are_files_new: bool) -> Result<()> {
    let conf = files.merged();
    for name in conf.list(SERVICES)? {
        let Some(kind) = Kind::of(&conf, &name)? else { continue };
        let port = match kind {
            // Each node picks a port, and tells the AMs.
            Kind::MapReduce | Kind::Tez => Some(0),
            // Spark reads the port from these files, so all nodes have the same one.
            Kind::Spark => {
                files.set(SHARED_DIR, &folder.shuffle());
                plan.spark_port()
            }
        };
        let key = kind.port_key();
        let is_open = !plan.settings.contains_key(key) && (are_files_new || !conf.contains(key));
        if let Some(port) = port.filter(|_| is_open) {
            files.set(key, &port.to_string());
        }
    }
    Ok(())
}
