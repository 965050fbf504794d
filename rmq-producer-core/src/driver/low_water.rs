//! How much input must wait before a socket wakes the task. A broker that works through a queue
//! answers one request at a time, and each wake-up costs several times what its response does.

use std::time::Instant;

use super::coalescer::{LEAST_QUEUE, LONGEST_WAIT};
use crate::socket::Socket;

/// About half of the smallest response to a send, so that a broker keeps half of its queue.
const BYTES_PER_REQUEST: usize = 96;
/// Well under any socket's buffer.
const HIGHEST: usize = 16 << 10;

/// One socket's mark.
#[derive(Default)]
pub(super) struct LowWaterMark {
    /// `None` while any input wakes the task.
    bytes: Option<usize>,
    /// It may be raised only until then, which bounds how long a response lies unread.
    until: Option<Instant>,
}

/// What has become of a mark.
#[derive(Debug, PartialEq)]
pub(super) enum Level {
    /// The socket must be read by this time, whether or not it wakes the task.
    RaisedUntil(Instant),
    /// The socket must be read now: not every kernel reports what came under the old mark.
    Lowered,
    Low,
}

impl LowWaterMark {
    /// Input has just been read, and its broker has this `queue` left.
    /// Returns whether the mark needs [adjusting](Self::adjust) from now on, and did not before.
    #[inline]
    pub(super) fn note_read(&mut self, now: Instant, queue: usize) -> bool {
        queue >= LEAST_QUEUE && self.until.replace(now + LONGEST_WAIT).is_none()
    }

    /// Whether input may have waited under it for long enough.
    pub(super) fn is_due(&self, now: Instant) -> bool {
        self.until.is_some_and(|until| until <= now)
    }

    /// Fits the mark to the broker's `queue`. It needs no more of this once it is not raised.
    pub(super) fn adjust(&mut self, socket: &mut impl Socket, now: Instant, queue: usize) -> Level {
        let bytes = (queue * BYTES_PER_REQUEST).min(HIGHEST);
        if let Some(until) = self.until.filter(|until| now < *until && queue >= LEAST_QUEUE)
            && (self.bytes == Some(bytes) || socket.set_low_water_mark(bytes))
        {
            self.bytes = Some(bytes);
            return Level::RaisedUntil(until);
        }
        if std::mem::take(self).bytes.is_none() {
            return Level::Low;
        }
        socket.set_low_water_mark(1);
        Level::Lowered
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, IoSlice};
    use std::task::{Context, Poll};

    use super::*;

    /// Keeps the marks that it is given, unless it is `None`.
    struct Marked(Option<Vec<usize>>);

    impl Socket for Marked {
        fn set_low_water_mark(&mut self, bytes: usize) -> bool {
            self.0.as_mut().map(|marks| marks.push(bytes)).is_some()
        }

        fn poll_read(&mut self, _: &mut Context<'_>, _: &mut [u8]) -> Poll<io::Result<usize>> {
            Poll::Pending
        }

        fn poll_write(&mut self, _: &mut Context<'_>, _: &[IoSlice]) -> Poll<io::Result<usize>> {
            Poll::Pending
        }
    }

    #[test]
    fn it_falls_when_the_queue_is_short_or_nothing_has_been_read_for_long() {
        let (start, until) = (Instant::now(), |start| start + LONGEST_WAIT);
        for (now, queue) in [(start, LEAST_QUEUE - 1), (until(start), 10)] {
            let (mut mark, mut socket) = (LowWaterMark::default(), Marked(Some(Vec::new())));
            assert!(mark.note_read(start, 10) && !mark.note_read(start, 10));
            for queue in [10, 10, 1000] {
                assert_eq!(
                    mark.adjust(&mut socket, start, queue),
                    Level::RaisedUntil(until(start))
                );
            }
            assert_eq!(mark.adjust(&mut socket, now, queue), Level::Lowered);
            assert_eq!(socket.0.unwrap(), [10 * BYTES_PER_REQUEST, HIGHEST, 1]);
            assert!(mark.note_read(now, 10));
        }
    }

    #[test]
    fn a_short_queue_or_a_socket_with_no_mark_costs_nothing() {
        let (mut mark, now) = (LowWaterMark::default(), Instant::now());
        assert!(!mark.note_read(now, LEAST_QUEUE - 1));
        assert!(mark.note_read(now, LEAST_QUEUE));
        assert_eq!(mark.adjust(&mut Marked(None), now, LEAST_QUEUE), Level::Low);
    }
}
