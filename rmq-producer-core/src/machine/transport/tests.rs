use std::assert_matches;

use super::*;

const HEARTBEAT: (RequestCode, &str) = (RequestCode::HEARTBEAT, "");

fn connected() -> (Context, Transport<&'static str>, ConnectionId) {
    let mut cx = Context::for_test(|config| config);
    let mut transport = Transport::new(&cx.settings);
    let id = transport.name_server(&mut cx, &Address::new("127.0.0.1", 1));
    assert_matches!(transport.poll_io(), Some(Io::Connect { .. }));
    assert!(transport.handle_connected(&mut cx, id));
    (cx, transport, id)
}

#[test]
fn frames_share_a_write_and_the_next_waits_for_it() {
    let (mut cx, mut transport, id) = connected();
    transport.request(&mut cx, id, HEARTBEAT, &(), "first");
    transport.request(&mut cx, id, HEARTBEAT, &(), "second");
    transport.flush(&cx);
    let Some(Io::Transmit { output, .. }) = transport.poll_io() else { panic!("no write") };

    transport.request(&mut cx, id, HEARTBEAT, &(), "third");
    transport.flush(&cx);
    assert!(transport.poll_io().is_none() && !transport.is_writable(id));
    let half = output.len() / 2;
    transport.handle_written(&mut cx, id, output);
    transport.flush(&cx);
    assert!(
        matches!(transport.poll_io(), Some(Io::Transmit { output, .. }) if output.len() == half)
    );
}

#[test]
fn a_lost_connection_gives_back_its_requests_in_order() {
    let (mut cx, mut transport, id) = connected();
    for purpose in ["first", "second", "third"] {
        transport.request(&mut cx, id, HEARTBEAT, &(), purpose);
    }
    let second = RequestId { connection: id, opaque: 2 };
    assert_eq!(transport.handle_response(&mut cx, second).unwrap().purpose, "second");
    assert!(transport.handle_response(&mut cx, second).is_none());

    let ended = transport.handle_closed(&mut cx, id, io::ErrorKind::BrokenPipe.into()).unwrap();
    assert!(ended.requests.iter().map(|request| request.purpose).eq(["first", "third"]));
    assert_eq!((transport.in_flight(), cx.timers.next()), (0, None));
}

#[test]
fn a_name_server_that_answers_nothing_gets_a_new_connection() {
    let (mut cx, mut transport, id) = connected();
    transport.request(&mut cx, id, HEARTBEAT, &(), "ignored");
    let Some(Timer::Request(request)) = cx.next_timer() else { panic!("no expiry") };
    transport.expire(&mut cx, request);
    assert_ne!(transport.name_server(&mut cx, &Address::new("127.0.0.1", 1)), id);
}
