//! The cluster's use over the last day.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use console::{Sample, Span};
use hadoop::rpc::Caller;
use model::records::{Resources, Timestamp, wall_clock};
use rm_core::events::Totals;

use crate::service::{GetTotals, Service};

const INTERVAL: Duration = Duration::from_secs(5);
const MAX_SAMPLES: usize = (Span::Day.ms() / INTERVAL.as_millis() as i64) as usize;

#[derive(Default)]
pub(crate) struct Samples(Mutex<VecDeque<Sample>>);

impl Samples {
    /// Takes a sample at every interval, and never returns.
    pub(crate) async fn gather(self: Arc<Self>, service: Arc<Service>, own: Caller) {
        loop {
            tokio::time::sleep(INTERVAL).await;
            if let Ok(totals) = service.call(&own, GetTotals {}).await {
                let mut samples = self.0.lock().unwrap_or_else(PoisonError::into_inner);
                if samples.len() >= MAX_SAMPLES {
                    samples.pop_front();
                }
                samples.push_back(sample(&totals));
            }
        }
    }

    pub(crate) fn between(&self, start: Timestamp, end: Timestamp) -> Vec<Sample> {
        let samples = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        samples.iter().filter(|sample| (start..end).contains(&sample.at)).copied().collect()
    }
}

pub(crate) fn sample(totals: &Totals) -> Sample {
    let size = totals.sizes.values().fold(Resources::ZERO, |sum, size| sum.plus(size));
    let granted = totals.shares.values().fold(Resources::ZERO, |sum, share| sum.plus(&share.used));
    Sample {
        at: wall_clock(),
        memory_mb: size.memory_mb,
        granted_memory_mb: granted.memory_mb,
        measured_memory_mb: totals.utilization.memory_mb,
        vcores: size.vcores,
        granted_vcores: granted.vcores,
        measured_vcores: totals.utilization.cores.round() as i64,
        containers: totals.shares.values().map(|share| i64::from(share.containers)).sum(),
        waiting_containers: totals.pending_containers.try_into().unwrap_or(i64::MAX),
    }
}
