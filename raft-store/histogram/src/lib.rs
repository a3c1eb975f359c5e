//! Internal to Heddle: replaces the `base2histogram` crate, with only the parts that openraft uses.
//!
//! openraft always keeps a few histograms of its own work. The published crate fills 26 MiB of lookup tables
//! when the first histogram is made, which is more than all the other memory of an idle resource manager.
//! Drop the patch in the workspace's manifest once the published crate stops doing so.

use std::fmt;
use std::marker::PhantomData;

/// Counts values by how many bits they have, so a percentile is right to within a factor of two.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Histogram<T = ()> {
    by_width: [u64; u64::BITS as usize + 1],
    _label: PhantomData<T>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PercentileStats {
    pub samples: u64,
    pub p0_1: u64,
    pub p1: u64,
    pub p5: u64,
    pub p10: u64,
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p99_9: u64,
}

/// Named histograms, shown a line each.
#[derive(Default)]
pub struct AsciiChart(Vec<(String, PercentileStats)>);

impl<T> Default for Histogram<T> {
    fn default() -> Self {
        Self { by_width: [0; _], _label: PhantomData }
    }
}

impl<T> Histogram<T> {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn record(&mut self, value: u64) {
        self.record_n(value, 1);
    }

    pub fn record_n(&mut self, value: u64, times: u64) {
        let count = &mut self.by_width[(u64::BITS - value.leading_zeros()) as usize];
        *count = count.saturating_add(times);
    }

    pub fn total(&self) -> u64 {
        self.by_width.iter().fold(0, |sum, count| sum.saturating_add(*count))
    }

    pub fn percentile_stats(&self) -> PercentileStats {
        let [p0_1, p1, p5, p10, p50, p90, p99, p99_9] =
            [1, 10, 50, 100, 500, 900, 990, 999].map(|thousandths| self.floor_at(thousandths));
        PercentileStats { samples: self.total(), p0_1, p1, p5, p10, p50, p90, p99, p99_9 }
    }

    fn floor_at(&self, thousandths: u128) -> u64 {
        let rank = (u128::from(self.total()) * thousandths).div_ceil(1000);
        let mut seen = 0;
        for (width, count) in self.by_width.iter().enumerate() {
            seen += u128::from(*count);
            if seen >= rank {
                return width.checked_sub(1).map_or(0, |top_bit| 1 << top_bit);
            }
        }
        0
    }
}

impl AsciiChart {
    pub fn new() -> Self {
        Self::default()
    }

    #[must_use]
    pub fn add(mut self, name: &str, histogram: Histogram) -> Self {
        self.0.push((name.to_owned(), histogram.percentile_stats()));
        self
    }

    pub fn detailed(&self) -> String {
        self.0.iter().map(|(name, stats)| format!("{name}: {stats}\n")).collect()
    }
}

impl fmt::Display for PercentileStats {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "median {}, 99th percentile {}, of {}", self.p50, self.p99, self.samples)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_the_power_of_two_at_or_below_it() {
        let mut histogram = Histogram::<()>::new();
        assert_eq!(histogram.percentile_stats().p50, 0);
        for (value, times) in [(0, 10), (5, 80), (u64::MAX, 10)] {
            histogram.record_n(value, times);
        }
        let stats = histogram.percentile_stats();
        assert_eq!((stats.samples, stats.p10, stats.p50, stats.p99), (100, 0, 4, 1 << 63));
    }
}
