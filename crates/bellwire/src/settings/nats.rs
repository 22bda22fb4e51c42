//! `[nats]` and `[cluster]`.

use std::fmt::Display;

use bellwire_core::subject::Pattern;
use bellwire_nats::{ClusterOptions, NatsOptions, Url};
use serde::Deserialize;

use super::routing::Queue;
use super::values::{FromText, MessageSize, Table, Text, Time, Timeout, set};
use crate::HostPort;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Nats {
    listen: Option<Text<HostPort>>,
    max_payload: Option<MessageSize>,
    stall_timeout: Option<Timeout>,
    ping_interval: Option<Time>,
    queue: Option<Table<Queue>>,
}

impl Nats {
    pub(super) fn apply(self, options: &mut NatsOptions) {
        set(&mut options.listen, self.listen);
        set(&mut options.payload_bytes_max, self.max_payload);
        set(&mut options.stall_timeout, self.stall_timeout);
        set(&mut options.ping_interval, self.ping_interval);
        if let Some(Table(queue)) = self.queue {
            queue.apply(&mut options.queue);
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Cluster {
    join: Option<Vec<Text<Url>>>,
    export: Option<Vec<Text<Pattern>>>,
    import: Option<Vec<Text<Pattern>>>,
    queue: Option<Table<Queue>>,
}

impl Cluster {
    pub(super) fn apply(self, options: &mut ClusterOptions) {
        set(&mut options.servers, self.join);
        set(&mut options.export, self.export);
        set(&mut options.import, self.import);
        if let Some(Table(queue)) = self.queue {
            queue.apply(&mut options.queue);
        }
    }
}

impl FromText for Url {
    fn from_text(text: &str) -> Result<Self, impl Display> {
        text.parse()
    }
}
