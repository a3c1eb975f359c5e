//! Tests against real processes. They share one binary, so that the workspace is linked once.

pub mod harness;

mod aggregation;
mod bad_input;
mod commands;
mod conformance;
mod console;
mod disks;
mod field_faults;
mod frameworks;
mod hosts;
mod jobs;
mod kerberos;
mod leader_kills;
mod library;
mod lost_folders;
mod monitoring;
mod nodes;
mod operations;
mod package;
mod proxy;
mod queues;
mod recovery;
mod renewal;
mod reservations;
mod rest;
mod scripts;
mod security;
mod service;
mod sharing;
mod shuffle;
mod simulating;
mod sources;
mod spark;
mod submitting;
mod upgrade;
mod usage;
