//! The driver that mails each update, through a relay. The relay's taking it is its acknowledgement.

use base64::prelude::{BASE64_STANDARD, Engine};
use bellwire_net::HostPort;
use lettre::message::header::{ContentTransferEncoding, ContentType};
use lettre::message::{Attachment, Body, Mailbox, MultiPart};

use super::smtp::Relay;
use super::{Callback, Caller, DriverSettings, Failure, Reply};
use crate::error::{Error, Result, code};
use crate::message::{now_nanos, timestamp};
use crate::xml::{self, Escaped};
use crate::{Address, Unit};

const RELAY: &str = "mail.smtp.url";
const FROM: &str = "mail.smtp.from";
const SUBJECT: &str = "mail.subject";
const DOMAINS: &str = "mail.allowedDomains";

/// The original's receivers pass over mail that is older.
const VALID_NANOS: u64 = 24 * 3600 * 1_000_000_000;

struct EmailCallback {
    relay: Relay,
    from: Mailbox,
    to: Mailbox,
    subject: String,
    session_id: String,
}

fn relay(settings: &DriverSettings) -> Result<Option<HostPort>, String> {
    let Some(url) = settings.get(RELAY) else { return Ok(None) };
    let place = url.strip_prefix("smtp://").unwrap_or(url).trim_end_matches('/');
    if place.contains(['@', '/']) {
        return Err("the mail relay must be smtp://HOST:PORT, with no credentials or TLS".into());
    }
    place.parse().or_else(|_| format!("{place}:25").parse()).map(Some)
}

fn sender(settings: &DriverSettings) -> Result<Mailbox, String> {
    let from = settings.get(FROM).map_or("xmlBlaster@localhost", String::as_str);
    from.parse().map_err(|error| format!("the sender of mail, {from:?}, is no address: {error}"))
}

pub(super) fn check(settings: &DriverSettings) -> Result<(), String> {
    relay(settings).and(sender(settings)).map(drop)
}

pub(super) fn open(address: &Address, settings: &DriverSettings, _: Caller<'_>) -> Result<Box<dyn Callback>> {
    let unfit = |cause: String| Error::new(code::CONFIGURATION, cause);
    let relay = relay(settings).map_err(unfit)?.ok_or_else(|| unfit("this broker has no mail relay".into()))?;
    let to: lettre::Address = address
        .text
        .trim_start_matches("mailto:")
        .parse()
        .map_err(|error| unfit(format!("the callback is no mail address: {error}")))?;
    let mut domains = settings.get(DOMAINS).into_iter().flat_map(|domains| domains.split([' ', ';', ',']));
    // A relay may send `user%elsewhere@allowed` on to elsewhere.
    let is_plain = to.user().chars().all(|letter| letter.is_ascii_alphanumeric() || "._+-='".contains(letter));
    if !is_plain || !domains.any(|domain| domain.eq_ignore_ascii_case(to.domain())) {
        return Err(Error::new(code::NOT_AUTHORIZED, format_args!("this broker sends no mail to {to}")));
    }
    Ok(Box::new(EmailCallback {
        relay: Relay::new(relay),
        from: sender(settings).map_err(unfit)?,
        to: to.into(),
        subject: settings.get(SUBJECT).map_or("Server generated callback", String::as_str).into(),
        session_id: address.session_id.clone(),
    }))
}

impl EmailCallback {
    fn compose(
        &self,
        Unit { key, content, qos }: &Unit<'_>,
        oneway: bool,
    ) -> Result<lettre::Message, lettre::error::Error> {
        let (method, now, session) =
            (if oneway { "updateOneway" } else { "update" }, now_nanos(), Escaped(&self.session_id));
        let content = match xml::as_text(content).filter(|text| text.trim() == *text) {
            Some(text) => format!("<content type='String'>{}</content>", Escaped(text)),
            None => format!(
                "<content size='{}' type='byte[]' encoding='base64'>{}</content>",
                content.len(),
                BASE64_STANDARD.encode(content)
            ),
        };
        let message = format!(
            "<?xml version='1.0' encoding='UTF-8'?>\n<{method} sessionId='{session}' requestId='{method}:{now}' type='I'>\n{qos}\n{key}\n{content}\n</{method}>"
        );
        let id = format!(
            "<messageId><sessionId>{session}</sessionId><requestId>{method}:{now}</requestId><methodName>{method}</methodName><expires>{}</expires></messageId>",
            timestamp(now + VALID_NANOS)
        );
        // As bytes, so that line ends stay as they are.
        let attach = |name: &str, text: String| {
            let body =
                Body::new_with_encoding(text.into_bytes(), ContentTransferEncoding::Base64).unwrap_or_else(Body::new);
            Attachment::new(name.into()).body(body, ContentType::TEXT_PLAIN)
        };
        let parts = MultiPart::mixed()
            .singlepart(attach("xmlBlasterMessage.xml", message))
            .singlepart(attach("messageId.mid", id));
        let id = format!("<{now}.{}>", self.from.email);
        lettre::Message::builder()
            .from(self.from.clone())
            .to(self.to.clone())
            .subject(&self.subject)
            .message_id(Some(id))
            .multipart(parts)
    }
}

impl Callback for EmailCallback {
    fn update<'a>(&'a mut self, updates: &'a [Unit<'a>], oneway: bool) -> Reply<'a> {
        let mail =
            self.compose(&updates[0], oneway).map_err(|error| Failure::Raised(Error::new(code::UPDATE_ERROR, error)));
        Box::pin(async { self.relay.send(&mail?).await })
    }

    fn ping(&mut self) -> Reply<'_> {
        Box::pin(self.relay.ping())
    }
}
