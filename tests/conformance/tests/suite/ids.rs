//! Ids that the caller chooses.

use std::thread;

use rmq_conformance::*;
use rmq_testkit::{HalfState, Reply};

use crate::support::*;
use crate::transactions::transactional;

on_every_runtime!(
    a_stored_id_survives_its_producer,
    merged_and_batched_messages_keep_their_ids,
    a_message_that_comes_back_keeps_its_id_until_it_changes,
    the_id_of_an_open_transaction_is_refused,
    an_id_that_awaits_a_reply_is_refused,
);

fn a_stored_id_survives_its_producer(runtime: Runtime) {
    let (cluster, first) = start(runtime);
    let stored = first.new_id().to_string();
    let receipts = [first, connect(runtime, config(&cluster))].map(|producer| {
        assert_ne!(producer.new_id().to_string(), stored);
        producer.send(message(0).id(stored.parse().unwrap())).unwrap()
    });
    assert!(stored_at(&cluster, &receipts).iter().all(|message| message.id() == stored));
}

fn merged_and_batched_messages_keep_their_ids(runtime: Runtime) {
    let (cluster, producer) = start_with(runtime, |config| config.linger(PATIENCE / 2));
    let ids = [(); 20].map(|()| producer.new_id());
    let mut messages = ids.iter().map(|id| message(id).id(*id));
    let deliveries = enqueue_all(&producer, messages.by_ref().take(17));
    producer.flush().unwrap();
    let receipts = [wait_all(deliveries), producer.send_batch(messages).unwrap()].concat();

    assert_eq!(Vec::from_iter(receipts.iter().map(Receipt::id)), ids);
    assert!(stored_at(&cluster, &receipts).iter().all(|message| message.id() == message.text()));
    assert!(sends(&cluster).len() < 17, "none were merged");
}

fn a_message_that_comes_back_keeps_its_id_until_it_changes(runtime: Runtime) {
    let (cluster, producer) = start(runtime);
    cluster.broker("a").script(SEND, [Reply::store_and_answer(ResponseCode(9999), "")]);
    let error = producer.send(message(0)).unwrap_err();
    let (id, mut again) = (error.id().unwrap(), error.into_message().unwrap());
    assert_eq!(producer.send(again.clone()).unwrap().id(), id);
    again.set_body("changed");
    assert_ne!(producer.send(again).unwrap().id(), id);
}

fn the_id_of_an_open_transaction_is_refused(runtime: Runtime) {
    let cluster = one_broker();
    let producer = transactional(runtime, config(&cluster), |_| TransactionState::Unknown);
    let id = producer.new_id();
    let open = producer.begin(message("half").id(id)).unwrap();
    let rival = || message("rival").id(id);
    for error in [producer.begin(rival()).unwrap_err(), producer.send(rival()).unwrap_err()] {
        assert_matches!(error.cause(), Error::TransactionOpen { id: named } if *named == id);
        assert_eq!(error.stored(), Stored::No);
    }
    assert_matches!(&cluster.broker("a").halves()[..], [half] if half.state == HalfState::Open);

    open.commit().unwrap();
    assert_eq!(bodies(&cluster), ["half"]);
    producer.send(message("copy").id(id)).unwrap();
}

fn an_id_that_awaits_a_reply_is_refused(runtime: Runtime) {
    let (cluster, producer) = start(runtime);
    let (id, broker) = (producer.new_id(), cluster.broker("a"));
    let ask = |body: &str| producer.request(message(body).id(id));
    // The second round shows that the id is free again once it is answered.
    for round in 1..=2 {
        thread::scope(|scope| {
            let first = scope.spawn(|| ask("first"));
            let request = broker.wait_for_requests(SEND, round)[round - 1].messages().remove(0);
            let rival = producer.request(message("rival").id(id).timeout(5 * BRIEF));
            let RequestError::Send(error) = rival.unwrap_err() else { panic!("it was stored") };
            assert_matches!(
                (error.cause(), error.stored()),
                (Error::ReplyAwaited { .. }, Stored::No)
            );
            producer.flush().unwrap();

            assert!(broker.reply_to(&request, "answer"));
            assert_eq!(first.join().unwrap().unwrap().body(), "answer");
        });
    }
    assert_eq!(bodies(&cluster), ["first"; 2]);
}
