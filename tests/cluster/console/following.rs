//! One page, never loaded again, follows a job while the RMs die under it.

use super::{MARKUP, assert_clean, confirm, two_queues};
use crate::harness::{Browser, Master, assert_contains, kill, wait_until};

#[test]
fn a_job_is_followed_from_its_wait_to_its_kill_across_a_failover() {
    let cluster = two_queues().steady_managers().start();
    let browser = Browser::start();
    let mut holder = Master::register(&cluster, "etl");
    holder.obtain(1, 4096);
    let script = format!("echo \"$0\"; {}; echo later; echo aside >&2; sleep 600", cluster.gate("go"));
    let id = cluster.submit(&["--name", MARKUP, "--", "sh", "-c", &script, MARKUP]);

    let leader = cluster.leader();
    browser.open(leader.web());
    browser.run("window.isFirstLoad = true");
    assert_contains(&browser.wait_for_text("#waiting", "waits:"), &[MARKUP]);
    browser.click(&format!("#waiting-{id} .name"));
    assert_contains(&browser.wait_for_text("#why", "waits:"), &["Why it waits", "Held by"]);
    assert_eq!(browser.run("return document.querySelector('#why a').title"), holder.id.to_string());
    assert_eq!([browser.text("h1"), browser.text("#status")], [MARKUP, "Waiting"]);
    assert_eq!(browser.url(), format!("{}/cluster/app/{id}", leader.web()));

    cluster.heddle(&["app", "kill", &holder.id.to_string()]).succeeded();
    browser.wait_for_text("#status", "Running");
    browser.wait_for_text(".log", MARKUP);
    assert_clean(&browser);

    // What is being typed outlasts both the refreshes and the RM that served the page.
    browser.click("#ask-kill");
    browser.type_into("#kill input", "no longer");
    kill(leader.pid);
    browser.wait_for_text("#banner", "is not answering");
    cluster.write("go", "");
    assert_eq!(browser.wait_for_text(".log", "later").trim_end(), format!("{MARKUP}\nlater"));
    assert_eq!(browser.run("return document.activeElement.value"), "no longer");
    browser.type_into("#kill input", &format!(" needed{}", Browser::ENTER));
    browser.wait_for_text("#status", "Killed");
    assert_contains(&browser.text("#why"), &["Why it was killed", "no longer needed"]);
    assert_eq!(cluster.application(&id)["state"], "KILLED");

    browser.click("#logs .tabs a[href*=stderr]");
    browser.wait_for_text(".log", "aside");
    assert_contains(&browser.text("#timeline"), &["Attempt 1", "Master", "Task 0"]);
    browser.click("header [data-section=overview]");
    browser.wait_for_text("#health", &format!("{} is not answering", leader.id));

    cluster.kill_leader();
    browser.wait_for_text("#banner", "The cluster has no leader");
    assert_eq!(browser.text("h1"), "Overview");
    browser.click("header [data-section=nodes]");
    browser.wait_for_text("#problem", "2 of the 3 resource managers must be running");
    cluster.up();
    browser.wait_for_text("#list", "Running");
    drain_and_resume(&browser);
    wait_until("the banner to go", || browser.text("#banner").is_empty());
    assert_eq!(browser.run("return window.isFirstLoad"), true);
    assert_clean(&browser);
}

fn drain_and_resume(browser: &Browser) {
    browser.click("#list .name");
    confirm(browser, "drain", "0");
    browser.wait_for_text("#status", "Drained");
    confirm(browser, "resume", "");
    browser.wait_for_text("#status", "Running");
}
