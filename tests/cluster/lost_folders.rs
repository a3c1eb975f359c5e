//! Managers that have lost a majority of their data folders, and backups that bring a lost cluster back.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;

use config::{Configuration, YARN_SITE};
use hadoop::token::{TokenText, UserToken};
use model::claims::UserClaim;
use model::records::Token;

use crate::harness::{Cluster, HEDDLE, Outcome, assert_contains, files_under, kill, wait_for, wait_until};

fn empty(cluster: &Cluster, managers: &[&str]) {
    for manager in cluster.managers().iter().filter(|manager| managers.contains(&&*manager.id)) {
        kill(manager.pid);
    }
    for id in managers {
        fs::remove_dir_all(format!("{}/managers/{id}", cluster.dir)).unwrap();
    }
}

fn run_job(cluster: &Cluster) -> String {
    let id = cluster.submit(&["--", "true"]);
    cluster.heddle(&["app", "wait", &id]).succeeded();
    id
}

fn cluster_timestamp(application: &str) -> u64 {
    application.split('_').nth(1).unwrap().parse().unwrap()
}

fn create_token(cluster: &Cluster) -> String {
    let file = cluster.path("ann.token");
    cluster.heddle(&["token", "create", "--user", "ann", "--out", &file]).succeeded();
    file
}

fn with_token(cluster: &Cluster, token: &str, arguments: &[&str]) -> Outcome {
    Outcome::of(cluster.program(HEDDLE).env("HADOOP_TOKEN_FILE_LOCATION", token).args(arguments))
}

#[test]
fn a_minority_goes_on_only_with_consent_and_issues_no_id_twice() {
    let cluster = Cluster::builder().secure().managers(3).start();
    assert_contains(cluster.heddle(&["member", "recover"]).failed(), &["nothing to recover"]);
    let token = create_token(&cluster);
    let kept = run_job(&cluster);
    let applied =
        |id: &str| cluster.managers().into_iter().find(|it| it.id == id)?.status["applied_index"].as_u64();
    let reached = cluster.leader().status["applied_index"].as_u64();
    wait_until("rm3 to have the first job", || applied("rm3") >= reached);
    kill(cluster.managers().pop().unwrap().pid);
    let lost = run_job(&cluster);
    empty(&cluster, &["rm1", "rm2"]);

    let explanation = ["empty (rm1, rm2)", "the log of rm3 ends at entry", "heddle member recover"];
    assert_contains(cluster.heddle(&["up", "--dir", &cluster.dir]).failed(), &explanation);
    assert_contains(cluster.heddle(&["status"]).failed(), &explanation);
    assert_contains(with_token(&cluster, &token, &["member", "recover"]).failed(), &["founding token"]);
    assert_contains(cluster.heddle(&["member", "recover"]).succeeded(), &["may be lost", "serves again"]);

    assert_eq!(cluster.application(&kept)["final_status"], "SUCCEEDED");
    cluster.heddle(&["app", "show", &lost]).failed();
    with_token(&cluster, &token, &["app", "list"]).failed();
    let next = run_job(&cluster);
    assert!(cluster_timestamp(&next) > cluster_timestamp(&lost), "{next}");

    // The consent is used only once. No later leader recovers again, and the next loss needs new consent.
    cluster.down();
    cluster.up();
    assert_eq!(cluster_timestamp(&run_job(&cluster)), cluster_timestamp(&next));
    empty(&cluster, &["rm2", "rm3"]);
    assert_contains(cluster.heddle(&["up", "--dir", &cluster.dir]).failed(), &["empty (rm2, rm3)"]);
}

#[test]
fn an_agent_stops_an_empty_manager_from_founding_a_cluster_and_a_restore_ends_tokens_unless_told() {
    let cluster = Cluster::builder().secure().start();
    let token = create_token(&cluster);
    let ended = run_job(&cluster);
    cluster.heddle(&["backup", "backup"]).succeeded();
    empty(&cluster, &["rm1"]);

    let _manager = cluster.spawn(&["rm", "--conf", &cluster.conf(), "--id", "rm1"]);
    let problem = wait_for("the manager to hear from the agent", || {
        Some(cluster.heddle(&["status"]).failed().to_owned()).filter(|text| text.contains("member recover"))
    });
    assert_contains(&problem, &["the nodes have been in a cluster", "heddle restore"]);

    cluster.heddle(&["restore", "backup"]).succeeded();
    assert_eq!(cluster.application(&ended)["final_status"], "SUCCEEDED");
    with_token(&cluster, &token, &["app", "list"]).failed();
    cluster.heddle(&["restore", "--force", "--keep-tokens", "backup"]).succeeded();
    with_token(&cluster, &token, &["app", "list"]).succeeded();
}

#[test]
fn three_empty_managers_start_afresh_for_a_sound_backup_and_not_for_a_damaged_one() {
    let cluster = Cluster::builder().managers(3).start();
    let ended = run_job(&cluster);
    cluster.heddle(&["backup", "backup"]).succeeded();
    cluster.write("damaged", &fs::read(cluster.path("backup")).unwrap()[..100]);
    empty(&cluster, &["rm1", "rm2", "rm3"]);
    assert_contains(cluster.heddle(&["up", "--dir", &cluster.dir]).failed(), &["Every data folder is empty"]);

    assert_contains(cluster.heddle(&["restore", "damaged"]).failed(), &["damaged or cut short"]);
    assert_contains(cluster.heddle(&["status"]).failed(), &["Every data folder is empty"]);
    cluster.heddle(&["restore", "backup"]).succeeded();
    assert_eq!(cluster.application(&ended)["final_status"], "SUCCEEDED");
    run_job(&cluster);
}

/// Passes connections on to `server`, but closes one that carries a restore as soon as its reply comes.
fn lose_replies_to_restores(listener: TcpListener, server: String, restores: mpsc::Sender<()>) {
    for mut client in listener.incoming().map(Result::unwrap) {
        let mut method = [0; 3];
        client.read_exact(&mut method).unwrap();
        let mut upstream = TcpStream::connect(&server).unwrap();
        upstream.write_all(&method).unwrap();
        let mut from = client.try_clone().unwrap();
        let mut to = upstream.try_clone().unwrap();
        std::thread::spawn(move || std::io::copy(&mut from, &mut to));
        if &method == b"PUT" {
            upstream.read_exact(&mut [0]).unwrap();
            restores.send(()).unwrap();
            client.shutdown(std::net::Shutdown::Both).unwrap();
        } else {
            std::thread::spawn(move || std::io::copy(&mut upstream, &mut client));
        }
    }
}

#[test]
fn a_restore_whose_reply_is_lost_is_not_sent_again() {
    let cluster = Cluster::builder().start();
    cluster.heddle(&["backup", "backup"]).succeeded();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut site = Configuration::load_dir(cluster.conf().as_ref()).unwrap();
    for key in ["yarn.resourcemanager.webapp.address", "yarn.resourcemanager.webapp.address.rm1"] {
        site.set(key, &listener.local_addr().unwrap().to_string());
    }
    cluster.write(&format!("conf/{YARN_SITE}"), site.to_xml());
    let server = cluster.leader().web().trim_start_matches("http://").to_owned();
    let (seen, restores) = mpsc::channel();
    std::thread::spawn(move || lose_replies_to_restores(listener, server, seen));

    let outcome = cluster.heddle(&["--conf", "conf", "restore", "--force", "backup"]);
    assert_contains(outcome.failed(), &["may or may not have taken effect", "heddle app list"]);
    assert_eq!(restores.try_iter().count(), 1);
}

/// Removes what these managers remember about founding tokens, as the loss of their hosts would.
fn lose_cutoffs(cluster: &Cluster, managers: &[&str]) {
    for path in files_under(cluster.dir.as_ref()) {
        let path = path.to_string_lossy();
        let is_of =
            |id: &&str| ["/", "."].iter().any(|mark| path.ends_with(&format!("/{id}{mark}founding-cutoff")));
        if managers.iter().any(is_of) {
            fs::remove_file(&*path).unwrap();
        }
    }
}

#[test]
fn a_replaced_founding_token_stays_void_when_data_folders_are_lost() {
    let cluster = Cluster::builder().secure().managers(3).start();
    let old = cluster.path("old.token");
    fs::copy(cluster.admin_token_file(), &old).unwrap();
    let new = cluster.path("new.token");
    cluster.heddle(&["token", "recover", "--conf", &cluster.conf(), "--out", &new]).succeeded();
    fs::copy(&new, cluster.admin_token_file()).unwrap();
    let issued = UserClaim::read(&Token::read_file(new.as_ref()).unwrap().identifier).unwrap().issued;

    // In each round, the manager that takes the consent has to learn from rm3 that the token was replaced.
    for lost in [&["rm1", "rm2"][..], &["rm1", "rm2", "rm3"]] {
        wait_until("rm3 to record the cutoff", || {
            let text = fs::read_to_string(format!("{}/managers/rm3.founding-cutoff", cluster.dir));
            text.is_ok_and(|text| text.trim() == issued.to_string())
        });
        empty(&cluster, lost);
        lose_cutoffs(&cluster, &["rm1", "rm2"]);
        cluster.heddle(&["up", "--dir", &cluster.dir]).failed();
        assert_contains(with_token(&cluster, &old, &["member", "recover"]).failed(), &["replaced"]);
        assert_contains(cluster.heddle(&["status"]).failed(), &["heddle member recover"]);

        cluster.heddle(&["member", "recover"]).succeeded();
        assert_contains(with_token(&cluster, &old, &["token", "list"]).failed(), &["replaced"]);
        cluster.heddle(&["token", "list"]).succeeded();
    }
}
