//! What each queue is guaranteed, and may reach, in a partition of a given size.

use std::collections::BTreeMap;

use model::records::Resources;

use super::capacity::{MEMORY, VCORES};
use super::validate::TOLERANCE;
use super::{Amount, AutoCreation, Calculator, Capacity, Queue, QueueId, QueueTree};

/// One queue in one partition. All of it is zero if the queue has no keys for the partition's label.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Share {
    /// The guarantee as a fraction of the parent's.
    pub capacity: f64,
    /// The guarantee as a fraction of the partition.
    pub absolute_capacity: f64,
    /// The maximum as a fraction of the parent's.
    pub maximum_capacity: f64,
    pub absolute_maximum_capacity: f64,
    pub weight: Option<f64>,
    pub guaranteed: Resources,
    pub maximum: Resources,
    is_legacy: bool,
}

impl Share {
    /// `capacity` as Hadoop reports it, which in legacy mode is 0 for a queue that has a weight.
    pub fn reported_capacity(&self) -> f64 {
        if self.is_legacy && self.weight.is_some() { 0.0 } else { self.capacity }
    }
}

/// A share with amounts that are not yet rounded, so that rounding does not add up down the tree.
#[derive(Clone)]
struct Exact {
    share: Share,
    guaranteed: Vec<f64>,
    maximum: Vec<f64>,
}

/// A partition's resources as a list: memory, vcores, and then the custom ones that it has.
struct Partition<'a> {
    tree: &'a QueueTree,
    label: &'a str,
    total: &'a Resources,
    names: Vec<&'a str>,
    amounts: Vec<f64>,
}

impl QueueTree {
    /// Every queue's share of a partition whose nodes have `total` between them.
    pub fn shares(&self, partition: &str, total: &Resources) -> BTreeMap<QueueId, Share> {
        let custom = total.custom().iter().map(|resource| (&*resource.name, resource.amount));
        let all = [(MEMORY, total.memory_mb), (VCORES, total.vcores)].into_iter().chain(custom);
        let (names, amounts) = all.map(|(name, amount)| (name, amount.max(0) as f64)).unzip();
        let partition = Partition { tree: self, label: partition, total, names, amounts };
        let mut exact = BTreeMap::from([(QueueId::ROOT, partition.root())]);
        for parent in self.iter().filter(|queue| !queue.children.is_empty()) {
            let children = partition.children(parent, &exact[&parent.id]);
            exact.extend(parent.children.iter().copied().zip(children));
        }
        exact.into_iter().map(|(id, exact)| (id, exact.share)).collect()
    }

    /// How many applications the leaf may hold, given its largest share of any partition.
    pub fn application_ceiling(&self, leaf: &Queue, absolute_capacity: f64) -> u64 {
        let settings = self.settings();
        let base = settings.queue_maximum_applications.map(|limit| limit.min(settings.maximum_applications));
        let by_share = base.unwrap_or(settings.maximum_applications) as f64 * absolute_capacity;
        leaf.maximum_applications.or(base.filter(|_| !leaf.is_absolute())).unwrap_or((by_share + 1e-6) as u64)
    }

    /// The limit of a user who is alone in the leaf, on an idle cluster.
    pub fn user_ceiling(&self, leaf: &Queue, share: &Share) -> Resources {
        let Some(factor) = leaf.user_limit_factor.filter(|_| !share.guaranteed.is_zero()) else {
            return share.maximum.clone();
        };
        let base = share.guaranteed.zip_with(&self.settings().minimum_allocation, i64::max);
        base.map(|amount| (amount as f64 * factor + 1e-6) as i64).zip_with(&share.maximum, i64::min)
    }
}

impl Partition<'_> {
    fn root(&self) -> Exact {
        let share = Share { absolute_capacity: 1.0, absolute_maximum_capacity: 1.0, ..Share::default() };
        let whole = Exact { share, guaranteed: self.amounts.clone(), maximum: self.amounts.clone() };
        let mut root = self.exact(self.tree.root(), &whole, 1.0, self.amounts.clone());
        root.share.weight = None;
        root
    }

    fn children(&self, parent: &Queue, whole: &Exact) -> Vec<Exact> {
        let capacities = self.capacities(parent, whole);
        let is_legacy = self.tree.settings().legacy_mode;
        let split = |amount: f64, resource: &str| {
            divide(amount, &capacities.iter().map(|asked| asked.of(resource)).collect::<Vec<_>>(), is_legacy)
        };
        let by_resource: Vec<_> =
            self.names.iter().zip(&whole.guaranteed).map(|(name, &amount)| split(amount, name)).collect();
        // Percentages and weights give a fraction even in an empty partition. Absolute amounts need the parent's size.
        let fractions = capacities.iter().all(|asked| !asked.is_absolute()).then(|| split(1.0, MEMORY));
        let child = |(index, queue): (usize, &Queue)| {
            let guaranteed: Vec<f64> = by_resource.iter().map(|amounts| amounts[index]).collect();
            let capacity = fractions
                .as_ref()
                .map_or_else(|| self.ratio(&guaranteed, &whole.guaranteed), |all| all[index]);
            self.exact(queue, whole, capacity, guaranteed)
        };
        self.tree.children(parent).enumerate().map(child).collect()
    }

    /// Each child's capacity. Under legacy auto-creation, a created leaf that no longer fits gets none.
    fn capacities<'t>(&'t self, parent: &'t Queue, whole: &Exact) -> Vec<&'t Capacity> {
        const NONE: &Capacity = &Capacity::NONE;
        let capacity_of =
            |child: &'t Queue| child.partitions.get(self.label).map_or(NONE, |own| &own.capacity);
        if !matches!(parent.auto_creation, Some(AutoCreation::Legacy { .. })) {
            return self.tree.children(parent).map(capacity_of).collect();
        }
        // The percentage of the parent's guarantee that the children so far have taken, for each counted resource.
        let mut taken = vec![0.0; self.counted()];
        let mut capacities = Vec::new();
        for child in self.tree.children(parent) {
            let add_child = |(index, taken): (usize, &f64)| match capacity_of(child).of(self.names[index]) {
                Some(Amount::Percent(percent)) => taken + percent,
                Some(Amount::Absolute(amount)) if amount > 0 => {
                    taken + 100.0 * amount as f64 / whole.guaranteed[index]
                }
                _ => *taken,
            };
            let with_child: Vec<f64> = taken.iter().enumerate().map(add_child).collect();
            if child.is_auto_created() && with_child.iter().any(|&percent| percent > 100.0 + TOLERANCE) {
                capacities.push(NONE);
            } else {
                taken = with_child;
                capacities.push(capacity_of(child));
            }
        }
        capacities
    }

    fn exact(&self, queue: &Queue, parent: &Exact, capacity: f64, guaranteed: Vec<f64>) -> Exact {
        let Some(own) = queue.partitions.get(self.label) else {
            let nothing = vec![0.0; self.names.len()];
            return Exact { share: Share::default(), guaranteed: nothing.clone(), maximum: nothing };
        };
        let most = |(name, &above): (&&str, &f64)| match own.maximum.of(name) {
            Some(Amount::Percent(percent)) => above * percent / 100.0,
            Some(Amount::Absolute(amount)) => above.min(amount as f64),
            Some(Amount::Weight(_)) | None => above,
        };
        let maximum: Vec<f64> = self.names.iter().zip(&parent.maximum).map(most).collect();
        let maximum_capacity = match own.maximum {
            Capacity::Percent(percent) => percent / 100.0,
            _ => self.ratio(&maximum, &parent.maximum),
        };
        let share = Share {
            capacity,
            absolute_capacity: capacity * parent.share.absolute_capacity,
            maximum_capacity,
            absolute_maximum_capacity: (maximum_capacity * parent.share.absolute_maximum_capacity)
                .min(f64::MAX),
            weight: if let Capacity::Weight(weight) = own.capacity { Some(weight) } else { None },
            guaranteed: self.resources(&guaranteed),
            maximum: self.resources(&maximum),
            is_legacy: self.tree.settings().legacy_mode,
        };
        Exact { share, guaranteed, maximum }
    }

    /// How many resources, from the first, the calculator looks at.
    fn counted(&self) -> usize {
        match self.tree.settings().calculator {
            Calculator::Memory => 1,
            Calculator::Dominant => self.names.len(),
        }
    }

    /// The dominant share of `part`, divided by that of `whole`.
    fn ratio(&self, part: &[f64], whole: &[f64]) -> f64 {
        let dominant = |amounts: &[f64]| {
            let counted =
                amounts.iter().zip(&self.amounts).take(self.counted()).filter(|(_, total)| **total > 0.0);
            counted.map(|(&amount, total)| whole_units(amount) / total).fold(0.0, f64::max)
        };
        if dominant(whole) > 0.0 { dominant(part) / dominant(whole) } else { 0.0 }
    }

    fn resources(&self, amounts: &[f64]) -> Resources {
        let amount = |index: usize| whole_units(amounts[index]) as i64;
        let custom = self.total.custom().iter().enumerate();
        custom.fold(Resources::new(amount(0), amount(1)), |resources, (index, custom)| {
            resources.with(custom.name.clone(), amount(index + 2), custom.unit)
        })
    }
}

/// Rounds down, but treats a product such as 100 × 0.29 as the whole number that it just misses.
fn whole_units(amount: f64) -> f64 {
    (amount + 1e-6).floor()
}

/// Divides one resource: amounts first, percentages of what they leave, and the rest by weight. When too
/// much is claimed, amounts are all scaled down, and percentages outside legacy mode are served in order.
fn divide(whole: f64, capacities: &[Option<Amount>], is_legacy: bool) -> Vec<f64> {
    let mut amounts = 0.0;
    let mut weights = 0.0;
    for asked in capacities.iter().flatten() {
        match *asked {
            Amount::Absolute(amount) => amounts += amount as f64,
            Amount::Weight(weight) => weights += weight,
            Amount::Percent(_) => {}
        }
    }
    let scale = if amounts > whole { whole / amounts } else { 1.0 };
    let mut parts = vec![0.0; capacities.len()];
    let mut serve = |available: f64, wanted: &dyn Fn(Amount) -> Option<f64>| {
        let mut left = available;
        for (part, wanted) in
            parts.iter_mut().zip(capacities).filter_map(|(part, asked)| Some((part, wanted((*asked)?)?)))
        {
            *part = if is_legacy { wanted } else { wanted.min(left) };
            left = (left - *part).max(0.0);
        }
        left
    };
    let after_amounts = serve(whole, &|asked| match asked {
        Amount::Absolute(amount) => Some(amount as f64 * scale),
        _ => None,
    });
    let rest = serve(after_amounts, &|asked| match asked {
        Amount::Percent(percent) => Some(after_amounts * percent / 100.0),
        _ => None,
    });
    serve(rest, &|asked| match asked {
        Amount::Weight(weight) if weights > 0.0 => Some(rest * weight / weights),
        _ => None,
    });
    parts
}
