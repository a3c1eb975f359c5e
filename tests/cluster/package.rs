//! The release archive and the Debian package, built from the programs under test.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use crate::harness::{Outcome, Sandbox, assert_contains, built_programs, files_under};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[track_caller]
fn run(program: &str, arguments: &[&str]) -> String {
    Outcome::of(Command::new(program).args(arguments)).succeeded().to_owned()
}

fn names_under(folder: &str) -> Vec<String> {
    let name = |path: &Path| path.strip_prefix(folder).unwrap().display().to_string();
    files_under(folder.as_ref()).iter().map(|path| name(path)).collect()
}

#[test]
fn the_package_works_outside_the_checkout_for_a_user_who_is_not_root() {
    let folder = tempfile::Builder::new().prefix("heddle-package-").tempdir_in("/tmp").unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    let out = folder.path().to_str().unwrap();
    let programs = built_programs().to_str().unwrap();
    let built = run(&format!("{ROOT}/packaging/build"), &["--from", programs, "--out", out, "--level", "1"]);
    let mut built = built.lines();

    let mut prefix = format!("{out}/archive");
    fs::create_dir(&prefix).unwrap();
    run("tar", &["-xf", built.next().unwrap(), "-C", &prefix, "--strip-components=1"]);
    let names = names_under(&prefix);
    assert_contains(
        &names.join("\n"),
        &[
            "lib/systemd/system/heddle-containers.service",
            "lib/systemd/system/heddle-nm.service",
            "lib/systemd/system/heddle-rm@.service",
            "share/bash-completion/completions/heddle",
            "share/fish/vendor_completions.d/heddle.fish",
            "share/zsh/vendor-completions/_heddle",
            "share/heddle/monitoring/alerts.yml",
            "share/doc/heddle/LICENSE",
            "share/man/man1/heddle.1.gz",
        ],
    );
    if Path::new("/etc/debian_version").exists() {
        let package = built.next().unwrap();
        assert_contains(&run("dpkg-deb", &["--field", package]), &[VERSION, "Depends: libc6 (>= 2."]);
        run("dpkg-deb", &["--extract", package, &format!("{out}/package")]);
        prefix = format!("{out}/package/usr");
        assert_eq!(names_under(&prefix), names);
    }

    let script = "for program in heddle rm-node nm-agent am-client; do $program --version; done
                  heddle run -n 2 -- sh -c 'echo task $HEDDLE_TASK_INDEX of user $(id -u).'";
    let printed =
        run(&format!("{ROOT}/tests/as-a-stranger"), &[ROOT, &format!("{prefix}/bin"), "sh", "-ec", script]);
    assert_eq!(printed.matches(&format!(" {VERSION}\n")).count(), 4, "{printed}");
    assert_contains(&printed, &["task 0 of user", "task 1 of user"]);
    assert!(!printed.contains("user 0."), "{printed}");
}

#[test]
fn the_program_runs_jobs_under_another_name() {
    let sandbox = Sandbox::default();
    let renamed = sandbox.path("heddle-linux");
    // A copy by this process could leave its descriptor with another test's child, and the file busy.
    run("cp", &[built_programs().join("heddle").to_str().unwrap(), &renamed]);
    assert_eq!(Outcome::of(sandbox.program(renamed).args(["run", "--", "echo", "hi"])).succeeded(), "hi\n");
}

#[test]
fn bash_completes_commands_and_options() {
    let sandbox = Sandbox::default();
    sandbox.write("heddle.bash", sandbox.heddle(&["completions", "bash"]).succeeded());
    let script = r#"source heddle.bash; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
                    _heddle heddle "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}""#;
    for (words, expected) in [(["heddle", "app", "wh"], "why\n"), (["heddle", "run", "--mem"], "--memory\n")]
    {
        assert_eq!(
            Outcome::of(sandbox.program("bash").args(["-c", script, "-"]).args(words)).succeeded(),
            expected
        );
    }
}

#[test]
fn each_program_and_command_has_a_manual_page() {
    let sandbox = Sandbox::default();
    sandbox.heddle(&["man", "pages"]).succeeded();
    for page in ["heddle", "heddle-run", "heddle-app-why", "rm-node", "nm-agent", "am-client"] {
        assert_contains(&sandbox.read(&format!("pages/{page}.1")), &[&format!(".TH {page} 1"), "Example"]);
    }
    assert_eq!(sandbox.read("pages/heddle-cleanup.1"), "");
    sandbox.write("file", "");
    assert_contains(sandbox.heddle(&["man", "file"]).failed(), &["cannot write the manual pages into file"]);
}
