//! A change to a few keys of a source, as YARN's `scheduler-conf` route describes one.

use std::fmt;

use config::{MAX_FILE_BYTES, Origin, split_list};
use model::text::shown;
use serde::{Deserialize, Serialize};

use super::source::full_key;
use super::tree::is_queue_name;
use super::{Problem, QueueSource};

/// Each changed queue costs a pass over its parent's list of children.
const MAX_QUEUE_CHANGES: usize = 1000;

/// Keys and their new values. An empty value removes its key.
type Keys = Vec<(String, String)>;

/// An edit is applied in the order of its fields. Queues are named by their full paths.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueEdit {
    pub removed: Vec<String>,
    /// Here and in `updated`, a key is the part that follows the queue's path, such as `capacity`.
    pub added: Vec<(String, Keys)>,
    pub updated: Vec<(String, Keys)>,
    /// These keys are given in full.
    pub global: Keys,
}

impl QueueEdit {
    /// The source after the edit. Whether that describes a valid tree is for the parser to say.
    pub fn apply_to(&self, source: &QueueSource) -> Result<QueueSource, Problem> {
        let bytes = source.iter().map(|(key, value)| key.len() + value.len()).sum();
        let mut editor = Editor { source: source.or_default_queue(), bytes };
        editor.apply(self).map_err(|message| Problem::new(origin(), message))?;
        Ok(editor.source)
    }
}

impl fmt::Display for QueueEdit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let removed = self.removed.iter().map(|path| format!("remove {path}"));
        let added = self.added.iter().map(|(path, _)| format!("add {path}"));
        let own = self.added.iter().chain(&self.updated).flat_map(|(path, keys)| {
            keys.iter().map(|(key, value)| (format!("{}.{key}", shown(path)), value)).collect::<Vec<_>>()
        });
        let keys = own.chain(self.global.iter().map(|(key, value)| (key.clone(), value)));
        let set = keys.map(|(key, value)| match value.as_str() {
            "" => format!("unset {key}"),
            _ => format!("set {key} to {value}"),
        });
        f.write_str(&removed.chain(added).chain(set).collect::<Vec<_>>().join("; "))
    }
}

pub(super) fn origin() -> Origin {
    Origin { file: "scheduler-conf".into(), line: 0 }
}

struct Editor {
    source: QueueSource,
    /// An upper bound on the size of the source.
    bytes: usize,
}

impl Editor {
    fn apply(&mut self, edit: &QueueEdit) -> Result<(), String> {
        if edit.removed.len() + edit.added.len() + edit.updated.len() > MAX_QUEUE_CHANGES {
            return Err(format!("one edit may change at most {MAX_QUEUE_CHANGES} queues; send it in parts"));
        }
        for path in &edit.removed {
            self.remove(path)?;
        }
        for (path, _) in &edit.added {
            self.add(path)?;
        }
        for (path, keys) in edit.added.iter().chain(&edit.updated) {
            // An edit may stop the queue that it removes.
            if !self.has(path) && !edit.removed.contains(path) {
                return Err(not_found("update", path));
            }
            for (key, value) in keys {
                self.set(full_key(&format!("{path}.{key}")), value)?;
            }
        }
        for (key, value) in &edit.global {
            if !QueueSource::is_queue_key(key) {
                let key = shown(key);
                return Err(format!("`{key}` is not a key of the queue file; set it in yarn-site.xml"));
            }
            self.set(key.clone(), value)?;
        }
        Ok(())
    }

    fn remove(&mut self, path: &str) -> Result<(), String> {
        if path == "root" {
            return Err("root cannot be removed".to_owned());
        }
        let listed = path.rsplit_once('.').filter(|_| self.has(path));
        let (parent, name) = listed.ok_or_else(|| not_found("remove", path))?;
        let others: Vec<_> = self.children(parent).filter(|child| *child != name).collect();
        self.set(children_key(parent), &others.join(","))?;
        let prefix = full_key(&format!("{path}."));
        let own: Vec<_> = self.source.under(&prefix).map(|(key, _)| format!("{prefix}{key}")).collect();
        for key in own {
            self.set(key, "")?;
        }
        Ok(())
    }

    fn add(&mut self, path: &str) -> Result<(), String> {
        let refuse = |why| Err(format!("cannot add `{}`: {why}", shown(path)));
        match path.rsplit_once('.') {
            _ if self.has(path) => refuse("it already exists; update it instead"),
            Some((_, name)) if !is_queue_name(name) => {
                refuse("its name is too long, or has a comma or a star")
            }
            Some((parent, name)) if self.has(parent) => {
                let all: Vec<_> = self.children(parent).chain([name]).collect();
                self.set(children_key(parent), &all.join(","))
            }
            Some(_) | None => refuse("its parent is not found; give a full path, such as root.etl"),
        }
    }

    fn children(&self, path: &str) -> impl Iterator<Item = &str> + use<'_> {
        split_list(self.source.text(&children_key(path)).unwrap_or(""))
    }

    /// Whether a queue's parent lists it. That is enough, because removing a queue also removes the lists below it.
    fn has(&self, path: &str) -> bool {
        let is_listed = |(parent, name)| self.children(parent).any(|child| child == name);
        path.rsplit_once('.').map_or(path == "root", is_listed)
    }

    fn set(&mut self, key: String, value: &str) -> Result<(), String> {
        let replaced = self.source.untrimmed(&key).map_or(0, |old| key.len() + old.len());
        self.bytes = (self.bytes + key.len() + value.len()).saturating_sub(replaced);
        if self.bytes > MAX_FILE_BYTES {
            return Err("the scheduler's keys would be larger than the limit of 16 MiB".to_owned());
        }
        self.source.set(key, value, origin());
        Ok(())
    }
}

fn children_key(path: &str) -> String {
    full_key(&format!("{path}.queues"))
}

fn not_found(action: &str, path: &str) -> String {
    let path = shown(path);
    format!("cannot {action} `{path}`: the queue is not found; give the full path of a configured queue")
}

#[cfg(test)]
mod tests {
    use config::QUEUE_PREFIX;

    use super::*;

    fn keys(pairs: &[(&str, &str)]) -> Keys {
        pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    }

    #[test]
    fn an_edit_reads_as_its_steps() {
        let edit = QueueEdit {
            removed: vec!["root.a".into()],
            added: vec![("root.b".into(), keys(&[("capacity", "50")]))],
            updated: vec![("root.c".into(), keys(&[("state", "")]))],
            global: keys(&[("k", "v")]),
        };
        let steps = "remove root.a; add root.b; set root.b.capacity to 50; unset root.c.state; set k to v";
        assert_eq!(edit.to_string(), steps);
    }

    fn edited(edit: QueueEdit) -> Result<Vec<String>, String> {
        let source = QueueSource::from_pairs([
            ("root.queues", "a, ab"),
            ("root.a.queues", "x"),
            ("root.a.x.capacity", "100"),
            ("root.ab.capacity", "50"),
            ("root.ab.state", "STOPPED"),
        ]);
        let source = edit.apply_to(&source).map_err(|problem| problem.message)?;
        Ok(source.under(QUEUE_PREFIX).map(|(key, value)| format!("{key}={value}")).collect())
    }

    #[test]
    fn an_edit_changes_the_lists_of_children_and_only_the_keys_that_it_names() {
        let edit = QueueEdit {
            removed: vec!["root.a".into()],
            added: vec![("root.b".into(), keys(&[("capacity", "40")])), ("root.b.c".into(), Vec::new())],
            updated: vec![("root.ab".into(), keys(&[("capacity", "60"), ("state", "")]))],
            global: keys(&[("yarn.scheduler.capacity.maximum-applications", "7")]),
        };
        let expected = [
            "maximum-applications=7",
            "root.ab.capacity=60",
            "root.b.capacity=40",
            "root.b.queues=c",
            "root.queues=ab,b",
        ];
        assert_eq!(edited(edit).unwrap(), expected);
    }

    #[test]
    fn an_edit_that_makes_no_sense_is_refused() {
        let remove = |path: &str| QueueEdit { removed: vec![path.into()], ..QueueEdit::default() };
        let add = |path: &str| QueueEdit { added: vec![(path.into(), Vec::new())], ..QueueEdit::default() };
        for (edit, expected) in [
            (remove("root"), "root cannot"),
            (remove("a"), "not found"),
            (add("root.a.x"), "already exists"),
            (add("root.none.x"), "parent is not found"),
            (add("root.b,c"), "comma"),
            (
                QueueEdit { updated: vec![("root.c".into(), Vec::new())], ..QueueEdit::default() },
                "cannot update",
            ),
            (
                QueueEdit { global: keys(&[("yarn.acl.enable", "false")]), ..QueueEdit::default() },
                "yarn-site.xml",
            ),
            (QueueEdit { removed: vec![String::new(); 1001], ..QueueEdit::default() }, "at most 1000"),
        ] {
            let error = edited(edit).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
