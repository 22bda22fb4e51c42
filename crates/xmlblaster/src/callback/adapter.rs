//! A [`Callback`] as one of the core's drivers.

use std::fmt;
use std::sync::Arc;

use bellwire_core::{Call, CallbackDriver, Load, Outcome, Parcel};

use super::{Callback, Failure, PING_TIMEOUT, ping};
use crate::engine::{Engine, Login, Session};
use crate::error::{Error, code};
use crate::message::Heading;
use crate::{Address, Unit};

/// About the most that one call carries.
const CALL_BYTES: usize = 256 << 10;

pub(crate) struct Adapter {
    engine: Arc<Engine>,
    session: Arc<Session>,
    login: Arc<Login>,
    /// A stored login's address may have no driver in this run.
    callback: Result<Box<dyn Callback>, Error>,
    place: String,
    bytes_max: usize,
    is_always_oneway: bool,
    /// Whether the last call was oneway, as the next most likely is.
    was_oneway: bool,
    /// How many updates are to go one by one, to find which of them was refused.
    singly: usize,
}

/// An address's type, and its host if it is a URL. The rest may be a secret.
fn place_of(Address { kind, text, .. }: &Address) -> String {
    let host = text.split_once("://").and_then(|(_, rest)| rest.split(['/', '?']).next()?.rsplit('@').next());
    format!("{kind:.20} {:.100}", host.unwrap_or_default()).trim_end().into()
}

impl Adapter {
    pub(crate) fn new(engine: &Arc<Engine>, session: &Arc<Session>, login: &Arc<Login>, address: &Address) -> Self {
        Self {
            callback: engine.options.drivers.open(address, login.caller(engine)),
            place: place_of(address),
            engine: engine.clone(),
            session: session.clone(),
            login: login.clone(),
            bytes_max: address.burst_bytes.min(CALL_BYTES),
            is_always_oneway: address.oneway,
            was_oneway: address.oneway,
            singly: 0,
        }
    }

    fn updates_max(&self, oneway: bool) -> usize {
        self.callback
            .as_ref()
            .ok()
            .filter(|_| self.singly == 0)
            .map_or(1, |callback| callback.updates_max(oneway).max(1))
    }

    /// The parcel's first updates, as far as they can go in one call. The error is why the first never can.
    fn updates<'a>(&mut self, parcel: Parcel<'a>) -> Result<Vec<Unit<'a>>, String> {
        let (engine, size) = (&self.engine, self.session.subscriber().queued().events);
        let (mut updates, mut described) = (Vec::new(), None);
        for (index, delivery) in parcel.iter().enumerate() {
            described.take_if(|(tag, _)| *tag != delivery.tag());
            let (_, (id, is_oneway)) =
                described.get_or_insert_with(|| (delivery.tag(), self.session.describe(delivery.tag())));
            let event = delivery.event();
            let heading = Heading::of(&event);
            let oneway = self.is_always_oneway || *is_oneway && !heading.is_notice;
            if index > 0 && (oneway != self.was_oneway || index >= self.updates_max(oneway)) {
                break;
            }
            self.was_oneway = oneway;
            let again = fmt::from_fn(|formatter| match delivery.sent_before() {
                0 => Ok(()),
                times => write!(formatter, "<redeliver>{times}</redeliver>"),
            });
            let extra = format_args!("<subscribe id='{id}'/><queue index='{index}' size='{size}'/>{again}");
            let update = engine.runtime.hub().json_of(&delivery).map_err(|error| error.to_string()).and_then(|json| {
                let json = json.map(|json| json.text().into());
                heading.unit(&event, json, &engine.options.node_id, || engine.next_time(), extra)
            });
            match update {
                Ok(update) => updates.push(update),
                Err(cause) if index == 0 => return Err(cause),
                Err(_) => break,
            }
        }
        Ok(updates)
    }

    async fn send(&mut self, parcel: Parcel<'_>) -> Outcome {
        loop {
            let updates = match self.updates(parcel) {
                Ok(updates) => updates,
                Err(cause) => return Outcome::RefusedFirst(cause.into()),
            };
            let sent = match &mut self.callback {
                Ok(callback) => callback.update(&updates, self.was_oneway).await,
                Err(error) => Err(Failure::unreachable(&error.message)),
            };
            self.singly = self.singly.saturating_sub(1);
            match sent {
                Ok(()) if updates.len() == parcel.len() => return Outcome::Delivered,
                Ok(()) => return Outcome::DeliveredFirst(updates.len()),
                Err(Failure::Unreachable(cause)) => return Outcome::Unavailable(cause.into()),
                Err(Failure::Raised(error)) if error.code.starts_with("communication") => {
                    return Outcome::Unavailable(error.to_string().into());
                }
                Err(Failure::Raised(error)) if error.code.starts_with(code::HOLDBACK) => {
                    return self.hold_back(&error).await;
                }
                Err(Failure::Raised(_)) if updates.len() > 1 => self.singly = updates.len(),
                Err(Failure::Raised(error)) => return Outcome::RefusedFirst(error.to_string().into()),
            }
        }
    }

    /// That takes the queue from this task, which is then dropped.
    async fn hold_back(&self, error: &Error) -> Outcome {
        if Arc::ptr_eq(&self.session.login(), &self.login) {
            self.engine
                .throttled_log
                .warn(format_args!("xmlBlaster session {}: held back: {}", self.session.name, error.message));
            self.session.hold_back();
        }
        std::future::pending().await
    }
}

impl CallbackDriver for Adapter {
    fn address(&self) -> Option<String> {
        Some(self.place.clone())
    }

    fn parcel_limit(&self) -> Load {
        Load { events: self.updates_max(self.was_oneway), bytes: self.bytes_max }
    }

    fn deliver<'a>(&'a mut self, parcel: Parcel<'a>) -> Call<'a> {
        Box::pin(self.send(parcel))
    }

    fn ping(&mut self) -> Call<'_> {
        Box::pin(async {
            match &mut self.callback {
                Err(error) => Outcome::Unavailable(error.message.clone().into()),
                Ok(callback) => match ping(&mut **callback, PING_TIMEOUT).await {
                    Err(Failure::Unreachable(cause)) => Outcome::Unavailable(cause.into()),
                    // An error is an answer too.
                    _ => Outcome::Delivered,
                },
            }
        })
    }
}
