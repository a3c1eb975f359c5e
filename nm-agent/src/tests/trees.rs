use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::fs::{CWD, Mode, mkdirat};

use crate::logs::Usage;
use crate::system::trees::{open_folder, remove_tree};

#[test]
fn a_tree_of_any_depth_goes_and_what_its_links_lead_to_stays() {
    let size_bytes = |folder: &Path| Usage::of(folder).length;
    let base = tempfile::tempdir().unwrap();
    let tree = base.path().join("tree");
    let outside = base.path().join("outside");
    for folder in [&tree, &outside] {
        fs::create_dir(folder).unwrap();
        fs::write(folder.join("file"), "12345").unwrap();
    }
    symlink(&outside, tree.join("door")).unwrap();
    symlink(&outside, base.path().join("door")).unwrap();
    let mut folder = open_folder(CWD, &tree).unwrap();
    for _ in 0..3000 {
        mkdirat(&folder, "deeper", Mode::RWXU).unwrap();
        folder = open_folder(folder, "deeper").unwrap();
    }
    assert_eq!((size_bytes(&tree), size_bytes(&base.path().join("door"))), (5, 0));
    remove_tree(&tree);
    remove_tree(&base.path().join("door"));
    assert_eq!((fs::read_dir(&base).unwrap().count(), size_bytes(&outside)), (1, 5));
}
