//! The configuration files that `heddle up` writes.

use std::fs;
use std::path::Path;

use config::{Configuration, ENV_WHITELIST, QUEUE_FILE, YARN_SITE, managers};
use tempfile::TempDir;

use super::compose::{compose, parse_setting};
use super::folder::{Folder, Plan};
use crate::deploy::conf::{ADMIN_ENV, FileChanges, Import, Purpose};

fn write(dir: &Path, name: &str, keys: &[(&str, &str)]) {
    let mut conf = Configuration::default();
    for (key, value) in keys {
        conf.set(key, value);
    }
    fs::write(dir.join(name), conf.to_xml() + "<!-- by hand -->").unwrap();
}

/// Writes a cluster's files as `heddle up` does, and reads them as its daemons do.
fn up(dir: &TempDir, from: Option<&TempDir>, settings: &[(&str, &str)]) -> (Configuration, Vec<String>) {
    let folder = Folder::at(dir.path()).unwrap();
    let settings: Vec<_> = settings.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    let mut plan = Plan::new(3, 2);
    plan.port_blocks = vec![16_000];
    plan.settings.extend(settings.clone());
    let imported = from.map(|from| Import::read(from.path()).unwrap());
    let files = compose(&folder, &plan, imported, &settings).unwrap();
    let warnings = files.check().unwrap().warnings;
    files.save(folder.conf().as_ref(), &mut FileChanges::default()).unwrap();
    (Configuration::load_queues(Path::new(&folder.conf()), None).unwrap(), warnings)
}

#[test]
fn the_defaults_draw_no_warning() {
    let (conf, warnings) = up(&TempDir::new().unwrap(), None, &[]);
    assert_eq!(warnings, [""; 0]);
    assert_eq!(managers(&conf).unwrap().len(), 3);
    assert_eq!(conf.number("yarn.scheduler.minimum-allocation-mb", 0), Ok(128));
}

#[test]
fn imported_files_keep_their_meaning_and_lose_their_addresses() {
    let dir = TempDir::new().unwrap();
    let from = TempDir::new().unwrap();
    let site = [
        ("yarn.resourcemanager.hostname.rm1", "far.example"),
        ("yarn.resourcemanager.webapp.https.address", "far.example:8090"),
        ("yarn.nodemanager.bind-host", "0.0.0.0"),
        ("yarn.scheduler.maximum-alocation-mb", "1"),
    ];
    write(from.path(), YARN_SITE, &site);
    write(
        from.path(),
        QUEUE_FILE,
        &[("yarn.scheduler.capacity.root.queues", "a"), ("yarn.scheduler.capacity.root.a.capacity", "100")],
    );
    fs::write(from.path().join("log4j.properties"), "x").unwrap();

    let (conf, warnings) = up(&dir, Some(&from), &[]);
    assert!(!conf.to_xml().contains("far.example") && !conf.to_xml().contains("0.0.0.0"));
    assert!(!conf.contains("yarn.scheduler.minimum-allocation-mb"));
    for name in [QUEUE_FILE, "log4j.properties"] {
        assert_eq!(
            fs::read(dir.path().join("conf").join(name)).unwrap(),
            fs::read(from.path().join(name)).unwrap()
        );
    }
    let [warning] = &warnings[..] else { panic!("{warnings:?}") };
    assert!(
        warning.starts_with(from.path().to_str().unwrap()) && warning.contains("maximum-allocation-mb"),
        "{warning}"
    );
}

#[test]
fn containers_inherit_the_spark_address_beside_the_other_whitelisted_variables() {
    let whitelist =
        |from, settings| up(&TempDir::new().unwrap(), from, settings).0.list(ENV_WHITELIST).unwrap();
    let generated = whitelist(None, &[]);
    assert!(["JAVA_HOME", "PATH", "SPARK_LOCAL_IP"].iter().all(|name| generated.contains(&name.to_string())));
    assert_eq!(whitelist(None, &[(ENV_WHITELIST, "A")]), ["A", "SPARK_LOCAL_IP"]);
    let from = TempDir::new().unwrap();
    write(from.path(), YARN_SITE, &[(ENV_WHITELIST, "B")]);
    assert_eq!(whitelist(Some(&from), &[]), ["B", "SPARK_LOCAL_IP"]);
}

#[test]
fn the_spark_address_of_an_earlier_release_is_taken_out_of_admin_env() {
    let dir = TempDir::new().unwrap();
    let conf_dir = dir.path().join("conf");
    fs::create_dir(&conf_dir).unwrap();
    write(&conf_dir, YARN_SITE, &[(ADMIN_ENV, "A=b,SPARK_LOCAL_IP=127.0.0.1")]);
    let imported = Import::read(&conf_dir).unwrap().adapt(Purpose::Hosts, &[]).unwrap();
    assert_eq!(imported.merged().list(ADMIN_ENV).unwrap(), ["A=b"]);

    let conf = up(&dir, None, &[]).0;
    assert_eq!(conf.list(ADMIN_ENV).unwrap(), ["A=b"]);
    assert_eq!(conf.list(ENV_WHITELIST).unwrap().last().unwrap(), "SPARK_LOCAL_IP");

    let chosen = "SPARK_LOCAL_IP=127.0.0.1";
    assert_eq!(up(&dir, None, &[(ADMIN_ENV, chosen)]).0.list(ADMIN_ENV).unwrap(), [chosen]);
}

#[test]
fn the_shuffle_services_get_ports_of_this_cluster_unless_a_setting_names_others() {
    const SPARK: &str = "spark.shuffle.service.port";
    let ports = |from, settings| {
        let conf = up(&TempDir::new().unwrap(), from, settings).0;
        ["mapreduce.shuffle.port", SPARK].map(|key| conf.number(key, -1).unwrap())
    };
    assert_eq!(ports(None, &[]), [0, 16_013]);
    assert_eq!(ports(None, &[(SPARK, "7337")]), [0, 7337]);
    assert_eq!(ports(None, &[(shuffle::SERVICES, "")]), [-1, -1]);
    let from = TempDir::new().unwrap();
    write(from.path(), YARN_SITE, &[(shuffle::SERVICES, "spark_shuffle"), (SPARK, "7337")]);
    assert_eq!(ports(Some(&from), &[]), [-1, 16_013]);
}

#[test]
fn a_setting_wins_over_every_file() {
    let dir = TempDir::new().unwrap();
    let from = TempDir::new().unwrap();
    let key = "yarn.scheduler.maximum-allocation-mb";
    write(from.path(), YARN_SITE, &[(key, "2048")]);
    write(from.path(), "resource-types.xml", &[(key, "3072")]);
    assert_eq!(up(&dir, Some(&from), &[(key, "4096")]).0.number(key, 0), Ok(4096));
    assert!(!up(&dir, None, &[(key, "")]).0.contains(key));
}

#[test]
fn a_later_start_leaves_hand_edits_alone() {
    let dir = TempDir::new().unwrap();
    up(&dir, None, &[]);
    let site = dir.path().join("conf").join(YARN_SITE);
    let edited = fs::read_to_string(&site).unwrap().replace(">128<", ">256<") + "<!-- by hand -->";
    fs::write(&site, &edited).unwrap();
    up(&dir, None, &[]);
    assert_eq!(fs::read_to_string(&site).unwrap(), edited);
}

#[test]
fn a_setting_needs_a_key_that_can_be_set() {
    assert_eq!(parse_setting("a.b= x=y"), Ok(("a.b".to_owned(), " x=y".to_owned())));
    for text in ["", "a", "=b", "a b=c", "a=\u{1}", "yarn.nodemanager.address=x:1"] {
        assert!(parse_setting(text).is_err(), "{text}");
    }
}
