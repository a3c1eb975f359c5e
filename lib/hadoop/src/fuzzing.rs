//! The fuzz targets that `fuzz/` runs. Any input may be refused, but none may cause a panic. An
//! accepted input must give the same value after it is written and read again.

use bytes::Bytes;
use model::calls::*;
use model::claims::UserClaim;
use model::link::{Hello, Order, Report};
use model::records::{Keyring, SigningKey, Token};

pub use crate::rpc::fuzzing::{rpc, sasl};
use crate::rpc::{Caller, Method, Request};
use crate::token::{Credentials, MasterTokens, TokenText, UserToken};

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

/// Add new methods at the end, because the kept inputs name a method by its index.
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
    Localize GetLocalizationStatuses ReinitializeContainer RestartContainer RollbackReinitialization
    CommitReinitialization GetSession RefreshServiceAcls GetFreePort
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
    let _ = crate::token::unverified_container(&forged);
    assert!(keys.verify_container(&forged).is_err());
}

/// What agents and forwarding followers exchange with the leader.
pub fn link(bytes: &[u8]) {
    fn message<T: serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>(bytes: &[u8]) {
        for format in schema::Format::all() {
            let Ok(message) = schema::decode::<T>(format, bytes) else { continue };
            let again = schema::decode::<T>(format, &schema::encode(format, &message).unwrap()).unwrap();
            assert_eq!(format!("{message:?}"), format!("{again:?}"));
        }
    }
    for read in [message::<Hello>, message::<Report>, message::<Order>, message::<(Caller, Request)>] {
        read(bytes);
    }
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
    }
}
