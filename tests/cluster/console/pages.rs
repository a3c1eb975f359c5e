//! Every page, empty and busy, on one cluster.

use model::calls::{Allocate, GetNewReservation, SubmitReservation};
use model::records::{
    ExecutionType, Grant, Interpreter, ReservationDefinition, Resources, Stage, UpdateKind, UpdateRequest,
    wall_clock,
};

use super::{MARKUP, assert_clean, confirm, two_queues};
use crate::harness::{Browser, Cluster, Master, assert_contains, wait_for, wait_until};

struct Tour {
    browser: Browser,
    web: String,
    cluster: Cluster,
}

#[test]
fn every_page_says_what_is_going_on() {
    let builder = two_queues().queues(&[
        ("root.queues", "default,etl,plan"),
        ("root.etl.capacity", "25"),
        ("root.plan.capacity", "25"),
        ("root.plan.reservable", "true"),
    ]);
    let cluster = builder.set("yarn.cluster.max-application-priority", 5).start();
    let tour = Tour { browser: Browser::start(), web: cluster.leader().web().to_owned(), cluster };
    for path in ["/", "/cluster/queues"] {
        let answer = crate::rest::Web::at(tour.web.clone()).fetch(path);
        assert_contains(answer.expect(200), &["<html"]);
    }
    tour.empty_and_unknown();
    tour.a_failed_job_and_its_long_log();
    tour.changes_to_a_running_application();
    tour.searching();
    tour.a_plan();
    tour.other_sites_are_refused();
}

impl Tour {
    /// Every page must also fit a phone.
    #[track_caller]
    fn visit(&self, path: &str, text: &str) -> String {
        self.browser.open(&format!("{}{path}", self.web));
        let shown = self.browser.wait_for_text("main", text);
        self.browser.resize(375, 700);
        assert_eq!(self.browser.run("return document.documentElement.scrollWidth <= 375"), true, "{path}");
        self.browser.resize(1280, 900);
        assert_clean(&self.browser);
        shown
    }

    fn empty_and_unknown(&self) {
        assert_contains(&self.visit("/cluster", "No applications yet"), &["Healthy", "4\u{a0}GiB", "Leader"]);
        self.visit("/cluster/reservations", "No reservations");
        self.visit("/cluster/nodes?q=absent", "No node matches");
        self.visit("/cluster/app/application_1_0001", "This cluster has no application application_1_0001");
        self.visit("/cluster/app/%3Cb%3E", "This address is malformed");
        self.visit("/cluster/apps?q=a&page=-1", "Change or remove `page=-1`");
        self.visit("/cluster/node/absent:1", "No node absent:1");
        self.visit("/cluster/elsewhere", "no route to /cluster/elsewhere");
    }

    fn a_failed_job_and_its_long_log(&self) {
        let script = "[ $HEDDLE_TASK_INDEX = 0 ] || { seq 20000; exit 3; }";
        let id = self.cluster.submit(&["-n", "2", "--name", "counting", "--", "sh", "-c", script]);
        self.visit(&format!("/cluster/app/{id}"), "Why it failed");
        assert_contains(&self.browser.wait_for_text("#timeline", "Exit 3"), &["Task 0", "Succeeded"]);
        self.browser.wait_for_text("#logs h2", "Task 1");
        assert!(!self.browser.wait_for_text(".log", "20000").starts_with("1\n"));
        self.browser.click("[data-earlier]");
        let whole: String = (1..=20_000).map(|number| format!("{number}\n")).collect();
        assert!(self.browser.wait_for_text(".log", "1\n2\n3\n") == whole);
        self.browser.click("#timeline a[title$='_000002']");
        self.browser.wait_for_text("#logs", "stdout is empty");
    }

    fn changes_to_a_running_application(&self) {
        let browser = &self.browser;
        let mut master = Master::register(&self.cluster, "default");
        let mut grant = master.obtain(1, 1024).remove(0);
        master.launch(&grant, "sleep 600");
        grant = update(&mut master, &grant, UpdateKind::Decrease, Some(Resources::new(512, 1)), None);
        grant = update(&mut master, &grant, UpdateKind::Demote, None, Some(ExecutionType::Opportunistic));
        update(&mut master, &grant, UpdateKind::Promote, None, Some(ExecutionType::Guaranteed));
        self.visit(&format!("/cluster/app/{}", master.id), "of 512\u{a0}MiB");
        let marks =
            browser.run("return [...document.querySelectorAll('.track title')].map(it => it.textContent)");
        assert_eq!(marks, serde_json::json!(["Shrunk to 512\u{a0}MiB, 1\u{a0}vcore", "Demoted", "Promoted"]));

        confirm(browser, "priority", "9");
        browser.wait_for_text("#priority [role=alert]", "Its priority is now 5");
        browser.click("#priority [data-close]");
        browser.wait_for_text("#present-priority", "5");
        confirm(browser, "move", "root.etl");
        browser.wait_for_text("#queue", "root.etl");
        browser.click("#queue a");
        assert_contains(
            &browser.wait_for_text("#users", "root.etl"),
            &[&self.cluster.user(), "512\u{a0}MiB of"],
        );
        self.visit("/cluster/scheduler", "Nothing waits");
        self.visit(&format!("/cluster/node/{}", grant.container.node), &grant.container.id.to_string());
        self.visit("/cluster/nodes", "12%");
    }

    fn searching(&self) {
        let browser = &self.browser;
        self.visit("/cluster/apps", "counting");
        browser.type_into("body", "/");
        assert_eq!(browser.run("return document.activeElement.id"), "search");
        browser.type_into("#search", "COUNT default");
        wait_until("one row to be left", || browser.text("tbody .name") == "counting");
        assert_eq!(browser.url(), format!("{}/cluster/apps?q=COUNT+default", self.web));
        browser.click("#tab-status-running");
        browser.wait_for_text("main", "No application matches");
        browser.run("history.back()");
        browser.wait_for_text("tbody", "counting");
    }

    fn a_plan(&self) {
        let arrival = wall_clock() + 1_200_000;
        let stage = Stage { size: Resources::new(1024, 1), containers: 1, gang: 1, duration_ms: 600_000 };
        let definition = ReservationDefinition {
            name: MARKUP.into(),
            arrival,
            deadline: arrival + 900_000,
            interpreter: Interpreter::All,
            stages: vec![stage],
            recurrence: "0".into(),
            priority: None,
        };
        let id = self.cluster.call(&GetNewReservation {});
        self.cluster.call(&SubmitReservation { id, queue: "plan".into(), definition });
        assert_contains(&self.visit("/cluster/reservations", MARKUP), &["root.plan", "10 min"]);
    }

    /// Only the pages of an RM may call the console's routes, and they may call nothing else.
    fn other_sites_are_refused(&self) {
        let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
        let alias = self.web.replace("127.0.0.1", "localhost");
        for (origin, path, status) in [
            (alias.as_str(), "/console/apps", 200),
            (&alias, "/ws/v1/cluster/apps", 403),
            (self.cluster.nodes()[0].web(), "/console/apps", 403),
            ("null", "/console/apps", 403),
        ] {
            let response = agent.get(format!("{}{path}", self.web)).header("Origin", origin).call().unwrap();
            let is_shared = response.headers().contains_key("access-control-allow-origin");
            assert_eq!((response.status().as_u16(), is_shared), (status, status == 200), "{origin} {path}");
        }
    }
}

fn update(
    master: &mut Master,
    Grant { container, .. }: &Grant,
    kind: UpdateKind,
    size: Option<Resources>,
    execution: Option<ExecutionType>,
) -> Grant {
    let mut updates =
        vec![UpdateRequest { id: container.id, version: container.version, kind, size, execution }];
    wait_for("an update", || {
        let request = Allocate { updates: std::mem::take(&mut updates), ..Allocate::default() };
        let mut reply = master.allocate(request).unwrap();
        assert_eq!(reply.update_errors, []);
        reply.updated.pop().map(|(_, grant)| grant)
    })
}
