//! A workload, from flags or from a file.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use model::records::Resources;
use model::text::shown;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use simulator::{ApplicationGroup, NodeGroup, Workload};

use crate::units::{self, parse_size_mb, parse_time};

const MAX_FILE_BYTES: u64 = 1 << 20;
/// The limit on the number of nodes, of applications, and of users in one group.
const MAX_COUNT: u32 = 100_000;
const MAX_CONTAINERS: u32 = 1_000_000;
const MASTER_SIZE: Resources = Resources::new(1024, 1);
const NODE_SIZE: &str = "64g:32";
const TURNOVER: u32 = 10;

#[derive(clap::Args)]
pub(super) struct Flags {
    /// How many nodes
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u32).range(1..=i64::from(MAX_COUNT)))]
    nodes: u32,
    /// Each node's memory and vcores
    #[arg(long, value_name = "SIZE:VCORES", default_value = NODE_SIZE, value_parser = parse_size)]
    node_size: Resources,
    /// How many applications run at once, spread evenly over the leaf queues
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u32).range(..=i64::from(MAX_COUNT)))]
    applications: u32,
    /// How many users share each queue
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u32).range(1..=i64::from(MAX_COUNT)))]
    users: u32,
    /// The containers' sizes, asked for in turn
    #[arg(long, value_name = "SIZE[:VCORES],..", default_value = "1g,2g,3g,5g:2", value_delimiter = ',', value_parser = parse_size)]
    sizes: Vec<Resources>,
    /// How full the applications keep the cluster; above 100, some containers wait
    #[arg(long, value_name = "PERCENT", default_value_t = 90, value_parser = value_parser!(u32).range(1..=10_000))]
    fill: u32,
    /// How many containers each application keeps, in place of --fill
    #[arg(long, value_name = "N", conflicts_with = "fill", value_parser = value_parser!(u32).range(1..=i64::from(MAX_CONTAINERS)))]
    containers: Option<u32>,
    /// How many more containers each application keeps asking for. Each grant ends its oldest container [default: 10]
    #[arg(long, value_name = "N", conflicts_with = "task_time", value_parser = value_parser!(u32).range(..=i64::from(MAX_CONTAINERS)))]
    turnover: Option<u32>,
    /// Containers run for this long on average, in place of --turnover
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    task_time: Option<Duration>,
    /// Each application is a job that finishes after this many containers
    #[arg(long, value_name = "N", requires = "task_time", value_parser = value_parser!(u64).range(1..))]
    tasks: Option<u64>,
    /// Submit another job when one finishes
    #[arg(long, requires = "tasks")]
    repeat: bool,
}

impl Flags {
    /// The caller must still give the workload's applications their queues.
    pub(super) fn workload(self) -> Result<Workload> {
        ensure!(
            self.fill < 100 || self.task_time.is_some() || self.turnover == Some(0),
            "in a full cluster no grant would come to end a container; add --task-time, or --turnover 0"
        );
        let containers = self.containers.unwrap_or_else(|| self.containers_to_fill());
        let group = GroupEntry {
            count: self.applications,
            users: Users::Count(self.users),
            sizes: self.sizes.into_iter().map(Size).collect(),
            containers,
            turnover: self.turnover.unwrap_or(if self.task_time.is_some() { 0 } else { TURNOVER }),
            task_time: self.task_time.map(Time),
            tasks: self.tasks,
            repeat: self.repeat,
            ..GroupEntry::default()
        };
        let nodes = vec![NodeEntry { count: self.nodes, size: Size(self.node_size) }];
        Entries { nodes, applications: (self.applications > 0).then_some(group).into_iter().collect() }
            .check()
    }

    /// How many containers each application needs to reach `--fill` of the resource that runs out first.
    fn containers_to_fill(&self) -> u32 {
        let by = |amount: fn(&Resources) -> i64| {
            let all = amount(&self.node_size) as f64 * f64::from(self.nodes) * f64::from(self.fill) / 100.0;
            let each = all / f64::from(self.applications.max(1)) - amount(&MASTER_SIZE) as f64;
            each * self.sizes.len() as f64 / self.sizes.iter().map(amount).sum::<i64>() as f64
        };
        (by(|size| size.memory_mb).min(by(|size| size.vcores)).ceil() as u32).clamp(1, MAX_CONTAINERS)
    }
}

/// Reads `2g` or `2g:4`.
fn parse_size(text: &str) -> Result<Resources, String> {
    let (memory, vcores) = text.split_once(':').unwrap_or((text, "1"));
    let vcores = vcores.trim().parse::<i32>().ok().filter(|vcores| *vcores > 0);
    let vcores = vcores.ok_or("expected a number of vcores above 0 after the colon, as in 4g:2")?;
    Ok(Resources::new(parse_size_mb(memory)?, vcores.into()))
}

/// The caller must still give queues to the applications that name none.
pub(super) fn read(path: &Path) -> Result<Workload> {
    let text = config::read_text(path).context("cannot read the workload")?;
    parse(&text).with_context(|| path.display().to_string())
}

fn parse(text: &str) -> Result<Workload> {
    ensure!(text.len() as u64 <= MAX_FILE_BYTES, "a workload may have at most 1 MiB; use larger counts");
    serde_json::from_str::<Entries>(text)?.check()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `nodes` and `applications`")]
struct Entries {
    nodes: Vec<NodeEntry>,
    applications: Vec<GroupEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `count` and `size`")]
struct NodeEntry {
    count: u32,
    size: Size,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an object that describes applications")]
struct GroupEntry {
    count: u32,
    queues: Vec<String>,
    users: Users,
    master_size: Option<Size>,
    sizes: Vec<Size>,
    containers: u32,
    turnover: u32,
    task_time: Option<Time>,
    tasks: Option<u64>,
    repeat: bool,
    single_asks: bool,
    start: Option<Time>,
}

impl Default for GroupEntry {
    fn default() -> Self {
        Self {
            count: 1,
            queues: Vec::new(),
            users: Users::Count(1),
            master_size: None,
            sizes: vec![Size(Resources::new(1024, 1))],
            containers: 1,
            turnover: 0,
            task_time: None,
            tasks: None,
            repeat: false,
            single_asks: false,
            start: None,
        }
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number of users, or a list of their names")]
enum Users {
    Count(u32),
    Names(Vec<String>),
}

struct Size(Resources);

struct Time(Duration);

/// Reads a JSON string or number with the parser of the matching flag, so that both mean the same.
fn parse_as_flag<'de, D: Deserializer<'de>, T>(
    from: D,
    parse: fn(&str) -> Result<T, String>,
) -> Result<T, D::Error> {
    let value = serde_json::Value::deserialize(from)?;
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    parse(&text).map_err(|expected| D::Error::custom(format!("found `{}`; {expected}", shown(&text))))
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        parse_as_flag(from, parse_size).map(Self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        parse_as_flag(from, parse_time).map(Self)
    }
}

impl Entries {
    fn check(self) -> Result<Workload> {
        let nodes: Vec<_> =
            self.nodes.into_iter().map(|it| NodeGroup { count: it.count, size: it.size.0 }).collect();
        let mut workload = Workload { nodes, applications: Vec::new() };
        workload.nodes.retain(|group| group.count > 0);
        ensure!(
            (1..=MAX_COUNT as usize).contains(&workload.node_count()),
            "there must be 1 to {MAX_COUNT} nodes"
        );
        for (entry, number) in self.applications.into_iter().zip(1..) {
            let group = entry
                .check(&workload.nodes)
                .with_context(|| format!("group {number} of the applications"))?;
            workload.applications.push(group);
            ensure!(
                workload.application_count() <= MAX_COUNT as usize,
                "there may be at most {MAX_COUNT} applications"
            );
        }
        Ok(workload)
    }
}

impl GroupEntry {
    fn check(self, nodes: &[NodeGroup]) -> Result<ApplicationGroup> {
        ensure!(self.count > 0, "`count` must be above 0");
        ensure!(
            (1..=MAX_CONTAINERS).contains(&self.containers),
            "`containers` must be 1 to {MAX_CONTAINERS}"
        );
        ensure!(self.turnover <= MAX_CONTAINERS, "`turnover` may be at most {MAX_CONTAINERS}");
        ensure!(self.turnover == 0 || self.task_time.is_none(), "give `turnover` or `task_time`, not both");
        ensure!(self.tasks != Some(0), "`tasks` must be above 0");
        ensure!(self.tasks.is_none() || self.task_time.is_some(), "`tasks` needs a `task_time`");
        ensure!(self.tasks.is_some() || !self.repeat, "`repeat` needs `tasks`, or no application finishes");
        ensure!(!self.sizes.is_empty(), "`sizes` needs at least one size, such as \"2g\"");
        let users: Vec<String> = match self.users {
            Users::Count(count) => {
                (1..=count.min(self.count).min(MAX_COUNT)).map(|number| format!("user{number}")).collect()
            }
            Users::Names(names) => names,
        };
        ensure!(!users.is_empty(), "`users` needs at least one user");
        for name in &users {
            model::text::check_user_name(name).map_err(anyhow::Error::msg)?;
        }
        let master_size = self.master_size.map_or(MASTER_SIZE, |size| size.0);
        let sizes: Vec<_> = self.sizes.into_iter().map(|size| size.0).collect();
        for size in sizes.iter().chain([&master_size]) {
            let fits = nodes.iter().any(|node| size.fits_in(&node.size));
            ensure!(
                fits,
                "no node has room for {}; a node's size reads like {NODE_SIZE}",
                units::resources(size)
            );
        }
        // A job that runs once is measured from its submission.
        let is_single_job = self.tasks.is_some() && !self.repeat;
        Ok(ApplicationGroup {
            count: self.count,
            queues: self.queues,
            users,
            master_size,
            sizes,
            containers: self.containers,
            turnover: self.turnover,
            task_time: self.task_time.map(|time| time.0),
            tasks: self.tasks,
            repeats: self.repeat,
            asks_singly: self.single_asks,
            start: self.start.map(|time| time.0).or(is_single_job.then_some(Duration::ZERO)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_in_the_manual_is_a_workload() {
        let manual = include_str!("../../docs/simulating.md");
        let example = manual.split_once("```json").unwrap().1.split_once("```").unwrap().0;
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("\u{feff}{example}")).unwrap();
        let workload = read(file.path()).unwrap();
        assert_eq!(
            (workload.node_count(), workload.applications[1].start),
            (500, Some(Duration::from_secs(30)))
        );
    }

    #[test]
    fn a_bad_workload_says_what_is_wrong_and_where() {
        for (group, reason) in [
            (r#""contaners": 1"#, "unknown field `contaners`, expected one of `count`"),
            (r#""sizes": ["2x"]"#, "found `2x`; expected a size above 0"),
            (r#""start": "soon""#, "at line 2"),
            (r#""sizes": ["1g:9"]"#, "group 1 of the applications: no node has room for 1 GiB, 9 vcores"),
            (r#""tasks": 5"#, "needs a `task_time`"),
            (r#""turnover": 5, "task_time": 1"#, "not both"),
            (r#""users": 0"#, "at least one user"),
            (r#""users": "ann""#, "a list of their names"),
            (r#""count": 4000000000, "users": 4000000000"#, "at most 100000 applications"),
        ] {
            let text = format!(
                "{{\"nodes\": [{{\"count\": 1, \"size\": \"8g:8\"}}],\n\"applications\": [{{{group}}}]}}"
            );
            let error = format!("{:#}", parse(&text).unwrap_err());
            assert!(error.contains(reason), "{error}");
        }
    }
}
