//! Calling named subscribers back: outages, events that always fail, and several addresses.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use bellwire_core::{Addresses, Call, CallbackDriver, Outcome, Parcel, RetryPolicy, Spread, Status, Timer, deliver};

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

type Behaviour = Box<dyn FnMut(&[String]) -> Option<Outcome>>;

/// A callback whose behaviour can be changed. An outcome of `None` hangs.
#[derive(Clone)]
struct Callback {
    behaviour: Rc<RefCell<Behaviour>>,
    taken: Rc<RefCell<Vec<String>>>,
    events_max: usize,
}

impl Callback {
    fn taking(events_max: usize) -> Self {
        Self {
            behaviour: Rc::new(RefCell::new(Box::new(|_| Some(Outcome::Delivered)))),
            taken: Rc::default(),
            events_max,
        }
    }

    fn behave(&self, behaviour: impl FnMut(&[String]) -> Option<Outcome> + 'static) {
        *self.behaviour.borrow_mut() = Box::new(behaviour);
    }

    fn call(&self, bodies: Vec<String>) -> Call<'static> {
        let Some(outcome) = self.behaviour.borrow_mut()(&bodies) else { return Box::pin(std::future::pending()) };
        self.taken.borrow_mut().extend(bodies.into_iter().filter(|_| outcome == Outcome::Delivered));
        Box::pin(std::future::ready(outcome))
    }
}

impl CallbackDriver for Callback {
    fn parcel_limit(&self) -> Load {
        Load { events: self.events_max, bytes: usize::MAX }
    }

    fn deliver<'a>(&'a mut self, parcel: Parcel<'a>) -> Call<'a> {
        assert!(parcel.len() <= self.events_max);
        self.call(parcel.iter().map(|delivery| text(delivery.event().body)).collect())
    }

    fn ping(&mut self) -> Call<'_> {
        self.call(Vec::new())
    }
}

/// A subscriber in memory, so that nothing depends on another thread.
struct Scene {
    rig: Rig,
    named: Named,
    timer: FakeTimer,
    delivering: Pin<Box<dyn Future<Output = DropReason>>>,
}

impl Scene {
    fn new(callbacks: &[Callback], spread: Spread) -> Self {
        let rig = Rig::open(StoreOptions::default()).unwrap();
        let named = rig.create(Rig::profile("q", false), &["a"]);
        let mut timer = FakeTimer(Rc::new(Cell::new(Instant::now())));
        let drivers = callbacks.iter().map(|callback| Box::new(callback.clone()) as _).collect();
        let mut driver = Addresses::new(
            named.subscriber().clone(),
            drivers,
            spread,
            Duration::from_secs(3),
            Box::new(timer.clone()),
        );
        let (inbox, away_timeout) = (named.subscriber().attach(None), Some(Duration::from_secs(600)));
        let policy = RetryPolicy { inactive_after: Duration::ZERO, away_timeout, ..RetryPolicy::default() };
        Self {
            rig,
            named,
            timer: timer.clone(),
            delivering: Box::pin(async move { deliver(inbox, &mut driver, policy, &mut timer).await }),
        }
    }

    fn run(&mut self, seconds: u32) -> Option<DropReason> {
        (0..=seconds * 100).find_map(|_| {
            let ended = self.delivering.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            self.timer.0.set(self.timer.now() + Duration::from_millis(10));
            if let Poll::Ready(reason) = ended { Some(reason) } else { None }
        })
    }
}

fn away(_: &[String]) -> Option<Outcome> {
    Some(Outcome::Unavailable("away".into()))
}

fn failing() -> Option<Outcome> {
    Some(Outcome::Failed("it raised".into()))
}

#[test]
fn a_callback_that_fails_everything_loses_nothing_whenever_it_recovers() {
    for failures in 1..120 {
        let (callback, mut calls) = (Callback::taking(4), 0);
        callback.behave(move |_| if (calls += 1, calls).1 <= failures { failing() } else { Some(Outcome::Delivered) });
        let mut scene = Scene::new(std::slice::from_ref(&callback), Spread::InTurn);
        scene.rig.publish("a", numbers(0..10));
        assert_eq!(scene.run(130), None);
        // One later event may have been tried ahead of its turn. It then comes again in its place.
        assert!(
            callback.taken.borrow().ends_with(&numbers(0..10)) && callback.taken.borrow().len() <= 11,
            "{failures}"
        );
        assert_eq!(
            (scene.named.subscriber().stats().dropped.total(), scene.named.subscriber().stats().status),
            (0, Status::Active)
        );
    }
}

fn failing_bad(bodies: &[String]) -> Option<Outcome> {
    if bodies.iter().any(|body| body.starts_with("bad")) { failing() } else { Some(Outcome::Delivered) }
}

#[test]
fn events_that_keep_failing_while_others_succeed_are_set_aside_and_tried_ever_less_often() {
    let (callback, failures) = (Callback::taking(100), Rc::new(Cell::new(0)));
    let counter = failures.clone();
    callback.behave(move |bodies| {
        failing_bad(bodies)
            .inspect(|outcome| counter.update(|count| count + usize::from(*outcome != Outcome::Delivered)))
    });
    let mut scene = Scene::new(std::slice::from_ref(&callback), Spread::InTurn);
    scene.rig.publish("a", ["0", "1", "bad 1", "bad 2", "2", "3", "bad 3"]);
    assert_eq!((scene.run(100), callback.taken.take()), (None, numbers(0..4)));
    scene.rig.publish("a", ["4"]);
    assert_eq!((scene.run(1000), callback.taken.take()), (None, numbers(4..5)));
    failures.set(0);
    assert_eq!(scene.run(1000), None);
    assert!((6..=12).contains(&failures.get()), "{failures:?}");
    assert_eq!(scene.named.subscriber().stats().status, Status::Active);
    callback.behave(|_| Some(Outcome::Delivered));
    scene.run(400);
    callback.taken.borrow_mut().sort();
    assert_eq!(callback.taken.take(), ["bad 1", "bad 2", "bad 3"]);
    assert_eq!((scene.named.subscriber().stats().dropped.total(), scene.named.subscriber().queued().events), (0, 0));
    assert_balanced(&scene.named);
}

#[test]
fn a_long_run_of_failing_events_holds_up_none_behind_it() {
    let callback = Callback::taking(100);
    callback.behave(failing_bad);
    let mut scene = Scene::new(std::slice::from_ref(&callback), Spread::InTurn);
    let bad: Vec<_> = (0..2000).map(|number| format!("bad {number:04}")).collect();
    scene.rig.publish("a", &bad);
    scene.rig.publish("a", numbers(0..3));
    assert_eq!((scene.run(120), callback.taken.take()), (None, numbers(0..3)));
    callback.behave(|_| Some(Outcome::Delivered));
    scene.run(400);
    callback.taken.borrow_mut().sort();
    assert_eq!(callback.taken.take(), bad);
    assert_balanced(&scene.named);
}

#[test]
fn the_next_address_gets_the_rest_in_order_and_when_all_fail_the_timeout_runs() {
    let callbacks = [Callback::taking(5), Callback::taking(2), Callback::taking(1)];
    let mut scene = Scene::new(&callbacks, Spread::InTurn);
    scene.rig.publish("a", numbers(0..7));
    scene.run(0);
    callbacks[0].behave(away);
    scene.rig.publish("a", numbers(7..14));
    scene.run(0);
    callbacks[1].behave(|_| None);
    scene.rig.publish("a", numbers(14..20));
    scene.run(4);
    assert_eq!(
        callbacks.each_ref().map(|callback| callback.taken.take()),
        [numbers(0..7), numbers(7..14), numbers(14..20)]
    );
    callbacks[2].behave(|_| Some(Outcome::Gone("gone".into())));
    scene.rig.publish("a", ["last"]);
    assert_eq!((scene.run(590), scene.named.subscriber().stats().status), (None, Status::Inactive));
    assert_eq!(scene.run(20), Some(DropReason::Unreachable));
    assert!(scene.rig.store.find("test", "q").is_none());
    assert_eq!(scene.named.subscriber().stats().dropped.get(DropReason::Unreachable), 1);
}

#[test]
fn with_all_called_each_gets_everything_and_what_one_misses_is_reported() {
    let callbacks = [Callback::taking(5), Callback::taking(2)];
    let mut scene = Scene::new(&callbacks, Spread::All);
    scene.rig.publish("a", numbers(0..7));
    scene.run(0);
    callbacks.iter().for_each(|callback| callback.behave(away));
    scene.rig.publish("a", numbers(7..9));
    scene.run(5);
    callbacks[1].behave(|_| Some(Outcome::Delivered));
    scene.run(5);
    assert_eq!(callbacks.each_ref().map(|callback| callback.taken.take()), [numbers(0..7), numbers(0..9)]);
    assert_eq!(scene.rig.hub.dropped().get(DropReason::Unreachable), 2);
}
