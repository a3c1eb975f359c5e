//! The audit log: who changed what, and who was refused, in lines of JSON.

mod budget;
mod files;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use budget::CommandBudget;
use config::{ConfigError, Configuration};
use daemon::logging::LogFile;
use files::Files;
use hadoop::rpc::Caller;
use model::certificate::Fingerprint;
use model::date;
use model::records::{NodeId, Refusal, RefusalKind, wall_clock};
use model::text::{escaped, shown};
use serde::{Deserialize, Serialize};

const MAX_MIB: &str = "heddle.rm.audit.max-mb";
/// In each such period, a caller's first few refusals of a call get a line each, and the rest share one.
const SUMMING_PERIOD: Duration = Duration::from_secs(5);
const SINGLE_REFUSALS: u64 = 5;
/// The most pairs of caller and call that are counted apart in one period. All further refusals are counted together.
const MAX_TALLIES: usize = 256;
const ANY: &str = "*";

pub(crate) struct AuditLog(Mutex<Writer>);

struct Writer {
    files: Files,
    budget: CommandBudget,
    is_failing: bool,
    /// The refusals of this period.
    tallies: BTreeMap<Subject, Tally>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Subject {
    user: String,
    /// The proxy user who acted for `user`.
    #[serde(skip_serializing_if = "Option::is_none")]
    real_user: Option<String>,
    address: String,
    call: String,
}

#[derive(Default)]
struct Tally {
    refusals: u64,
    /// The latest of the refusals that got no line of their own.
    unwritten: Option<Line>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Done,
    Refused,
    Unknown,
}

/// The task that a session enters. The index and the node are absent if it has no container.
#[derive(Serialize)]
pub(crate) struct Task {
    /// The user that the task runs as.
    pub(crate) user: String,
    pub(crate) index: Option<u32>,
    pub(crate) node: Option<String>,
}

#[derive(Serialize)]
struct Line {
    time: String,
    #[serde(flatten)]
    subject: Subject,
    change: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    task: Option<Task>,
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<Vec<String>>,
    outcome: Outcome,
    reason: Option<String>,
    /// How many refusals a summary stands for.
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u64>,
    /// Whether this is an admin's change, which the rotation keeps apart from users' changes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    admin: bool,
}

/// A call in progress. If its caller disconnects or the leader changes, the change may still have been made. So an
/// entry that is dropped writes the outcome `unknown`.
pub(crate) struct Entry<'a> {
    log: &'a AuditLog,
    caller: &'a Caller,
    call: &'a str,
    change: Option<String>,
    task: Option<Task>,
    command: Option<Vec<String>>,
    is_admin_change: bool,
}

impl AuditLog {
    pub(crate) fn new(conf: &Configuration, dir: &Path, data: &Path, id: &str) -> Result<Self, ConfigError> {
        let folder = match conf.text("heddle.rm.audit.dir")? {
            Some(folder) => dir.join(folder),
            None => data.with_file_name("audit"),
        };
        Ok(Self::at(folder.join(format!("{id}.log")), LogFile::space(conf, MAX_MIB)?))
    }

    fn at(path: PathBuf, space_bytes: u64) -> Self {
        let files = Files::new(path, space_bytes);
        let budget = CommandBudget::new(space_bytes, Instant::now());
        Self(Mutex::new(Writer { files, budget, is_failing: false, tallies: BTreeMap::new() }))
    }

    pub(crate) fn begin<'a>(
        &'a self,
        caller: &'a Caller,
        call: &'a str,
        change: Option<String>,
    ) -> Entry<'a> {
        Entry { log: self, caller, call, change, task: None, command: None, is_admin_change: false }
    }

    /// Records a certificate that was issued to a node. The node's id is written as the user.
    pub(crate) fn note_enrolment(&self, node: &NodeId, address: Option<IpAddr>, key: Fingerprint) {
        let address = address.map(|address| address.to_string()).unwrap_or_default();
        self.writer().record(Line {
            time: date::format(wall_clock()),
            subject: Subject {
                user: shown(&node.to_string()),
                real_user: None,
                address,
                call: "enrolNode".to_owned(),
            },
            change: Some(format!("issue a certificate for the key {key}")),
            task: None,
            command: None,
            outcome: Outcome::Done,
            reason: None,
            count: None,
            admin: false,
        });
    }

    /// Never returns.
    pub(crate) async fn sum_up_regularly(&self) {
        loop {
            tokio::time::sleep(SUMMING_PERIOD).await;
            self.sum_up();
        }
    }

    /// Writes the refusals that have only been counted, and starts a new period.
    pub(crate) fn sum_up(&self) {
        let mut writer = self.writer();
        for (subject, Tally { refusals, unwritten }) in std::mem::take(&mut writer.tallies) {
            if let Some(latest) = unwritten {
                writer.append(&Line { subject, count: Some(refusals - SINGLE_REFUSALS), ..latest });
            }
        }
    }

    fn writer(&self) -> MutexGuard<'_, Writer> {
        self.0.lock().expect("a panic ends the process")
    }
}

impl Writer {
    fn record(&mut self, line: Line) {
        if line.outcome != Outcome::Refused {
            return self.append(&line);
        }
        let subject = if self.tallies.len() < MAX_TALLIES || self.tallies.contains_key(&line.subject) {
            line.subject.clone()
        } else {
            Subject { user: ANY.to_owned(), real_user: None, address: ANY.to_owned(), call: ANY.to_owned() }
        };
        let tally = self.tallies.entry(subject).or_default();
        tally.refusals += 1;
        if tally.refusals > SINGLE_REFUSALS {
            tally.unwritten = Some(line);
        } else {
            self.append(&line);
        }
    }

    /// Writes one line. A failure is only logged, because a full disk must not stop the cluster.
    fn append(&mut self, line: &Line) {
        let mut bytes = serde_json::to_vec(line).expect("a line holds only text and numbers");
        bytes.push(b'\n');
        let written = self.files.append(&bytes);
        if let Err(error) = &written
            && !self.is_failing
        {
            tracing::error!("cannot write the audit log {}: {error}", self.files.path().display());
        }
        self.is_failing = written.is_err();
    }
}

impl Entry<'_> {
    pub(crate) fn is_change(&self) -> bool {
        self.change.is_some()
    }

    pub(crate) fn set_task(&mut self, task: Option<Task>) {
        self.task = task;
    }

    /// Unlike other text, a command is not cut short, because its end could be what matters. So the call must be refused
    /// if the caller has used up its room for long commands.
    pub(crate) fn set_command(&mut self, command: Option<&[Vec<u8>]>) -> Result<(), Refusal> {
        let Some(command) = command else { return Ok(()) };
        let text = |bytes: &Vec<u8>| {
            str::from_utf8(bytes).map_or_else(|_| bytes.escape_ascii().to_string(), escaped)
        };
        let command: Vec<String> = command.iter().map(text).collect();
        let bytes = serde_json::to_vec(&command).expect("a command holds only text").len() as u64;
        let payer = self.caller.real_user.as_deref().unwrap_or(&self.caller.user);
        self.log.writer().budget.charge(payer, bytes, Instant::now())?;
        self.command = Some(command);
        Ok(())
    }

    pub(crate) fn mark_as_admin_change(&mut self) {
        self.is_admin_change = true;
    }

    pub(crate) fn end(mut self, refusal: Option<&Refusal>) {
        match refusal {
            None if self.change.is_some() => self.write(Outcome::Done, None),
            None | Some(Refusal { kind: RefusalKind::Standby, .. }) => {}
            Some(refusal) => self.write(Outcome::Refused, Some(&refusal.message)),
        }
    }

    fn write(&mut self, outcome: Outcome, reason: Option<&str>) {
        let subject = Subject {
            user: shown(&self.caller.user),
            real_user: self.caller.real_user.as_deref().map(shown),
            address: self.caller.address.ip().to_string(),
            call: shown(self.call),
        };
        let change = self.change.take();
        self.log.writer().record(Line {
            time: date::format(wall_clock()),
            subject,
            change: change.as_deref().map(shown),
            task: self.task.take(),
            command: self.command.take(),
            outcome,
            reason: reason.map(shown),
            count: None,
            admin: self.is_admin_change && outcome != Outcome::Refused,
        });
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        if self.change.is_some() {
            self.write(Outcome::Unknown, Some("the caller hung up or the leader changed before the reply"));
        }
    }
}

/// Lists the first few of `items`, for the description of a change.
pub(crate) fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    const MOST: usize = 8;
    let mut items = items.into_iter();
    let first = items.by_ref().take(MOST).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => first,
        rest => format!("{first} and {rest} more"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    const SPACE_BYTES: u64 = 20_000;

    /// Of every file, which together must be within the space.
    fn all_lines(folder: &Path) -> Vec<Value> {
        let files = std::fs::read_dir(folder).unwrap();
        let text: String = files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
        assert!(text.len() as u64 <= SPACE_BYTES);
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn setting() -> (tempfile::TempDir, AuditLog, Caller) {
        let folder = tempfile::tempdir().unwrap();
        let log = AuditLog::at(folder.path().join("rm1.log"), SPACE_BYTES);
        let address = "127.0.0.1:1".parse().unwrap();
        (folder, log, Caller::named("alice".to_owned(), address))
    }

    #[test]
    fn a_flood_of_refusals_is_summed_up() {
        let (folder, log, caller) = setting();
        for number in 0..10_000 {
            log.begin(&caller, "read", None).end(Some(&Refusal::general(format!("no {number}"))));
        }
        log.sum_up();
        log.sum_up();
        let lines = all_lines(folder.path());
        let counts: Vec<_> = lines.iter().map(|line| line["count"].as_u64().unwrap_or(1)).collect();
        assert_eq!(counts, [1, 1, 1, 1, 1, 9995]);
        assert_eq!([&lines[5]["user"], &lines[5]["reason"]], ["alice", "no 9999"]);
    }

    #[test]
    fn refusals_under_ever_new_names_displace_no_change() {
        let (folder, log, caller) = setting();
        for period in 0..10 {
            log.begin(&caller, "change", Some(format!("change {period}"))).end(None);
            for number in 0..1000 {
                let stranger = Caller { user: format!("user{number}"), ..caller.clone() };
                log.begin(&stranger, "change", Some("try".to_owned())).end(Some(&Refusal::general("no")));
            }
            log.sum_up();
        }
        let lines = all_lines(folder.path());
        assert_eq!(lines.iter().filter(|line| line["outcome"] == "done").count(), 10);
        let rest = 1000 - MAX_TALLIES as u64 - SINGLE_REFUSALS;
        assert!(lines.iter().any(|line| line["user"] == ANY && line["count"] == rest));
    }

    #[test]
    fn changes_of_users_displace_no_change_of_an_admin() {
        let (folder, log, caller) = setting();
        for round in 0..30 {
            let mut entry = log.begin(&caller, "refresh", Some(round.to_string()));
            entry.mark_as_admin_change();
            entry.end(None);
            for number in 0..200 {
                log.begin(&caller, "submit", Some(number.to_string())).end(None);
            }
        }
        assert_eq!(all_lines(folder.path()).iter().filter(|line| line["admin"] == true).count(), 30);
    }

    #[test]
    fn long_commands_displace_no_change() {
        let (folder, log, caller) = setting();
        log.begin(&caller, "change", Some("first".to_owned())).end(None);
        let run = |caller: &Caller, length| {
            let mut entry = log.begin(caller, "session", Some("run".to_owned()));
            let refusal = entry.set_command(Some(&[vec![1; length]])).err();
            entry.end(refusal.as_ref());
            refusal.is_none()
        };
        let for_bob = Caller { user: "bob".to_owned(), real_user: Some("alice".into()), ..caller.clone() };
        assert_eq!((0..1000).filter(|_| run(&caller, 200) || run(&for_bob, 200)).count(), 1);
        assert!(run(&caller, 10));
        assert!(all_lines(folder.path()).iter().any(|line| line["change"] == "first"));
    }

    #[test]
    fn the_newest_changes_are_kept_within_the_space() {
        let (folder, log, caller) = setting();
        for number in 0..1000 {
            log.begin(&caller, "change", Some(number.to_string())).end(None);
        }
        let number = |line: &Value| line["change"].as_str().unwrap().parse().unwrap();
        let mut kept: Vec<usize> = all_lines(folder.path()).iter().map(number).collect();
        kept.sort_unstable();
        assert!(kept.len() > 50);
        assert_eq!(kept, Vec::from_iter(1000 - kept.len()..1000));
    }

    #[test]
    fn changes_and_refusals_are_written_and_reads_are_not() {
        let (folder, log, caller) = setting();
        let change = || Some("a\n{\"user\":\"bob\"}\u{1b}[2J".to_owned());
        log.begin(&caller, "read", None).end(None);
        log.begin(&caller, "read", None).end(Some(&Refusal::general("no")));
        log.begin(&caller, "change", change()).end(None);
        log.begin(&caller, "change", change()).end(Some(&Refusal::new(RefusalKind::Standby, "")));

        let text = std::fs::read_to_string(folder.path().join("rm1.log")).unwrap();
        let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(
            lines.iter().map(|line| &line["outcome"]).collect::<Vec<_>>(),
            ["refused", "done", "unknown"]
        );
        assert!(lines.iter().all(|line| line["user"] == "alice") && !text.contains('\u{1b}'));
    }
}
