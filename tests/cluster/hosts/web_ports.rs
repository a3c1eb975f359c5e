//! What browsers and Prometheus make of the web ports of a default `heddle init`.

use std::fs;

use config::managers;
use hadoop::security::host_of;

use super::init::{conf, init};
use super::one_machine::{Daemons, manager_address};
use crate::harness::{Outcome, Sandbox};

const MANUAL: &str = include_str!("../../../docs/monitoring.md");

/// Whether the certificate at `address` lasts for so many more days. OpenSSL must accept it with these options.
#[track_caller]
fn lasts(sandbox: &Sandbox, address: &str, options: &[&str], days: u32) -> bool {
    let mut connect = sandbox.program("openssl");
    connect.args([
        "s_client",
        "-CAfile",
        "kit/conf/heddle-ca.pem",
        "-verify_return_error",
        "-connect",
        address,
    ]);
    let shown = sandbox.write("shown.pem", Outcome::of(connect.args(options)).succeeded());
    let seconds = (days * 86_400).to_string();
    Outcome::of(sandbox.program("openssl").args(["x509", "-in", &shown, "-checkend", &seconds])).code == 0
}

#[test]
fn safari_and_the_documented_prometheus_jobs_accept_the_certificates() {
    let sandbox = Sandbox::default();
    let outcome = init(&sandbox, &format!("--rms {} --set heddle.nm.enforcement=watch", manager_address()));
    // A folder of the first release has none, and this is also how one is renewed.
    fs::remove_file(sandbox.path("kit/rm1/secrets/rm1/browser.crt")).unwrap();
    assert!(init(&sandbox, "").succeeded().contains("Copy each host's folder again"));
    let daemons = Daemons::start(&sandbox, &outcome);
    let node = daemons.nodes(1).remove(0);

    let manager = managers(&conf(&sandbox, "conf")).unwrap().remove(0).web;
    let by_host = ["-verify_ip", host_of(&manager)];
    // It has been valid for two days.
    assert_eq!([800, 823].map(|days| lasts(&sandbox, &manager, &by_host, days)), [true, false]);

    let name = MANUAL.split_once("server_name: ").unwrap().1.split('}').next().unwrap();
    let node = node["web"].as_str().unwrap().trim_start_matches("https://");
    assert!(lasts(&sandbox, node, &["-servername", name, "-verify_hostname", name], 1));
    daemons.stop();

    // The port goes on working once the certificate for browsers is of no use.
    let mut sign = sandbox.program("openssl");
    sign.args(["req", "-x509", "-subj", "/CN=other", "-key", "kit/rm1/secrets/rm1/tls.key"]);
    Outcome::of(sign.args(["-out", "kit/rm1/secrets/rm1/browser.crt"])).succeeded();
    let daemons = Daemons::start(&sandbox, &outcome);
    daemons.nodes(1);
    assert!(lasts(&sandbox, &manager, &by_host, 3000));
    assert!(daemons.stop().contains("browser.crt is of no use"));
}
