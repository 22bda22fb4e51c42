//! The SOAP 1.1 driver. The original has none, so `callback.wsdl` is our own design.

use std::fmt::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use bellwire_net::http::Client;

use super::{Callback, Caller, DriverSettings, Failure, Reply, http};
use crate::error::{Error, Result, code};
use crate::xml::{self, Element, Escaped};
use crate::{Address, Unit, xmlrpc};

pub(crate) const WSDL: &str = include_str!("../../callback.wsdl");
const NAMESPACE: &str = "urn:bellwire:xmlblaster:callback";
const ENVELOPE: &str = "http://schemas.xmlsoap.org/soap/envelope/";

struct SoapCallback {
    client: Client,
    session_id: String,
    burst: usize,
}

pub(super) fn open(address: &Address, _: &DriverSettings, caller: Caller<'_>) -> Result<Box<dyn Callback>> {
    Ok(Box::new(SoapCallback {
        client: xmlrpc::http_client(address, caller)?,
        session_id: address.session_id.clone(),
        burst: address.burst,
    }))
}

impl SoapCallback {
    async fn call(&mut self, operation: &str, updates: &[Unit<'_>]) -> Result<(), Failure> {
        let mut body = format!(
            "<?xml version='1.0' encoding='UTF-8'?><s:Envelope xmlns:s='{ENVELOPE}'><s:Body><{operation} xmlns='{NAMESPACE}'><sessionId>{}</sessionId>",
            Escaped(&self.session_id)
        );
        for Unit { key, content, qos } in updates {
            let content = BASE64_STANDARD.encode(content);
            let _ = write!(
                body,
                "<message><key>{}</key><content>{content}</content><qos>{}</qos></message>",
                Escaped(key),
                Escaped(qos)
            );
        }
        let _ = write!(body, "</{operation}></s:Body></s:Envelope>");
        let headers = [("content-type", xmlrpc::CONTENT_TYPE), ("soapaction", &format!("\"{operation}\""))];
        let answer = self.client.post(&headers, body.into()).await.map_err(Failure::unreachable)?;
        let by_status = if answer.status().is_success() { Ok(()) } else { Err(http::failure_of(&answer)) };
        let mut bytes = Vec::new();
        let read = answer.read(&mut bytes).await;
        let answer = String::from_utf8_lossy(&bytes);
        if let Err(cause) = read
            && http::starts_element(&answer, "Fault")
        {
            return Err(Failure::unreachable(format_args!("its fault cannot be read: {cause}")));
        }
        let answer = xml::parse(&answer, "answer").ok();
        let body = answer.as_ref().and_then(|answer| answer.root_element().child("Body"));
        match body.and_then(|body| body.child("Fault")) {
            Some(fault) => {
                let [kind, text] = ["faultcode", "faultstring"]
                    .map(|name| fault.child(name).map(Element::own_text).unwrap_or_default());
                // SOAP says that what fails for a `Client` fault will fail again, and that the rest may not.
                let refusal = kind
                    .rsplit(':')
                    .next()
                    .filter(|kind| kind.starts_with("Client"))
                    .map(|_| Error::new(code::UPDATE_ERROR, &text));
                Err(Error::in_text(&text)
                    .or(refusal)
                    .map_or_else(|| Failure::unreachable(format_args!("{kind}: {text:.200}")), Failure::Raised))
            }
            None => by_status,
        }
    }
}

impl Callback for SoapCallback {
    fn updates_max(&self, _: bool) -> usize {
        self.burst
    }

    fn update<'a>(&'a mut self, updates: &'a [Unit<'a>], _: bool) -> Reply<'a> {
        Box::pin(self.call("update", updates))
    }

    fn ping(&mut self) -> Reply<'_> {
        Box::pin(self.call("ping", &[]))
    }
}
