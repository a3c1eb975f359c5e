//! Reads and checks mapping rules, in the legacy format and in JSON.

use std::collections::BTreeMap;

use config::split_list;
use model::text::shown;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::reader::Reader;
use super::source::full_key;
use super::{Problem, QueueTree};

const MAX_RULES: usize = 100_000;
const VARIABLES: [&str; 6] =
    ["%user", "%primary_group", "%secondary_group", "%application", "%specified", "%default"];

#[derive(Debug, Default)]
pub(super) struct Mappings {
    pub rules: Vec<Rule>,
    /// Whether the rules also apply to a submission that names its queue.
    pub overrides: bool,
}

#[derive(Debug)]
pub(super) struct Rule {
    pub subject: Subject,
    /// `None` matches everything.
    pub name: Option<String>,
    pub action: Action,
    pub fallback: Fallback,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Subject {
    User,
    Group,
    Application,
}

/// A target is a path in which any part may be a variable.
#[derive(Debug)]
pub(super) enum Action {
    Place { target: String, may_create: bool },
    SetDefault(String),
    Reject,
}

/// What a matching rule does when its target cannot be used.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Fallback {
    #[default]
    Skip,
    PlaceDefault,
    Reject,
}

#[derive(Deserialize)]
struct JsonRules {
    #[serde(default)]
    rules: Vec<JsonRule>,
    #[serde(flatten)]
    unknown: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct JsonRule {
    #[serde(rename = "type")]
    subject: Subject,
    matches: String,
    policy: Policy,
    parent_queue: Option<String>,
    create: Option<bool>,
    fallback_result: Option<Fallback>,
    custom_placement: Option<String>,
    value: Option<String>,
    #[serde(flatten)]
    unknown: BTreeMap<String, IgnoredAny>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Policy {
    Specified,
    User,
    PrimaryGroup,
    SecondaryGroup,
    PrimaryGroupUser,
    SecondaryGroupUser,
    ApplicationName,
    DefaultQueue,
    Reject,
    Custom,
    SetDefaultQueue,
}

impl Mappings {
    pub(super) fn read(tree: &QueueTree, keys: &mut Reader) -> Self {
        let overrides = keys.flag(&full_key("queue-mappings-override.enable")) == Some(true);
        let mut mappings = Self { rules: Vec::new(), overrides };
        let is_json = keys.parsed(&full_key("mapping-rule-format"), "legacy or json", |format| {
            ["legacy", "json"].contains(&format).then_some(format == "json")
        });
        if is_json == Some(true) {
            mappings.read_json(tree, keys);
            return mappings;
        }
        mappings.read_list(tree, keys, &full_key("queue-mappings"), user_or_group_rule);
        mappings.read_list(tree, keys, "yarn.scheduler.queue-placement-rules.app-name", application_rule);
        mappings
    }

    fn read_list(
        &mut self,
        tree: &QueueTree,
        keys: &mut Reader,
        key: &str,
        parse: fn(&str) -> Result<Rule, &'static str>,
    ) {
        for entry in split_list(keys.text(key).unwrap_or("")).take(MAX_RULES + 1) {
            self.add(tree, keys, key, &format!("`{}`", shown(entry)), parse(entry));
        }
    }

    fn read_json(&mut self, tree: &QueueTree, keys: &mut Reader) {
        let key = full_key("mapping-rule-json");
        let Some(json) = keys.text(&key) else { return };
        let rules = match serde_json::from_str::<JsonRules>(json) {
            Ok(JsonRules { rules, unknown }) => {
                if let Some(field) = unknown.keys().next() {
                    let why = format!("the field `{}` has no effect; rules go in `rules`", shown(field));
                    keys.warn(&key, &why);
                }
                rules
            }
            Err(error) => {
                let error = shown(&error.to_string());
                return keys.refuse(&key, &format!("JSON of the form {{\"rules\": [...]}}: {error}"));
            }
        };
        for (index, rule) in rules.into_iter().enumerate().take(MAX_RULES + 1) {
            if let Some(field) = rule.unknown.keys().next() {
                keys.warn(&key, &format!("the field `{}` of rule {} has no effect", shown(field), index + 1));
            }
            self.add(tree, keys, &key, &(index + 1).to_string(), json_rule(rule));
        }
    }

    fn add(&mut self, tree: &QueueTree, keys: &mut Reader, key: &str, name: &str, rule: Result<Rule, &str>) {
        const MAX_ERRORS: usize = 20;
        if keys.errors.len() >= MAX_ERRORS {
            return;
        }
        let checked = rule.map_err(str::to_owned).and_then(|rule| match &rule.action {
            _ if self.rules.len() == MAX_RULES => Err(format!("there may be at most {MAX_RULES} rules")),
            Action::Place { target, .. } => check_target(tree, target).map(|()| rule),
            Action::SetDefault(_) | Action::Reject => Ok(rule),
        });
        match checked {
            Ok(rule) => self.rules.push(rule),
            Err(why) => keys
                .error(Problem::new(keys.source.origin(key), format!("{key} has a bad rule, {name}: {why}"))),
        }
    }
}

/// Refuses a target that no submission could be placed in.
fn check_target(tree: &QueueTree, target: &str) -> Result<(), String> {
    let parts: Vec<&str> = target.split('.').map(str::trim).collect();
    if let Some(part) = parts.iter().find(|part| part.starts_with('%') && !VARIABLES.contains(part)) {
        return Err(format!("`{}` is not a variable; expected one of {}", shown(part), VARIABLES.join(", ")));
    }
    match parts.iter().position(|part| VARIABLES.contains(part)) {
        None => tree.resolve_target(&parts.join("."), true).map(drop),
        Some(0) => Ok(()),
        Some(fixed) => {
            let path = tree.full_path(&parts[..fixed].join("."))?;
            match tree.get(&path) {
                Some(queue) if queue.is_leaf => {
                    Err(format!("{path} is a leaf; expected a parent before the variable"))
                }
                Some(_) => Ok(()),
                None => tree.creatable(&format!("{path}.{}", parts[fixed])).map(drop),
            }
        }
    }
}

fn legacy_rule(subject: Subject, name: &str, wildcard: &str, target: &str) -> Rule {
    let action = Action::Place { target: target.to_owned(), may_create: true };
    let name = (name != wildcard).then(|| name.to_owned());
    Rule { subject, name, action, fallback: Fallback::PlaceDefault }
}

fn fields(entry: &str) -> Vec<&str> {
    entry.split(':').map(str::trim).filter(|field| !field.is_empty()).collect()
}

fn user_or_group_rule(entry: &str) -> Result<Rule, &'static str> {
    match fields(entry)[..] {
        ["u", user, target] => Ok(legacy_rule(Subject::User, user, "%user", target)),
        ["g", group, target] => Ok(legacy_rule(Subject::Group, group, "", target)),
        _ => Err("expected u:USER:QUEUE or g:GROUP:QUEUE, with commas between rules"),
    }
}

fn application_rule(entry: &str) -> Result<Rule, &'static str> {
    match fields(entry)[..] {
        [name, target] => Ok(legacy_rule(Subject::Application, name, "%application", target)),
        _ => Err("expected NAME:QUEUE, with commas between rules"),
    }
}

fn json_rule(rule: JsonRule) -> Result<Rule, &'static str> {
    let name = match (rule.subject, rule.matches.as_str()) {
        (_, "") => return Err("`matches` is empty; expected a name or *"),
        (Subject::Group, "*") => return Err("`matches` is *; expected the name of one group"),
        (_, "*") | (Subject::Application, "%application") => None,
        _ => Some(rule.matches),
    };
    let place = |target: String| Action::Place { target, may_create: rule.create.unwrap_or(true) };
    let under_parent = |end: &str| {
        place(rule.parent_queue.as_ref().map_or(end.to_owned(), |parent| format!("{parent}.{end}")))
    };
    let action = match rule.policy {
        Policy::Specified => place("%specified".to_owned()),
        Policy::DefaultQueue => place("%default".to_owned()),
        Policy::User => under_parent("%user"),
        Policy::PrimaryGroup => under_parent("%primary_group"),
        Policy::SecondaryGroup => under_parent("%secondary_group"),
        Policy::PrimaryGroupUser => under_parent("%primary_group.%user"),
        Policy::SecondaryGroupUser => under_parent("%secondary_group.%user"),
        Policy::ApplicationName => under_parent("%application"),
        Policy::Custom => {
            place(rule.custom_placement.ok_or("the policy `custom` needs a `customPlacement`")?)
        }
        Policy::SetDefaultQueue => {
            Action::SetDefault(rule.value.ok_or("the policy `setDefaultQueue` needs a `value`")?)
        }
        Policy::Reject => Action::Reject,
    };
    Ok(Rule { subject: rule.subject, name, action, fallback: rule.fallback_result.unwrap_or_default() })
}
