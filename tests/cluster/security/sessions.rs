//! Sessions with tasks, for callers whose rights have limits.

use std::fs::File;
use std::io::Write;

use hadoop::token::TokenText;

use super::{HOUR_MS, OWNER, issue, secure};
use crate::harness::{HEDDLE, Outcome, Running, assert_contains, wait_until};

#[test]
fn a_proxy_user_enters_only_its_users_tasks_and_a_revoked_token_cuts_no_input_off() {
    let builder = secure().set("heddle.nm.users.allowed", OWNER).set("heddle.nm.users.trusted", OWNER);
    let builder = builder.set("hadoop.proxyuser.oozie.users", "*").set("hadoop.proxyuser.oozie.hosts", "*");
    let cluster = &builder.start();
    for user in [OWNER, "oozie"] {
        issue(cluster, user, HOUR_MS).write_file(cluster.path(user).as_ref()).unwrap();
    }
    Outcome::of(cluster.program("mkfifo").arg("pipe")).succeeded();
    let mut pipe = File::options().read(true).write(true).open(cluster.path("pipe")).unwrap();
    let script = r#"exec "$0" run -i -- sh -c 'head -n1; [ "$(cat)" = rest ]' <pipe"#;
    let caller = Running::start(
        cluster.program("sh").env("HADOOP_TOKEN_FILE_LOCATION", OWNER).args(["-c", script, HEDDLE]),
    );
    writeln!(pipe, "first").unwrap();
    wait_until("the task to read", || caller.stdout() == "first\n");
    let id = cluster.json(&["app", "list"])[0]["id"].as_str().unwrap().to_owned();

    let exec = ["task", "exec", &id, "0", "--", "true"];
    let exec_for = |user: &str| {
        let mut command = cluster.program(HEDDLE);
        Outcome::of(
            command.env("HADOOP_TOKEN_FILE_LOCATION", "oozie").env("HADOOP_PROXY_USER", user).args(exec),
        )
    };
    cluster.heddle(&exec).succeeded();
    exec_for(OWNER).succeeded();
    assert_contains(exec_for(&cluster.user()).failed(), &["While oozie acts for", "belongs to nobody"]);

    cluster.heddle(&["token", "revoke", "--user", OWNER]).succeeded();
    wait_until("the warning", || caller.stderr().contains("its task still gets its input"));
    writeln!(pipe, "rest").unwrap();
    drop(pipe);
    caller.finish().failed();
    cluster.heddle(&["app", "wait", &id]).succeeded();
}
