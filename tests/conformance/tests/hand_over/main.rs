//! A model check of how the blocking adapter's threads hand the I/O to each other.
//!
//! The adapter's own scheduler and wakers are compiled against loom, with a model poller and a model
//! task. The background thread's timeout does not rescue them, so a lost wake-up is a deadlock,
//! which loom reports. It tries every schedule with up to [`PREEMPTIONS`] preemptions.

#[macro_use]
mod sync;
mod poller;

#[path = "../../../../rmq-blocking/src/reactor/group.rs"]
mod group;
#[path = "../../../../rmq-blocking/src/reactor/leadership.rs"]
mod leadership;
#[path = "../../../../rmq-blocking/src/reactor/pool.rs"]
mod pool;
#[path = "../../../../rmq-blocking/src/reactor/scheduler.rs"]
#[expect(dead_code, reason = "no model fails to start, or gives way")]
mod scheduler;
#[path = "../../../../rmq-blocking/src/reactor/wakers.rs"]
mod wakers;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::mem::take;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use group::Waking;
use loom::thread::{self, ThreadId};
use poller::Poller;
use pool::Pool;
use scheduler::Scheduler;
use sync::{ENDLESS, ENDS_ONCE, Mutex, OnceLock, STANDBY_ENDS, lock};

const PREEMPTIONS: usize = 2;

/// Values for one receiver, who is woken for them.
struct Channel<T>(Mutex<(Vec<T>, Option<Waker>)>);

impl<T> Channel<T> {
    fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new((Vec::new(), None))))
    }

    fn send(&self, value: T) {
        let mut state = lock(&self.0);
        state.0.push(value);
        let receiver = state.1.take();
        drop(state);
        receiver.into_iter().for_each(Waker::wake);
    }

    fn take(&self, cx: &Context<'_>) -> Vec<T> {
        let mut state = lock(&self.0);
        state.1 = Some(cx.waker().clone());
        take(&mut state.0)
    }

    async fn receive(&self) -> T {
        poll_fn(|cx| self.take(cx).pop().map_or(Poll::Pending, Poll::Ready)).await
    }
}

/// A message is the way to tell its sender which thread read the response.
type Message = Arc<Channel<ThreadId>>;

#[derive(Clone)]
struct Producer {
    scheduler: Arc<Scheduler>,
    inbox: Arc<Channel<Message>>,
}

impl Producer {
    /// Its task ends once `unanswered` messages have their responses.
    fn new(mut unanswered: usize) -> Self {
        let poller = Poller::default();
        let (socket, unparker) = (poller.socket.clone(), poller.unparker());
        let scheduler = Arc::new(Scheduler::new(poller, unparker));
        let producer = Self { scheduler, inbox: Channel::new() };
        let (Self { scheduler, inbox }, mut in_flight) = (producer.clone(), VecDeque::new());
        producer.scheduler.spawn(Box::pin(poll_fn(move |cx| {
            let is_readable = take(&mut socket.lock().unwrap().is_readable);
            let answered = if is_readable { in_flight.pop_front() } else { None };
            in_flight.extend(inbox.take(cx));
            socket.lock().unwrap().reader = (!in_flight.is_empty()).then(|| cx.waker().clone());
            if let Some(message) = answered {
                message.send(thread::current().id());
                unanswered -= 1;
            }
            scheduler.set_idle(in_flight.is_empty());
            if unanswered == 0 { Poll::Ready(()) } else { Poll::Pending }
        })));
        producer
    }

    fn enqueue(&self) {
        self.inbox.send(Channel::new());
    }

    fn send(&self) -> ThreadId {
        self.scheduler.block_on(
            pin!(async {
                let message = Channel::new();
                self.inbox.send(message.clone());
                message.receive().await
            }),
            Waking::Together(0),
        )
    }

    /// Waits for the channel that `job` is given on another thread.
    fn wait_for(&self, job: fn(&Self, Message)) {
        let (producer, channel) = (self.clone(), Channel::new());
        let sender = channel.clone();
        let job = thread::spawn(move || job(&producer, sender));
        self.scheduler.block_on(pin!(channel.receive()), Waking::Singly);
        job.join().unwrap();
    }
}

/// Runs `callers` beside the background thread, which ends once `messages` have been answered.
fn check(messages: usize, callers: &'static [fn(&Producer)]) {
    for idle_interval in [ENDLESS, ENDS_ONCE] {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(PREEMPTIONS);
        model.check(move || {
            let producer = Producer::new(messages);
            let spawn = |caller: &'static fn(&Producer)| {
                let producer = producer.clone();
                thread::spawn(move || caller(&producer))
            };
            let callers: Vec<_> = callers.iter().map(spawn).collect();
            producer.scheduler.run_background(idle_interval);
            callers.into_iter().for_each(|caller| caller.join().unwrap());
        });
    }
}

#[test]
fn messages_that_nobody_waits_for_are_sent() {
    check(2, &[Producer::enqueue, Producer::enqueue]);
}

#[test]
fn two_callers_both_get_their_outcomes() {
    check(2, &[|producer| _ = producer.send(), |producer| _ = producer.send()]);
}

#[test]
fn a_leader_that_leaves_hands_over_what_is_under_way() {
    check(2, &[|producer| _ = producer.send(), Producer::enqueue]);
}

#[test]
fn a_caller_is_unparked_by_work_that_ends_on_another_thread() {
    check(
        1,
        &[|producer| {
            producer.wait_for(|_, done| done.send(thread::current().id()));
            producer.enqueue();
        }],
    );
}

/// As when the message can leave only once a name has been resolved.
#[test]
fn a_leader_is_unparked_when_another_thread_wakes_the_tasks() {
    check(1, &[|producer| producer.wait_for(|producer, message| producer.inbox.send(message))]);
}

#[test]
fn what_a_flooding_caller_leaves_is_sent() {
    STANDBY_ENDS.set(true);
    check(
        2,
        &[|producer| {
            producer.enqueue();
            producer.scheduler.volunteer();
            producer.scheduler.lead_briefly();
            producer.enqueue();
        }],
    );
}

#[test]
fn nobody_who_waits_is_left_to_a_flooding_caller() {
    check(
        2,
        &[
            |producer| {
                producer.scheduler.volunteer();
                producer.scheduler.lead_briefly();
                producer.send();
            },
            |producer| _ = producer.send(),
        ],
    );
}

#[test]
fn a_lone_caller_does_its_own_io() {
    loom::model(|| {
        let producer = Producer::new(2);
        // Until the task has first been polled, the background thread has cause to lead.
        producer.send();
        let background = producer.scheduler.clone();
        let background = thread::spawn(move || background.run_background(ENDLESS));
        assert_eq!(producer.send(), thread::current().id());
        background.join().unwrap();
    });
}

/// Whether or not a thread is idle by then, a job that waits for the next must not hold it up.
#[test]
fn no_job_of_the_pool_waits_for_another() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(PREEMPTIONS);
    model.check(|| {
        let pool = Arc::new(Pool::default());
        let [first, second, third] = [(); 3].map(|()| Arc::new(OnceLock::default()));
        let job = |awaited: Option<&Arc<OnceLock<()>>>, done: &Arc<OnceLock<()>>| {
            let (awaited, done) = (awaited.cloned(), done.clone());
            let job = move || {
                awaited.inspect(|awaited| awaited.wait());
                done.set(());
            };
            pool.spawn(Box::new(job)).unwrap();
        };
        job(None, &first);
        first.wait();
        job(Some(&third), &second);
        job(None, &third);
        second.wait();
        pool.stop();
        assert_eq!(Arc::strong_count(&pool), 1, "a thread lives on");
    });
}
