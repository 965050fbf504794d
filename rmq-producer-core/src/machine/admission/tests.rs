use super::*;
use crate::machine::common::{Context, TopicRoute};
use crate::{Config, Message, Preparer};

const PACED: Terms = Terms { is_paced: true, has_callback: false, is_reentrant: false };
const CALLBACK: Terms = Terms { has_callback: true, is_paced: false, is_reentrant: false };

struct Fixture {
    cx: Context,
    admission: Admission,
}

impl Fixture {
    fn new(set: impl FnOnce(Config) -> Config) -> Self {
        let cx = Context::for_test(set);
        Self { admission: Admission::new(cx.settings.clone(), 7, cx.wall), cx }
    }

    fn prepare(&self, topic: &str) -> Prepared {
        let message = Message::new(topic, vec![7; 1000]);
        Preparer(self.cx.settings.clone())
            .prepare(self.cx.now, message, SendStyle::Enqueue)
            .unwrap()
    }

    /// Admits messages until one is refused.
    fn fill(&mut self, topic: &str, terms: Terms) -> Vec<Load> {
        let prepared = self.prepare(topic);
        std::iter::from_fn(|| self.admission.admit(self.cx.now, &prepared, terms, None).ok())
            .collect()
    }

    fn wait(&mut self, topic: &str) -> Ticket {
        let prepared = self.prepare(topic);
        self.admission.wait(self.cx.now, &prepared, Terms::default())
    }

    fn succeed(&mut self, load: Load) {
        let change = self.cx.feedback.of(&load);
        (change.freed, change.has_succeeded) = (load.size, true);
        self.update(false);
    }

    fn update(&mut self, is_behind: bool) -> Option<Ticket> {
        self.admission.update(self.cx.now, self.cx.wall, &mut self.cx.feedback, |_| is_behind);
        self.admission.poll(self.cx.now)
    }
}

#[test]
fn a_lone_destination_has_the_whole_limit_only_while_it_succeeds() {
    let mut it = Fixture::new(|config| config.max_held_messages(80));
    let mut loads = it.fill("orders", Terms::default());
    assert_eq!(loads.len(), 70);
    it.succeed(loads.pop().unwrap());
    loads.extend(it.fill("orders", Terms::default()));
    assert_eq!(loads.len(), 80);
    loads[..20].iter().for_each(|load| it.admission.give_back(*load));
    it.cx.now += STUCK_AFTER;
    assert_eq!(it.fill("orders", Terms::default()).len(), 10);
}

#[test]
fn a_backlog_of_callbacks_leaves_room_for_sends_and_for_the_callbacks_themselves() {
    let mut it = Fixture::new(|config| config.max_held_messages(80));
    let loads = it.fill("orders", CALLBACK);
    for load in &loads {
        let change = it.cx.feedback.of(load);
        (change.freed, change.retained) = (change.freed + load.size, change.retained + load.size);
        change.has_succeeded = true;
    }
    it.update(false);
    assert_eq!((loads.len(), it.fill("orders", CALLBACK).len()), (70, 0));
    assert_eq!(it.fill("orders", Terms::default()).len(), 10);
    assert_eq!(it.fill("orders", Terms { is_reentrant: true, ..CALLBACK }).len(), 70);
}

#[test]
fn a_caller_that_does_not_come_back_loses_its_room() {
    let mut it = Fixture::new(|config| config.max_held_messages(1));
    let load = it.fill("orders", Terms::default())[0];
    let (stalled, next) = (it.wait("orders"), it.wait("orders"));
    it.admission.give_back(load);
    assert_eq!([it.update(false), it.update(false)], [Some(stalled), None]);
    it.cx.now = it.admission.next_timeout().unwrap();
    assert_eq!(it.update(false), Some(next));
}

#[test]
fn topics_share_the_pace_of_their_broker_only_while_it_is_behind() {
    let mut it = Fixture::new(|config| config);
    let route = TopicRoute::for_test(&[slotmap::SlotMap::with_key().insert(())], 4);
    for topic in ["first", "second"] {
        let notice =
            Notice::Route { topic: topic.into(), route: Some(route.clone()), refusal: None };
        it.cx.feedback.notices.push(notice);
    }
    it.update(true);
    let backlog = it.fill("first", PACED).len();
    it.update(true);
    assert_eq!((backlog, it.fill("second", PACED).len()), (63, 0));
    it.update(false);
    assert_eq!((it.fill("first", PACED).len(), it.fill("second", PACED).len()), (0, 63));
}

#[test]
fn a_topic_with_no_route_goes_on_when_what_held_it_up_has_ended() {
    let mut it = Fixture::new(|config| config);
    let (loads, prepared) = (it.fill("first", PACED), it.prepare("second"));
    let ticket = it.admission.wait(it.cx.now, &prepared, PACED);
    assert_eq!(it.update(true), None);
    loads.into_iter().for_each(|load| it.admission.give_back(load));
    assert_eq!(it.update(true), Some(ticket));
}

#[test]
fn room_that_was_granted_for_one_topic_is_not_charged_for_another() {
    let mut it = Fixture::new(|config| config);
    let (ticket, other) = (it.wait("first"), it.prepare("second"));
    assert_eq!(it.update(false), Some(ticket));
    let load = it.admission.admit(it.cx.now, &other, Terms::default(), Some(ticket)).unwrap();
    assert_eq!(load.account, it.admission.accounts.of(it.cx.now, &other));
    assert_eq!(it.admission.room.held(), load.size);
}

impl Fixture {
    fn large(&self) -> Prepared {
        let message = Message::new("orders", vec![7; 1 << 20]);
        Preparer(self.cx.settings.clone())
            .prepare(self.cx.now, message, SendStyle::Enqueue)
            .unwrap()
    }

    fn fill_with_large(&mut self) -> Vec<Load> {
        let large = self.large();
        std::iter::from_fn(|| self.admission.admit(self.cx.now, &large, PACED, None).ok()).collect()
    }

    /// A large body has compressed well, and then so many MiB are written, 100 ms apart.
    fn after_writes(mebibytes: &[usize]) -> Self {
        let mut it = Self::new(|config| config);
        let (mut load, mut large) = (it.fill_with_large()[0], it.large());
        large.compress(&mut Preparer(it.cx.settings.clone()).compressor());
        it.admission.correct(&mut load, &large);
        it.admission.give_back(load);
        for written in mebibytes {
            it.cx.now += Duration::from_millis(100);
            it.cx.feedback.of(&load).written = written << 20;
            it.update(true);
        }
        it
    }
}

#[test]
fn large_bodies_count_as_compressed_only_on_a_path_that_is_steadily_fast() {
    let admitted = |writes| Fixture::after_writes(writes).fill_with_large().len();
    assert_eq!(admitted(&[2, 2, 2]), 3);
    // A thin link takes a whole body at once too, and then nothing for long.
    for writes in [&[][..], &[2], &[2, 0, 2], &[2, 2, 2, 0, 0, 0, 2]] {
        assert_eq!(admitted(writes), 1, "{writes:?}");
    }
}

#[test]
fn a_large_body_that_does_not_compress_counts_in_full_and_so_do_the_next() {
    let mut it = Fixture::after_writes(&[2, 2, 2]);
    let (mut loads, mut large) = (it.fill_with_large(), it.large());
    let mut last = loads.pop().unwrap();
    loads.into_iter().for_each(|load| it.admission.give_back(load));
    large.set_compressed(None);
    it.admission.correct(&mut last, &large);
    assert!(it.fill_with_large().is_empty());
    it.admission.give_back(last);
    assert_eq!(it.fill_with_large().len(), 1);
}
