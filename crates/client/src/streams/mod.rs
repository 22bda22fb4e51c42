//! Streams, dead letters and backups.

mod backup;
mod dead_letters;
mod replay;

use std::time::Duration;

use bellwire_core::value::Value;
use bellwire_nats::durable::ERROR_HEADER;
use bellwire_nats::streams::REQUEST_PREFIX;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use backup::{Backup, BackupFile};
pub use dead_letters::{DeadLetters, Retried};
pub(crate) use replay::Replays;

use crate::{Client, Error, Message, Outgoing};

/// How long a request may take that has the broker read or sync its disk.
const DISK_TIMEOUT: Duration = Duration::from_secs(60);

/// Where a published message was stored.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Receipt {
    /// The stream's name.
    pub stream: String,
    /// The message's number there.
    #[serde(rename = "seq")]
    pub number: u64,
}

/// A stream's contents and settings. A limit that it lacks is `None`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[non_exhaustive]
pub struct StreamInfo {
    /// Its name.
    pub name: String,
    /// The patterns that it stores. It has none once it has left the settings.
    pub subjects: Vec<String>,
    /// `disk` or `memory`.
    pub storage: String,
    /// `limits`, `interest` or `work-queue`.
    pub retention: String,
    /// How many events it keeps.
    pub events: u64,
    /// Their size.
    pub bytes: u64,
    /// The number of the oldest, or one more than `last` if there are none.
    pub first: u64,
    /// The last number that it gave out.
    pub last: u64,
    /// The most events that it keeps.
    pub max_events: Option<u64>,
    /// The most bytes that it keeps.
    pub max_bytes: Option<u64>,
    /// How long it keeps an event, in milliseconds.
    pub max_age_ms: Option<u64>,
    /// The most events that it keeps of one subject.
    pub max_events_per_subject: Option<u64>,
}

impl Client {
    /// Publishes a message that a stream stores, and waits until it is on disk. It fails with
    /// [`Error::Conflict`] if it [expects](Outgoing::expect_sequence) the wrong number, and with [`Error::Duplicate`] if it
    /// has been [sent before](Outgoing::sequence).
    pub fn publish_stored<'a>(
        &self,
        subject: &str,
        message: impl Into<Outgoing<'a>>,
        timeout: Duration,
    ) -> Result<Receipt, Error> {
        #[derive(Default, Deserialize)]
        struct Refusal {
            last: Option<u64>,
            duplicate: Option<bool>,
        }
        let answer = self.first_reply(subject, &message.into(), timeout)?;
        match (answer.header(ERROR_HEADER), parse(&answer).unwrap_or_default()) {
            (Some(_), Refusal { last: Some(last), .. }) => Err(Error::Conflict { last }),
            (Some(error), _) => Err(Error::Server(error.into())),
            (None, Refusal { duplicate: Some(true), .. }) => Err(Error::Duplicate),
            (None, _) if answer.is_no_responders() => Err(Error::NoResponders),
            (None, _) => parse(&answer),
        }
    }

    /// Every stream, by name.
    pub fn streams(&self) -> Result<Vec<StreamInfo>, Error> {
        #[derive(Deserialize)]
        struct Answer {
            streams: Vec<StreamInfo>,
        }
        self.ask_broker(&format!("{REQUEST_PREFIX}list"), "").map(|Answer { streams }| streams)
    }

    /// The stream called `name`.
    pub fn stream_info(&self, name: &str) -> Result<StreamInfo, Error> {
        self.ask_broker(&format!("{REQUEST_PREFIX}info.{name}"), "")
    }

    /// Removes a stream's events, or those whose numbers are below `before`. Returns how many there were.
    pub fn purge_stream(&self, name: &str, before: Option<u64>) -> Result<u64, Error> {
        self.remove_events("purge", name, Value::fields(before.map(|before| ("before", before.into()))))
    }

    /// Removes one event from a stream.
    pub fn remove_from_stream(&self, name: &str, number: u64) -> Result<(), Error> {
        self.remove_events("remove", name, Value::fields([("seq", number.into())])).map(drop)
    }

    /// Deletes a stream, and returns how many events it had. One that is in the broker's settings is
    /// made anew at its next reload or start.
    pub fn delete_stream(&self, name: &str) -> Result<u64, Error> {
        self.remove_events("delete", name, Value::fields([]))
    }

    fn remove_events(&self, operation: &str, name: &str, request: Value) -> Result<u64, Error> {
        #[derive(Deserialize)]
        struct Answer {
            removed: u64,
        }
        self.ask_broker(&format!("{REQUEST_PREFIX}{operation}.{name}"), &request.to_string())
            .map(|Answer { removed }| removed)
    }

    /// Sends a request whose refusal comes in a header.
    fn administer(&self, subject: &str, request: &impl Serialize) -> Result<Message, Error> {
        if !self.0.shared.wire.server().is_bellwire {
            return Err(Error::NotBellwire);
        }
        self.request(subject, &serde_json::to_vec(request).map_err(|error| Error::Json(error.into()))?, DISK_TIMEOUT)
    }
}

fn parse<T: DeserializeOwned>(answer: &Message) -> Result<T, Error> {
    serde_json::from_slice(answer.body()).map_err(|error| Error::Json(error.into()))
}
