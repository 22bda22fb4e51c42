//! Webhooks: named subscribers whose callback is a POST, signed as Standard Webhooks has it.

use std::io;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use bellwire_core::value::{TYPE_HEADER, Value};
use bellwire_core::{
    Addresses, Call, CallbackDriver, Delivery, Hub, Identity, Location, Outcome, Overflow, Parcel, QueueLimits,
    RetryPolicy, Spread, deliver,
};
use bellwire_net::http::Client;
use bellwire_net::{Alarm, Quota, Shell};
use bellwire_store::{Interest, Named, Profile, Store};
use percent_encoding::percent_encode;
use ring::hmac;

use crate::cloudevents::ESCAPED;
use crate::publish::is_of_event;

/// The store's kind for webhooks.
const KIND: &str = "webhook";
const SECRET_BYTES_MIN: usize = 16;

/// Somebody to call with events.
#[derive(Clone, Debug)]
pub struct Webhook {
    /// Its queue is kept under this.
    pub name: String,
    /// The subjects.
    pub pattern: String,
    /// Which events it wants of those.
    pub filter: Option<String>,
    /// Its addresses.
    pub urls: Vec<String>,
    /// Whether those are tried in turn or all called.
    pub spread: Spread,
    /// What calls are signed with.
    pub secret: Secret,
    /// Whether a new queue is on disk, if the broker has a data directory.
    pub durable: bool,
    /// The most that a new queue holds. Later events are dropped for it, counted. In memory it is 64 MiB at most.
    pub backlog_bytes: usize,
    /// How long a call may take.
    pub call_timeout: Duration,
}

/// A signing key. It parses from base64, with or without `whsec_` before it.
#[derive(Clone, Debug)]
pub struct Secret(hmac::Key);

impl FromStr for Secret {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let key = BASE64_STANDARD
            .decode(text.strip_prefix("whsec_").unwrap_or(text))
            .ok()
            .filter(|key| key.len() >= SECRET_BYTES_MIN);
        let wrong = || format!("expected at least {SECRET_BYTES_MIN} bytes in base64, as `bellwire token` prints them");
        key.map(|key| Self(hmac::Key::new(hmac::HMAC_SHA256, &key))).ok_or_else(wrong)
    }
}

impl Webhook {
    /// A durable one, with no filter.
    pub fn new(name: &str, pattern: &str, urls: Vec<String>, secret: Secret) -> Self {
        let (name, pattern, call_timeout) = (name.into(), pattern.into(), Duration::from_secs(30));
        Self {
            name,
            pattern,
            filter: None,
            urls,
            spread: Spread::InTurn,
            secret,
            durable: true,
            backlog_bytes: 4 << 30,
            call_timeout,
        }
    }

    /// Its subscriber, which has just its subscription.
    fn open(&self, store: &Store) -> Result<Named, Box<dyn std::error::Error>> {
        let stored = self.durable && store.has_disk();
        let bytes = if stored { self.backlog_bytes } else { self.backlog_bytes.min(QueueLimits::default().bytes) };
        let profile = Profile {
            kind: KIND.into(),
            name: self.name.clone(),
            label: format!("webhook {}", self.name),
            identity: Identity::broker(),
            limits: QueueLimits { events: None, bytes, overflow: Overflow::Reject },
            stored,
        };
        // Numbers start again in a new queue, so the ids of its calls have this too.
        let memo = || format!("{:016x}", fastrand::u64(..)).into();
        let named = store.find(KIND, &self.name).map_or_else(|| store.create(profile, memo()), Ok)?;
        let tag = named.subscribe(Interest {
            pattern: self.pattern.clone(),
            filter: self.filter.clone(),
            memo: String::new(),
        })?;
        named
            .interests()
            .into_iter()
            .filter(|&(other, _)| other != tag)
            .for_each(|(other, _)| named.unsubscribe(other));
        Ok(named)
    }
}

/// Gives what counts the webhooks that are still being served.
pub(crate) fn start(shell: &Shell, store: &Store, webhooks: Vec<Webhook>) -> io::Result<Quota> {
    for left in
        store.all(KIND).iter().filter(|named| webhooks.iter().all(|webhook| webhook.name != named.profile().name))
    {
        left.interests().into_iter().for_each(|(tag, _)| left.unsubscribe(tag));
        match left.subscriber().queued().events {
            0 => left.subscriber().close(bellwire_core::DropReason::Disconnected),
            events => log::warn!(
                "{} is no longer in the settings; its {events} event(s) wait for it to come back",
                left.profile().label
            ),
        }
    }
    let couriers = Quota::new(usize::MAX);
    for webhook in webhooks {
        let named =
            webhook.open(store).map_err(|error| io::Error::other(format!("webhook {}: {error}", webhook.name)))?;
        webhook
            .urls
            .iter()
            .try_for_each(|url| Client::check(url))
            .map_err(|cause| io::Error::other(format!("webhook {}: {cause}", webhook.name)))?;
        let (inbox, place, own_shell) = (named.subscriber().attach(None), couriers.take(), shell.clone());
        shell.spawn(async move || {
            let queue: Arc<str> = named.memo().as_text().unwrap_or_default().into();
            let clients = webhook.urls.iter().flat_map(|url| Client::new(&own_shell, url, Location::InProcess));
            let caller = |client| {
                Box::new(Caller {
                    client,
                    hub: own_shell.hub().clone(),
                    secret: webhook.secret.clone(),
                    queue: queue.clone(),
                }) as _
            };
            let (subscriber, timer) = (named.subscriber().clone(), Box::<Alarm>::default());
            let mut addresses =
                Addresses::new(subscriber, clients.map(caller).collect(), webhook.spread, webhook.call_timeout, timer);
            let for_ever = Some(Duration::MAX);
            let policy = RetryPolicy {
                longest_pause: Duration::from_secs(10),
                call_timeout: for_ever,
                away_timeout: for_ever,
                ..RetryPolicy::default()
            };
            deliver(inbox, &mut addresses, policy, &mut Alarm::default()).await;
            drop(place);
        });
    }
    Ok(couriers)
}

/// Lets calls in progress end, and makes no more.
pub(crate) fn close(store: &Store) {
    store.all(KIND).iter().filter(|named| named.profile().stored).for_each(|named| named.subscriber().finish());
}

struct Caller {
    client: Client,
    hub: Hub,
    secret: Secret,
    queue: Arc<str>,
}

type Headers = Vec<(String, String)>;

impl Caller {
    /// Every call is a CloudEvent in binary mode. The error says why the event cannot be one.
    fn request(&self, delivery: &Delivery<'_>) -> Result<(Headers, Vec<u8>), String> {
        let event = delivery.event();
        let typed = self.hub.typed_value_of(&event).map_err(|error| error.to_string())?;
        let body = typed.as_ref().map_or_else(|| event.body.to_vec(), |value| value.to_string().into());
        let is_json = typed.is_some() || Value::from_json(&body).is_ok();

        let (id, now) = (
            format!("{}-{}", self.queue, delivery.number()),
            SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
        );
        let signature = hmac::sign(&self.secret.0, &[format!("{id}.{now}.").as_bytes(), &body].concat());
        let subject = percent_encode(event.subject, ESCAPED).to_string();
        let ours = [
            ("webhook-id", id.clone()),
            ("webhook-timestamp", now.to_string()),
            ("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature))),
            ("bellwire-subject", subject.clone()),
        ];
        let defaults = [
            ("ce-specversion", "1.0".into()),
            ("ce-id", id),
            ("ce-source", "/bellwire".into()),
            ("ce-type", subject),
            ("content-type", if is_json { "application/json" } else { "application/octet-stream" }.into()),
        ];
        let is_fit =
            |name: &[u8]| is_of_event(name) && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let own = event.header_lines().filter(|(name, _)| is_fit(name));
        let own = own.map(|(name, value)| {
            (
                String::from_utf8_lossy(name).to_ascii_lowercase(),
                percent_encode(value, percent_encoding::CONTROLS).to_string(),
            )
        });
        let named = |(name, value): (&str, String)| (name.to_ascii_lowercase(), value);
        let signature = typed.as_ref().and_then(Value::signature).map(|signature| (TYPE_HEADER, signature));
        // Of those with one name the first counts, so a publisher's cannot pass for ours.
        let mut headers: Headers =
            ours.into_iter().chain(signature).map(named).chain(own).chain(defaults.map(named)).collect();
        headers.sort_by(|a, b| a.0.cmp(&b.0));
        headers.dedup_by(|a, b| a.0 == b.0);
        Ok((headers, body))
    }
}

impl CallbackDriver for Caller {
    /// A URL's path is often its secret.
    fn address(&self) -> Option<String> {
        Some(self.client.endpoint().to_string())
    }

    fn deliver<'a>(&'a mut self, parcel: Parcel<'a>) -> Call<'a> {
        Box::pin(async move {
            let (headers, body) = match self.request(&parcel.first().expect("a parcel is never empty")) {
                Ok(request) => request,
                Err(cause) => return Outcome::Refused(cause.into()),
            };
            let headers: Vec<_> = headers.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
            match self.client.post(&headers, body).await {
                Ok((200..300, _)) => Outcome::Delivered,
                Ok((status @ (408 | 429 | 502..=504), _)) => {
                    Outcome::Unavailable(format!("it answered {status}").into())
                }
                Ok((status, _)) => Outcome::Failed(format!("it answered {status}").into()),
                Err(cause) => Outcome::Unavailable(cause.into()),
            }
        })
    }

    /// There is no request that every receiver takes as harmless.
    fn ping(&mut self) -> Call<'_> {
        Box::pin(std::future::ready(Outcome::Delivered))
    }
}
