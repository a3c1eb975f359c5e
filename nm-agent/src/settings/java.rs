//! Makes the node's Java reachable both ways: YARN's applications run `$JAVA_HOME/bin/java`, and people type `java`.

use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::environment::Variables;

const JAVA_HOME: &str = "JAVA_HOME";

/// Sets `JAVA_HOME` from `PATH`, or adds to `PATH` from `JAVA_HOME`, if only one of them leads to a Java. A service
/// reads no shell's profile, so an agent under systemd seldom has both.
pub(super) fn complete(variables: &mut Variables) {
    let path = variables.get("PATH").cloned().unwrap_or_default();
    let on_path = env::split_paths(&path).map(|folder| folder.join("java")).find(|java| is_program(java));
    match (variables.get(JAVA_HOME).filter(|home| !home.is_empty()), on_path) {
        (None, Some(java)) => {
            if let Some(home) = home_of(&java) {
                variables.insert(JAVA_HOME.to_owned(), home.into());
            }
        }
        (Some(home), None) => {
            let folders = env::split_paths(&path).chain([Path::new(home).join("bin")]);
            if let Ok(path) = env::join_paths(folders) {
                variables.insert("PATH".to_owned(), path);
            }
        }
        _ => {}
    }
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// The folder whose `bin/java` is this program, or what it links to.
fn home_of(java: &Path) -> Option<PathBuf> {
    let target = java.canonicalize().ok()?;
    let mut homes = [target.as_path(), java].into_iter().filter_map(|java| java.parent()?.parent());
    homes.find(|home| is_program(&home.join("bin/java"))).map(Path::to_owned)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn either_variable_gives_the_other() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let home = root.join("jdk");
        fs::create_dir_all(home.join("bin")).unwrap();
        fs::write(home.join("bin/java"), "").unwrap();
        fs::set_permissions(home.join("bin/java"), fs::Permissions::from_mode(0o755)).unwrap();
        symlink(home.join("bin/java"), root.join("java")).unwrap();

        let mut variables = Variables::from([("PATH".to_owned(), root.into())]);
        complete(&mut variables);
        assert_eq!(variables[JAVA_HOME], home);

        variables.insert("PATH".to_owned(), "/nowhere".into());
        complete(&mut variables);
        assert_eq!(variables["PATH"], *format!("/nowhere:{}/bin", home.display()));
    }
}
