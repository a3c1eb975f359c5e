use nm_core::NodeContainers;
use schema::Format;

use super::world::{World, eventful};
use crate::agent::Journal;

fn journal_of(world: &World, format: Format, path: &std::path::Path) -> Vec<u8> {
    Journal::create(path.to_owned(), format, NodeContainers::default())
        .unwrap()
        .append(&world.records)
        .unwrap();
    std::fs::read(path).unwrap()
}

#[test]
fn a_torn_journal_loses_only_its_last_record_and_a_flipped_byte_is_never_believed() {
    for format in Format::all() {
        tear_and_flip_journal(format);
    }
}

fn tear_and_flip_journal(format: Format) {
    let folder = tempfile::tempdir().unwrap();
    let world = eventful();
    let path = folder.path().join("journal");
    let whole = journal_of(&world, format, &path);
    let read = |bytes: &[u8]| std::fs::write(&path, bytes).ok().and_then(|()| Journal::read(&path).ok());
    for lost in 1..12 {
        for zeros in [0, 100] {
            let torn = [&whole[..whole.len() - lost], &vec![0; zeros]].concat();
            assert_eq!(read(&torn).unwrap().0.revision, world.node.containers().revision - 1);
        }
    }
    for index in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[index] ^= 0x10;
        assert_eq!(read(&flipped), None, "byte {index}");
    }
}
