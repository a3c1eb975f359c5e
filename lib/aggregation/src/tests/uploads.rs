//! What is uploaded, and what readers get back.

use super::*;

#[test]
fn numbers_and_texts_have_hadoops_encodings() {
    let encoded = |number| {
        let mut out = Vec::new();
        put_number(&mut out, number);
        out
    };
    for (number, bytes) in [
        (-32, &[0xe0][..]),
        (128, &[0xcc, 0x80]),
        (-5120, &[0xb8, 0]),
        (5120, &[0xa8, 0x14, 0]),
        (1 << 20, &[0x90, 0x10, 0, 0]),
        (1 << 27, &[0x83, 8, 0, 0, 0]),
        (1 << 31, &[0x84, 0, 0x80, 0, 0, 0]),
    ] {
        assert_eq!(encoded(number), bytes, "{number}");
    }
    for number in (0..64).flat_map(|bits| [-1, 0, 1].map(|step| (1_i64 << bits).wrapping_add(step))) {
        for number in [number, number.wrapping_neg()] {
            assert_eq!(take_number(&mut &encoded(number)[..]), Some(number));
        }
    }
    assert_eq!(java_text("aé\0😀"), b"\0\x0ba\xc3\xa9\xc0\x80\xed\xa0\xbd\xed\xb8\x80");
}

#[test]
fn both_readers_get_each_byte_once_however_the_uploads_fall() {
    for seed in 0..60 {
        let random = &mut Rng::with_seed(seed);
        let site = random_site(random, &[ROLLS][..seed as usize % 2], 400_000);
        if random.bool() {
            site.upload(NodeLeaving);
        }
        // The second stands for an agent that died before it had recorded the first.
        assert!(site.upload(ApplicationEnded) && site.upload(ApplicationEnded));
        assert!(site.streamed() == site.with_output() && site.printed() == site.contents, "seed {seed}");

        let logs = site.store.logs_of("ada", ID, &node()).unwrap();
        let file = &logs.containers[&container(1)].files[0];
        let whole = &site.contents[&(1, "stdout".to_owned())];
        let start = random.usize(..whole.len());
        let end = random.usize(start..=whole.len());
        assert!(logs.read(file, start as u64..end as u64).unwrap() == whole[start..end], "seed {seed}");
    }
}

#[test]
fn a_damaged_file_is_reported_and_uploaded_again() {
    for seed in 0..150 {
        let random = &mut Rng::with_seed(seed);
        let site = random_site(random, &[], 40);
        site.upload(ApplicationEnded);
        let path = &site.paths()[0];
        let mut bytes = fs::read(path).unwrap();
        let index = find_block(&bytes, 0, b"data:Heddle.index").unwrap();
        let place = random.usize(index.start as usize..bytes.len());
        match seed % 4 {
            0 => bytes.truncate(random.usize(..bytes.len())),
            1 => bytes[place] ^= 1 << random.u8(..8),
            2 => random.fill(&mut bytes[place..]),
            _ => bytes.insert(random.usize(..place), 0),
        }
        fs::write(path, bytes).unwrap();
        // The reader does not use every byte of the list of blocks.
        let is_reported = !site.store.logs_of("ada", ID, &node()).unwrap().damage.is_empty();
        assert!(
            site.streamed() == if is_reported { Contents::new() } else { site.with_output() },
            "seed {seed}"
        );
        site.upload(ApplicationEnded);
        assert!(site.streamed() == site.with_output(), "seed {seed}");
    }
}

#[test]
fn a_rolling_upload_takes_whole_lines_and_follows_renamed_and_truncated_logs() {
    let mut site = Site::new(&[ROLLS]);
    site.append(1, "renamed.log", "one\ntw");
    site.append(1, "copied.log", "a\n");
    site.upload(Rolling);
    assert_eq!(site.printed()[&(1, "renamed.log".to_owned())], b"one\n");
    site.upload(Rolling);
    assert_eq!(site.paths().len(), 1, "nothing was new");

    site.contents.clear();
    site.identities.insert("renamed.log.1".to_owned(), crc32fast::hash(b"renamed.log").into());
    site.identities.insert("renamed.log".to_owned(), 5);
    for (name, text) in [
        ("renamed.log.1", "one\ntwo\n"),
        ("renamed.log", "three\n"),
        ("copied.log.1", "a\nb\n"),
        ("copied.log", "c\nd\n"),
    ] {
        site.append(1, name, text);
    }
    site.upload(ApplicationEnded);
    assert_eq!(site.streamed(), site.contents);
    let total = |contents: Contents| contents.values().map(Vec::len).sum::<usize>();
    assert_eq!(total(site.printed()), total(site.contents.clone()));
}

#[test]
fn a_node_keeps_its_last_files_and_the_last_upload_makes_up_for_the_others() {
    let mut site = Site::new(&[ROLLS, (MAX_FILES, "2")]);
    for line in ["a\n", "b\n", "c\n", "d\n"] {
        site.append(1, "stdout", line);
        site.upload(Rolling);
    }
    assert_eq!(site.printed()[&(1, "stdout".to_owned())], b"c\nd\n");
    assert!(matches!(&site.frames(&[])[0], LogFrame::Lost { reason, .. } if reason.starts_with("4 bytes")));
    let resume =
        LogPosition { container: container(1), identity: crc32fast::hash(b"stdout").into(), offset: 5 };
    assert!(matches!(&site.frames(&[resume])[0], LogFrame::Part { offset: 5, bytes, .. } if bytes == "\n"));

    site.upload(ApplicationEnded);
    assert_eq!((site.streamed(), site.paths().len()), (site.contents.clone(), 2));
}

#[test]
fn the_files_name_a_node_that_the_managers_have_forgotten() {
    let mut site = Site::new(&[ROLLS]);
    for line in ["a\n", "b\n"] {
        site.append(1, "stdout", line);
        site.upload(Rolling);
    }
    fs::write(site.root.path().join(FOLDER).join("yarn_8041"), "another program's").unwrap();
    let others = |known: &[NodeId]| Vec::from_iter(site.store.other_nodes("ada", ID, known).unwrap());
    assert_eq!(others(&[NodeId::new("host", 80)]), [node()]);
    assert_eq!(others(&[node()]), []);
}

#[test]
fn the_last_file_says_that_it_is_the_last_and_names_the_others() {
    let mut site = Site::new(&[ROLLS]);
    site.append(1, "stdout", "line\n");
    site.exits.insert(1, 0);
    site.upload(Rolling);
    assert!(site.upload(ApplicationEnded) && site.upload(ApplicationEnded));
    let logs = || site.store.logs_of("ada", ID, &node()).unwrap();
    assert_eq!((logs().latest, logs().damage.len(), site.paths().len()), (Some(ApplicationEnded), 0, 2));
    fs::remove_file(&site.paths()[0]).unwrap();
    assert!(logs().damage.concat().ends_with("lacks 1 of the node's files"));
}

#[test]
fn only_so_many_of_a_nodes_files_and_so_much_of_their_indexes_are_read() {
    let mut site = Site::new(&[]);
    site.append(1, "stdout", "line\n");
    site.upload(ApplicationEnded);
    let first = site.paths().remove(0);
    for time in 1..crate::store::MAX_INDEXES + 20 {
        fs::hard_link(&first, format!("{}_{time}", first.display())).unwrap();
    }
    let damage = site.store.logs_of("ada", ID, &node()).unwrap().damage;
    assert!(matches!(&damage[..], [only] if only.contains("host_8041_19 and any older")), "{damage:?}");

    let length = first.metadata().unwrap().len();
    let bytes_left = (length * 3 / 2).into();
    let read = || site.store.read_index_within(first.to_str().unwrap(), length, &bytes_left).is_ok();
    assert_eq!([read(), read()], [true, false]);
}
