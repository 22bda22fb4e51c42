//! A client of a consumer. It takes events as a connection does: when it is woken, or its timer is due.

use std::sync::Arc;
use std::task::{Context, Poll, Wake};
use std::time::{Duration, Instant};

use bellwire_core::{Delivery, DropReason, Inbox, Load, Subscriber, Window};
use fastrand::Rng;

use crate::time::{Task, Time};

pub struct Client {
    pub serial: u64,
    pub inbox: Inbox,
    pub window: usize,
    pub ack_wait: Option<u64>,
    /// Its `ack_wait` counts from no earlier than this.
    pub last_progress: Time,
    /// The ids and numbers of the events that it has got and not answered.
    pub unanswered: Vec<(u64, u64)>,
    /// True while it neither takes nor answers anything.
    pub is_stuck: bool,
    task: Arc<Task>,
    deadline: Option<Instant>,
}

impl Client {
    pub fn join(subscriber: &Subscriber, serial: u64, now: Time, random: &mut Rng) -> Self {
        let (window, ack_wait) =
            (*random.choice(&[1, 3, 10, 100]).unwrap(), random.bool().then(|| random.u64(500..5000)));
        let limit = Load { events: window, bytes: usize::MAX };
        let inbox = subscriber.join(Window { limit, ack_wait: ack_wait.map(Duration::from_millis) });
        let (unanswered, task) = (Vec::new(), Task::new());
        Self { serial, inbox, window, ack_wait, last_progress: now, unanswered, is_stuck: false, task, deadline: None }
    }

    /// Takes all that it can, and gives `each` the first copy of every event, with the count of its copies.
    pub fn take(&mut self, now: Instant, random: &mut Rng, mut each: impl FnMut(Delivery<'_>, usize)) {
        if self.deadline.take_if(|deadline| *deadline <= now).is_some() {
            self.task.wake_by_ref();
        }
        while let Some(waker) = self.task.take_turn() {
            self.deadline = self.inbox.resend_overdue(now);
            let limit = Load { events: random.usize(1..20), bytes: usize::MAX };
            match self.inbox.poll_take(&mut Context::from_waker(&waker), limit) {
                Poll::Pending => continue,
                Poll::Ready(Err(reason)) => assert_eq!(reason, DropReason::Replaced),
                Poll::Ready(Ok(())) => {
                    let parcel: Vec<_> = self.inbox.parcel().iter().collect();
                    for copies in parcel.chunk_by(|_, next| next.is_repeat()) {
                        each(copies[0], copies.len());
                    }
                    self.inbox.sent(usize::MAX);
                }
            }
            waker.wake();
        }
    }
}
