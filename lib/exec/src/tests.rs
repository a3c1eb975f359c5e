use std::pin::pin;
use std::task::{Context, Waker};

use bytes::Bytes;
use model::exec::{MAX_COMMAND_BYTES, SessionAction, SessionRequest, StandardInput, WindowSize};
use model::records::{ApplicationId, Keyring, SigningKey};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

use crate::channel::WINDOW;
use crate::frames::{read_frame, write_frame};
use crate::{Channel, Message, Stream, admit, ask, greet, issue_permit, queue};

const ROOM: usize = 1 << 20;
const KEY: &[u8] = b"key";

fn request(container: i64, program: &[u8]) -> SessionRequest {
    SessionRequest {
        container: ApplicationId::new(1, 1).attempt(1).container(container),
        action: SessionAction::Exec { command: vec![program.to_vec()], input: StandardInput::Null },
    }
}

/// Whether a node with `node_key` takes `sent`, with a permit that `signer` issued for `signed`.
async fn is_admitted(
    [node_key, signer]: [&SigningKey; 2],
    [signed, sent]: [&SessionRequest; 2],
    other_challenge: Option<[u8; 16]>,
) -> bool {
    let (mut caller, mut node) = duplex(ROOM);
    let calling = async {
        let challenge = greet(&mut caller).await.unwrap();
        let permit = issue_permit(signer, other_challenge.unwrap_or(challenge), signed);
        (ask(&mut caller, &permit, sent).await.unwrap(), permit.key)
    };
    let keys = Keyring::new(node_key.clone());
    let ((verdict, key), admitted) = tokio::join!(calling, admit(&mut node, &keys));
    let admitted = admitted.unwrap();
    assert_eq!(verdict.is_ok(), admitted.is_some());
    admitted.inspect(|admitted| assert!(admitted.request == *sent && admitted.key == key)).is_some()
}

#[tokio::test]
async fn a_permit_is_good_for_one_request_on_one_connection_to_one_node() {
    let [own, other] = [&SigningKey::generate(1), &SigningKey::generate(1)];
    let ls = &request(2, b"ls");
    assert!(is_admitted([own, own], [ls, ls], None).await);
    assert!(!is_admitted([own, own], [ls, &request(2, b"rm")], None).await);
    assert!(!is_admitted([own, own], [ls, &request(3, b"ls")], None).await);
    assert!(!is_admitted([own, own], [ls, ls], Some([0; 16])).await);
    assert!(!is_admitted([own, other], [ls, ls], None).await);
    assert!(!is_admitted([own, &SigningKey::generate(2)], [ls, ls], None).await);

    let longest = &request(2, &[0xff; MAX_COMMAND_BYTES - 1]);
    assert!(longest.action.check().is_ok() && is_admitted([own, own], [longest, longest], None).await);
    assert!(request(2, &[b'x'; MAX_COMMAND_BYTES]).action.check().is_err());
}

#[tokio::test]
async fn the_network_sees_neither_the_command_nor_the_data() {
    let (mut caller, mut network) = duplex(ROOM);
    let request = request(2, b"secret-program");
    let permit = issue_permit(&SigningKey::generate(1), [0; 16], &request);
    network.shutdown().await.unwrap();
    ask(&mut caller, &permit, &request).await.unwrap_err();
    let channel = Channel::of_caller(caller, &permit.key);
    channel.send_in_order(&Message::Data(Stream::Input, "secret-input".into())).await.unwrap();
    drop(channel);
    let mut seen = Vec::new();
    network.read_to_end(&mut seen).await.unwrap();
    let has = |part: &[u8]| seen.windows(part.len()).any(|window| window == part);
    assert!(has(&permit.salt) && !has(b"secret") && !has(&permit.key));
}

#[tokio::test]
async fn a_message_that_was_changed_dropped_or_repeated_is_refused() {
    let (caller, mut network) = duplex(ROOM);
    let caller = Channel::of_caller(caller, KEY);
    let mut frames = Vec::new();
    for message in [Message::Data(Stream::Input, "data".into()), Message::EndOfInput] {
        caller.send_in_order(&message).await.unwrap();
        frames.push(read_frame(&mut network).await.unwrap());
    }
    let mut changed = frames[0].clone();
    changed[2] ^= 1;
    let [data, end] = [&frames[0], &frames[1]];
    for (arriving, good) in [([data, end], 2), ([data, data], 1), ([end, data], 0), ([&changed, end], 0)] {
        let (node, mut network) = duplex(ROOM);
        for frame in arriving {
            write_frame(&mut network, frame).await.unwrap();
        }
        drop(network);
        let (queue, queued) = queue();
        Channel::of_node(node, KEY).receive_all(queue, drop).await;
        assert_eq!(queued.len(), good);
    }
}

#[tokio::test]
async fn a_full_window_holds_data_back_but_not_a_resize() {
    let (caller, node) = duplex(ROOM);
    let [caller, node] = [Channel::of_caller(caller, KEY), Channel::of_node(node, KEY)];
    let data = Message::Data(Stream::Input, Bytes::from("x"));
    for _ in 0..WINDOW {
        caller.send_in_order(&data).await.unwrap();
    }
    let mut one_more = pin!(caller.send_in_order(&data));
    tokio::task::yield_now().await;
    assert!(one_more.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    let resize = Message::Resize(WindowSize { rows: 1, columns: 2 });
    caller.send_now(&resize).await.unwrap();

    node.acknowledge().await.unwrap();
    tokio::select! {
        sent = one_more => sent.unwrap(),
        error = caller.receive_all(queue().0, drop) => panic!("{error}"),
    }
    // The node has acknowledged a message without taking it, so the last one finds the queue full.
    let mut handled = Vec::new();
    let (queue, queued) = queue();
    let error = node.receive_all(queue, |message| handled.push(message)).await;
    assert_eq!((handled, queued.len()), (vec![resize], WINDOW));
    assert!(error.to_string().contains("more than it may"));
}
