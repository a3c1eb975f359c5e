//! Internal to Heddle: the plain values that its programs exchange and store. Nothing here does I/O.

pub mod access;
pub mod api;
pub mod calls;
pub mod certificate;
pub mod claims;
pub mod date;
pub mod delegation;
pub mod exception;
pub mod exec;
pub mod history;
pub mod link;
pub mod pace;
pub mod pipelines;
pub mod records;
pub mod text;
pub mod upload;
pub mod wait;
