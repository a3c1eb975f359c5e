//! `heddle run -it`, `heddle run -i` and `heddle task exec` from another host, through the death of every daemon
//! that began them.

use super::site::{NODES, Site};
use crate::harness::{Outcome, Terminal, assert_contains, wait_until};

#[test]
fn sessions_outlast_the_leader_the_master_and_the_agent() {
    let Some(site) = &Site::install() else { return };
    for daemon in ["rm1", "rm2", "rm3", NODES[0]] {
        site.start(daemon);
    }
    wait_until("the node", || site.is_in_state(NODES[0], "RUNNING"));
    site.admit_user();
    let bash = |arguments: &[&str]| {
        let mut terminal =
            Terminal::start(site.as_user().arg("heddle").args(arguments).args(["--", "bash", "--norc"]));
        terminal.expect_shell();
        terminal
    };
    let mut task = bash(&["run", "-it"]);
    let id = site.list("app list")[0]["id"].as_str().unwrap().to_owned();
    let mut command = bash(&["task", "exec", "-it", &id, "0"]);
    task.press("echo note-$(id -un) >tmp/note; echo written-$?\r");
    task.expect("written-0");
    command.press("echo $(cat tmp/note) $(id -un) $(stat -c %U $(tty))\r");
    command.expect("note-ann ann ann");
    command.press(
        "echo relays-$(grep -hs -A9 '^Name:.heddle-relay' /proc/[0-9]*/status | grep ^Uid | sort -u)\r",
    );
    command.expect("relays-Uid: 65534 65534 65534 65534\r");

    site.stop(&site.leader(), "KILL");
    let node = site.host(NODES[0]);
    node.shell("kill -KILL $(grep -lsa 'heddle.am.$' /proc/[0-9]*/cmdline | cut -d/ -f3)");
    task.expect("AM was restarted");
    site.stop(NODES[0], "KILL");
    for terminal in [&mut task, &mut command] {
        terminal.expect_shell();
    }

    assert_contains(site.user(&["task", "exec", &id, "0", "--", "true"]).failed(), &["no firewall"]);

    // The new agent finds the keeper that the old one started.
    site.start(NODES[0]);
    wait_until("a new session", || {
        site.user(&["task", "exec", &id, "0", "--", "cat", "tmp/note"]).stdout == "note-ann\n"
    });
    let script = "head -c 3000000 /dev/urandom >/tmp/data && heddle run -i -- sh -c 'cat /dev/stdin' </tmp/data | cmp - /tmp/data";
    Outcome::of(site.as_user().args(["sh", "-c", script])).succeeded();

    command.press("exit 3\r");
    assert_eq!(command.finish(), 3);
    task.press("exit 0\r");
    assert_eq!(task.finish(), 0);
}
