//! The calls that XML-RPC clients make.

use std::sync::Arc;

use bellwire_core::Location;
use bellwire_net::{Acceptor, http};

use super::CONTENT_TYPE;
use super::value::{Value, read_call, write_response};
use crate::callback::WSDL;
use crate::engine::{Engine, Method, Visitor};
use crate::error::{Error, Result, code};
use crate::{Unit, qos};

/// The fault code of the `authenticate` calls. The others have 0.
const LOGIN_FAULT: i32 = 99;

pub(crate) fn acceptor(engine: Arc<Engine>) -> Acceptor {
    http::acceptor(&engine.runtime.clone(), move |client| {
        let engine = engine.clone();
        async move |request: http::Request| match (request.method().as_str(), request.uri().path()) {
            // Only browsers send that, and no web page should reach a broker on its reader's machine.
            _ if request.headers().contains_key("origin") => http::refusal(403, "web pages may not call this broker"),
            ("POST", _) => match request.into_body().read(engine.options.message_bytes_max).await {
                Ok(body) => http::response(CONTENT_TYPE, answer(&engine, &body, client.location).await),
                Err(refusal) => refusal,
            },
            ("GET", "/callback.wsdl") => http::response(CONTENT_TYPE, WSDL.to_owned()),
            _ => {
                let mut refusal = http::refusal(405, "this is xmlBlaster's XML-RPC listener, which takes a POST");
                refusal.headers_mut().insert(http::header::ALLOW, http::header::HeaderValue::from_static("POST"));
                refusal
            }
        }
    })
}

async fn answer(engine: &Arc<Engine>, body: &[u8], client: Location) -> String {
    let (name, parameters) = match read_call(body) {
        Ok(call) => call,
        Err(error) => return write_response(Err((0, error))),
    };
    let fault = if name.starts_with("authenticate.") { LOGIN_FAULT } else { 0 };
    perform(engine, &name, &parameters, client).await.unwrap_or_else(|error| write_response(Err((fault, error))))
}

async fn perform(engine: &Arc<Engine>, name: &str, parameters: &[Value<'_>], client: Location) -> Result<String> {
    let text = |text: &str| Ok(write_response(Ok(Value::Text(text.into()))));
    let misfit = || Error::illegal(format_args!("{name} does not take these {} parameter(s)", parameters.len()));
    let texts: Vec<&str> =
        parameters.iter().map_while(|value| if let Value::Text(text) = value { Some(&**text) } else { None }).collect();
    let connect =
        |qos: &str, credentials| engine.clone().connect(qos.into(), Visitor { credentials, ..Visitor::at(client) });
    let method = match (name, &texts[..]) {
        ("authenticate.ping" | "xmlBlaster.ping", _) => return text(qos::OK),
        ("authenticate.connect", [qos] | [_, qos]) => return text(&connect(qos, None).await?.qos("")),
        ("authenticate.login", [user, password, qos, ..]) => {
            return text(&connect(qos, Some(((*user).into(), (*password).into()))).await?.session.secret());
        }
        ("authenticate.connect" | "authenticate.login", _) => return Err(misfit()),
        ("authenticate.disconnect" | "authenticate.logout", _) => Some(Method::Disconnect),
        _ => name.strip_prefix("xmlBlaster.").and_then(Method::named),
    };
    let method = method.ok_or_else(|| Error::new(code::NOT_IMPLEMENTED, format_args!("No such handler: {name}")))?;
    fn unit<'a>(value: &'a Value<'a>) -> Option<Unit<'a>> {
        if let Value::Array(parts) = value { Value::as_unit(parts) } else { None }
    }
    let query =
        |key: &str, qos: &str| vec![Unit { key: key.to_owned().into(), qos: qos.to_owned().into(), ..Unit::default() }];
    let (secret, rest) = texts.first().zip(parameters.get(1..)).ok_or_else(misfit)?;
    let units = match (method, rest, &texts[1..]) {
        (Method::Publish, [one], _) => unit(one).map(|unit| vec![unit]),
        (Method::Publish, parts, _) => Value::as_unit(parts).map(|unit| vec![unit]),
        (Method::PublishArray | Method::PublishOneway, [Value::Array(all)], _) => all.iter().map(unit).collect(),
        (Method::Disconnect, _, qos) => Some(query("", qos.first().unwrap_or(&""))),
        (Method::Subscribe | Method::Unsubscribe | Method::Get | Method::Erase, _, [key, qos, ..]) => {
            Some(query(key, qos))
        }
        _ => None,
    };
    let answers = engine.perform(engine.session(secret), method, &units.ok_or_else(misfit)?).await?;
    let as_text = matches!(texts.get(3), Some(&("true" | "1")));
    let mut values = answers.iter().map(|answer| match method {
        Method::Get => Value::Array(Value::of_unit(answer, as_text).into()),
        _ => Value::Text((*answer.qos).into()),
    });
    Ok(write_response(Ok(match method {
        Method::Publish | Method::PublishOneway | Method::Subscribe | Method::Disconnect => {
            values.next().unwrap_or(Value::Text("".into()))
        }
        _ => Value::Array(values.collect()),
    })))
}
