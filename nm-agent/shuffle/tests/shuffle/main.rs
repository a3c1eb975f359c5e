//! The services on loopback, under a mock agent.

mod clients;
mod map_output;
mod rig;
mod settings;
mod spark;
