//! Internal to Heddle: what a user's program needs in order to work with a cluster.
//!
//! A [`Cluster`] finds the resource managers and calls them, through elections and failures. [`job`] submits a job,
//! [`logs`] reads containers' output from the nodes, and [`results`] fetches the files that tasks have left. This crate prints nothing,
//! so a library for another language can wrap it just as the `heddle` command does.
//!
//! Errors are `anyhow` errors. A caller that must tell them apart looks for [`Unavailable`] or for a
//! `model::records::Refusal` in them, or calls [`error_code`].

mod applications;
mod cluster;
pub mod history;
pub mod job;
pub mod logs;
mod nodes;
pub mod past;
mod reservations;
pub mod results;
mod schedules;
pub mod session;
mod tasks;
pub mod units;
mod upgrade;
pub mod upload;
pub mod when;

pub use cluster::{Cluster, Survey, Unavailable, error_code, http, location};
