//! A real S3 server, whose keys only the agent may read.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use config::Configuration;

use super::{Site, public, resource};
use crate::harness::{Cluster, Peer, assert_contains, files_under};

const SECRET: &str = "not-a-secret";

fn write_keys(s3: &Peer, secret: &str) {
    let mut keys = Configuration::default();
    keys.set("fs.s3a.access.key", "tester");
    keys.set("fs.s3a.secret.key", secret);
    fs::write(s3.path("keys.xml"), keys.to_xml()).unwrap();
    fs::set_permissions(s3.path("keys.xml"), Permissions::from_mode(0o600)).unwrap();
}

fn modified(s3: &Peer, key: &str) -> i64 {
    let head = s3.run("curl", &[&format!("/test/{key}"), "--head"]);
    let time = head.lines().find_map(|line| line.strip_prefix("Last-Modified: ")).unwrap();
    chrono::DateTime::parse_from_rfc2822(time.trim()).unwrap().timestamp_millis()
}

#[test]
fn nodes_fetch_from_a_real_s3_server() {
    let s3 = Peer::start("s3.sh", &[]);
    write_keys(&s3, SECRET);
    let builder = Cluster::builder().set("fs.s3a.endpoint", &s3.url);
    let site = Site::start(builder.set("heddle.nm.s3.keys-file", s3.path("keys.xml").display()));
    site.cluster.write("tree/inner/a b+%é", "odd");
    site.write_tree();
    for (key, file) in [
        ("tree/large", "tree/large"),
        ("tree/inner/small", "tree/inner/small"),
        ("tree/inner/a%20b%2B%25%C3%A9", "tree/inner/a b+%é"),
        ("tree/empty", "tree/empty"),
        ("tree.tgz", "tree.tgz"),
    ] {
        s3.run("curl", &[&format!("/test/{key}"), "--upload-file", &site.cluster.path(file)]);
    }

    site.assert_fetched(public(resource("s3a://test/tree/large", modified(&s3, "tree/large"))), "tree/large");
    site.assert_fetched(resource("s3://test/tree.tgz", modified(&s3, "tree.tgz")), "tree");
    // Hadoop's client reports the present as the time of a folder.
    site.assert_fetched(resource("s3a://test/tree", 1), "tree");
    site.run_shared("s3a://test/tree/inner/", &site.same("inner", "tree/inner")).succeeded();

    let unpack =
        ["run", "--shared-archive", "s3a://test/tree.tgz", "--", "sh", "-c", &site.same("tree", "tree")];
    site.cluster.heddle(&unpack).succeeded();

    site.assert_refused(resource("s3a://test/tree/large", 1), &["changed on src filesystem"]);
    site.assert_refused(resource("s3a://test/tre", 0), &["no such file"]);
    site.assert_refused(resource("s3a://absent/tree", 0), &["NoSuchBucket"]);
    write_keys(&s3, "wrong");
    assert_contains(
        site.run_shared("s3a://test/tree", "true").failed(),
        &["s3a://test/tree", "403 Forbidden"],
    );

    for file in files_under(site.cluster.dir.as_ref()).iter().filter(|file| file.is_file()) {
        let bytes = fs::read(file).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains(SECRET), "{}", file.display());
    }
}
