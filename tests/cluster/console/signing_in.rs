//! The console of a secure cluster.

use hadoop::rpc::Identity;
use hadoop::token::TokenText;
use model::calls::{CancelToken, CreateToken};
use model::records::Token;

use super::{assert_clean, confirm, two_queues};
use crate::harness::{Browser, Cluster, Daemon, Master, assert_contains, kill};

/// Every host has this account.
const OWNER: &str = "nobody";

fn issue(cluster: &Cluster, user: &str) -> Token {
    let renewer = user.to_owned();
    let user = Some(user.to_owned());
    cluster.call(&CreateToken { user, lifetime_ms: None, renewer, note: String::new() }).token
}

#[track_caller]
fn sign_in(browser: &Browser, text: &str) {
    browser.type_into("#sign-in input", &format!("{text}{}", Browser::ENTER));
}

#[test]
fn a_token_shows_and_allows_only_what_is_its_users() {
    let builder = two_queues().secure().steady_managers().set("yarn.http.policy", "HTTPS_ONLY");
    let cluster = builder.set("heddle.nm.users.allowed", OWNER).set("heddle.nm.users.trusted", OWNER).start();
    let [owner, stranger] = [OWNER, "bob"].map(|user| issue(&cluster, user));
    let mut master = Master::register_as(&cluster, Identity::Token(owner.clone()));
    let grant = master.obtain(1, 128).remove(0);
    master.launch(&grant, "echo private > <LOG_DIR>/stdout; sleep 600");

    // The node's own link leads to the console, and is still the address once the viewer has signed in.
    let browser = Browser::start();
    let id = master.id.to_string();
    browser.open(&format!("{}/node/containerlogs/{}/{OWNER}", cluster.nodes()[0].web(), grant.container.id));
    browser.wait_for_text("#sign-in", "This cluster needs a token");
    let page = browser.url();
    let serves = |manager: &Daemon| page.starts_with(&format!("{}/cluster/app/{id}?", manager.web()));
    let server = cluster.managers().into_iter().find(serves).unwrap_or_else(|| panic!("{page}"));
    sign_in(&browser, "tökén");
    browser.wait_for_text("#sign-in [role=alert]", "That is not a token");

    sign_in(&browser, &stranger.to_text());
    browser.wait_for_text("h1", "You may not see this");
    assert_eq!(browser.text("#viewer"), "bob");
    browser.click("header [data-section=apps]");
    browser.wait_for_text("main", "No applications yet");
    browser.click("header [data-section=nodes]");
    browser.click("#list .name");
    browser.wait_for_text("#containers", "not yours to see: 1 container");
    assert_eq!(browser.text("#actions"), "");
    cluster.call(&CancelToken { token: stranger });
    browser.wait_for_text("#sign-in [role=alert]", "oken");
    assert_eq!(browser.run("return document.querySelector('main').textContent"), "");

    browser.open(&page);
    sign_in(&browser, &owner.to_text());
    browser.wait_for_text(".log", "private");
    assert_eq!(browser.run("return document.cookie"), "");
    kill(server.pid);
    browser.wait_for_text("#banner", "is not answering");
    confirm(&browser, "kill", "");
    assert_contains(&browser.wait_for_text("#why", "Why it was killed"), &[OWNER]);
    browser.click("#sign-out");
    browser.wait_for_text("#sign-in", "Sign in");
    assert_eq!(browser.run("return localStorage.getItem('heddle.token') === null"), true);
    assert_clean(&browser);
}

#[test]
fn signing_out_clears_the_page_with_no_manager_up_and_ends_the_tickets_once_one_is_back() {
    let cluster = Cluster::builder().secure().nodes(0).start();
    let master = Master::register(&cluster, "default");
    let manager = cluster.leader();
    let browser = Browser::start();
    let id = master.id.to_string();
    browser.open(&format!("{}/cluster/apps", manager.web()));
    let token = issue(&cluster, &cluster.user()).to_text();
    sign_in(&browser, &token);
    browser.wait_for_text("main", &id);
    let agent = ureq::Agent::config_builder()
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .build()
        .new_agent();
    let request = agent.post(format!("{}/api/v1/apps/{id}/ticket", manager.web()));
    let issued = request.header("Authorization", format!("Bearer {token}")).send_empty().unwrap().into_body();
    let issued: serde_json::Value = serde_json::from_reader(issued.into_reader()).unwrap();
    let status = || {
        agent.get(format!("{}{}", manager.web(), issued["path"].as_str().unwrap())).call().unwrap().status()
    };
    assert_eq!(status(), 302);

    kill(manager.pid);
    browser.wait_for_text("#banner", "keeps trying");
    browser.click("#sign-out");
    browser.wait_for_text("#sign-in", "Sign in");
    assert_eq!(browser.run("return document.querySelector('main').textContent + localStorage.length"), "0");
    cluster.up();
    crate::harness::wait_until("the ticket to end", || status() == 401);
}
