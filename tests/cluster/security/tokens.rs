//! A token's life, and where its secret goes.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hadoop::token::{Credentials, KEY_FILE, MASTER_TOKEN_KIND, TokenText, USER_TOKEN_KIND, read_key_file};
use model::calls::{CancelToken, GetNewApplication, SubmitApplication};
use model::records::{LaunchContext, Resources, Submission, Token};
use serde_json::{Value, json};

use super::{HOUR_MS, admin_token, call_as, get, holding, is_taken, issue, secure};
use crate::harness::{HEDDLE, Outcome, Sandbox, assert_contains, files_under, wait_for, wait_until};

fn mode(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn tokens_are_made_listed_and_revoked_and_outlast_the_leader() {
    let cluster = &secure().steady_managers().nodes(0).start();
    let made = cluster.json(&["token", "create", "--user", "alice", "--lifetime", "1h", "--note", "laptop"]);
    let alice = made["file"].as_str().unwrap();
    let token = Token::read_file(alice.as_ref()).unwrap();
    assert_eq!(
        (&made["user"], &made["bearer"], mode(alice)),
        (&json!("alice"), &json!(token.to_text()), 0o600)
    );
    assert_eq!(holding(cluster, alice, &["token", "bearer"]).succeeded().trim(), made["bearer"]);

    assert_contains(holding(cluster, "", &["app", "list"]).failed(), &["HADOOP_TOKEN_FILE_LOCATION"]);
    assert_contains(holding(cluster, "", &["queue", "list"]).failed(), &["HADOOP_TOKEN_FILE_LOCATION"]);
    assert_contains(
        holding(cluster, &cluster.write("junk", "junk"), &["app", "list"]).failed(),
        &["junk", "HDTS"],
    );
    assert_contains(
        holding(cluster, alice, &["token", "create", "--user", "bob"]).failed(),
        &["not an admin"],
    );
    assert_contains(holding(cluster, alice, &["token", "revoke", "0"]).failed(), &["not an admin"]);
    assert_contains(holding(cluster, alice, &["backup", "stolen"]).failed(), &["yarn.admin.acl"]);
    let child =
        holding(cluster, alice, &["token", "create", "--lifetime", "9d", "--out", "child", "--json"]).json();
    assert_eq!(child["expires"], made["expires"]);
    cluster.heddle(&["backup", "backup"]).succeeded();

    cluster.kill_leader();
    cluster.leader();
    let ids =
        |list: Value| list.as_array().unwrap().iter().map(|token| token["id"].clone()).collect::<Value>();
    assert_eq!(ids(holding(cluster, "child", &["token", "list", "--json"]).json()), json!([1, 2]));
    assert_eq!(ids(cluster.json(&["token", "list"])), json!([0, 1, 2]));
    assert_contains(cluster.heddle(&["token", "list", "--user", "alice"]).succeeded(), &["laptop"]);
    assert_eq!(cluster.json(&["token", "revoke", "1"]), json!({ "revoked": [1, 2] }));
    cluster.heddle(&["restore", "backup"]).succeeded();
    assert_contains(
        holding(cluster, "child", &["app", "list"]).failed(),
        &["token 2 of alice has been revoked"],
    );

    // The admin has lost the founding token.
    let lost = admin_token(cluster);
    let bob = issue(cluster, "bob", HOUR_MS);
    holding(cluster, "junk", &["token", "recover", "--user", "ops", "--out", "ops"]).succeeded();
    wait_until("the lost token to end", || {
        holding(cluster, "ops", &["token", "list"]).succeeded();
        !is_taken(cluster, &lost)
    });
    assert!(is_taken(cluster, &bob));
    holding(cluster, "ops", &["token", "revoke", "--user", "bob"]).succeeded();
    assert!(!is_taken(cluster, &bob));
}

#[test]
fn the_last_token_of_any_admin_is_revoked_only_by_force() {
    let cluster = &secure().nodes(0).set("yarn.admin.acl", "ops").start();
    let founding = admin_token(cluster);
    issue(cluster, "alice", HOUR_MS);
    assert_contains(cluster.heddle(&["token", "revoke", "0"]).failed(), &["no admin", "--force"]);
    assert_contains(cluster.heddle(&["token", "revoke", "--user", &cluster.user()]).failed(), &["--force"]);
    call_as(cluster, &founding, &CancelToken { token: founding.clone() }).unwrap_err();
    assert!(is_taken(cluster, &founding));

    let id = cluster.json(&["token", "create", "--user", "ops", "--out", "ops"])["id"].to_string();
    cluster.heddle(&["token", "revoke", "0"]).succeeded();
    assert_contains(holding(cluster, "ops", &["token", "revoke", &id]).failed(), &["--force"]);
    holding(cluster, "ops", &["token", "revoke", &id, "--force"]).succeeded();
    assert_contains(holding(cluster, "ops", &["token", "list"]).failed(), &["revoked"]);
}

#[test]
fn the_last_lasting_token_of_any_admin_is_revoked_only_by_force() {
    let cluster = &secure().nodes(0).set("yarn.admin.acl", "ops").start();
    issue(cluster, &cluster.user(), HOUR_MS / 2);
    issue(cluster, "ops", HOUR_MS / 2).write_file(cluster.path("ops").as_ref()).unwrap();
    assert_contains(cluster.heddle(&["token", "revoke", "0"]).failed(), &["within the hour", "--force"]);
    assert_contains(holding(cluster, "ops", &["token", "revoke", "0"]).failed(), &["--force"]);
    issue(cluster, "ops", 2 * HOUR_MS);
    cluster.heddle(&["token", "revoke", "0"]).succeeded();
}

#[test]
fn a_token_without_a_configuration_runs_nothing() {
    let sandbox = Sandbox::default();
    sandbox.heddle(&["init", "--dir", "kit", "--rms", "127.0.0.1"]).succeeded();
    let text = sandbox.heddle(&["token", "bearer", "kit/admin.token"]).stdout;
    for (variable, value) in [("HADOOP_TOKEN_FILE_LOCATION", "kit/admin.token"), ("HADOOP_TOKEN", &text)] {
        let outcome = Outcome::of(sandbox.program(HEDDLE).env(variable, value).args(["run", "--", "true"]));
        assert_contains(outcome.failed(), &["HADOOP_CONF_DIR", &sandbox.path("state/heddle/cluster/conf")]);
    }
}

#[test]
fn env_names_the_admins_token_only_to_the_clusters_owner() {
    let cluster = secure().nodes(0).start();
    let env = || cluster.heddle(&["env", "--dir", &cluster.dir]);
    assert_contains(env().succeeded(), &[&cluster.admin_token_file()]);
    if !rustix::process::geteuid().is_root() {
        return eprintln!("skipped the rest: only root can give a cluster to another user");
    }
    std::os::unix::fs::chown(Path::new(&cluster.dir).join("cluster.json"), Some(65534), None).unwrap();
    let outcome = env();
    assert_contains(outcome.succeeded(), &["HADOOP_CONF_DIR"]);
    assert!(!outcome.stdout.contains("TOKEN") && outcome.stderr.contains("Ask its owner"), "{outcome}");
}

/// One character for each byte, so that text search can find any bytes.
fn as_text(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

/// The ways in which a program might print a secret.
fn spellings(secret: &[u8]) -> Vec<String> {
    let numbers = format!("{secret:?}");
    let escaped = format!("{:?}", bytes::Bytes::copy_from_slice(secret));
    vec![
        as_text(secret),
        secret.iter().map(|byte| format!("{byte:02x}")).collect(),
        STANDARD.encode(&secret[..30]),
        numbers[1..numbers.len() - 1].to_owned(),
        escaped[2..escaped.len() - 1].to_owned(),
    ]
}

fn holds(bytes: &[u8], spellings: &[String]) -> bool {
    let text = as_text(bytes);
    spellings.iter().any(|spelling| text.contains(spelling))
}

#[test]
fn no_secret_reaches_a_log_a_backup_or_a_file_that_others_can_read() {
    let cluster = &secure().steady_managers().variable("HEDDLE_LOG", "debug").start();
    let [user, passed_on] = [(); 2].map(|()| issue(cluster, &cluster.user(), HOUR_MS));
    user.write_file(cluster.path("user").as_ref()).unwrap();
    assert_eq!(
        holding(cluster, &cluster.path("user"), &["run", "--", "echo", "hello"]).succeeded(),
        "hello\n"
    );

    // As Spark does, the client copies its token into the launch context.
    let mut given = Credentials::default();
    given.add("own", user.clone());
    given.add("passed on", passed_on.clone());
    let command =
        format!("cp $HADOOP_TOKEN_FILE_LOCATION {0}.new; mv {0}.new {0}; sleep 600", cluster.path("copy"));
    let id = cluster.call(&GetNewApplication {}).id;
    let master_launch =
        LaunchContext { commands: vec![command], tokens: given.to_bytes(), ..LaunchContext::default() };
    let submission =
        Submission { master_launch, master_size: Some(Resources::new(128, 1)), ..Submission::new(id) };
    call_as(cluster, &user, &SubmitApplication { submission }).unwrap();
    let received =
        wait_for("the master's tokens", || Credentials::read_file(cluster.path("copy").as_ref()).ok());
    assert_eq!(Vec::from_iter(received.tokens().filter(|token| token.kind == USER_TOKEN_KIND)), [&passed_on]);
    let master = received.find(MASTER_TOKEN_KIND).unwrap();

    // The stream follows a running application, so only the revocation can end it.
    let mut stream = get(&format!("{}/api/v1/apps/{id}/logs?follow=true", cluster.nodes()[0].web()), &user);
    assert_eq!(stream.status(), 200);
    cluster.call(&CancelToken { token: user.clone() });
    stream.body_mut().read_to_vec().unwrap();
    assert_eq!(get(&format!("{}/ws/v1/cluster/apps", cluster.leader().web()), &user).status(), 401);
    cluster.heddle(&["backup", "backup"]).succeeded();
    let backup = fs::read(cluster.path("backup")).unwrap();

    assert!(cluster.log("rm1").contains("DEBUG") && cluster.log("node1").contains("DEBUG"));
    let files = files_under(cluster.dir.as_ref());
    let key = read_key_file(files.iter().find(|path| path.ends_with(KEY_FILE)).unwrap()).unwrap();
    let of = |token: &Token| [spellings(&token.password), vec![token.to_text()]].concat();
    let never_stored = [of(&user), of(&admin_token(cluster)), of(master), spellings(&key.secret)].concat();
    assert!(!holds(&backup, &never_stored) && holds(&backup, &of(&passed_on)));
    assert_eq!(mode(cluster.path("backup")), 0o600);
    let all = [never_stored, of(&passed_on)].concat();
    for path in files.iter().filter(|path| path.symlink_metadata().is_ok_and(|found| found.is_file())) {
        let is_log = path.extension().is_some_and(|extension| extension == "log");
        let mut inside = path.ancestors().take_while(|step| *step != Path::new(&cluster.dir));
        if is_log || inside.all(|step| mode(step) & 0o077 != 0) {
            assert!(!holds(&fs::read(path).unwrap(), &all), "{} holds a secret", path.display());
        }
    }
}
