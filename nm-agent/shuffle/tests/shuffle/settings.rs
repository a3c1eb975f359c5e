use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;

use config::Configuration;
use hadoop::security::Security;
use nm_core::ServicePolicy;
use shuffle::{Kind, SERVICES, Services, Settings};
use tempfile::TempDir;

use crate::clients::job_token;
use crate::rig::Rig;

fn site(key: &str, value: &str) -> String {
    let mut conf = Configuration::default();
    conf.set(key, value);
    conf.to_xml()
}

#[test]
fn the_class_chooses_the_service_and_one_that_cannot_start_stops_no_other() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let own_files = TempDir::new().unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    fs::write(own_files.path().join("spark-shuffle-site.xml"), site(Kind::Spark.port_key(), &port)).unwrap();
    let rig = Rig::start(&[
        (SERVICES, "mapreduce_shuffle, tez_shuffle, spark_a, spark_b, spark_shuffle, unknown"),
        ("yarn.nodemanager.aux-services.spark_a.class", Kind::Spark.class()),
        ("yarn.nodemanager.aux-services.spark_b.class", Kind::Spark.class()),
        (
            "yarn.nodemanager.aux-services.spark_b.classpath",
            &format!("/jars/*:{}", own_files.path().display()),
        ),
        ("yarn.nodemanager.aux-services.spark_shuffle.class", "org.example.Other"),
        ("tez.shuffle.ssl.enabled", "true"),
    ]);
    assert_eq!(Vec::from_iter(rig.ports.keys()), ["mapreduce_shuffle", "spark_a"]);
    for (service, phrase) in [
        ("tez_shuffle", "only a secure cluster"),
        ("spark_b", &*format!("{port} (spark.shuffle.service.port)")),
        ("spark_shuffle", "spark_shuffle.class"),
        ("unknown", "unknown.class"),
    ] {
        assert!(rig.why_unavailable(service).contains(phrase), "{}", rig.why_unavailable(service));
    }

    let ServicePolicy::Running(read) = rig.policies["mapreduce_shuffle"] else { panic!() };
    assert_eq!(read(&job_token("key")).unwrap().secret.0, b"key");
    assert!([&b""[..], &job_token(""), &job_token("key")[..6]].iter().all(|data| read(data).is_err()));
    let ServicePolicy::Running(read) = rig.policies["spark_a"] else { panic!() };
    assert!(read(&[b'a'; 4096]).is_ok() && read(&[b'a'; 4097]).is_err());
}

#[test]
fn an_invalid_value_stops_only_its_service_and_is_reported_with_its_file() {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("mapred-site.xml"), site("mapreduce.shuffle.port", "70000")).unwrap();
    fs::write(dir.path().join("tez-site.xml"), "<configuration>").unwrap();
    let mut conf = Configuration::default();
    conf.set(SERVICES, "mapreduce_shuffle,tez_shuffle,a/b,spark_shuffle");
    conf.set(Kind::Spark.port_key(), "0");
    let settings = Settings::read(&conf, dir.path()).unwrap();
    let services = Services::open(&settings, &Security::Local, ([127, 0, 0, 1], 1).into(), &BTreeMap::new());
    assert_eq!(Vec::from_iter(services.ports().into_keys()), ["spark_shuffle"]);
    for (name, phrase) in [
        ("mapreduce_shuffle", "mapred-site.xml"),
        ("tez_shuffle", "tez-site.xml"),
        ("a/b", "letters, digits"),
    ] {
        let policy = &services.policies()[name];
        assert!(
            matches!(policy, ServicePolicy::Unavailable(reason) if reason.contains(phrase)),
            "{policy:?}"
        );
    }
}
