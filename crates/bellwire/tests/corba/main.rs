//! The CORBA event channel, from outside: with real ORBs, and with GIOP written by hand for the
//! faults that no ORB makes on request.

#![cfg(feature = "corba")]

mod bad_input;
mod by_hand;
mod commands;
mod embedding;
mod failures;
mod federation;
mod proxies;
mod queues;
mod real_orbs;
#[path = "../support/mod.rs"]
mod support;

use bellwire::corba::ChannelOptions;
use bellwire::{Broker, Config, DropReason, HostPort, Overflow};

use by_hand::{Answer, Consumer, Object, Supplier};
use support::{QUIET, eventually};

struct Channel {
    broker: Broker,
    ior: String,
}

impl Channel {
    fn start() -> Self {
        Self::with(|_| ())
    }

    fn with(adjust: impl FnOnce(&mut ChannelOptions)) -> Self {
        let mut config = Config::default().with_corba(HostPort::loopback(0));
        adjust(&mut config.corba.channel);
        Self::from(config)
    }

    fn from(config: Config) -> Self {
        let broker = Broker::start(config).unwrap();
        Self { ior: broker.corba().unwrap().ior(), broker }
    }

    /// A channel whose master queue holds `master` events and each proxy queue `proxy`.
    fn sized(master: (usize, Overflow), proxy: (usize, Overflow)) -> Self {
        Self::with(|options| {
            (options.master_queue.events, options.master_queue.overflow) = (Some(master.0), master.1);
            (options.proxy_queue.events, options.proxy_queue.overflow) = (Some(proxy.0), proxy.1);
        })
    }

    fn supplier(&self) -> Supplier {
        Supplier::connect(&self.ior)
    }

    /// A consumer that takes everything.
    fn consumer(&self) -> Consumer {
        self.consumer_that(|_| Answer::Return)
    }

    fn consumer_that(&self, answer: impl FnMut(u32) -> Answer + Send + 'static) -> Consumer {
        let consumer = Consumer::listen(answer);
        consumer.join(&self.ior);
        consumer
    }

    fn dropped(&self, reason: DropReason) -> u64 {
        self.broker.hub().dropped().get(reason)
    }
}
