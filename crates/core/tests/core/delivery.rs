use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bellwire_core::{
    Call, CallbackDriver, DropReason, HubOptions, Outcome, Parcel, RetryPolicy, Status, Subscriber, Timer, deliver,
};

use super::*;

#[derive(Clone)]
struct FakeTimer(Rc<Cell<Instant>>);

impl Timer for FakeTimer {
    fn now(&self) -> Instant {
        self.0.get()
    }

    fn poll_until(&mut self, _: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        if self.now() >= deadline { Poll::Ready(()) } else { Poll::Pending }
    }
}

/// Answers each call from the body it carries ("ping" for a ping); `None` hangs.
type Answer = Box<dyn FnMut(&str) -> Option<Outcome>>;

#[derive(Clone)]
struct Scripted {
    answer: Rc<RefCell<Answer>>,
    calls: Rc<RefCell<Vec<String>>>,
}

impl Scripted {
    fn call(&self, body: String) -> Call<'static> {
        let outcome = self.answer.borrow_mut()(&body);
        self.calls.borrow_mut().push(body);
        match outcome {
            Some(outcome) => Box::pin(std::future::ready(outcome)),
            None => Box::pin(std::future::pending()),
        }
    }
}

impl CallbackDriver for Scripted {
    fn deliver<'a>(&'a mut self, parcel: Parcel<'a>) -> Call<'a> {
        self.call(parcel.iter().map(|delivery| text(delivery.event().body)).collect())
    }

    fn ping(&mut self) -> Call<'_> {
        self.call("ping".into())
    }
}

struct Rig {
    channel: Channel,
    subscriber: Subscriber,
    driver: Scripted,
    timer: FakeTimer,
    delivering: Pin<Box<dyn Future<Output = DropReason>>>,
}

impl Rig {
    /// A subscriber with room for two events, and `bodies` already published to it.
    fn new(bodies: &[&str], answer: impl FnMut(&str) -> Option<Outcome> + 'static) -> Self {
        let hub = Hub::new(HubOptions::default());
        let channel = hub.channel("main", QueueLimits::default());
        let inbox = subscribe(&hub, "a", limits(2, Overflow::Block));
        let subscriber = inbox.subscriber().clone();
        assert!(bodies.iter().all(|body| accepted(&channel, "a", body)));
        let driver = Scripted { answer: Rc::new(RefCell::new(Box::new(answer))), calls: Rc::default() };
        let timer = FakeTimer(Rc::new(Cell::new(Instant::now())));
        let (mut its_driver, mut its_timer) = (driver.clone(), timer.clone());
        let delivering =
            Box::pin(async move { deliver(inbox, &mut its_driver, RetryPolicy::default(), &mut its_timer).await });
        Self { channel, subscriber, driver, timer, delivering }
    }

    /// Lets `millis` pass, and returns the reason if delivery ended.
    fn run(&mut self, millis: u64) -> Option<DropReason> {
        for _ in 0..millis {
            if let Poll::Ready(reason) = self.delivering.as_mut().poll(&mut context()) {
                let stats = self.subscriber.stats();
                assert_eq!((stats.matched, stats.queued.events), (stats.delivered + stats.dropped.total(), 0));
                return Some(reason);
            }
            self.timer.0.set(self.timer.now() + Duration::from_millis(1));
        }
        None
    }

    fn calls(&self) -> String {
        self.driver.calls.borrow().concat()
    }

    fn dropped(&self, reason: DropReason) -> u64 {
        self.subscriber.stats().dropped.get(reason)
    }
}

fn unavailable(_: &str) -> Option<Outcome> {
    Some(Outcome::Unavailable("down".into()))
}

#[test]
fn only_a_call_that_surely_did_not_run_is_repeated() {
    let mut outages = 2;
    let mut rig = Rig::new(&["a", "b", "c", "d", "e"], move |body| {
        Some(match body {
            "a" if outages > 0 => {
                outages -= 1;
                Outcome::Unavailable("".into())
            }
            "b" => Outcome::Unconfirmed("".into()),
            "c" => Outcome::Refused("".into()),
            "d" => Outcome::Declined("".into()),
            _ => Outcome::Delivered,
        })
    });
    assert_eq!(rig.run(1000), None);
    assert_eq!(rig.calls(), "aaabcddddde");
    assert_eq!((rig.dropped(DropReason::Unconfirmed), rig.dropped(DropReason::Refused)), (1, 2));
    assert_eq!(rig.subscriber.stats().delivered, 2);
}

#[test]
fn an_unavailable_subscriber_stops_blocking_after_five_seconds_and_goes_after_sixty() {
    let mut rig = Rig::new(&["a", "b", "c", "d", "e"], unavailable);
    assert_eq!(rig.run(4990), None);
    assert_eq!((rig.subscriber.stats().status, rig.channel.stats().queued.events), (Status::Active, 3));
    assert_eq!(rig.run(20), None);
    assert_eq!((rig.subscriber.stats().status, rig.channel.stats().queued.events), (Status::Inactive, 0));
    assert_eq!(rig.run(54_000), None);
    assert_eq!(rig.run(2000), Some(DropReason::Unreachable));
    assert_eq!((rig.dropped(DropReason::QueueFull), rig.dropped(DropReason::Unreachable)), (2, 3));
    assert!(rig.calls().len() < 70, "retries back off");
}

#[test]
fn an_inactive_subscriber_that_returns_gets_its_queue_and_blocks_again() {
    let mut rig = Rig::new(&["a", "b"], unavailable);
    assert_eq!(rig.run(30_000), None);
    *rig.driver.answer.borrow_mut() = Box::new(|_| Some(Outcome::Delivered));
    assert_eq!(rig.run(1100), None);
    assert!(rig.calls().ends_with("aab"));
    assert_eq!((rig.subscriber.stats().status, rig.subscriber.stats().delivered), (Status::Active, 2));
}

#[test]
fn a_hung_call_ends_the_subscriber_at_the_stall_timeout() {
    let mut rig = Rig::new(&["a", "b"], |_| None);
    assert_eq!(rig.run(59_990), None);
    assert_eq!(rig.run(20), Some(DropReason::Stalled));
    assert_eq!((rig.dropped(DropReason::Unconfirmed), rig.dropped(DropReason::Stalled)), (1, 1));
}

#[test]
fn a_subscriber_that_says_it_is_gone_goes_at_once() {
    let mut rig = Rig::new(&["a", "b"], |_| Some(Outcome::Gone("".into())));
    assert_eq!(rig.run(1), Some(DropReason::Disconnected));
    assert_eq!((rig.calls().as_str(), rig.dropped(DropReason::Disconnected)), ("a", 2));
}

#[test]
fn closing_waits_briefly_for_a_call_and_not_at_all_for_a_pause() {
    for (answer, millis) in [((|_| None) as fn(&str) -> _, 2002), (unavailable, 1)] {
        let mut rig = Rig::new(&["a"], answer);
        assert_eq!(rig.run(3000), None);
        rig.subscriber.close(DropReason::Shutdown);
        assert_eq!(rig.run(millis), Some(DropReason::Shutdown));
    }
}

#[test]
fn a_probe_removes_a_dead_subscriber_and_leaves_a_live_one() {
    let mut live = Rig::new(&[], |_| Some(Outcome::Delivered));
    let mut dead = Rig::new(&[], unavailable);
    assert_eq!((live.run(70_000), dead.run(70_000)), (None, None));
    [&live, &dead].iter().for_each(|rig| rig.subscriber.probe());
    assert_eq!((live.run(70_000), dead.run(70_000)), (None, Some(DropReason::Unreachable)));
    assert_eq!(live.calls(), "ping");
}

#[test]
fn the_cause_of_a_failure_is_kept_as_one_short_line_until_a_call_works() {
    let mut rig = Rig::new(&["a"], |_| Some(Outcome::Failed(format!("no\r\nroom{}", "!".repeat(1000)).into())));
    rig.run(1);
    let failure = rig.subscriber.failure().unwrap();
    assert!(failure.starts_with("no  room!") && failure.len() == 300, "{failure}");
    *rig.driver.answer.borrow_mut() = Box::new(|_| Some(Outcome::Delivered));
    rig.run(100);
    assert_eq!((rig.subscriber.failure(), rig.subscriber.stats().delivered), (None, 1));
}
