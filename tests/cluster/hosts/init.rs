//! The folder that `heddle init` writes.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use config::{Configuration, managers};

use crate::harness::{HEDDLE, Outcome, Sandbox, assert_contains, files_under};

/// These are IP addresses, because `init` would look names up. Nothing is sent to them.
pub(super) const HOSTS: &str = "192.0.2.1,192.0.2.2,192.0.2.3";

pub(super) fn init(sandbox: &Sandbox, arguments: &str) -> Outcome {
    sandbox
        .heddle(&[&["init", "--dir", "kit"], &arguments.split_whitespace().collect::<Vec<_>>()[..]].concat())
}

/// The mode and content of each file, by its path below the folder.
fn contents(sandbox: &Sandbox, folder: &str) -> BTreeMap<String, (u32, Vec<u8>)> {
    let folder = sandbox.path(folder);
    let read = |path: &Path| {
        let name = path.strip_prefix(&folder).unwrap().to_str().unwrap().to_owned();
        (name, (mode(path), fs::read(path).unwrap()))
    };
    files_under(folder.as_ref()).iter().map(|path| read(path)).collect()
}

fn mode(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

pub(super) fn conf(sandbox: &Sandbox, folder: &str) -> Configuration {
    Configuration::load_dir(sandbox.path(&format!("kit/{folder}")).as_ref()).unwrap()
}

fn site_file(key: &str, value: &str) -> String {
    format!("<configuration><property><name>{key}</name><value>{value}</value></property></configuration>")
}

#[test]
fn secrets_are_closed_and_only_where_they_are_needed_whatever_the_umask() {
    for umask in ["000", "077"] {
        let sandbox = Sandbox::default();
        let script = format!("umask {umask}; exec \"$0\" init --dir kit --rms {HOSTS}");
        let outcome = Outcome::of(sandbox.program("sh").args(["-c", &script, HEDDLE]));
        assert_contains(
            outcome.succeeded(),
            &["kit/rm2/ 'root@192.0.2.2:/etc/heddle/'", "heddle-rm@rm3", "heddle-nm", "kit/admin.token"],
        );
        assert_eq!(outcome.stderr, "");

        let (secret, public): (BTreeMap<_, _>, BTreeMap<_, _>) = (contents(&sandbox, "kit").into_iter())
            .partition(|(name, _)| {
                ["secrets/", "authority/", ".token"].iter().any(|part| name.contains(part))
            });
        assert!(secret.values().all(|(mode, _)| *mode == 0o600), "{umask}");
        assert!(public.values().all(|(mode, _)| *mode == 0o644), "{umask}");
        for folder in ["authority", "rm1/secrets/rm1", "node/secrets/node"] {
            assert_eq!(mode(sandbox.path(&format!("kit/{folder}"))), 0o700, "{folder}");
        }
        let names = |folder| contents(&sandbox, folder).into_keys().collect::<Vec<_>>().join(" ");
        assert_eq!(names("kit/conf"), "capacity-scheduler.xml core-site.xml heddle-ca.pem yarn-site.xml");
        assert_eq!(
            names("kit/rm2/secrets"),
            "rm2/browser.crt rm2/issuer.crt rm2/issuer.key rm2/tls.crt rm2/tls.key rm2/token.key"
        );
        assert_eq!(names("kit/node/secrets"), "node/tls.crt node/tls.key");

        let token_key = String::from_utf8_lossy(&secret["authority/token.key"].1);
        for (name, (_, bytes)) in &public {
            let text = String::from_utf8_lossy(bytes);
            assert!(!text.contains("PRIVATE KEY") && !text.contains(token_key.trim()), "{name}");
        }
        let copies = |file: &str| secret.values().filter(|(_, bytes)| *bytes == secret[file].1).count();
        assert_eq!(["authority/ca.key", "rm1/secrets/rm1/tls.key"].map(copies), [1, 1]);
    }
}

#[test]
fn another_clusters_files_are_taken_without_their_secrets_and_addresses() {
    let sandbox = Sandbox::default();
    sandbox.write("old/yarn-site.xml", site_file("yarn.resourcemanager.hostname", "192.0.2.77"));
    sandbox.write("old/core-site.xml", site_file("hadoop.security.authentication", "kerberos"));
    sandbox.write("old/capacity-scheduler.xml", include_str!("../queues/fixtures/weights.xml"));
    sandbox.write("old/log4j.properties", "kept");
    sandbox.write("old/rm.keytab", "hush");
    sandbox.write("old/server.pem", "-----BEGIN PRIVATE KEY-----");
    fs::set_permissions(sandbox.write("old/notes", "hush"), Permissions::from_mode(0o640)).unwrap();
    let outcome = init(&sandbox, &format!("--rms {HOSTS} --from old"));
    outcome.succeeded();
    assert_contains(
        &outcome.stderr,
        &["rm.keytab is left out", "server.pem is left out", "notes is left out"],
    );

    let files = contents(&sandbox, "kit/conf");
    assert_eq!(files.len(), 5, "{:?}", files.keys());
    assert_eq!(sandbox.read("kit/node/log4j.properties"), "kept");
    assert_eq!(sandbox.read("kit/rm1/capacity-scheduler.xml"), sandbox.read("old/capacity-scheduler.xml"));
    assert!(!conf(&sandbox, "conf").iter().any(|(_, value)| value == "192.0.2.77"));
}

#[test]
fn bad_arguments_are_explained_and_leave_nothing_behind() {
    let sandbox = Sandbox::default();
    for (arguments, code, reason) in [
        ("", 1, "--rms HOST,HOST,HOST"),
        ("--add-rm 192.0.2.4", 1, "has not written"),
        ("--rms 192.0.2.1,,192.0.2.2", 2, "a host's name or IP address"),
        ("--rms https://192.0.2.1", 2, "a host's name or IP address"),
        ("--rms 0.0.0.0", 2, "by which the other hosts reach"),
        ("--rms 192.0.2.1:99999", 2, "four ports"),
        ("--rms 192.0.2.1,127.0.0.1", 1, "loopback"),
        ("--rms 192.0.2.1 --nodes ../etc", 2, "a host's name or IP address"),
        ("--rms 192.0.2.1 --from absent", 1, "absent"),
        ("--rms 192.0.2.1 --data-dir data", 1, "whole path"),
        ("--rms 192.0.2.1 --admin=", 1, "user name"),
        ("--rms 192.0.2.1 --set memory", 2, "KEY=VALUE"),
        ("--rms 192.0.2.1 --set yarn.scheduler.minimum-allocation-mb=lots", 1, "minimum-allocation-mb"),
        ("--rms 192.0.2.1 --set yarn.scheduler.capacity.root.default.capacity=50", 1, "root"),
        (
            "--rms 192.0.2.1 --set heddle.security.enabled=false --set yarn.http.policy=",
            1,
            "only secure clusters",
        ),
    ] {
        let outcome = init(&sandbox, arguments);
        assert!(outcome.code == code && outcome.stderr.contains(reason), "{outcome}");
        assert!(!Path::new(&sandbox.path("kit")).exists(), "{arguments}");
    }
}

#[test]
fn a_folder_that_exists_loses_nothing() {
    for name in ["conf/yarn-site.xml", "admin.token", "authority/ca.key", "rm2/notes", "node/notes"] {
        let sandbox = Sandbox::default();
        sandbox.write(&format!("kit/{name}"), "mine");
        let before = contents(&sandbox, "kit");
        assert_contains(init(&sandbox, &format!("--rms {HOSTS}")).failed(), &["choose a new folder"]);
        assert_eq!(contents(&sandbox, "kit"), before, "{name}");
    }

    let sandbox = Sandbox::default();
    sandbox.write("kit/README", "mine");
    init(&sandbox, &format!("--rms {HOSTS}")).succeeded();
    assert_eq!(sandbox.read("kit/README"), "mine");
    let before = contents(&sandbox, "kit");
    assert_contains(init(&sandbox, "").succeeded(), &["up to date"]);
    for (arguments, reason) in [
        ("--rms 192.0.2.9", "never overwritten"),
        ("--remove-rm rm7", "the managers are rm1, rm2, rm3"),
        ("--remove-rm rm1 --remove-rm rm2 --remove-rm rm3", "add the new ones first"),
        ("--add-rm 192.0.2.4 --admin bo --set yarn.scheduler.minimum-allocation-mb=lots", "lots"),
    ] {
        assert_contains(init(&sandbox, arguments).failed(), &[reason]);
        assert!(contents(&sandbox, "kit") == before, "{arguments}");
    }
}

#[test]
fn a_hosts_folder_that_is_removed_is_made_again_with_a_new_key() {
    let sandbox = Sandbox::default();
    init(&sandbox, &format!("--rms {HOSTS}")).succeeded();
    let before = contents(&sandbox, "kit");
    for folder in &["kit/rm2", "kit/node"] {
        fs::remove_dir_all(sandbox.path(folder)).unwrap();
    }
    init(&sandbox, "").succeeded();
    let after = contents(&sandbox, "kit");
    let changed: Vec<_> = before.keys().filter(|name| before[*name] != after[*name]).cloned().collect();
    assert_eq!(
        changed.join(" "),
        "node/secrets/node/tls.crt node/secrets/node/tls.key rm2/secrets/rm2/browser.crt \
         rm2/secrets/rm2/issuer.crt rm2/secrets/rm2/issuer.key \
         rm2/secrets/rm2/tls.crt rm2/secrets/rm2/tls.key"
    );
}

#[test]
fn a_token_file_that_was_copied_as_text_is_explained() {
    let sandbox = Sandbox::default();
    init(&sandbox, "--rms 127.0.0.1").succeeded();
    let text = sandbox.heddle(&["token", "bearer", "kit/admin.token"]).stdout;
    let mut command = sandbox.program(HEDDLE);
    command.args(["--conf", "kit/conf", "app", "list"]);
    let outcome = Outcome::of(command.env("HADOOP_TOKEN_FILE_LOCATION", sandbox.write("pasted", &text)));
    assert_contains(outcome.failed(), &["pasted", "a token's text goes in HADOOP_TOKEN"]);
    assert!(!outcome.stderr.contains("folder") && !outcome.stderr.contains(text.trim()), "{outcome}");
}

#[test]
fn later_hosts_and_settings_reach_every_folder_and_change_no_key() {
    let sandbox = Sandbox::default();
    init(&sandbox, &format!("--rms {HOSTS} --data-dir /srv/heddle")).succeeded();
    let mut secrets = contents(&sandbox, "kit");
    secrets.retain(|_, (mode, _)| *mode == 0o600);
    sandbox.write("kit/conf/resource-types.xml", site_file("yarn.resource-types", "licence"));

    init(&sandbox, "--remove-rm rm3").succeeded();
    let outcome = init(&sandbox, "--add-rm 192.0.2.4 --nodes 192.0.2.50 --set heddle.nm.users.min-uid=500");
    assert_contains(
        outcome.succeeded(),
        &["kit/rm4/ 'root@192.0.2.4:", "root@192.0.2.50:", "/srv/heddle/rm", "heddle member add rm4"],
    );
    for folder in ["conf", "rm1", "rm4", "node", "node-192.0.2.50"] {
        let conf = conf(&sandbox, folder);
        let ids: Vec<_> = managers(&conf).unwrap().into_iter().map(|manager| manager.id).collect();
        assert_eq!(ids, ["rm1", "rm2", "rm4"], "{folder}");
        assert!(!conf.iter().any(|(key, _)| key.ends_with(".rm3")), "{folder}");
        assert!(conf.contains("yarn.resource-types") && conf.contains("heddle.nm.users.min-uid"), "{folder}");
    }
    let after = contents(&sandbox, "kit");
    assert!(secrets.iter().all(|(name, file)| after[name] == *file));
}
