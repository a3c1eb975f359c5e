//! The name that the user goes by on the cluster.

use std::process::Command;
use std::{env, fs};

/// `HADOOP_USER_NAME`, else the name of the operating-system account, as in Hadoop's clients.
pub fn name() -> String {
    env::var("HADOOP_USER_NAME").ok().filter(|name| !name.trim().is_empty()).unwrap_or_else(account)
}

pub(crate) fn account() -> String {
    let uid = rustix::process::geteuid().as_raw().to_string();
    local_account(&uid).or_else(directory_account).unwrap_or(uid)
}

fn local_account(uid: &str) -> Option<String> {
    let accounts = fs::read_to_string("/etc/passwd").ok()?;
    let account = accounts.lines().find(|line| line.split(':').nth(2) == Some(uid))?;
    account.split(':').next().map(str::to_owned)
}

/// `id` also knows the accounts of a directory service.
fn directory_account() -> Option<String> {
    let answer = Command::new("id").arg("-un").output().ok().filter(|answer| answer.status.success())?;
    Some(String::from_utf8(answer.stdout).ok()?.trim().to_owned())
}

/// A name that a caller claims goes into logs and the environment of containers, so each door checks it.
pub fn check(name: &str) -> Result<(), String> {
    const MAX_BYTES: usize = 256;
    if name.trim().is_empty() || name.len() > MAX_BYTES || name.contains(char::is_control) {
        return Err(format!("the user name must be 1 to {MAX_BYTES} bytes with no control character"));
    }
    Ok(())
}
