//! Calling a session back.

use std::sync::Arc;
use std::time::Duration;

use bellwire_core::{Addresses, CallbackDriver, DropReason, RetryPolicy};
use bellwire_net::Alarm;
use bellwire_net::consumers::{Callback, Consumer};

use super::{Engine, Login, Session};
use crate::callback::Adapter;

impl Session {
    /// Stops calling it back. Its messages queue.
    pub(crate) fn hold_back(&self) {
        self.consumer.pause();
    }

    /// Starts calling it back at its present addresses, in place of any earlier ones.
    pub(super) fn dispatch(self: &Arc<Self>, engine: &Arc<Engine>) {
        let login = self.login();
        if login.qos.addresses.is_empty() || self.is_locked() {
            return self.hold_back();
        }
        self.consumer.deliver(Dispatcher { engine: engine.clone(), session: self.clone(), login });
    }
}

/// Calls the addresses of one login, which has at least one.
struct Dispatcher {
    engine: Arc<Engine>,
    session: Arc<Session>,
    login: Arc<Login>,
}

impl Callback for Dispatcher {
    fn policy(&self) -> RetryPolicy {
        let addresses = &self.login.qos.addresses;
        let patient = addresses.iter().rev().max_by_key(|address| address.patience).unwrap_or(&addresses[0]);
        RetryPolicy {
            first_pause: patient.delay,
            longest_pause: patient.delay,
            inactive_after: Duration::ZERO,
            call_timeout: Some(Duration::MAX),
            away_timeout: Some(patient.patience),
            ping_interval: addresses.iter().filter_map(|address| address.ping_interval).min(),
            gather: addresses[0].collect_time,
            ..RetryPolicy::default()
        }
    }

    fn driver(&self, consumer: &Consumer) -> Box<dyn CallbackDriver> {
        let Self { engine, session, login } = self;
        let adapt = |address| Box::new(Adapter::new(engine, session, login, address)) as _;
        let drivers: Vec<_> = login.qos.addresses.iter().map(adapt).collect();
        // As in the original, a lone callback may take as long as it likes.
        let call_timeout = if drivers.len() > 1 { login.qos.call_timeout } else { Duration::MAX };
        let subscriber = consumer.subscriber().clone();
        Box::new(Addresses::new(subscriber, drivers, login.qos.spread, call_timeout, Box::<Alarm>::default()))
    }

    fn on_end(&self, _: &Consumer, reason: DropReason) {
        self.engine.end(&mut self.engine.state.lock(), &self.session, reason);
    }
}
