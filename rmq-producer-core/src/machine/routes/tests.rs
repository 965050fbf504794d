use std::assert_matches;

use super::*;

struct Fixture {
    cx: Context,
    routes: Routes,
    topic: TopicId,
    ids: SlotMap<BrokerId, ()>,
}

impl Fixture {
    /// Two name servers, and a topic that is wanted.
    fn new() -> Self {
        let mut cx = Context::for_test(|config| config);
        let mut routes = Routes::new(&mut cx, 0);
        let topic = routes.use_topic(&cx, &"orders".into());
        routes.want(&mut cx, topic);
        Self { cx, routes, topic, ids: SlotMap::default() }
    }

    /// Answers the next question with a route of these brokers, or as missing with none.
    fn answer(&mut self, brokers: &[&str]) -> SmolStr {
        let (lookup, name) = loop {
            match self.routes.poll() {
                Some(RouteEvent::Ask { lookup, name }) => break (lookup, name),
                Some(_) => {}
                None => {
                    assert_eq!(self.cx.next_timer(), Some(Timer::Lookup(self.topic)));
                    self.routes.handle_lookup_timer(&mut self.cx, self.topic);
                }
            }
        };
        let list = |fields: &str| {
            let items = brokers.iter().map(|name| format!(r#"{{"brokerName":"{name}",{fields}}}"#));
            items.collect::<Vec<_>>().join(",")
        };
        let body = format!(
            r#"{{"brokerDatas":[{}],"queueDatas":[{}]}}"#,
            list(r#""brokerAddrs":{0:"h:1"}"#),
            list(r#""perm":6,"readQueueNums":1,"writeQueueNums":1"#)
        );
        let missing = Failure::response(ResponseCode::TOPIC_NOT_EXIST, "");
        let missing = Attempt::at_name_server(lookup.server.clone(), missing);
        let answer = if brokers.is_empty() { Err(missing) } else { Ok(body.as_bytes()) };
        self.routes.handle_answer(&mut self.cx, lookup, answer);
        name
    }

    fn brokers(&mut self) -> Vec<String> {
        let route = self.routes.resolve(self.topic, |_, _| self.ids.insert(())).unwrap();
        route.queues.iter().map(|queue| queue.broker().to_owned()).collect()
    }

    fn doubt(&mut self) {
        self.routes.doubt(&mut self.cx, self.topic);
    }
}

#[test]
fn a_broker_is_dropped_only_when_no_name_server_lists_it() {
    let mut it = Fixture::new();
    it.answer(&["a", "b"]);
    for (second_opinion, kept) in [(&["b"][..], &["a", "b"][..]), (&["a"], &["a"])] {
        it.doubt();
        it.answer(&["a"]);
        assert_eq!(it.brokers(), ["a", "b"]);
        it.answer(second_opinion);
        assert_eq!(it.brokers(), kept);
    }
}

#[test]
fn ordering_keys_hear_every_name_server() {
    let mut it = Fixture::new();
    it.routes.confirm(&mut it.cx, it.topic);
    it.answer(&["b"]);
    it.answer(&["a", "b"]);
    assert_eq!(it.brokers(), ["a", "b"]);
    assert!(it.routes[it.topic].route().unwrap().is_confirmed);
}

#[test]
fn a_topic_that_had_brokers_borrows_no_others() {
    let mut it = Fixture::new();
    it.answer(&["a"]);
    it.doubt();
    let asked = [it.answer(&[]), it.answer(&[]), it.answer(&["a", "b"])];
    assert_eq!(asked, ["orders", "orders", DEFAULT_TOPIC]);
    assert_eq!(it.brokers(), ["a"]);
}

#[test]
fn a_missing_topic_is_not_asked_for_again_at_once() {
    let mut it = Fixture::new();
    (0..4).for_each(|_| drop(it.answer(&[])));
    assert_matches!(it.routes[it.topic].refusal(None), Some(Error::TopicNotFound { .. }));
    let ended_at = it.cx.now;
    it.routes.want(&mut it.cx, it.topic);
    it.answer(&[]);
    assert_eq!(it.cx.now - ended_at, LOOKUP_GAP);
}
