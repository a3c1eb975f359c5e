//! The AM's token and its tracking URL.

use am_client::{Error, FinalStatus, RefusalKind, Token};
use hadoop::rpc::{CallError, Identity};
use hadoop::token::MasterTokens;
use model::calls::Allocate;
use model::records::{ApplicationId, Keyring, SigningKey};

use super::{Am, fixture};
use crate::harness::{assert_contains, block_on, wait_for};

impl Am {
    fn next_token(&mut self) -> Token {
        let old = self.token().clone();
        wait_for("a new token", || {
            self.allocate();
            Some(self.token().clone()).filter(|token| *token != old)
        })
    }

    fn reported_url(&self) -> String {
        block_on(self.client.report(self.id)).unwrap().original_tracking_url
    }
}

#[test]
fn am_19_the_token_rolls_over_and_an_old_one_is_refused() {
    let cluster = fixture()
        .nodes(1)
        .set("yarn.am.liveness-monitor.expiry-interval-ms", 4000)
        .set("yarn.resourcemanager.am-rm-tokens.master-key-rolling-interval-secs", 13);
    let mut am = Am::on(cluster.start());
    let old = am.token().clone();
    am.next_token();

    // The response id is wrong on purpose, so that a token that still works changes nothing.
    let refusal_under = |am: &Am, token: &Token| {
        let client = am.cluster.client(Identity::Token(token.clone()));
        match block_on(client.call(&Allocate { response_id: i32::MAX - 7, ..Allocate::default() })) {
            Err(CallError::Refused(refusal)) => refusal,
            other => panic!("{other:?}"),
        }
    };
    let refusal = wait_for("the old key to be dropped", || {
        am.allocate();
        Some(refusal_under(&am, &old)).filter(|refusal| refusal.kind == RefusalKind::InvalidToken)
    });
    assert_contains(&refusal.message, &[&format!("Invalid AMRMToken from {}", am.id.attempt(1))]);
    assert_eq!(refusal_under(&am, am.token()).kind, RefusalKind::InvalidApplicationMasterRequest);

    block_on(am.master.take().unwrap().finish(FinalStatus::Succeeded, "done")).unwrap();
    assert_eq!(block_on(am.client.wait(am.id)).unwrap().final_status, FinalStatus::Succeeded);
}

/// Only the holder of the key can sign such a token, so this stands in for the RM.
#[test]
fn am_19_a_token_with_an_unknown_field_names_the_same_attempt() {
    const FIELD_99_IS_1: [u8; 3] = [0x98, 0x06, 0x01];
    let keys = Keyring::new(SigningKey::generate(1));
    let token = keys.master_token(ApplicationId::new(1, 1).attempt(1));
    let extended = keys.authenticate(&[&token.identifier[..], &FIELD_99_IS_1].concat()).unwrap();
    assert_eq!(extended.claim, keys.authenticate(&token.identifier).unwrap().claim);
    assert_ne!(extended.password, token.password);
}

#[test]
fn am_20_an_unchanged_tracking_url_is_not_sent() {
    let mut am = Am::new();
    let before = am.reported_url();
    assert_eq!((am.tracking_url(), am.pending().tracking_url), ("", None));
    am.allocate();
    assert_eq!(am.reported_url(), before);
}

#[test]
fn am_21_a_new_tracking_url_travels_once() {
    let mut am = Am::new();
    am.set_tracking_url("example.org");
    assert_eq!((am.tracking_url(), am.pending().tracking_url.as_deref()), ("", Some("example.org")));
    am.allocate();
    assert_eq!((am.tracking_url(), am.pending().tracking_url), ("example.org", None));
    assert_eq!(am.reported_url(), "example.org");
}

#[test]
fn an_application_that_was_killed_ends_its_masters_wait() {
    let mut am = Am::new();
    let client = am.client.clone();
    let id = am.id;
    let (event, killed) = block_on(async { tokio::join!(am.next_event(), client.kill(id)) });
    assert!(matches!((&event, killed), (Err(Error::Refused(_)), Ok(()))), "{event:?}");
}
