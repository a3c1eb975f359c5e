//! The front page: use over time, waiting work and health.

use std::collections::BTreeMap;

use minijinja::{Value, context};
use model::calls::MemberReport;
use model::records::{NodeState, Timestamp};
use serde::{Deserialize, Serialize};

use crate::chart::{Chart, Measure, Series};
use crate::templates::value;
use crate::{Found, Frame, View};

const POINTS: usize = 240;
/// A chart of less time than this would be mostly noise.
const SHORTEST_MS: i64 = 60_000;
/// A follower that has been silent this long counts as down.
const SILENCE_MS: u64 = 3000;

/// The whole cluster at one moment.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Sample {
    pub at: Timestamp,
    pub memory_mb: i64,
    pub granted_memory_mb: i64,
    /// What containers really use.
    pub measured_memory_mb: i64,
    pub vcores: i64,
    pub granted_vcores: i64,
    pub measured_vcores: i64,
    pub containers: i64,
    pub waiting_containers: i64,
}

/// How much time a chart covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Span {
    Quarter,
    Hour,
    Day,
    Week,
}

impl Span {
    pub const fn ms(self) -> i64 {
        60_000
            * match self {
                Self::Quarter => 15,
                Self::Hour => 60,
                Self::Day => 24 * 60,
                Self::Week => 7 * 24 * 60,
            }
    }
}

#[derive(Serialize)]
pub struct Overview {
    pub span: Span,
    /// The oldest sample comes first, and the last one is the present.
    #[serde(skip)]
    pub samples: Vec<Sample>,
    pub nodes: BTreeMap<NodeState, u32>,
    pub members: Vec<MemberReport>,
    /// Whether the cluster waits for `heddle upgrade finish`.
    pub is_upgrade_pending: bool,
    pub waiting: Found,
    pub latest: Found,
}

impl View for Overview {
    const TEMPLATE: &str = "overview.html";

    fn context(&self, _: &Frame) -> Value {
        let present = self.samples.last().copied().unwrap_or_default();
        let start = self.samples.first().map_or(0, |first| first.at).min(present.at - SHORTEST_MS);
        // Each point is the maximum of a group of samples, so that a short peak still shows.
        let series = |tone, read: fn(&Sample) -> i64| {
            let groups = self.samples.chunks(self.samples.len().div_ceil(POINTS).max(1));
            let point = |group: &[Sample]| Some((group.last()?.at, group.iter().map(read).max()?));
            let is_filled = !matches!(tone, "limit" | "waiting");
            Series { tone, is_filled, points: groups.filter_map(point).collect() }
        };
        let chart = |measure, series: &[Series]| value(Chart::new(start..present.at, measure, series));
        let is_down = |member: &&MemberReport| member.silent_ms.is_none_or(|ms| ms > SILENCE_MS);
        context! {
            present => value(present),
            down => value(Vec::from_iter(self.members.iter().filter(is_down).map(|member| &member.id))),
            memory => chart(Measure::Memory, &[
                series("limit", |it| it.memory_mb),
                series("granted", |it| it.granted_memory_mb),
                series("measured", |it| it.measured_memory_mb),
            ]),
            vcores => chart(Measure::Count, &[
                series("limit", |it| it.vcores),
                series("granted", |it| it.granted_vcores),
                series("measured", |it| it.measured_vcores),
            ]),
            containers => chart(Measure::Count, &[
                series("granted", |it| it.containers),
                series("waiting", |it| it.waiting_containers),
            ]),
            ..value(self)
        }
    }
}
