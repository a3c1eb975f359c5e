//! The queue configuration, read as keys and changed a few keys at a time.

use rest::{Body, Document, Failure, Field, Reply, Value, object};
use scheduler::queues::{QueueEdit, QueueSource};

use crate::endpoints::http::caller::HttpCaller;
use crate::service::{EditQueues, GetQueueKeys, TryQueueEdit};

pub(super) async fn show(caller: HttpCaller) -> Reply {
    Ok(properties(&caller.call(GetQueueKeys {}).await?.1))
}

pub(super) async fn version(caller: HttpCaller) -> Reply {
    Ok(Document::bare("configversion", object! { "versionID": caller.call(GetQueueKeys {}).await?.0 }))
}

pub(super) async fn change(caller: HttpCaller, body: Body) -> Reply {
    let changed = caller.call(EditQueues { edit: edit(&body)? }).await?;
    let content = object! { "versionID": changed.version, "warning": Value::list(changed.warnings) };
    Ok(Document::bare("configversion", content))
}

/// Gives the configuration as it would be, and changes nothing.
pub(super) async fn validate(caller: HttpCaller, body: Body) -> Reply {
    Ok(properties(&caller.call(TryQueueEdit { edit: edit(&body)? }).await?))
}

fn properties(source: &QueueSource) -> Document {
    let keys = source.iter().filter(|(key, _)| QueueSource::is_queue_key(key));
    let each = keys.map(|(name, value)| object! { "name": name, "value": value });
    Document::bare("configuration", object! { "property": Value::list(each) })
}

fn edit(body: &Body) -> Result<QueueEdit, Failure> {
    let body = body.root("sched-conf");
    let queues = |name| -> Result<_, Failure> {
        let read = |queue: &Field| Ok((queue.get("queue-name")?.need()?, keys(&queue.get("params")?)?));
        body.get(name)?.items().iter().map(read).collect()
    };
    let mut edit = QueueEdit {
        removed: body.get("remove-queue")?.items().iter().map(Field::need).collect::<Result<_, _>>()?,
        added: queues("add-queue")?,
        updated: queues("update-queue")?,
        global: Vec::new(),
    };
    for updates in body.get("global-updates")?.items() {
        edit.global.extend(keys(&updates)?);
    }
    if edit == QueueEdit::default() {
        return Err(body.invalid("expected add-queue, update-queue, remove-queue or global-updates"));
    }
    Ok(edit)
}

fn keys(map: &Field) -> Result<Vec<(String, String)>, Failure> {
    map.entries()?.into_iter().map(|(key, value)| Ok((key, value.text()?.unwrap_or_default()))).collect()
}
