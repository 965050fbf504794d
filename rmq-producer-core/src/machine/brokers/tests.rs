use super::*;

struct Fixture {
    cx: Context,
    brokers: Brokers,
    id: BrokerId,
    connections: SlotMap<ConnectionId, ()>,
}

impl Fixture {
    fn new() -> Self {
        let (mut cx, mut brokers) = (Context::for_test(|config| config), Brokers::default());
        let id = brokers.learn(&mut cx, &"a".into(), &Address::new("127.0.0.1", 10911));
        Self { cx, brokers, id, connections: SlotMap::default() }
    }

    fn dial(&mut self) -> ConnectionId {
        let connection = self.connections.insert(());
        self.brokers.dialled(&mut self.cx, self.id, connection);
        self.brokers.connected(&mut self.cx, self.id, connection);
        connection
    }

    fn answer(&mut self, connection: ConnectionId) {
        self.brokers.answered(&mut self.cx, (self.id, connection), Version::V5_3_3, false);
    }

    fn events(&mut self) -> Vec<BrokerEvent> {
        std::iter::from_fn(|| self.brokers.poll()).collect()
    }

    fn stay_silent(&mut self) -> Vec<BrokerEvent> {
        self.events();
        assert_eq!(self.cx.next_timer(), Some(Timer::Silence(self.id)));
        self.brokers.handle_silence_timer(&mut self.cx, self.id);
        self.events()
    }

    fn health(&self) -> Health {
        self.brokers[self.id].health()
    }
}

#[test]
fn only_an_answer_makes_a_broker_healthy() {
    let mut it = Fixture::new();
    let connection = it.dial();
    assert_eq!(it.health(), Health::Unknown);
    it.answer(connection);
    assert_eq!(it.health(), Health::Healthy);
}

#[test]
fn a_silent_connection_is_probed_and_then_replaced() {
    let mut it = Fixture::new();
    let old = it.dial();
    it.answer(old);
    it.brokers.sent(&mut it.cx, it.id, None);

    assert_eq!(it.stay_silent(), [BrokerEvent::Heartbeat(it.id, old)]);
    assert!(it.stay_silent().contains(&BrokerEvent::Dial(it.id)));
    assert_eq!((it.health(), it.brokers[it.id].usable_connection()), (Health::Unresponsive, None));

    let standby = it.dial();
    it.answer(standby);
    assert!(it.events().contains(&BrokerEvent::Retire(old)));
    assert_eq!((it.health(), it.brokers[it.id].connection()), (Health::Healthy, Some(standby)));
}

#[test]
fn a_lost_broker_is_dialled_again_with_no_traffic() {
    let mut it = Fixture::new();
    let connection = it.dial();
    let attempt = it.brokers[it.id].outage_attempt();
    it.brokers.abandon(&mut it.cx, (it.id, connection), &attempt);
    assert_eq!(it.health(), Health::Unreachable);
    assert_eq!(it.cx.next_timer(), Some(Timer::Reconnect(it.id)));
}

#[test]
fn a_new_master_starts_with_a_clean_record() {
    let mut it = Fixture::new();
    let old = it.dial();
    it.brokers.avoid(&mut it.cx, it.id, Health::Failing);
    it.events();
    it.brokers.learn(&mut it.cx, &"a".into(), &Address::new("127.0.0.1", 10912));
    let expected = [BrokerEvent::Retire(old), BrokerEvent::Dial(it.id), BrokerEvent::Moved(it.id)];
    assert_eq!((it.events(), it.health()), (expected.into(), Health::Unknown));
}

#[test]
fn the_probe_comes_sooner_as_soon_as_round_trips_are_short_again() {
    let mut it = Fixture::new();
    let link = (it.id, it.dial());
    for (millis, owes_more) in [(500, false), (500, false), (1, false), (1, false), (1, true)] {
        let (flight, sent_at) = (it.brokers.sent(&mut it.cx, it.id, Some(2100)), it.cx.now);
        it.cx.now += Duration::from_millis(millis);
        it.cx.timers.stop(Timer::Silence(it.id));
        it.brokers.answered(&mut it.cx, link, Version::V5_3_3, owes_more);
        it.brokers.release(it.id, flight);
        it.brokers.stored(&mut it.cx, link, (flight, sent_at), Version::V5_3_3);
    }
    let died_at = it.cx.now;
    assert_eq!(it.stay_silent(), [BrokerEvent::Heartbeat(it.id, link.1)]);
    assert_eq!(it.cx.now - died_at, Duration::from_millis(200));
}
