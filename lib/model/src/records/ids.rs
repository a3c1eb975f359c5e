//! Identifiers, spelt as YARN spells them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{HostName, ParseError};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct ApplicationId {
    pub cluster_timestamp: i64,
    pub number: i32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct AttemptId {
    pub application: ApplicationId,
    /// The attempt's number, counted from 1.
    pub number: i32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct ContainerId {
    pub attempt: AttemptId,
    /// The container's number, counted from 1. Apache YARN keeps its restart count in the bits
    /// above the fortieth.
    pub number: i64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct ReservationId {
    pub cluster_timestamp: i64,
    pub number: i64,
}

/// A node agent, named by the address where it serves the container protocol.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct NodeId {
    pub host: HostName,
    pub port: u16,
}

const EPOCH_SHIFT: u32 = 40;
const SEQUENCE_MASK: i64 = (1 << EPOCH_SHIFT) - 1;

impl ApplicationId {
    pub fn new(cluster_timestamp: i64, number: i32) -> Self {
        Self { cluster_timestamp, number }
    }

    pub fn attempt(self, number: i32) -> AttemptId {
        AttemptId { application: self, number }
    }
}

impl AttemptId {
    pub fn container(self, number: i64) -> ContainerId {
        ContainerId { attempt: self, number }
    }
}

impl ContainerId {
    pub fn application(self) -> ApplicationId {
        self.attempt.application
    }
}

impl NodeId {
    pub fn new(host: &str, port: u16) -> Self {
        Self { host: host.into(), port }
    }
}

impl fmt::Display for ApplicationId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "application_{}_{:04}", self.cluster_timestamp, self.number)
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let ApplicationId { cluster_timestamp, number } = self.application;
        write!(f, "appattempt_{cluster_timestamp}_{number:04}_{:06}", self.number)
    }
}

impl fmt::Display for ContainerId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("container_")?;
        if self.number >> EPOCH_SHIFT > 0 {
            write!(f, "e{:02}_", self.number >> EPOCH_SHIFT)?;
        }
        let ApplicationId { cluster_timestamp, number } = self.application();
        write!(
            f,
            "{cluster_timestamp}_{number:04}_{:02}_{:06}",
            self.attempt.number,
            self.number & SEQUENCE_MASK
        )
    }
}

impl fmt::Display for ReservationId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "reservation_{}_{:04}", self.cluster_timestamp, self.number)
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// The `N` numbers that follow `prefix`, joined by underscores.
fn numbers<const N: usize>(text: &str, prefix: &str) -> Option<[i64; N]> {
    let parts = text.strip_prefix(prefix)?.split('_');
    parts.map(|part| part.parse().ok()).collect::<Option<Vec<i64>>>()?.try_into().ok()
}

fn application(cluster_timestamp: i64, number: i64) -> Option<ApplicationId> {
    Some(ApplicationId::new(cluster_timestamp, number.try_into().ok()?))
}

fn parse_application(text: &str) -> Option<ApplicationId> {
    let [timestamp, number] = numbers(text, "application_")?;
    application(timestamp, number)
}

fn parse_attempt(text: &str) -> Option<AttemptId> {
    let [timestamp, number, attempt] = numbers(text, "appattempt_")?;
    Some(application(timestamp, number)?.attempt(attempt.try_into().ok()?))
}

fn parse_container(text: &str) -> Option<ContainerId> {
    let [epoch, timestamp, number, attempt, sequence] = numbers(text, "container_e")
        .or_else(|| numbers(text, "container_").map(|[a, b, c, d]| [0, a, b, c, d]))?;
    if epoch < 0 || sequence < 0 {
        return None;
    }
    let whole = epoch.checked_mul(1 << EPOCH_SHIFT)?.checked_add(sequence)?;
    Some(application(timestamp, number)?.attempt(attempt.try_into().ok()?).container(whole))
}

fn parse_reservation(text: &str) -> Option<ReservationId> {
    numbers(text, "reservation_")
        .map(|[cluster_timestamp, number]| ReservationId { cluster_timestamp, number })
}

fn parse_node(text: &str) -> Option<NodeId> {
    let (host, port) = text.rsplit_once(':').filter(|(host, _)| !host.is_empty())?;
    Some(NodeId::new(host, port.parse().ok()?))
}

/// Implements an id's conversions. JSON and debug output use the id's text, and the binary encoding
/// uses its fields.
macro_rules! text_form {
    ($id:ident, $parse:ident, $expected:literal) => {
        impl FromStr for $id {
            type Err = ParseError;

            fn from_str(text: &str) -> Result<Self, ParseError> {
                $parse(text.trim()).ok_or_else(|| ParseError::new(text, $expected))
            }
        }

        impl fmt::Debug for $id {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl utoipa::PartialSchema for $id {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                super::text_schema().description(Some($expected)).into()
            }
        }

        impl utoipa::ToSchema for $id {}

        impl Serialize for $id {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                if to.is_human_readable() { to.collect_str(self) } else { Self::serialize(self, to) }
            }
        }

        impl<'de> Deserialize<'de> for $id {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                if from.is_human_readable() {
                    String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
                } else {
                    Self::deserialize(from)
                }
            }
        }
    };
}

text_form!(ApplicationId, parse_application, "an application id, such as application_1700000000000_0001");
text_form!(AttemptId, parse_attempt, "an attempt id, such as appattempt_1700000000000_0001_000001");
text_form!(ContainerId, parse_container, "a container id, such as container_1700000000000_0001_01_000001");
text_form!(ReservationId, parse_reservation, "a reservation id, such as reservation_1700000000000_0001");
text_form!(NodeId, parse_node, "a node id, such as host:8041");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_read_back_as_they_print() {
        let attempt = ApplicationId::new(17, 3).attempt(2);
        assert_eq!("application_17_0003".parse(), Ok(attempt.application));
        assert_eq!(attempt.to_string().parse(), Ok(attempt));
        for (number, text) in
            [(7, "container_17_0003_02_000007"), (3 << 40 | 7, "container_e03_17_0003_02_000007")]
        {
            let id = attempt.container(number);
            assert_eq!((id.to_string().as_str(), text.parse()), (text, Ok(id)));
            assert_eq!(
                schema::decode::<ContainerId>(schema::Format::NEWEST, &schema::encode_newest(&id)).unwrap(),
                id
            );
        }
    }

    #[test]
    fn malformed_ids_are_refused() {
        for text in ["", "application_1", "application_1_2_3", "application_1_99999999999", "app_1_1"] {
            assert!(text.parse::<ApplicationId>().is_err(), "{text}");
        }
        for text in ["container_e99999999999_1_1_1_1", "container_e-7_1_1_1_1", "container_e07_1_1_1_-1"] {
            assert!(text.parse::<ContainerId>().is_err(), "{text}");
        }
        assert!(":80".parse::<NodeId>().is_err());
    }
}
