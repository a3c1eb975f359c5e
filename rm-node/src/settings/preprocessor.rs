//! The submission pre-processor: rules that set a queue, a label and a tag by the submitter's host.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use config::{ConfigError, Configuration, read_text};
use model::records::Submission;
use model::text::shown;
use regex_lite::Regex;

const FILE: &str = "yarn.resourcemanager.submission-preprocessor.file-path";

pub(crate) struct Preprocessor {
    path: PathBuf,
    /// `None` if the file is read only once.
    interval: Option<Duration>,
    rules: Mutex<Arc<Vec<Rule>>>,
    /// Locked while the file is read. Other submissions do not wait for it, and use the rules that were read before.
    source: Mutex<Source>,
}

struct Source {
    checked: Instant,
    modified: Option<SystemTime>,
}

#[derive(Debug, Default)]
struct Rule {
    host: String,
    pattern: Option<Regex>,
    queue: Option<String>,
    label: Option<String>,
    tag: Option<String>,
}

impl Preprocessor {
    /// Returns `None` if the pre-processor is switched off. The rules are read later, by [`Self::load`].
    pub(super) fn read(conf: &Configuration) -> Result<Option<Arc<Self>>, ConfigError> {
        if !conf.flag("yarn.resourcemanager.submission-preprocessor.enabled", false)? {
            return Ok(None);
        }
        let Some(path) = conf.path(FILE)? else {
            tracing::warn!("the submission pre-processor has no rules, since {FILE} is not set");
            return Ok(None);
        };
        let interval =
            conf.number("yarn.resourcemanager.submission-preprocessor.file-refresh-interval-ms", 60_000i64)?;

        Ok(Some(Arc::new(Self {
            rules: Mutex::default(),
            interval: u64::try_from(interval).ok().filter(|millis| *millis > 0).map(Duration::from_millis),
            source: Mutex::new(Source { checked: Instant::now(), modified: None }),
            path,
        })))
    }

    /// Reads the rules for the first time. They choose queues and labels, so the RM must not start without them.
    pub(super) fn load(&self) -> anyhow::Result<()> {
        let mut source = self.source.lock().expect("a panic ends the process");
        let rules = source.newer_rules(&self.path).map_err(|problem| {
            anyhow::anyhow!("cannot use {}, which {FILE} names: {problem}", self.path.display())
        })?;
        *self.rules() = Arc::new(rules.unwrap_or_default());
        Ok(())
    }

    fn rules(&self) -> MutexGuard<'_, Arc<Vec<Rule>>> {
        self.rules.lock().expect("a panic ends the process")
    }

    /// Rewrites a submission by the rule for its caller. This blocks on the file and on the name service.
    pub(crate) fn apply(&self, submission: &mut Submission, caller: IpAddr) {
        if let Ok(mut source) = self.source.try_lock()
            && self.interval.is_some_and(|interval| source.checked.elapsed() >= interval)
        {
            match source.newer_rules(&self.path) {
                Ok(Some(newer)) => *self.rules() = Arc::new(newer),
                Ok(None) => {}
                Err(problem) => tracing::warn!(
                    "the pre-processor's rules are unchanged: {}: {problem}",
                    self.path.display()
                ),
            }
        }
        let rules = self.rules().clone();
        let address = caller.to_canonical();
        let names: Vec<_> =
            dns_lookup::lookup_addr(&address).into_iter().chain([address.to_string()]).collect();
        rewrite(submission, &rules, &names);
    }
}

impl Source {
    /// Reads the rules, or returns `None` if the file has not changed since it was last read.
    fn newer_rules(&mut self, path: &Path) -> Result<Option<Vec<Rule>>, String> {
        self.checked = Instant::now();
        let modified = path.metadata().and_then(|file| file.modified()).map_err(|error| error.to_string())?;
        if self.modified.is_some_and(|before| modified <= before) {
            return Ok(None);
        }
        self.modified = Some(modified);
        let text = read_text(path).map_err(|error| error.message)?;
        parse(&text).map(Some)
    }
}

fn parse(text: &str) -> Result<Vec<Rule>, String> {
    let mut rules: Vec<Rule> = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let mut words = line.split_whitespace();
        let Some(host) = words.next().filter(|host| !host.starts_with('#')) else { continue };
        let mut rule = Rule { host: host.to_owned(), pattern: Regex::new(host).ok(), ..Rule::default() };
        let items = words.filter_map(|item| item.split_once('='));
        for (key, value) in
            items.filter(|(key, value)| !key.is_empty() && !value.is_empty() && !value.contains('='))
        {
            let field = match key {
                "Q" => &mut rule.queue,
                "NL" => &mut rule.label,
                "TA" => &mut rule.tag,
                _ => return Err(format!("line {number} has the key `{}`; use Q, NL or TA", shown(key))),
            };
            *field = Some(value.to_owned());
        }
        if rule.queue.is_some() || rule.label.is_some() || rule.tag.is_some() {
            match rules.iter_mut().find(|earlier| earlier.host == host) {
                Some(earlier) => *earlier = rule,
                None => rules.push(rule),
            }
        }
    }
    if rules.is_empty() { Err("it holds no rules".to_owned()) } else { Ok(rules) }
}

/// `names` are the caller's host name and address. Only the first is matched against expressions.
fn rewrite(submission: &mut Submission, rules: &[Rule], names: &[String]) {
    let matches = |rule: &&Rule| {
        rule.pattern.as_ref().zip(names.first()).is_some_and(|(pattern, name)| pattern.is_match(name))
    };
    let exact = names.iter().find_map(|name| rules.iter().find(|rule| rule.host == *name));
    let chosen =
        exact.or_else(|| rules.iter().find(matches)).or_else(|| rules.iter().find(|rule| rule.host == "*"));
    let Some(Rule { queue, label, tag, .. }) = chosen else { return };
    if let Some(queue) = queue {
        submission.queue.clone_from(queue);
    }
    if label.is_some() {
        submission.label.clone_from(label);
    }
    submission.tags.extend(tag.as_deref().map(str::to_lowercase));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::APPLICATION;

    fn outcome(rules: &str, host: &str, tags: &[&str]) -> String {
        let tags = tags.iter().map(|tag| tag.to_string()).collect();
        let mut submission = Submission { tags, ..Submission::new(APPLICATION) };
        rewrite(&mut submission, &parse(rules).unwrap(), &[host.to_owned()]);
        assert_eq!(submission.name, "N/A");
        let Submission { queue, label, tags, .. } = submission;
        format!("{queue} [{}] [{}]", label.unwrap_or_default(), Vec::from_iter(tags).join(" "))
    }

    #[test]
    fn cs_3_one_rule_is_chosen_by_the_callers_host() {
        let rules = "host.cluster1.com NL=foo Q=bar TA=cluster:cluster1
            host.cluster2.com Q=hello NL=zuess TA=cluster:cluster2
            host.cluster.*.com Q=hello NL=reg TA=cluster:reg
            host.cluster.*.com Q=hello NL=reg TA=cluster:reg
            * TA=cluster:other Q=default NL=barfoo
            host.testcluster1.com Q=default";
        for (host, tags, expected) in [
            ("host.cluster1.com", &[][..], "bar [foo] [cluster:cluster1]"),
            ("host.cluster2.com", &["mytag:foo"], "hello [zuess] [cluster:cluster2 mytag:foo]"),
            ("host2.cluster3.com", &["mytag:foo"], "default [barfoo] [cluster:other mytag:foo]"),
            ("host.cluster100.com", &[], "hello [reg] [cluster:reg]"),
            ("host.testcluster1.com", &[], "default [] []"),
        ] {
            assert_eq!(outcome(rules, host, tags), expected, "{host}");
        }
    }

    #[test]
    fn odd_lines_and_items_are_skipped_and_the_last_repeat_wins() {
        let rules = "#h Q=comment\n( Q=invalid\nh Q=first\nh Q=a Q=b NL= =x TA=a=b\nh nothing";
        assert_eq!(outcome(rules, "h", &[]), "b [] []");
        assert_eq!(outcome(rules, "other", &[]), "b [] []");
        assert!(parse("h Q=a\nh X=1").unwrap_err().contains("line 2") && parse("# none").is_err());
    }
}
