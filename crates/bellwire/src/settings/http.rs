//! `[http]` and `[webhooks]`.

use std::collections::BTreeMap;
use std::fmt::Display;

use bellwire_core::Spread;
use bellwire_core::subject::Pattern;
use bellwire_http::{HttpOptions, Secret};
use bellwire_net::http::Client;
use serde::Deserialize;
use toml::Spanned;

use super::routing::compile_filter;
use super::source::{Read, Source};
use super::values::{FromText, MessageSize, Named, Size, Text, Time, choice, set};
use crate::HostPort;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Http {
    listen: Option<Text<HostPort>>,
    max_body: Option<MessageSize>,
    hosts: Option<Vec<Text<String>>>,
}

impl Http {
    pub(super) fn apply(self, options: &mut HttpOptions) {
        set(&mut options.listen, self.listen);
        set(&mut options.body_bytes_max, self.max_body);
        set(&mut options.hosts, self.hosts);
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Webhook {
    subject: Text<Subject>,
    urls: Spanned<Vec<Text<Url>>>,
    secret: Text<Secret>,
    #[serde(default)]
    headers: BTreeMap<String, Spanned<Text<String>>>,
    filter: Option<Spanned<String>>,
    call: Option<Text<Spread>>,
    durable: Option<bool>,
    backlog: Option<Size>,
    call_timeout: Option<Time>,
}

pub(super) fn add_webhooks(webhooks: Named<Webhook>, options: &mut HttpOptions, source: &Source<'_>) -> Read<()> {
    for (name, table) in webhooks {
        if name.is_empty() {
            return Err(source.error(&table, "a webhook needs a name"));
        }
        options.webhooks.push(table.into_inner().0.build(&name, source)?);
    }
    Ok(())
}

impl Webhook {
    fn build(self, name: &str, source: &Source<'_>) -> Read<bellwire_http::Webhook> {
        let urls = self.urls.get_ref().iter().map(|Text(Url(url))| url.clone()).collect();
        let mut webhook = bellwire_http::Webhook::new(name, &self.subject.0.0, urls, self.secret.0);
        for (name, value) in &self.headers {
            webhook.headers.insert(name, &value.get_ref().0).map_err(|cause| source.error(value, cause))?;
        }
        // Only mistakes that involve the URLs are left for it to find.
        webhook.check().map_err(|cause| source.error(&self.urls, cause))?;
        if let Some(filter) = self.filter {
            compile_filter(&filter, source)?;
            webhook.filter = Some(filter.into_inner());
        }
        set(&mut webhook.spread, self.call);
        set(&mut webhook.durable, self.durable);
        set(&mut webhook.backlog_bytes, self.backlog);
        set(&mut webhook.call_timeout, self.call_timeout);
        Ok(webhook)
    }
}

/// The text of a valid pattern.
struct Subject(String);

impl FromText for Subject {
    fn from_text(text: &str) -> Result<Self, impl Display> {
        Pattern::new(text).map(|_| Self(text.into()))
    }
}

struct Url(String);

impl FromText for Url {
    fn from_text(text: &str) -> Result<Self, impl Display> {
        Client::check(text).map(|()| Self(text.into()))
    }
}

impl FromText for Secret {
    fn from_text(text: &str) -> Result<Self, impl Display> {
        text.parse()
    }
}

impl FromText for Spread {
    fn from_text(text: &str) -> Result<Self, impl Display> {
        choice(text, &[("in-turn", Self::InTurn), ("all", Self::All)])
    }
}
