//! What `fuzz/` runs. Any input may be refused, but none may cause a panic, and what is accepted must
//! survive being written and read again.

use std::fs;

use bytes::Bytes;

use crate::calls::*;
use crate::config::{self, Configuration};
use crate::date;
use crate::link::{Hello, Order, Report};
use crate::records::{
    ApplicationId, AttemptId, ContainerId, Keyring, NodeId, ReservationId, SigningKey, Token, Unit,
};
pub use crate::rpc::fuzzing::{rpc, sasl};
use crate::rpc::{Caller, Method, Request};
use crate::token::{Credentials, UserClaim};

fn call<M: Method>(bytes: Bytes) {
    if let Ok(request) = M::decode_request(bytes.clone()) {
        let written = request.encode_request();
        assert!(
            M::decode_request(written.clone().into()).unwrap().encode_request() == written,
            "{}",
            M::NAME
        );
    }
    if let Ok(reply) = M::decode_reply(bytes) {
        M::encode_reply(&reply);
    }
}

macro_rules! calls_of {
    ($($method:ty)+) => { &[$(call::<$method>),+] };
}

/// Add at the end, since the kept inputs name a method by its place.
const CALLS: &[fn(Bytes)] = calls_of! {
    GetNewApplication SubmitApplication GetApplicationReport GetApplications KillApplication FailAttempt
    MoveApplication UpdatePriority UpdateLifetime GetAttempts GetAttemptReport GetContainers
    GetContainerReport SignalContainer GetNodes GetClusterMetrics GetQueueInfo GetQueueRights GetLabels
    GetNodeToLabels GetLabelsToNodes GetAttributeKeys GetAttributesToHosts GetHostsToAttributes
    GetResourceTypes GetProfiles GetProfile GetNewReservation SubmitReservation UpdateReservation
    DeleteReservation ListReservations RegisterMaster Allocate FinishMaster StartContainers StopContainers
    GetContainerStatuses UpdateContainers RefreshQueues RefreshMaximumPriority RefreshAdmins RefreshGroups
    RefreshProxyUsers GetGroups RefreshNodes GetDrainingNodes ResizeNodes RefreshNodeSizes AddLabels
    RemoveLabels ReplaceLabels MapAttributes GetServiceStatus MonitorHealth BecomeActive BecomeStandby
    CreateToken RenewToken CancelToken
};

/// The arguments and the reply of the Hadoop method that the first byte chooses.
pub fn calls(bytes: &[u8]) {
    if let Some((choice, body)) = bytes.split_first() {
        CALLS[usize::from(*choice) % CALLS.len()](Bytes::copy_from_slice(body));
    }
}

/// A token file, a token in it or as text, and a token's identifier.
pub fn tokens(bytes: &[u8]) {
    if let Ok(credentials) = Credentials::parse(bytes) {
        assert!(Credentials::parse(&credentials.to_bytes()).unwrap().to_bytes() == credentials.to_bytes());
    }
    let _ = Credentials::default().add_encoded("alias", bytes);
    let _ = UserClaim::read(bytes);
    if let Ok(token) = Token::from_text(&String::from_utf8_lossy(bytes)) {
        assert!(Token::from_text(&token.to_text()).unwrap() == token);
    }
    let keys = Keyring::new(SigningKey { id: 1, secret: [0; 32] });
    let _ = keys.authenticate(bytes);
    let (kind, service) = Default::default();
    let forged = Token { identifier: bytes.to_vec(), password: vec![0; 32], kind, service };
    let _ = forged.unverified_container();
    assert!(keys.verify_container(&forged).is_err());
}

/// What agents and forwarding followers exchange with the leader.
pub fn link(bytes: &[u8]) {
    fn message<T: serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>(bytes: &[u8]) {
        for format in codec::Format::all() {
            let Ok(message) = codec::decode::<T>(format, bytes) else { continue };
            let again = codec::decode::<T>(format, &codec::encode(format, &message).unwrap()).unwrap();
            assert_eq!(format!("{message:?}"), format!("{again:?}"));
        }
    }
    [message::<Hello>, message::<Report>, message::<Order>, message::<(Caller, Request)>]
        .iter()
        .for_each(|read| read(bytes));
}

/// An XML file, with each value read in each way.
pub fn configuration(bytes: &[u8]) {
    // A run must not depend on the machine's other files.
    let text = String::from_utf8_lossy(bytes);
    let mut links = text.split("href").skip(1).filter_map(|rest| rest.split('>').next());
    if links.any(|link| link.trim_end_matches('/').contains(['/', '&'])) {
        return;
    }
    let folder = std::env::temp_dir().join(format!("heddle-fuzz-{}", std::process::id()));
    let load = |bytes: &[u8]| {
        fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join(config::YARN_SITE), bytes)).unwrap();
        let loaded = Configuration::load_dir(&folder);
        fs::remove_dir_all(&folder).unwrap();
        loaded.map_err(|error| error.to_string())
    };
    let Ok(conf) = load(bytes) else { return };
    for (key, _) in conf.iter() {
        let _ = (conf.number(key, 0i32), conf.number(key, 0.0), conf.millis(key, 0), conf.list(key));
    }
    let _ = (config::managers(&conf), config::resource_types(&conf), config::node_attributes(&conf));
    config::ineffective_keys(&conf);
    assert!(load(conf.to_xml().as_bytes()).unwrap().iter().eq(conf.iter()));
}

/// Ids, dates and amounts.
pub fn words(bytes: &[u8]) {
    fn id<T: std::str::FromStr + std::fmt::Display + PartialEq>(text: &str) {
        if let Ok(id) = text.parse::<T>() {
            assert!(id.to_string().parse::<T>().is_ok_and(|again| again == id), "{id}");
        }
    }
    let Ok(text) = str::from_utf8(bytes) else { return };
    [id::<ApplicationId>, id::<AttemptId>, id::<ContainerId>, id::<ReservationId>, id::<NodeId>]
        .iter()
        .for_each(|read| read(text));
    let _ = (date::parse(text).map(date::format), date::parse_deadline(text), text.parse().map(date::format));
    let (amount, unit) = text.split_once(' ').unwrap_or((text, ""));
    let _ = unit.parse::<Unit>().map(|unit| config::amount(amount, unit));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kept_inputs_pass() {
        support::replay("rpc", rpc);
        support::replay("sasl", sasl);
        support::replay("calls", calls);
        support::replay("tokens", tokens);
        support::replay("link", link);
        support::replay("configuration", configuration);
        support::replay("words", words);
    }
}
