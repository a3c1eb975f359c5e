//! The request table. It turns requests into the rows that the RM counts, and finds them again.
//!
//! A request for a host counts in three rows: the host's, its rack's and `*`. Only `*` is the total.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use model::records::{ANYWHERE, Ask, DEFAULT_RACK, ExecutionType, Resources, TaskSet};

use super::request::{Request, Ticket};
use crate::container::Container;
use crate::error::{Error, Result};

/// The rows that differ only in size and execution type.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct RowGroup {
    request_id: i64,
    priority: i32,
    /// `*` is borrowed, so that counting a grant allocates nothing.
    location: Cow<'static, str>,
}

/// Within a group, the largest size comes first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    group: RowGroup,
    size: Reverse<Resources>,
    execution: ExecutionType,
}

#[derive(Debug, Default)]
struct Row {
    requests: u32,
    /// The requests that a container at this location would satisfy.
    listed: BTreeSet<Ticket>,
    tasks: TaskSet,
    /// Containers that were asked for by number alone, without tickets or tasks.
    unnamed: u32,
    relax_locality: bool,
    label: Option<String>,
    /// Whether the RM may have a count for this row.
    is_known: bool,
    was_refused: bool,
}

#[derive(Debug, Default)]
pub struct RequestTable {
    rows: BTreeMap<Key, Row>,
    /// The rows in which each request counts.
    tickets: BTreeMap<Ticket, Vec<Key>>,
    last_ticket: u64,
    changed: BTreeSet<Key>,
    pub(super) profiles: BTreeMap<String, Resources>,
    pub(super) racks: BTreeMap<String, String>,
}

impl RowGroup {
    fn new(request_id: i64, priority: i32, name: &str) -> Self {
        let location = if name == ANYWHERE { Cow::Borrowed(ANYWHERE) } else { Cow::Owned(name.to_owned()) };
        Self { request_id, priority, location }
    }
}

impl Key {
    fn of(ask: &Ask) -> Self {
        let group = RowGroup::new(ask.request_id, ask.priority, &ask.location);
        Self { group, size: Reverse(ask.size.clone()), execution: ask.execution }
    }

    fn first_in(group: RowGroup) -> Self {
        let largest = Resources::new(i64::MAX, i64::MAX);
        Self { group, size: Reverse(largest), execution: ExecutionType::Guaranteed }
    }
}

impl Row {
    fn count(&self) -> u32 {
        self.requests.saturating_add(self.tasks.len()).saturating_add(self.unnamed)
    }
}

impl RequestTable {
    pub(super) fn add(&mut self, request: &Request) -> Result<Ticket> {
        let keys = self.checked_keys(request)?;
        self.last_ticket += 1;
        let ticket = Ticket(self.last_ticket);
        for (key, relax_locality) in &keys {
            let row = self.change_row(key, *relax_locality, request);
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
        self.change_anywhere_row(request)?.tasks = tasks;
        Ok(())
    }

    /// Asks for `count` containers. Each grant lowers the count, here as in the RM, so the row is sent once.
    pub fn set_count(&mut self, request: &Request, count: u32) -> Result<()> {
        self.change_anywhere_row(request)?.unnamed = count;
        Ok(())
    }

    fn change_anywhere_row(&mut self, request: &Request) -> Result<&mut Row> {
        let [(key, _)] = &self.checked_keys(request)?[..] else {
            return Err(Error::InvalidArgument("a request for numbered tasks names no host or rack".into()));
        };
        Ok(self.change_row(key, true, request))
    }

    /// Lowers the row that a grant answers, as the RM has done, if that row has tasks or a plain count.
    /// Apache YARN does not number tasks, so this gives its grants their numbers.
    pub(super) fn count_grant(&mut self, Container(grant): &mut Container) {
        let granted = &mut grant.container;
        let group = RowGroup::new(granted.request_id, granted.priority, ANYWHERE);
        let is_answered = |key: &Key, row: &Row| match granted.task {
            Some(task) => row.tasks.contains(task),
            None => (row.unnamed > 0 || !row.tasks.is_empty()) && key.size.0.fits_in(&granted.size),
        };
        let rows = self.rows.range_mut(Key::first_in(group.clone())..);
        let mut rows = rows.take_while(|(key, _)| key.group == group);
        let Some((key, row)) = rows.find(|(key, row)| is_answered(key, row)) else { return };
        granted.task = granted.task.or(row.tasks.first());
        match granted.task {
            Some(task) => _ = row.tasks.remove(task),
            None => row.unnamed -= 1,
        }
        if row.count() == 0 && !self.changed.contains(key) {
            let key = key.clone();
            self.rows.remove(&key);
        }
    }

    /// The requests that a container like `like` would satisfy at a location: a list for each row, largest first.
    pub(super) fn matching(&self, name: &str, like: &Request) -> Result<Vec<Vec<Ticket>>> {
        let size = self.size_of(like)?;
        let group = RowGroup::new(like.id, like.priority, name);
        let rows =
            || self.rows_in(&group).filter(|(key, row)| key.execution == like.execution && row.requests > 0);
        let has_exact = rows().any(|(key, _)| key.size.0 == size);
        let fitting =
            rows().filter(|(key, _)| if has_exact { key.size.0 == size } else { key.size.0.fits_in(&size) });
        let listing = fitting.filter(|(_, row)| !row.listed.is_empty());
        Ok(listing.map(|(_, row)| row.listed.iter().copied().collect()).collect())
    }

    pub(super) fn with_id(&self, request_id: i64) -> Vec<Ticket> {
        let first = Key::first_in(RowGroup::new(request_id, i32::MIN, ""));
        let rows = self.rows.range(first..).take_while(|(key, _)| key.group.request_id == request_id);
        let mut seen = BTreeSet::new();
        let mut tickets = Vec::new();
        for ticket in rows.flat_map(|(_, row)| &row.listed) {
            if seen.insert(*ticket) {
                tickets.push(*ticket);
            }
        }
        tickets
    }

    /// The request that a container answers best: the nearest, then the largest, then the oldest.
    pub(super) fn answered_by(&self, container: &Container) -> Option<Ticket> {
        let host = &*container.node().host;
        [host, self.rack_of(host), ANYWHERE].into_iter().find_map(|name| {
            let group = RowGroup::new(container.request_id(), container.priority(), name);
            let fits =
                |key: &Key| key.execution == container.execution() && key.size.0.fits_in(container.size());
            self.rows_in(&group).filter(|(key, _)| fits(key)).find_map(|(_, row)| row.listed.first().copied())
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
        // A row that the RM refused is not cancelled, because the RM would refuse every such call too.
        let rows = rows.filter(|(_, row)| row.count() > 0 || row.is_known || !row.was_refused);
        rows.map(|(Key { group, size, execution }, row)| Ask {
            priority: group.priority,
            request_id: group.request_id,
            location: group.location.to_string(),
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

    /// Marks the rows to be sent again. Unless the call was refused, the RM may have them already.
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

    /// Checks a request, and returns the key and the `relax_locality` flag of each row that it counts in.
    fn checked_keys(&self, request: &Request) -> Result<Vec<(Key, bool)>> {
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
        let row = |(name, relax): (&str, bool)| {
            let group = RowGroup::new(request.id, request.priority, name);
            if self.rows_in(&group).any(|(_, row)| row.count() > 0 && row.relax_locality != relax) {
                return Err(Error::InvalidContainerRequest(format!(
                    "strict and relaxed requests cannot share location {name} at priority {}; \
                     give them different priorities or request ids",
                    request.priority
                )));
            }
            Ok((Key { group, size: Reverse(size.clone()), execution: request.execution }, relax))
        };
        flags.into_iter().map(row).collect()
    }

    fn change_row(&mut self, key: &Key, relax_locality: bool, request: &Request) -> &mut Row {
        self.changed.insert(key.clone());
        let row = self.rows.entry(key.clone()).or_default();
        row.relax_locality = relax_locality;
        if key.group.location == ANYWHERE {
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

    fn rows_in<'a>(&'a self, group: &'a RowGroup) -> impl Iterator<Item = (&'a Key, &'a Row)> {
        self.rows.range(Key::first_in(group.clone())..).take_while(move |(key, _)| key.group == *group)
    }
}
