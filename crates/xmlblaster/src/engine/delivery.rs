//! Calling a session back.
//!
//! A login has one *target* for its messages: its addresses, which are tried in turn. With `spread='all'`, each address
//! is a target. What one misses while another is up goes to its [backlog](super::backlog).

use std::sync::Arc;
use std::time::Duration;

use bellwire_core::{Addresses, CallbackDriver, DropReason, RetryPolicy, Spread};
use bellwire_net::Alarm;
use bellwire_net::consumers::{Callback, Consumer};

use super::spread::Spreader;
use super::{Engine, Login, Session};
use crate::Address;
use crate::callback::Adapter;

impl Session {
    /// Stops calling it back. Its messages queue.
    pub(crate) fn hold_back(&self) {
        let backlogs = &mut *self.backlogs.lock();
        backlogs.login = None;
        self.consumer.pause();
        for (_, backlog) in backlogs.all() {
            backlog.pause();
        }
    }

    /// Starts calling it back at its present addresses, in place of any earlier ones.
    pub(super) fn dispatch(self: &Arc<Self>, engine: &Arc<Engine>) {
        let login = self.login();
        if login.qos.addresses.is_empty() || self.is_locked() {
            return self.hold_back();
        }
        let backlogs = &mut *self.backlogs.lock();
        backlogs.login = Some(login.clone());
        let dispatcher = Dispatcher { engine: engine.clone(), session: self.clone(), login };
        backlogs.remove_from(dispatcher.target_count(), DropReason::Disconnected);
        for (index, backlog) in backlogs.all() {
            backlog.deliver(dispatcher.target(index));
        }
        self.consumer.deliver(dispatcher);
    }
}

/// Delivers a session's own queue to one login, which has at least one address.
#[derive(Clone)]
pub(super) struct Dispatcher {
    pub(super) engine: Arc<Engine>,
    pub(super) session: Arc<Session>,
    pub(super) login: Arc<Login>,
}

impl Dispatcher {
    pub(super) fn target_count(&self) -> usize {
        if self.login.qos.spread == Spread::All { self.login.qos.addresses.len() } else { 1 }
    }

    pub(super) fn target(&self, index: usize) -> Target {
        Target { dispatcher: self.clone(), index }
    }

    fn most_patient(&self) -> &Address {
        let addresses = &self.login.qos.addresses;
        addresses.iter().rev().max_by_key(|address| address.patience).unwrap_or(&addresses[0])
    }

    fn adapter(&self, address: &Address) -> Box<dyn CallbackDriver> {
        Box::new(Adapter::new(&self.engine, &self.session, &self.login, address))
    }

    fn all_addresses(&self, consumer: &Consumer) -> Box<dyn CallbackDriver> {
        let qos = &self.login.qos;
        let drivers: Vec<_> = qos.addresses.iter().map(|address| self.adapter(address)).collect();
        // As in the original, a lone callback may take as long as it likes.
        let call_timeout = if drivers.len() > 1 { qos.call_timeout } else { Duration::MAX };
        let subscriber = consumer.subscriber().clone();
        Box::new(Addresses::new(subscriber, drivers, qos.spread, call_timeout, Box::<Alarm>::default()))
    }
}

impl Callback for Dispatcher {
    fn policy(&self) -> RetryPolicy {
        let (addresses, patient) = (&self.login.qos.addresses, self.most_patient());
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
        // With no retries, a backlog would be given up as soon as it was made.
        let may_need_backlogs = self.target_count() > 1 && !self.most_patient().patience.is_zero();
        if !may_need_backlogs && self.session.backlogs.lock().queued_events() == 0 {
            return self.all_addresses(consumer);
        }
        Box::new(Spreader::new(self.clone(), consumer))
    }

    fn on_end(&self, _: &Consumer, reason: DropReason) {
        self.engine.end(&mut self.engine.state.lock(), &self.session, reason);
    }
}

/// As a [`Callback`], it is where its backlog is delivered.
pub(super) struct Target {
    pub(super) dispatcher: Dispatcher,
    pub(super) index: usize,
}

impl Target {
    fn is_one_of_several(&self) -> bool {
        self.dispatcher.target_count() > 1
    }

    pub(super) fn open(&self, consumer: &Consumer) -> Box<dyn CallbackDriver> {
        let Self { dispatcher, index } = self;
        if self.is_one_of_several() {
            dispatcher.adapter(&dispatcher.login.qos.addresses[*index])
        } else {
            dispatcher.all_addresses(consumer)
        }
    }

    pub(super) fn call_timeout(&self) -> Duration {
        if self.is_one_of_several() { self.dispatcher.login.qos.call_timeout } else { Duration::MAX }
    }
}

impl Callback for Target {
    fn policy(&self) -> RetryPolicy {
        RetryPolicy { call_timeout: Some(self.call_timeout()), ping_interval: None, ..self.dispatcher.policy() }
    }

    fn driver(&self, consumer: &Consumer) -> Box<dyn CallbackDriver> {
        self.open(consumer)
    }
}
