//! A real agent and real containers, under mock resource managers on loopback.

mod launching;
mod link;
mod rig;
