//! Several callback addresses, of any protocols, behind one driver.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::failures::FailureLog;
use super::{Call, CallbackDriver, Outcome, Timer};
use crate::queue::block::Run;
use crate::{DropReason, Load, Parcel, Subscriber};

/// Which of a subscriber's addresses get an event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Spread {
    /// The one that last worked. If it fails, the next is tried at once.
    #[default]
    InTurn,
    /// Each of them. It is delivered if any takes it, and what the others miss is logged and
    /// offered as dead letters.
    All,
}

/// A driver that calls others. It fails only if they all do.
pub struct Addresses {
    subscriber: Subscriber,
    drivers: Vec<Box<dyn CallbackDriver>>,
    /// One for each driver.
    failures: Vec<FailureLog>,
    spread: Spread,
    call_timeout: Duration,
    timer: Box<dyn Timer>,
    active: usize,
}

impl Addresses {
    /// The addresses of `subscriber`. One that leaves a call unanswered for `call_timeout` has failed.
    pub fn new(
        subscriber: Subscriber,
        drivers: Vec<Box<dyn CallbackDriver>>,
        spread: Spread,
        call_timeout: Duration,
        timer: Box<dyn Timer>,
    ) -> Self {
        let failures = drivers.iter().map(|_| FailureLog::default()).collect();
        Self { subscriber, drivers, failures, spread, call_timeout, timer, active: 0 }
    }

    /// Offers the address at `index` as much of `runs` as it takes at once, or with none pings it.
    async fn call(&mut self, index: usize, runs: &VecDeque<Run>) -> Outcome {
        let (driver, mut part) = (&mut self.drivers[index], VecDeque::new());
        let mut rest = runs.clone();
        Run::take_within(&mut rest, driver.parcel_limit(), &mut part);
        let mut call = if part.is_empty() { driver.ping() } else { driver.deliver(Parcel(&part)) };
        let deadline = self.timer.now().checked_add(self.call_timeout);
        let outcome = poll_fn(|context| match call.as_mut().poll(context) {
            Poll::Pending if let Some(deadline) = deadline => {
                self.timer.poll_until(context, deadline).map(|()| Outcome::Unavailable(super::NO_ANSWER.into()))
            }
            other => other,
        })
        .await;
        drop(call);
        if outcome.cause().is_some() || self.failures[index].cause().is_some() {
            let name = format!("{}, {}", self.subscriber.options().name, self.label(index));
            self.failures[index].record(name, &outcome, self.timer.now());
        }
        match outcome {
            Outcome::Delivered if !rest.is_empty() => Outcome::DeliveredFirst(Parcel(&part).len()),
            outcome => outcome,
        }
    }

    /// What the log and the status call the address at `index`. Two may be at one host.
    fn label(&self, index: usize) -> String {
        let place = self.drivers[index].address().map(|place| format!(" ({})", place.escape_debug()));
        format!("address {}{}", index + 1, place.unwrap_or_default())
    }

    async fn in_turn(&mut self, runs: &VecDeque<Run>) -> Outcome {
        let mut failure = None;
        for _ in 0..self.drivers.len() {
            match self.call(self.active, runs).await {
                outcome @ (Outcome::Delivered
                | Outcome::DeliveredFirst(_)
                | Outcome::Refused(_)
                | Outcome::RefusedFirst(_)) => return outcome,
                outcome => failure = Some(most_hopeful(failure, outcome)),
            }
            self.active = (self.active + 1) % self.drivers.len();
            self.subscriber.set_address(self.address().map(Into::into));
        }
        failure.unwrap_or(Outcome::Gone("it has no callback address".into()))
    }

    async fn all(&mut self, runs: &VecDeque<Run>) -> Outcome {
        let (mut failure, mut missed, mut reached) = (None, Vec::new(), false);
        for index in 0..self.drivers.len() {
            let mut rest = runs.clone();
            loop {
                let (outcome, mut settled) = (self.call(index, &rest).await, Vec::new());
                let count = match outcome {
                    Outcome::DeliveredFirst(count) => count.max(1),
                    Outcome::RefusedFirst(_) => 1,
                    _ => usize::MAX,
                };
                Run::remove_first(&mut rest, count, |run| settled.push(run));
                match outcome.cause() {
                    None => reached = true,
                    Some(why) => {
                        let refused = matches!(outcome, Outcome::Refused(_) | Outcome::RefusedFirst(_));
                        let reason = if refused { DropReason::Refused } else { DropReason::Unreachable };
                        missed.push((reason, format!("address {}: {why}", index + 1), settled));
                        failure = Some(most_hopeful(failure, outcome));
                    }
                }
                if rest.is_empty() {
                    break;
                }
            }
        }
        if !reached {
            return failure.unwrap_or(Outcome::Gone("it has no callback address".into()));
        }
        for (reason, why, runs) in missed {
            self.subscriber.hub().report_drops(&self.subscriber.options().name, reason, &why, &runs);
        }
        Outcome::Delivered
    }
}

/// Of two addresses' failures, the one that leaves the events the best chance.
fn most_hopeful(before: Option<Outcome>, outcome: Outcome) -> Outcome {
    let hope = |outcome: &Outcome| match outcome {
        Outcome::Gone(_) => 0,
        Outcome::Unavailable(_) => 2,
        Outcome::Failed(_) => 3,
        _ => 1,
    };
    before.filter(|before| hope(before) >= hope(&outcome)).unwrap_or(outcome)
}

impl CallbackDriver for Addresses {
    fn parcel_limit(&self) -> Load {
        self.drivers.get(self.active).map_or(Load::ONE_EVENT, |driver| driver.parcel_limit())
    }

    fn address(&self) -> Option<String> {
        let called =
            self.drivers.iter().enumerate().filter(|&(index, _)| self.spread == Spread::All || index == self.active);
        Some(called.filter_map(|(_, driver)| driver.address()).collect::<Vec<_>>().join(", "))
            .filter(|all| !all.is_empty())
    }

    fn failure(&self) -> Option<Arc<str>> {
        if let [only] = &self.failures[..] {
            return only.cause().cloned();
        }
        let describe =
            |(index, log): (usize, &FailureLog)| log.cause().map(|why| format!("{}: {why}", self.label(index)));
        let causes: Vec<_> = self.failures.iter().enumerate().filter_map(describe).collect();
        (!causes.is_empty()).then(|| causes.join("; ").into())
    }

    fn deliver<'a>(&'a mut self, parcel: Parcel<'a>) -> Call<'a> {
        match self.spread {
            Spread::InTurn => Box::pin(self.in_turn(parcel.0)),
            Spread::All => Box::pin(self.all(parcel.0)),
        }
    }

    fn ping(&mut self) -> Call<'_> {
        Box::pin(async { self.in_turn(&VecDeque::new()).await })
    }
}
