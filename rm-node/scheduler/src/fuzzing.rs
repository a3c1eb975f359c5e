//! What `fuzz/` runs. Any input may be refused, but none may cause a panic.

use model::records::Resources;

use crate::queues::{QueueSource, QueueTree, Submission, describe};

/// A queue file, as lines of `key=value`. The queues must be fit to use even if they are refused, since an earlier
/// release may have accepted them.
pub fn queues(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let source = QueueSource::from_pairs(text.lines().filter_map(|line| line.split_once('=')));
    let tree = QueueTree::parse(&source).unwrap_or_else(|problems| {
        assert!(!describe(&problems).is_empty());
        QueueTree::restore(&source)
    });
    for total in [Resources::ZERO, Resources::new(102_400, 100)] {
        for partition in ["", "gpu"] {
            assert!(tree.shares(partition, &total).values().all(|share| !share.reported_capacity().is_nan()));
        }
    }
    let groups = ["staff".to_owned(), "etl".to_owned()];
    for queue in ["", "a", "root.b.new"] {
        let _ = tree.place(&Submission { user: "ada.l", groups: &groups, name: "nightly", queue });
    }
}

#[test]
fn the_kept_inputs_pass() {
    support::replay("queues", queues);
}
