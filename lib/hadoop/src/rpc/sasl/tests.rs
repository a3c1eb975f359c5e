use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::cipher::CipherKind;
use super::*;

const SESSION_KEY: [u8; 16] = 0xc3f66ae10553a2c43a7ae9b200f57568_u128.to_be_bytes();
const CIPHERS: [Option<CipherKind>; 3] = [None, Some(CipherKind::Rc4), Some(CipherKind::TripleDes)];

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn both_sides_reproduce_an_exchange_recorded_from_java() {
    let identifier = BASE64_STANDARD.decode("CgVhbGljZRIAGgAg4v/q5ao0KOK3hI+rNDABOAE=").unwrap();
    let password = BASE64_STANDARD.decode("VkGVT23smLwzeDabcDcT64uTFz1QO+mhJyXntE9TsQU=").unwrap();
    let offer =
        br#"realm="default",nonce="HhPxkDF0ftFZQS1WXj7iknJHzUDX+fAx5bHvGYxZ",qop="auth",charset=utf-8"#;
    let challenge = Challenge::parse(offer).unwrap();
    let client_nonce = "uKknAzpaIWMnWrg37E3GTMZGdNGDTAH7nrg2pt9t".to_owned();

    let (answer, expected) =
        challenge.answer_with_nonce(&identifier, &password, &Protection::ALL, client_nonce).unwrap();
    let sent = String::from_utf8(answer.to_bytes()).unwrap();
    assert!(sent.contains("response=b98ea566ce34c513f45f1b7c779c2d1d"), "{sent}");

    let received = challenge.read_answer(sent.as_bytes()).unwrap();
    assert_eq!(received.identifier, identifier);
    let proof = received.verify(&password).unwrap().to_bytes();
    assert_eq!(proof, b"rspauth=2f76c7a1a607b0241b99dd348d4caac3");
    assert_eq!(expected.confirm(&proof), Ok(()));
    assert_eq!(expected.confirm(b"rspauth=00"), Err(SaslError::UnprovenServer));
    assert_eq!(expected.confirm(b""), Err(SaslError::UnprovenServer));
    assert_eq!(received.verify(b"guess").err(), Some(SaslError::WrongPassword));
}

#[test]
fn wrapping_gives_the_bytes_that_java_reads() {
    let expected = [
        ["68656c6c6f501226a921d3759c6508000100000000", "68656c6c6f4b679692125612bc2aca000100000001"],
        ["7dfeda7d6a74056a3571416dafc231000100000000", "bf046391edce5afb54252a83eac470000100000001"],
        ["e4e8fbd4041ee8008bd87dd8fabc91db000100000000", "48f0613e09a690e610c2a4c0b9dfca8f000100000001"],
    ];
    for (cipher, expected) in CIPHERS.into_iter().zip(expected) {
        let mut wrapper = SecurityLayer::new(&SESSION_KEY, cipher, Side::Server).outgoing;
        assert_eq!([hex(&wrapper.wrap(b"hello")), hex(&wrapper.wrap(b"hello"))], expected, "{cipher:?}");
    }
}

#[test]
fn messages_of_every_length_open_once_and_in_order() {
    for cipher in CIPHERS {
        let mut sender = SecurityLayer::new(&SESSION_KEY, cipher, Side::Client).outgoing;
        let mut receiver = SecurityLayer::new(&SESSION_KEY, cipher, Side::Server).incoming;
        for length in 0..20 {
            let wrapped = sender.wrap(&vec![7; length]);
            assert_eq!(receiver.open(&wrapped), Ok(vec![7; length]));
            assert_eq!(receiver.open(&wrapped), Err(SaslError::BadSignature));
        }
    }
}

#[test]
fn a_changed_or_shortened_message_does_not_open() {
    for cipher in CIPHERS {
        let wrapped = SecurityLayer::new(&SESSION_KEY, cipher, Side::Client).outgoing.wrap(b"hello");
        let open = |bytes: &[u8]| SecurityLayer::new(&SESSION_KEY, cipher, Side::Server).incoming.open(bytes);
        for at in 0..wrapped.len() {
            let mut changed = wrapped.clone();
            changed[at] ^= 1;
            assert_eq!(open(&changed), Err(SaslError::BadSignature));
            assert_eq!(open(&wrapped[at + 1..]), Err(SaslError::BadSignature));
        }
    }
}

#[test]
fn an_answer_cannot_be_replayed_or_lower_the_protection() {
    let private = Challenge::new(&[Protection::Privacy]);
    let (answer, _) = private.answer(b"id", b"secret", &Protection::ALL).unwrap();
    let other = Challenge::new(&[Protection::Privacy]);
    assert!(matches!(other.read_answer(&answer.to_bytes()), Err(SaslError::Malformed(_))));

    let weakened = Challenge { qops: "auth".into(), ..Challenge::parse(&private.to_bytes()).unwrap() };
    let (answer, _) = weakened.answer(b"id", b"secret", &Protection::ALL).unwrap();
    assert!(matches!(private.read_answer(&answer.to_bytes()), Err(SaslError::NoCommonProtection { .. })));
}

#[test]
fn malformed_directives_are_refused() {
    for text in [&b"nonce"[..], b"nonce=\"open", b"nonce=\"a\\", b"\xff=1", b"", b"realm=x"] {
        assert!(matches!(Challenge::parse(text), Err(SaslError::Malformed(_))), "{text:?}");
    }
    assert_eq!(Challenge::parse(br#" , Nonce = "a\"b,c" ,qop=auth"#).unwrap().nonce, "a\"b,c");
}

#[test]
fn the_protection_setting_reads_as_in_hadoop() {
    assert_eq!(Protection::parse_list(" "), Ok(vec![Protection::Authentication]));
    assert_eq!(
        Protection::parse_list("PRIVACY, integrity"),
        Ok(vec![Protection::Privacy, Protection::Integrity])
    );
    assert!(Protection::parse_list("secret").unwrap_err().contains("\"secret\""));
}
