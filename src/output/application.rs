//! An application as JSON, which several commands print.

use model::records::{ApplicationReport, Resources};
use serde_json::{Value, json};

pub(crate) fn to_json(application: &ApplicationReport) -> Value {
    let once_known = |moment| (moment > 0).then_some(moment);
    json!({
        "id": application.id,
        "name": application.name,
        "type": application.kind,
        "user": application.user,
        "queue": application.queue,
        "priority": application.priority,
        "tags": application.tags,
        "label": label(application),
        "state": application.state,
        "final_status": application.final_status,
        "diagnostics": application.diagnostics,
        "progress": application.progress,
        "attempt": application.attempt.number.max(0),
        "tracking_url": application.tracking_url,
        "started": application.started,
        "launched": once_known(application.launched),
        "finished": once_known(application.finished),
        "running_containers": application.usage.used_containers.max(0),
        "used": used(application),
        "memory_mb_seconds": application.usage.memory_seconds,
        "vcore_seconds": application.usage.vcore_seconds,
        "log_aggregation_status": application.log_aggregation.status,
        "log_aggregation_diagnostics": application.log_aggregation.diagnostics,
    })
}

/// YARN reports -1 for an application that holds nothing.
pub(crate) fn used(application: &ApplicationReport) -> Resources {
    application.usage.used.map(|amount| amount.max(0))
}

/// YARN reports no label as `<Not set>` or `<DEFAULT_PARTITION>`, and no real label starts like those.
pub(crate) fn label(application: &ApplicationReport) -> Option<&str> {
    Some(application.label.as_str()).filter(|label| !label.starts_with('<'))
}
