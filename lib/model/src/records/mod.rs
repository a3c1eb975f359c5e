//! The plain values that the programs exchange and store.
//!
//! Many of them are written to the Raft log and the agent's state, in an encoding that is not
//! self-describing. Before you change one, read "Change a format" in CONTRIBUTING.md.

mod application;
mod ask;
mod attributes;
mod conditions;
mod container;
mod host;
mod ids;
mod keys;
mod launch;
mod log_aggregation;
mod manager;
mod node;
mod queue;
mod queue_report;
mod refusal;
mod reservation;
mod resource_types;
mod resources;
mod tasks;
mod time;
mod timeline;
mod update;

pub use application::*;
pub use ask::*;
pub use attributes::*;
pub use conditions::*;
pub use container::*;
pub use host::HostName;
pub use ids::*;
pub use keys::*;
pub use launch::*;
pub use log_aggregation::*;
pub use manager::*;
pub use node::*;
pub use queue::*;
pub use queue_report::*;
pub use refusal::*;
pub use reservation::*;
pub use resource_types::*;
pub use resources::*;
pub use tasks::*;
pub use time::*;
pub use timeline::*;
pub use update::*;

/// Declares an enum that reads and prints under YARN's names, in JSON too.
macro_rules! named_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$variant_meta])* #[serde(rename = $text)] $variant,)+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }
        }

        impl utoipa::PartialSchema for $name {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                $crate::records::text_schema().enum_values(Some([$($text),+])).into()
            }
        }

        impl utoipa::ToSchema for $name {}

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::records::ParseError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let found = Self::ALL.iter().find(|value| value.name().eq_ignore_ascii_case(text.trim()));
                found.copied().ok_or_else(|| Self::Err::new(text, format!("one of {}", [$($text),+].join(", "))))
            }
        }
    };
}
use named_enum;

/// How OpenAPI describes a value that is a string in JSON.
fn text_schema() -> utoipa::openapi::ObjectBuilder {
    utoipa::openapi::ObjectBuilder::new().schema_type(utoipa::openapi::Type::String)
}

/// The error for text that is not a valid value of the expected type.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct ParseError {
    text: String,
    expected: String,
}

impl ParseError {
    pub(crate) fn new(text: &str, expected: impl Into<String>) -> Self {
        Self { text: text.chars().take(100).collect(), expected: expected.into() }
    }
}
