//! Usage over a period. Whole hours come from the totals, the parts of hours at the period's ends from the records, and
//! running work from the state.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use model::history::{Grouping, UsageByGroup};
use model::records::{ApplicationId, Timestamp};
use rusqlite::params;
use rustc_hash::FxHashSet;

use crate::application::EndedApplication;
use crate::database::decode;
use crate::queue::Account;
use crate::reader::Reader;
use crate::totals::{Amounts, HOUR_MS, Tally};

struct Sums<F> {
    by: Grouping,
    /// Whether the viewer may see what this user has used in this queue.
    is_visible: F,
    since: Timestamp,
    groups: BTreeMap<String, Amounts>,
}

impl<F: Fn(&str, &str) -> bool> Sums<F> {
    /// Adds the amounts of a span that begins at `start`.
    fn add(&mut self, [user, queue, tag]: [&str; 3], start: Timestamp, mut amounts: Amounts) {
        if !(self.is_visible)(user, queue) {
            return;
        }
        // An application that is carried over into a later span has been counted in an earlier one.
        if start != self.since {
            amounts.carried_over = 0;
        }
        let name = match self.by {
            Grouping::User => user,
            Grouping::Queue => queue,
            Grouping::Tag => tag,
            Grouping::Cluster => "",
        };
        match self.groups.get_mut(name) {
            Some(sum) => sum.add(&amounts),
            None => drop(self.groups.insert(name.to_owned(), amounts)),
        }
    }

    fn add_tally(&mut self, account: &Account, queue: &str, start: Timestamp, tally: Tally) {
        for amounts in tally.steps.into_values() {
            if self.by != Grouping::Tag {
                return self.add([&account.user, queue, ""], start, amounts);
            }
            for tag in &account.tags {
                self.add([&account.user, queue, tag], start, amounts.clone());
            }
        }
    }
}

fn start_of_hour(time: Timestamp) -> Timestamp {
    time - time % HOUR_MS
}

fn end_of_hour(time: Timestamp) -> Timestamp {
    start_of_hour(time + HOUR_MS - 1)
}

impl Reader {
    /// An end of the period whose records have expired is widened to the whole hour. `is_visible` is given a user and
    /// a queue.
    pub fn usage(
        &self,
        period: Range<Timestamp>,
        by: Grouping,
        now: Timestamp,
        is_visible: impl Fn(&str, &str) -> bool,
    ) -> Result<UsageByGroup> {
        let records_since = self.progress.records_since;
        let mut since = period.start.clamp(0, now);
        if since < records_since {
            since = start_of_hour(since);
        }
        // Nothing has happened after now, so the present hour's total is right for it.
        let mut until = period.end.min(now).max(since);
        let is_open = period.end >= now;
        if is_open || until < records_since {
            until = end_of_hour(until + i64::from(is_open));
        }
        let mut sums = Sums { by, is_visible, since, groups: BTreeMap::new() };
        if period.start <= now {
            let first_hour = end_of_hour(since).min(until);
            let last_hour = start_of_hour(until).max(first_hour);
            self.add_records(since..first_hour, &mut sums)?;
            self.add_totals(first_hour..last_hour, &mut sums)?;
            self.add_records(last_hour..until, &mut sums)?;
            self.add_running(since..until, now, &mut sums);
        }
        let query = "SELECT min(hour) FROM totals WHERE is_tag = 0";
        let first_hour: Option<i64> = self.connection.query_row(query, [], |row| row.get(0))?;
        let submissions = self.state.live_applications().map(|(_, record)| record.accepted.submitted);
        Ok(UsageByGroup {
            since,
            until: until.min(now),
            earliest: submissions.chain(first_hour.map(|hour| hour * HOUR_MS)).min(),
            kept_since: self
                .progress
                .totals_since
                .max(self.progress.gap.map_or(0, |gap| gap.remembered_since)),
            is_complete: self.progress.gap.is_none(),
            groups: sums.groups.into_iter().map(|(name, amounts)| (name, amounts.to_usage())).collect(),
        })
    }

    fn add_totals(
        &self,
        hours: Range<Timestamp>,
        sums: &mut Sums<impl Fn(&str, &str) -> bool>,
    ) -> Result<()> {
        let query =
            "SELECT hour, user, queue, tag, body FROM totals WHERE is_tag = ? AND hour >= ? AND hour < ?";
        let mut query = self.connection.prepare(query)?;
        let mut rows =
            query.query(params![sums.by == Grouping::Tag, hours.start / HOUR_MS, hours.end / HOUR_MS])?;
        while let Some(row) = rows.next()? {
            let key = [row.get_ref(1)?.as_str()?, row.get_ref(2)?.as_str()?, row.get_ref(3)?.as_str()?];
            sums.add(key, row.get::<_, i64>(0)? * HOUR_MS, decode(row.get_ref(4)?.as_blob()?)?);
        }
        Ok(())
    }

    /// Adds what the totals would have for a part of an hour.
    fn add_records(
        &self,
        window: Range<Timestamp>,
        sums: &mut Sums<impl Fn(&str, &str) -> bool>,
    ) -> Result<()> {
        let mut was_used = self.connection.prepare("SELECT 1 FROM totals WHERE is_tag = 0 AND hour = ?")?;
        if window.is_empty() || !was_used.exists([window.start / HOUR_MS])? {
            return Ok(());
        }
        let mut has_packs =
            self.connection.prepare("SELECT 1 FROM packs WHERE cluster = ? AND number = ?")?;
        let mut query = self.connection.prepare(
            "SELECT body FROM applications INDEXED BY applications_by_end WHERE ended >= ? AND submitted < ?",
        )?;
        let mut rows = query.query([window.start, window.end])?;
        while let Some(row) = rows.next()? {
            let application: EndedApplication = decode(row.get_ref(0)?.as_blob()?)?;
            let account = Account::of(&application.record);
            let ApplicationId { cluster_timestamp, number } = account.id;
            let mut tally = Tally::of_window(window.clone());
            tally.add_ended(&application);
            if has_packs.exists(params![cluster_timestamp, number])? {
                self.add_packs(&account, &window, sums)?;
            } else {
                tally.add_estimate(&application);
            }
            sums.add_tally(&account, &account.queue, window.start, tally);
        }
        for (_, record) in self.state.live_applications() {
            self.add_packs(&Account::of(record), &window, sums)?;
        }
        Ok(())
    }

    fn add_packs(
        &self,
        account: &Account,
        window: &Range<Timestamp>,
        sums: &mut Sums<impl Fn(&str, &str) -> bool>,
    ) -> Result<()> {
        let mut ends = FxHashSet::default();
        let mut updates = FxHashSet::default();
        let condition = format!("AND latest >= {} AND earliest < {}", window.start, window.end);
        self.visit_packs(account.id, &condition, |mut pack| {
            pack.ends.retain(|end| ends.insert(end.key));
            pack.updates.retain(|update| updates.insert(update.clone()));
            let mut tally = Tally::of_window(window.clone());
            tally.add_pack(&pack);
            sums.add_tally(account, &pack.queue, window.start, tally);
            true
        })
    }

    fn add_running(
        &self,
        period: Range<Timestamp>,
        now: Timestamp,
        sums: &mut Sums<impl Fn(&str, &str) -> bool>,
    ) {
        for (id, record) in self.state.live_applications() {
            let mut tally = Tally::of_window(period.clone());
            tally.add_application(record, self.state.attempts.get(&id.attempt(1)).map(|first| &**first), now);
            for live in self.state.scheduler.containers_of(*id) {
                tally.add_holding(live.granted..now, &live.container.size, live.container.execution);
            }
            let account = Account::of(record);
            sums.add_tally(&account, &account.queue, period.start, tally);
        }
    }
}
