//! Made-up time, and tasks that run only when they are woken, so that a lost wake-up is a hang.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use bellwire_core::Timer;
use parking_lot::Mutex;

pub const TICK: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct Clock(Arc<Mutex<(Instant, Vec<Alarm>)>>);

type Alarm = (Instant, Waker);

impl Clock {
    pub fn new() -> Self {
        Self(Arc::new((Instant::now(), Vec::new()).into()))
    }

    pub fn tick(&self) {
        let (now, alarms) = &mut *self.0.lock();
        *now += TICK;
        alarms.extract_if(.., |(deadline, _)| deadline <= now).for_each(|(_, waker)| waker.wake());
    }

    pub async fn sleep(&self, pause: Duration) {
        let deadline = self.now() + pause;
        poll_fn(|context| self.clone().poll_until(context, deadline)).await;
    }
}

impl Timer for Clock {
    fn now(&self) -> Instant {
        self.0.lock().0
    }

    fn poll_until(&mut self, context: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        let (now, alarms) = &mut *self.0.lock();
        if *now >= deadline {
            return Poll::Ready(());
        }
        if !alarms.iter().any(|(known, waker)| *known == deadline && waker.will_wake(context.waker())) {
            alarms.push((deadline, context.waker().clone()));
        }
        Poll::Pending
    }
}

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

pub struct Task {
    future: Option<Pin<Box<dyn Future<Output = ()>>>>,
    woken: Arc<Flag>,
}

impl Task {
    pub fn new(future: impl Future<Output = ()> + 'static) -> Self {
        Self { future: Some(Box::pin(future)), woken: Arc::new(Flag(true.into())) }
    }

    pub fn is_done(&self) -> bool {
        self.future.is_none()
    }

    pub fn run_if_woken(&mut self) {
        if self.woken.0.swap(false, Relaxed) {
            let waker = self.woken.clone().into();
            self.future.take_if(|future| future.as_mut().poll(&mut Context::from_waker(&waker)).is_ready());
        }
    }
}
