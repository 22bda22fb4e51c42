//! The driver that gives each message to every [target](super::delivery) of a session.
//!
//! A target is called directly, unless it has older messages waiting. If it is down, the message goes to its backlog,
//! and the others go on. While all are down, messages stay in the session's queue, and its retries run.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bellwire_core::{Addresses, Batch, Call, CallbackDriver, DropReason, Load, Outcome, Parcel, Spread, Status};
use bellwire_net::Alarm;
use bellwire_net::consumers::Consumer;

use super::Waits;
use super::delivery::{Dispatcher, Target};
use super::owned::Owned;

/// What has become of one parcel at the targets.
#[derive(Default)]
struct Round {
    /// Whether any has answered, or is working through its backlog.
    is_any_up: bool,
    /// Why the last that is down is so.
    cause: String,
    /// For the backlogs: a target's index, a subscription's tag, and a message.
    missed: Vec<(usize, u32, Batch)>,
}

pub(super) struct Spreader {
    dispatcher: Dispatcher,
    /// It divides a parcel into the calls that each target takes.
    targets: Addresses,
    round: Rc<RefCell<Round>>,
}

impl Spreader {
    pub(super) fn new(dispatcher: Dispatcher, consumer: &Consumer) -> Self {
        let round = Rc::<RefCell<Round>>::default();
        let driver = |index| {
            let target = dispatcher.target(index);
            Box::new(TargetDriver { direct: target.open(consumer), target, round: round.clone() }) as _
        };
        let (subscriber, drivers) =
            (consumer.subscriber().clone(), (0..dispatcher.target_count()).map(driver).collect());
        let targets = Addresses::new(subscriber, drivers, Spread::All, Duration::MAX, Box::<Alarm>::default());
        Self { dispatcher, targets, round }
    }

    async fn send(&mut self, parcel: Parcel<'_>) -> Outcome {
        let outcome = self.targets.deliver(parcel).await;
        let Round { is_any_up, cause, missed } = self.round.take();
        if !is_any_up {
            return Outcome::Unavailable(cause.into());
        }
        if !missed.is_empty() {
            let Some(waits) = self.add_to_backlogs(missed) else {
                // The queue is no longer this driver's, so the parcel must stay in it.
                return Outcome::Unavailable(cause.into());
            };
            // A backlog counts and logs what it fails to store.
            let _ = waits.finish().await;
        }
        outcome
    }

    /// It is `None` if the session has been held back, has logged in again or has ended.
    fn add_to_backlogs(&self, missed: Vec<(usize, u32, Batch)>) -> Option<Waits> {
        let Dispatcher { engine, session, login } = &self.dispatcher;
        let state = engine.state.lock();
        let backlogs = &mut *session.backlogs.lock();
        let is_current = backlogs.login.as_ref().is_some_and(|current| Arc::ptr_eq(current, login));
        if !is_current || session.has_ended() || state.closed && session.is_stored() {
            return None;
        }
        let mut waits = Waits::default();
        for (index, tag, message) in missed {
            if backlogs.get(index).is_none() {
                match backlogs.create(index, &engine.consumers, &session.consumer) {
                    Ok(backlog) => _ = backlog.deliver(self.dispatcher.target(index)),
                    Err(error) => {
                        let why = format!("address {} is down, and can have no backlog: {error}", index + 1);
                        session.channel.count_dropped(1, DropReason::Unreachable, &why);
                    }
                }
            }
            waits.for_disk(backlogs.get(index).and_then(|backlog| backlog.subscriber().send(tag, message)));
        }
        Some(waits)
    }
}

impl CallbackDriver for Spreader {
    fn parcel_limit(&self) -> Load {
        self.targets.parcel_limit()
    }

    fn address(&self) -> Option<String> {
        self.targets.address()
    }

    fn deliver<'a>(&'a mut self, parcel: Parcel<'a>) -> Call<'a> {
        Box::pin(self.send(parcel))
    }

    fn ping(&mut self) -> Call<'_> {
        self.targets.ping()
    }
}

/// Calls one target, and notes in the round what that cannot be given now.
struct TargetDriver {
    target: Target,
    direct: Box<dyn CallbackDriver>,
    round: Rc<RefCell<Round>>,
}

impl TargetDriver {
    async fn send(&mut self, parcel: Parcel<'_>) -> Outcome {
        let index = self.target.index;
        let backlog = self.target.dispatcher.session.backlogs.lock().get(index);
        let has_missed_some = self.round.borrow().missed.last().is_some_and(|(last, ..)| *last == index);
        match backlog.as_ref().map(|backlog| backlog.subscriber()).filter(|backlog| backlog.queued().events > 0) {
            _ if has_missed_some => {}
            Some(backlog) if backlog.stats().status == Status::Active => self.round.borrow_mut().is_any_up = true,
            Some(backlog) => self.note_down(backlog.failure().as_deref().unwrap_or("it is down")),
            None => match tokio::time::timeout(self.target.call_timeout(), self.direct.deliver(parcel)).await {
                Ok(Outcome::Unavailable(cause)) => self.note_down(&cause),
                Err(_) => self.note_down("the call got no answer"),
                Ok(answer) => {
                    self.round.borrow_mut().is_any_up = true;
                    return answer;
                }
            },
        }
        let copies = parcel.iter().map(|delivery| (index, delivery.tag(), Owned::new(delivery.event()).into_batch()));
        self.round.borrow_mut().missed.extend(copies);
        Outcome::Delivered
    }

    fn note_down(&self, cause: &str) {
        self.round.borrow_mut().cause = format!("address {}: {cause}", self.target.index + 1);
    }
}

impl CallbackDriver for TargetDriver {
    fn parcel_limit(&self) -> Load {
        self.direct.parcel_limit()
    }

    fn address(&self) -> Option<String> {
        self.direct.address()
    }

    fn deliver<'a>(&'a mut self, parcel: Parcel<'a>) -> Call<'a> {
        Box::pin(self.send(parcel))
    }

    fn ping(&mut self) -> Call<'_> {
        self.direct.ping()
    }
}
