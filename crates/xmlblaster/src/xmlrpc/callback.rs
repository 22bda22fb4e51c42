//! The driver for a client's XML-RPC server.

use bellwire_net::http::{Answer, Client, StatusCode};

use super::CONTENT_TYPE;
use super::value::{Value, read_fault, write_call};
use crate::callback::http;
use crate::error::{Error, Result, code};
use crate::{Address, Callback, Caller, DriverSettings, Failure, Reply, Unit};

/// The Java client knows its methods only by the first, and the Python and Perl ones only by the second.
const PREFIXES: [&str; 2] = ["$default.", ""];
/// What libraries say of a method that they do not have, in lower case.
const UNKNOWN_METHOD: [&str; 7] = [
    "is not supported",
    "no such handler",
    "no such method",
    "unknown method",
    "method not found",
    "not defined",
    "no method",
];
const UNKNOWN_METHOD_CODES: [&str; 2] = ["-32601", "-506"];

struct XmlRpcCallback {
    client: Client,
    session_id: String,
    /// Which prefix last worked.
    prefix: usize,
    lacks_oneway: bool,
}

pub(crate) fn http_client(address: &Address, caller: Caller<'_>) -> Result<Client> {
    let client = Client::new(caller.runtime, &address.text, caller.client)
        .map_err(|cause| Error::new(code::CONFIGURATION, cause))?;
    caller.check(std::slice::from_ref(client.endpoint())).map(|()| client)
}

pub(crate) fn open_callback(address: &Address, _: &DriverSettings, caller: Caller<'_>) -> Result<Box<dyn Callback>> {
    Ok(Box::new(XmlRpcCallback {
        client: http_client(address, caller)?,
        session_id: address.session_id.clone(),
        prefix: 0,
        lacks_oneway: false,
    }))
}

/// The code and the text of the answer's fault, if it is one. XML-RPC sends those with the status 200 too.
async fn fault_in(answer: Answer<'_>) -> Result<Option<[String; 2]>, Failure> {
    match answer.status() {
        StatusCode::OK => {}
        status if status.is_success() => return Ok(None),
        _ => return Err(http::failure_of(&answer)),
    }
    let mut body = Vec::new();
    let Err(cause) = answer.read(&mut body).await else {
        return read_fault(&body).map_err(|error| Failure::Unreachable(error.message));
    };
    // The start of an answer that is cut or too long says which kind it is.
    let start = String::from_utf8_lossy(&body);
    if http::starts_element(&start, "fault") {
        Ok(Some([String::new(), start.into()]))
    } else if http::starts_element(&start, "params") {
        Ok(None)
    } else {
        Err(Failure::unreachable(format_args!("its answer has neither a result nor a fault: {cause}")))
    }
}

impl XmlRpcCallback {
    /// Returns whether the server has the method, under either spelling.
    async fn call(&mut self, method: &str, parameters: &[Value<'_>]) -> Result<bool, Failure> {
        for _ in PREFIXES {
            let name = format!("{}{method}", PREFIXES[self.prefix]);
            let posted =
                self.client.post(&[("content-type", CONTENT_TYPE)], write_call(&name, parameters).into()).await;
            let Some([fault_code, text]) = fault_in(posted.map_err(Failure::unreachable)?).await? else {
                return Ok(true);
            };
            let (error, lower) = (Error::in_text(&text), text.to_lowercase());
            // A fault that names the spelling with a prefix can only be about that.
            let is_unknown = UNKNOWN_METHOD_CODES.contains(&fault_code.trim())
                || text.contains("$default")
                || UNKNOWN_METHOD.iter().any(|words| lower.contains(words))
                    && (lower.contains("method") || lower.contains("handler"));
            if error.is_some() || !is_unknown {
                return Err(Failure::Raised(error.unwrap_or_else(|| Error::new(code::HOLDBACK, text))));
            }
            self.prefix = (self.prefix + 1) % PREFIXES.len();
        }
        Ok(false)
    }
}

impl Callback for XmlRpcCallback {
    fn update<'a>(&'a mut self, updates: &'a [Unit<'a>], oneway: bool) -> Reply<'a> {
        let parameters: Vec<_> = [Value::Text(self.session_id.clone().into())]
            .into_iter()
            .chain(Value::of_unit(&updates[0], false))
            .collect();
        Box::pin(async move {
            if oneway && !self.lacks_oneway && self.call("updateOneway", &parameters).await? {
                return Ok(());
            }
            self.lacks_oneway |= oneway;
            self.call("update", &parameters)
                .await?
                .then_some(())
                .ok_or_else(|| Failure::unreachable("it has no method called update"))
        })
    }

    fn ping(&mut self) -> Reply<'_> {
        Box::pin(async { self.call("ping", &[Value::Text("".into())]).await.map(drop) })
    }
}
