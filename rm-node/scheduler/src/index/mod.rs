//! The leader's tallies and indexes. None of it is logged: it follows from the ledger, or starts afresh.

mod account;
mod alarms;
mod app;
mod line;
mod node;
mod nodes;
mod partition;
mod room;

pub(crate) use account::{Account, Member, Stall};
pub(crate) use alarms::{Alarm, Alarms};
pub(crate) use app::{App, Hold, HoldKind, REQUESTS_TRIED, Roster, Sleep, Slots, Standing, Watch};
pub(crate) use line::{AppRank, Score};
pub(crate) use node::{Node, NodeHold};
pub(crate) use nodes::Nodes;
pub(crate) use partition::Partition;
pub(crate) use room::Span;
