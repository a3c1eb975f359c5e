//! Each request that an RM or a node agent serves, as a plain type with its reply.
//!
//! Hadoop RPC, HTTP and a forwarding follower all convert requests to these types, so no rule
//! depends on the endpoint.

mod admin;
mod availability;
mod certificates;
mod client;
mod container;
mod logs;
mod master;
mod reservation;
mod results;
mod status;
mod tokens;
mod upgrade;

pub use admin::*;
pub use availability::*;
pub use certificates::*;
pub use client::*;
pub use container::*;
pub use logs::*;
pub use master::*;
pub use reservation::*;
pub use results::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use status::*;
pub use tokens::*;
pub use upgrade::*;

pub trait Call: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Hadoop's name for the method, where it has one.
    const NAME: &'static str;
    type Reply: Clone + Serialize + DeserializeOwned + Send + Sync + 'static;
}

/// Declares calls: `"name": pub struct Request { fields } -> Reply;`.
#[macro_export]
macro_rules! calls {
    ($($(#[$meta:meta])* $name:literal: $vis:vis struct $request:ident { $($fields:tt)* } -> $reply:ty;)+) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        $vis struct $request { $($fields)* }

        impl $crate::calls::Call for $request {
            const NAME: &'static str = $name;
            type Reply = $reply;
        }
    )+};
}
