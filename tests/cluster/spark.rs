//! Unmodified Spark, given only `heddle env` and ordinary options.

use std::fs;

use job::APPLICATION_KIND;
use serde_json::{Value, json};

use crate::harness::{
    Browser, Cluster, HEDDLE, Java, Kdc, Outcome, Peer, Running, assert_contains, files_under, wait_within,
};

const JOB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/spark/count_digits.py");
const RESULT: &str = "counted 488890 digits";
const EXECUTORS: usize = 2;
const QUICK_JVM: &str = Java::QUICK;

pub(crate) struct Spark {
    pub(crate) cluster: Cluster,
    java: Java,
    /// `NAME=value`, on top of `heddle env`.
    variables: Vec<String>,
}

impl Spark {
    fn start() -> Self {
        let java = Java::take_turn();
        Self { cluster: java.cluster().managers(3).nodes(2).start(), java, variables: Vec::new() }
    }

    /// Spark gets a token of its own, in place of the admin's.
    fn start_secure() -> Self {
        let java = Java::take_turn();
        let cluster = java.cluster().secure().managers(3).nodes(2).start();
        let made = cluster.json(&["token", "create"]);
        Self::on(cluster, java, made["file"].as_str().unwrap())
    }

    pub(crate) fn on(cluster: Cluster, java: Java, token_file: &str) -> Self {
        Self { cluster, java, variables: vec![format!("HADOOP_TOKEN_FILE_LOCATION={token_file}")] }
    }

    /// Without it, Spark packs its jars and the nodes unpack them.
    fn installed_jars(&self) -> String {
        format!("spark.yarn.jars=local:{}/*", self.java.jars().display())
    }

    fn submit(&self, mode: &str, settings: &[String], arguments: &[&str]) -> Running {
        let cluster = &self.cluster;
        fs::create_dir(cluster.path("events")).unwrap();
        let usual = [
            format!("spark.executor.instances={EXECUTORS}"),
            "spark.scheduler.minRegisteredResourcesRatio=1".to_owned(),
            format!("spark.yarn.stagingDir={}", cluster.path("staging")),
            "spark.eventLog.enabled=true".to_owned(),
            "spark.eventLog.compress=false".to_owned(),
            "spark.eventLog.rolling.enabled=false".to_owned(),
            format!("spark.eventLog.dir={}", cluster.path("events")),
            format!("spark.local.dir={}", cluster.path("tmp")),
            format!("spark.driver.extraJavaOptions={QUICK_JVM}"),
            format!("spark.executor.extraJavaOptions={QUICK_JVM}"),
            format!("spark.yarn.am.extraJavaOptions={QUICK_JVM}"),
        ];
        let mut command = cluster.program("sh");
        command.env_remove("YARN_CONF_DIR").env("SPARK_HOME", &self.java.spark_home);
        command.args(["-c", r#"eval "$("$0" env --dir "$1")" && shift && exec "$@""#, HEDDLE, &cluster.dir]);
        command.arg("env").args(&self.variables).arg(self.java.spark_home.join("bin/spark-submit"));
        command.args(["--master", "yarn", "--deploy-mode", mode]);
        command.args(usual.iter().chain(settings).flat_map(|setting| ["--conf", setting]));
        Running::start(command.arg(JOB).args(arguments))
    }

    fn application(&self) -> Value {
        let list = self.cluster.json(&["app", "list"]);
        let own: Vec<_> =
            list.as_array().unwrap().iter().filter(|it| it["type"] != APPLICATION_KIND).collect();
        assert_eq!(own.len(), 1, "{list}");
        self.cluster.application(own[0]["id"].as_str().unwrap())
    }

    /// The job gave the right result on its first attempt, with the executors that it began with.
    fn assert_clean_run(&self, mode: &str, outcome: &Outcome) {
        let printed = outcome.succeeded();
        let id = self.application()["id"].as_str().unwrap().to_owned();
        self.cluster.heddle(&["app", "wait", &id]).succeeded();
        let application = self.application();
        assert_eq!((&application["type"], &application["attempt"]), (&"SPARK".into(), &1.into()));
        match mode {
            "client" => assert_contains(printed, &[RESULT]),
            _ => assert_contains(self.cluster.heddle(&["app", "logs", &id]).succeeded(), &[RESULT]),
        }
        let [log] = &files_under(self.cluster.path("events").as_ref())
            .into_iter()
            .filter(|path| path.extension().is_none_or(|extension| extension != "crc"))
            .collect::<Vec<_>>()[..]
        else {
            panic!("there should be one event log");
        };
        let events = fs::read_to_string(log).unwrap();
        let count = |event| events.matches(&format!(r#""Event":"SparkListener{event}""#)).count();
        assert_eq!((count("ExecutorAdded"), count("ExecutorRemoved"), count("TaskEnd")), (EXECUTORS, 0, 8));
    }

    /// A job that stays in its second stage until `resume`.
    pub(crate) fn submit_and_hold(&self, mode: &str) -> Running {
        self.submit_and_hold_with(mode, &[])
    }

    fn submit_and_hold_with(&self, mode: &str, settings: &[String]) -> Running {
        let meeting = self.cluster.path("meeting");
        fs::create_dir(&meeting).unwrap();
        let job = self.submit(mode, &[settings, &[self.installed_jars()]].concat(), &[&meeting]);
        wait_within(Java::PATIENCE, "a task in the second stage", || {
            assert!(!job.has_ended(), "spark-submit ended early");
            files_under(meeting.as_ref()).pop()
        });
        job
    }

    pub(crate) fn resume(&self, mode: &str, job: Running) {
        self.cluster.write("meeting/resume", "");
        self.assert_clean_run(mode, &job.finish_within(Java::PATIENCE));
    }

    /// Walks through the pages of a held job, from its tracking URL.
    fn shows_its_ui(&self) {
        let browser = Browser::start();
        let application = self.application();
        let web = self.cluster.leader().web().to_owned();
        let id = application["id"].as_str().unwrap();
        assert_eq!(application["tracking_url"], format!("{web}/proxy/{id}/"));
        browser.open(&format!("{web}/proxy/{id}/"));
        if !self.variables.is_empty() {
            let token = self.cluster.heddle(&["token", "bearer"]).succeeded().trim().to_owned();
            browser.type_into("#sign-in input", &format!("{token}{}", Browser::ENTER));
            browser.click("#own-page");
        }
        browser.wait_for_text("h3", "Spark Jobs");
        browser.click("#activeJob-table a.name-link");
        // This one uses storage.
        browser.click(".expand-dag-viz");
        browser.wait_for_text("#dag-viz-graph", "Stage 1");
        browser.click("#completedStage-table a.name-link");
        // Scripts fill these two tables from Spark's REST API.
        browser.wait_for_text("#active-tasks-table", "SUCCESS");
        browser.click(".navbar a[href$='/executors/']");
        browser.wait_for_text("#active-executors-table", "driver");
        assert_eq!(browser.faults(), [""; 0]);

        let reach = "return fetch('/ws/v1/cluster/apps').then(() => 'read', () => 'refused')
            .then(api => [window.origin, localStorage.getItem('heddle.token'), api])";
        assert_eq!(browser.run(reach), json!(["null", null, "refused"]));
    }

    /// Leaves the job held.
    fn fails_over(&self, mode: &str) -> Running {
        let job = self.submit_and_hold(mode);
        let containers = || {
            let list = self.application()["containers"].as_array().unwrap().clone();
            list.iter().map(|container| container["id"].clone()).collect::<Vec<_>>()
        };
        let before = containers();
        assert_eq!(before.len(), EXECUTORS + 1);

        let killed = self.cluster.kill_leader();
        assert_ne!(self.cluster.leader().id, killed.id);
        // Each heartbeat of Spark's master is logged, and nothing else happens now.
        let applied = || self.cluster.leader().status["applied_index"].as_u64().unwrap();
        let after_election = applied();
        wait_within(Java::PATIENCE, "Spark's heartbeats", || (applied() > after_election + 1).then_some(()));
        assert_eq!(containers(), before);
        job
    }
}

#[test]
fn runs_in_client_mode_with_its_jars_in_an_archive() {
    let spark = Spark::start();
    let outcome = spark.submit("client", &[], &[]).finish_within(Java::PATIENCE);
    spark.assert_clean_run("client", &outcome);
}

#[test]
fn runs_in_cluster_mode_staged_on_hdfs() {
    let spark = Spark::start();
    let hdfs = Peer::start("hdfs.sh", &[]);
    let settings = [spark.installed_jars(), format!("spark.yarn.stagingDir={}/staging", hdfs.url)];
    let outcome = spark.submit("cluster", &settings, &[]).finish_within(Java::PATIENCE);
    spark.assert_clean_run("cluster", &outcome);
    assert_contains(&hdfs.read("namenode.log"), &["/__spark_conf__.zip is closed"]);
}

#[test]
fn runs_and_shows_its_ui_in_cluster_mode_on_a_secure_cluster() {
    let spark = Spark::start_secure();
    let job = spark.submit_and_hold("cluster");
    spark.shows_its_ui();
    spark.resume("cluster", job);
}

#[test]
fn outlasts_the_leader_and_shows_its_ui_in_client_mode() {
    let spark = Spark::start();
    let job = spark.fails_over("client");
    spark.shows_its_ui();
    spark.resume("client", job);
}

#[test]
fn outlasts_the_leader_in_cluster_mode() {
    let spark = Spark::start();
    spark.resume("cluster", spark.fails_over("cluster"));
}

/// Spark's configuration says `kerberos`, and its AM still calls the RM and the nodes with tokens.
#[test]
#[ignore = "slow; tests/slow runs it"]
fn runs_with_a_kerberos_ticket_alone() {
    let java = Java::take_turn();
    let kdc = Kdc::start();
    let cluster = java.cluster().kerberos(&kdc).start();
    kdc.add_principal(&cluster.user(), &cluster.user());
    let cache = kdc.kinit(&cluster.user());
    let options = format!("{QUICK_JVM} {}", kdc.java_option());
    let variables = vec![
        "--unset=HADOOP_TOKEN_FILE_LOCATION".to_owned(),
        format!("KRB5CCNAME={cache}"),
        format!("JAVA_TOOL_OPTIONS={options}"),
    ];
    let spark = Spark { cluster, java, variables };
    let settings = ["driver", "executor"].map(|part| format!("spark.{part}.extraJavaOptions={options}"));
    let job = spark.submit_and_hold_with("cluster", &settings);
    let browser = Browser::with_tickets(&kdc, &cache);
    browser.open(spark.application()["tracking_url"].as_str().unwrap());
    browser.wait_for_text("h3", "Spark Jobs");
    spark.resume("cluster", job);
}
