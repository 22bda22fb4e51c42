//! The callback driver for one URL. Calls are signed, and answers judged, as Standard Webhooks has it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use bellwire_core::{Call, CallbackDriver, Delivery, Hub, Outcome, Parcel};
use bellwire_net::http::Client;

use super::Headers;
use crate::cloudevents::{self, Outgoing};

const PAUSED: &str = "it answered 410 Gone, and is paused until the settings are reloaded";

/// What the drivers of one webhook's URLs share.
pub(super) struct Shared {
    pub(super) hub: Hub,
    pub(super) key: hmac::Key,
    pub(super) headers: Headers,
    /// What the ids of its calls start with.
    pub(super) queue_id: String,
    /// Whether any of the URLs has answered 410.
    pub(super) has_paused: AtomicBool,
}

pub(super) struct Driver {
    client: Client,
    shared: Arc<Shared>,
    is_paused: bool,
    /// Why the last call failed, if it did.
    failure: Option<String>,
}

impl Driver {
    pub(super) fn new(client: Client, shared: Arc<Shared>) -> Self {
        Self { client, shared, is_paused: false, failure: None }
    }

    async fn post(&mut self, delivery: Delivery<'_>) -> Outcome {
        if self.is_paused {
            return Outcome::Unavailable(PAUSED.into());
        }
        let Shared { hub, key, headers: extra, queue_id, has_paused } = &*self.shared;
        let id = format!("{queue_id}-{}", delivery.number());
        let Outgoing { headers, body } = match cloudevents::pack(hub, &delivery.event(), &id) {
            Ok(outgoing) => outgoing,
            Err(error) => return Outcome::Refused(error.to_string().into()),
        };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().to_string();
        let tag = hmac::sign(key, &[format!("{id}.{now}.").as_bytes(), &body].concat());
        let signature = format!("v1,{}", BASE64_STANDARD.encode(tag));
        let mut all = vec![("webhook-id", &*id), ("webhook-timestamp", &now), ("webhook-signature", &signature)];
        all.extend(headers.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        all.extend(extra.iter());
        let answer = match self.client.post(&all, body).await {
            Ok(answer) => answer,
            Err(cause) => return Outcome::Unavailable(cause.into()),
        };
        match answer.status().as_u16() {
            200..300 => Outcome::Delivered,
            410 => {
                self.is_paused = true;
                has_paused.store(true, Relaxed);
                Outcome::Unavailable(PAUSED.into())
            }
            408 | 429 | 502..=504 => Outcome::Unavailable(answer.to_string().into()),
            _ => Outcome::Failed(answer.to_string().into()),
        }
    }
}

impl CallbackDriver for Driver {
    /// A URL's path is often its secret.
    fn address(&self) -> Option<String> {
        Some(self.client.endpoint().to_string())
    }

    fn deliver<'a>(&'a mut self, parcel: Parcel<'a>) -> Call<'a> {
        Box::pin(async move {
            let outcome = self.post(parcel.first().expect("a parcel is never empty")).await;
            self.failure = outcome.cause().map(String::from);
            outcome
        })
    }

    /// There is no request that every receiver takes as harmless, so the last call's result stands.
    fn ping(&mut self) -> Call<'_> {
        let outcome = self.failure.clone().map_or(Outcome::Delivered, |cause| Outcome::Unavailable(cause.into()));
        Box::pin(std::future::ready(outcome))
    }
}
