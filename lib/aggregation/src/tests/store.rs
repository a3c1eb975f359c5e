//! The root folder: its place, its links and the expiry of its files.

use super::*;

#[test]
fn a_folder_counts_as_shared_if_most_managers_have_marked_it() {
    let site = Site::new(&[]);
    let managers = ["rm1", "rm2", "rm3"].map(str::to_owned);
    fs::remove_dir(site.root.path()).unwrap();
    assert!(site.store.check_shared(&managers).is_err());
    for (manager, is_shared) in [("rm1", false), ("rm1", false), ("another", false), ("rm3", true)] {
        site.store.mark_root(manager).unwrap();
        assert_eq!(site.store.check_shared(&managers).is_ok(), is_shared, "{manager}");
    }
}

#[test]
fn no_link_below_the_root_folder_is_followed() {
    let mut site = Site::new(&[]);
    site.append(1, "stdout", "line\n");
    site.upload(ApplicationEnded);
    let elsewhere = TempDir::new().unwrap();
    fs::rename(site.root.path().join("ada"), elsewhere.path().join("ada")).unwrap();
    std::os::unix::fs::symlink(elsewhere.path().join("ada"), site.root.path().join("ada")).unwrap();
    assert!(site.try_upload(ApplicationEnded).is_err() && site.store.logs_of("ada", ID, &node()).is_err());
    let expiry =
        Expiry { cutoff: Timestamp::MAX, highest_numbers: [(77, i32::MAX)].into(), live: BTreeSet::new() };
    assert_eq!(site.store.expire(&expiry, |error| panic!("{error}")).unwrap(), 0);
}

#[test]
fn only_old_files_of_this_cluster_expire() {
    let mut site = Site::new(&[ROLLS]);
    for line in ["a\n", "b\n"] {
        site.append(1, "stdout", line);
        site.upload(Rolling);
    }
    let folder = site.root.path().join(FOLDER);
    fs::write(folder.join("dead_1.tmp"), "cut short").unwrap();
    fs::write(folder.join("yarn_8041"), "another program's").unwrap();
    for path in site.paths().iter().filter(|path| !path.ends_with("host_8041_1001")) {
        fs::File::open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    let expire = |cutoff, timestamp, is_live: bool| {
        let live = is_live.then_some(ID).into_iter().collect();
        let expiry = Expiry { cutoff, highest_numbers: [(timestamp, ID.number)].into(), live };
        site.store.expire(&expiry, |error| panic!("{error}")).unwrap()
    };
    assert_eq!(expire(Timestamp::MAX, 78, false), 0, "it is another cluster's application");
    let highest_numbers = [(77, ID.number - 1)].into();
    let restored = Expiry { cutoff: Timestamp::MAX, highest_numbers, live: BTreeSet::new() };
    assert_eq!(
        site.store.expire(&restored, |error| panic!("{error}")).unwrap(),
        0,
        "it ran after the backup"
    );
    assert_eq!(expire(1000, 77, false), 0, "one of its files is new");
    assert_eq!(expire(1000, 77, true), 2);
    assert_eq!(expire(Timestamp::MAX, 77, false), 1);
    assert_eq!(site.paths(), [folder.join("yarn_8041")]);
}

#[test]
fn the_keys_give_the_root_folder() {
    let hdfs = ("fs.defaultFS", "hdfs://127.0.0.1:1");
    let root = |keys: &[(&str, &str)]| {
        let settings = settings(keys);
        let url =
            Store::open_as_daemon(settings.clone()).map_or("refused".to_owned(), |store| store.root_url());
        (url, settings.removes_local_logs())
    };
    assert_eq!(root(&[]), ("/tmp/logs".to_owned(), false));
    assert_eq!(root(&[hdfs]), ("hdfs://127.0.0.1:1/tmp/logs".to_owned(), true));
    assert_eq!(root(&[hdfs, (ROOT, "file:///a/")]), ("/a".to_owned(), true));
    for keys in [(ROOT, "gs://bucket/logs"), (ROOT, "relative"), ("fs.defaultFS", "abfs://other")] {
        assert_eq!(root(&[keys]).0, "refused");
    }
}
