//! Uploads to a real HDFS and a real S3 server.

use std::fs;

use am_client::Launch;
use config::Configuration;
use hadoop::token::{Credentials, TokenText};
use job::Spec;
use model::calls::{GetNewApplication, SubmitApplication};
use model::records::Token;
use tempfile::TempDir;

use super::*;
use crate::harness::{Java, Kdc, Peer, TokenTimes, assert_contains, kill};

/// More than one part on S3, one request of WebHDFS, and one block on this HDFS.
const LINES: u32 = 1_400_000;

/// The configuration folder of a Hadoop site that aggregates logs.
fn site(keys: &[(&str, &str)]) -> TempDir {
    let mut conf = Configuration::default();
    for (key, value) in [("yarn.log-aggregation-enable", "true")].iter().chain(keys) {
        conf.set(key, value);
    }
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("yarn-site.xml"), conf.to_xml()).unwrap();
    folder
}

/// Kills the node, removes the job's logs from it, and returns its id.
fn kill_with_its_disk(cluster: &Cluster, id: &str) -> String {
    let node = cluster.nodes().remove(0);
    kill(node.pid);
    for file in files_of(format!("{}/nodes", cluster.dir), id) {
        fs::remove_file(file).unwrap();
    }
    node.id
}

/// Returns the id of a job whose logs only the store has.
fn upload_and_kill_the_node(cluster: &Cluster) -> String {
    let id = submit(cluster, &format!("seq {LINES}"));
    wait_for_status(cluster, &id, "SUCCEEDED");
    let node = kill_with_its_disk(cluster, &id);
    assert!(output(cluster, &id).succeeded() == numbers(1..=LINES));
    assert!(in_console(cluster, &id, &node)["text"].as_str().unwrap().ends_with(&format!("\n{LINES}\n")));
    id
}

/// Starts the cluster again with a retention that has already passed.
fn expire(cluster: &Cluster, id: &str) {
    cluster.down();
    let path = format!("{}/yarn-site.xml", cluster.conf());
    let mut conf = Configuration::default();
    conf.load_file(path.as_ref()).unwrap();
    conf.set("yarn.log-aggregation.retain-seconds", "0");
    fs::write(path, conf.to_xml()).unwrap();
    cluster.up();
    wait_until("the expiry", || cluster.log("rm1").contains("files of aggregated logs that had expired"));
    wait_until("the end of the logs", || output(cluster, id).code != 0);
}

#[test]
fn logs_go_to_a_real_hdfs_where_hadoop_reads_them() {
    let java = Java::take_turn();
    let hdfs = Peer::start("hdfs.sh", &["dfs.blocksize=4194304"]);
    let site = site(&[("fs.defaultFS", &hdfs.url), (ROOT, "/app-logs")]);
    let cluster = java.cluster().files(site.path()).start();
    let id = upload_and_kill_the_node(&cluster);
    assert!(yarn_logs(&cluster, &["-applicationId", &id]).succeeded().contains(&numbers(1..=LINES)));
    let listing = hdfs.run("dfs", &["-ls", "-R", "/"]);
    let modes: Vec<&str> = listing.lines().map(|line| &line[..10]).collect();
    assert_eq!(modes, ["drwxrwxrwt", "drwxrwx---", "drwxrwx---", "drwxrwx---", "drwxrwx---", "-rw-r-----"]);
    expire(&cluster, &id);

    let mut conf = Configuration::default();
    conf.load_file(&hdfs.path("conf/hdfs-site.xml")).unwrap();
    let web = conf.text("dfs.namenode.http-address").unwrap().unwrap();
    let cluster = aggregating(format!("webhdfs://{web}/web-logs")).start();
    let id = upload_and_kill_the_node(&cluster);
    expire(&cluster, &id);
}

#[test]
fn logs_go_to_a_real_s3_server_once_it_takes_the_keys() {
    let s3 = Peer::start("s3.sh", &[]);
    let write_keys = |secret: &str| {
        let mut keys = Configuration::default();
        keys.set("fs.s3a.access.key", "tester");
        keys.set("fs.s3a.secret.key", secret);
        fs::write(s3.path("keys.xml"), keys.to_xml()).unwrap();
    };
    write_keys("wrong");
    let builder = aggregating("s3a://test/logs").set("fs.s3a.endpoint", &s3.url);
    let cluster = builder.set("heddle.nm.s3.keys-file", s3.path("keys.xml").display()).start();
    let small = submit(&cluster, "echo small");
    let failing = wait_for_status(&cluster, &small, "RUNNING_WITH_FAILURE");
    assert_contains(failing["log_aggregation_diagnostics"].as_str().unwrap(), &["s3a://test/logs/", "403"]);
    write_keys("not-a-secret");
    wait_for_status(&cluster, &small, "SUCCEEDED");

    let id = upload_and_kill_the_node(&cluster);
    assert_eq!(output(&cluster, &small).succeeded(), "small\n");
    expire(&cluster, &id);

    // An import moves the keys into the secrets of the nodes and of the managers.
    let site = site(&[
        ("fs.s3a.endpoint", &s3.url),
        ("fs.s3a.access.key", "tester"),
        ("fs.s3a.secret.key", "not-a-secret"),
        (ROOT, "s3a://test/imported"),
    ]);
    let cluster = Cluster::builder().secure().files(site.path()).start();
    let id = submit(&cluster, "echo imported");
    wait_for_status(&cluster, &id, "SUCCEEDED");
    kill(cluster.nodes()[0].pid);
    fs::remove_file(format!("{}/secrets/node/s3-keys.xml", cluster.dir)).unwrap();
    assert_eq!(output(&cluster, &id).succeeded(), "imported\n");
}

#[test]
#[ignore = "slow: it starts a KDC and an HDFS of its own"]
fn on_an_hdfs_with_kerberos_a_job_uploads_with_its_token_and_the_daemons_use_their_keytabs() {
    let _turn = Java::take_turn();
    let kdc = Kdc::start();
    let groups = "hadoop.user.group.static.mapping.overrides=alice=supergroup;rm=hadoop;nm=hadoop;bob=";
    let hdfs = kdc.start_hdfs(TokenTimes::default(), &[groups]);
    hdfs.run("dfs", &["-chmod", "1777", "/"]);
    let mut builder = aggregating(format!("{}/logs", hdfs.url)).variable("KRB5_CONFIG", kdc.conf());
    for (daemon, name) in [("resourcemanager", "rm"), ("nodemanager", "nm")] {
        builder = builder.set(&format!("yarn.{daemon}.principal"), format!("{name}/_HOST@{}", Kdc::REALM));
        builder = builder.set(&format!("yarn.{daemon}.keytab"), kdc.keytab("service"));
    }
    let builder = builder.set("hadoop.security.authentication", "kerberos").secure();
    let builder = builder.set("dfs.data.transfer.protection", "authentication");
    let builder = builder.set("hadoop.rpc.protection", "authentication");
    let cluster = builder.set("yarn.nodemanager.remote-app-log-dir.groupname", "hadoop").start();
    wait_until("the RM's root folder", || hdfs.run("dfs", &["-ls", "/"]).contains(" rm "));
    hdfs.run("dfs", &["-rmdir", "/logs"]);

    let mut conf = Configuration::default();
    conf.load_file(&hdfs.path("conf/hdfs-site.xml")).unwrap();
    let web = conf.text("dfs.namenode.http-address").unwrap().unwrap().replace("127.0.0.1", "localhost");
    let mut curl = cluster.program("curl");
    curl.args(["-sSf", "--noproxy", "*", "--negotiate", "-u", ":"]).env("KRB5CCNAME", kdc.kinit("bob"));
    let answer =
        Outcome::of(curl.arg(format!("http://{web}/webhdfs/v1/?op=GETDELEGATIONTOKEN&renewer=rm"))).json();
    let token = Token::from_text(answer["Token"]["urlString"].as_str().unwrap()).unwrap();
    let service = hdfs.url.strip_prefix("hdfs://").unwrap().to_owned();
    let mut tokens = Credentials::default();
    tokens.add("hdfs", Token { kind: "HDFS_DELEGATION_TOKEN".to_owned(), service, ..token });

    let mut spec = Spec::new(Launch::exact(["echo", "secured"]));
    spec.set_tokens(&tokens);
    let id = cluster.call(&GetNewApplication {}).id;
    cluster.call(&SubmitApplication { submission: spec.submission(id, "kerberos").unwrap() });
    let id = id.to_string();
    wait_for_status(&cluster, &id, "SUCCEEDED");
    let listing = hdfs.run("dfs", &["-ls", "-R", "/"]);
    let owners: Vec<_> = listing.lines().filter_map(|line| line.split_whitespace().nth(2)).collect();
    assert_eq!(owners, ["nm", "bob", "bob", "bob", "bob", "bob"]);
    kill_with_its_disk(&cluster, &id);
    assert_eq!(output(&cluster, &id).succeeded(), "secured\n");
    expire(&cluster, &id);
}
