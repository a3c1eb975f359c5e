//! Internal to Heddle: the node's auxiliary services, which are the shuffle services of MapReduce, Tez and Spark.
//!
//! ```text
//! settings -> services   opens the ports
//!               server   accepts connections, on threads that start with the first one
//!                 map_output   MapReduce's and Tez's protocol, over HTTP  --+-> files    opens what an application wrote
//!                 spark        Spark's protocol                           --+-> socket   sends a part of a file
//!                                                                             cache    what both use if it needs no disk
//!                                                                             recent   keeps files open for a second
//! ```
//!
//! The secrets and the registrations are part of the node's state, which the [`Agent`] owns. The services keep only what
//! belongs to one connection, and some open files.

mod agent;
mod cache;
mod files;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod map_output;
mod recent;
mod secrets;
mod server;
mod services;
mod settings;
mod shared_file;
mod socket;
mod spark;

pub use self::agent::{Agent, Registration};
pub use self::services::Services;
pub use self::settings::{Kind, SERVICES, SHARED_DIR, Settings};
