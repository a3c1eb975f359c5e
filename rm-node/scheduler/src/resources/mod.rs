//! Compares, rounds and adds up resources.

use std::borrow::Borrow;
use std::collections::BTreeSet;

use model::records::Resources;

use crate::queues::{Calculator, Settings};

/// Compares and rounds the resources of one partition, as YARN's configured `resource-calculator` does.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ResourceCalculator {
    kind: Calculator,
    /// The minimum allocation, which is also the step of all rounding.
    pub minimum: Resources,
    /// The total capacity of the partition's nodes.
    pub total: Resources,
}

impl ResourceCalculator {
    pub(crate) fn new(settings: &Settings) -> Self {
        let minimum = settings.minimum_allocation.clone();
        Self { kind: settings.calculator, minimum, total: Resources::ZERO }
    }

    /// The memory calculator overcommits vcores. It still counts devices, which cannot be shared.
    pub(crate) fn fits(&self, size: &Resources, room: &Resources) -> bool {
        size.memory_mb <= room.memory_mb
            && (size.vcores <= room.vcores || self.kind == Calculator::Memory)
            && size.custom().iter().all(|custom| custom.amount <= room.amount_of(&custom.name))
    }

    /// How many containers of a size fit.
    pub(crate) fn slots(&self, size: &Resources, room: &Resources) -> u32 {
        let vcores = (self.kind == Calculator::Dominant).then_some((size.vcores, room.vcores));
        let custom = size.custom().iter().map(|custom| (custom.amount, room.amount_of(&custom.name)));
        let pairs = [(size.memory_mb, room.memory_mb)].into_iter().chain(vcores).chain(custom);
        let fewest = pairs.filter(|(each, _)| *each > 0).map(|(each, room)| room.max(0) / each).min();
        fewest.map_or(u32::MAX, |slots| slots.try_into().unwrap_or(u32::MAX))
    }

    /// An amount's largest and second largest share of the partition. Amounts are compared by these two.
    fn shares(&self, amount: &Resources) -> (f64, f64) {
        let total = &self.total;
        if self.kind == Calculator::Memory || total.is_zero() {
            return (amount.memory_mb as f64 / total.memory_mb.max(1) as f64, 0.0);
        }
        let custom = total.custom().iter().map(|custom| (amount.amount_of(&custom.name), custom.amount));
        let pairs = [(amount.memory_mb, total.memory_mb), (amount.vcores, total.vcores)].into_iter();
        let shares =
            pairs.chain(custom).filter(|(_, all)| *all > 0).map(|(part, all)| part as f64 / all as f64);
        shares.fold((0.0, 0.0), |(first, second), share| (share.max(first), share.min(first).max(second)))
    }

    /// The dominant share of the partition.
    pub(crate) fn share(&self, amount: &Resources) -> f64 {
        self.shares(amount).0
    }

    pub(crate) fn exceeds(&self, amount: &Resources, limit: &Resources) -> bool {
        self.shares(amount) > self.shares(limit)
    }

    pub(crate) fn larger(&self, one: Resources, other: Resources) -> Resources {
        if self.exceeds(&other, &one) { other } else { one }
    }

    pub(crate) fn smaller(&self, one: Resources, other: Resources) -> Resources {
        if self.exceeds(&one, &other) { other } else { one }
    }

    /// Usage as a fraction of a guarantee, which counts as at least the minimum allocation.
    pub(crate) fn utilization(&self, used: &Resources, guaranteed: &Resources) -> f64 {
        self.share(used) / self.share(guaranteed).max(self.share(&self.minimum)).max(f64::MIN_POSITIVE)
    }

    pub(crate) fn round_up(&self, amount: &Resources) -> Resources {
        amount.zip_with(&self.minimum, |amount, step| {
            let step = step.max(1);
            (amount.max(0).saturating_add(step - 1) / step) * step
        })
    }

    pub(crate) fn round_down(&self, amount: &Resources) -> Resources {
        amount.zip_with(&self.minimum, |amount, step| amount.max(0) / step.max(1) * step.max(1))
    }

    /// The size of the container that an ask gets.
    pub(crate) fn normalise(&self, asked: &Resources, maximum: &Resources) -> Resources {
        let mut size =
            min_each(&self.round_up(&max_each(asked, &self.minimum)), &max_each(maximum, &self.minimum));
        if self.kind == Calculator::Memory {
            size.vcores = 1;
        }
        size
    }
}

/// A product such as 100 × 0.29 misses its whole number by less than this.
pub(crate) const ROUNDING_ERROR: f64 = 1e-6;

pub(crate) fn scale_down(amount: &Resources, factor: f64) -> Resources {
    amount.map(|amount| (amount as f64 * factor + ROUNDING_ERROR).floor() as i64)
}

pub(crate) fn scale_up(amount: &Resources, factor: f64) -> Resources {
    amount.map(|amount| (amount as f64 * factor - ROUNDING_ERROR).ceil() as i64)
}

/// The smaller amount of each resource.
pub(crate) fn min_each(one: &Resources, other: &Resources) -> Resources {
    one.zip_with(other, i64::min)
}

/// The larger amount of each resource.
pub(crate) fn max_each(one: &Resources, other: &Resources) -> Resources {
    one.zip_with(other, i64::max)
}

/// What `taken` leaves of `whole`. No amount is less than zero.
pub(crate) fn remaining(whole: &Resources, taken: &Resources) -> Resources {
    whole.zip_with(taken, |whole, taken| whole.saturating_sub(taken).max(0))
}

pub(crate) fn sum(amounts: impl IntoIterator<Item = impl Borrow<Resources>>) -> Resources {
    let mut total = Resources::ZERO;
    for amount in amounts {
        total += amount.borrow();
    }
    total
}

/// Whether something is added to a counter or removed from it. One function does both, so the two cannot differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sign {
    Plus,
    Minus,
}

impl Sign {
    pub(crate) fn of(is_in: bool) -> Self {
        if is_in { Self::Plus } else { Self::Minus }
    }

    pub(crate) fn add(self, counter: &mut Resources, amount: &Resources) {
        match self {
            Self::Plus => *counter += amount,
            Self::Minus => *counter -= amount,
        }
    }

    pub(crate) fn count(self, counter: &mut u32) {
        *counter = counter.saturating_add_signed(if self == Self::Plus { 1 } else { -1 });
    }

    pub(crate) fn update_set<T: Ord>(self, set: &mut BTreeSet<T>, member: T) {
        match self {
            Self::Plus => set.insert(member),
            Self::Minus => set.remove(&member),
        };
    }
}
