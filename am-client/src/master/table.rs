//! The request table. It turns requests into the rows that the RM counts, and finds them again.
//!
//! A request for a host counts in three rows: the host's, its rack's and `*`. Only `*` is the total.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use model::records::{ANYWHERE, Ask, DEFAULT_RACK, ExecutionType, Resources, TaskSet};

use super::{Request, Ticket};
use crate::{Container, Error, Result};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    request_id: i64,
    priority: i32,
    location: String,
}

/// Within a place, the largest size comes first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    place: Place,
    size: Reverse<Resources>,
    execution: ExecutionType,
}

#[derive(Debug, Default)]
struct Row {
    requests: u32,
    /// Those of the requests that a container here would satisfy.
    listed: BTreeSet<Ticket>,
    tasks: TaskSet,
    relax_locality: bool,
    label: Option<String>,
    /// Whether the RM may hold a count for it.
    is_known: bool,
    was_refused: bool,
}

#[derive(Debug, Default)]
pub(super) struct Table {
    rows: BTreeMap<Key, Row>,
    /// The rows in which each request counts.
    tickets: BTreeMap<Ticket, Vec<Key>>,
    issued: u64,
    changed: BTreeSet<Key>,
    pub(super) profiles: BTreeMap<String, Resources>,
    pub(super) racks: BTreeMap<String, String>,
}

impl Key {
    fn of(ask: &Ask) -> Self {
        let place =
            Place { request_id: ask.request_id, priority: ask.priority, location: ask.location.clone() };
        Self { place, size: Reverse(ask.size.clone()), execution: ask.execution }
    }

    fn first_at(place: Place) -> Self {
        Self {
            place,
            size: Reverse(Resources::new(i64::MAX, i64::MAX)),
            execution: ExecutionType::Guaranteed,
        }
    }
}

impl Row {
    fn count(&self) -> u32 {
        self.requests.saturating_add(self.tasks.len())
    }
}

impl Table {
    pub(super) fn add(&mut self, request: &Request) -> Result<Ticket> {
        let keys = self.admit(request)?;
        self.issued += 1;
        let ticket = Ticket(self.issued);
        for (key, relax_locality) in &keys {
            let row = self.touch(key, *relax_locality, request);
            row.requests += 1;
            if *relax_locality {
                row.listed.insert(ticket);
            }
        }
        self.tickets.insert(ticket, keys.into_iter().map(|(key, _)| key).collect());
        Ok(ticket)
    }

    pub(super) fn remove(&mut self, ticket: Ticket) {
        for key in self.tickets.remove(&ticket).unwrap_or_default() {
            if let Some(row) = self.rows.get_mut(&key) {
                row.requests -= 1;
                row.listed.remove(&ticket);
                self.changed.insert(key);
            }
        }
    }

    pub(super) fn set_tasks(&mut self, request: &Request, tasks: TaskSet) -> Result<()> {
        let [(key, _)] = &self.admit(request)?[..] else {
            return Err(Error::InvalidArgument("a request for numbered tasks names no host or rack".into()));
        };
        self.touch(key, true, request).tasks = tasks;
        Ok(())
    }

    /// Takes a grant's task out of the table, as the RM has. Apache YARN numbers no tasks, so this does.
    pub(super) fn take_task(&mut self, Container(grant): &mut Container) {
        let granted = &mut grant.container;
        let place =
            Place { request_id: granted.request_id, priority: granted.priority, location: ANYWHERE.into() };
        let taken = self.rows_at(&place).find_map(|(key, row)| match granted.task {
            Some(task) => row.tasks.contains(task).then(|| (key.clone(), task)),
            None => row
                .tasks
                .first()
                .filter(|_| key.size.0.fits_in(&granted.size))
                .map(|task| (key.clone(), task)),
        });
        if let Some((key, task)) = taken
            && let Some(row) = self.rows.get_mut(&key)
        {
            row.tasks.remove(task);
            granted.task = Some(task);
        }
    }

    /// The requests that `like`'s size would satisfy at a location: one group a row, largest first.
    pub(super) fn matching(&self, location: &str, like: &Request) -> Result<Vec<Vec<Ticket>>> {
        let size = self.size_of(like)?;
        let place = Place { request_id: like.id, priority: like.priority, location: location.to_owned() };
        let rows =
            || self.rows_at(&place).filter(|(key, row)| key.execution == like.execution && row.requests > 0);
        let has_exact = rows().any(|(key, _)| key.size.0 == size);
        let fitting =
            rows().filter(|(key, _)| if has_exact { key.size.0 == size } else { key.size.0.fits_in(&size) });
        let listing = fitting.filter(|(_, row)| !row.listed.is_empty());
        Ok(listing.map(|(_, row)| row.listed.iter().copied().collect()).collect())
    }

    pub(super) fn with_id(&self, request_id: i64) -> Vec<Ticket> {
        let first = Key::first_at(Place { request_id, priority: i32::MIN, location: String::new() });
        let rows = self.rows.range(first..).take_while(|(key, _)| key.place.request_id == request_id);
        let mut seen = BTreeSet::new();
        rows.flat_map(|(_, row)| &row.listed).copied().filter(|ticket| seen.insert(*ticket)).collect()
    }

    /// The request that a container answers best: the nearest, then the largest, then the oldest.
    pub(super) fn answered_by(&self, container: &Container) -> Option<Ticket> {
        let host = &*container.node().host;
        [host, self.rack_of(host), ANYWHERE].into_iter().find_map(|location| {
            let (request_id, priority) = (container.request_id(), container.priority());
            let place = Place { request_id, priority, location: location.to_owned() };
            let fits =
                |key: &Key| key.execution == container.execution() && key.size.0.fits_in(container.size());
            self.rows_at(&place).filter(|(key, _)| fits(key)).find_map(|(_, row)| row.listed.first().copied())
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows.values().all(|row| row.count() == 0)
    }

    pub(super) fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    /// The rows that have changed, as they are now.
    pub(super) fn changes(&self) -> Vec<Ask> {
        let rows = self.changed.iter().filter_map(|key| self.rows.get_key_value(key));
        // Cancelling a row that the RM refused would be refused in turn, for ever.
        let rows = rows.filter(|(_, row)| row.count() > 0 || row.is_known || !row.was_refused);
        rows.map(|(Key { place, size, execution }, row)| Ask {
            priority: place.priority,
            request_id: place.request_id,
            location: place.location.clone(),
            size: size.0.clone(),
            execution: *execution,
            count: row.count(),
            relax_locality: row.relax_locality,
            label: row.label.clone(),
            tasks: (!row.tasks.is_empty()).then(|| row.tasks.clone()),
        })
        .collect()
    }

    pub(super) fn take_changes(&mut self) -> Vec<Ask> {
        let asks = self.changes();
        self.changed.clear();
        asks
    }

    pub(super) fn delivered(&mut self, asks: &[Ask]) {
        for key in asks.iter().map(Key::of) {
            let Some(row) = self.rows.get_mut(&key) else { continue };
            row.is_known = true;
            if row.count() == 0 && !self.changed.contains(&key) {
                self.rows.remove(&key);
            }
        }
    }

    /// Has the rows sent again. Unless the call was refused, the RM may have them already.
    pub(super) fn put_back(&mut self, asks: &[Ask], was_refused: bool) {
        for key in asks.iter().map(Key::of) {
            if let Some(row) = self.rows.get_mut(&key) {
                row.was_refused = was_refused;
                row.is_known |= !was_refused;
                self.changed.insert(key);
            }
        }
    }

    pub(super) fn resend_all(&mut self) {
        self.changed.extend(self.rows.keys().cloned());
    }

    /// Checks a request, and gives its rows with the relax flag of each.
    fn admit(&self, request: &Request) -> Result<Vec<(Key, bool)>> {
        if !request.relax_locality && request.hosts.is_empty() && request.racks.is_empty() {
            return Err(Error::InvalidArgument("a strict request must name a host or a rack".into()));
        }
        if let Some(label) = request.label.as_ref().filter(|text| text.contains("&&") || text.contains("||"))
        {
            return Err(Error::InvalidContainerRequest(format!("a request takes one label, not {label:?}")));
        }
        let size = self.size_of(request)?;
        let inferred = request.hosts.iter().map(|host| self.rack_of(host));
        let mut flags: BTreeMap<&str, bool> = inferred.map(|rack| (rack, request.relax_locality)).collect();
        flags.extend(request.hosts.iter().chain(&request.racks).map(|name| (name.as_str(), true)));
        flags.insert(ANYWHERE, request.relax_locality);
        let row = |(location, relax): (&str, bool)| {
            let place =
                Place { request_id: request.id, priority: request.priority, location: location.into() };
            if self.rows_at(&place).any(|(_, row)| row.count() > 0 && row.relax_locality != relax) {
                return Err(Error::InvalidContainerRequest(format!(
                    "strict and relaxed requests cannot share location {location} at priority {}; \
                     give them different priorities or request ids",
                    request.priority
                )));
            }
            Ok((Key { place, size: Reverse(size.clone()), execution: request.execution }, relax))
        };
        flags.into_iter().map(row).collect()
    }

    fn touch(&mut self, key: &Key, relax_locality: bool, request: &Request) -> &mut Row {
        self.changed.insert(key.clone());
        let row = self.rows.entry(key.clone()).or_default();
        row.relax_locality = relax_locality;
        if key.place.location == ANYWHERE {
            row.label.clone_from(&request.label);
        }
        row
    }

    fn size_of(&self, request: &Request) -> Result<Resources> {
        let Some(name) = &request.profile else { return Ok(request.size.clone()) };
        let profile = self.profiles.get(name).ok_or_else(|| {
            let known: Vec<_> = self.profiles.keys().collect();
            Error::InvalidContainerRequest(format!(
                "there is no resource profile {name:?}; the cluster has {known:?}"
            ))
        })?;
        Ok(request.size.zip_with(profile, |own, preset| if own > 0 { own } else { preset }))
    }

    fn rack_of(&self, host: &str) -> &str {
        self.racks.get(host).map_or(DEFAULT_RACK, String::as_str)
    }

    fn rows_at<'a>(&'a self, place: &'a Place) -> impl Iterator<Item = (&'a Key, &'a Row)> {
        self.rows.range(Key::first_at(place.clone())..).take_while(move |(key, _)| key.place == *place)
    }
}
