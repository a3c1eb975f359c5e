//! Uploads of tasks' results.

use super::*;

#[test]
fn archives_are_uploaded_once_and_read_back_from_any_offset() {
    let mut random = Rng::with_seed(3);
    let mut site = Site::new(&[ROLLS]);
    for number in 2..12 {
        site.append(number, "stdout", "line\n");
        site.exits.insert(number, 0);
        let length = random.choice([1, 300, 70_000, 1_500_000]).unwrap();
        let mut archive = vec![0; length];
        random.fill(&mut archive);
        site.archives.insert(number, archive);
        if number % 4 == 0 {
            site.upload(Rolling);
        }
    }
    assert!(site.upload(ApplicationEnded) && site.upload(ApplicationEnded));
    let stored: u64 = site.paths().iter().map(|path| path.metadata().unwrap().len()).sum();
    assert!(stored < site.archives.values().map(|archive| archive.len() as u64).sum::<u64>() + 20_000);

    let logs = site.store.logs_of("ada", ID, &node()).unwrap();
    for _ in 0..10 {
        let mut expected = BTreeMap::new();
        let mut positions = vec![ArchivePosition { container: container(99), offset: 0 }];
        for (number, archive) in &site.archives {
            let offset = if random.bool() { 0 } else { random.usize(..archive.len()) };
            positions.push(ArchivePosition { container: container(*number), offset: offset as u64 });
            expected.insert(*number, archive[offset..].to_vec());
        }
        if random.bool() {
            random.shuffle(&mut positions);
        }
        let mut received = BTreeMap::<i64, Vec<u8>>::new();
        let mut unreadable = Vec::new();
        let take = |frame| {
            match frame {
                ResultFrame::Bytes { container, offset, bytes } => {
                    assert!(site.archives[&container.number][offset as usize..].starts_with(&bytes));
                    received.entry(container.number).or_default().extend_from_slice(&bytes);
                }
                ResultFrame::Unreadable { container, .. } => unreadable.push(container.number),
                other => panic!("{other:?}"),
            }
            Ok(())
        };
        logs.stream_archives(&positions, take).unwrap();
        assert!(received == expected && unreadable == [99]);
    }
}

#[test]
fn results_that_do_not_fit_stay_on_the_node_and_the_others_are_uploaded() {
    let results =
        [(2, 60), (3, 50), (4, 40)].map(|(number, length)| (container(number), RunResults::Kept { length }));
    let mut plan = crate::plan::Plan { results: results.into(), ..Default::default() };
    plan.limit_results(100);
    let kept = plan.results.values().map(|results| matches!(results, RunResults::Kept { .. }));
    assert!(kept.eq([true, false, true]) && plan.leaves_output);
}
